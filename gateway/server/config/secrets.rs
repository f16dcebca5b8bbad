//! Values in the configuration that may be credentials.

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::Config;
use crate::base::outbound::{Receiver, is_trustworthy};
use crate::base::proxy::Proxy;
use crate::base::redact::{MIN_SECRET_CHARS, Redactor};

const CREDENTIAL_WORDS: [&str; 6] = ["KEY", "SECRET", "TOKEN", "PASS", "CREDENTIAL", "AUTH"];

/// A string that may be a credential. If the TOML value has another type, the error does not quote
/// it.
#[derive(Clone)]
pub(super) struct SecretText(pub SecretString);

impl<'de> Deserialize<'de> for SecretText {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = SecretString::deserialize(deserializer);
        text.map(Self)
            .map_err(|_| serde::de::Error::custom("expected text; put the value in quotes"))
    }
}

/// Expands `${NAME}` and `${file:PATH}`, and collects the values to redact: those that came from the
/// environment or a file, and those whose name suggests a credential.
pub(super) struct SecretExpander<'a> {
    config: &'a Config,
    environment: &'a dyn Fn(&str) -> Option<String>,
    pub redactor: Redactor,
    /// Each expanded setting without its credentials. The endpoint digest is computed from these,
    /// so rotating a credential does not change the digest.
    pub settings: Vec<String>,
}

impl<'a> SecretExpander<'a> {
    pub fn new(config: &'a Config, environment: &'a dyn Fn(&str) -> Option<String>) -> Self {
        Self {
            config,
            environment,
            redactor: Redactor::default(),
            settings: Vec::new(),
        }
    }

    pub fn expand(&mut self, label: &str, template: &SecretText) -> Result<SecretString, String> {
        let mut parts = template.0.expose_secret().split("${");
        let mut text = parts.next().unwrap_or_default().to_owned();
        let mut setting = text.clone();
        for part in parts {
            let (reference, rest) = part.split_once('}').ok_or("a `${` is never closed")?;
            let (variable, value) = self.look_up(label, reference)?;
            self.add_secret(&value);
            text.extend([value.as_str(), rest]);
            setting.extend([
                if names_a_credential(variable) {
                    mode_of(&value)
                } else {
                    &value
                },
                rest,
            ]);
        }
        if names_a_credential(label) {
            setting = mode_of(&text).to_owned();
            self.add_secret(&text);
            self.add_secret(text.rsplit([' ', '=']).next().unwrap_or_default());
        }
        self.settings
            .push(format!("{label}={}", without_url_credentials(setting)));
        Ok(text.into())
    }

    /// The value of what stands in `${…}`, and the name that says whether it is a credential. For a
    /// file that is its own name only: a URL that is kept under `/run/secrets` is still a setting,
    /// and a change to it must change the endpoint digest.
    fn look_up<'r>(&self, label: &str, reference: &'r str) -> Result<(&'r str, String), String> {
        let is_file = |(scheme, _): &(&str, &str)| scheme.eq_ignore_ascii_case("file");
        if let Some((_, path)) = reference.split_once(':').filter(is_file) {
            let name = path.rsplit(['/', '\\']).next().unwrap_or(path);
            return Ok((name, self.config.read_secret_file(label, path.trim())?));
        }
        match (self.environment)(reference) {
            Some(value) => Ok((reference, value)),
            None if reference.contains('/') => Err(format!(
                "to read a file, write ${{file:PATH}} instead of ${{{reference}}}"
            )),
            None => Err(format!("the environment variable {reference} is not set")),
        }
    }

    pub fn receiver(
        &mut self,
        key: &str,
        url: &SecretText,
        proxy: &Proxy,
    ) -> Result<Receiver, String> {
        let url = self
            .expand("", url)?
            .expose_secret()
            .parse()
            .ok()
            .filter(is_trustworthy);
        let url =
            url.ok_or_else(|| format!("`{key}` needs an https URL (http on loopback only)"))?;
        Receiver::new(url, proxy).map_err(|error| error.to_string())
    }

    pub fn add_secret(&mut self, value: &str) {
        if value.len() >= MIN_SECRET_CHARS {
            self.redactor.add(value);
        }
    }
}

fn names_a_credential(name: &str) -> bool {
    CREDENTIAL_WORDS
        .iter()
        .any(|word| name.to_uppercase().contains(word))
}

/// The mode that a credential is marked with, as in `sk_test_…`, or else an empty string.
///
/// At some providers the key alone selects test or live money. The mode therefore goes into the
/// endpoint digest, so that swapping a test key for a live one counts as a change of endpoint.
fn mode_of(credential: &str) -> &'static str {
    let is_marked = |mode: &&str| {
        credential
            .split(['_', '-'])
            .any(|word| word.eq_ignore_ascii_case(mode))
    };
    ["test", "sandbox", "live"]
        .into_iter()
        .find(is_marked)
        .unwrap_or_default()
}

fn without_url_credentials(setting: String) -> String {
    let Some(mut url) = url::Url::parse(&setting).ok().filter(url::Url::has_host) else {
        return setting;
    };
    let query: Vec<_> = url
        .query_pairs()
        .into_owned()
        .filter(|(name, _)| !names_a_credential(name))
        .collect();
    url.query_pairs_mut().clear().extend_pairs(query);
    // `set_password` fails only for a URL that cannot have a password.
    let _ = url.set_password(None);
    url.into()
}
