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
//! Each item of a list is such a payment, both as the new one and as the earlier one.
//!
//! An approved hold is checked again before it is sent. It is no duplicate of calls that came after
//! it, unless one of those has been sent; and it must hear of any twin that was paid while it
//! waited, however long ago.

use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use super::listed::Lists;
use crate::base::clock::after;
use crate::ledger::{Call, Intent, Ledger, Stored, Tx};
use crate::model::payment::Payment;
use crate::model::state::{Decision, State};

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
    pub most_serious: Option<Rc<Call>>,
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
            State::Succeeded | State::Completed => after(self.updated_at, TWIN_AFTER_SUCCESS),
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

impl Ledger {
    /// The duplicates of each payment of a call, or of the call itself if it makes none. `approved`
    /// is the hold that `intent` would send, if it is one.
    pub(super) fn duplicates(
        &self,
        tx: &mut dyn Tx,
        intent: &Intent,
        approved: Option<&Call>,
        now: Timestamp,
    ) -> Stored<Vec<Duplicates>> {
        let mut lists = Lists::for_call(tx, intent)?;
        let payments = intent.payments().iter().map(Some);
        (payments.chain(intent.payment.is_none().then_some(None)))
            .map(|payment| find(tx, intent, payment, &mut lists, approved, now))
            .collect()
    }
}

fn find(
    tx: &mut dyn Tx,
    intent: &Intent,
    payment: Option<&Payment>,
    lists: &mut Option<Lists>,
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

    let own =
        tx.calls_with_fingerprint(&intent.fingerprint_with(payment), since, MAX_LIKE_CALLS)?;
    let mut own: Vec<_> = own.into_iter().map(Rc::new).collect();
    let mut others = Vec::new();
    if let Some(payment) = payment {
        let fingerprint = intent.fingerprint_for_any_agent(payment);
        let names_a_debt = payment.payee.account_only() != payment.payee.as_str();
        others = with_fingerprint(tx, &fingerprint, intent.key.as_deref())?;
        if names_a_debt {
            let like = with_fingerprint(tx, &fingerprint, None)?;
            others.extend(like.into_iter().filter(|call| is_still_compared(call, now)));
        }
        let listed = lists
            .as_mut()
            .map(|lists| lists.holding(tx, &fingerprint, now));
        for list in listed.transpose()?.into_iter().flatten() {
            if list.intent.agent() == intent.agent() {
                own.push(list);
            } else if list.intent.key == intent.key
                || (names_a_debt && is_still_compared(&list, now))
            {
                others.push(list);
            }
        }
    }
    // Rows of one batch were compared with each other when it was held.
    let batch_of = |intent: &Intent| intent.row_of.as_ref().map(|row_of| row_of.batch);
    let is_sibling =
        |call: &Call| intent.row_of.is_some() && batch_of(&call.intent) == batch_of(intent);
    own.retain(|call| call.id() != intent.id && can_precede(call) && !is_sibling(call));
    others.retain(|call| call.intent.agent() != intent.agent() && can_precede(call));
    let repeats = own
        .iter()
        .filter(|call| now < after(call.created_at, REPEAT_WINDOW))
        .count();
    own.retain(|call| is_twin(call));
    others.retain(|call| call.state.keeps_money() || is_twin(call));
    Ok(Duplicates {
        own: most_serious(&own).map(|call| Twin::of(call)),
        anothers: most_serious(&others).map(|call| Twin::of(call)),
        most_serious: most_serious(own.iter().chain(&others)).cloned(),
        repeats,
    })
}

/// Whether a payment by any agent is recent enough to compare with, or is still open.
pub(super) fn is_still_compared(call: &Call, now: Timestamp) -> bool {
    call.state.is_open() || now < after(call.created_at, LIKE_PAYMENTS_WITHIN)
}

/// The newest calls that pay the same money to the same payee, by any agent, in the past 30 days or
/// still open. For a list, those that are like any of its items.
pub fn like_payments(tx: &mut dyn Tx, intent: &Intent, now: Timestamp) -> Stored<Vec<Call>> {
    let (mut like, mut lists) = (Vec::new(), Lists::default());
    for payment in intent.payments() {
        let fingerprint = intent.fingerprint_for_any_agent(payment);
        like.extend(with_fingerprint(tx, &fingerprint, None)?);
        like.extend(lists.holding(tx, &fingerprint, now)?);
    }
    like.retain(|call| call.id() != intent.id && is_still_compared(call, now));
    like.sort_by_key(|call| std::cmp::Reverse(call.id()));
    like.dedup_by_key(|call| call.id());
    like.truncate(MAX_LIKE_CALLS as usize);
    Ok(like.into_iter().map(Rc::unwrap_or_clone).collect())
}

fn with_fingerprint(
    tx: &mut dyn Tx,
    fingerprint: &str,
    key: Option<&str>,
) -> Stored<Vec<Rc<Call>>> {
    let calls = tx.payments_with_fingerprint(fingerprint, key)?;
    Ok(calls.into_iter().map(Rc::new).collect())
}

/// One that was sent, before one that was not; then the latest.
pub(super) fn most_serious<'a>(
    twins: impl IntoIterator<Item = &'a Rc<Call>>,
) -> Option<&'a Rc<Call>> {
    (twins.into_iter()).max_by_key(|call| (call.sent, call.counted_at, call.id()))
}

impl Twin {
    pub(super) fn of(call: &Call) -> Self {
        Self {
            id: call.id(),
            state: call.state,
        }
    }

    pub(in crate::ledger) fn was_sent(&self) -> bool {
        self.state.decision() == Decision::Allow
    }
}
