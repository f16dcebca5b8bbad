//! Periodic background jobs: hold expiry, reconciliation, notifications, resuming queued calls,
//! retention and audit checkpoints.

mod backlog;
pub mod callback_recovery;
mod escrows;
pub mod notify;
mod overdue;
pub mod policy_reload;
mod queued;
pub mod reconciler;
pub mod shadow;

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use backlog::Backlog;

use super::reload::Reloader;
use super::{App, nodes};
use crate::base::current::Current;
use crate::base::source::SourceError;
use crate::evidence::audit::Checkpoint;
use crate::evidence::oscal;
use crate::ledger::Stored;
use crate::model::reason::Reason;
use crate::store::disk::Space;
use crate::store::keys::{AUDIT_KEY_FILE, CHECKPOINT_FILE, SigningKey};
use crate::store::{retention, rollback_detection, spool};

const SWEEP_EVERY: Duration = Duration::from_secs(1);
const SWEEPS_PER_CHECKPOINT: u32 = 5;

pub struct Housekeeper {
    app: Current<App>,
    reloader: Arc<Reloader>,
    heartbeat: nodes::Heartbeat,
    audit_key: SigningKey,
    retention: retention::Schedule,
    overdue: overdue::Schedule,
    status_checks: Backlog,
    queued_calls: Backlog,
    /// The causes of the node's faults at the last sweep, so that each is logged once.
    faults: Mutex<Vec<&'static str>>,
}

impl Housekeeper {
    pub fn new(
        app: Current<App>,
        reloader: Arc<Reloader>,
        retention: retention::Schedule,
        notify_pending_after: Duration,
    ) -> anyhow::Result<Self> {
        let ledger = app.get().ledger.clone();
        let audit_key = SigningKey::open(&ledger.data_dir, AUDIT_KEY_FILE)?;
        // Startup may have encrypted existing secrets. Their plaintext stays in SQLite's file until
        // the next WAL checkpoint, so force one.
        ledger.store_location.clear_journal()?;
        Ok(Self {
            app,
            reloader,
            heartbeat: nodes::Heartbeat::default(),
            audit_key,
            retention,
            overdue: overdue::Schedule::new(notify_pending_after),
            status_checks: Backlog::default(),
            queued_calls: Backlog::default(),
            faults: Mutex::default(),
        })
    }

    pub async fn run_until_stopped(&self) {
        let stopping = self.app.get().tasks.stopping.clone();
        callback_recovery::start(&self.app.get());
        let mut last_error = None;
        for round in 0_u32.. {
            // The store logs its errors, and the next round retries.
            let _ = self.sweep().await;
            if round.is_multiple_of(SWEEPS_PER_CHECKPOINT) {
                self.record_tally(self.app.get().ledger.clock_check.now());
                let failure = self.sign_log().await.err().map(|error| error.to_string());
                if let Some(failure) = failure.as_ref().filter(|_| failure != last_error) {
                    tracing::error!("no audit checkpoint was made: {failure}");
                }
                last_error = failure;
            }
            if stopping
                .run_until_cancelled(self.between_sweeps())
                .await
                .is_none()
            {
                return;
            }
        }
    }

    /// Keeps a fast upstream supplied with status checks until the next sweep.
    async fn between_sweeps(&self) {
        let next_sweep = Instant::now() + SWEEP_EVERY;
        while Instant::now() < next_sweep
            && (timeout_at(next_sweep, self.status_checks.has_room_again()).await).is_ok()
        {
            // The store logs its errors, and the next sweep retries.
            let _ = reconciler::start_checks(&self.app.get(), &self.status_checks).await;
        }
    }

    /// Runs each periodic job once.
    pub async fn sweep(&self) -> Stored<()> {
        let app = &self.app.get();
        self.reloader.round();
        shadow::round(app);
        self.check_node_health().await?;
        self.heartbeat.tick(app).await?;
        while app
            .ledger
            .transact(|ledger, tx, now| ledger.sweep(tx, now))
            .await?
        {}
        let cleanup = app.ledger.transact(|ledger, tx, now| {
            tx.delete_expired_documents(now)?;
            ledger.audit_counts(tx, now)
        });
        cleanup.await?;
        self.retention.tick(&app.ledger, &app.tasks);
        reconciler::round(app, &self.status_checks).await?;
        if !app.channels.is_empty() {
            self.overdue.tick(&app.ledger).await?;
        }
        // A checkpoint file that cannot be read is logged when the next one is signed.
        let latest = || self.last_checkpoint().ok().flatten();
        notify::checkpoints::round(
            &app.ledger,
            &app.channels,
            self.audit_key.public_key(),
            latest,
        )
        .await?;
        notify::round(app, &app.channels).await?;
        oscal::write_due(&app.ledger, &app.tasks).await?;
        queued::round(app, &self.queued_calls).await
    }

    /// Checks free disk space and clock skew, and logs and notifies any fault.
    async fn check_node_health(&self) -> Stored<()> {
        let app = &self.app.get();
        // Measure the disk first: this can delete the reserve file, and the store may need that
        // space.
        app.ledger.disk.measure();
        let refreshed = app.ledger.clock_check.refresh_from(&app.ledger.store).await;
        let disk_cause = if app.ledger.disk.space() == Space::Full {
            "disk_full"
        } else {
            "disk_filling"
        };
        let disk = app
            .ledger
            .disk
            .warning()
            .map(|message| (disk_cause, message));
        let clock = app
            .ledger
            .clock_check
            .check()
            .err()
            .map(|fault| ("clock_wrong", Reason::from(fault).message));
        let faults: Vec<_> = disk.into_iter().chain(clock).collect();
        let known = std::mem::replace(
            &mut *self.faults.lock(),
            faults.iter().map(|(cause, _)| *cause).collect(),
        );
        for (_, message) in faults.iter().filter(|(cause, _)| !known.contains(cause)) {
            tracing::error!("{message}");
        }
        refreshed?;
        for (cause, message) in faults {
            app.ledger
                .transact(move |ledger, tx, now| ledger.notify_of_node(tx, cause, message, now))
                .await?;
        }
        Ok(())
    }

    fn last_checkpoint(&self) -> Result<Option<Checkpoint>, SourceError> {
        let path = self.app.get().ledger.data_dir.join(CHECKPOINT_FILE);
        path.exists()
            .then(|| Checkpoint::read(&path, self.audit_key.public_key()))
            .transpose()
    }

    /// Flushes all refusal counts to the audit log, and signs a checkpoint of its head.
    pub async fn checkpoint(&self) -> anyhow::Result<()> {
        let app = &self.app.get();
        self.record_tally(Timestamp::MAX);
        app.ledger
            .clock_check
            .refresh_from(&app.ledger.store)
            .await?;
        self.sign_log().await
    }

    fn record_tally(&self, due_by: Timestamp) {
        let app = &self.app.get();
        let counts = app.ledger.tally.drain(due_by, app.ledger.clock_check.now());
        if !counts.is_empty() && app.ledger.store.is_down() {
            match spool::keep(&app.ledger.data_dir, &counts) {
                Ok(()) => return,
                Err(error) => tracing::warn!(%error, "cannot spool refusal counts to disk"),
            }
        }
        for event in counts {
            app.ledger.store.audit_later(event);
        }
    }

    async fn sign_log(&self) -> anyhow::Result<()> {
        let app = &self.app.get();
        if !app.ledger.store.is_down()
            && let Err(error) = spool::record(&app.ledger.data_dir, &app.ledger.store).await
        {
            tracing::error!(
                "the counts of what was refused during an outage are not yet in the log: {error}"
            );
        }
        rollback_detection::remember(
            &app.ledger.store,
            app.ledger.data_dir.clone(),
            app.ledger.clock_check.now(),
        )
        .await?;
        let previous = self.last_checkpoint();
        let signed_seq = previous
            .as_ref()
            .ok()
            .and_then(Option::as_ref)
            .map_or(0, |previous| previous.seq);
        let (head, hash_then) = app
            .ledger
            .store
            .transact(move |tx| Ok((tx.audit_head()?, tx.audit_hash(signed_seq)?)))
            .await?;
        if let Some(previous) = previous? {
            // Replacing this checkpoint would destroy the proof that the log was tampered with.
            let intact = hash_then.unwrap_or_default() == previous.hash;
            ensure!(
                intact,
                "the log no longer matches {CHECKPOINT_FILE}; run `lango audit verify`"
            );
            if previous.seq == head.seq {
                return Ok(());
            }
        }
        let checkpoint = Checkpoint::sign(head, app.ledger.clock.now(), &self.audit_key);
        let data_dir = app.ledger.data_dir.clone();
        Ok(tokio::task::spawn_blocking(move || checkpoint.save_in(&data_dir)).await??)
    }
}
