//! Where each row of a batch stands.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{MAX_ROW_NUMBER, ROW_BITS, Row, row_id, rows};
use crate::ledger::{Call, Stored, Tx};
use crate::model::reason::Reason;
use crate::model::state::State;

const STRUCK: &str = "struck";

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum RowFilter {
    #[default]
    All,
    /// New payees, changes from the last batch, and what the rules remark on
    Unusual,
    /// Those that were struck out, stopped or not paid, or whose outcome is unknown
    Problems,
}

pub struct RowStatus {
    pub row: Row,
    /// Its own call, once it has been released.
    pub call: Option<Uuid>,
    /// Until it is released, its batch's. A row that is struck out has none.
    pub state: Option<State>,
    /// Why it was not paid.
    pub reasons: Vec<Reason>,
}

impl RowStatus {
    pub fn label(&self) -> &'static str {
        self.state.map_or(STRUCK, Into::into)
    }
}

pub struct Progress {
    /// How many rows are in each state, or `struck`.
    pub counts: BTreeMap<&'static str, u32>,
    pub rows: Vec<RowStatus>,
    /// The row after which the next page starts, if there is one.
    pub next: Option<u32>,
}

fn is_problem(state: State) -> bool {
    state == State::Unknown || !state.keeps_money()
}

impl Progress {
    /// Counts all rows, and gives the first `limit` after row `after` that pass the filter.
    pub fn of(
        tx: &mut dyn Tx,
        call: &Call,
        filter: RowFilter,
        after: u32,
        limit: usize,
    ) -> Stored<Option<Self>> {
        let Some(batch) = call.batch() else {
            return Ok(None);
        };
        let id = call.id();
        let released: BTreeMap<u32, State> = tx
            .states_between(row_id(id, 1), row_id(id, MAX_ROW_NUMBER))?
            .into_iter()
            .map(|(row, state)| ((row.as_u128() & ROW_BITS) as u32, state))
            .collect();
        let waiting = batch.payments().saturating_sub(released.len() as u32);
        let mut counts = BTreeMap::from([
            (STRUCK, batch.struck.len() as u32),
            (call.state.into(), waiting),
        ]);
        for state in released.values() {
            *counts.entry(state.into()).or_default() += 1;
        }
        counts.retain(|_, count| *count > 0);

        let state_of = |number: u32| {
            let state = released.get(&number).copied().unwrap_or(call.state);
            (!batch.struck.contains(&number)).then_some(state)
        };
        let mut rows = if filter == RowFilter::Problems && (waiting == 0 || !is_problem(call.state))
        {
            let unpaid = released.iter().filter(|(_, state)| is_problem(**state));
            let numbers: BTreeSet<u32> = (unpaid.map(|(number, _)| number))
                .chain(&batch.struck)
                .copied()
                .collect();
            let numbers = numbers.into_iter().filter(|number| *number > after);
            rows::numbered(tx, call, &numbers.take(limit + 1).collect())?
        } else {
            rows::after(tx, call, after, limit + 1, |row| match filter {
                RowFilter::All => true,
                RowFilter::Unusual => row.is_unusual(),
                RowFilter::Problems => state_of(row.number).is_none_or(is_problem),
            })?
        };
        let has_more = rows.len() > limit;
        rows.truncate(limit);
        let next = rows.last().filter(|_| has_more).map(|row| row.number);
        let mut statuses = Vec::new();
        for row in rows {
            let own = released.get(&row.number);
            let own_id = row_id(id, row.number);
            let unpaid = match own {
                Some(state) if is_problem(*state) => tx.call(own_id)?,
                _ => None,
            };
            statuses.push(RowStatus {
                call: own.map(|_| own_id),
                state: state_of(row.number),
                reasons: unpaid.map(|call| call.reasons).unwrap_or_default(),
                row,
            });
        }
        Ok(Some(Self {
            counts,
            rows: statuses,
            next,
        }))
    }
}
