//! The schedule of status checks: exponential backoff for two days, and then a person takes over.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Transition;
use crate::base::clock::after;
use crate::ledger::{Call, EscrowUpdate, Ledger, ProviderReport, Stored, Substate, Tx};
use crate::model::audit;
use crate::model::reason::Code;
use crate::model::state::State;

const FIRST_WAIT: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 60);
const WAIT_FOR_UPSTREAM: Duration = Duration::from_secs(30);
const LEFT_TO_OTHER_NODES: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(48 * 3600);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub next_at: Timestamp,
    pub asked: u32,
    /// The deadline. `None` once the last check has been made.
    until: Option<Timestamp>,
    /// The ending that a callback reported. A status tool can lag, so it is polled until it agrees.
    heard: Option<State>,
}

impl Check {
    pub(in crate::ledger) fn first(now: Timestamp) -> Self {
        Self {
            next_at: after(now, FIRST_WAIT),
            asked: 0,
            until: Some(after(now, TIMEOUT)),
            heard: None,
        }
    }

    /// A check that a callback prompted, which goes ahead of any backlog. A reversal outranks other
    /// reports, in whatever order callbacks arrive.
    pub(in crate::ledger) fn prompted(call: &Call, heard: State, now: Timestamp) -> Self {
        let before = call.check.as_ref().and_then(|check| check.heard);
        let heard = if before == Some(State::Reversed) || !heard.is_reported_end() {
            before
        } else {
            Some(heard)
        };
        Self {
            next_at: Timestamp::UNIX_EPOCH,
            heard,
            ..Self::first(now)
        }
    }

    /// However long the gateway was down, the provider is asked once more before a person is.
    fn next(&self, now: Timestamp) -> Option<Self> {
        let (until, asked) = (self.until?, self.asked + 1);
        let wait = FIRST_WAIT
            .saturating_mul(2_u32.saturating_pow(asked))
            .min(LONGEST_WAIT);
        Some(Self {
            next_at: after(now, wait),
            asked,
            until: (now < until).then_some(until),
            heard: self.heard,
        })
    }

    /// A prompted check has `next_at` at the epoch, so the time of its prompt is derived from its
    /// deadline.
    fn due_since(&self) -> Timestamp {
        self.until
            .and_then(|until| until.checked_sub(TIMEOUT).ok())
            .unwrap_or_default()
            .max(self.next_at)
    }

    fn contradicts(&self, call: &Call) -> bool {
        let is_decided = call.state == State::Reversed || call.is(Substate::StatusMismatch);
        !is_decided
            && self
                .heard
                .is_some_and(|heard| heard.keeps_money() != call.state.keeps_money())
    }
}

impl Ledger {
    /// Claims the calls whose status check is due. Each is rescheduled before it is returned, so a
    /// crash or an inconclusive answer needs no further write. `is_up` has an entry for each of
    /// this node's upstreams.
    pub fn claim_checks(
        &self,
        tx: &mut dyn Tx,
        is_up: &BTreeMap<String, bool>,
        now: Timestamp,
        limit: u32,
    ) -> Stored<Vec<Call>> {
        let mut claimed = Vec::new();
        for mut call in tx.calls_to_check(now, limit)? {
            let Some(check) = call.check.take() else {
                continue;
            };
            let is_up = is_up.get(&call.intent.upstream).copied();
            if is_up != Some(true) && self.is_left_to_other_nodes(check.due_since(), now) {
                continue;
            }
            // While the upstream is down, the check is postponed without counting as an attempt.
            if is_up == Some(false) {
                tx.writes().update_call(&Call {
                    check: Some(Check {
                        next_at: after(now, WAIT_FOR_UPSTREAM),
                        ..check
                    }),
                    ..call
                })?;
                continue;
            }
            call.check = check.next(now);
            let unresolved = match call.state {
                _ if call.check.is_some() => None,
                // A disputed call is waiting for a person already, and must stay disputed.
                State::Unknown if call.substate.is_some() => None,
                State::Pending | State::Unknown => Some(Transition::to(
                    State::Unknown,
                    Code::OutcomeUnknown,
                    "For two days the provider has not said how this call ended.",
                )),
                _ => check.contradicts(&call).then(|| {
                    Transition::disputed(
                        Substate::StatusMismatch,
                        "For two days the status tool has not confirmed what a callback said.",
                    )
                }),
            };
            if let Some(transition) = unresolved {
                let unknown = Call {
                    settlement: None,
                    ..transition.applied_to(&call, now)
                };
                let event = unknown.event(audit::Kind::HandedOver, now);
                self.commit(
                    tx,
                    Some(&Call {
                        check: Some(check),
                        ..call
                    }),
                    unknown,
                    &event,
                )?;
            } else {
                tx.writes().update_call(&call)?;
                claimed.extend(call.check.is_some().then_some(call));
            }
        }
        Ok(claimed)
    }

    /// Whether to leave overdue work that this node cannot do to the other nodes. After a short
    /// time, this node postpones it for all.
    pub(in crate::ledger) fn is_left_to_other_nodes(
        &self,
        due_at: Timestamp,
        now: Timestamp,
    ) -> bool {
        self.is_shared && now < after(due_at, LEFT_TO_OTHER_NODES)
    }

    /// Applies a status tool's final answer about a call that `claim_checks` returned.
    pub fn checked(
        &self,
        tx: &mut dyn Tx,
        claimed: &Call,
        report: &ProviderReport,
        update: EscrowUpdate,
        now: Timestamp,
    ) -> Stored<()> {
        let Some(call) = tx.call(claimed.id())? else {
            return Ok(());
        };
        let check = call.check.clone();
        let mut call = self.report(tx, call, report, now)?;
        // A callback that came meanwhile may be about something newer than this answer.
        call.check =
            check.filter(|check| Some(check) != claimed.check.as_ref() || check.contradicts(&call));
        tx.writes().update_call(&call)?;
        self.follow_escrow(tx, &call, update, now)
    }
}
