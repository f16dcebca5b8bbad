//! A call that the ledger does not store, read back from its audit record: an outright refusal, or
//! a read.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::ledger::audit::{Body, Record};
use crate::model::audit::{Kind, Subject};
use crate::model::finding::Rule;
use crate::model::payee::Payee;
use crate::model::reason::Reason;
use crate::model::run::RunId;
use crate::model::state::State;

#[derive(Clone, Debug)]
pub struct RecordedCall {
    pub seq: i64,
    pub at: Timestamp,
    pub event: Kind,
    /// With its payee and its run as they were given, until those are erased.
    pub subject: Subject,
    pub state: State,
    pub key: Option<String>,
    pub codes: Vec<String>,
    /// Empty once erased.
    pub reasons: Vec<Reason>,
    /// The packages whose rules blocked it.
    pub rules: Vec<String>,
    /// The budget that could not cover it.
    pub budget: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Personal {
    payee: Option<Payee>,
    run: Option<RunId>,
    reasons: Vec<Reason>,
    detail: Value,
}

impl RecordedCall {
    /// `None` for a record of anything else.
    pub fn of(record: &Record) -> Option<Self> {
        let body = Body::of(record).ok()?;
        let mut subject = body.call.filter(|_| !body.event.is_of_a_stored_call())?;
        let personal = (record.personal.as_ref())
            .and_then(|personal| serde_json::from_str::<Personal>(personal.get()).ok())
            .unwrap_or_default();
        subject.payee = personal.payee;
        subject.run = personal.run.or(subject.run);
        let blocks = (body.findings.into_iter()).filter(|finding| finding.rule == Rule::Block);
        let mut rules: Vec<String> = blocks.map(|finding| finding.package).collect();
        rules.dedup();
        Some(Self {
            seq: record.seq,
            at: body.at,
            event: body.event,
            subject,
            state: body.state?,
            key: personal.detail["key"].as_str().map(str::to_owned),
            codes: body.codes,
            reasons: personal.reasons,
            rules,
            budget: body.detail["budget"].as_str().map(str::to_owned),
        })
    }
}
