//! Finds the scopes in a token, and says why when it has none that Lango knows.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::claim_at;
use crate::base::source::did_you_mean;
use crate::base::text::quoted;
use crate::model::scope;

const USUAL_CLAIMS: [&str; 2] = ["scope", "scp"];

/// Where an issuer's tokens keep their scopes.
#[derive(Clone, Debug, Default)]
pub struct ScopeRules {
    /// Read instead of `scope` and `scp`, unless empty.
    pub claims: Vec<String>,
    /// What the issuer writes before each scope. Clients must ask with it, and tokens may have it.
    pub prefix: String,
    /// Scopes by subject, for issuers whose tokens have none.
    pub subjects: BTreeMap<String, BTreeSet<String>>,
}

impl ScopeRules {
    pub(super) fn scopes(&self, subject: &str, claims: &Map<String, Value>) -> BTreeSet<String> {
        let written = self
            .written(claims)
            .map(|name| name.strip_prefix(&self.prefix).unwrap_or(name));
        let written = written
            .filter(|name| scope::is_well_formed(name))
            .map(str::to_owned);
        written
            .chain(self.subjects.get(subject).into_iter().flatten().cloned())
            .collect()
    }

    fn claim_names(&self) -> Vec<&str> {
        if self.claims.is_empty() {
            return USUAL_CLAIMS.to_vec();
        }
        self.claims.iter().map(String::as_str).collect()
    }

    fn written<'a>(
        &self,
        claims: &'a Map<String, Value>,
    ) -> impl Iterator<Item = &'a str> + use<'a> {
        let values: Vec<&Value> = self
            .claim_names()
            .into_iter()
            .filter_map(|name| claim_at(claims, name))
            .collect();
        values.into_iter().flat_map(words)
    }

    /// For the token's own bearer, and for whoever set up its issuer.
    pub(super) fn explain_none(&self, subject: &str, claims: &Map<String, Value>) -> String {
        let read = self.claim_names();
        let written: Vec<&str> = self.written(claims).collect();
        let cause = if let Some((claim, word, prefix)) = find_known_scope(claims, "") {
            let mut settings = Vec::new();
            if !read.contains(&claim.as_str()) {
                settings.push(format!("scope_claim = {}", quoted(&claim)));
            }
            if !prefix.is_empty() && prefix != self.prefix {
                settings.push(format!("scope_prefix = {}", quoted(prefix)));
            }
            format!(
                "it has {} in {}, which counts only if its issuer's table has {}",
                quoted(word),
                quoted(&claim),
                settings.join(" and ")
            )
        } else if written.is_empty() {
            format!(
                "it has nothing in `{}`, and its subject {} is not among its issuer's `subjects`{}",
                read.join("` or `"),
                quoted(subject),
                did_you_mean(subject, self.subjects.keys().map(String::as_str))
            )
        } else {
            let wanted = scope::AGENT.map(|name| format!("{}{name}", self.prefix));
            format!(
                "it has only {}; ask its issuer for {}",
                quoted(&written.join(" ")),
                wanted.join(" ")
            )
        };
        let end = if cause.ends_with('?') { "" } else { "." };
        format!("This token gives no scope here: {cause}{end}")
    }
}

fn words(claim: &Value) -> Vec<&str> {
    match claim {
        Value::String(text) => text.split(' ').filter(|word| !word.is_empty()).collect(),
        Value::Array(items) => items.iter().filter_map(Value::as_str).collect(),
        _ => Vec::new(),
    }
}

/// The first claim, at any depth, with a word that ends in one of Lango's scopes. Returns its
/// path, the word, and what stands before the scope.
fn find_known_scope<'a>(
    claims: &'a Map<String, Value>,
    parent: &str,
) -> Option<(String, &'a str, &'a str)> {
    claims.iter().find_map(|(name, value)| {
        let path = format!("{parent}{name}");
        if let Value::Object(inner) = value {
            return find_known_scope(inner, &format!("{path}."));
        }
        words(value).into_iter().find_map(|word| {
            let prefix = scope::known().find_map(|known| word.strip_suffix(known))?;
            Some((path.clone(), word, prefix))
        })
    })
}
