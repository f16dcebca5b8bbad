//! The one transaction that lets a call in: as held, deferred or dispatched, or not at all.

pub mod coverage;
pub mod duplicates;
pub mod facts;
pub mod listed;
pub mod lost_keys;
pub mod periods;
pub mod totals;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use uuid::Uuid;

use self::duplicates::Twin;
use super::earlier_results;
use super::payees::names;
use super::search::references;
use super::{
    Call, DeferralPlan, Facts, Hold, Intent, Ledger, Lookup, SecretArguments, StoreError, Stored,
    Tx,
};
use crate::base::clock::after;
use crate::model::audit::{self, Event, Evidence, Subject};
use crate::model::budget::{Entry, Exhausted};
use crate::model::freeze::Freeze;
use crate::model::provider_details::ProviderDetails;
use crate::model::quorum::Quorum;
use crate::model::reason::{Code, Reason, ledger_unavailable};
use crate::model::state::State;

const MAX_REFUSED_KEY_BYTES: usize = 255;

/// On whose authority a side effect goes ahead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Clearance {
    Mandate(Uuid),
    /// A policy rule waived approval.
    Waived,
    People {
        quorum: Quorum,
        hold_for: Duration,
    },
}

/// What the layers before admission worked out.
#[derive(Clone, Debug)]
pub struct Plan {
    pub clearance: Clearance,
    pub reasons: Vec<Reason>,
    pub evidence: Evidence,
    pub lease: Duration,
    /// It applies once the call has its clearance.
    pub deferral: Option<DeferralPlan>,
}

/// A call that goes no further.
#[derive(Clone, Debug, Default)]
pub struct Refusal {
    pub reasons: Vec<Reason>,
    /// Set when the caller should hear HTTP 402.
    pub exhausted: Option<Box<Exhausted>>,
    /// Set when the caller should hear HTTP 403.
    pub missing_scope: Option<String>,
    pub evidence: Option<Box<Evidence>>,
    /// The ledger has no call under this one's key, so no earlier attempt moved money either.
    pub key_is_free: bool,
    /// The cause will pass: a freeze, or for a row, that its batch is held again. So an approved call
    /// waits and is not blocked.
    pub is_temporary: bool,
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        Self {
            reasons: vec![reason],
            ..Self::default()
        }
    }
}

impl From<StoreError> for Refusal {
    fn from(_: StoreError) -> Self {
        ledger_unavailable().into()
    }
}

impl From<Exhausted> for Refusal {
    fn from(exhausted: Exhausted) -> Self {
        let Exhausted {
            budget,
            limit,
            remaining,
            ..
        } = &exhausted;
        let run = if exhausted.run_cut_off {
            " This run is cut off: only its free reads go on."
        } else {
            ""
        };
        let until = exhausted
            .resets_at
            .map_or("It does not reset.".to_owned(), |at| {
                format!("It resets at {at}.")
            });
        let message = format!(
            "Budget {budget} cannot cover this call: {remaining} of {limit} is left.{run} {until}"
        );
        Self {
            exhausted: Some(Box::new(exhausted)),
            ..Code::BudgetExhausted.because(message).into()
        }
    }
}

impl From<Freeze> for Refusal {
    fn from(Freeze { target, .. }: Freeze) -> Self {
        let message = format!(
            "There is a freeze on {target}. Nothing that may move money goes until it is lifted."
        );
        Self {
            is_temporary: true,
            ..Code::Frozen.because(message).into()
        }
    }
}

/// The freeze that stops a call, if there is one.
pub fn freeze_on(tx: &mut dyn Tx, intent: &Intent) -> Stored<Option<Freeze>> {
    Ok(tx
        .freezes()?
        .into_iter()
        .find(|freeze| freeze.target.stops(intent.agent(), &intent.upstream)))
}

impl Refusal {
    pub fn has(&self, code: Code) -> bool {
        self.reasons.iter().any(|reason| reason.is(code))
    }

    pub fn on(self, evidence: &Evidence) -> Self {
        Self {
            evidence: Some(Box::new(evidence.clone())),
            ..self
        }
    }

    pub fn conflict_with(earlier: &Call) -> Self {
        let (id, state) = (earlier.id(), earlier.state);
        if earlier.is_erased() {
            let message = format!(
                "This idempotency_key was used by call {id} ({state}), whose details are erased."
            );
            return Code::IdempotencyConflict.because(message).into();
        }
        let advice = match earlier.state.keeps_money() || earlier.answer_awaited_until.is_some() {
            true => {
                "That call has paid, or still may. Ask lango_status about it, and do not make the same payment again."
            }
            false => "Repeat that call exactly, or use a new key for a new one.",
        };
        let cause = format!(
            "This idempotency_key belongs to call {id} ({state}), which had another tool or other arguments."
        );
        Code::IdempotencyConflict
            .because(format!("{cause} {advice}"))
            .into()
    }
}

pub enum Admission {
    /// Reserved and recorded. The holder of this must send the call and record its outcome.
    Dispatched(Call),
    /// It waits: for people, or for the end of a deferral.
    Held(Call),
    Replay(Call),
    Refused(Refusal),
}

impl Ledger {
    /// Admits a side effect. `plan_for` is handed the facts as they stand inside this
    /// transaction, so no plan rests on a fact that has since changed.
    pub fn admit(
        &self,
        tx: &mut dyn Tx,
        intent: &Arc<Intent>,
        secrets: &SecretArguments,
        now: Timestamp,
        plan_for: impl FnOnce(&Facts) -> Result<Plan, Refusal>,
    ) -> Stored<Admission> {
        let (facts, approved, supersedes) = match self.look_up(tx, intent, now)? {
            Lookup::Open {
                facts,
                approved,
                supersedes,
            } => (facts, approved, supersedes),
            Lookup::Replay(call) => return Ok(Admission::Replay(*call)),
            Lookup::Conflict(refusal) => return Ok(Admission::Refused(refusal)),
        };
        // An approved x402 hold is sent by a new request that brings a fresh signature. What is
        // sent is still the held intent.
        let intent = &match approved
            .as_ref()
            .map(|hold| &hold.intent)
            .filter(|held| held.id != intent.id)
        {
            Some(held) => Arc::new(Intent {
                x402: intent.x402.clone().or_else(|| held.x402.clone()),
                endpoint: intent.endpoint.clone(),
                ..(**held).clone()
            }),
            None => intent.clone(),
        };
        let plan = match plan_for(&facts) {
            Ok(plan) => plan,
            Err(refusal) => return Ok(Admission::Refused(refusal)),
        };
        if intent.needs_period_totals {
            periods::note_use(tx, now)?;
        }
        let objection = earlier_results::objection(tx, intent, now)?;
        if let Some(reason) = objection.or(self.objection_to_second_step(tx, intent, now)?) {
            return Ok(Admission::Refused(Refusal::from(reason).on(&plan.evidence)));
        }
        if let Some(refusal) = self.freeze_or_shortfall(tx, intent, approved.as_deref(), now)? {
            return Ok(Admission::Refused(refusal.on(&plan.evidence)));
        }

        let earlier_deferral = approved.as_deref().and_then(|call| call.deferral);
        let deferral = (plan.deferral.as_ref()).map(|asked| asked.following(earlier_deferral, now));
        let deferral = match deferral.transpose() {
            Ok(deferral) => deferral,
            Err(reason) => return Ok(Admission::Refused(Refusal::from(reason).on(&plan.evidence))),
        };

        supersedes.map(|id| tx.writes().free_key(id)).transpose()?;
        let hold = match &intent.row_of {
            None => self.hold_for(tx, intent, &plan, &facts, approved.as_deref(), now)?,
            Some(_) => {
                match self.hold_for_row(tx, intent, &plan, &facts, approved.as_deref(), now)? {
                    Ok(hold) => Some(hold),
                    Err(refusal) => return Ok(Admission::Refused(refusal.on(&plan.evidence))),
                }
            }
        };
        let is_cleared = hold.as_ref().is_none_or(Hold::is_approved);
        let deferral = deferral.filter(|_| is_cleared);
        let (state, kind) = match (is_cleared, deferral) {
            (false, _) => (State::Held, audit::Kind::Held),
            (true, Some(_)) => (State::Queued, audit::Kind::Deferred),
            (true, None) => (State::Dispatched, audit::Kind::Dispatched),
        };
        let go = state == State::Dispatched;
        let mut call = Call {
            intent: intent.clone(),
            secrets: if hold.is_some() || deferral.or(earlier_deferral).is_some() {
                secrets.clone()
            } else {
                SecretArguments::default()
            },
            state,
            substate: None,
            reasons: match &hold {
                Some(_) if go => Vec::new(),
                Some(hold) => hold.reasons.clone(),
                None => plan.reasons,
            },
            created_at: approved.as_deref().map_or(now, |call| call.created_at),
            updated_at: now,
            hold,
            deferral: earlier_deferral,
            mandate: approved
                .as_deref()
                .and_then(|call| call.mandate)
                .or(facts.coverage.draws_on()),
            counted_at: now,
            lease_ends_at: go.then(|| after(now, plan.lease)),
            sent: go,
            result: None,
            reference: None,
            unredacted_reference: None,
            provider: ProviderDetails::default(),
            has_status_tool: false,
            check: None,
            settlement: None,
            escrow: None,
            answer_awaited_until: None,
            may_be_sent_by: None,
        };
        let mut authority = match (&call.hold, plan.clearance) {
            (Some(hold), _) => {
                json!({ "approvals_needed": hold.approvals_needed, "votes": hold.votes })
            }
            (None, Clearance::Mandate(mandate)) => json!({ "mandate": mandate }),
            (None, _) => json!({ "waived": true }),
        };
        if let Some(quorum) = call.hold.as_ref().and_then(|hold| hold.quorum.as_ref()) {
            authority["quorum"] = json!(quorum);
        }
        if let Some(mandate) = call.mandate.filter(|_| authority.get("mandate").is_none()) {
            authority["draws_on"] = json!(mandate);
        }
        if let Some(batch) = call.batch() {
            authority["terms"] = batch.terms();
        }
        if let Some(row_of) = &intent.row_of {
            authority["batch"] = json!(row_of.batch);
        }
        if let Some((deferral, asked)) = deferral.zip(plan.deferral) {
            call.defer(deferral, &asked.reasons);
            authority["until"] = json!(deferral.until);
        }
        let event = call
            .event(kind, now)
            .on(call.batch().is_none().then_some(plan.evidence))
            .with(authority);
        let call = self.commit(tx, approved.as_deref(), call, &event)?;
        if deferral.is_some() {
            self.defer_batch_of(tx, &call, now)?;
        }
        if approved.is_none() {
            listed::index(tx, intent, now)?;
        }
        if go {
            earlier_results::note_dispatch(tx, intent, now)?;
            if let Some(hold) = &call.hold {
                names::accept(tx, intent, &hold.name_warnings)?;
            }
        }
        Ok(if go {
            Admission::Dispatched(call)
        } else {
            Admission::Held(call)
        })
    }

    /// Charges a read its cost, and stops one that `is_presumed` to be a read during a freeze.
    /// Reads have no record but their entry and their audit.
    pub fn admit_read(
        &self,
        tx: &mut dyn Tx,
        intent: &Intent,
        is_presumed: bool,
        now: Timestamp,
    ) -> Stored<Result<(), Refusal>> {
        if is_presumed && let Some(freeze) = freeze_on(tx, intent)? {
            return Ok(Err(freeze.into()));
        }
        if !intent.cost.is_free()
            && let Some(exhausted) = self.exhausted(tx, intent, now)?
        {
            return Ok(Err(exhausted.into()));
        }
        intent
            .entries(now)
            .iter()
            .try_for_each(|entry| self.post(tx, entry))
            .map(Ok)
    }

    /// Gives back the cost of a read that was admitted at `counted_at` and never sent.
    pub fn refund_read(
        &self,
        tx: &mut dyn Tx,
        intent: &Intent,
        counted_at: Timestamp,
    ) -> Stored<()> {
        (intent.entries(counted_at).into_iter()).try_for_each(|entry| {
            self.post(
                tx,
                &Entry {
                    amount: -entry.amount,
                    ..entry
                },
            )
        })
    }

    /// Audits an outright refusal. It leaves no call behind, so its key stays free. Returns false
    /// if it was only counted.
    pub fn refuse(
        &self,
        tx: &mut dyn Tx,
        mut subject: Subject,
        key: Option<&str>,
        refusal: &Refusal,
        now: Timestamp,
    ) -> Stored<bool> {
        refusal
            .exhausted
            .iter()
            .try_for_each(|cause| self.notify_of_cut_off(tx, &subject, cause, now))?;
        let team = subject
            .agent
            .as_ref()
            .and_then(|agent| self.teams().of_agent(agent));
        subject.team = team.map(|team| team.name.clone());
        // The key has not been checked, and may be of any length.
        let key = key.map(|key| &key[..key.floor_char_boundary(MAX_REFUSED_KEY_BYTES)]);
        let (id, names) = (subject.id, references::of_refusal(&subject, key, now));
        let event = Event::new(audit::Kind::Refused, now).about(subject, State::Blocked);
        let event = event
            .because(&refusal.reasons)
            .on(refusal.evidence.as_deref().cloned())
            .with(json!(refusal.exhausted))
            .with_personal(json!(key.map(|key| json!({ "key": key }))));
        let was_recorded = self.audit_or_count(tx, &event, now)?;
        for name in names.iter().filter(|_| was_recorded) {
            tx.writes().insert_reference(name, id)?;
        }
        Ok(was_recorded)
    }

    /// Ends an approved hold that failed its recheck, unless it has moved on meanwhile. A freeze
    /// only makes it wait.
    pub fn block(
        &self,
        tx: &mut dyn Tx,
        id: Uuid,
        refusal: Refusal,
        now: Timestamp,
    ) -> Stored<Option<Call>> {
        match self.call(tx, id, now)? {
            Some(call) if call.state == State::Queued && refusal.is_temporary => {
                let waiting = Call {
                    reasons: refusal.reasons,
                    ..call
                };
                tx.writes().update_call(&waiting).map(|()| Some(waiting))
            }
            Some(call) if call.state == State::Queued => {
                refusal.exhausted.iter().try_for_each(|cause| {
                    self.notify_of_cut_off(tx, &call.intent.subject(), cause, now)
                })?;
                let blocked = call.moved_to(State::Blocked, refusal.reasons, now);
                let event = blocked
                    .event(audit::Kind::Closed, now)
                    .on(refusal.evidence.map(|evidence| *evidence));
                self.commit(tx, Some(&call), blocked, &event).map(Some)
            }
            other => Ok(other),
        }
    }

    fn freeze_or_shortfall(
        &self,
        tx: &mut dyn Tx,
        intent: &Intent,
        approved: Option<&Call>,
        now: Timestamp,
    ) -> Stored<Option<Refusal>> {
        if let Some(freeze) = freeze_on(tx, intent)? {
            return Ok(Some(freeze.into()));
        }
        let exhausted = match approved {
            None => self.exhausted(tx, intent, now)?,
            // A hold has already reserved its money, so that reservation is left out. A cut-off of
            // its run does not stop it.
            Some(hold) => self
                .shortfall(tx, &intent.entries(now), &hold.required_entries())?
                .map(|(_, cause)| cause),
        };
        Ok(exhausted.map(Refusal::from))
    }
}

impl Ledger {
    /// The hold of a new call that needs people, or that of an `approved` call after its recheck.
    pub(super) fn hold_for(
        &self,
        tx: &mut dyn Tx,
        intent: &Intent,
        plan: &Plan,
        facts: &Facts,
        approved: Option<&Call>,
        now: Timestamp,
    ) -> Stored<Option<Hold>> {
        let twin = facts.twin.as_ref().map(|twin| twin.id);
        let twin_was_sent = facts.twin.as_ref().is_some_and(Twin::was_sent);
        let key_may_be_lost = facts.key_may_be_lost && intent.may_move_money();
        let mut reasons = plan.reasons.clone();
        let name_warnings = facts.name_warnings(intent);
        let Some((held, mut hold)) =
            approved.and_then(|call| Some((&call.intent, call.hold.clone()?)))
        else {
            let Clearance::People { quorum, hold_for } = &plan.clearance else {
                return Ok(None);
            };
            let mut hold = Hold {
                approvals_needed: 1,
                quorum: None,
                denied_by: None,
                votes: Vec::new(),
                expires_at: after(now, *hold_for),
                reasons,
                twin,
                twin_was_sent,
                round: 0,
                key_may_be_lost,
                name_warnings,
            };
            hold.demand(quorum);
            self.count_votes(tx, intent, &mut hold)?;
            return Ok(Some(hold));
        };
        let digest = intent.digest();
        hold.votes.retain(|vote| vote.digest == digest);
        if let Clearance::People { quorum, .. } = &plan.clearance {
            hold.demand(quorum);
        }
        // The same payment went out while this one waited, and its approvers were never told.
        let has_new_twin = twin_was_sent && !(hold.twin == twin && hold.twin_was_sent);
        if has_new_twin {
            (hold.twin, hold.twin_was_sent) = (twin, true);
        }
        let has_new_endpoint = held.endpoint != intent.endpoint;
        if has_new_endpoint {
            let message = "The upstream's endpoint or settings changed after this call was held, so it is asked about anew.";
            reasons.insert(0, Code::EndpointChanged.because(message));
        }
        // A payee's name changed, or came to differ from the stated one, while the call waited.
        let has_new_name = !name_warnings.is_subset(&hold.name_warnings);
        hold.name_warnings.extend(name_warnings);
        if has_new_twin || has_new_endpoint || has_new_name {
            hold.votes.clear();
            hold.round += 1;
        }
        if !self.count_votes(tx, intent, &mut hold)?.is_empty() {
            let message = "Someone who approved this call is no longer among its approvers, so their approval does not count.";
            reasons.insert(0, Code::NotAnApprover.because(message));
        }
        if !hold.is_approved() {
            // The warning of a lost key stays, however long the call has waited.
            if hold.key_may_be_lost && !key_may_be_lost {
                reasons.extend(
                    hold.reasons
                        .drain(..)
                        .filter(|reason| reason.is(Code::KeyMayBeLost)),
                );
            }
            hold.key_may_be_lost |= key_may_be_lost;
            hold.reasons = reasons;
        }
        Ok(Some(hold))
    }
}
