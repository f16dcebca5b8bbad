//! A standing approval: what one agent may do without a person being asked each time.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::budget::Window;
use super::caller::Identity;
use super::money::{Currency, Money};
use super::payee::Payee;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Period {
    Week,
    Month,
}

/// How often a mandate's total starts afresh.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recurrence {
    pub every: Period,
    /// The agent's zone when the mandate was granted. Following a later change of zone would move
    /// the periods, and so refill the current one.
    pub time_zone: String,
}

impl Recurrence {
    /// The start of the calendar period that holds `at`, and when the next begins.
    fn around(&self, at: Timestamp) -> (Timestamp, Option<Timestamp>) {
        let window = match self.every {
            Period::Week => Window::Week,
            Period::Month => Window::Month,
        };
        window.around(at, &TimeZone::get(&self.time_zone).unwrap_or(TimeZone::UTC))
    }
}

/// What was granted. Unlike the amount spent, this never changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub id: Uuid,
    pub agent: Identity,
    /// For a recurring mandate, that of each period.
    pub total: Money,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recurrence: Option<Recurrence>,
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
    /// Whether both are the same grant by the same person, ignoring the id and the creation time.
    pub fn is_same_grant(&self, other: &Self) -> bool {
        let lasts = |terms: &Self| terms.expires_at.duration_since(terms.created_at);
        let Self {
            id,
            expires_at,
            created_at,
            ..
        } = *self;
        lasts(self) == lasts(other)
            && *self
                == Self {
                    id,
                    expires_at,
                    created_at,
                    ..other.clone()
                }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mandate {
    pub terms: Terms,
    pub spent_minor: i64,
    /// For a recurring mandate: the same, by the start of each period.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub spent_by_period: BTreeMap<Timestamp, i64>,
    pub revoked_by: Option<Identity>,
}

impl Mandate {
    pub fn is_active(&self, now: Timestamp) -> bool {
        self.revoked_by.is_none() && now < self.terms.expires_at
    }

    /// Counts money as spent at that time, or gives it back if the amount is negative.
    pub fn draw(&mut self, amount_minor: i64, at: Timestamp) {
        self.spent_minor += amount_minor;
        if let Some(recurrence) = &self.terms.recurrence {
            *self
                .spent_by_period
                .entry(recurrence.around(at).0)
                .or_default() += amount_minor;
        }
    }

    pub fn remaining(&self, now: Timestamp) -> Money {
        let spent_minor = match &self.terms.recurrence {
            Some(recurrence) => *self
                .spent_by_period
                .get(&recurrence.around(now).0)
                .unwrap_or(&0),
            None => self.spent_minor,
        };
        Money {
            amount_minor: (self.terms.total.amount_minor - spent_minor).max(0),
            ..self.terms.total
        }
    }

    /// When its total next starts afresh, if it is still active then.
    pub fn resets_at(&self, now: Timestamp) -> Option<Timestamp> {
        let (_, next) = self.terms.recurrence.as_ref()?.around(now);
        next.filter(|next| self.is_active(*next))
    }

    /// Checks that the mandate covers a call of `tool`. The error names the term that the call
    /// violates.
    pub fn check(
        &self,
        tool: &str,
        movement: Movement<'_>,
        now: Timestamp,
    ) -> Result<(), MandateMiss> {
        let terms = &self.terms;
        let is_spend = matches!(movement, Movement::Out(..));
        if !(terms.tools.iter().any(|name| name == tool) || (is_spend && terms.tools.is_empty())) {
            return Err(MandateMiss::Tool);
        }
        if self.revoked_by.is_some() {
            return Err(MandateMiss::Revoked);
        }
        if now >= terms.expires_at {
            return Err(MandateMiss::Expired);
        }
        let (Movement::Out(amount, payee) | Movement::Uncounted(amount, payee)) = movement else {
            return Ok(());
        };
        let exceeds = |cap: &Money| amount.amount_minor > cap.amount_minor;
        if amount.currency != terms.total.currency {
            Err(MandateMiss::Currency(terms.total.currency))
        } else if !terms.payees.is_empty()
            && !terms.payees.iter().any(|listed| listed.covers(payee))
        {
            Err(MandateMiss::Payee)
        } else if exceeds(&terms.per_call) {
            Err(MandateMiss::PerCall(terms.per_call))
        } else if is_spend && exceeds(&self.remaining(now)) {
            Err(MandateMiss::Total(self.remaining(now)))
        } else {
            terms
                .ask_above
                .filter(exceeds)
                .map_or(Ok(()), |cap| Err(MandateMiss::AskAbove(cap)))
        }
    }
}

/// The money of a call, as a mandate sees it.
#[derive(Clone, Copy)]
pub enum Movement<'a> {
    None,
    /// Money out, which counts against the mandate's total.
    Out(Money, &'a Payee),
    /// Money in, or within an escrow. Every cap but the total applies.
    Uncounted(Money, &'a Payee),
}

/// Why a mandate does not cover a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MandateMiss {
    #[error("The agent's mandate is not for this tool.")]
    Tool,
    #[error("The agent's mandate was revoked.")]
    Revoked,
    #[error("The agent's mandate has expired.")]
    Expired,
    #[error("The agent's mandate was granted by the person who is asking, so it does not count.")]
    OwnGrant,
    #[error("The agent's mandate is for {0} only.")]
    Currency(Currency),
    #[error("The payee is not among those of the agent's mandate.")]
    Payee,
    #[error("The amount is above the mandate's limit of {0} for one call.")]
    PerCall(Money),
    #[error("The agent's mandate has only {0} left.")]
    Total(Money),
    /// The call is within the mandate's limits, but above its `ask_above` threshold.
    #[error("The agent's mandate asks for a person above {0}.")]
    AskAbove(Money),
}

impl MandateMiss {
    /// Orders misses by usefulness. When several mandates miss, the approver sees the highest rank.
    pub fn rank(self) -> u8 {
        match self {
            Self::Revoked | Self::Expired => 0,
            Self::Tool | Self::Currency(_) => 1,
            Self::OwnGrant | Self::Payee => 2,
            Self::PerCall(_) | Self::Total(_) => 3,
            Self::AskAbove(_) => 4,
        }
    }
}
