//! The record of one run, put together from its audit records.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Ledger, Stored, Tx};
use crate::auth::Identity;
use crate::budget::{Exhausted, RUN_COST, Spender};
use crate::money::{Cost, Unit};
use crate::run::RunId;
use crate::state::State;

/// Fields are only ever added, and a reader must take any later one to be optional.
const VERSION: u32 = 1;
const MAX_EVENTS: u32 = 5000;

#[derive(Debug, Serialize)]
pub struct RunRecord {
    version: u32,
    run: RunId,
    agent: Identity,
    /// `open`, `waiting` (for a person or an upstream) or `cut_off`. Lango is not told when a run ends.
    status: &'static str,
    stop_reason: Option<Exhausted>,
    /// A decimal, as text.
    cost_usd: String,
    steps: Vec<Step>,
    /// The oldest steps of a very long run are left out.
    truncated: bool,
}

#[derive(Debug, Serialize)]
struct Step {
    #[serde(flatten)]
    call: StepCall,
    at: Timestamp,
    state: State,
    codes: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
struct StepCall {
    id: Uuid,
    upstream: Option<String>,
    tool: Option<String>,
    amount: Option<String>,
}

#[derive(Deserialize)]
struct Recorded {
    at: Timestamp,
    call: StepCall,
    state: State,
    #[serde(default)]
    codes: Vec<String>,
}

impl Ledger {
    pub fn run_record(
        &self,
        tx: &mut dyn Tx,
        agent: &Identity,
        run: &RunId,
        now: Timestamp,
    ) -> Stored<Option<RunRecord>> {
        let holder = run.of(agent);
        let bodies = tx.audit_of_run(&holder, MAX_EVENTS)?;
        let mut steps = std::collections::BTreeMap::<Uuid, Step>::new();
        for (_, body) in &bodies {
            let Recorded { at, call, state, codes } = serde_json::from_str(body)?;
            // The newest record of a call has its state, and the oldest its time.
            steps.entry(call.id).or_insert(Step { call, at, state, codes }).at = at;
        }
        let spender = Spender { agent: agent.clone(), upstream: String::new(), payee: None, run: Some(run.clone()) };
        let cost =
            self.budgets.iter().find(|budget| budget.name == RUN_COST).and_then(|it| it.bucket_of(&spender, now));
        let micro_usd = cost.map(|bucket| tx.balance(&bucket)).transpose()?.unwrap_or_default();
        let stop_reason = tx.cut_off(&holder)?;
        let is_waiting = steps.values().any(|step| step.state.is_waiting() || step.state == State::Dispatched);
        Ok((!steps.is_empty()).then(|| RunRecord {
            version: VERSION,
            run: run.clone(),
            agent: agent.clone(),
            status: if stop_reason.is_some() {
                "cut_off"
            } else if is_waiting {
                "waiting"
            } else {
                "open"
            },
            stop_reason,
            cost_usd: Cost { micro_usd }.as_money().to_argument(Unit::Major),
            steps: steps.into_values().collect(),
            truncated: bodies.len() == MAX_EVENTS as usize,
        }))
    }
}
