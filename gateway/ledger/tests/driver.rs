//! Runs a command on the real ledger, as the pipeline, the API and the background jobs would.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use super::command::{Answer, Command, EscrowFigures, Reply, Report, Request, Response, Tool};
use super::policy::{self, Input, Totals, Verdict};
use super::setup::{
    self, HOLD_SECONDS, LEASE_SECONDS, LISTEN_SECONDS, PROOF, UPSTREAM, at, id, kes, number,
};
use crate::ledger::{
    self, Admission, Call, Callback, CallbackStatus, Clearance, Consent, EscrowUpdate, Facts,
    Ledger, ManualSettlement, Notice, Outcome, Plan, Poll, PolledEscrow, ProviderReport, Refusal,
    SecretArguments, Source, Stored, Substate, Tx,
};
use crate::model::audit::Evidence;
use crate::model::caller::Identity;
use crate::model::freeze::Target;
use crate::model::payment::Figures;
use crate::model::proof::Proven;
use crate::model::quorum::Quorum;
use crate::model::reason::Code;
use crate::model::state::State;

/// Returns the response, and the calls whose status checks were claimed.
pub fn run(
    ledger: &Ledger,
    tx: &mut dyn Tx,
    command: Command,
    now: Timestamp,
) -> Stored<(Response, Vec<Call>)> {
    let operator = Identity::new("ann");
    let mut claimed = Vec::new();
    let response = match command {
        Command::Ask(call, request) => ask(ledger, tx, call, &request, now)?,
        Command::Resume(call, request) => resume(ledger, tx, call, &request, now)?,
        Command::Approve(call, person) => {
            let consent = Consent {
                by: Proven::new(Identity::new(person), PROOF),
                seen: None,
                checklist: false,
                secrets: SecretArguments::default(),
            };
            yes_or_no(ledger.approve(tx, id(call), consent, now)?)
        }
        Command::Deny(call) => yes_or_no(ledger.deny(tx, id(call), &operator, "", now)?),
        Command::Cancel(call, agent) => {
            yes_or_no(ledger.cancel(tx, id(call), &Identity::new(agent), now)?)
        }
        Command::Record(flight, answer) => {
            let outcome = outcome(flight.call, &flight.request, answer, now);
            ledger
                .record_once(tx, &flight.token, id(flight.call), outcome, now)
                .map(done)?
        }
        Command::Settle(call, state, person) => {
            yes_or_no(ledger.settle(tx, id(call), by_hand(state, person), now)?)
        }
        Command::SettleInPart(call, paid, person) => {
            let settlement = ManualSettlement {
                paid: Some(kes(paid)),
                ..by_hand(State::Succeeded, person)
            };
            yes_or_no(ledger.settle(tx, id(call), settlement, now)?)
        }
        Command::ClaimPoll => ledger
            .claim_escrow_poll(tx, &[UPSTREAM.to_owned()].into(), now)
            .map(done)?,
        Command::Polled(call, amount, held_and_captured) => {
            let poll = Poll {
                upstream: UPSTREAM.to_owned(),
                endpoint: String::new(),
                asked_at: now,
            };
            let listed = PolledEscrow {
                id: call.to_string(),
                amount: kes(amount),
                held_and_captured,
            };
            ledger.escrow_polled(tx, &poll, &listed, now).map(done)?
        }
        Command::Callback(call, report) => {
            ledger.receive(tx, &callback(call, report, now))?;
            ledger.match_callbacks(tx, now, 1).map(done)?
        }
        Command::ClaimChecks => {
            let is_up = [(UPSTREAM.to_owned(), true)].into();
            claimed = ledger.claim_checks(tx, &is_up, now, 1000)?;
            claimed.sort_by_key(Call::id);
            Reply::Claimed(claimed.iter().map(|call| number(call.id())).collect()).into()
        }
        Command::Checked(claim, request, report, figures) => {
            let update = escrow_update(number(claim.stored.id()), &request, figures);
            let report = provider_report(Source::Status, report);
            ledger
                .checked(tx, &claim.stored, &report, update, now)
                .map(done)?
        }
        Command::Freeze => ledger.freeze(tx, Target::All, &operator, now).map(done)?,
        Command::Unfreeze => yes_or_no(ledger.unfreeze(tx, &Target::All, &operator, now)?),
        Command::Sweep => ledger.sweep(tx, now).map(done)?,
        Command::Start { .. } => {
            ledger.open_meters(tx, now)?;
            ledger.recover(tx, now).map(done)?
        }
    };
    Ok((response, claimed))
}

fn by_hand(state: State, person: &str) -> ManualSettlement {
    ManualSettlement {
        state,
        paid: None,
        by: Identity::new(person),
        proof: Some(PROOF),
        note: "seen".to_owned(),
        evidence: None,
        answer_may_come: true,
    }
}

fn done<T>(_: T) -> Response {
    Reply::Yes.into()
}

fn yes_or_no<T, E>(result: Result<T, E>) -> Response {
    result.map_or(Reply::No.into(), done)
}

fn ask(
    ledger: &Ledger,
    tx: &mut dyn Tx,
    call: usize,
    request: &Request,
    now: Timestamp,
) -> Stored<Response> {
    if let Tool::EscrowStep { opening, step } = request.tool {
        let found = ledger.escrow_for(tx, UPSTREAM, step, &opening.to_string())?;
        if found.is_none_or(|found| found.id() != id(opening)) {
            return Ok(Reply::No.into());
        }
    }
    let (response, refusal) = admit(ledger, tx, call, request, now)?;
    if let Some(refusal) = refusal {
        ledger.refuse(
            tx,
            setup::intent(call, request).subject(),
            None,
            &refusal,
            now,
        )?;
    }
    Ok(response)
}

fn resume(
    ledger: &Ledger,
    tx: &mut dyn Tx,
    call: usize,
    request: &Request,
    now: Timestamp,
) -> Stored<Response> {
    // Any other call may have moved on since a node found it ready, so it is rechecked regardless.
    let is_resumable = |stored: Call| request.nonce.is_none() || stored.is_ready_to_send();
    if !tx.call(id(call))?.is_some_and(is_resumable) {
        return Ok(Reply::No.into());
    }
    let (response, refusal) = admit(ledger, tx, call, request, now)?;
    if let Some(refusal) = refusal {
        ledger.block(tx, id(call), refusal, now)?;
    }
    Ok(response)
}

fn admit(
    ledger: &Ledger,
    tx: &mut dyn Tx,
    call: usize,
    request: &Request,
    now: Timestamp,
) -> Stored<(Response, Option<Refusal>)> {
    let seconds = |count: i64| Duration::from_secs(count.unsigned_abs());
    let mut input = None;
    let plan_for = |facts: &Facts| {
        let clearance = match policy::decide(request, input.insert(policy_input(facts))) {
            Verdict::Block => return Err(policy::BLOCKED.because("").into()),
            Verdict::Mandate => Clearance::Mandate(Uuid::nil()),
            Verdict::Waive => Clearance::Waived,
            Verdict::People(approvals) => {
                let mut quorum = Quorum::of(approvals);
                if request.needs_director() {
                    quorum.demand(1, Some("directors"));
                }
                Clearance::People {
                    quorum,
                    hold_for: seconds(HOLD_SECONDS),
                }
            }
        };
        Ok(Plan {
            clearance,
            reasons: Vec::new(),
            evidence: Evidence::default(),
            lease: seconds(LEASE_SECONDS),
            deferral: None,
        })
    };
    let intent = setup::intent(call, request);
    let (reply, refusal) =
        match ledger.admit(tx, &intent, &SecretArguments::default(), now, plan_for)? {
            Admission::Dispatched(call) => (Reply::Send(number(call.id())), None),
            Admission::Held(call) => (Reply::Held(number(call.id())), None),
            Admission::Replay(call) => (Reply::Replay(number(call.id()), call.state), None),
            Admission::Refused(refusal) => {
                let code = refusal.reasons[0].code.to_string().parse().unwrap();
                (Reply::Refused(code), Some(refusal))
            }
        };
    Ok((Response { reply, input }, refusal))
}

fn policy_input(facts: &Facts) -> Input {
    let history = &facts.history;
    Input {
        own_twin: history
            .twin
            .as_ref()
            .map(|twin| (number(twin.id), twin.state)),
        has_twin_by_another_agent: history.twin_by_another_agent,
        shown_twin: facts
            .twin
            .as_ref()
            .map(|twin| (number(twin.id), twin.state)),
        repeats: history.repeats,
        totals: history.totals.as_ref().map(policy_totals),
        has_mandate: facts.mandate().is_some(),
        is_recheck: facts.is_recheck,
    }
}

/// Reads the ledger's totals as a policy does, from their JSON.
pub fn policy_totals(totals: impl Serialize) -> Totals {
    serde_json::from_value(serde_json::json!(totals)).unwrap()
}

fn outcome(call: usize, request: &Request, answer: Answer, now: Timestamp) -> Outcome {
    match answer {
        Answer::NotSent => Outcome::NotSent(Code::UpstreamUnavailable.because("")),
        Answer::TimedOut => Outcome::overdue(at(now.as_second() + LISTEN_SECONDS)),
        Answer::Said(state, figures) => {
            let is_challenge = state == State::Failed
                && request.tool == Tool::PaidWrite
                && request.nonce.is_none();
            let reply = ledger::Reply {
                has_status_tool: request.has_status_tool(),
                escrow: escrow_update(call, request, figures),
                substate: is_challenge.then_some(Substate::PaymentRequired),
                ..ledger::Reply::default()
            };
            Outcome::Sent {
                state,
                reasons: Vec::new(),
                reply: Box::new(reply),
            }
        }
    }
}

/// An escrow's id is the number of the call that opened it.
fn escrow_update(call: usize, request: &Request, figures: EscrowFigures) -> EscrowUpdate {
    let opening = match request.tool {
        Tool::OpenEscrow => call,
        Tool::EscrowStep { opening, .. } => opening,
        _ => return EscrowUpdate::default(),
    };
    EscrowUpdate {
        id: Some(opening.to_string()),
        dispute: None,
        held_and_captured: figures,
    }
}

fn provider_report(source: Source, report: Report) -> ProviderReport {
    let figures = if report.has_other_amount {
        Figures::of(kes(1))
    } else {
        Figures::default()
    };
    ProviderReport {
        source,
        state: report.state,
        figures,
        details: Default::default(),
        is_proof: report.is_signed,
        evidence: String::new(),
    }
}

/// A callback that is matched exactly once: its route is unique, so it repeats no other, and it is
/// too old to be tried again.
fn callback(call: usize, report: Report, now: Timestamp) -> Callback {
    let unique = Uuid::new_v4();
    Callback {
        id: unique,
        route: unique.to_string(),
        upstream: UPSTREAM.to_owned(),
        received_at: Timestamp::UNIX_EPOCH,
        method: "POST".to_owned(),
        body: String::new(),
        notice: Some(Notice {
            references: vec![id(call).to_string()],
            direction: None,
            report: provider_report(Source::Callback, report),
        }),
        fate: CallbackStatus::Received,
        call: None,
        repeats: 0,
        match_at: Some(now),
        relay: None,
    }
}
