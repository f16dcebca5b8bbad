//! `lango.toml`: its keys, and what they resolve to.

mod budgets;
mod callbacks;
mod fingerprint;
mod hosts;
mod issuers;
mod notify;
mod policies;
mod proxy;
mod secret_files;
mod secrets;
mod statements;
mod store;
mod teams;
mod upstream_agents;
mod upstream_oauth;
mod upstreams;
mod warnings;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Deserializer};
use toml::Spanned;
use url::Url;

pub use fingerprint::Fingerprint;
pub use statements::StatementLayouts;

use super::jobs::notify::Channel;
use crate::base::proxy::Proxy;
use crate::base::source::{Source, SourceError, path_from};
use crate::base::{duration, shipped};
use crate::identity::people::oidc::Provider;
use crate::model::budget::Budget;
use crate::model::payee::PayeeForms;
use crate::model::profile::Profile;
use crate::model::proof::ProofRules;
use crate::model::team::Teams;
use crate::pipeline::AgentLimits;
use crate::policy::{Bundle, Policy, PolicySource};
use crate::upstream::attached::Asset;
use crate::upstream::callback::Routes;
use crate::upstream::catalog::signatures::{check_manifests, pinned_signatures};
use crate::upstream::connection::UpstreamSettings;

/// Whether an exhausted budget is reported as HTTP 402 or inside a tool result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Use402 {
    /// HTTP 402, except to hosts known to lose its reason.
    #[default]
    Auto,
    Always,
    Never,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Http402 {
    pub default: Use402,
    /// By the token's client id, or by agent.
    pub clients: BTreeMap<String, Use402>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub certificate: String,
    pub key: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConfigFile {
    #[serde(default = "default_listen")]
    pub listen: SocketAddr,
    public_url: Option<Spanned<Url>>,
    profile: Spanned<String>,
    policies: Option<Spanned<policies::PoliciesConfig>>,
    shadow_policies: Option<Spanned<policies::PoliciesConfig>>,
    data: Option<String>,
    store: Option<Spanned<secrets::SecretText>>,
    store_key: Option<Spanned<secrets::SecretText>>,
    proxy: Option<Spanned<secrets::SecretText>>,
    #[serde(default)]
    no_proxy: Vec<String>,
    #[serde(default)]
    pub(crate) disk: crate::store::disk::DiskLimits,
    #[serde(
        default = "default_hold_expiry",
        deserialize_with = "duration::deserialize"
    )]
    pub hold_expiry: Duration,
    #[serde(default = "default_batch_pace", deserialize_with = "batch_pace")]
    pub batch_rows_per_second: usize,
    #[serde(
        default = "default_hold_after_restore",
        deserialize_with = "duration::deserialize"
    )]
    pub hold_after_restore: Duration,
    #[serde(
        default = "default_notify_pending_after",
        deserialize_with = "duration::deserialize"
    )]
    pub notify_pending_after: Duration,
    #[serde(default, deserialize_with = "retention_period")]
    pub keep_personal_data: Option<Duration>,
    #[serde(default)]
    pub allowed_origins: Vec<Url>,
    #[serde(default)]
    pub allowed_hosts: Vec<hosts::AllowedHost>,
    embedded_issuer: Option<bool>,
    #[serde(default)]
    pub approval: ProofRules,
    pub tls: Option<Tls>,
    #[serde(default)]
    pub http_402: Http402,
    #[serde(default)]
    pub agent_limits: AgentLimits,
    #[serde(default)]
    issuers: Vec<Spanned<issuers::IssuerConfig>>,
    #[serde(default)]
    upstreams: BTreeMap<Spanned<String>, upstreams::UpstreamConfig>,
    #[serde(default)]
    groups: BTreeMap<Spanned<String>, Vec<Spanned<String>>>,
    #[serde(default)]
    teams: BTreeMap<Spanned<String>, teams::TeamConfig>,
    #[serde(default)]
    budgets: Vec<Spanned<budgets::BudgetConfig>>,
    #[serde(default)]
    callbacks: BTreeMap<Spanned<String>, callbacks::CallbackConfig>,
    #[serde(default)]
    notify: BTreeMap<Spanned<String>, notify::ChannelConfig>,
    #[serde(default)]
    x402_assets: Vec<Asset>,
}

fn default_listen() -> SocketAddr {
    ([127, 0, 0, 1], 8402).into()
}

fn default_hold_expiry() -> Duration {
    Duration::from_secs(24 * 3600)
}

fn default_batch_pace() -> usize {
    10
}

/// One transaction releases so many rows, and it must stay short.
fn batch_pace<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    match usize::deserialize(deserializer)? {
        pace @ 1..=100 => Ok(pace),
        _ => Err(serde::de::Error::custom(
            "`batch_rows_per_second` is 1 to 100",
        )),
    }
}

fn default_hold_after_restore() -> Duration {
    Duration::from_secs(7 * 24 * 3600)
}

fn default_notify_pending_after() -> Duration {
    Duration::from_secs(3600)
}

fn enabled() -> bool {
    true
}

fn is_identifier(text: &str) -> bool {
    text.bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

fn retention_period<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    match duration::deserialize(deserializer)? {
        // Catch `18m` (minutes) written for `18months`, because erasure cannot be undone.
        period if period < Duration::from_secs(24 * 3600) => Err(serde::de::Error::custom(
            "keep_personal_data must be a day or more, such as 400d or 18months",
        )),
        period => Ok(Some(period)),
    }
}

/// The parsed file, with its references unresolved. Commands that need only the gateway's address
/// or keys use this, and so run without the upstreams' secrets in their environment.
pub struct Config {
    pub file: ConfigFile,
    source: Source,
    base: PathBuf,
    secret_files: parking_lot::Mutex<BTreeSet<PathBuf>>,
    /// `None` if the text is not from a file, and so cannot be reloaded.
    read_from: Option<PathBuf>,
    /// For a reload that leaves `policies` as it is: the digest of the OPA bundle in force.
    pub(super) bundle_in_force: Option<String>,
}

/// Everything that the file refers to, loaded and checked.
pub struct Settings {
    pub fingerprint: Fingerprint,
    pub profile: Profile,
    pub payee_forms: PayeeForms,
    pub bundle: Bundle,
    pub policy: Policy,
    pub shadow: Option<PolicySource>,
    pub teams: Arc<Teams>,
    pub budgets: Vec<Budget>,
    pub upstreams: Vec<UpstreamSettings>,
    pub callbacks: Routes,
    pub statement_layouts: StatementLayouts,
    pub channels: Vec<Arc<Channel>>,
    pub x402_assets: Vec<Asset>,
    pub providers: Vec<Provider>,
    pub proxy: Proxy,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self, SourceError> {
        if !path.exists() {
            return Err(SourceError::new(
                path.display(),
                "no such file; run `lango init`, or pass --config",
            ));
        }
        Ok(Self {
            read_from: Some(path.to_owned()),
            ..Self::parse(Source::read(path)?, path)?
        })
    }

    pub fn read_from(&self) -> Option<&Path> {
        self.read_from.as_deref()
    }

    /// Reads `source` as if it were the file at `path`.
    pub fn parse(source: Source, path: &Path) -> Result<Self, SourceError> {
        let absolute = std::path::absolute(path).map_err(|error| source.error(error))?;
        let config = Self {
            file: source.toml()?,
            base: absolute.parent().unwrap_or(&absolute).to_owned(),
            source,
            secret_files: Default::default(),
            read_from: None,
            bundle_in_force: None,
        };
        config.check_identity()?;
        Ok(config)
    }

    fn check_identity(&self) -> Result<(), SourceError> {
        match &self.file.public_url {
            None if self.file.listen.ip().is_unspecified() => {
                return Err(self
                    .source
                    .error_near("listen", "listening on every address needs `public_url`"));
            }
            Some(spanned) => {
                let url = spanned.get_ref();
                let plain =
                    url.query().is_none() && url.fragment().is_none() && url.username().is_empty();
                if !(matches!(url.scheme(), "http" | "https")
                    && url.path().ends_with("/mcp")
                    && plain)
                {
                    return Err(
                        self.error_at(spanned, "public_url must look like https://pay.example/mcp")
                    );
                }
            }
            None => {}
        }
        let is_one_site = |url: &Url| url.host_str().is_some_and(|host| !host.contains('*'));
        if let Some(url) = self
            .file
            .allowed_origins
            .iter()
            .find(|url| !is_one_site(url))
        {
            let cause = format!(
                "no page has the origin {url}; name each site in full, such as https://app.example"
            );
            return Err(self.source.error_near("allowed_origins", cause));
        }
        self.check_issuers()
    }

    /// Where the gateway can be reached from this machine.
    pub fn local_url(&self) -> Url {
        let mut address = self.file.listen;
        if address.ip().is_unspecified() {
            address.set_ip([127, 0, 0, 1].into());
        }
        let scheme = if self.file.tls.is_some() {
            "https"
        } else {
            "http"
        };
        let address = SocketAddr::new(address.ip(), address.port());
        Url::parse(&format!("{scheme}://{address}/mcp"))
            .expect("an IP address and a port make a URL")
    }

    /// The MCP endpoint as clients know it, which is also the audience of their tokens.
    pub fn public_url(&self) -> Url {
        self.file
            .public_url
            .as_ref()
            .map_or_else(|| self.local_url(), |url| url.get_ref().clone())
    }

    pub fn data_dir(&self) -> PathBuf {
        self.path(self.file.data.as_deref().unwrap_or("data"))
    }

    pub fn path(&self, written: &str) -> PathBuf {
        path_from(&self.base, written)
    }

    pub fn profile(&self) -> Result<Profile, SourceError> {
        self.profile_named(&self.file.profile)
    }

    fn profile_named(&self, name: &Spanned<String>) -> Result<Profile, SourceError> {
        Profile::load(
            &shipped::PROFILES
                .name_or_path(name.get_ref(), &self.base)
                .map_err(|e| self.error_at(name, e))?,
        )
    }

    /// Loads and validates everything that the file refers to. `environment` looks up each
    /// `${NAME}`.
    pub fn resolve(
        &self,
        environment: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Settings, SourceError> {
        // First, so that a file which changes while it is loaded is then seen to have changed.
        let fingerprint = self.fingerprint(environment)?;
        self.check_key_files()?;
        let profile = self.profile()?;
        let payee_forms = self.payee_forms(&profile)?;
        let shadow = self.shadow_source(environment)?;
        let teams = Arc::new(self.teams()?);
        let mut upstreams = self.upstreams(environment)?;
        let proxy = self.proxy(environment)?;
        let callbacks = self.callbacks(environment, &proxy)?;
        check_manifests(&self.store()?, &upstreams, false)?;
        let tools = pinned_signatures(&self.store()?, &upstreams);
        let (bundle, policy) = self.load_policy(environment, &payee_forms, |bundle| {
            bundle.compiled_for(&teams, &tools)
        })?;
        for upstream in &mut upstreams {
            self.attach_callbacks(&callbacks, upstream);
        }
        Ok(Settings {
            fingerprint,
            policy,
            shadow,
            budgets: self.budgets(&profile, &teams, &payee_forms, &upstreams)?,
            teams,
            upstreams,
            callbacks,
            statement_layouts: self.statement_layouts()?,
            channels: self.channels(environment, &proxy)?,
            x402_assets: self.x402_assets()?,
            providers: self.providers(environment)?,
            proxy,
            payee_forms,
            bundle,
            profile,
        })
    }

    fn x402_assets(&self) -> Result<Vec<Asset>, SourceError> {
        let shipped: BTreeMap<String, Vec<Asset>> =
            Source::new("(shipped) x402 assets", shipped::X402_ASSETS).toml()?;
        Ok(shipped
            .into_values()
            .flatten()
            .chain(self.file.x402_assets.iter().cloned())
            .collect())
    }

    fn error_at<T>(&self, position: &Spanned<T>, message: impl std::fmt::Display) -> SourceError {
        self.source.error_at(position.span().start, message)
    }
}
