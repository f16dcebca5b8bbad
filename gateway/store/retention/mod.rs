//! Prunes what is stale and erases personal data, in steps short enough for payments to pass
//! between them.

mod statements;

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::Mutex;

pub(super) use statements::cursor_at;

use super::LedgerHandle;
use crate::base::clock::after;
use crate::base::tasks::Tasks;
use crate::ledger::retention::{Cursor, prune_counters, prune_outbox};
use crate::ledger::{Erased, Erasure, Stored, Tx, payees};
use crate::model::caller::Identity;

const EVERY: Duration = Duration::from_secs(24 * 3600);
const RETRY_AFTER: Duration = Duration::from_secs(60);
/// Pruning is not urgent, so after each step it sleeps this many times as long as the step took.
const REST_FACTOR: u32 = 20;
const JOURNAL_ATTEMPTS: u32 = 5;
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(1);

/// When the next round is due. It is locked while one runs.
pub struct Schedule {
    due_at: Arc<Mutex<Timestamp>>,
    /// `None` keeps it for good.
    keep_personal_data: Option<Duration>,
}

impl Schedule {
    pub fn new(keep_personal_data: Option<Duration>) -> Self {
        Self {
            due_at: Arc::default(),
            keep_personal_data,
        }
    }

    /// Starts a round in the background if one is due: at start, and then daily.
    pub fn tick(&self, context: &Arc<LedgerHandle>, tasks: &Tasks) {
        let (shared, now) = (context.clone(), context.clock_check.now());
        let Some(mut due_at) = self
            .due_at
            .clone()
            .try_lock_owned()
            .ok()
            .filter(|due_at| **due_at <= now)
        else {
            return;
        };
        let keep_personal_data = self.keep_personal_data;
        tasks.in_background(async move {
            let done = match keep_personal_data.and_then(|period| now.checked_sub(period).ok()) {
                Some(before) => erase(&shared, before, None).await.map(drop),
                None => prune(&shared, REST_FACTOR).await,
            };
            // The store logs its own faults.
            *due_at = after(now, if done.is_ok() { EVERY } else { RETRY_AFTER });
        });
    }
}

/// Erases the personal data of what ended before then.
pub async fn erase(
    context: &LedgerHandle,
    before: Timestamp,
    by: Option<Identity>,
) -> Stored<Erased> {
    let mut erasure = Erasure {
        before,
        by,
        erased: Erased::default(),
    };
    for table in Erasure::TABLES {
        let mut from = None;
        loop {
            let step = context.transact(move |ledger, tx, now| {
                let next = ledger.erase(tx, &mut erasure, table, from.as_ref(), now)?;
                Ok((erasure, next))
            });
            (erasure, from) = step.await?;
            if from.is_none() {
                break;
            }
        }
    }
    while context
        .transact(move |ledger, tx, now| ledger.erase_balances(tx, before, now))
        .await?
    {}
    context
        .transact(move |_, tx, now| crate::ledger::earlier_results::erase(tx, before, now))
        .await?;
    erase_payees(context, before).await?;
    while context
        .transact(move |_, tx, now| crate::ledger::statements::erase(tx, before, now))
        .await?
    {}
    // Counters are named for payees, and those of erased calls are now stale.
    prune(context, 0).await?;
    clear_journal(context).await;
    Ok(erasure.erased)
}

async fn erase_payees(context: &LedgerHandle, before: Timestamp) -> Stored<()> {
    for kind in payees::KINDS {
        let found = context.read(move |_, tx, _| payees::older_than(tx, kind, before));
        for keys in found.await?.chunks(payees::imports::PER_STEP) {
            let keys = keys.to_vec();
            let erased = context.transact(move |_, tx, _| payees::erase(tx, kind, &keys, before));
            erased.await?;
        }
    }
    Ok(())
}

async fn prune(context: &LedgerHandle, rest_factor: u32) -> Stored<()> {
    type Phase = fn(&mut dyn Tx, Option<&Cursor>, Timestamp) -> Stored<Option<Cursor>>;
    for step in [prune_counters as Phase, prune_outbox] {
        let (mut from, mut began) = (None, Instant::now());
        while let Some(next) = context
            .transact(move |_, tx, now| step(tx, from.as_ref(), now))
            .await?
        {
            tokio::time::sleep(began.elapsed() * rest_factor).await;
            (from, began) = (Some(next), Instant::now());
        }
    }
    Ok(())
}

async fn clear_journal(context: &LedgerHandle) {
    for _ in 0..JOURNAL_ATTEMPTS {
        let location = context.store_location.clone();
        if let Ok(Ok(true)) = tokio::task::spawn_blocking(move || location.clear_journal()).await {
            return;
        }
        tokio::time::sleep(BETWEEN_ATTEMPTS).await;
    }
    tracing::warn!(
        "the store is in use by a reader, so its journal holds erased data until the next erasure or stop"
    );
}
