//! Everything that the layers of the call stack share.

use std::sync::Arc;
use std::time::Duration;

use super::StateSeal;
use crate::base::tasks::Tasks;
use crate::identity::IdentityContext;
use crate::ledger::Refusal;
use crate::ledger::audit::stopped_runs::note_stop;
use crate::model::audit::Subject;
use crate::model::payee::PayeeForms;
use crate::model::profile::Profile;
use crate::model::reason::Code;
use crate::policy::LivePolicy;
use crate::store::LedgerHandle;
use crate::upstream::attached::Asset;
use crate::upstream::catalog::Registry;

pub struct PipelineContext {
    pub ledger: Arc<LedgerHandle>,
    pub identity: Arc<IdentityContext>,
    pub registry: Arc<Registry>,
    pub policy: LivePolicy,
    pub profile: Profile,
    pub payee_forms: PayeeForms,
    pub x402_assets: Vec<Asset>,
    pub state_seal: StateSeal,
    pub hold_expiry: Duration,
    pub tasks: Tasks,
}

impl PipelineContext {
    /// Audits an outright refusal, and returns it as the caller should hear it. If `key` already
    /// names a call, that is added: "nothing was sent" must not be taken to cover that call too.
    pub async fn refuse(&self, subject: Subject, key: Option<String>, refusal: Refusal) -> Refusal {
        let (mut answer, zone) = (refusal.clone(), self.profile.time_zone.clone());
        let agent = subject.agent.clone();
        let recorded = self.ledger.transact_for_agent(move |ledger, tx, now| {
            let earlier = match (&subject.agent, &key) {
                (Some(agent), Some(key)) => ledger.call_by_key(tx, agent, key, now)?,
                _ => None,
            };
            let stopped = refusal.exhausted.as_ref().map(|_| subject.clone());
            let was_recorded = ledger.refuse(tx, subject, &refusal, now)?;
            stopped
                .iter()
                .filter(|_| was_recorded)
                .try_for_each(|subject| note_stop(tx, subject, &zone, now))?;
            // A ledger that went back cannot say that a key was never used.
            let is_free =
                key.is_some() && earlier.is_none() && !ledger.may_have_lost_keys(tx, now)?;
            Ok((earlier.map(|call| (call.id(), call.state)), is_free))
        });
        // If the store is down the refusal stands all the same, and is counted for when it returns.
        let recorded = recorded.await.inspect_err(|_| {
            self.ledger
                .tally
                .count_refusal(&answer.reasons, agent.as_ref())
        });
        let earlier;
        (earlier, answer.key_is_free) = recorded
            .ok()
            .filter(|_| answer.missing_scope.is_none())
            .unwrap_or_default();
        if let Some((id, state)) = earlier
            && !answer.has(Code::IdempotencyConflict)
        {
            answer.reasons.push(Code::KeyAlreadyUsed.because(format!(
                "This idempotency_key already belongs to call {id}, which is {state}. Ask lango_status about that call."
            )));
        }
        answer
    }
}
