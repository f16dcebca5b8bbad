//! Parts common to all OSCAL documents: metadata, properties and UUIDs, valid under NIST's schemas.

use serde_json::{Value, json};
use uuid::Uuid;

use super::Scope;
use super::assessment::Assessment;

pub(super) const NAMESPACE: &str = "urn:lango:oscal";

/// Builds a property. Its value is plain text rather than Markdown, so properties are the only
/// place for untrusted text. The schema requires one trimmed, non-empty line.
pub(super) fn prop(name: &str, value: impl ToString) -> Value {
    json!({ "name": name, "ns": NAMESPACE, "value": one_line(&value.to_string()) })
}

/// Escapes invisible, control and bidirectional characters.
pub(super) fn one_line(text: &str) -> String {
    let spelt = |c: char| {
        if "\"'\\".contains(c) {
            c.to_string()
        } else {
            c.escape_debug().to_string()
        }
    };
    let line: String = text.trim().chars().map(spelt).collect();
    if line.is_empty() {
        "-".to_owned()
    } else {
        line
    }
}

/// Uses version 5, since OSCAL accepts only UUID versions 4 and 5.
fn uuid_of(content: &str) -> Uuid {
    Uuid::new_v5(
        &Uuid::NAMESPACE_URL,
        format!("{NAMESPACE}:{content}").as_bytes(),
    )
}

impl Assessment {
    /// A UUID for `part` that is stable across documents and across exports of the same records.
    pub(super) fn uuid(&self, part: impl std::fmt::Display) -> Uuid {
        let ends = self
            .span
            .map(|(first, last)| (first.seq, first.at, last.seq));
        uuid_of(
            &json!([
                self.scope.to_string(),
                self.subject(),
                ends,
                part.to_string()
            ])
            .to_string(),
        )
    }

    /// The agent and run that the assessment covers, as properties.
    pub(super) fn subject(&self) -> Vec<(&'static str, &str)> {
        match &self.scope {
            Scope::Run { run, agent } => agent
                .iter()
                .map(|agent| ("agent", agent.as_str()))
                .chain([("run", run.as_str())])
                .collect(),
            Scope::Unnamed { agent, .. } => vec![("agent", agent.as_str())],
            Scope::Period { .. } => Vec::new(),
        }
    }

    /// Serialises `content` with metadata and a UUID derived from the content.
    pub(super) fn document(&self, model: &str, title: &str, mut content: Value) -> String {
        let mut props = vec![prop("generator", "lango"), prop("partial", self.is_partial)];
        props.extend(
            self.subject()
                .into_iter()
                .map(|(name, value)| prop(name, value)),
        );
        if let Some(verified) = &self.verified {
            props.extend([
                prop("audit-head-seq", verified.records),
                prop("audit-head-hash", &verified.hash),
            ]);
        }
        content["metadata"] = json!({
            "title": format!("{title} for {}", self.scope),
            "last-modified": self.assessed_at,
            "version": self.span.map_or(0, |(_, last)| last.seq).to_string(),
            "oscal-version": "1.2.1",
            "props": props,
        });
        drop_empty(&mut content);
        content["uuid"] = json!(uuid_of(&content.to_string()));
        format!("{:#}\n", json!({ model: content }))
    }
}

/// The schemas refuse a null and an empty list.
fn drop_empty(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|_, member| {
                !member.is_null() && member.as_array().is_none_or(|list| !list.is_empty())
            });
            members.values_mut().for_each(drop_empty);
        }
        Value::Array(list) => list.iter_mut().for_each(drop_empty),
        _ => {}
    }
}
