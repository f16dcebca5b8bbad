//! The `[upstreams.NAME]` tables of the configuration.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use secrecy::ExposeSecret;
use serde::Deserialize;
use toml::Spanned;
use url::Url;

use super::secrets::{SecretExpander, SecretText};
use super::upstream_agents::AgentConfig;
use super::upstream_oauth::OAuthConfig;
use super::{Config, is_identifier, proxy};
use crate::base::digest::digest;
use crate::base::proxy::Proxy;
use crate::base::source::{SourceError, did_you_mean};
use crate::base::{outbound, shipped};
use crate::model::caller::Identity;
use crate::model::money::Cost;
use crate::model::payee::PayeeForms;
use crate::model::profile::Profile;
use crate::upstream::connection::{
    Authorization, Endpoint, HttpEndpoint, MAX_TIMEOUT, Program, UpstreamSettings,
};
use crate::upstream::manifest::Manifest;

/// Together with the connection timeout, this stays under the 60 s timeout of common MCP clients.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(45);
/// Long enough for a server that is downloaded on first start. Readiness does not wait this long.
const DEFAULT_START_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_START_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct ToolConfig {
    cost: Cost,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct UpstreamConfig {
    manifest: Option<String>,
    prefix: Option<String>,
    renamed_from: Option<String>,
    command: Option<Vec<SecretText>>,
    #[serde(default)]
    pub(super) env: BTreeMap<String, SecretText>,
    url: Option<SecretText>,
    #[serde(default)]
    pub(super) headers: BTreeMap<String, SecretText>,
    pub(super) oauth: Option<OAuthConfig>,
    #[serde(default)]
    pub(super) agents: BTreeMap<String, AgentConfig>,
    proxy: Option<SecretText>,
    #[serde(default)]
    attest: Vec<String>,
    #[serde(default)]
    pub(super) statement_layouts: Vec<String>,
    #[serde(default)]
    actors: BTreeMap<Identity, String>,
    #[serde(default = "super::enabled")]
    lango_pay: bool,
    timeout_ms: Option<NonZeroU64>,
    start_timeout_ms: Option<NonZeroU64>,
    cost: Option<Cost>,
    #[serde(default)]
    tools: BTreeMap<String, ToolConfig>,
}

impl Config {
    pub fn upstreams(
        &self,
        environment: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Vec<UpstreamSettings>, SourceError> {
        let proxy = self.proxy(environment)?;
        let mut upstreams = Vec::new();
        for (name, config) in &self.file.upstreams {
            let fault = |cause: String| self.error_at(name, format!("upstream {name}: {cause}"));
            let manifest = self.manifest(name, config)?.map(Arc::new);
            let settings = config.with_agents(|config| {
                let secrets = SecretExpander::new(self, environment);
                self.upstream(name, config, manifest.clone(), &proxy, secrets)
            });
            upstreams.push(settings.map_err(fault)?);
        }
        Ok(upstreams)
    }

    pub fn has_upstream(&self, name: &str) -> bool {
        self.file.upstreams.contains_key(name)
    }

    fn manifest(
        &self,
        name: &Spanned<String>,
        config: &UpstreamConfig,
    ) -> Result<Option<Manifest>, SourceError> {
        let Some(reference) = &config.manifest else {
            return Ok(None);
        };
        let source = shipped::MANIFESTS.name_or_path(reference, &self.base);
        Manifest::load(
            &source.map_err(|error| self.error_at(name, format!("upstream {name}: {error}")))?,
        )
        .map(Some)
    }

    /// Includes the account kinds of all shipped manifests, so that a payee list can be written
    /// before its upstream is configured.
    pub fn payee_forms(&self, profile: &Profile) -> Result<PayeeForms, SourceError> {
        let teams = self.teams()?;
        let homes = teams.profiles().filter_map(|profile| profile.country);
        let mut forms = PayeeForms {
            home: profile.country,
            other_homes: homes
                .filter(|home| Some(*home) != profile.country)
                .collect(),
            ..PayeeForms::default()
        };
        let configured = self
            .file
            .upstreams
            .iter()
            .filter_map(|(name, config)| self.manifest(name, config).transpose());
        for manifest in configured.chain(
            shipped::MANIFESTS
                .all()
                .map(|(_, source)| Manifest::load(&source)),
        ) {
            forms.kinds.extend(
                manifest?
                    .tools
                    .values()
                    .flat_map(|tool| tool.account_kinds()),
            );
        }
        Ok(forms)
    }

    fn upstream(
        &self,
        name: &Spanned<String>,
        config: &UpstreamConfig,
        manifest: Option<Arc<Manifest>>,
        shared_proxy: &Proxy,
        mut secrets: SecretExpander<'_>,
    ) -> Result<UpstreamSettings, String> {
        let (position, name) = (name.span().start, name.get_ref().as_str());
        let prefix = config
            .prefix
            .as_deref()
            .unwrap_or(name)
            .trim_end_matches('_');
        if name.is_empty() || name == "lango" || !is_identifier(name) || !is_identifier(prefix) {
            return Err(
                "a name or prefix holds only letters, digits, `_` and `-`, and `lango` is taken"
                    .to_owned(),
            );
        }
        let timeout = time_limit(
            "timeout_ms",
            config.timeout_ms,
            DEFAULT_TIMEOUT,
            MAX_TIMEOUT,
        )?;
        let start_timeout = time_limit(
            "start_timeout_ms",
            config.start_timeout_ms,
            DEFAULT_START_TIMEOUT,
            MAX_START_TIMEOUT,
        )?;
        if let Some(manifest) = &manifest
            && let Some(tool) = config
                .tools
                .keys()
                .find(|tool| !manifest.tools.contains_key(*tool))
        {
            let suggestion = did_you_mean(tool, manifest.tools.keys().map(String::as_str));
            return Err(format!("its manifest has no tool `{tool}`{suggestion}"));
        }
        let preconditions = || {
            manifest
                .iter()
                .flat_map(|manifest| manifest.preconditions.keys())
                .map(String::as_str)
        };
        if let Some(unknown) = config
            .attest
            .iter()
            .find(|name| !preconditions().any(|known| known == *name))
        {
            return Err(format!(
                "its manifest has no precondition `{unknown}`{}",
                did_you_mean(unknown, preconditions())
            ));
        }
        if let Some(old) = &config.renamed_from {
            let claims = self
                .file
                .upstreams
                .values()
                .filter(|other| other.renamed_from.as_ref() == Some(old));
            if self.file.upstreams.contains_key(old.as_str()) || claims.count() > 1 {
                return Err(format!(
                    "`renamed_from` names {old}, which another upstream has or also claims"
                ));
            }
        }
        let mut endpoint = match (&config.command, &config.url) {
            (Some(command), None) if config.headers.is_empty() && config.oauth.is_none() => {
                self.program(command, &config.env, &mut secrets)?
            }
            (None, Some(url)) if config.env.is_empty() => http_endpoint(url, config, &mut secrets)?,
            _ => {
                return Err(
                    "give either `command` (with `env`) or `url` (with `headers` or `oauth`)"
                        .to_owned(),
                );
            }
        };
        let proxy = proxy::apply(
            config.proxy.as_ref(),
            shared_proxy,
            &mut endpoint,
            &mut secrets,
        )?;
        Ok(UpstreamSettings {
            name: name.to_owned(),
            prefix: if prefix.is_empty() {
                String::new()
            } else {
                format!("{prefix}_")
            },
            manifest,
            attested: config.attest.clone(),
            actors: config.actors.clone(),
            pay_rank: config.lango_pay.then_some(position),
            endpoint,
            proxy,
            endpoint_digest: digest(&secrets.settings)[..16].to_owned(),
            renamed_from: config.renamed_from.clone(),
            timeout,
            start_timeout,
            default_cost: config.cost,
            costs: config
                .tools
                .iter()
                .map(|(tool, config)| (tool.clone(), config.cost))
                .collect(),
            redactor: secrets.redactor,
            callback_urls: BTreeMap::new(),
            agents: BTreeMap::new(),
        })
    }

    fn program(
        &self,
        command: &[SecretText],
        env: &BTreeMap<String, SecretText>,
        secrets: &mut SecretExpander<'_>,
    ) -> Result<Endpoint, String> {
        let (program, arguments) = command.split_first().ok_or("`command` is empty")?;
        let path = match secrets.expand("", program)?.expose_secret() {
            // Run this executable, so that the sandbox starts even when `lango` is not on PATH.
            "lango" => std::env::current_exe().map_err(|error| error.to_string())?,
            path if path.contains(['/', '\\']) => self.path(path),
            name => PathBuf::from(name),
        };
        let mut previous = "";
        let mut expanded = Vec::new();
        for argument in arguments {
            // In `--api-key VALUE` and `--api-key=VALUE`, the flag's name decides whether the value
            // is a credential.
            let text = argument.0.expose_secret();
            let label = text.split_once('=').map_or(previous, |(flag, _)| flag);
            expanded
                .push(secrets.expand(if label.starts_with('-') { label } else { "" }, argument)?);
            previous = text;
        }
        let env = env
            .iter()
            .map(|(name, value)| Ok((name.clone(), secrets.expand(name, value)?)));
        let env = env.collect::<Result<_, String>>()?;
        Ok(Endpoint::Stdio(Program {
            path,
            arguments: expanded,
            env,
            folder: self.base.clone(),
        }))
    }
}

fn time_limit(
    key: &str,
    written_ms: Option<NonZeroU64>,
    default: Duration,
    max: Duration,
) -> Result<Duration, String> {
    let limit = written_ms.map_or(default, |ms| Duration::from_millis(ms.get()));
    if limit > max {
        return Err(format!("{key} is at most {}", max.as_millis()));
    }
    Ok(limit)
}

pub(super) fn checked_headers(
    written: &BTreeMap<String, SecretText>,
    secrets: &mut SecretExpander<'_>,
) -> Result<HashMap<HeaderName, HeaderValue>, String> {
    let mut checked = HashMap::new();
    for (name, value) in written {
        let invalid =
            || format!("the header {name:?} has a name or value that HTTP does not allow");
        let mut value = HeaderValue::try_from(secrets.expand(name, value)?.expose_secret())
            .map_err(|_| invalid())?;
        value.set_sensitive(true);
        checked.insert(HeaderName::try_from(name).map_err(|_| invalid())?, value);
    }
    Ok(checked)
}

fn http_endpoint(
    url: &SecretText,
    config: &UpstreamConfig,
    secrets: &mut SecretExpander<'_>,
) -> Result<Endpoint, String> {
    let text = secrets.expand("", url)?;
    let url = Url::parse(text.expose_secret())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("`url` is not an http or https URL")?;
    if let Some(password) = url.password() {
        secrets.add_secret(password);
    }
    for (_, value) in url.query_pairs() {
        secrets.add_secret(&value);
    }
    let checked = checked_headers(&config.headers, secrets)?;
    let has_fixed_credentials =
        checked.contains_key(&http::header::AUTHORIZATION) || url.password().is_some();
    let authorization = match &config.oauth {
        Some(_) if checked.contains_key(&http::header::AUTHORIZATION) => {
            return Err("give either `oauth` or an Authorization header".to_owned());
        }
        Some(oauth) => oauth.authorization(&url, secrets)?,
        None if has_fixed_credentials || !outbound::is_trustworthy(&url) => Authorization::Fixed,
        None => OAuthConfig::default().authorization(&url, secrets)?,
    };
    Ok(Endpoint::Http(HttpEndpoint {
        url: text,
        is_local: outbound::is_loopback(&url),
        headers: checked,
        authorization,
    }))
}
