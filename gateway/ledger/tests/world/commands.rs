//! Turns a batch's random actions into commands about particular calls.

use uuid::Uuid;

use super::World;
use crate::ledger::tests::command::{Answer, Command, Report, Request, Tool, unused_key};
use crate::ledger::tests::history::{Action, Change, Pick};
use crate::ledger::tests::model::{Call, Model};
use crate::ledger::tests::setup::{AGENTS, at, number};
use crate::model::audit::{Event, Kind, Subject};
use crate::model::state::State::{Dispatched, Failed, Held, Pending, Queued, Succeeded, Unknown};

/// Mostly a call that suits the action, and one time in five any call.
fn choose(model: &Model, pick: Pick, suits: impl Fn(&Call) -> bool) -> Option<&Call> {
    let among = model.numbers(|call| pick.is_multiple_of(5) || suits(call));
    let index = (pick / 5).checked_rem(among.len())?;
    model.calls.get(&among[index])
}

fn changed(mut request: Request, change: Change, number: usize) -> Request {
    if matches!(change, Change::Agent | Change::AgentAndKey) {
        request.agent = AGENTS[usize::from(request.agent == AGENTS[0])];
    }
    match change {
        Change::Nothing | Change::Agent => {}
        Change::Amount => request.amount += 50,
        Change::Key | Change::AgentAndKey => {
            request.key = unused_key(number);
            request.nonce = request.nonce.and(Some(number));
        }
    }
    request
}

impl World {
    /// Calls are chosen from a copy of the model that runs ahead, so that a command can be about a
    /// call which the same batch makes or changes.
    pub(super) fn commands_for(&mut self, node: usize, actions: &[Action]) -> Vec<Command> {
        let mut ahead = self.model.clone();
        let mut commands = Vec::new();
        for action in actions {
            if let Some(command) = self.command_for(node, *action, &ahead) {
                ahead.apply(&command, self.nodes[node].budgets, self.clock(node));
                commands.push(command);
            }
        }
        commands
    }

    /// `None` if the action has nothing to act on, or needs no transaction.
    fn command_for(&mut self, node: usize, action: Action, model: &Model) -> Option<Command> {
        let next = self.next_number;
        Some(match action {
            Action::Ask(request, signs) if signs || request.tool == Tool::PaidRead => {
                self.ask(request.signed(next), model)?
            }
            Action::Ask(request, _) => self.ask(request, model)?,
            Action::Repeat(pick, change) => {
                let newest = model.calls.keys().next_back();
                let is_newest = |call: &Call| Some(&call.number) == newest;
                let call = choose(model, pick, |call| {
                    is_newest(call) || (pick % 2 == 1 && call.is_waiting())
                })?;
                self.ask(changed(call.request, change, next), model)?
            }
            Action::Sign(pick) => {
                let call = choose(model, pick, Call::needs_signature)?;
                let mut request = call.request.signed(next);
                // A wallet starts without a payment.
                (request.nonce).take_if(|_| request.tool == Tool::PaidWrite && pick % 3 == 0);
                self.ask(request, model)?
            }
            Action::MoveEscrow(pick, step, amount) => {
                let opening = choose(model, pick, |call| call.escrow.is_some())?;
                let request = Request {
                    key: unused_key(next),
                    tool: Tool::EscrowStep {
                        opening: opening.number,
                        step,
                    },
                    amount,
                    nonce: None,
                    people: 0,
                    ..opening.request
                };
                self.ask(request, model)?
            }
            Action::Approve(pick, person) => Command::Approve(
                choose(model, pick, |call| call.state == Held)?.number,
                person,
            ),
            Action::Deny(pick) => Command::Deny(choose(model, pick, Call::is_waiting)?.number),
            Action::Cancel(pick, agent) => {
                Command::Cancel(choose(model, pick, Call::is_waiting)?.number, agent)
            }
            Action::Resume(pick) => {
                let call = choose(model, pick, |call| call.state == Queued)?;
                Command::Resume(call.number, call.request)
            }
            Action::Answer(pick, answer) => self.record(pick, answer)?,
            Action::Settle(pick, state, person) => {
                let call = choose(model, pick, |call| {
                    matches!(call.state, Dispatched | Unknown)
                })?;
                Command::Settle(call.number, state, person)
            }
            Action::Callback(pick, report) => {
                let call = choose(model, pick, |call| {
                    matches!(call.state, Pending | Unknown | Succeeded)
                })?;
                Command::Callback(call.number, report)
            }
            Action::ClaimChecks => Command::ClaimChecks,
            Action::AnswerCheck(pick, report, figures) => {
                let claim = self
                    .claims
                    .swap_remove(pick.checked_rem(self.claims.len())?);
                let request = model.calls[&number(claim.stored.id())].request;
                Command::Checked(
                    claim,
                    request,
                    Report {
                        is_signed: true,
                        ..report
                    },
                    figures,
                )
            }
            Action::ClaimPoll => Command::ClaimPoll,
            Action::AnswerPoll(pick, figures, has_other_amount) => {
                let call = choose(model, pick, |call| call.escrow.is_some())?;
                let amount = call.request.amount + i64::from(has_other_amount);
                Command::Polled(call.number, amount, figures)
            }
            Action::SettleInPart(pick, paid, person) => {
                let call = choose(model, pick, Call::is_divisible)?;
                Command::SettleInPart(call.number, paid, person)
            }
            Action::Read => {
                self.read(node);
                return None;
            }
            Action::Freeze => Command::Freeze,
            Action::Unfreeze => Command::Unfreeze,
            Action::Sweep => Command::Sweep,
        })
    }

    fn ask(&mut self, request: Request, model: &Model) -> Option<Command> {
        // If two holds wait for the same paid read, the ledger may choose either.
        let is_like_hold =
            |call: &Call| call.approvals_needed > 0 && call.has_arguments_of(&request);
        if request.tool == Tool::PaidRead && model.numbers(is_like_hold).len() > 1 {
            return None;
        }
        self.next_number += 1;
        Some(Command::Ask(self.next_number - 1, request))
    }

    /// Any node may record the answer. Only the flight's own node loses it by crashing.
    fn record(&mut self, pick: Pick, mut answer: Answer) -> Option<Command> {
        let mut flight = self
            .flights
            .swap_remove(pick.checked_rem(self.flights.len())?);
        // Only the upstream's own answer can follow a timeout.
        if flight.is_late && !matches!(answer, Answer::Said(..)) {
            answer = Answer::Said(Succeeded, None);
        }
        // A tool that takes a payment mostly challenges a call without one.
        let is_unpaid = flight.request.tool == Tool::PaidWrite && flight.request.nonce.is_none();
        if is_unpaid && matches!(answer, Answer::Said(Succeeded, _)) {
            answer = Answer::Said(Failed, None);
        }
        let answer = *flight.answer.get_or_insert_with(|| {
            if answer == Answer::NotSent || (is_unpaid && matches!(answer, Answer::Said(Failed, _)))
            {
                self.executed.remove(&flight.call);
            }
            answer
        });
        Some(Command::Record(flight, answer))
    }

    fn read(&mut self, node: usize) {
        let id = Uuid::new_v4();
        let subject = Subject {
            id,
            ..Subject::default()
        };
        let event = Event::new(Kind::Read, at(self.second)).about(subject, Succeeded);
        self.nodes[node].writer.audit_later(event);
        self.nodes[node].reads.push(id);
    }
}
