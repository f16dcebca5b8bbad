//! Values in the configuration that may be credentials.

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use crate::outbound::{Receiver, is_trustworthy};
use crate::redact::Redactor;

/// Shorter values, such as a shortcode or `true`, also turn up innocently in results.
pub(super) const MIN_SECRET_CHARS: usize = 8;
const CREDENTIAL_WORDS: [&str; 6] = ["KEY", "SECRET", "TOKEN", "PASS", "CREDENTIAL", "AUTH"];

/// A value that must be text, and is not repeated in the error when it is something else.
pub(super) struct Hidden(pub SecretString);

impl<'de> Deserialize<'de> for Hidden {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = SecretString::deserialize(deserializer);
        text.map(Self).map_err(|_| serde::de::Error::custom("expected text; put the value in quotes"))
    }
}

/// Fills in `${NAME}`, and remembers which values must never be shown: those that came from
/// the environment, and those whose name says that they are credentials.
pub(super) struct Secrets<'a> {
    environment: &'a dyn Fn(&str) -> Option<String>,
    pub redactor: Redactor,
}

impl<'a> Secrets<'a> {
    pub fn new(environment: &'a dyn Fn(&str) -> Option<String>) -> Self {
        Self { environment, redactor: Redactor::default() }
    }

    pub fn expand(&mut self, label: &str, template: &Hidden) -> Result<SecretString, String> {
        let mut parts = template.0.expose_secret().split("${");
        let mut text = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (variable, rest) = part.split_once('}').ok_or("a `${` is never closed")?;
            let value = (self.environment)(variable);
            let value = value.ok_or_else(|| format!("the environment variable {variable} is not set"))?;
            self.keep(&value);
            text.extend([value.as_str(), rest]);
        }
        if CREDENTIAL_WORDS.iter().any(|word| label.to_uppercase().contains(word)) {
            self.keep(&text);
            self.keep(text.rsplit([' ', '=']).next().unwrap_or_default());
        }
        Ok(text.into())
    }

    pub fn receiver(&mut self, key: &str, url: &Hidden) -> Result<Receiver, String> {
        let url = self.expand("", url)?.expose_secret().parse().ok().filter(is_trustworthy);
        let url = url.ok_or_else(|| format!("`{key}` needs an https URL (http on loopback only)"))?;
        Receiver::new(url).map_err(|error| error.to_string())
    }

    pub fn keep(&mut self, value: &str) {
        if value.len() >= MIN_SECRET_CHARS {
            self.redactor.add(value);
        }
    }
}
