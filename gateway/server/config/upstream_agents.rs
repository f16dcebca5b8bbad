//! `[upstreams.NAME.agents.AGENT]`: credentials that one agent's calls use instead of the upstream's.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::secrets::SecretText;
use super::upstreams::UpstreamConfig;
use crate::base::digest::digest;
use crate::model::agent_name;
use crate::model::caller::Identity;
use crate::upstream::connection::UpstreamSettings;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AgentConfig {
    #[serde(default)]
    headers: BTreeMap<String, SecretText>,
    #[serde(default)]
    env: BTreeMap<String, SecretText>,
}

impl UpstreamConfig {
    /// The upstream's settings and its agents', each of which `resolve` makes from a configuration.
    pub(super) fn with_agents(
        &self,
        resolve: impl Fn(&Self) -> Result<UpstreamSettings, String>,
    ) -> Result<UpstreamSettings, String> {
        let mut main = resolve(self)?;
        for (name, credentials) in &self.agents {
            let fault = |cause: String| format!("agent {name}: {cause}");
            let agent = agent_name::parse(name).map_err(|error| fault(error.to_string()))?;
            let is_same = |other: &Identity| other.as_str().eq_ignore_ascii_case(agent.as_str());
            if main.agents.keys().any(is_same) {
                return Err(fault(
                    "it is listed twice; letter case is ignored".to_owned(),
                ));
            }
            let mut own =
                (self.using(credentials).and_then(|config| resolve(&config))).map_err(fault)?;
            // A digest leaves credentials out, but these are for another account.
            let account = agent.as_str().to_ascii_lowercase();
            own.endpoint_digest = digest([own.endpoint_digest, account])[..16].to_owned();
            main.redactor.add_all(&own.redactor);
            main.agents.insert(agent, own);
        }
        Ok(main)
    }

    fn using(&self, own: &AgentConfig) -> Result<Self, String> {
        if own.headers.is_empty() && own.env.is_empty() {
            return Err("give it `headers` or `env`".to_owned());
        }
        let is_replaced = |header: &str| {
            own.headers
                .keys()
                .any(|name| name.eq_ignore_ascii_case(header))
        };
        let mut config = self.clone();
        if config.oauth.take().is_some() && !is_replaced("authorization") {
            return Err(
                "it does not share the upstream's `oauth`; give it an Authorization header"
                    .to_owned(),
            );
        }
        config.headers.retain(|name, _| !is_replaced(name));
        config.headers.extend(own.headers.clone());
        config.env.extend(own.env.clone());
        Ok(config)
    }
}
