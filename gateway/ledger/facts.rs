//! What the ledger knows that bears on a call: its key, its twins and its mandate.

use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use super::call::REPEAT_WINDOW;
use super::{Call, Intent, Ledger, Stored, Tx};
use crate::audit;
use crate::auth::Identity;
use crate::clock::after;
use crate::mandate::Terms;
use crate::state::State;

/// Counting stops here, which bounds the work for one call.
const MAX_LIKE_CALLS: u32 = 200;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Twin {
    pub id: Uuid,
    pub state: State,
}

/// Policies see this as `input.history`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct History {
    /// A call that this one likely duplicates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub twin: Option<Twin>,
    /// How many calls like this one were taken in during the past hour.
    pub repeats: usize,
}

/// Everything that a plan may depend on and that another call may change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    pub history: History,
    /// A mandate that covers the call and has enough left for it.
    pub mandate: Option<Terms>,
    /// Whether this is an approved hold coming back to be sent.
    pub approved: bool,
}

pub enum Lookup {
    /// The key is free, or belongs to this very call, now approved.
    Open { facts: Facts, approved: Option<Box<Call>> },
    /// The key's call is the answer.
    Replay(Call),
    /// The key belongs to a call that asked for something else.
    Conflict(Call),
}

impl Ledger {
    pub fn call_by_key(&self, tx: &mut dyn Tx, agent: &Identity, key: &str, now: Timestamp) -> Stored<Option<Call>> {
        tx.call_by_key(agent, key)?.map(|call| self.catch_up(tx, call, now)).transpose()
    }

    pub fn look_up(&self, tx: &mut dyn Tx, intent: &Intent, now: Timestamp) -> Stored<Lookup> {
        let earlier = match &intent.key {
            Some(key) => self.call_by_key(tx, intent.agent(), key, now)?,
            None => None,
        };
        let approved = match earlier {
            None => None,
            Some(call) if call.id() == intent.id && call.state == State::Queued => Some(Box::new(call)),
            // Another task already sent or closed this hold; no agent is asking.
            Some(call) if call.id() == intent.id => return Ok(Lookup::Replay(call)),
            Some(call) if call.intent.asks_the_same_as(intent) => {
                tx.audit(&call.event(audit::Kind::Replayed, now))?;
                return Ok(Lookup::Replay(call));
            }
            Some(call) => return Ok(Lookup::Conflict(call)),
        };
        let mandate = match approved {
            Some(_) => None,
            None => (tx.mandates_of(intent.agent(), now)?.into_iter())
                .find(|mandate| mandate.covers(&intent.name, intent.payment.as_ref(), now))
                .map(|mandate| mandate.terms),
        };
        let history = history(tx, intent, approved.is_some(), now)?;
        Ok(Lookup::Open { facts: Facts { history, mandate, approved: approved.is_some() }, approved })
    }
}

fn history(tx: &mut dyn Tx, intent: &Intent, is_recheck: bool, now: Timestamp) -> Stored<History> {
    let mut like = tx.calls_like(&intent.likeness(), now, MAX_LIKE_CALLS)?;
    // A hold is not the duplicate of calls that came after it, unless one of them was sent.
    like.retain(|call| call.id() != intent.id && (!is_recheck || call.id() < intent.id || call.sent));
    let twin = like.iter().filter(|call| now < call.twin_until()).max_by_key(|call| (call.sent, call.id()));
    Ok(History {
        twin: twin.map(|call| Twin { id: call.id(), state: call.state }),
        repeats: like.iter().filter(|call| now < after(call.created_at, REPEAT_WINDOW)).count(),
    })
}
