//! The duplicate rule: which earlier call a new key may be repeating.
//!
//! An idempotency key stops a retry, but an agent that has lost track of a payment asks again under
//! a new key, and two agents may be handed the same invoice. The earlier call is then the new one's
//! *twin*, and policy holds the new one for a person. There are two kinds.
//!
//! - **The agent's own.** The same direction, payee and amount, by any tool; or where no money is
//!   metered, the same tool and arguments. [`Call::twin_until`] says for how long, by the earlier
//!   call's state.
//! - **Another agent's.** The same direction, payee and amount, together with a sign that it is the
//!   same debt: the same key, or an account reference. Equal sums to one phone are too common to be
//!   such a sign alone. The second agent learns only that there is a twin.
//!
//! An approved hold is checked again before it is sent. It is no duplicate of calls that came after
//! it, unless one of those has been sent; and it must hear of any twin that was paid while it
//! waited, however long ago.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use crate::base::clock::after;
use crate::ledger::{Call, Intent, Stored, Tx};
use crate::model::state::State;

/// Counting stops here, which bounds the work for one call.
pub(in crate::ledger) const MAX_LIKE_CALLS: u32 = 200;

const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(24 * 3600);
const TWIN_AFTER_SUCCESS: Duration = MINUTE.saturating_mul(10);
const TWIN_WHILE_PENDING: Duration = DAY.saturating_mul(7);
const TWIN_AFTER_DENIAL: Duration = DAY;
const REPEAT_WINDOW: Duration = MINUTE.saturating_mul(60);
/// How far back payments by any agent are compared.
const LIKE_PAYMENTS_WITHIN: Duration = DAY.saturating_mul(30);

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Twin {
    pub id: Uuid,
    pub state: State,
}

#[derive(Default)]
pub(in crate::ledger) struct Duplicates {
    pub own: Option<Twin>,
    pub anothers: Option<Twin>,
    /// Whichever of those two approvers are warned of.
    pub most_serious: Option<Twin>,
    /// How many calls like this one the agent made in the past hour.
    pub repeats: usize,
}

impl Call {
    /// Until when the same call under a new key is a likely duplicate of this one.
    pub fn twin_until(&self) -> Timestamp {
        match self.state {
            State::Unknown => Timestamp::MAX,
            // A person called it failed without waiting for an answer that could still have come.
            State::Failed | State::Reversed if self.answer_awaited_until.is_some() => {
                after(self.updated_at, DAY)
            }
            // Repeating a write that moves no money is ordinary.
            _ if !self.intent.may_move_money() => self.created_at,
            State::Held | State::Queued | State::Dispatched => Timestamp::MAX,
            State::Pending => after(self.updated_at, TWIN_WHILE_PENDING),
            State::Succeeded => after(self.updated_at, TWIN_AFTER_SUCCESS),
            State::Denied => after(self.updated_at, TWIN_AFTER_DENIAL),
            State::Expired
            | State::Cancelled
            | State::Blocked
            | State::Failed
            | State::Reversed => self.created_at,
        }
    }

    /// Until when this call is part of the history of calls like it.
    pub fn remembered_until(&self) -> Timestamp {
        self.twin_until().max(after(self.created_at, REPEAT_WINDOW))
    }
}

/// `approved` is the hold that `intent` would send, if it is one.
pub(in crate::ledger) fn find(
    tx: &mut dyn Tx,
    intent: &Intent,
    approved: Option<&Call>,
    now: Timestamp,
) -> Stored<Duplicates> {
    let can_precede = |call: &Call| {
        approved.is_none_or(|hold| call.id() < hold.id() || (call.id() > hold.id() && call.sent))
    };
    let since = approved
        .filter(|_| intent.may_move_money())
        .map_or(now, |hold| hold.created_at);
    let is_twin = |call: &Call| {
        call.twin_until()
            > if call.sent && call.state.keeps_money() {
                since
            } else {
                now
            }
    };

    let mut own = tx.calls_with_fingerprint(&intent.fingerprint(), since, MAX_LIKE_CALLS)?;
    own.retain(can_precede);
    let mut others = same_debt(tx, intent, now)?;
    others.retain(|call| call.intent.agent() != intent.agent() && can_precede(call));
    let repeats = own
        .iter()
        .filter(|call| now < after(call.created_at, REPEAT_WINDOW))
        .count();
    own.retain(is_twin);
    others.retain(|call| call.state.keeps_money() || is_twin(call));
    Ok(Duplicates {
        own: most_serious(own.iter()),
        anothers: most_serious(others.iter()),
        most_serious: most_serious(own.iter().chain(&others)),
        repeats,
    })
}

/// The newest payments of the same money to the same payee, by any agent, in the past 30 days or
/// still open.
pub fn like_payments(tx: &mut dyn Tx, intent: &Intent, now: Timestamp) -> Stored<Vec<Call>> {
    let mut like = with_fingerprint(tx, intent, None)?;
    like.retain(|call| call.state.is_open() || now < after(call.created_at, LIKE_PAYMENTS_WITHIN));
    Ok(like)
}

fn same_debt(tx: &mut dyn Tx, intent: &Intent, now: Timestamp) -> Stored<Vec<Call>> {
    let Some(payment) = &intent.payment else {
        return Ok(Vec::new());
    };
    let mut calls = with_fingerprint(tx, intent, intent.key.clone())?;
    if payment.payee.account_only() != payment.payee.as_str() {
        calls.extend(like_payments(tx, intent, now)?);
    }
    Ok(calls)
}

fn with_fingerprint(tx: &mut dyn Tx, intent: &Intent, key: Option<String>) -> Stored<Vec<Call>> {
    let Some(fingerprint) = intent.payment_fingerprint() else {
        return Ok(Vec::new());
    };
    let mut calls = tx.payments_with_fingerprint(&fingerprint, key.as_deref())?;
    calls.retain(|call| call.id() != intent.id);
    Ok(calls)
}

/// One that was sent, before one that was not; then the latest.
fn most_serious<'a>(twins: impl Iterator<Item = &'a Call>) -> Option<Twin> {
    let twin = twins.max_by_key(|call| (call.sent, call.counted_at, call.id()))?;
    Some(Twin {
        id: twin.id(),
        state: twin.state,
    })
}
