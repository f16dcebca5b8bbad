//! A standing approval: what one agent may do without a person being asked each time.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::auth::Identity;
use crate::money::Money;
use crate::payee::Payee;
use crate::payment::{Direction, Payment};

/// What was granted. Unlike the amount spent, this never changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub id: Uuid,
    pub agent: Identity,
    pub total: Money,
    pub per_call: Money,
    /// A person is asked anyway for a payment above this.
    pub ask_above: Option<Money>,
    /// Empty means any.
    pub payees: Vec<Payee>,
    /// Names as agents see them. Empty means every `pay` tool, and no other tool.
    pub tools: Vec<String>,
    pub expires_at: Timestamp,
    pub created_by: Identity,
    pub created_at: Timestamp,
}

impl Terms {
    /// Whether both are one person's grant of the same, whenever it was made.
    pub fn are_like(&self, other: &Self) -> bool {
        let lasts = |terms: &Self| terms.expires_at.duration_since(terms.created_at);
        let Self { id, expires_at, created_at, .. } = *self;
        lasts(self) == lasts(other) && *self == Self { id, expires_at, created_at, ..other.clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mandate {
    pub terms: Terms,
    pub spent_minor: i64,
    pub revoked_by: Option<Identity>,
}

impl Mandate {
    pub fn is_active(&self, now: Timestamp) -> bool {
        self.revoked_by.is_none() && now < self.terms.expires_at
    }

    pub fn remaining(&self) -> Money {
        Money { amount_minor: (self.terms.total.amount_minor - self.spent_minor).max(0), ..self.terms.total }
    }

    /// Whether this mandate stands in for a person on a call of `tool` that moves `payment`.
    pub fn covers(&self, tool: &str, payment: Option<&Payment>, now: Timestamp) -> bool {
        let terms = &self.terms;
        let named = terms.tools.iter().any(|name| name == tool);
        let Some(Payment { amount, payee, direction }) = payment else {
            return self.is_active(now) && named;
        };
        let within = |cap: Money| amount.currency == cap.currency && amount.amount_minor <= cap.amount_minor;
        let covered = match direction {
            Direction::Out => (named || terms.tools.is_empty()) && within(self.remaining()),
            Direction::In => named,
        };
        covered
            && self.is_active(now)
            && within(terms.per_call)
            && terms.ask_above.is_none_or(within)
            && (terms.payees.is_empty() || terms.payees.iter().any(|listed| listed.covers(payee)))
    }
}
