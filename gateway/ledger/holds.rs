//! What people and agents can do to a call that is waiting: approve, deny, cancel.

use jiff::Timestamp;
use serde_json::json;
use uuid::Uuid;

use super::enrolment::Enrolment;
use super::permissions::not_in_team;
use super::{
    Call, CallFilter, CommandResult, Hold, Ledger, SecretArguments, Stored, Tx, Vote, not_found,
    or_refuse,
};
use crate::base::text::quoted;
use crate::model::audit;
use crate::model::caller::Identity;
use crate::model::proof::Proven;
use crate::model::reason::{Code, Reason};
use crate::model::state::State;

/// One person's approval.
pub struct Consent {
    pub by: Proven,
    /// The digest of the call as they were shown it.
    pub seen: Option<String>,
    pub checklist: bool,
    pub secrets: SecretArguments,
}

impl Call {
    /// Whether `person` is someone other than its requester and its approvers so far, and was so
    /// when it was held. [`Ledger::may_vote`] has the whole rule.
    pub(super) fn is_someone_else(
        &self,
        tx: &mut dyn Tx,
        person: &Identity,
        now: Timestamp,
    ) -> CommandResult<()> {
        let votes = self.hold.as_ref().map_or(&[][..], |hold| &hold.votes);
        if self.intent.caller.stands_for(tx, person, now)? {
            return Ok(Err(Code::SelfApproval
                .because("This call was asked for by you, or on your behalf, so someone else must approve it.")));
        }
        if person.is_among(tx, votes.iter().map(|vote| &vote.by), now)? {
            return Ok(Err(Code::AlreadyVoted.because(
                "You have approved this call. It now needs another person.",
            )));
        }
        if let Some(enrolment) = tx.get::<Enrolment>(person.as_str(), now)?
            && self.created_at < enrolment.at
        {
            // The first person may clear what waited for them, unless it has a vote that may be
            // their own token's.
            if !enrolment.is_first || votes.iter().any(|vote| vote.at < enrolment.at) {
                return Ok(Err(Code::SelfApproval.because(
                    "Your password was set after this call was held, so you cannot approve it. \
                     Ask someone else, or have the agent cancel it and ask again.",
                )));
            }
        }
        Ok(Ok(()))
    }
}

impl Call {
    /// Why the call cannot be approved as one of several, if that is so. A line in a list would not
    /// show its approver all that they must know.
    pub fn why_approved_alone(&self) -> Option<&'static str> {
        let intent = &self.intent;
        let has_warning = |hold: &Hold| hold.has_warning() || !hold.name_warnings.is_empty();
        if self.hold.as_ref().is_some_and(has_warning) {
            Some("It has a warning, so it is approved by itself.")
        } else if !self.missing_secrets().is_empty() {
            Some("It waits for a secret, so it is approved by itself.")
        } else if !intent.items.is_empty() || intent.batch.is_some() {
            Some("It has several payments, so it is approved by itself.")
        } else if intent.is_unmetered {
            Some("Its money is not counted, so it is approved by itself.")
        } else {
            None
        }
    }
}

impl Ledger {
    /// As [`Self::approve`], for one call of a selection.
    pub fn approve_among_others(
        &self,
        tx: &mut dyn Tx,
        id: Uuid,
        consent: Consent,
        now: Timestamp,
    ) -> CommandResult<Call> {
        let call = or_refuse!(self.existing_for(tx, id, &consent.by.person, now)?);
        match call
            .why_approved_alone()
            .filter(|_| call.state == State::Held)
        {
            Some(cause) => Ok(Err(Code::WrongState.because(cause))),
            None => self.approve(tx, id, consent, now),
        }
    }

    /// Counts one person's approval. The last one queues the call; only `admit` can send it.
    pub fn approve(
        &self,
        tx: &mut dyn Tx,
        id: Uuid,
        consent: Consent,
        now: Timestamp,
    ) -> CommandResult<Call> {
        let Consent {
            by,
            seen,
            checklist,
            secrets: given,
        } = consent;
        let (person, proof) = (by.person.clone(), by.proof);
        let call = or_refuse!(self.existing_for(tx, id, &person, now)?);
        let Some(mut hold) = call.hold.clone().filter(|_| call.state == State::Held) else {
            return Ok(Err(wrong_state(&call, "approved")));
        };
        or_refuse!(self.may_vote(tx, &call, &person, now)?);
        if seen.is_some_and(|seen| seen != call.digest_as_shown()) {
            return Ok(Err(Code::CallChanged.because(
                "This call is not as you were shown it. Look at it again.",
            )));
        }
        or_refuse!(by.check_covers(&call.digest_as_shown()));
        let digest = call.intent.digest();
        hold.votes.push(Vote {
            by: person.clone(),
            at: now,
            proof,
            digest: digest.clone(),
            checklist,
        });
        let void = self.count_votes(tx, &call.intent, &mut hold)?;
        let state = if hold.is_approved() {
            State::Queued
        } else {
            State::Held
        };
        let mut detail = json!({
            "votes": hold.votes.len(),
            "approvals_needed": hold.approvals_needed,
            "proof": proof,
            "digest": digest,
            "checklist": checklist,
        });
        if !void.is_empty() {
            detail["void_votes"] = json!(void);
        }
        let mut voted = Call {
            hold: Some(hold),
            ..call.moved_to(state, call.reasons.clone(), now)
        };
        if let Some(stray) = given
            .0
            .keys()
            .find(|name| !call.missing_secrets().contains(name))
        {
            return Ok(Err(Code::InvalidRequest.because(format!(
                "This call does not wait for a secret {}.",
                quoted(stray)
            ))));
        }
        voted.secrets.0.extend(given.0);
        if let (State::Queued, [name, ..]) = (state, &voted.missing_secrets()[..]) {
            let message = format!(
                "The last approval must give the secret `{name}`: enter it with your approval."
            );
            return Ok(Err(Code::InvalidRequest.because(message)));
        }
        if state == State::Queued && voted.intent.x402.is_some() {
            let message = "It is approved. Repeat the call with a freshly signed payment, and it will be sent.";
            voted.reasons = vec![Code::AwaitingSignature.because(message)];
        }
        let event = voted
            .event(audit::Kind::Voted, now)
            .by(&person)
            .with(detail);
        let event = call.with_what_was_signed(event, proof);
        self.commit(tx, Some(&call), voted, &event).map(Ok)
    }

    /// Takes a person's approvals, under any of their names, off every call that has not been sent.
    pub fn withdraw_votes_of(
        &self,
        tx: &mut dyn Tx,
        person: &Identity,
        now: Timestamp,
    ) -> Stored<()> {
        self.withdraw_votes(
            tx,
            |tx, _, vote| vote.by.is_same_person(tx, person, now),
            now,
        )
    }

    /// Takes each approval that `is_void` off every call that has not been sent.
    pub fn withdraw_votes(
        &self,
        tx: &mut dyn Tx,
        is_void: impl Fn(&mut dyn Tx, &Call, &Vote) -> Stored<bool>,
        now: Timestamp,
    ) -> Stored<()> {
        for state in [State::Held, State::Queued] {
            for mut call in tx.calls(&CallFilter {
                state: Some(state),
                ..CallFilter::default()
            })? {
                // A row is sent on the votes that its batch has at the time.
                let Some(mut hold) = call.hold.clone().filter(|_| call.intent.row_of.is_none())
                else {
                    continue;
                };
                for vote in hold.votes.clone() {
                    if !is_void(tx, &call, &vote)? {
                        continue;
                    }
                    hold.votes.retain(|other| *other != vote);
                    // Other void votes stay until their turn, so that each gets its own record.
                    let mut counted = hold.clone();
                    self.count_votes(tx, &call.intent, &mut counted)?;
                    hold.approvals_needed = counted.approvals_needed;
                    // The votes that are left may meet the quorum by themselves.
                    let next = if counted.is_approved() {
                        call.state
                    } else {
                        State::Held
                    };
                    let held = Call {
                        hold: Some(hold.clone()),
                        ..call.moved_to(next, hold.reasons.clone(), now)
                    };
                    let event = held
                        .event(audit::Kind::Revoked, now)
                        .with(json!({ "vote": vote.by }));
                    call = self.commit(tx, Some(&call), held, &event)?;
                }
            }
        }
        Ok(())
    }

    /// One denial ends a hold, whatever votes it had. The agent is shown the note.
    pub fn deny(
        &self,
        tx: &mut dyn Tx,
        id: Uuid,
        person: &Identity,
        note: &str,
        now: Timestamp,
    ) -> CommandResult<Call> {
        let call = or_refuse!(self.existing_for(tx, id, person, now)?);
        let reason = Code::Denied.because(format!("A person denied this call. {note}").trim_end());
        self.close(tx, &call, State::Denied, reason, person, now)
    }

    /// An agent withdraws its own hold. Other agents' calls do not exist for it.
    pub fn cancel(
        &self,
        tx: &mut dyn Tx,
        id: Uuid,
        agent: &Identity,
        now: Timestamp,
    ) -> CommandResult<Call> {
        let own = self
            .call(tx, id, now)?
            .filter(|call| call.intent.agent() == agent);
        let call = or_refuse!(own.ok_or_else(|| not_found(id)));
        if call.state == State::Cancelled {
            return Ok(Ok(call));
        }
        self.close(
            tx,
            &call,
            State::Cancelled,
            Code::Cancelled.because("The agent withdrew this call."),
            agent,
            now,
        )
    }

    /// The call, if it is this person's to decide.
    pub(super) fn existing_for(
        &self,
        tx: &mut dyn Tx,
        id: Uuid,
        person: &Identity,
        now: Timestamp,
    ) -> CommandResult<Call> {
        let call = or_refuse!(self.existing(tx, id, now)?);
        let is_theirs = self.permissions_of(tx, person, now)?.may_decide(&call);
        Ok(is_theirs.then_some(call).ok_or_else(not_in_team))
    }

    pub(super) fn close(
        &self,
        tx: &mut dyn Tx,
        call: &Call,
        state: State,
        reason: Reason,
        by: &Identity,
        now: Timestamp,
    ) -> CommandResult<Call> {
        if !call.state.is_waiting() {
            return Ok(Err(wrong_state(call, state.into())));
        }
        let mut closed = call.moved_to(state, vec![reason], now);
        if let Some(hold) = closed.hold.as_mut().filter(|_| state == State::Denied) {
            hold.denied_by = Some(by.clone());
        }
        let event = closed.event(audit::Kind::Closed, now).by(by);
        let closed = self.commit(tx, Some(call), closed, &event)?;
        self.close_rows(tx, &closed, by, now).map(|()| Ok(closed))
    }
}

pub(super) fn wrong_state(call: &Call, action: &str) -> Reason {
    Code::WrongState.because(format!(
        "Call {} is {}, so it cannot be {action}.",
        call.id(),
        call.state
    ))
}
