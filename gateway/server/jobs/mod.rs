//! What time alone sets off: expiry, reconciliation, notifications, sending queued calls, retention, and audit checkpoints.

pub mod notify;
pub mod policy_reload;
pub mod reconciler;

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::App;
use crate::base::source::SourceError;
use crate::evidence::audit::Checkpoint;
use crate::evidence::oscal;
use crate::ledger::{Call, CallFilter, Stored};
use crate::model::reason::Reason;
use crate::model::state::State;
use crate::store::disk::Space;
use crate::store::keys::{AUDIT_KEY_FILE, CHECKPOINT_FILE, SigningKey};
use crate::store::{retention, rollback_detection, spool};
use crate::upstream::connection::Circuit;

const SWEEP_EVERY: Duration = Duration::from_secs(1);
const SWEEPS_PER_CHECKPOINT: u32 = 5;
const QUEUE_PAGE: u32 = 256;
/// A recovering upstream is not met with its whole backlog at once.
const MAX_RESUMING: usize = 32;

pub struct Housekeeper {
    app: Arc<App>,
    audit_key: SigningKey,
    retention: retention::Schedule,
    channels: Vec<Arc<notify::Channel>>,
    /// The causes of the node's faults at the last sweep, so that each is logged once.
    faults: Mutex<Vec<&'static str>>,
}

impl Housekeeper {
    pub fn new(
        app: Arc<App>,
        retention: retention::Schedule,
        channels: Vec<Arc<notify::Channel>>,
    ) -> anyhow::Result<Self> {
        let audit_key = SigningKey::open(&app.ledger.data_dir, AUDIT_KEY_FILE)?;
        // The start may have encrypted secrets, which SQLite's file holds in the clear until its next checkpoint.
        app.ledger.store_location.clear_journal()?;
        Ok(Self {
            app,
            audit_key,
            retention,
            channels,
            faults: Mutex::default(),
        })
    }

    pub async fn run_until_stopped(&self) {
        let stopping = &self.app.tasks.stopping;
        let mut last_complaint = None;
        for round in 0_u32.. {
            // The store logs its own faults, and the next round tries again.
            let _ = self.sweep().await;
            if round.is_multiple_of(SWEEPS_PER_CHECKPOINT) {
                self.record_tally(self.app.ledger.clock_check.now());
                let complaint = self.sign_log().await.err().map(|error| error.to_string());
                if let Some(complaint) = complaint.as_ref().filter(|_| complaint != last_complaint)
                {
                    tracing::error!("no audit checkpoint was made: {complaint}");
                }
                last_complaint = complaint;
            }
            if stopping
                .run_until_cancelled(tokio::time::sleep(SWEEP_EVERY))
                .await
                .is_none()
            {
                return;
            }
        }
    }

    /// Expires what is due, follows what was sent, and starts sending the approved calls whose upstream is back.
    pub async fn sweep(&self) -> Stored<()> {
        let context = &self.app;
        policy_reload::round(context);
        self.watch_node().await?;
        while context
            .ledger
            .transact(|ledger, tx, now| ledger.sweep(tx, now))
            .await?
        {}
        let tidied = context.ledger.transact(|ledger, tx, now| {
            tx.delete_expired_documents(now)?;
            ledger.audit_counts(tx, now)
        });
        tidied.await?;
        self.retention.tick(&context.ledger, &context.tasks);
        reconciler::round(context).await?;
        notify::round(context, &self.channels).await?;
        oscal::write_due(&context.ledger, &context.tasks).await?;

        if context.ledger.clock_check.check().is_err() || context.ledger.disk.check().is_err() {
            return Ok(());
        }
        let mut probed = Vec::new();
        let mut filter = CallFilter {
            state: Some(State::Queued),
            limit: Some(QUEUE_PAGE),
            ..CallFilter::default()
        };
        loop {
            let page_filter = filter.clone();
            let (page, freezes) = context
                .ledger
                .store
                .transact(move |tx| Ok((tx.calls(&page_filter)?, tx.freezes()?)))
                .await?;
            let Some(last) = page.last() else {
                return Ok(());
            };
            filter.before = Some(last.id());
            for call in page.into_iter().filter(Call::is_ready_to_send) {
                if self.app.calls.resuming() >= MAX_RESUMING
                    || context.tasks.stopping.is_cancelled()
                {
                    return Ok(());
                }
                // A call whose upstream is no longer configured goes through the stack to be blocked.
                let upstream = &call.intent.upstream;
                let circuit = context
                    .pipeline
                    .registry
                    .upstreams()
                    .get(upstream)
                    .map_or(Circuit::Closed, |it| it.circuit());
                let withheld =
                    context
                        .pipeline
                        .registry
                        .catalog()
                        .withheld()
                        .iter()
                        .any(|withheld| {
                            (&withheld.upstream, &withheld.tool) == (upstream, &call.intent.tool)
                        });
                let is_frozen = freezes
                    .iter()
                    .any(|freeze| freeze.target.stops(call.intent.agent(), upstream));
                if circuit == Circuit::Open || withheld || is_frozen || probed.contains(upstream) {
                    continue;
                }
                if circuit == Circuit::Probing {
                    probed.push(upstream.clone());
                }
                drop(self.app.calls.resume(call));
            }
        }
    }

    /// Looks at the disk and the clock, and tells people what is wrong with either.
    async fn watch_node(&self) -> Stored<()> {
        let context = &self.app;
        // First, since the store may be failing for want of the space that this frees.
        context.ledger.disk.measure();
        let refreshed = context
            .ledger
            .clock_check
            .refresh_from(&context.ledger.store)
            .await;
        let disk_cause = if context.ledger.disk.space() == Space::Full {
            "disk_full"
        } else {
            "disk_filling"
        };
        let disk = context
            .ledger
            .disk
            .warning()
            .map(|message| (disk_cause, message));
        let clock = context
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
            context
                .ledger
                .transact(move |ledger, tx, now| ledger.notify_of_node(tx, cause, message, now))
                .await?;
        }
        Ok(())
    }

    fn last_checkpoint(&self) -> Result<Option<Checkpoint>, SourceError> {
        let path = self.app.ledger.data_dir.join(CHECKPOINT_FILE);
        path.exists()
            .then(|| Checkpoint::read(&path, self.audit_key.public_key()))
            .transpose()
    }

    /// Writes out the whole tally, and signs the end of the audit log.
    pub async fn checkpoint(&self) -> anyhow::Result<()> {
        let context = &self.app;
        self.record_tally(Timestamp::MAX);
        context
            .ledger
            .clock_check
            .refresh_from(&context.ledger.store)
            .await?;
        self.sign_log().await
    }

    fn record_tally(&self, due_by: Timestamp) {
        let context = &self.app;
        let counts = context
            .ledger
            .tally
            .drain(due_by, context.ledger.clock_check.now());
        if !counts.is_empty()
            && context.ledger.store.is_down()
            && spool::keep(&context.ledger.data_dir, &counts).is_ok()
        {
            return;
        }
        counts
            .into_iter()
            .for_each(|event| context.ledger.store.audit_later(event));
    }

    async fn sign_log(&self) -> anyhow::Result<()> {
        let context = &self.app;
        if !context.ledger.store.is_down()
            && let Err(error) = spool::record(&context.ledger.data_dir, &context.ledger.store).await
        {
            tracing::error!(
                "the counts of what was refused during an outage are not yet in the log: {error}"
            );
        }
        rollback_detection::remember(
            &context.ledger.store,
            context.ledger.data_dir.clone(),
            context.ledger.clock_check.now(),
        )
        .await?;
        let previous = self.last_checkpoint();
        let signed_seq = previous
            .as_ref()
            .ok()
            .and_then(Option::as_ref)
            .map_or(0, |previous| previous.seq);
        let (head, hash_then) = context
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
        let (checkpoint, data_dir) = (
            Checkpoint::sign(head, context.ledger.clock.now(), &self.audit_key),
            context.ledger.data_dir.clone(),
        );
        Ok(tokio::task::spawn_blocking(move || checkpoint.save_in(&data_dir)).await??)
    }
}
