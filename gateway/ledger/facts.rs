//! What the ledger knows that bears on a call: its key, its twins and its mandate.

use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use super::call::REPEAT_WINDOW;
use super::totals::Totals;
use super::{Call, Intent, Ledger, Refusal, Stored, Tx};
use crate::audit;
use crate::auth::Identity;
use crate::clock::after;
use crate::mandate::Terms;
use crate::reason::Code;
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
    #[serde(flatten)]
    pub totals: Option<Totals>,
}

/// Everything that a plan may depend on and that another call may change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    pub history: History,
    /// A mandate that covers the call and has enough left for it.
    pub mandate: Option<Terms>,
}

pub enum Lookup {
    Open {
        facts: Box<Facts>,
        /// The hold that this call would send.
        approved: Option<Box<Call>>,
        /// A call that did nothing, whose key this one would take over.
        supersedes: Option<Uuid>,
    },
    /// An earlier call is the answer.
    Replay(Box<Call>),
    /// The key or the signature belongs to a call that asked for something else.
    Conflict(Refusal),
}

impl Ledger {
    pub fn call_by_key(&self, tx: &mut dyn Tx, agent: &Identity, key: &str, now: Timestamp) -> Stored<Option<Call>> {
        tx.call_by_key(agent, key)?.map(|call| self.catch_up(tx, call, now)).transpose()
    }

    pub fn look_up(&self, tx: &mut dyn Tx, intent: &Intent, now: Timestamp) -> Stored<Lookup> {
        let signed_before = match &intent.x402 {
            Some(terms) => tx.calls_named(&terms.nonce)?.pop(),
            None => None,
        };
        let earlier = match signed_before {
            Some(call) if call.intent.agent() != intent.agent() || !call.intent.asks_the_same_as(intent) => {
                let reason = Code::PaymentReused.because("This x402 payment was already attached to another call.");
                return Ok(Lookup::Conflict(reason.into()));
            }
            Some(call) => Some(self.catch_up(tx, call, now)?),
            None => self.repeated_by(tx, intent, now)?,
        };
        let (approved, supersedes) = match earlier {
            None => (None, None),
            Some(call) if call.is_sent_by(intent) => (Some(Box::new(call)), None),
            // Another task already sent or closed this hold; no agent is asking.
            Some(call) if call.id() == intent.id => return Ok(Lookup::Replay(Box::new(call))),
            Some(call) if call.gives_way_to(intent) => (None, Some(call.id())),
            Some(call) if call.intent.asks_the_same_as(intent) => {
                self.audit_or_count(tx, &call.event(audit::Kind::Replayed, now), now)?;
                return Ok(Lookup::Replay(Box::new(call)));
            }
            Some(call) => return Ok(Lookup::Conflict(Refusal::conflict_with(&call))),
        };
        if approved.as_ref().is_some_and(|hold| hold.intent.definition != intent.definition) {
            let reason =
                Code::CallChanged.because("The tool changed after this call was held. Cancel it, and ask anew.");
            return Ok(Lookup::Conflict(reason.into()));
        }
        let mandate = match approved {
            Some(_) => None,
            None => mandate_for(tx, intent, now)?,
        };
        let history = self.history(tx, intent, approved.as_deref(), now)?;
        Ok(Lookup::Open { facts: Box::new(Facts { history, mandate }), approved, supersedes })
    }

    /// The call under this one's key. A paid read has no key that outlasts its signature, so it
    /// repeats whichever waiting call asks the same.
    fn repeated_by(&self, tx: &mut dyn Tx, intent: &Intent, now: Timestamp) -> Stored<Option<Call>> {
        if intent.x402.as_ref().is_some_and(|terms| terms.is_keyless) {
            let mut like = tx.calls_like(&intent.likeness(), now, MAX_LIKE_CALLS)?;
            like.retain(|call| {
                call.state.is_waiting() && call.due_at() > Some(now) && call.intent.asks_the_same_as(intent)
            });
            if let Some(waiting) = like.pop() {
                return Ok(Some(waiting));
            }
        }
        intent.key.as_ref().map_or(Ok(None), |key| self.call_by_key(tx, intent.agent(), key, now))
    }

    fn history(&self, tx: &mut dyn Tx, intent: &Intent, approved: Option<&Call>, now: Timestamp) -> Stored<History> {
        // A hold may wait far longer than a payment stays a twin, and must hear of any that was made meanwhile.
        let since = approved.filter(|_| intent.currency().is_some()).map_or(now, |hold| hold.created_at);
        let mut like = tx.calls_like(&intent.likeness(), since, MAX_LIKE_CALLS)?;
        // A hold is not the duplicate of calls that came after it, unless one of them was sent.
        like.retain(|call| approved.is_none_or(|hold| call.id() < hold.id() || (call.id() > hold.id() && call.sent)));
        let is_twin =
            |call: &&Call| call.twin_until() > if call.sent && call.state.keeps_money() { since } else { now };
        let twin = like.iter().filter(is_twin).max_by_key(|call| (call.sent, call.counted_at, call.id()));
        Ok(History {
            twin: twin.map(|call| Twin { id: call.id(), state: call.state }),
            repeats: like.iter().filter(|call| now < after(call.created_at, REPEAT_WINDOW)).count(),
            totals: self.totals(tx, intent, approved, now)?,
        })
    }
}

/// The first mandate that covers a call, and that its requester did not grant.
fn mandate_for(tx: &mut dyn Tx, intent: &Intent, now: Timestamp) -> Stored<Option<Terms>> {
    for mandate in tx.mandates_of(intent.agent(), now)? {
        if (!intent.is_paid_write() || mandate.covers(&intent.name, None, now))
            && mandate.covers(&intent.name, intent.payment.as_ref(), now)
            && !intent.caller.stands_for(tx, &mandate.terms.created_by, now)?
        {
            return Ok(Some(mandate.terms));
        }
    }
    Ok(None)
}

impl Call {
    /// Whether this is an approved hold, and `intent` is its recheck or brings its signature.
    fn is_sent_by(&self, intent: &Intent) -> bool {
        let brings_signature = intent.x402.is_some() && self.intent.asks_the_same_as(intent);
        self.state == State::Queued && (self.id() == intent.id || brings_signature)
    }

    /// Two failures leave their key to the attempt that follows from them: a rail that could not
    /// be reached, and an x402 challenge.
    fn gives_way_to(&self, intent: &Intent) -> bool {
        let was_challenged = self.has(Code::PaymentRequired) && intent.x402.is_some();
        (was_challenged && self.intent.calls_the_same_as(intent))
            || (self.may_fail_over() && intent.is_neutral && self.intent.asks_the_same_as(intent))
    }

    /// An approval is for one rail, so a call that people saw never changes it.
    pub fn may_fail_over(&self) -> bool {
        self.intent.is_neutral && self.state == State::Failed && !self.sent && self.hold.is_none()
    }
}
