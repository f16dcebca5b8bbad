//! The `[upstreams.NAME]` tables of the configuration.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::Url;

use super::Config;
use crate::manifest::Manifest;
use crate::money::Cost;
use crate::redact::Redactor;
use crate::shipped;
use crate::source::{SourceError, did_you_mean};
use crate::upstream::{Endpoint, MAX_TIMEOUT, Program, UpstreamSettings};

/// With the wait for a connection, this ends before the 60 s after which common clients give up.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(45);
/// Shorter values, such as a shortcode or `true`, also turn up innocently in results.
const MIN_SECRET_CHARS: usize = 8;
const CREDENTIAL_WORDS: [&str; 6] = ["KEY", "SECRET", "TOKEN", "PASS", "CREDENTIAL", "AUTH"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ToolConfig {
    cost: Cost,
}

/// A value that must be text, and is not repeated in the error when it is something else.
struct Hidden(SecretString);

impl<'de> Deserialize<'de> for Hidden {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = SecretString::deserialize(deserializer);
        text.map(Self).map_err(|_| serde::de::Error::custom("expected text; put the value in quotes"))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct UpstreamConfig {
    manifest: Option<String>,
    prefix: Option<String>,
    command: Option<Vec<Hidden>>,
    #[serde(default)]
    env: BTreeMap<String, Hidden>,
    url: Option<Hidden>,
    #[serde(default)]
    headers: BTreeMap<String, Hidden>,
    timeout_ms: Option<NonZeroU64>,
    cost: Option<Cost>,
    #[serde(default)]
    tools: BTreeMap<String, ToolConfig>,
}

impl Config {
    pub(super) fn upstreams(
        &self,
        environment: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Vec<UpstreamSettings>, SourceError> {
        let mut upstreams = Vec::new();
        for (name, config) in &self.file.upstreams {
            let fault = |cause: String| self.error_at(name, format!("upstream {name}: {cause}"));
            let manifest = match &config.manifest {
                None => None,
                Some(reference) => {
                    let source = shipped::MANIFESTS.name_or_path(reference, &self.base);
                    Some(Arc::new(Manifest::load(&source.map_err(|error| fault(error.to_string()))?)?))
                }
            };
            let secrets = Secrets { environment, redactor: Redactor::default() };
            upstreams.push(self.upstream(name.get_ref(), config, manifest, secrets).map_err(fault)?);
        }
        Ok(upstreams)
    }

    fn upstream(
        &self,
        name: &str,
        config: &UpstreamConfig,
        manifest: Option<Arc<Manifest>>,
        mut secrets: Secrets<'_>,
    ) -> Result<UpstreamSettings, String> {
        let prefix = config.prefix.as_deref().unwrap_or(name).trim_end_matches('_');
        let is_word = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        if name.is_empty() || name == "lango" || !is_word(name) || !is_word(prefix) {
            return Err("a name or prefix holds only letters, digits, `_` and `-`, and `lango` is taken".to_owned());
        }
        let timeout = config.timeout_ms.map_or(DEFAULT_TIMEOUT, |ms| Duration::from_millis(ms.get()));
        if timeout > MAX_TIMEOUT {
            return Err(format!("timeout_ms is at most {}", MAX_TIMEOUT.as_millis()));
        }
        if let Some(manifest) = &manifest
            && let Some(tool) = config.tools.keys().find(|tool| !manifest.tools.contains_key(*tool))
        {
            let suggestion = did_you_mean(tool, manifest.tools.keys().map(String::as_str));
            return Err(format!("its manifest has no tool `{tool}`{suggestion}"));
        }
        let endpoint = match (&config.command, &config.url) {
            (Some(command), None) if config.headers.is_empty() => self.program(command, &config.env, &mut secrets)?,
            (None, Some(url)) if config.env.is_empty() => http_endpoint(url, &config.headers, &mut secrets)?,
            _ => return Err("give either `command` (with `env`) or `url` (with `headers`)".to_owned()),
        };
        Ok(UpstreamSettings {
            name: name.to_owned(),
            prefix: if prefix.is_empty() { String::new() } else { format!("{prefix}_") },
            manifest,
            endpoint,
            timeout,
            default_cost: config.cost,
            costs: config.tools.iter().map(|(tool, config)| (tool.clone(), config.cost)).collect(),
            redactor: secrets.redactor,
        })
    }

    fn program(
        &self,
        command: &[Hidden],
        env: &BTreeMap<String, Hidden>,
        secrets: &mut Secrets<'_>,
    ) -> Result<Endpoint, String> {
        let (program, arguments) = command.split_first().ok_or("`command` is empty")?;
        let path = match secrets.expand("", program)?.expose_secret() {
            // The sandbox must start however this binary was installed or built.
            "lango" => std::env::current_exe().map_err(|error| error.to_string())?,
            path if path.contains(['/', '\\']) => self.path(path),
            name => PathBuf::from(name),
        };
        let mut previous = "";
        let mut expanded = Vec::new();
        for argument in arguments {
            // `--api-key VALUE` and `--api-key=VALUE` name their value as a variable would.
            let text = argument.0.expose_secret();
            let label = text.split_once('=').map_or(previous, |(flag, _)| flag);
            expanded.push(secrets.expand(if label.starts_with('-') { label } else { "" }, argument)?);
            previous = text;
        }
        let env = env.iter().map(|(name, value)| Ok((name.clone(), secrets.expand(name, value)?)));
        let env = env.collect::<Result<_, String>>()?;
        Ok(Endpoint::Stdio(Program { path, arguments: expanded, env, folder: self.base.clone() }))
    }
}

fn http_endpoint(
    url: &Hidden,
    headers: &BTreeMap<String, Hidden>,
    secrets: &mut Secrets<'_>,
) -> Result<Endpoint, String> {
    let text = secrets.expand("", url)?;
    let url = Url::parse(text.expose_secret()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("`url` is not an http or https URL")?;
    url.password().into_iter().for_each(|password| secrets.keep(password));
    url.query_pairs().for_each(|(_, value)| secrets.keep(&value));
    let mut checked = HashMap::new();
    for (name, value) in headers {
        let invalid = || format!("the header {name:?} has a name or value that HTTP does not allow");
        let mut value = HeaderValue::try_from(secrets.expand(name, value)?.expose_secret()).map_err(|_| invalid())?;
        value.set_sensitive(true);
        checked.insert(HeaderName::try_from(name).map_err(|_| invalid())?, value);
    }
    Ok(Endpoint::Http { url: text, is_local: crate::outbound::is_loopback(&url), headers: checked })
}

/// Fills in `${NAME}`, and remembers which values must never be shown: those that came from
/// the environment, and those whose name says that they are credentials.
struct Secrets<'a> {
    environment: &'a dyn Fn(&str) -> Option<String>,
    redactor: Redactor,
}

impl Secrets<'_> {
    fn expand(&mut self, label: &str, template: &Hidden) -> Result<SecretString, String> {
        let mut parts = template.0.expose_secret().split("${");
        let mut text = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (variable, rest) = part.split_once('}').ok_or("a `${` is never closed")?;
            let value = (self.environment)(variable);
            let value = value.ok_or_else(|| format!("the environment variable {variable} is not set"))?;
            self.keep(&value);
            text.extend([value.as_str(), rest]);
        }
        if CREDENTIAL_WORDS.iter().any(|word| label.to_uppercase().contains(word)) {
            self.keep(&text);
            self.keep(text.rsplit([' ', '=']).next().unwrap_or_default());
        }
        Ok(text.into())
    }

    fn keep(&mut self, value: &str) {
        if value.len() >= MIN_SECRET_CHARS {
            self.redactor.add(value);
        }
    }
}
