//! Keeps known secret values out of whatever an upstream says.

use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

pub const REDACTED: &str = "[secret]";

#[derive(Clone, Debug, Default)]
pub struct Redactor {
    /// Longest first, so that a secret which contains another goes whole.
    secrets: Vec<SecretString>,
}

impl Redactor {
    pub fn add(&mut self, secret: &str) {
        // Results often hold JSON as text, where a secret stands in its escaped form.
        let escaped = Value::from(secret).to_string();
        for form in [secret, &escaped[1..escaped.len() - 1]] {
            if !form.is_empty() && !self.secrets.iter().any(|known| known.expose_secret() == form) {
                self.secrets.push(form.into());
            }
        }
        self.secrets.sort_by_key(|secret| std::cmp::Reverse(secret.expose_secret().len()));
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
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret.expose_secret(), REDACTED))
    }

    /// `None` if the secrets cannot be taken out and leave a valid message.
    pub fn within<T: serde::Serialize + serde::de::DeserializeOwned>(&self, message: T) -> Option<T> {
        if self.secrets.is_empty() {
            return Some(message);
        }
        let mut value = serde_json::to_value(&message).ok()?;
        if self.scrub(&mut value) { serde_json::from_value(value).ok() } else { Some(message) }
    }

    /// Returns whether anything changed.
    fn scrub(&self, value: &mut Value) -> bool {
        let mut secrets = self.secrets.iter().map(ExposeSecret::expose_secret);
        match value {
            Value::String(text) if secrets.any(|secret| text.contains(secret)) => *text = self.text(text),
            Value::Number(number) if secrets.any(|secret| number.as_str() == secret) => *value = REDACTED.into(),
            Value::Array(items) => return items.iter_mut().fold(false, |changed, item| self.scrub(item) | changed),
            Value::Object(members) => return members.values_mut().fold(false, |changed, it| self.scrub(it) | changed),
            _ => return false,
        }
        true
    }
}
