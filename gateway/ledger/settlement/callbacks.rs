//! Providers' callbacks once they are authenticated: kept, de-duplicated, and matched to their
//! calls.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use super::status_checks::Check;
use crate::base::clock::retry_at;
use crate::base::digest::digest;
use crate::ledger::call::{provider_reference, receipt_reference};
use crate::ledger::{Call, Ledger, ProviderReport, Stored, Tx};
use crate::model::audit::{self, Event};
use crate::model::payment::Direction;
use crate::model::state::State;

/// A callback can overtake its upstream's reply, which is awaited for a quarter of an hour at most.
const MATCH_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const RELAY_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
/// Longer than one attempt to relay may take.
const RELAY_WAIT: Duration = Duration::from_secs(15);

/// What a callback says, and of which call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub references: Vec<String>,
    pub direction: Option<Direction>,
    pub report: ProviderReport,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CallbackStatus {
    Received,
    Matched,
    /// It names no call, or more than one.
    Unmatched,
    /// Its format lists no such event.
    Unreadable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Relaying {
    Due(#[schemars(with = "String")] Timestamp),
    Delivered,
    Abandoned,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Callback {
    pub id: Uuid,
    pub route: String,
    pub upstream: String,
    pub received_at: Timestamp,
    pub method: String,
    pub body: String,
    pub notice: Option<Notice>,
    pub fate: CallbackStatus,
    pub call: Option<Uuid>,
    pub repeats: u64,
    /// When to look for its call next.
    pub match_at: Option<Timestamp>,
    pub relay: Option<Relaying>,
}

impl Callback {
    /// Equal for callbacks with the same meaning, even if a provider's retry has another body.
    pub fn fingerprint(&self) -> String {
        // Callbacks that settle nothing are compared by body, since the team's own receiver may
        // care about the difference.
        let said = match self
            .notice
            .as_ref()
            .filter(|notice| notice.report.state.is_reported_end())
        {
            Some(notice) => &json!([
                notice.references,
                notice.direction,
                notice.report.state,
                notice.report.figures
            ])
            .to_string(),
            None => &self.body,
        };
        digest([&self.route, said])
    }

    pub fn relay_at(&self) -> Option<Timestamp> {
        if let Some(Relaying::Due(at)) = self.relay {
            Some(at)
        } else {
            None
        }
    }
}

impl Ledger {
    pub fn receive(&self, tx: &mut dyn Tx, callback: &Callback) -> Stored<()> {
        if let Some(first) = tx.callback_with_fingerprint(&callback.fingerprint())? {
            return tx.put_callback(&Callback {
                repeats: first.repeats + 1,
                ..first
            });
        }
        tx.put_callback(callback)?;
        let event = Event::new(audit::Kind::Callback, callback.received_at)
            .with(json!({ "callback": callback.id, "route": callback.route }))
            .with_personal(json!({ "digest": digest([&callback.body]) }));
        tx.audit(&event)
    }

    /// Looks for the calls of the callbacks that are due. Returns how many it looked at.
    pub fn match_callbacks(&self, tx: &mut dyn Tx, now: Timestamp, limit: u32) -> Stored<usize> {
        let due = tx.callbacks_to_match(now, limit)?;
        tx.prefetch(&[&|tx| self.read_for_matching(tx, &due)])?;
        for callback in &due {
            let call = match &callback.notice {
                Some(notice) => self.hear(tx, &callback.upstream, notice, now)?,
                None => None,
            };
            let (fate, match_at) = match call {
                Some(_) => (CallbackStatus::Matched, None),
                None => (
                    CallbackStatus::Unmatched,
                    retry_at(
                        callback.received_at,
                        now,
                        Duration::from_secs(1),
                        MATCH_TIMEOUT,
                    ),
                ),
            };
            tx.put_callback(&Callback {
                fate,
                call,
                match_at,
                ..callback.clone()
            })?;
        }
        Ok(due.len())
    }

    fn read_for_matching(&self, tx: &mut dyn Tx, callbacks: &[Callback]) -> Stored<()> {
        for Callback {
            upstream, notice, ..
        } in callbacks
        {
            for reference in notice.iter().flat_map(|notice| &notice.references) {
                for call in tx.calls_by_reference(&provider_reference(upstream, reference))? {
                    self.read_for_change(tx, call.id())?;
                }
            }
        }
        Ok(())
    }

    /// The callbacks to relay now, each already put off until its next attempt.
    pub fn claim_relays(
        &self,
        tx: &mut dyn Tx,
        routes: &[String],
        now: Timestamp,
        limit: u32,
    ) -> Stored<Vec<Callback>> {
        let mut due = tx.callbacks_to_relay(now, limit)?;
        due.retain(|callback| {
            routes.contains(&callback.route)
                || !callback
                    .relay_at()
                    .is_some_and(|at| self.is_left_to_other_nodes(at, now))
        });
        for callback in &due {
            let next = retry_at(callback.received_at, now, RELAY_WAIT, RELAY_TIMEOUT)
                .map_or(Relaying::Abandoned, Relaying::Due);
            tx.put_callback(&Callback {
                relay: Some(next),
                ..callback.clone()
            })?;
        }
        Ok(due)
    }

    pub fn relayed(&self, tx: &mut dyn Tx, callback: &Callback) -> Stored<()> {
        let kept = tx.callback_with_fingerprint(&callback.fingerprint())?;
        kept.map_or(Ok(()), |kept| {
            tx.put_callback(&Callback {
                relay: Some(Relaying::Delivered),
                ..kept
            })
        })
    }

    /// Returns the call that the notice was about, once that is known.
    fn hear(
        &self,
        tx: &mut dyn Tx,
        upstream: &str,
        notice: &Notice,
        now: Timestamp,
    ) -> Stored<Option<Uuid>> {
        let Some(call) = named_call(tx, upstream, notice)? else {
            return Ok(None);
        };
        let id = call.id();
        if call.state == State::Dispatched {
            return Ok(None);
        }
        let report = &notice.report;
        // Some status tools give no amount, so the callback's is the only one to compare.
        let contradicts_the_call =
            !report.figures.is_unreadable && report.is_success_of_other_money(&call);
        // A success whose amount cannot be read does not reopen a call that has already succeeded.
        let adds_nothing = report.figures.is_unreadable && report.state == call.state;
        if call.has_status_tool && !contradicts_the_call {
            let call = self.keep_details(tx, call, &report.details)?;
            tx.writes().update_call(&Call {
                check: Some(Check::prompted(&call, report.state, now)),
                ..call
            })?;
        } else if adds_nothing {
            self.keep_details(tx, call, &report.details)?;
        } else {
            self.report(tx, call, report, now)?;
        }
        Ok(Some(id))
    }
}

/// The one sent call that a notice names. A receipt names a call only where the format lists it
/// among the references.
pub(super) fn named_call(tx: &mut dyn Tx, upstream: &str, notice: &Notice) -> Stored<Option<Call>> {
    let mut calls = Vec::new();
    for reference in &notice.references {
        calls.extend(tx.calls_by_reference(&provider_reference(upstream, reference))?);
        if notice.report.details.receipt.as_ref() == Some(reference) {
            calls.extend(tx.calls_by_reference(&receipt_reference(upstream, reference))?);
        }
    }
    calls.retain(|call| {
        let direction = (call.intent.payment.as_ref()).map(|payment| payment.direction);
        call.sent && (notice.direction.is_none() || notice.direction == direction)
    });
    calls.dedup_by_key(|call| call.id());
    Ok(<[Call; 1]>::try_from(calls).ok().map(|[call]| call))
}
