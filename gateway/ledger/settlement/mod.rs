//! Settlement: how a call ends after its upstream has answered, by a provider's report or by a
//! person.

mod by_statement;
pub mod callbacks;
mod details;
pub mod escrow;
pub mod escrow_polls;
mod in_part;
pub mod outcome;
pub mod status_checks;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use super::holds::wrong_state;
use super::{Call, CommandResult, Ledger, Stored, Substate, Tx, or_refuse};
use crate::model::audit;
use crate::model::caller::Identity;
use crate::model::money::Money;
use crate::model::payment::{Direction, Figures, Payment};
use crate::model::proof::Proof;
use crate::model::provider_details::ReportedDetails;
use crate::model::reason::{Code, Reason};
use crate::model::state::State;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Source {
    Person,
    Status,
    Callback,
}

/// Who said how a call ended, why, and on what evidence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Settlement {
    pub source: Source,
    pub by: Option<Identity>,
    pub proof: Option<Proof>,
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub note: Option<String>,
    pub evidence: Option<String>,
    /// The state that this replaced.
    pub was: State,
    /// The provider has since said the same as the person.
    #[serde(default)]
    pub is_confirmed: bool,
    /// For a call that a person settled in part: what its payee took.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paid: Option<Money>,
}

/// What a person found when they checked with the provider.
#[derive(Clone)]
pub struct ManualSettlement {
    /// `Succeeded`, `Failed` or `Reversed`.
    pub state: State,
    /// What the payee took, where that may be less than the call's amount.
    pub paid: Option<Money>,
    pub by: Identity,
    /// Needed to give money back.
    pub proof: Option<Proof>,
    pub note: String,
    pub evidence: Option<String>,
    /// The person knows that the upstream may still answer, and gives the money back all the same.
    pub answer_may_come: bool,
}

impl ManualSettlement {
    /// An ending that frees budget could be used to overspend, so it takes the same proof as an
    /// approval.
    pub fn needs_proof(ending: State, paid: Option<Money>) -> bool {
        !ending.keeps_money() || paid.is_some()
    }
}

/// What a provider says of a call, through a status tool or a callback.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProviderReport {
    pub source: Source,
    pub state: State,
    pub figures: Figures,
    #[serde(default, skip_serializing_if = "ReportedDetails::is_empty")]
    pub details: ReportedDetails,
    /// Whether it can only have come from the provider. No other report gives money back.
    pub is_proof: bool,
    pub evidence: String,
}

/// The state that a settlement or a report leads to, and why.
struct Transition {
    state: State,
    substate: Option<Substate>,
    reason: Reason,
}

impl Transition {
    fn to(state: State, code: Code, message: impl Into<String>) -> Self {
        Self {
            state,
            substate: None,
            reason: code.because(message),
        }
    }

    /// Hands the call to a person.
    fn disputed(substate: Substate, message: impl Into<String>) -> Self {
        Self {
            substate: Some(substate),
            ..Self::to(State::Unknown, substate.code(), message)
        }
    }

    fn applied_to(self, call: &Call, now: Timestamp) -> Call {
        Call {
            substate: self.substate,
            ..call.moved_to(self.state, vec![self.reason], now)
        }
    }
}

impl Call {
    /// The endings that a person can give it. A person's settlement can be corrected until the
    /// provider confirms it.
    pub fn settleable_as(&self) -> Vec<State> {
        use State::{Failed, Pending, Reversed, Succeeded, Unknown};
        let is_a_persons = self.rests_on_a_person();
        let mut endings = match self.state {
            Pending | Unknown => vec![Succeeded, Failed, Reversed],
            Succeeded if is_a_persons => vec![Failed, Reversed],
            Succeeded => vec![Reversed],
            Failed | Reversed if is_a_persons => vec![Succeeded],
            _ => Vec::new(),
        };
        endings.retain(|ending| *ending != Reversed || self.intent.escrow.is_none());
        endings
    }

    pub(super) fn rests_on_a_person(&self) -> bool {
        self.settlement.as_ref().is_some_and(|settlement| {
            settlement.source == Source::Person && !settlement.is_confirmed
        })
    }

    /// The call, after its provider has proved that it is in `state`.
    pub(super) fn confirmed_if(mut self, state: State) -> Self {
        if let Some(settlement) = self.settlement.as_mut().filter(|_| self.state == state) {
            settlement.is_confirmed = true;
        }
        self
    }

    /// Until when its upstream's answer is listened for, if it still is.
    pub fn answer_awaited(&self, now: Timestamp) -> Option<Timestamp> {
        self.answer_awaited_until.filter(|until| now < *until)
    }
}

impl Ledger {
    pub fn settle(
        &self,
        tx: &mut dyn Tx,
        id: Uuid,
        manual: ManualSettlement,
        now: Timestamp,
    ) -> CommandResult<Call> {
        let call = or_refuse!(self.existing(tx, id, now)?);
        let endings = call.settleable_as();
        self.settle_within(tx, call, &endings, manual, now)
    }

    fn settle_within(
        &self,
        tx: &mut dyn Tx,
        call: Call,
        endings: &[State],
        manual: ManualSettlement,
        now: Timestamp,
    ) -> CommandResult<Call> {
        let ManualSettlement {
            state,
            paid,
            by,
            proof,
            note,
            evidence,
            answer_may_come,
        } = manual;
        if !self
            .permissions_of(tx, &by, now)?
            .is_in_team_of(&call.intent)
        {
            return Ok(Err(super::permissions::not_in_team()));
        }
        if state == State::Reversed && call.intent.escrow.is_some() {
            return Ok(Err(
                Code::WrongState.because("A step of an escrow is undone only by another step.")
            ));
        }
        if let Some(paid) = paid {
            or_refuse!(call.check_paid(state, paid));
        } else if !endings.contains(&state) {
            return Ok(Err(wrong_state(&call, &format!("settled as {state}"))));
        }
        if call.intent.caller.stands_for(tx, &by, now)? {
            return Ok(Err(Code::SelfApproval.because(
                "The requester cannot settle its own call. Ask someone else.",
            )));
        }
        let frees_money = ManualSettlement::needs_proof(state, paid);
        if proof.is_none() && frees_money {
            return Ok(Err(Code::ProofRequired.because(
                "Giving money back takes fresh proof that you are there.",
            )));
        }
        let awaited_until = call.answer_awaited(now);
        if let Some(until) = awaited_until.filter(|_| frees_money && !answer_may_come) {
            return Ok(Err(Code::AnswerAwaited.because(format!(
                "This call timed out, but its upstream may still be making the payment. Lango listens for the answer \
                 until {until:.0}. Wait until then: if the call is settled as {state} now, it may be paid twice."
            ))));
        }
        let call = Call {
            answer_awaited_until: awaited_until,
            ..call
        };
        let in_part = paid.map_or(String::new(), |paid| format!(", and {paid} was paid"));
        let transition = Transition::to(
            state,
            Code::Settled,
            format!("A person checked with the provider: this call is {state}{in_part}."),
        );
        let (source, note) = (Source::Person, Some(note));
        let settlement = Settlement {
            source,
            by: Some(by),
            proof,
            at: now,
            note,
            evidence,
            was: call.state,
            is_confirmed: false,
            paid,
        };
        self.conclude(tx, &call, transition, settlement).map(Ok)
    }

    /// Like [`Self::settle`], for one call of several. It refuses a call that has ended, because
    /// the person chose it while it was open, and has not seen how it ended.
    pub fn settle_open(
        &self,
        tx: &mut dyn Tx,
        id: Uuid,
        manual: ManualSettlement,
        now: Timestamp,
    ) -> CommandResult<Call> {
        let call = or_refuse!(self.existing(tx, id, now)?);
        let mut endings = call.settleable_as();
        endings.retain(|_| !call.state.is_reported_end());
        self.settle_within(tx, call, &endings, manual, now)
    }

    pub(super) fn report(
        &self,
        tx: &mut dyn Tx,
        call: Call,
        report: &ProviderReport,
        now: Timestamp,
    ) -> Stored<Call> {
        let call = self.settle_by_report(tx, call, report, now)?;
        self.keep_details(tx, call, &report.details)
    }

    fn settle_by_report(
        &self,
        tx: &mut dyn Tx,
        call: Call,
        report: &ProviderReport,
        now: Timestamp,
    ) -> Stored<Call> {
        let (source, evidence) = (report.source, Some(report.evidence.clone()));
        if let Some(transition) = consequence(&call, report) {
            let (by, proof, note, was) = (None, None, None, call.state);
            let settlement = Settlement {
                source,
                by,
                proof,
                at: now,
                note,
                evidence,
                was,
                is_confirmed: false,
                paid: None,
            };
            return self.conclude(tx, &call, transition, settlement);
        }
        if !(call.rests_on_a_person()
            && report.is_proof
            && report.state == call.state
            && report.mismatch(&call).is_none())
        {
            return Ok(call);
        }
        let event = call
            .event(audit::Kind::Settled, now)
            .with(json!({ "source": source, "was": call.state }));
        let confirmed = Call {
            answer_awaited_until: None,
            ..call.clone().confirmed_if(report.state)
        };
        self.commit(
            tx,
            Some(&call),
            confirmed,
            &event.with_personal(json!({ "evidence": evidence })),
        )
    }

    fn conclude(
        &self,
        tx: &mut dyn Tx,
        call: &Call,
        transition: Transition,
        how: Settlement,
    ) -> Stored<Call> {
        let state = transition.state;
        let mut next = transition.applied_to(call, how.at);
        let kind = if state == State::Unknown {
            audit::Kind::HandedOver
        } else {
            audit::Kind::Settled
        };
        let mut detail = json!({ "source": how.source, "was": how.was });
        if how.source != Source::Person {
            next.answer_awaited_until = None;
        } else if next.answer_awaited_until.is_some() && how.proof.is_some() {
            detail["answer_may_come"] = true.into();
        }
        how.paid.inspect(|paid| detail["paid"] = json!(paid));
        how.proof.inspect(|proof| detail["proof"] = json!(proof));
        let mut event = (next.event(kind, how.at).with(detail))
            .with_personal(json!({ "note": how.note, "evidence": how.evidence }));
        if let Some(person) = &how.by {
            event = event.by(person);
        }
        next.settlement = (state != State::Unknown).then_some(how);
        self.commit(tx, Some(call), next, &event)
    }
}

impl ProviderReport {
    /// Whether the report claims success for another amount or currency than the call's.
    pub(super) fn is_success_of_other_money(&self, call: &Call) -> bool {
        self.state == State::Succeeded && self.mismatch(call).is_some()
    }

    fn mismatch(&self, call: &Call) -> Option<Transition> {
        // Some providers report a payment with its fees, and some without.
        let with_fees = call
            .intent
            .payment
            .iter()
            .filter(|payment| payment.fee_minor != 0);
        if with_fees
            .map(Payment::without_fees)
            .any(|asked| self.figures.agree_with(asked))
        {
            return None;
        }
        let asked = call
            .intent
            .payment
            .as_ref()
            .map(|payment| payment.amount)
            .filter(|asked| !self.figures.agree_with(*asked))?;
        let is_incoming =
            (call.intent.payment.iter()).any(|payment| payment.direction == Direction::In);
        let fee = (self.details.fee.as_ref()).and_then(|fee| fee.money(Some(asked.currency)));
        if is_incoming && self.figures.is_price_and_fee(asked, fee) {
            return None;
        }
        let (state, figures) = (self.state, self.figures.beside(asked));
        Some(Transition::disputed(
            Substate::StatusMismatch,
            format!("The provider reports {figures} as {state}, but the call was for {asked}."),
        ))
    }
}

/// The state that a report puts a call in, if it changes anything. `Unknown` hands it to a person.
fn consequence(call: &Call, report: &ProviderReport) -> Option<Transition> {
    use State::{Failed, Pending, Reversed, Succeeded, Unknown};
    let reported = report.state;
    let is_open_to_it = call.sent
        && matches!(
            (call.state, reported),
            (Pending | Unknown | Succeeded, Succeeded | Failed | Reversed) | (Failed, Succeeded)
        );
    let by_a_person = call
        .settlement
        .as_ref()
        .is_some_and(|settlement| settlement.source == Source::Person);
    if !is_open_to_it
        || call.is(Substate::StatusMismatch)
        || (by_a_person && call.state == reported)
    {
        return None;
    }
    if let Some(mismatch) = report.mismatch(call) {
        return Some(mismatch);
    }
    match (call.state, reported) {
        (Succeeded, Succeeded) => None,
        (_, Failed | Reversed) if !report.is_proof => {
            let message = format!(
                "An unsigned callback says that this call is {reported}. A person must confirm it."
            );
            Some(Transition::disputed(Substate::ReportedUnpaid, message))
        }
        (Succeeded, Failed) => Some(Transition::disputed(
            Substate::StatusMismatch,
            "The provider reported a success, and now reports a failure.",
        )),
        _ => Some(Transition::to(
            reported,
            Code::Settled,
            format!("The provider reports that this call is {reported}."),
        )),
    }
}
