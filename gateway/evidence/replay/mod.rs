//! Re-evaluates the audit log's calls under a candidate policy, in parallel batches.

mod report;

use std::num::NonZeroUsize;
use std::thread;

use anyhow::anyhow;

pub use report::ReplayReport;
use report::{Compared, Tally};

use super::comparison;
use crate::ledger::audit::{Body, Record};
use crate::model::finding::Fired;
use crate::policy::{Bundle, Policy};
use crate::store::Location;

/// These two bound the memory, however long the log and however large its arguments.
const BATCH_RECORDS: usize = 4096;
const BATCH_BYTES: usize = 8 << 20;

/// The result of a first pass over the log.
pub struct Survey {
    pub records: u64,
    /// The policy revision that a gateway loaded most recently.
    pub in_force: Option<String>,
}

impl Survey {
    pub fn of(store: &Location) -> anyhow::Result<Self> {
        let mut survey = Self {
            records: 0,
            in_force: None,
        };
        store.read_audit(|record| {
            survey.records += 1;
            // A substring test avoids parsing every record twice.
            if [r#""started""#, r#""policy_reloaded""#]
                .iter()
                .any(|kind| record.body.get().contains(kind))
            {
                let recorded = Body::of(&record)?;
                survey.in_force = recorded.detail["policy_revision"]
                    .as_str()
                    .map(str::to_owned)
                    .or(survey.in_force.take());
            }
            anyhow::Ok(())
        })?;
        Ok(survey)
    }
}

/// One thread's compiled policies. Sharing them would cause contention on their reference counts.
struct Evaluator {
    candidate: Policy,
    in_force: Option<Policy>,
}

/// Compares each call's findings under `candidate` with a baseline. The baseline is the recorded
/// findings, except that with `in_force`, calls recorded under another revision are re-evaluated
/// under `in_force`, which is the policy that the candidate would replace.
pub fn run(
    store: &Location,
    candidate: &Bundle,
    in_force: Option<&Bundle>,
    progress: impl Fn(u64),
) -> anyhow::Result<ReplayReport> {
    let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let evaluator = |_| {
        Ok(Evaluator {
            candidate: Policy::compile(candidate)?,
            in_force: in_force.map(Policy::compile).transpose()?,
        })
    };
    let evaluators: Vec<Evaluator> = (0..cores).map(evaluator).collect::<anyhow::Result<_>>()?;

    let mut tally = Tally::new(candidate.revision(), in_force.map(Bundle::revision));
    let mut flush = |batch: Vec<Record>| {
        in_parallel(&evaluators, &batch)?
            .into_iter()
            .for_each(|(recorded, compared)| tally.add(recorded, compared));
        progress(batch.len() as u64);
        anyhow::Ok(())
    };
    let (mut batch, mut bytes) = (Vec::new(), 0);
    store.read_audit(|record| {
        bytes += record
            .personal
            .as_ref()
            .map_or(0, |personal| personal.get().len());
        batch.push(record);
        if batch.len() == BATCH_RECORDS || bytes > BATCH_BYTES {
            bytes = 0;
            flush(std::mem::take(&mut batch))?;
        }
        anyhow::Ok(())
    })?;
    flush(batch)?;
    Ok(tally.finish())
}

/// Returns the results in the order of `batch`.
fn in_parallel(
    evaluators: &[Evaluator],
    batch: &[Record],
) -> anyhow::Result<Vec<(Body, Option<Compared>)>> {
    let chunks = batch.chunks(batch.len().div_ceil(evaluators.len()).max(1));
    thread::scope(|scope| {
        let work = |(evaluator, chunk): (&Evaluator, &[Record])| -> anyhow::Result<Vec<_>> {
            chunk
                .iter()
                .map(|record| evaluator.compare(record))
                .collect()
        };
        let workers: Vec<_> = evaluators
            .iter()
            .zip(chunks)
            .map(|job| scope.spawn(move || work(job)))
            .collect();
        let mut all = Vec::with_capacity(batch.len());
        for worker in workers {
            all.extend(
                worker
                    .join()
                    .map_err(|_| anyhow!("the policy engine crashed"))??,
            );
        }
        Ok(all)
    })
}

impl Evaluator {
    fn compare(&self, record: &Record) -> anyhow::Result<(Body, Option<Compared>)> {
        let recorded = Body::of(record)?;
        let Some(inputs) = recorded.inputs(record)? else {
            return Ok((recorded, None));
        };
        let findings =
            |policy| comparison::findings(policy, &inputs.input, inputs.unpaid_input.as_deref());
        let after = findings(&self.candidate);
        // A recorded evaluation failure may have been a timeout, so it is not a usable baseline.
        let is_record_current = |policy: &Policy| {
            recorded.policy_revision.as_deref() == Some(policy.revision())
                && !recorded.findings.iter().any(Fired::is_failure)
        };
        let before = match self
            .in_force
            .as_ref()
            .filter(|policy| !is_record_current(policy))
        {
            Some(policy) if policy.revision() == self.candidate.revision() => after.clone(),
            Some(policy) => findings(policy),
            None => recorded.findings.clone(),
        };
        let lacks_period_totals = self.candidate.lacks_period_totals(&inputs.input);
        Ok((
            recorded,
            Some(Compared {
                before,
                after,
                lacks_period_totals,
            }),
        ))
    }
}
