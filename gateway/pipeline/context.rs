//! Everything that the layers of the call stack share, under one configuration.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::{Pipeline, StateSeal};
use crate::base::tasks::Tasks;
use crate::identity::IdentityContext;
use crate::ledger::Refusal;
use crate::ledger::audit::stopped_runs::note_stop;
use crate::model::audit::Subject;
use crate::model::caller::Identity;
use crate::model::payee::PayeeForms;
use crate::model::profile::Profile;
use crate::model::reason::{Code, Reason};
use crate::policy::LivePolicy;
use crate::store::LedgerHandle;
use crate::upstream::attached::Asset;
use crate::upstream::catalog::Registry;

pub struct PipelineContext {
    pub ledger: Arc<LedgerHandle>,
    pub identity: Arc<IdentityContext>,
    pub registry: Arc<Registry>,
    pub policy: LivePolicy,
    /// The top-level one. For anything about an agent or its call, use [`Self::profile_of`].
    pub profile: Profile,
    pub payee_forms: PayeeForms,
    pub x402_assets: Vec<Asset>,
    pub state_seal: StateSeal,
    pub hold_expiry: Duration,
    /// The most rows of one batch that are sent in a second, or are in flight at once.
    pub batch_pace: usize,
    pub tasks: Tasks,
    /// Set when a reload puts another configuration in force. See [`Self::check_in_force`].
    pub successor: OnceLock<Pipeline>,
}

impl PipelineContext {
    /// Every admission checks this in its transaction. A reload sets `successor` between two
    /// transactions, so a call is admitted either before the reload, under the old configuration
    /// alone, or not by this pipeline at all. [`Pipeline::until_in_force`] then starts it again.
    pub(super) fn check_in_force(&self) -> Result<(), Reason> {
        match self.successor.get() {
            None => Ok(()),
            Some(_) => Err(Code::LedgerUnavailable
                .because("The configuration was reloaded, and nothing was sent. Repeat the call.")),
        }
    }

    /// The profile of an agent's team, or else the top-level one.
    pub fn profile_of(&self, agent: &Identity) -> &Profile {
        let teams = self.ledger.rules.teams();
        teams.profile_of(agent).unwrap_or(&self.profile)
    }

    /// How to read a payee that was typed for this agent to pay.
    pub fn payee_forms_of(&self, agent: &Identity) -> Cow<'_, PayeeForms> {
        let home = self.profile_of(agent).country;
        if home == self.payee_forms.home && self.payee_forms.other_homes.is_empty() {
            return Cow::Borrowed(&self.payee_forms);
        }
        Cow::Owned(PayeeForms {
            home,
            other_homes: Vec::new(),
            kinds: self.payee_forms.kinds.clone(),
        })
    }

    /// Audits an outright refusal, and returns it as the caller should hear it. If `key` already
    /// names a call, that is added: "nothing was sent" must not be taken to cover that call too.
    pub async fn refuse(&self, subject: Subject, key: Option<String>, refusal: Refusal) -> Refusal {
        let (mut answer, agent) = (refusal.clone(), subject.agent.clone());
        let profile = agent.as_ref().map(|agent| self.profile_of(agent));
        let zone = profile.unwrap_or(&self.profile).time_zone.clone();
        let recorded = self.ledger.transact_for_agent(move |ledger, tx, now| {
            let earlier = match (&subject.agent, &key) {
                (Some(agent), Some(key)) => ledger.call_by_key(tx, agent, key, now)?,
                _ => None,
            };
            let stopped = refusal.exhausted.as_ref().map(|_| subject.clone());
            let was_recorded = ledger.refuse(tx, subject, key.as_deref(), &refusal, now)?;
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
