//! Each action, as it is put to the ledger and to the model.

use uuid::Uuid;

use super::{Flight, Node, World};
use crate::ledger::tests::cast::{self, PROOF, at, id};
use crate::ledger::tests::model::{Known, Model, Reply};
use crate::ledger::tests::{Action, Answer, SimulationStep};
use crate::ledger::{
    Admission, Consent, Ledger, ManualSettlement, Outcome, ProviderReport, SecretArguments, Source,
    Tx,
};
use crate::model::audit::{Event, Kind, Subject};
use crate::model::caller::Identity;
use crate::model::freeze::Target;
use crate::model::payment::Figures;
use crate::model::proof::Proven;
use crate::model::reason::Code;
use crate::model::state::State;
use crate::store::faulty::Fault;

fn yes_or_no<T, E>(ruling: Result<T, E>) -> Reply {
    if ruling.is_ok() {
        Reply::Yes
    } else {
        Reply::No
    }
}

fn reply(admission: &Admission) -> Reply {
    let number = |id: Uuid| usize::try_from(id.as_u128()).unwrap() - 1;
    match admission {
        Admission::Dispatched(call) => Reply::Send(number(call.id())),
        Admission::Held(_) => Reply::Yes,
        Admission::Replay(call) => Reply::Replay(number(call.id()), call.state),
        Admission::Refused(_) => Reply::No,
    }
}

impl World {
    /// Mostly a call for which the action is apt, and now and then any. `None` if there are no
    /// calls.
    fn pick(&self, number: usize, is_apt: impl Fn(&Known) -> bool) -> Option<usize> {
        let all = 0..self.model.calls.len();
        let apt: Vec<usize> = all
            .clone()
            .filter(|call| is_apt(&self.model.calls[*call]))
            .collect();
        let among = if apt.is_empty() || number.is_multiple_of(5) {
            all.collect()
        } else {
            apt
        };
        (number / 5)
            .checked_rem(among.len())
            .map(|place| among[place])
    }

    pub(super) fn act(&mut self, step: SimulationStep) -> Option<()> {
        let (budgets, was_sent) = (self.nodes[step.node].budgets, |it: &Known| {
            !it.state.is_waiting()
        });
        let (is_held, is_waiting) = (
            |it: &Known| it.state == State::Held,
            |it: &Known| it.state.is_waiting(),
        );
        match step.action {
            Action::Ask {
                agent,
                key,
                amount,
                people,
            } => {
                let intent = cast::intent(id(self.model.calls.len()), agent, key, amount);
                let ask = move |ledger: &Ledger, tx: &mut dyn Tx, now| {
                    let admission = cast::admit(ledger, tx, &intent, people, now)?;
                    if let Admission::Refused(refusal) = &admission {
                        ledger.refuse(tx, intent.subject(), refusal, now)?;
                    }
                    Ok(reply(&admission))
                };
                self.attempt(step, ask, |model, now| {
                    model.ask(agent, key, amount, people, budgets, now)
                })
            }
            Action::Approve { call, person } => {
                let (call, by) = (self.pick(call, is_held)?, Identity::new(person));
                self.attempt(
                    step,
                    move |ledger, tx, now| {
                        let (by, secrets) = (
                            Proven {
                                person: by,
                                proof: PROOF,
                            },
                            SecretArguments::default(),
                        );
                        ledger
                            .approve(
                                tx,
                                id(call),
                                Consent {
                                    by,
                                    seen: None,
                                    checklist: false,
                                    secrets,
                                },
                                now,
                            )
                            .map(yes_or_no)
                    },
                    |model, now| model.approve(call, person, now),
                )
            }
            Action::Deny { call } => {
                let (call, by) = (self.pick(call, is_waiting)?, Identity::new("ann"));
                let deny = move |ledger: &Ledger, tx: &mut dyn Tx, now| {
                    ledger.deny(tx, id(call), &by, "", now).map(yes_or_no)
                };
                self.attempt(step, deny, |model, now| model.close(call, None, now))
            }
            Action::Cancel { call, agent } => {
                let (call, by) = (self.pick(call, is_waiting)?, Identity::new(agent));
                let cancel = move |ledger: &Ledger, tx: &mut dyn Tx, now| {
                    ledger.cancel(tx, id(call), &by, now).map(yes_or_no)
                };
                self.attempt(step, cancel, |model, now| {
                    model.close(call, Some(agent), now)
                })
            }
            Action::Resume { call } => {
                let call = self.pick(call, |it| it.state == State::Queued)?;
                let Known {
                    agent,
                    key,
                    amount,
                    people,
                    ..
                } = self.model.calls[call];
                let intent = cast::intent(id(call), agent, key, amount);
                let resume = move |ledger: &Ledger, tx: &mut dyn Tx, now| match cast::admit(
                    ledger, tx, &intent, people, now,
                )? {
                    Admission::Refused(refusal) => {
                        ledger.block(tx, intent.id, refusal, now).map(|_| Reply::No)
                    }
                    admission => Ok(reply(&admission)),
                };
                self.attempt(step, resume, |model, now| model.resume(call, budgets, now))
            }
            Action::Answer { flight, answer } => {
                self.answer(flight.checked_rem(self.flights.len())?, answer, step)
            }
            Action::Settle {
                call,
                state,
                person,
            } => {
                let call = self.pick(call, |it| {
                    matches!(it.state, State::Dispatched | State::Unknown)
                })?;
                let word = ManualSettlement {
                    state,
                    by: Identity::new(person),
                    proof: Some(PROOF),
                    note: "seen".to_owned(),
                    evidence: None,
                    answer_may_come: true,
                };
                let settle = move |ledger: &Ledger, tx: &mut dyn Tx, now| {
                    ledger.settle(tx, id(call), word, now).map(yes_or_no)
                };
                self.attempt(step, settle, |model, now| {
                    model.settle(call, state, person, now)
                })
            }
            Action::ProviderReport {
                call,
                state,
                is_signed,
            } => {
                let (call, figures, evidence) = (
                    self.pick(call, was_sent)?,
                    Figures::default(),
                    String::new(),
                );
                let report = ProviderReport {
                    source: Source::Callback,
                    state,
                    figures,
                    is_proof: is_signed,
                    evidence,
                };
                let hear = move |ledger: &Ledger, tx: &mut dyn Tx, now| {
                    tx.call(id(call))?
                        .map(|before| ledger.report(tx, before, &report, now))
                        .transpose()
                };
                self.perform(step, hear, |model, _| model.report(call, state, is_signed))
            }
            Action::Read => {
                let (node, id) = (&mut self.nodes[step.node], Uuid::new_v4());
                let read = Event::new(Kind::Read, at(self.second));
                node.writer.audit_later(read.about(
                    Subject {
                        id,
                        ..Subject::default()
                    },
                    State::Succeeded,
                ));
                node.reads.push(id);
                true
            }
            Action::Freeze(wanted) => self.freeze(wanted, step),
            Action::Wait { seconds, sweeps } => {
                self.second += seconds;
                sweeps && self.perform(step, |ledger, tx, now| ledger.sweep(tx, now), Model::sweep)
            }
            Action::Crash { budgets } => self.crash(budgets, step),
        };
        Some(())
    }

    /// A node keeps trying to record an answer until it hears that it has.
    fn answer(&mut self, flight: usize, answer: Answer, step: SimulationStep) -> bool {
        let mut flight = self.flights.swap_remove(flight);
        if flight.answer.is_none() {
            // What is late is the upstream's own answer.
            let answer = if flight.is_late && !matches!(answer, Answer::Said(_)) {
                Answer::Said(State::Succeeded)
            } else {
                answer
            };
            self.executions[flight.call] -= u32::from(answer == Answer::NotSent);
            flight.answer = Some(answer);
        }
        let (call, answer, token) = (flight.call, flight.answer.unwrap(), flight.token.clone());
        let outcome = match answer {
            Answer::NotSent => Outcome::NotSent(Code::UpstreamUnavailable.because("")),
            Answer::TimedOut => Outcome::overdue(at(self.second)),
            Answer::Said(state) => Outcome::Sent {
                state,
                reasons: Vec::new(),
                reply: Box::default(),
            },
        };
        let is_acknowledged = self.perform(
            SimulationStep {
                node: flight.node,
                ..step
            },
            move |ledger, tx, now| ledger.record_once(tx, &token, id(call), outcome, now),
            |model, _| {
                _ = (!std::mem::replace(&mut flight.is_recorded, true))
                    .then(|| model.record(call, answer))
            },
        );
        if !is_acknowledged {
            self.flights.push(flight);
        } else if answer == Answer::TimedOut {
            self.flights.push(Flight {
                is_late: true,
                ..Flight::new(flight.node, call, None)
            });
        }
        is_acknowledged
    }

    fn freeze(&mut self, wanted: bool, step: SimulationStep) -> bool {
        let work = move |ledger: &Ledger, tx: &mut dyn Tx, now| match wanted {
            true => ledger
                .freeze(tx, Target::All, &Identity::new("ann"), now)
                .map(drop),
            false => ledger
                .unfreeze(tx, &Target::All, &Identity::new("ann"), now)
                .map(drop),
        };
        self.perform(step, work, |model, _| {
            model.records += usize::from(wanted || model.is_frozen);
            model.is_frozen = wanted;
        })
    }

    /// A start that fails is tried again, as a supervisor would.
    fn crash(&mut self, budgets: usize, step: SimulationStep) -> bool {
        let is_shared = self.nodes.len() > 1;
        self.flights.retain(|flight| flight.node != step.node);
        [step.fault, Fault::None].into_iter().any(|fault| {
            self.nodes[step.node] = Node::new(budgets, is_shared);
            self.perform(
                SimulationStep { fault, ..step },
                |ledger, tx, now| {
                    ledger
                        .open_meters(tx, now)
                        .and_then(|()| ledger.recover(tx, now))
                },
                |model, _| _ = (!is_shared).then(|| model.start_alone()),
            )
        })
    }
}
