//! Decides the audit log's calls again under a candidate policy, on every core, a batch at a time.

mod report;

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::thread;

use anyhow::anyhow;

use report::{Compared, Tally};
pub use report::{ReplayReport, Sum};

use crate::ledger::audit::{Body, Inputs, Record};
use crate::model::finding::Fired;
use crate::policy::{Bundle, Policy, verdict};
use crate::store::Location;

/// These two bound the memory, however long the log and however large its arguments.
const BATCH_RECORDS: usize = 4096;
const BATCH_BYTES: usize = 8 << 20;

/// What a first pass over the log shows.
pub struct Survey {
    pub records: u64,
    /// The revision that a gateway last took into use.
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
            // Parsing every record twice would cost more than this look at its text.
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

/// One core's policies. Sharing them would have the cores contend for their reference counts.
struct Judge {
    candidate: Policy,
    in_force: Option<Policy>,
}

/// Compares each call's findings under `candidate` with those recorded. Given the policy `in_force`,
/// a call from an earlier revision is compared with what that finds, since the candidate replaces it.
pub fn run(
    store: &Location,
    candidate: &Bundle,
    in_force: Option<&Bundle>,
    progress: impl Fn(u64),
) -> anyhow::Result<ReplayReport> {
    let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let judge = |_| {
        Ok(Judge {
            candidate: Policy::compile(candidate)?,
            in_force: in_force.map(Policy::compile).transpose()?,
        })
    };
    let judges: Vec<Judge> = (0..cores).map(judge).collect::<anyhow::Result<_>>()?;

    let mut tally = Tally::new(candidate.revision(), in_force.map(Bundle::revision));
    let mut flush = |batch: Vec<Record>| {
        in_parallel(&judges, &batch)?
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

/// In the order of the records.
fn in_parallel(
    judges: &[Judge],
    batch: &[Record],
) -> anyhow::Result<Vec<(Body, Option<Compared>)>> {
    let shares = batch.chunks(batch.len().div_ceil(judges.len()).max(1));
    thread::scope(|scope| {
        let work = |(judge, share): (&Judge, &[Record])| -> anyhow::Result<Vec<_>> {
            share.iter().map(|record| judge.compare(record)).collect()
        };
        let workers: Vec<_> = judges
            .iter()
            .zip(shares)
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

impl Judge {
    fn compare(&self, record: &Record) -> anyhow::Result<(Body, Option<Compared>)> {
        let recorded = Body::of(record)?;
        let Some(inputs) = recorded.inputs(record)? else {
            return Ok((recorded, None));
        };
        let after = findings(&self.candidate, &inputs);
        // A recorded failure may have been a stall, which says nothing of the policy.
        let stands = |policy: &Policy| {
            recorded.policy_revision.as_deref() == Some(policy.revision())
                && !recorded.findings.iter().any(Fired::is_failure)
        };
        let before = match self.in_force.as_ref().filter(|policy| !stands(policy)) {
            Some(policy) if policy.revision() == self.candidate.revision() => after.clone(),
            Some(policy) => findings(policy, &inputs),
            None => recorded.findings.clone(),
        };
        Ok((recorded, Some(Compared { before, after })))
    }
}

fn findings(policy: &Policy, inputs: &Inputs) -> BTreeSet<Fired> {
    let judge = || verdict::fired(&policy.findings(&inputs.input, inputs.unpaid_input.as_deref()));
    // The time limit is by the wall clock, and one stall of a busy machine is no difference.
    Some(judge())
        .filter(|findings| !findings.iter().any(Fired::is_failure))
        .unwrap_or_else(judge)
}
