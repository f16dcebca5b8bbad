//! The `[callbacks.NAME]` tables of the configuration.

use std::path::Path;

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::Url;

use super::secrets::{SecretExpander, SecretText};
use super::{Config, is_identifier};
use crate::base::outbound::is_trustworthy;
use crate::base::proxy::Proxy;
use crate::base::redact::MIN_SECRET_CHARS;
use crate::base::shipped;
use crate::base::source::{SourceError, did_you_mean};
use crate::upstream::callback::{Format, Proof, Route, Routes};
use crate::upstream::connection::UpstreamSettings;

const MIN_PATH_SECRET_CHARS: usize = 16;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CallbackConfig {
    format: String,
    upstream: String,
    secret: SecretText,
    previous_secret: Option<SecretText>,
    relay: Option<SecretText>,
    /// Where providers reach the gateway, if not at the host of `public_url`.
    origin: Option<Url>,
}

impl Config {
    pub(super) fn callbacks(
        &self,
        environment: &dyn Fn(&str) -> Option<String>,
        proxy: &Proxy,
    ) -> Result<Routes, SourceError> {
        let mut routes = Routes::new();
        for (name, config) in &self.file.callbacks {
            let fault = |cause: String| self.error_at(name, format!("callback {name}: {cause}"));
            let source = shipped::CALLBACKS
                .name_or_path(&config.format, &self.base)
                .map_err(|error| fault(error.to_string()))?;
            let secrets = SecretExpander::new(self, environment);
            let route = self
                .route(
                    name.get_ref(),
                    config,
                    Format::load(&source)?,
                    secrets,
                    proxy,
                )
                .map_err(fault)?;
            routes.insert(route.name.clone(), route);
        }
        Ok(routes)
    }

    /// Adds an upstream's callback routes to its settings: their secrets, to be redacted if the
    /// upstream echoes them, and their URLs, which fill its tools' callback arguments.
    pub(super) fn attach_callbacks(&self, routes: &Routes, upstream: &mut UpstreamSettings) {
        for (name, config) in self
            .file
            .callbacks
            .iter()
            .filter(|(_, config)| config.upstream == upstream.name)
        {
            let Some(route) = routes.get(name.get_ref()) else {
                continue;
            };
            for secret in route.secrets().map(ExposeSecret::expose_secret) {
                if secret.len() >= MIN_SECRET_CHARS {
                    upstream.redactor.add(secret);
                }
            }
            // Do not fall back to `listen`: a provider is unlikely to reach that address.
            let origin = config.origin.as_ref().or(self
                .file
                .public_url
                .as_ref()
                .map(|url| url.get_ref()));
            let Some(origin) = origin.filter(|origin| is_trustworthy(origin)) else {
                continue;
            };
            let mut url = format!("{}/callbacks/{name}", origin.origin().ascii_serialization());
            if matches!(route.format.proof, Proof::Path {}) {
                url.extend(["/", route.secret.expose_secret()]);
            }
            let format = Path::new(&config.format)
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .to_lowercase();
            upstream.callback_urls.entry(format).or_insert(url.into());
        }
    }

    fn route(
        &self,
        name: &str,
        config: &CallbackConfig,
        format: Format,
        mut secrets: SecretExpander<'_>,
        proxy: &Proxy,
    ) -> Result<Route, String> {
        if name.is_empty() || !is_identifier(name) {
            return Err("a name holds only letters, digits, `_` and `-`".to_owned());
        }
        let upstream = &config.upstream;
        let known = || {
            self.file
                .upstreams
                .keys()
                .map(|name| name.get_ref().as_str())
        };
        if !known().any(|name| name == upstream) {
            return Err(format!(
                "there is no upstream `{upstream}`{}",
                did_you_mean(upstream, known())
            ));
        }
        if config
            .origin
            .as_ref()
            .is_some_and(|origin| !is_trustworthy(origin) || origin.path() != "/")
        {
            return Err("`origin` must look like https://hooks.example, with no path".to_owned());
        }
        let mut checked = |key, text| checked_secret(key, secrets.expand("", text)?, &format);
        let secret = checked("secret", &config.secret)?;
        let previous_secret = (config.previous_secret.as_ref())
            .map(|text| checked("previous_secret", text))
            .transpose()?;
        let relay = config
            .relay
            .as_ref()
            .map(|url| secrets.receiver("relay", url, proxy));
        Ok(Route {
            name: name.to_owned(),
            upstream: upstream.clone(),
            relay: relay.transpose()?,
            format,
            secret,
            previous_secret,
        })
    }

    pub(super) fn previous_secret_warnings(&self) -> impl Iterator<Item = String> {
        let callbacks = self.file.callbacks.iter();
        callbacks
            .filter(|(_, config)| config.previous_secret.is_some())
            .map(|(name, _)| {
                format!(
                    "callback {name} still accepts its `previous_secret`; remove it once the provider has stopped using it"
                )
            })
    }
}

fn checked_secret(
    key: &str,
    secret: SecretString,
    format: &Format,
) -> Result<SecretString, String> {
    let text = secret.expose_secret();
    if text.trim().is_empty() {
        return Err(format!("`{key}` is empty, so anyone could call back"));
    }
    if matches!(format.proof, Proof::Path {})
        && (text.len() < MIN_PATH_SECRET_CHARS || !is_identifier(text))
    {
        return Err(format!(
            "`{key}` goes in the URL: use {MIN_PATH_SECRET_CHARS} or more letters, digits, `_` or `-`"
        ));
    }
    Ok(secret)
}
