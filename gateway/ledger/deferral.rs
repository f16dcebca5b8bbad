//! Deferral: a call that may go, but that a rule makes wait until a time.
//!
//! The call is `queued`, with its money reserved. Nothing rechecks it before its time. Then it is
//! admitted again like any queued call, so it may be sent, blocked, held or deferred once more.
//!
//! - An approved hold keeps its votes, and its expiry moves past the time.
//! - A call under a mandate or a waiver has no hold. It needs that authority again when it is sent,
//!   and is held for people if it has lost it, or if its upstream's endpoint has changed.
//! - A row defers its batch, which releases no more rows until then.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Call, Ledger, Stored, Tx};
use crate::base::clock::after;
use crate::model::audit::Kind;
use crate::model::reason::{Code, Reason};
use crate::model::state::State;

/// For how long one call may be deferred, in one step or in many.
pub const MAX_DEFERRAL: SignedDuration = SignedDuration::from_hours(31 * 24);

/// What the rules ask for.
#[derive(Clone, Debug)]
pub struct DeferralPlan {
    pub until: Timestamp,
    pub reasons: Vec<Reason>,
    /// For how long after `until` the call may still wait, as for a freeze or an outage.
    pub expires_after: Duration,
}

/// It stays on the call after the time has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Deferral {
    /// When the call was first deferred.
    #[schemars(with = "String")]
    pub since: Timestamp,
    /// It is not sent before this.
    #[schemars(with = "String")]
    pub until: Timestamp,
    /// It expires then, if it is still not sent and has no hold.
    #[schemars(with = "String")]
    pub expires_at: Timestamp,
}

impl DeferralPlan {
    /// The deferral of a call that may have had an `earlier` one.
    pub(super) fn following(
        &self,
        earlier: Option<Deferral>,
        now: Timestamp,
    ) -> Result<Deferral, Reason> {
        let since = earlier.map_or(now, |earlier| earlier.since);
        if earlier.is_some() && self.until.duration_since(since) > MAX_DEFERRAL {
            return Err(Code::DeferredTooLong.because(format!(
                "Rules have deferred this call since {since}, and a call waits {} days at most.",
                MAX_DEFERRAL.as_hours() / 24
            )));
        }
        Ok(Deferral {
            since,
            until: self.until,
            expires_at: after(self.until, self.expires_after),
        })
    }
}

impl Call {
    /// The time that the call is waiting for, if that is still to come.
    pub fn deferred_until(&self, now: Timestamp) -> Option<Timestamp> {
        let until = self.deferral.map(|deferral| deferral.until);
        until.filter(|until| self.state.is_waiting() && now < *until)
    }

    pub(super) fn defer(&mut self, deferral: Deferral, reasons: &[Reason]) {
        (self.deferral, self.reasons) = (Some(deferral), reasons.to_vec());
        if let Some(hold) = &mut self.hold {
            hold.expires_at = hold.expires_at.max(deferral.expires_at);
        }
    }
}

impl Ledger {
    /// Makes the batch of a row that was just deferred wait as long, and outlast the wait.
    pub(super) fn defer_batch_of(&self, tx: &mut dyn Tx, row: &Call, now: Timestamp) -> Stored<()> {
        let Some((row_of, deferral)) = row.intent.row_of.as_ref().zip(row.deferral) else {
            return Ok(());
        };
        let Some(batch) = tx.call(row_of.batch)?.filter(|batch| {
            batch.state == State::Queued && batch.deferred_until(now) < Some(deferral.until)
        }) else {
            return Ok(());
        };
        let mut deferred = batch.moved_to(State::Queued, Vec::new(), now);
        deferred.defer(deferral, &row.reasons);
        let detail = json!({ "until": deferral.until, "row": row_of.number });
        let event = deferred.event(Kind::Deferred, now).with(detail);
        self.commit(tx, Some(&batch), deferred, &event).map(drop)
    }
}
