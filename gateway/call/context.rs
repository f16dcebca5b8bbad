//! Everything that the layers of the call stack share.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use url::Url;

use super::StateSeal;
use crate::access::AgentCache;
use crate::audit::{Subject, Tally};
use crate::auth::{ProofRules, Verifier};
use crate::callback::Routes;
use crate::catalog::Registry;
use crate::clock::Clock;
use crate::clock_check::ClockCheck;
use crate::disk::Disk;
use crate::ledger::{Ledger, Refusal, Stored, Tx};
use crate::notify::Channel;
use crate::payee::PayeeForms;
use crate::people::oidc::Provider;
use crate::policy::LivePolicy;
use crate::profile::Profile;
use crate::reason::Code;
use crate::store::{Location, Store};
use crate::store_key::StoreKey;
use crate::x402::Asset;

pub struct Context {
    pub clock: Clock,
    pub clock_check: Arc<ClockCheck>,
    pub profile: Profile,
    pub payee_forms: PayeeForms,
    pub policy: LivePolicy,
    pub callbacks: Routes,
    pub channels: Vec<Arc<Channel>>,
    pub x402_assets: Vec<Asset>,
    pub public_url: Url,
    pub verifier: Verifier,
    pub agent_cache: AgentCache,
    pub providers: Vec<Provider>,
    pub proof_rules: ProofRules,
    pub registry: Arc<Registry>,
    pub ledger: Arc<Ledger>,
    pub store: Store,
    pub store_location: Location,
    pub store_key: Arc<StoreKey>,
    pub data_dir: PathBuf,
    pub disk: Disk,
    pub tally: Tally,
    pub state_seal: StateSeal,
    pub hold_expiry: Duration,
    /// `None` keeps it for good.
    pub keep_personal_data: Option<Duration>,
    /// Calls in flight. Shutdown waits for them.
    pub tasks: TaskTracker,
    /// Cancelled when shutdown begins.
    pub stopping: CancellationToken,
}

impl Context {
    /// The address of one of the gateway's own paths, as others know it.
    pub fn link(&self, path: &str) -> String {
        self.public_url.origin().ascii_serialization() + path
    }

    /// Runs ledger work in a transaction. The time is read once the work's turn has come, so
    /// that nothing expires while it queues.
    pub async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Ledger, &mut dyn Tx, Timestamp) -> Stored<T> + Send + 'static,
    ) -> Stored<T> {
        let (ledger, clock) = (self.ledger.clone(), self.clock_check.clone());
        self.store.transact(move |tx| work(&ledger, tx, clock.now())).await
    }

    /// The same, but whatever the work wrote is undone.
    pub async fn rehearse<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Ledger, &mut dyn Tx, Timestamp) -> Stored<T> + Send + 'static,
    ) -> Stored<T> {
        let (ledger, now) = (self.ledger.clone(), self.clock_check.now());
        self.store.rehearse(move |tx| work(&ledger, tx, now)).await
    }

    /// Runs work that the ledger will hand out again, so shutdown may drop it.
    pub fn in_background(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(work));
    }

    /// Audits an outright refusal, and returns it as the caller should hear it. If `key` already
    /// names a call, that is added: "nothing was sent" must not be taken to cover that call too.
    pub async fn refuse(&self, subject: Subject, key: Option<String>, refusal: Refusal) -> Refusal {
        let (mut told, zone) = (refusal.clone(), self.profile.time_zone.clone());
        let agent = subject.agent.clone();
        let recorded = self.transact(move |ledger, tx, now| {
            let earlier = match (&subject.agent, &key) {
                (Some(agent), Some(key)) => ledger.call_by_key(tx, agent, key, now)?,
                _ => None,
            };
            let stopped = refusal.exhausted.as_ref().map(|_| subject.clone());
            let was_recorded = ledger.refuse(tx, subject, &refusal, now)?;
            stopped.iter().filter(|_| was_recorded).try_for_each(|it| crate::oscal::note_stop(tx, it, &zone, now))?;
            // A ledger that went back cannot say that a key was never used.
            let is_free = key.is_some() && earlier.is_none() && !ledger.may_have_lost_keys(tx, now)?;
            Ok((earlier.map(|call| (call.id(), call.state)), is_free))
        });
        // If the store is down the refusal stands all the same, and is counted for when it returns.
        let recorded = recorded.await.inspect_err(|_| self.tally.count_refusal(&told.reasons, agent.as_ref()));
        let earlier;
        (earlier, told.key_is_free) = recorded.ok().filter(|_| told.missing_scope.is_none()).unwrap_or_default();
        if let Some((id, state)) = earlier
            && !told.has(Code::IdempotencyConflict)
        {
            told.reasons.push(Code::KeyAlreadyUsed.because(format!(
                "This idempotency_key already belongs to call {id}, which is {state}. Ask lango_status about that call."
            )));
        }
        told
    }
}
