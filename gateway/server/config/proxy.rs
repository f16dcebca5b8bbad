//! `proxy` and `no_proxy`, at the top level and for one upstream.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};
use toml::Spanned;

use super::Config;
use super::secrets::{SecretExpander, SecretText};
use crate::base::outbound::is_loopback;
use crate::base::proxy::Proxy;
use crate::base::source::SourceError;
use crate::upstream::connection::Endpoint;

const PROXY_VARIABLES: [&str; 3] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];

impl Config {
    /// The proxy of all outbound HTTP, but for upstreams that have their own.
    pub fn proxy(
        &self,
        environment: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Proxy, SourceError> {
        let bypassed = &self.file.no_proxy;
        let Some(written) = &self.file.proxy else {
            if !bypassed.is_empty() {
                return Err(self
                    .source
                    .error_near("no_proxy", "it has no effect without a top-level `proxy`"));
            }
            return Ok(Proxy::default());
        };
        let url = SecretExpander::new(self, environment).expand("", written.get_ref());
        url.and_then(|url| Proxy::new(url.expose_secret(), bypassed))
            .map_err(|cause| self.error_at(written, cause))
    }

    /// Takes the top-level proxy of another configuration.
    pub fn with_proxy_of(mut self, other: Self) -> Self {
        self.file.proxy = other
            .file
            .proxy
            .map(|written| Spanned::new(0..0, written.into_inner()));
        self.file.no_proxy = other.file.no_proxy;
        self
    }
}

/// Chooses an upstream's proxy, and hands it to a stdio server in its environment.
pub(super) fn apply(
    own: Option<&SecretText>,
    shared: &Proxy,
    endpoint: &mut Endpoint,
    secrets: &mut SecretExpander<'_>,
) -> Result<Proxy, String> {
    let proxy = match own {
        Some(url) => Proxy::new(secrets.expand("", url)?.expose_secret(), &[])?,
        None => shared.clone(),
    };
    let Some(url) = proxy.url() else {
        return Ok(proxy);
    };
    if let Some(password) = url.password() {
        secrets.add_secret(password);
        secrets.add_secret(&percent_decode_str(password).decode_utf8_lossy());
    }
    match endpoint {
        Endpoint::Http(http) if own.is_some() && http.is_local && !is_loopback(url) => {
            return Err(
                "its `url` is on this machine, so its `proxy` would not be used".to_owned(),
            );
        }
        Endpoint::Http(_) => {}
        Endpoint::Stdio(program) => match proxy_variable_in(&program.env) {
            Some(name) if own.is_some() => {
                return Err(format!("give either `proxy`, or {name} in `env`"));
            }
            // The server's own setting comes before the shared one.
            Some(_) => {}
            None => {
                let mut variables = proxy.variables();
                variables.retain(|(name, _)| {
                    !program.env.keys().any(|set| set.eq_ignore_ascii_case(name))
                });
                program.env.extend(
                    variables
                        .into_iter()
                        .map(|(name, value)| (name, value.into())),
                );
            }
        },
    }
    Ok(proxy)
}

fn proxy_variable_in(env: &BTreeMap<String, SecretString>) -> Option<&String> {
    PROXY_VARIABLES
        .iter()
        .find_map(|known| env.keys().find(|name| name.eq_ignore_ascii_case(known)))
}
