//! `policies` and `shadow_policies`: each a folder, an OPA bundle's file, or a bundle's URL.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use secrecy::ExposeSecret;
use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::Config;
use super::secrets::{SecretExpander, SecretText};
use super::upstreams::checked_headers;
use crate::base::digest::digest;
use crate::base::source::{Source, SourceError};
use crate::base::{duration, outbound};
use crate::model::payee::PayeeForms;
use crate::policy::{
    Bundle, BundleServer, LocalSource, PolicySource, PublicKey, Verification, refuse_misplaced,
};

const DEFAULT_POLL_EVERY: Duration = Duration::from_secs(30);
const BUNDLE_ENDINGS: [&str; 2] = [".gz", ".tgz"];

type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(super) enum PoliciesConfig {
    /// A folder, or an unsigned bundle.
    Path(String),
    Bundle(BundleConfig),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BundleConfig {
    /// A path or a URL.
    bundle: SecretText,
    public_keys: Option<Vec<String>>,
    scope: Option<String>,
    #[serde(default)]
    unsigned: bool,
    #[serde(default)]
    headers: BTreeMap<String, SecretText>,
    poll_every: Option<String>,
}

/// Written out, since an untagged enum would not say which key of the table is wrong.
impl<'de> Deserialize<'de> for PoliciesConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct PathOrTable;

        impl<'de> Visitor<'de> for PathOrTable {
            type Value = PoliciesConfig;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a path, or a table with `bundle`")
            }

            fn visit_str<E>(self, path: &str) -> Result<PoliciesConfig, E> {
                Ok(PoliciesConfig::Path(path.to_owned()))
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<PoliciesConfig, A::Error> {
                BundleConfig::deserialize(MapAccessDeserializer::new(table))
                    .map(PoliciesConfig::Bundle)
            }
        }
        deserializer.deserialize_any(PathOrTable)
    }
}

impl Config {
    /// The folder or the unsigned bundle that `policies` names by a plain path.
    pub fn policy_folder(&self) -> Option<PathBuf> {
        match self.file.policies.as_ref()?.get_ref() {
            PoliciesConfig::Path(path) => Some(self.path(path)),
            PoliciesConfig::Bundle(_) => None,
        }
    }

    /// Loads the configured policy. See [`PolicySource::load`] for `accept`.
    pub fn load_policy<T>(
        &self,
        environment: Environment<'_>,
        payees: &PayeeForms,
        accept: impl Fn(Bundle) -> Result<T, SourceError>,
    ) -> Result<T, SourceError> {
        let Some(written) = &self.file.policies else {
            refuse_misplaced(&self.base, None)?;
            return accept(Bundle::load(None, payees)?);
        };
        let source = self.policy_source("policies", written, environment)?;
        if let PolicySource::Local(LocalSource::Folder(folder)) = &source {
            if !folder.is_dir() {
                return Err(self.error_at(written, format!("{} is not a folder", folder.display())));
            }
            refuse_misplaced(&self.base, Some(folder))?;
            return source.load(payees, None, accept);
        }
        // The usual folder may lie here, as what the bundle is built from.
        let sources = self.base.join("policies");
        refuse_misplaced(&self.base, Some(&sources))?;
        source.load(payees, self.bundle_in_force.as_deref(), |bundle| {
            accept(bundle.built_from(&sources)?)
        })
    }

    /// Checks the setting, and reads nothing of the shadow policy itself.
    pub fn shadow_source(
        &self,
        environment: Environment<'_>,
    ) -> Result<Option<PolicySource>, SourceError> {
        let Some(written) = &self.file.shadow_policies else {
            return Ok(None);
        };
        let source = self.policy_source("shadow_policies", written, environment)?;
        if let (PolicySource::Local(shadow), Some(enforced)) = (&source, self.policy_folder())
            && is_inside(shadow.path(), &enforced)
        {
            let cause = "this lies inside the `policies` folder, so its rules would be enforced; move it out";
            return Err(self.error_at(written, cause));
        }
        Ok(Some(source))
    }

    /// The source for a folder or a bundle that is named on the command line. A bundle is held to
    /// the keys of `policies`, if that has any.
    pub fn trial_source(&self, path: &Path) -> Result<PolicySource, SourceError> {
        let verification = match &self.file.policies {
            Some(written) if is_bundle(path) => match written.get_ref() {
                PoliciesConfig::Bundle(config) if config.public_keys.is_some() => {
                    self.verification(written, config)?
                }
                _ => Verification::Skipped,
            },
            _ => Verification::Skipped,
        };
        Ok(local_source(path, verification))
    }

    fn policy_source(
        &self,
        key: &str,
        written: &Spanned<PoliciesConfig>,
        environment: Environment<'_>,
    ) -> Result<PolicySource, SourceError> {
        let refused = |cause: String| self.error_at(written, cause);
        let config = match written.get_ref() {
            PoliciesConfig::Path(path) if path.contains("://") => {
                return Err(refused(format!(
                    "for a URL, write {key} = {{ bundle = \"https://…\", public_keys = [\"key.pem\"] }}"
                )));
            }
            PoliciesConfig::Path(path) => {
                return Ok(local_source(&self.path(path), Verification::Unsigned));
            }
            PoliciesConfig::Bundle(config) => config,
        };
        let verification = self.verification(written, config)?;
        let mut secrets = SecretExpander::new(self, environment);
        let location = secrets.expand("", &config.bundle).map_err(refused)?;
        let location = location.expose_secret();
        if !location.contains("://") {
            let path = self.path(location);
            if path.is_dir() {
                return Err(refused(format!(
                    "`bundle` is a .tar.gz file or a URL; for a folder, which has no signature, write {key} = \"FOLDER\""
                )));
            }
            if !config.headers.is_empty() || config.poll_every.is_some() {
                return Err(refused(
                    "`headers` and `poll_every` are only for a URL".into(),
                ));
            }
            return Ok(PolicySource::Local(LocalSource::File(path, verification)));
        }

        let url = outbound::trustworthy(location)
            .ok_or_else(|| refused("`bundle` needs an https URL (http on loopback only)".into()))?;
        // So far the settings hold only the URL, without its credentials, which may be rotated.
        let kept_name = format!("{}.tar.gz", &digest(&secrets.settings)[..16]);
        let headers = checked_headers(&config.headers, &mut secrets).map_err(refused)?;
        let poll_every = config.poll_every.as_deref().map(duration::parse);
        let client = self.proxy(environment)?.client_for(&url);
        let name = format!("{}{}", url.origin().ascii_serialization(), url.path());
        Ok(PolicySource::Server(Arc::new(BundleServer {
            name: secrets.redactor.text(&name),
            url,
            headers: headers.into_iter().collect(),
            client: (client.pool_max_idle_per_host(0).build())
                .map_err(|error| refused(outbound::root_cause(&error)))?,
            poll_every: (poll_every.transpose().map_err(refused)?).unwrap_or(DEFAULT_POLL_EVERY),
            verification,
            kept_at: self.data_dir().join("bundles").join(key).join(kept_name),
        })))
    }

    fn verification(
        &self,
        written: &Spanned<PoliciesConfig>,
        config: &BundleConfig,
    ) -> Result<Verification, SourceError> {
        let refused = |cause| Err(self.error_at(written, cause));
        let paths = match (&config.public_keys, config.unsigned) {
            (Some(paths), false) if !paths.is_empty() => paths,
            (Some(_), true) => return refused("give either `public_keys` or `unsigned = true`"),
            (None, true) if config.scope.is_some() => {
                return refused("`scope` is part of a signature, so it needs `public_keys`");
            }
            (None, true) => return Ok(Verification::Unsigned),
            (_, false) => {
                return refused(
                    "name the keys that may sign the bundle in `public_keys`, or write `unsigned = true`",
                );
            }
        };
        let mut keys = Vec::new();
        for path in paths {
            // The error for a missing file would quote it, and it may be a private key.
            if path.contains("-----") {
                return refused("`public_keys` takes the paths of PEM files, not their text");
            }
            keys.extend(PublicKey::all_in(&Source::read(&self.path(path))?)?);
        }
        Ok(Verification::Signed {
            keys,
            scope: config.scope.clone(),
        })
    }
}

/// By its name too, since a shadow policy's bundle may not be there yet.
fn is_bundle(path: &Path) -> bool {
    let name = path.to_string_lossy().to_lowercase();
    path.is_file() || (!path.exists() && BUNDLE_ENDINGS.iter().any(|end| name.ends_with(end)))
}

fn local_source(path: &Path, verification: Verification) -> PolicySource {
    PolicySource::Local(match is_bundle(path) {
        true => LocalSource::File(path.to_owned(), verification),
        false => LocalSource::Folder(path.to_owned()),
    })
}

/// Whether loading `folder` would come upon `path`, now or once `path` exists. Two links to one
/// folder do not count: that is a shadow policy which has been promoted.
fn is_inside(path: &Path, folder: &Path) -> bool {
    let Ok(folder) = folder.canonicalize() else {
        return false;
    };
    let is_within = |place: &Path| {
        place
            .canonicalize()
            .is_ok_and(|real| real.starts_with(&folder))
    };
    let target = path.canonicalize().ok();
    let parents = [path.parent(), target.as_deref().and_then(Path::parent)];
    parents.into_iter().flatten().any(is_within)
}
