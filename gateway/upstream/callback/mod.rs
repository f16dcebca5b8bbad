//! Callback routes, and the formats that parse each provider's callbacks.

mod proof;

use std::collections::BTreeMap;

use http::{HeaderName, Method};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;

pub use proof::Proof;

use super::manifest::{Answer, DetailsSpec, FiguresSpec, OutcomeRule, classify};
use crate::base::digest::digest;
use crate::base::outbound::Receiver;
use crate::base::redact::{MIN_SECRET_CHARS, Redactor};
use crate::base::source::{self, SourceError};
use crate::ledger::{Callback, CallbackStatus, Notice, ProviderReport, Relaying, Source};
use crate::model::payment::Direction;

pub type Routes = BTreeMap<String, Route>;

/// One provider's callbacks, stated as data. `docs/concepts/settlement.md` explains each key.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Format {
    pub proof: Proof,
    /// The body that the provider wants back.
    #[serde(default)]
    pub acknowledgement: serde_json::Map<String, Value>,
    events: Vec<EventSpec>,
    /// Of the file's text.
    #[serde(skip)]
    pub digest: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EventSpec {
    /// Fields that must have these values.
    #[serde(default)]
    when: BTreeMap<String, Vec<String>>,
    references: Vec<String>,
    direction: Option<Direction>,
    #[serde(default)]
    figures: FiguresSpec,
    #[serde(default)]
    details: DetailsSpec,
    #[serde(default)]
    outcomes: Vec<OutcomeRule>,
}

impl Format {
    /// Reads a format, and refuses one that could settle nothing, or would settle on no evidence.
    pub fn load(source: &source::Source) -> Result<Self, SourceError> {
        let mut format: Self = source.toml()?;
        format.digest = digest([&source.text]);
        if format.events.is_empty() {
            return Err(source.error("it lists no event; each needs an [[events]] table"));
        }
        if let Some(header) = format
            .proof
            .header_name()
            .filter(|name| HeaderName::try_from(*name).is_err())
        {
            return Err(source.error(format!(
                "the `header` of its proof, {header:?}, is no name of an HTTP header"
            )));
        }
        for (index, event) in format.events.iter().enumerate() {
            event
                .check()
                .map_err(|cause| source.error(format!("event {}: {cause}", index + 1)))?;
        }
        Ok(format)
    }
}

impl EventSpec {
    fn check(&self) -> Result<(), String> {
        if self.references.is_empty() {
            return Err(
                "`references` is empty; name the field that holds the call's reference".to_owned(),
            );
        }
        if let Some((field, _)) = self.when.iter().find(|(_, values)| values.is_empty()) {
            return Err(format!(
                "`when` allows no value for `{field}`; list the values that it may have"
            ));
        }
        for (index, rule) in self.outcomes.iter().enumerate() {
            let fault = |cause: &str| format!("rule {} of its `outcomes` {cause}", index + 1);
            if rule.is_for_tools_only() {
                return Err(fault(
                    "has `is_error`, `rpc_error` or `text`, which no callback has; name a field instead",
                ));
            }
            if rule.reports_movement() && !self.figures.names_an_amount() {
                return Err(fault(
                    "would settle a call of any amount; add figures = { amount = \"FIELD\" }",
                ));
            }
            // The event's own name, such as `charge.success`, is evidence too.
            if self.when.is_empty() {
                rule.check_evidence().map_err(fault)?;
            }
        }
        Ok(())
    }
}

pub struct Route {
    pub name: String,
    pub upstream: String,
    pub format: Format,
    pub secret: SecretString,
    /// Accepted while `secret` is being rotated, and never given out.
    pub previous_secret: Option<SecretString>,
    pub relay: Option<Receiver>,
}

impl Route {
    /// The secrets that prove a callback, the current one first.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretString> {
        std::iter::once(&self.secret).chain(&self.previous_secret)
    }

    /// Parses an authenticated callback into the record to store.
    pub fn read(&self, method: &Method, body: String, now: Timestamp) -> Callback {
        let id = Uuid::now_v7();
        let notice = self.notice(&body, id);
        Callback {
            id,
            route: self.name.clone(),
            upstream: self.upstream.clone(),
            received_at: now,
            method: method.to_string(),
            body,
            fate: if notice.is_some() {
                CallbackStatus::Received
            } else {
                CallbackStatus::Unreadable
            },
            match_at: notice.is_some().then_some(now),
            notice,
            call: None,
            repeats: 0,
            relay: self.relay.is_some().then_some(Relaying::Due(now)),
        }
    }

    /// Forwards a callback, unchanged, to the operator's `relay` endpoint.
    pub async fn forward(&self, callback: &Callback) -> Result<(), String> {
        let relay = self
            .relay
            .as_ref()
            .ok_or("its route no longer has a `relay`")?;
        let (id, proof) = (
            callback.id.to_string(),
            self.format
                .proof
                .header(&self.secret, callback.body.as_bytes()),
        );
        let mut headers = vec![("lango-callback", id.as_str())];
        headers.extend(
            proof
                .as_ref()
                .map(|(name, value)| (*name, value.expose_secret())),
        );
        relay
            .send(
                callback.method.parse().unwrap_or(Method::POST),
                &headers,
                callback.body.clone(),
            )
            .await
            .map_err(|error| error.to_string())
    }

    /// What the body of the callback `id` says, if the format lists its event.
    pub fn notice(&self, body: &str, id: Uuid) -> Option<Notice> {
        // A body with a duplicate key could be parsed one way here and another way by the relay's
        // receiver.
        let document = crate::base::json::parse(body.as_bytes()).ok()?;
        let body = &Answer::of_document(&document);
        let (mut redactor, secret) = (Redactor::default(), self.secret.expose_secret());
        if secret.len() >= MIN_SECRET_CHARS {
            redactor.add(secret);
        }
        let holds = |(path, values): (&String, &Vec<String>)| {
            body.field_text(path)
                .is_some_and(|text| values.iter().any(|value| value == text))
        };
        self.format
            .events
            .iter()
            .filter(|event| event.when.iter().all(holds))
            .find_map(|event| {
                let references = event
                    .references
                    .iter()
                    .filter_map(|path| body.field_text(path));
                let references: Vec<String> = references
                    .filter(|reference| !reference.is_empty())
                    .map(str::to_owned)
                    .collect();
                let state = classify(&event.outcomes, body);
                let report = ProviderReport {
                    source: Source::Callback,
                    state,
                    figures: event.figures.read(body, state),
                    details: event.details.read(body, state, &redactor),
                    is_proof: self.format.proof.covers_the_body(),
                    evidence: format!("callback {id}"),
                };
                (!references.is_empty()).then_some(Notice {
                    references,
                    direction: event.direction,
                    report,
                })
            })
    }
}
