//! What a configuration consists of: the files that it refers to, and a digest of each setting. Two
//! fingerprints tell which settings differ, between two readings or between two nodes.
//!
//! A setting's digest covers its value, the files that it names and its secrets. Comments, layout
//! and the order of keys do not count.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use secrecy::ExposeSecret;
use serde_json::{Map, Value};

use super::Config;
use super::secrets::{SecretExpander, SecretText};
use crate::base::digest::digest;
use crate::base::source::{Source, SourceError};
use crate::store::encryption::StoreKey;

/// The order of the upstreams' tables, which is `lango_pay`'s order of preference.
const UPSTREAM_ORDER: &str = "upstream_order";
/// The values of the secrets in `[[issuers]]`, apart from everything else there.
const ISSUER_SECRETS: &str = "issuer_secrets";
/// The certificate and key, apart from whether there is a `[tls]`.
const TLS_FILES: &str = "tls_files";

/// The settings that a reload applies. Any other needs a restart, so a new setting that is not
/// listed here cannot be silently ignored.
const RELOADED: &[&str] = &[
    "batch_rows_per_second",
    "budgets",
    "callbacks",
    "groups",
    "hold_after_restore",
    "hold_expiry",
    "http_402",
    "notify",
    "policies",
    "profile",
    "shadow_policies",
    "teams",
    "upstreams",
    "x402_assets",
    ISSUER_SECRETS,
    TLS_FILES,
    UPSTREAM_ORDER,
];
/// The settings in which nodes of one store may well differ. Policies are compared by revision.
const OF_ONE_NODE: &[&str] = &[
    "allowed_hosts",
    "data",
    "disk",
    "listen",
    "policies",
    "shadow_policies",
    "store",
    "store_key",
    "tls",
    TLS_FILES,
];
/// The tables whose entries each count as a setting, such as `upstreams.mpesa`.
const TABLES: &[&str] = &["callbacks", "groups", "notify", "teams", "upstreams"];
/// The keys, each under its top-level one, that take a shipped name or a path.
const NAMES_OR_PATHS: &[(&str, &str)] = &[
    ("profile", "profile"),
    ("teams", "profile"),
    ("upstreams", "manifest"),
    ("upstreams", "statement_layouts"),
    ("callbacks", "format"),
];

/// A digest for each setting, by its name.
///
/// A weak secret could be guessed from its digest, so only a [`Self::keyed`] one may leave memory.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Fingerprint(BTreeMap<String, String>);

impl Fingerprint {
    /// The settings that were added, changed or removed.
    pub fn changes_from(&self, other: &Self) -> Vec<String> {
        Self::differing(&self.0, &other.0)
    }

    /// The same, for what [`Self::keyed`] gives.
    pub fn differing(a: &BTreeMap<String, String>, b: &BTreeMap<String, String>) -> Vec<String> {
        let names: BTreeSet<&String> = a.keys().chain(b.keys()).collect();
        let differs = |name: &&String| a.get(*name) != b.get(*name);
        names.into_iter().filter(differs).cloned().collect()
    }

    pub fn needs_restart(setting: &str) -> bool {
        let top_level = setting.split('.').next().unwrap_or(setting);
        !RELOADED.contains(&top_level)
    }

    /// The settings that all nodes should share, with digests that are safe to store and to show.
    pub(crate) fn keyed(&self, key: &StoreKey) -> BTreeMap<String, String> {
        (self.0.iter())
            .filter(|(name, _)| !OF_ONE_NODE.contains(&name.as_str()))
            .map(|(name, digest)| (name.clone(), key.keyed_digest(digest)))
            .collect()
    }
}

/// One setting as it is written, and what it refers to.
#[derive(Default)]
struct Setting {
    written: String,
    files: Vec<PathBuf>,
    /// The texts that hold a `${…}`.
    templates: Vec<SecretText>,
}

impl Config {
    /// A file or a secret that cannot be read is no error here, and is reported by `resolve`.
    pub fn fingerprint(
        &self,
        environment: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Fingerprint, SourceError> {
        let digest_of = |(name, setting): (String, Setting)| {
            let files = setting.files.iter();
            let files = files.map(|path| Source::read(path).ok().map(|source| source.text));
            let secrets = setting.templates.iter().map(|template| {
                let expanded = SecretExpander::new(self, environment).expand("", template);
                Some(expanded.ok()?.expose_secret().to_owned())
            });
            let referred = files.chain(secrets).map(|text| format!("{text:?}"));
            (name, digest(referred.chain([setting.written])))
        };
        let settings = self.settings()?.into_iter();
        Ok(Fingerprint(settings.map(digest_of).collect()))
    }

    /// The files that the configuration refers to, apart from the policy folder and the issuers'
    /// keys, which are followed by themselves.
    pub fn referred_files(&self) -> Result<BTreeSet<PathBuf>, SourceError> {
        // Expanding the secrets is what finds their files.
        self.fingerprint(&|name| std::env::var(name).ok())?;
        let settings = self.settings()?.into_values();
        let named = settings.flat_map(|setting| setting.files);
        Ok(named.chain(self.secret_files()).collect())
    }

    fn settings(&self) -> Result<BTreeMap<String, Setting>, SourceError> {
        let mut settings = BTreeMap::new();
        for (top, value) in self.source.toml::<Map<String, Value>>()? {
            match value.as_object().filter(|_| TABLES.contains(&top.as_str())) {
                Some(entries) => settings.extend(
                    (entries.iter())
                        .map(|(name, entry)| (format!("{top}.{name}"), self.setting(&top, entry))),
                ),
                None => drop(settings.insert(top.clone(), self.setting(&top, &value))),
            }
        }
        if let Some(tls) = settings.get_mut("tls") {
            let files = std::mem::take(tls);
            settings.insert(TLS_FILES.to_owned(), files);
        }
        if let Some(issuers) = settings.get_mut("issuers") {
            let secrets = Setting {
                templates: std::mem::take(&mut issuers.templates),
                ..Setting::default()
            };
            settings.insert(ISSUER_SECRETS.to_owned(), secrets);
        }
        let mut upstreams = Vec::from_iter(self.file.upstreams.keys());
        if upstreams.len() > 1 {
            upstreams.sort_by_key(|name| name.span().start);
            let names = Vec::from_iter(upstreams.iter().map(|name| name.get_ref()));
            let order = Setting {
                written: format!("{names:?}"),
                ..Setting::default()
            };
            settings.insert(UPSTREAM_ORDER.to_owned(), order);
        }
        Ok(settings)
    }

    fn setting(&self, top: &str, value: &Value) -> Setting {
        let mut setting = Setting {
            written: value.to_string(),
            ..Setting::default()
        };
        each_text(top, value, &mut |key, text| {
            let is_path = NAMES_OR_PATHS.contains(&(top, key)) && text.contains(['.', '/', '\\']);
            if is_path || top == "tls" || key == "public_keys" {
                setting.files.push(self.path(text));
            } else if text.contains("${") {
                setting.templates.push(SecretText(text.into()));
            }
        });
        setting
    }
}

/// Visits each text within `value`, with the nearest key above it.
fn each_text(key: &str, value: &Value, visit: &mut impl FnMut(&str, &str)) {
    match value {
        Value::String(text) => visit(key, text),
        Value::Array(items) => items.iter().for_each(|item| each_text(key, item, visit)),
        Value::Object(members) => {
            (members.iter()).for_each(|(key, member)| each_text(key, member, visit));
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}
