//! Runs: the record of one, put together from its audit records, and their names in the store.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::ledger::budgets::meters::every_budget;
use crate::ledger::retention::Cursor;
use crate::ledger::{Ledger, Stored, Tx};
use crate::model::budget::{Exhausted, Per, RUN_COST, Spender};
use crate::model::caller::Identity;
use crate::model::money::{Cost, Unit};
use crate::model::run::RunId;
use crate::model::state::State;

/// Fields are only ever added, and a reader must take any later one to be optional.
const VERSION: u32 = 1;
const MAX_EVENTS: u32 = 5000;
const ENTRIES_PER_PAGE: u32 = 1000;

#[derive(Debug, Serialize)]
pub struct RunRecord {
    version: u32,
    run: RunId,
    agent: Identity,
    /// `open`, `waiting` (for a person or an upstream) or `cut_off`. Lango is not told when a run
    /// ends.
    status: &'static str,
    stop_reason: Option<Exhausted>,
    /// A decimal, as text.
    cost_usd: String,
    steps: Vec<RunStep>,
    /// The oldest steps of a very long run are left out.
    truncated: bool,
}

#[derive(Debug, Serialize)]
struct RunStep {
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
        let mut steps = std::collections::BTreeMap::<Uuid, RunStep>::new();
        for (_, body) in &bodies {
            let Recorded {
                at,
                call,
                state,
                codes,
            } = serde_json::from_str(body)?;
            // The newest record of a call has its state, and the oldest its time.
            steps
                .entry(call.id)
                .or_insert(RunStep {
                    call,
                    at,
                    state,
                    codes,
                })
                .at = at;
        }
        let spender = Spender {
            agent: agent.clone(),
            upstream: String::new(),
            payee: None,
            run: Some(run.clone()),
            team: None,
        };
        let cost = self
            .budgets
            .iter()
            .filter(|budget| budget.name == RUN_COST)
            .find_map(|budget| budget.bucket_of(&spender, now));
        let micro_usd = cost
            .map(|bucket| tx.balance(&bucket))
            .transpose()?
            .unwrap_or_default();
        let stop_reason = tx.cut_off(&holder)?;
        let is_waiting = steps
            .values()
            .any(|step| step.state.is_waiting() || step.state == State::Dispatched);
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

/// Format 1 kept runs under their ids as written. Their budgets and cut-offs are now looked for
/// under pseudonyms.
pub(in crate::ledger) fn give_runs_their_pseudonyms(tx: &mut dyn Tx) -> Stored<()> {
    let per_run = every_budget(tx)?
        .into_iter()
        .filter(|budget| budget.measure.per == Per::Run);
    let meters: Vec<String> = per_run.map(|budget| budget.meter).collect();
    tx.writes().rename_runs(&meters, &|name| match name
        .rsplit_once(' ')
        .map(|(agent, run)| (agent, RunId::parse(run)))
    {
        Some((agent, Ok(run))) => run.of(&Identity::new(agent)),
        _ => name.to_owned(),
    })?;
    let mut after = 0;
    loop {
        let page = tx.entries(after, ENTRIES_PER_PAGE)?;
        let Some((last, _)) = page.last() else {
            return Ok(());
        };
        after = *last;
        for (seq, mut entry) in page {
            if let Some(run) = entry
                .spender
                .run
                .as_mut()
                .filter(|run| run.pseudonym().as_str() != run.as_str())
            {
                *run = run.pseudonym();
                tx.writes().put_erased_entry(&Cursor::Seq(seq), &entry)?;
            }
        }
    }
}
