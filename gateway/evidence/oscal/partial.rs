//! Writes a partial evidence pack when a budget first stops a run.
//!
//! The refusal's transaction records that a pack is due, and a background job writes it from the
//! run's newest records. An agent can create any number of runs, so every step is bounded.

use std::sync::Arc;
use std::time::Duration;

use super::assessor::Assessor;
use super::history::Coverage;
use super::{Pack, Scope, folder};
use crate::base::clock::after;
use crate::base::tasks::Tasks;
use crate::ledger::Stored;
use crate::ledger::audit::stopped_runs::{DUE, Stop};
use crate::store::LedgerHandle;

const RUNS_PER_ROUND: usize = 4;
const DUE_PAGE: u32 = 64;
const MAX_RUN_RECORDS: u32 = 5000;
/// Calls without a run id are not indexed, so this many of the newest records are scanned.
const MAX_SEARCHED_RECORDS: usize = 1000;
/// These records come with their personal parts, which can be large.
const SEARCH_PAGE: u32 = 20;
const RETRY_AFTER: Duration = Duration::from_secs(300);

/// Starts writing the packs that are due. Each is first rescheduled by `RETRY_AFTER`, so a failure
/// or crash leads to a retry.
pub async fn write_due(ledger: &Arc<LedgerHandle>, tasks: &Tasks) -> Stored<()> {
    let claimed = ledger.transact(|_, tx, now| {
        let stops = tx
            .documents(DUE, DUE_PAGE)?
            .into_iter()
            .filter_map(|json| serde_json::from_str::<Stop>(&json).ok());
        let due: Vec<_> = stops
            .filter(|stop| stop.due_at <= now)
            .take(RUNS_PER_ROUND)
            .collect();
        due.iter().try_for_each(|stop| {
            Stop {
                due_at: after(now, RETRY_AFTER),
                ..stop.clone()
            }
            .keep_due(tx)
        })?;
        Ok(due)
    });
    for stop in claimed.await? {
        let shared = ledger.clone();
        tasks.spawn(async move {
            if let Err(error) = write(&shared, stop).await {
                tracing::error!(%error, retry_after = ?RETRY_AFTER, "failed to write a stopped run's evidence");
            }
        });
    }
    Ok(())
}

async fn write(ledger: &LedgerHandle, stop: Stop) -> anyhow::Result<()> {
    let name = stop.name();
    let agent = stop.agent.clone();
    let (scope, newest_first) = match stop.run.clone() {
        Some(run) => {
            let name = name.clone();
            let records = ledger
                .store
                .read(move |tx| tx.audit_of_run(&name, MAX_RUN_RECORDS))
                .await?;
            (
                Scope::Run {
                    run,
                    agent: Some(agent),
                },
                records,
            )
        }
        None => (
            Scope::Unnamed {
                agent,
                since: stop.day_starts_at,
            },
            newest_through(ledger, stop.seq).await?,
        ),
    };
    let runs = ledger.data_dir.join("runs");
    let now = ledger.clock.now();
    let writing = tokio::task::spawn_blocking(move || {
        let mut assessor = Assessor::new(scope, Coverage::Excerpt);
        newest_first
            .iter()
            .rev()
            .for_each(|(seq, body)| assessor.examine(*seq, body, None));
        anyhow::Ok(folder::save(
            &runs,
            &stop,
            &Pack::of(&assessor.conclude(None, now)?),
        )?)
    });
    writing.await??;
    Ok(ledger
        .store
        .transact(move |tx| tx.delete_document(DUE, &name))
        .await?)
}

async fn newest_through(ledger: &LedgerHandle, last: i64) -> Stored<Vec<(i64, String)>> {
    let mut records: Vec<(i64, String)> = Vec::new();
    while records.len() < MAX_SEARCHED_RECORDS {
        let before = records.last().map_or(last + 1, |(seq, _)| *seq);
        let page = ledger
            .store
            .read(move |tx| tx.audit_before(before, SEARCH_PAGE))
            .await?;
        if page.is_empty() {
            break;
        }
        records.extend(
            page.into_iter()
                .map(|record| (record.seq, record.body.get().to_owned())),
        );
    }
    Ok(records)
}
