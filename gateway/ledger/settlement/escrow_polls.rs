//! The schedule by which open escrows are polled. A payee captures or releases without passing
//! through its payer's gateway, so only a poll shows what became of the money.
//!
//! [`Escrow::next_poll_at`] says when an escrow is due. A document for each such escrow orders them
//! by that time, and only `schedule_poll` writes either.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use super::escrow::escrow_reference;
use crate::base::clock::after;
use crate::ledger::documents::Document;
use crate::ledger::{Call, Escrow, Ledger, Stored, Tx};
use crate::model::money::Money;
use crate::model::state::State;

const SHORTEST_WAIT: Duration = Duration::from_secs(15);
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 60);
/// The wait is the escrow's age divided by this.
const AGE_PER_WAIT: u32 = 8;
const POLLED_FOR: Duration = Duration::from_secs(90 * 24 * 3600);
/// How many due escrows one claim looks through for one that it can poll.
const CLAIM_BATCH: u32 = 64;

#[derive(Serialize, Deserialize)]
struct DuePoll {
    at: Timestamp,
    call: Uuid,
}

impl Document for DuePoll {
    const KIND: &str = "escrow_poll";

    /// Only digits and letters, at a fixed width, which every collation sorts by time.
    fn id(&self) -> String {
        format!("{:012}{}", self.at.as_second(), self.call.simple())
    }
}

/// One escrow, as the answer to a poll lists it.
#[derive(Clone, Debug)]
pub struct PolledEscrow {
    pub id: String,
    /// What it was opened for.
    pub amount: Money,
    pub held_and_captured: (i64, i64),
}

/// Who was polled, and when the request was sent.
#[derive(Clone)]
pub struct Poll {
    pub upstream: String,
    /// The digest of the upstream's endpoint and settings.
    pub endpoint: String,
    pub asked_at: Timestamp,
}

impl Call {
    /// When to poll its escrow next, if the upstream may still hold any of it. A person's word does
    /// not end the polls, so that a later capture is still charged.
    pub(in crate::ledger) fn next_poll(&self, now: Timestamp) -> Option<Timestamp> {
        let escrow = self.escrow.as_ref()?;
        let accounted_for = escrow.captured_minor + escrow.returned_minor;
        let is_open = accounted_for < self.intent.amount()?.amount_minor;
        let age = Duration::try_from(now.duration_since(self.counted_at)).unwrap_or_default();
        let wait = (age / AGE_PER_WAIT).clamp(SHORTEST_WAIT, LONGEST_WAIT);
        (is_open && age < POLLED_FOR && !self.is_erased()).then(|| after(now, wait))
    }
}

/// `opening` must be as it is stored.
pub(in crate::ledger) fn schedule_poll(
    tx: &mut dyn Tx,
    opening: &Call,
    next_poll_at: Option<Timestamp>,
) -> Stored<()> {
    let Some(escrow) = opening.escrow.clone() else {
        return Ok(());
    };
    if escrow.next_poll_at == next_poll_at {
        return Ok(());
    }
    let call = opening.id();
    if let Some(at) = escrow.next_poll_at {
        tx.delete(&DuePoll { at, call })?;
    }
    if let Some(at) = next_poll_at {
        tx.put(&DuePoll { at, call })?;
    }
    tx.writes().update_call(&Call {
        escrow: Some(Escrow {
            next_poll_at,
            ..escrow
        }),
        ..opening.clone()
    })
}

impl Ledger {
    /// Claims the escrow that has been due longest at one of `upstreams`. It is rescheduled before
    /// it is returned, so a crash or a useless answer needs no further write.
    pub fn claim_escrow_poll(
        &self,
        tx: &mut dyn Tx,
        upstreams: &BTreeSet<String>,
        now: Timestamp,
    ) -> Stored<Option<Call>> {
        for body in tx.documents(DuePoll::KIND, CLAIM_BATCH)? {
            let due: DuePoll = serde_json::from_str(&body)?;
            if now < due.at {
                break;
            }
            let Some(call) = tx.call(due.call)? else {
                tx.delete(&due)?;
                continue;
            };
            let can_poll = upstreams.contains(&call.intent.upstream);
            if !can_poll && self.is_left_to_other_nodes(due.at, now) {
                continue;
            }
            schedule_poll(tx, &call, call.next_poll(now))?;
            if can_poll && call.state == State::Succeeded {
                return Ok(Some(call));
            }
        }
        Ok(None)
    }

    /// Applies what a poll says of one escrow. It can be applied any number of times, and in any
    /// order with other answers, since it states a balance and not a movement.
    pub fn escrow_polled(
        &self,
        tx: &mut dyn Tx,
        poll: &Poll,
        listed: &PolledEscrow,
        now: Timestamp,
    ) -> Stored<()> {
        let named = tx.calls_by_reference(&escrow_reference(&poll.upstream, &listed.id))?;
        let Some(opening) = named.into_iter().next() else {
            return Ok(());
        };
        // An empty escrow proves a return only if it had been funded before the question was
        // asked, and is this call's escrow and no other with the same id.
        let is_proof = opening.state == State::Succeeded
            && opening.updated_at <= poll.asked_at
            && opening.intent.endpoint == poll.endpoint
            && opening.intent.amount() == Some(listed.amount);
        let Some(mut escrow) = opening.escrow.clone().filter(|_| is_proof) else {
            return Ok(());
        };
        let (held, captured) = listed.held_and_captured;
        escrow.apply_balance(listed.amount.amount_minor, Some(held), captured);
        let cause = json!({ "source": "poll" });
        let opening = self.keep_escrow(tx, &opening, escrow, cause, now)?;
        schedule_poll(tx, &opening, opening.next_poll(now))
    }
}
