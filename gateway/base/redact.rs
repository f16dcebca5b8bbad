//! Redacts known secret values from upstream messages.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value};

pub const REDACTED: &str = "[secret]";
/// Shorter values, such as a shortcode or `true`, also turn up innocently in results.
pub const MIN_SECRET_CHARS: usize = 8;
/// All but the unreserved characters of RFC 3986.
const ESCAPED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

#[derive(Clone, Debug, Default)]
pub struct Redactor {
    /// Longest first, so that a secret containing another is redacted in full.
    secrets: Vec<SecretString>,
}

impl Redactor {
    pub fn add(&mut self, secret: &str) {
        // Results often embed JSON as text, and errors often quote a URL, so also match the escaped
        // forms.
        let escaped = Value::from(secret).to_string();
        let in_url = utf8_percent_encode(secret, ESCAPED_IN_URLS).to_string();
        for form in [secret, &escaped[1..escaped.len() - 1], &in_url] {
            if !form.is_empty()
                && !self
                    .secrets
                    .iter()
                    .any(|known| known.expose_secret() == form)
            {
                self.secrets.push(form.into());
            }
        }
        self.secrets
            .sort_by_key(|secret| std::cmp::Reverse(secret.expose_secret().len()));
    }

    pub fn add_all(&mut self, other: &Self) {
        for secret in &other.secrets {
            self.add(secret.expose_secret());
        }
    }

    /// Equal for redactors of the same secrets. It is not keyed, so it must stay in memory.
    pub fn digest(&self) -> String {
        super::digest::digest(self.secrets.iter().map(ExposeSecret::expose_secret))
    }

    /// Adds every string and number within `value`.
    pub fn add_value(&mut self, value: &Value) {
        match value {
            Value::String(text) => self.add(text),
            Value::Number(number) => self.add(number.as_str()),
            Value::Array(items) => items.iter().for_each(|item| self.add_value(item)),
            Value::Object(members) => members.values().for_each(|member| self.add_value(member)),
            Value::Null | Value::Bool(_) => {}
        }
    }

    pub fn text(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| {
            text.replace(secret.expose_secret(), REDACTED)
        })
    }

    /// Redacts a provider's reference. A short secret, such as a PIN, occurs inside many references
    /// by chance, and redacting it there would reveal its value.
    pub fn reference(&self, reference: &str) -> String {
        let is_distinctive = |secret: &str| secret.len() >= MIN_SECRET_CHARS || secret == reference;
        let secrets = self
            .secrets
            .iter()
            .filter(|secret| is_distinctive(secret.expose_secret()));
        Self {
            secrets: secrets.cloned().collect(),
        }
        .text(reference)
    }

    /// Redacts a whole message. `None` if the redacted message is no longer a valid `T`.
    pub fn within<T: serde::Serialize + serde::de::DeserializeOwned>(
        &self,
        message: T,
    ) -> Option<T> {
        if self.secrets.is_empty() {
            return Some(message);
        }
        let mut value = serde_json::to_value(&message).ok()?;
        if self.scrub(&mut value) {
            serde_json::from_value(value).ok()
        } else {
            Some(message)
        }
    }

    fn is_in(&self, text: &str) -> bool {
        self.secrets
            .iter()
            .any(|secret| text.contains(secret.expose_secret()))
    }

    /// Like [`Self::text`], with no copy of a text that holds no secret.
    pub fn scrub_text(&self, text: &mut String) {
        if self.is_in(text) {
            *text = self.text(text);
        }
    }

    /// Returns whether anything changed.
    pub fn scrub(&self, value: &mut Value) -> bool {
        let is_secret = |text: &str| {
            self.secrets
                .iter()
                .any(|secret| secret.expose_secret() == text)
        };
        match value {
            Value::String(text) if self.is_in(text) => *text = self.text(text),
            Value::Number(number) if is_secret(number.as_str()) => *value = REDACTED.into(),
            Value::Array(items) => {
                return items
                    .iter_mut()
                    .fold(false, |changed, item| self.scrub(item) | changed);
            }
            Value::Object(members) => return self.scrub_object(members),
            _ => return false,
        }
        true
    }

    fn scrub_object(&self, members: &mut Map<String, Value>) -> bool {
        let mut has_changed = members
            .values_mut()
            .fold(false, |changed, member| self.scrub(member) | changed);
        if members.keys().any(|key| self.is_in(key)) {
            *members = std::mem::take(members)
                .into_iter()
                .map(|(key, member)| (self.text(&key), member))
                .collect();
            has_changed = true;
        }
        // MCP carries a resource's bytes as base64, under this key.
        if let Some(Value::String(blob)) = members.get_mut("blob")
            && let Ok(bytes) = BASE64_STANDARD.decode(&*blob)
        {
            let text = String::from_utf8_lossy(&bytes);
            if self.is_in(&text) {
                *blob = BASE64_STANDARD.encode(self.text(&text));
                has_changed = true;
            }
        }
        has_changed
    }
}
