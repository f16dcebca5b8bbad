//! When to ask a provider how a call ended, and when to stop asking.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Call, EscrowNews, Ledger, Report, Stored, Tx};
use crate::audit;
use crate::clock::after;
use crate::reason::Code;
use crate::state::State;

const FIRST_WAIT: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 60);
const PATIENCE: Duration = Duration::from_secs(48 * 3600);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub next_at: Timestamp,
    pub asked: u32,
    /// `None` once the last question has been asked.
    until: Option<Timestamp>,
}

impl Check {
    pub(super) fn first(now: Timestamp) -> Self {
        Self { next_at: after(now, FIRST_WAIT), asked: 0, until: Some(after(now, PATIENCE)) }
    }

    /// Ahead of any backlog.
    pub(super) fn at_once(now: Timestamp) -> Self {
        Self { next_at: Timestamp::UNIX_EPOCH, ..Self::first(now) }
    }

    /// However long the gateway was down, the provider is asked once more before a person is.
    fn next(&self, now: Timestamp) -> Option<Self> {
        let (until, asked) = (self.until?, self.asked + 1);
        let wait = FIRST_WAIT.saturating_mul(2_u32.saturating_pow(asked)).min(LONGEST_WAIT);
        Some(Self { next_at: after(now, wait), asked, until: (now < until).then_some(until) })
    }
}

impl Ledger {
    /// The calls to ask about now. Each is first put off until its next turn, so an answer that
    /// settles nothing, or a crash, needs no further write.
    pub fn claim_checks(&self, tx: &mut dyn Tx, now: Timestamp, limit: u32) -> Stored<Vec<Call>> {
        let mut claimed = Vec::new();
        for mut call in tx.calls_to_check(now, limit)? {
            call.check = call.check.as_ref().and_then(|check| check.next(now));
            if call.check.is_none() && matches!(call.state, State::Pending | State::Unknown) {
                let reason =
                    Code::OutcomeUnknown.because("For two days the provider has not said how this call ended.");
                let unknown = call.moved_to(State::Unknown, vec![reason], now);
                let event = unknown.event(audit::Kind::HandedOver, now);
                self.commit(tx, Some(&call), unknown, &event)?;
                continue;
            }
            tx.update_call(&call)?;
            claimed.extend(call.check.is_some().then_some(call));
        }
        Ok(claimed)
    }

    /// Takes in a status tool's last word on a call that `claim_checks` gave out.
    pub fn checked(
        &self,
        tx: &mut dyn Tx,
        claimed: &Call,
        report: &Report,
        news: EscrowNews,
        now: Timestamp,
    ) -> Stored<()> {
        let Some(call) = tx.call(claimed.id())? else { return Ok(()) };
        // A callback that came meanwhile may be about something newer than this answer.
        let again = call.check.clone().filter(|_| call.check != claimed.check);
        let call = Call { check: again, ..self.report(tx, call, report, now)? };
        tx.update_call(&call)?;
        self.follow_escrow(tx, &call, news, now)
    }
}
