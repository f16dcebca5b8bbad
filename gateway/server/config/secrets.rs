//! Values in the configuration that may be credentials.

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use crate::base::outbound::{Receiver, is_trustworthy};
use crate::base::redact::{MIN_SECRET_CHARS, Redactor};

const CREDENTIAL_WORDS: [&str; 6] = ["KEY", "SECRET", "TOKEN", "PASS", "CREDENTIAL", "AUTH"];

/// A value that must be text, and is not repeated in the error when it is something else.
pub(super) struct Hidden(pub SecretString);

impl<'de> Deserialize<'de> for Hidden {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = SecretString::deserialize(deserializer);
        text.map(Self)
            .map_err(|_| serde::de::Error::custom("expected text; put the value in quotes"))
    }
}

/// Fills in `${NAME}`, and remembers which values must never be shown: those that came from
/// the environment, and those whose name says that they are credentials.
pub(super) struct Secrets<'a> {
    environment: &'a dyn Fn(&str) -> Option<String>,
    pub redactor: Redactor,
    /// Each value that was expanded, with its credentials left out.
    pub settings: Vec<String>,
}

impl<'a> Secrets<'a> {
    pub fn new(environment: &'a dyn Fn(&str) -> Option<String>) -> Self {
        Self {
            environment,
            redactor: Redactor::default(),
            settings: Vec::new(),
        }
    }

    pub fn expand(&mut self, label: &str, template: &Hidden) -> Result<SecretString, String> {
        let mut parts = template.0.expose_secret().split("${");
        let mut text = parts.next().unwrap_or_default().to_owned();
        let mut setting = text.clone();
        for part in parts {
            let (variable, rest) = part.split_once('}').ok_or("a `${` is never closed")?;
            let value = (self.environment)(variable);
            let value =
                value.ok_or_else(|| format!("the environment variable {variable} is not set"))?;
            self.keep(&value);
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
            self.keep(&text);
            self.keep(text.rsplit([' ', '=']).next().unwrap_or_default());
        }
        self.settings
            .push(format!("{label}={}", without_url_credentials(setting)));
        Ok(text.into())
    }

    pub fn receiver(&mut self, key: &str, url: &Hidden) -> Result<Receiver, String> {
        let url = self
            .expand("", url)?
            .expose_secret()
            .parse()
            .ok()
            .filter(is_trustworthy);
        let url =
            url.ok_or_else(|| format!("`{key}` needs an https URL (http on loopback only)"))?;
        Receiver::new(url).map_err(|error| error.to_string())
    }

    pub fn keep(&mut self, value: &str) {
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

/// At some providers the key alone chooses between test and live money, and says so: `sk_test_…`.
/// Replacing one kind of key with the other changes the endpoint, and is no mere rotation.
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
    // It fails only for a URL that cannot have a password.
    let _ = url.set_password(None);
    url.into()
}
