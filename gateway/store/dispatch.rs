//! The two commits around a send: the admission before it, and the outcome after it.
//!
//! Either can be reported as failed and have taken effect all the same. [`CommitToken`] explains
//! how that is told apart. This module decides what follows:
//!
//! - After a failed admission nothing is sent. If the admission did commit, the ledger now shows a
//!   dispatched call, and only this node knows that it never left. The node records that as soon as
//!   the store answers, which spares a person from settling it.
//! - After a failed outcome the money may have moved, so the write is retried until it is stored.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use jiff::Timestamp;
use tokio::sync::oneshot;
use uuid::Uuid;

use super::{Lane, LedgerHandle, SHUTDOWN_TIMEOUT};
use crate::base::tasks::Tasks;
use crate::ledger::{Admission, Call, CommitToken, Ledger, Outcome, Refusal, Stored, Tx};
use crate::model::reason::Code;

const RETRY_EVERY: Duration = Duration::from_millis(500);

/// Permission to send one side effect. Only a committed admission makes one, and sending consumes
/// it.
pub struct SendPermit {
    lease_ends_at: Timestamp,
}

impl SendPermit {
    /// Whether a request that is sent at `now` would time out within the lease. Past the lease,
    /// another node may mark the call unknown, and a person may settle it as failed.
    pub fn covers(&self, now: Timestamp, timeout: Duration) -> bool {
        now.checked_add(timeout)
            .is_ok_and(|ends_at| ends_at <= self.lease_ends_at)
    }
}

pub enum CommittedAdmission {
    Send(SendPermit, Box<Call>),
    /// The call is held, or was made before.
    Answer {
        call: Box<Call>,
        replayed: bool,
    },
    Refuse(Refusal),
}

pub struct RecordedOutcome {
    /// The call as it now stands. `None` if the first attempt to store its outcome failed.
    pub call: Option<Call>,
    /// Completes when the outcome is stored, or is given up at shutdown.
    pub stored: BoxFuture<'static, ()>,
}

impl LedgerHandle {
    pub async fn admit(
        self: &Arc<Self>,
        tasks: &Tasks,
        reads: impl Fn(&Ledger, &mut dyn Tx, Timestamp) -> Stored<()> + Send + 'static,
        admission: impl FnOnce(&Ledger, &mut dyn Tx, Timestamp) -> Stored<Admission> + Send + 'static,
    ) -> Stored<CommittedAdmission> {
        let (note_dispatch, mut dispatched) = oneshot::channel();
        let committed = self.transact_prefetching(Lane::Agents, reads, move |ledger, tx, now| {
            let admission = admission(ledger, tx, now)?;
            if let Admission::Dispatched(call) = &admission {
                let token = CommitToken::default();
                token.capture(tx)?;
                let _ = note_dispatch.send((token, call.id()));
            }
            Ok(admission)
        });
        let admission = committed.await.inspect_err(|_| {
            if let Ok((token, id)) = dispatched.try_recv() {
                tasks.spawn(
                    self.clone()
                        .record_unsent_if_admitted(tasks.clone(), token, id),
                );
            }
        })?;
        Ok(match admission {
            Admission::Dispatched(call) => {
                let permit = SendPermit {
                    lease_ends_at: call.lease_ends_at.unwrap_or_default(),
                };
                CommittedAdmission::Send(permit, Box::new(call))
            }
            Admission::Held(call) => CommittedAdmission::Answer {
                call: Box::new(call),
                replayed: false,
            },
            Admission::Replay(call) => CommittedAdmission::Answer {
                call: Box::new(call),
                replayed: true,
            },
            Admission::Refused(refusal) => CommittedAdmission::Refuse(refusal),
        })
    }

    /// Tries once to store the outcome of `sent`, and if that fails, goes on trying in the
    /// background.
    pub async fn record(
        self: &Arc<Self>,
        tasks: &Tasks,
        sent: &Call,
        outcome: Outcome,
    ) -> RecordedOutcome {
        let token = CommitToken::default();
        match self.record_once(&token, sent.id(), outcome.clone()).await {
            Ok(call) => RecordedOutcome {
                call,
                stored: ready(()).boxed(),
            },
            Err(error) => {
                tracing::warn!(call = %sent.id(), state = %outcome.state(), "an outcome is not stored yet: {error}");
                let (ledger, own_tasks, sent) = (self.clone(), tasks.clone(), sent.clone());
                let retrying = tasks.spawn(async move {
                    ledger
                        .retry_record(&own_tasks, &token, &sent, outcome)
                        .await
                });
                RecordedOutcome {
                    call: None,
                    stored: retrying.map(drop).boxed(),
                }
            }
        }
    }

    pub async fn record_until_stored(&self, tasks: &Tasks, sent: &Call, outcome: Outcome) {
        self.retry_record(tasks, &CommitToken::default(), sent, outcome)
            .await;
    }

    /// The store that answers in the end may be an earlier copy, which lacks the call.
    async fn retry_record(
        &self,
        tasks: &Tasks,
        token: &CommitToken,
        sent: &Call,
        outcome: Outcome,
    ) {
        let stored = retry(tasks, || {
            let (token, sent, outcome) = (token.clone(), sent.clone(), outcome.clone());
            self.transact(move |ledger, tx, now| {
                ledger.reinstate(tx, &sent, now)?;
                ledger.record_once(tx, &token, sent.id(), outcome, now)
            })
        });
        if stored.await.is_none() {
            tracing::error!(
                "stopping without recording that call {} is {}",
                sent.id(),
                outcome.state()
            );
        }
    }

    async fn record_unsent_if_admitted(
        self: Arc<Self>,
        tasks: Tasks,
        admission: CommitToken,
        id: Uuid,
    ) {
        let was_admitted = retry(&tasks, || {
            let admission = admission.clone();
            self.store.transact(move |tx| admission.was_committed(tx))
        });
        if was_admitted.await == Some(true) {
            tracing::warn!(call = %id, "an admission committed without an acknowledgement; the call was not sent");
            let unsent = Code::LedgerUnavailable
                .because("The gateway lost its ledger, and did not send this call.");
            let token = CommitToken::default();
            retry(&tasks, || {
                self.record_once(&token, id, Outcome::NotSent(unsent.clone()))
            })
            .await;
        }
    }

    async fn record_once(
        &self,
        token: &CommitToken,
        id: Uuid,
        outcome: Outcome,
    ) -> Stored<Option<Call>> {
        let token = token.clone();
        self.transact_prefetching(
            Lane::Others,
            move |ledger, tx, _| ledger.read_for_change(tx, id),
            move |ledger, tx, now| ledger.record_once(tx, &token, id, outcome, now),
        )
        .await
    }
}

/// Tries until it works. Once the gateway is stopping, it gives up after a while.
async fn retry<T, Attempt: Future<Output = Stored<T>>>(
    tasks: &Tasks,
    attempt: impl Fn() -> Attempt,
) -> Option<T> {
    let mut gives_up_at = None;
    loop {
        if let Ok(value) = attempt().await {
            return Some(value);
        }
        if tasks.stopping.is_cancelled()
            && *gives_up_at.get_or_insert(Instant::now() + SHUTDOWN_TIMEOUT) <= Instant::now()
        {
            return None;
        }
        tokio::time::sleep(RETRY_EVERY).await;
    }
}
