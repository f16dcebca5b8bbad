//! When to ask a provider how a call ended, and when to stop asking.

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
const OTHER_NODES_TURN: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(48 * 3600);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub next_at: Timestamp,
    pub asked: u32,
    /// `None` once the last question has been asked.
    until: Option<Timestamp>,
    /// How a callback said that it ended. A status tool can lag, so it is asked until it agrees.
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

    /// Ahead of any backlog. A reversal is the last word, in whatever order callbacks come.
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

    /// A prompted check is due since its prompt, which began its patience.
    fn due_since(&self) -> Timestamp {
        self.until
            .and_then(|until| until.checked_sub(TIMEOUT).ok())
            .unwrap_or_default()
            .max(self.next_at)
    }

    fn is_at_odds_with(&self, call: &Call) -> bool {
        let is_decided = call.state == State::Reversed || call.is(Substate::StatusMismatch);
        !is_decided
            && self
                .heard
                .is_some_and(|heard| heard.keeps_money() != call.state.keeps_money())
    }
}

impl Ledger {
    /// The calls to ask about now. Each is first put off until its next turn, so an answer that
    /// settles nothing, or a crash, needs no further write. `is_up` tells of each of this node's upstreams.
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
            // A question that cannot be sent uses up no turn.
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
                State::Pending | State::Unknown => Some(Transition::to(
                    State::Unknown,
                    Code::OutcomeUnknown,
                    "For two days the provider has not said how this call ended.",
                )),
                _ => check.is_at_odds_with(&call).then(|| {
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

    /// Work that this node cannot do is theirs for a moment, before it is put off for all.
    pub(in crate::ledger) fn is_left_to_other_nodes(
        &self,
        due_at: Timestamp,
        now: Timestamp,
    ) -> bool {
        self.is_shared && now < after(due_at, OTHER_NODES_TURN)
    }

    /// Takes in a status tool's last word on a call that `claim_checks` gave out.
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
        call.check = check
            .filter(|check| Some(check) != claimed.check.as_ref() || check.is_at_odds_with(&call));
        tx.writes().update_call(&call)?;
        self.follow_escrow(tx, &call, update, now)
    }
}
