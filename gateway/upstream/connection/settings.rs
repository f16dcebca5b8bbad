//! How to reach one upstream, with its secrets filled in.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use rmcp::model::JsonObject;
use secrecy::{ExposeSecret, SecretString};

use super::OAuthSettings;
use super::login::LoginSettings;
use crate::base::proxy::Proxy;
use crate::base::redact::Redactor;
use crate::model::caller::Identity;
use crate::model::money::Cost;
use crate::upstream::manifest::{Manifest, ToolSpec};

#[derive(Clone, Debug)]
pub struct Program {
    pub path: PathBuf,
    pub arguments: Vec<SecretString>,
    pub env: BTreeMap<String, SecretString>,
    pub folder: PathBuf,
}

#[derive(Clone, Debug)]
pub enum Endpoint {
    Stdio(Program),
    Http(HttpEndpoint),
}

#[derive(Clone, Debug)]
pub struct HttpEndpoint {
    pub url: SecretString,
    pub is_local: bool,
    pub headers: HashMap<HeaderName, HeaderValue>,
    pub authorization: Authorization,
}

/// Where the `Authorization` header comes from.
#[derive(Clone, Debug)]
pub enum Authorization {
    /// From `headers` or the URL, if from anywhere.
    Fixed,
    ClientCredentials(Box<OAuthSettings>),
    /// From `lango upstreams login`, once someone has run it.
    Login(Box<LoginSettings>),
}

#[derive(Clone, Debug)]
pub struct UpstreamSettings {
    pub name: String,
    /// With its underscore, or empty.
    pub prefix: String,
    pub manifest: Option<Arc<Manifest>>,
    /// The preconditions of its manifest that the operator says are met.
    pub attested: Vec<String>,
    /// The upstream's account name for each agent, where it differs from the agent's name.
    pub actors: BTreeMap<Identity, String>,
    /// `lango_pay` tries the lowest first, and never one that has none.
    pub pay_rank: Option<usize>,
    pub endpoint: Endpoint,
    pub proxy: Proxy,
    /// Changes with the endpoint and with any setting but a credential. An approval is for one such
    /// digest.
    pub endpoint_digest: String,
    /// The upstream's previous name, whose calls, spending, freezes and pins it takes over.
    pub renamed_from: Option<String>,
    /// How long a caller waits for a side effect's response before getting `unknown`.
    pub timeout: Duration,
    /// How long one attempt at a handshake may take, the start of a process included.
    pub start_timeout: Duration,
    pub default_cost: Option<Cost>,
    pub costs: BTreeMap<String, Cost>,
    pub redactor: Redactor,
    /// Where providers reach its callback routes, by the name of each route's format.
    pub callback_urls: BTreeMap<String, SecretString>,
    /// The same upstream with the credentials of each agent that has its own.
    pub agents: BTreeMap<Identity, UpstreamSettings>,
}

impl UpstreamSettings {
    pub fn actor_for<'a>(&'a self, agent: &'a Identity) -> &'a str {
        let named = || {
            self.actors
                .iter()
                .find(|(name, _)| name.as_str().eq_ignore_ascii_case(agent.as_str()))
        };
        self.actors
            .get(agent)
            .or_else(|| Some(named()?.1))
            .map_or(agent.as_str(), String::as_str)
    }

    /// The URL of the callback route that a tool's entry asks for, if there is such a route.
    pub fn callback_url(&self, tool: &ToolSpec) -> Option<&SecretString> {
        self.callback_urls
            .get(&tool.callback.as_ref()?.format.to_lowercase())
    }

    /// Adds the callback arguments that the manifest gives this call. They hold the route's secret.
    pub fn fill_callback(&self, tool: &str, arguments: &mut JsonObject) {
        let Some(spec) = self
            .manifest
            .as_ref()
            .and_then(|manifest| manifest.tools.get(tool))
        else {
            return;
        };
        if let (Some(callback), Some(url)) = (&spec.callback, self.callback_url(spec))
            && callback.applies_to(arguments)
        {
            arguments.extend(
                callback
                    .arguments
                    .iter()
                    .map(|name| (name.clone(), url.expose_secret().into())),
            );
        }
    }

    pub fn is_simulated(&self) -> bool {
        self.manifest
            .as_ref()
            .is_some_and(|manifest| manifest.is_simulated)
    }

    pub fn is_on_this_machine(&self) -> bool {
        match &self.endpoint {
            Endpoint::Stdio(_) => true,
            Endpoint::Http(endpoint) => endpoint.is_local,
        }
    }

    /// `None` for an upstream that takes no login.
    pub fn login(&self) -> Option<(&HttpEndpoint, &LoginSettings)> {
        match &self.endpoint {
            Endpoint::Http(
                endpoint @ HttpEndpoint {
                    authorization: Authorization::Login(login),
                    ..
                },
            ) => Some((endpoint, login)),
            _ => None,
        }
    }
}
