//! Finds the mandate that covers a call, or says which term of the nearest one the call breaks.

use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use crate::ledger::{Call, Intent, Stored, Tx};
use crate::model::mandate::{Mandate, MandateMiss, Movement, Terms};
use crate::model::payment::Direction;

/// For this long after its expiry, a mandate is still given as the reason for a hold.
const EXPIRY_IS_EXPLAINED_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Coverage {
    /// The agent has no mandate, or the call is one that no mandate can cover.
    #[default]
    None,
    Covered(Box<Terms>),
    Missed {
        mandate: Uuid,
        miss: MandateMiss,
    },
}

impl Coverage {
    /// `deferred` is the waiting call that `intent` would send. If that has drawn on a mandate, no
    /// other can cover it, and its own draw does not count against it.
    pub(in crate::ledger) fn of(
        tx: &mut dyn Tx,
        intent: &Intent,
        deferred: Option<&Call>,
        now: Timestamp,
    ) -> Stored<Self> {
        if intent.is_unmetered {
            return Ok(Self::None);
        }
        let mut nearest: Option<(Uuid, MandateMiss)> = None;
        for mut mandate in tx.mandates_of(
            intent.agent(),
            now.checked_sub(EXPIRY_IS_EXPLAINED_FOR).unwrap_or(now),
        )? {
            if let Some(call) = deferred.filter(|call| call.mandate.is_some()) {
                if call.mandate != Some(mandate.terms.id) {
                    continue;
                }
                mandate.draw(-call.mandate_draw_minor(), call.counted_at);
            }
            let mut checked = check(&mandate, intent, now);
            if checked.is_ok()
                && intent
                    .caller
                    .stands_for(tx, &mandate.terms.created_by, now)?
            {
                checked = Err(MandateMiss::OwnGrant);
            }
            match checked {
                Ok(()) => return Ok(Self::Covered(Box::new(mandate.terms))),
                Err(miss) if nearest.is_none_or(|(_, other)| other.rank() < miss.rank()) => {
                    nearest = Some((mandate.terms.id, miss));
                }
                Err(_) => {}
            }
        }
        Ok(nearest.map_or(Self::None, |(mandate, miss)| Self::Missed { mandate, miss }))
    }

    /// The mandate that may stand in for a person.
    pub fn terms(&self) -> Option<&Terms> {
        if let Self::Covered(terms) = self {
            Some(terms)
        } else {
            None
        }
    }

    /// The mandate whose total the call uses up. A payment within a mandate's terms does so even if
    /// a person is asked about it, or else every escalation would add to what the mandate lets the
    /// agent spend.
    pub fn draws_on(&self) -> Option<Uuid> {
        match self {
            Self::Covered(terms) => Some(terms.id),
            Self::Missed {
                mandate,
                miss: MandateMiss::AskAbove(_),
            } => Some(*mandate),
            Self::Missed { .. } | Self::None => None,
        }
    }
}

fn check(mandate: &Mandate, intent: &Intent, now: Timestamp) -> Result<(), MandateMiss> {
    if intent.is_paid_write() {
        mandate.check(&intent.name, Movement::None, now)?;
    }
    let Some(whole) = intent.payment_at_stake() else {
        let step = intent.escrow.as_ref();
        let movement = step.map(|step| Movement::Uncounted(step.amount, &step.payee));
        return mandate.check(&intent.name, movement.unwrap_or(Movement::None), now);
    };
    // A list is one call, so the caps apply to its total. Each of its payees must be allowed.
    let is_spend = whole.direction == Direction::Out && intent.completes.is_none();
    let completed = intent.completes.iter().map(|first| &first.payment);
    let misses = intent
        .payments()
        .iter()
        .chain(completed)
        .filter_map(|payment| {
            let movement = match is_spend {
                true => Movement::Out(whole.amount, &payment.payee),
                false => Movement::Uncounted(whole.amount, &payment.payee),
            };
            mandate.check(&intent.name, movement, now).err()
        });
    misses.min_by_key(|miss| miss.rank()).map_or(Ok(()), Err)
}
