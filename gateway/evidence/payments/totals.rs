//! Adds payments up by agent, team, payee or upstream, as budgets count them.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::ledger::{Call, Ledger};
use crate::model::money::{Currency, Money};
use crate::model::payment::Direction;
use crate::model::state::State;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
    clap::ValueEnum,
    strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum GroupBy {
    Agent,
    Team,
    Payee,
    Upstream,
}

/// Of one direction and one currency. Simulated money is never added to real money.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Sums {
    /// `None` for the payments of no team, and in the sums of all.
    pub name: Option<String>,
    pub direction: Direction,
    pub simulated: bool,
    /// How many payments count.
    pub payments: u64,
    /// What budgets count: `succeeded` and `open` together.
    pub counted: Money,
    pub succeeded: Money,
    /// Held, approved, pending or unknown.
    pub open: Money,
    /// What providers say that they charged besides.
    pub fees: Money,
    /// The newest of its calls.
    pub latest: Uuid,
}

type Group = (Option<String>, Direction, bool, &'static str);

pub struct Totals {
    by: GroupBy,
    groups: HashMap<Group, Sums>,
    /// How many calls may have moved money that Lango cannot count.
    pub unmetered: u64,
}

impl Totals {
    pub fn new(by: GroupBy) -> Self {
        Self {
            by,
            groups: HashMap::new(),
            unmetered: 0,
        }
    }

    pub fn add(&mut self, ledger: &Ledger, call: &Call) {
        let intent = &call.intent;
        self.unmetered += u64::from(intent.is_unmetered && call.state.keeps_money());
        for (index, payment) in intent.payments().iter().enumerate() {
            let name = match self.by {
                GroupBy::Agent => Some(intent.agent().to_string()),
                GroupBy::Team => ledger.team_of(intent).map(|team| team.name.clone()),
                GroupBy::Payee => Some(payment.payee.account_only().to_owned()),
                GroupBy::Upstream => Some(intent.upstream.clone()),
            };
            let fee = call.provider.fee.filter(|_| index == 0);
            if let Some(fee) = fee {
                let sums = self.sums(name.clone(), payment.direction, call, fee.currency);
                add_to(&mut sums.fees, fee.amount_minor);
            }
            let counted_minor = call.standing_part(payment.amount.amount_minor);
            if counted_minor > 0 {
                let sums = self.sums(name, payment.direction, call, payment.amount.currency);
                sums.payments += 1;
                add_to(&mut sums.counted, counted_minor);
                match call.state {
                    State::Succeeded => add_to(&mut sums.succeeded, counted_minor),
                    _ => add_to(&mut sums.open, counted_minor),
                }
            }
        }
    }

    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    fn sums(
        &mut self,
        name: Option<String>,
        direction: Direction,
        call: &Call,
        currency: Currency,
    ) -> &mut Sums {
        let (simulated, latest) = (call.intent.is_simulated, call.id());
        let zero = Money {
            amount_minor: 0,
            currency,
        };
        let group = self
            .groups
            .entry((name, direction, simulated, currency.code()));
        let sums = group.or_insert_with_key(|(name, ..)| Sums {
            name: name.clone(),
            direction,
            simulated,
            payments: 0,
            counted: zero,
            succeeded: zero,
            open: zero,
            fees: zero,
            latest,
        });
        sums.latest = sums.latest.max(latest);
        sums
    }

    /// Real money before simulated, out before in, and within each currency the largest first.
    pub fn into_groups(self) -> Vec<Sums> {
        let mut groups = Vec::from_iter(self.groups.into_values());
        groups.sort_by(|one, other| {
            (one.kind().cmp(&other.kind()))
                .then(other.counted.amount_minor.cmp(&one.counted.amount_minor))
                .then_with(|| one.name.cmp(&other.name))
        });
        groups
    }
}

impl Sums {
    /// Equal for sums that can be added together.
    fn kind(&self) -> (bool, bool, &'static str) {
        let is_in = self.direction == Direction::In;
        (self.simulated, is_in, self.counted.currency.code())
    }

    /// Splits groups, in the order of [`Totals::into_groups`], into those that can be added together.
    pub fn by_kind(groups: &[Self]) -> impl Iterator<Item = &[Self]> {
        groups.chunk_by(|one, other| one.kind() == other.kind())
    }

    /// `groups` are of one kind.
    pub fn of_all(groups: &[Self]) -> Option<Self> {
        let (first, rest) = groups.split_first()?;
        let mut all = Self {
            name: None,
            ..first.clone()
        };
        for sums in rest {
            all.payments += sums.payments;
            all.latest = all.latest.max(sums.latest);
            add_to(&mut all.counted, sums.counted.amount_minor);
            add_to(&mut all.succeeded, sums.succeeded.amount_minor);
            add_to(&mut all.open, sums.open.amount_minor);
            add_to(&mut all.fees, sums.fees.amount_minor);
        }
        Some(all)
    }
}

fn add_to(sum: &mut Money, amount_minor: i64) {
    sum.amount_minor = sum.amount_minor.saturating_add(amount_minor);
}
