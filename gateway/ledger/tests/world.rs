//! Nodes on one faulty store, a bank that counts its executions, and the model beside them.

use std::sync::Arc;

use jiff::Timestamp;
use uuid::Uuid;

use super::cast::{self, AGENTS, BUDGETS, Budgets, HOLD_SECONDS, at, id};
use super::evidence::Auditor;
use super::model::{Heard, Known, Model};
use super::{Action, Answer, Step};
use crate::audit::{Event, Kind, Subject};
use crate::auth::Identity;
use crate::freeze::Target;
use crate::ledger::{Admission, Ledger, Outcome, Receipt, Report, SecretArguments, Source, Stored, Tx, Word};
use crate::payment::Figures;
use crate::reason::Code;
use crate::state::State;
use crate::store::faulty::{Fate, Fault, Faulty, Writer};

/// Ten minutes before a midnight in UTC.
const START_SECOND: i64 = 1_780_357_800;
const CLOCK_ERRORS_SECONDS: [i64; 3] = [0, 2, -3];

struct Node {
    budgets: &'static Budgets,
    ledger: Arc<Ledger>,
    writer: Writer,
    /// Reads that it has answered since it last committed.
    reads: Vec<Uuid>,
}

/// A dispatch that its node has yet to write the end of.
struct Flight {
    node: usize,
    call: usize,
    /// What the node is trying to record, once there is something.
    answer: Option<Answer>,
    receipt: Receipt,
    is_recorded: bool,
    is_late: bool,
}

pub struct World {
    store: Faulty,
    nodes: Vec<Node>,
    flights: Vec<Flight>,
    /// For each call, how often the bank may have executed it.
    executions: Vec<u32>,
    model: Model,
    auditor: Auditor,
    second: i64,
}

impl Node {
    fn new(budgets: usize, is_shared: bool) -> Self {
        let budgets = &BUDGETS[budgets];
        Self { budgets, ledger: budgets.ledger(is_shared), writer: Writer::default(), reads: Vec::new() }
    }
}

impl Flight {
    fn new(node: usize, call: usize, answer: Option<Answer>) -> Self {
        Self { node, call, answer, receipt: Receipt::default(), is_recorded: false, is_late: false }
    }
}

fn yes_or_no<T, E>(ruling: Result<T, E>) -> Heard {
    if ruling.is_ok() { Heard::Yes } else { Heard::No }
}

fn heard(admission: &Admission) -> Heard {
    let number = |id: Uuid| usize::try_from(id.as_u128()).unwrap() - 1;
    match admission {
        Admission::Dispatched(call) => Heard::Send(number(call.id())),
        Admission::Held(_) => Heard::Yes,
        Admission::Replay(call) => Heard::Replay(number(call.id()), call.state),
        Admission::Refused(_) => Heard::No,
    }
}

impl World {
    pub fn new(count: usize) -> Self {
        let nodes: Vec<Node> = (0..count).map(|node| Node::new(node % 2 * 2, count > 1)).collect();
        let (mut store, mut model) = (Faulty::new(), Model::default());
        nodes.iter().for_each(|node| node.ledger.open_meters(store.directly()).unwrap());
        cast::grant_mandate(&nodes[0].ledger, store.directly());
        model.records += 1;
        let (flights, executions, auditor) = (Vec::new(), Vec::new(), Auditor::default());
        Self { store, nodes, flights, executions, model, auditor, second: START_SECOND }
    }

    /// Ends the faults and lets time pass. No call may be left waiting. Returns every change of state so far.
    pub fn recover(mut self) -> Vec<String> {
        for node in 0..self.nodes.len() {
            self.take(Step { node, action: Action::Wait { seconds: HOLD_SECONDS, sweeps: true }, fault: Fault::None });
        }
        assert!(!self.store.states().iter().any(|state| ["held", "queued", "dispatched"].contains(&state.as_str())));
        self.model.moves
    }

    pub fn take(&mut self, step: Step) {
        let step = Step { node: step.node % self.nodes.len(), ..step };
        self.act(step);
        self.check(step.node);
    }

    /// Mostly a call for which the action is apt, and now and then any. `None` if there are no calls.
    fn pick(&self, number: usize, is_apt: impl Fn(&Known) -> bool) -> Option<usize> {
        let all = 0..self.model.calls.len();
        let apt: Vec<usize> = all.clone().filter(|call| is_apt(&self.model.calls[*call])).collect();
        let among = if apt.is_empty() || number.is_multiple_of(5) { all.collect() } else { apt };
        (number / 5).checked_rem(among.len()).map(|place| among[place])
    }

    fn act(&mut self, step: Step) -> Option<()> {
        let (budgets, was_sent) = (self.nodes[step.node].budgets, |it: &Known| !it.state.is_waiting());
        let (is_held, is_waiting) = (|it: &Known| it.state == State::Held, |it: &Known| it.state.is_waiting());
        match step.action {
            Action::Ask { agent, key, amount, people } => {
                let intent = cast::intent(id(self.model.calls.len()), agent, key, amount);
                let ask = move |ledger: &Ledger, tx: &mut dyn Tx, now| {
                    let admission = cast::admit(ledger, tx, &intent, people, now)?;
                    if let Admission::Refused(refusal) = &admission {
                        ledger.refuse(tx, intent.subject(), refusal, now)?;
                    }
                    Ok(heard(&admission))
                };
                self.attempt(step, ask, |model, now| model.ask(agent, key, amount, people, budgets, now))
            }
            Action::Approve { call, person } => {
                let (call, by) = (self.pick(call, is_held)?, Identity::new(person));
                self.attempt(
                    step,
                    move |ledger, tx, now| {
                        ledger.approve(tx, id(call), &by, SecretArguments::default(), now).map(yes_or_no)
                    },
                    |model, now| model.approve(call, person, now),
                )
            }
            Action::Deny { call } => {
                let (call, by) = (self.pick(call, is_waiting)?, Identity::new("ann"));
                let deny =
                    move |ledger: &Ledger, tx: &mut dyn Tx, now| ledger.deny(tx, id(call), &by, "", now).map(yes_or_no);
                self.attempt(step, deny, |model, now| model.close(call, None, now))
            }
            Action::Cancel { call, agent } => {
                let (call, by) = (self.pick(call, is_waiting)?, Identity::new(agent));
                let cancel =
                    move |ledger: &Ledger, tx: &mut dyn Tx, now| ledger.cancel(tx, id(call), &by, now).map(yes_or_no);
                self.attempt(step, cancel, |model, now| model.close(call, Some(agent), now))
            }
            Action::Resume { call } => {
                let call = self.pick(call, |it| it.state == State::Queued)?;
                let Known { agent, key, amount, people, .. } = self.model.calls[call];
                let intent = cast::intent(id(call), agent, key, amount);
                let resume =
                    move |ledger: &Ledger, tx: &mut dyn Tx, now| match cast::admit(ledger, tx, &intent, people, now)? {
                        Admission::Refused(refusal) => ledger.block(tx, intent.id, refusal, now).map(|_| Heard::No),
                        admission => Ok(heard(&admission)),
                    };
                self.attempt(step, resume, |model, now| model.resume(call, budgets, now))
            }
            Action::Answer { flight, answer } => self.answer(flight.checked_rem(self.flights.len())?, answer, step),
            Action::Settle { call, state, person } => {
                let call = self.pick(call, |it| matches!(it.state, State::Dispatched | State::Unknown))?;
                let word = Word { state, by: Identity::new(person), note: "seen".to_owned(), evidence: None };
                let settle =
                    move |ledger: &Ledger, tx: &mut dyn Tx, now| ledger.settle(tx, id(call), word, now).map(yes_or_no);
                self.attempt(step, settle, |model, now| model.settle(call, state, person, now))
            }
            Action::Report { call, state, is_signed } => {
                let (call, figures, evidence) = (self.pick(call, was_sent)?, Figures::default(), String::new());
                let report = Report { source: Source::Callback, state, figures, is_proof: is_signed, evidence };
                let hear = move |ledger: &Ledger, tx: &mut dyn Tx, now| {
                    tx.call(id(call))?.map(|before| ledger.report(tx, before, &report, now)).transpose()
                };
                self.perform(step, hear, |model, _| model.report(call, state, is_signed))
            }
            Action::Read => {
                let (node, id) = (&mut self.nodes[step.node], Uuid::new_v4());
                let read = Event::new(Kind::Read, at(self.second));
                node.writer.audit_later(read.about(Subject { id, ..Subject::default() }, State::Succeeded));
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

    /// Runs `work` on a node, and `expect` on the model if the work was committed. Returns whether
    /// the node heard that it was.
    fn attempt(
        &mut self,
        Step { node, fault, .. }: Step,
        work: impl FnOnce(&Ledger, &mut dyn Tx, Timestamp) -> Stored<Heard> + Send + 'static,
        expect: impl FnOnce(&mut Model, i64) -> Heard,
    ) -> bool {
        let (now, Node { ledger, writer, reads, .. }) =
            (self.second + CLOCK_ERRORS_SECONDS[node], &mut self.nodes[node]);
        let ledger = ledger.clone();
        let fate = writer.transact(&mut self.store, fault, move |tx| work(&ledger, tx, at(now)));
        let expected = (!matches!(fate, Fate::Undone)).then(|| expect(&mut self.model, now));
        self.executions.resize(self.model.calls.len(), 0);
        match (&fate, expected) {
            (Fate::Acknowledged(Heard::Send(call)), _) if *call < self.executions.len() => {
                self.executions[*call] += 1;
                assert_eq!(self.executions[*call], 1, "one key was sent twice");
                self.flights.push(Flight::new(node, *call, None));
            }
            (Fate::CommittedUnheard, Some(Heard::Send(call))) => {
                self.flights.push(Flight::new(node, call, Some(Answer::NotSent)));
            }
            _ => {}
        }
        if let Fate::Acknowledged(heard) = fate {
            assert_eq!(Some(heard), expected, "the reply is not the model's");
        }
        self.auditor.follow(self.store.directly(), &self.model);
        if self.store.has_committed() {
            assert!(reads.drain(..).all(|read| self.auditor.reads.contains(&read)), "a read's record was lost");
        }
        matches!(fate, Fate::Acknowledged(_))
    }

    /// The same, for work that has no reply.
    fn perform<T>(
        &mut self,
        step: Step,
        work: impl FnOnce(&Ledger, &mut dyn Tx, Timestamp) -> Stored<T> + Send + 'static,
        expect: impl FnOnce(&mut Model, i64),
    ) -> bool {
        let work = move |ledger: &Ledger, tx: &mut dyn Tx, now| work(ledger, tx, now).map(|_| Heard::Yes);
        self.attempt(step, work, |model, now| {
            expect(model, now);
            Heard::Yes
        })
    }

    /// A node keeps trying to record an answer until it hears that it has.
    fn answer(&mut self, flight: usize, answer: Answer, step: Step) -> bool {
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
        let (call, answer, receipt) = (flight.call, flight.answer.unwrap(), flight.receipt.clone());
        let outcome = match answer {
            Answer::NotSent => Outcome::NotSent(Code::UpstreamUnavailable.because("")),
            Answer::TimedOut => Outcome::unknown(""),
            Answer::Said(state) => Outcome::Sent { state, reasons: Vec::new(), reply: Box::default() },
        };
        let is_acknowledged = self.perform(
            Step { node: flight.node, ..step },
            move |ledger, tx, now| ledger.record_once(tx, &receipt, id(call), outcome, now),
            |model, _| _ = (!std::mem::replace(&mut flight.is_recorded, true)).then(|| model.record(call, answer)),
        );
        if !is_acknowledged {
            self.flights.push(flight);
        } else if answer == Answer::TimedOut {
            self.flights.push(Flight { is_late: true, ..Flight::new(flight.node, call, None) });
        }
        is_acknowledged
    }

    fn freeze(&mut self, wanted: bool, step: Step) -> bool {
        let work = move |ledger: &Ledger, tx: &mut dyn Tx, now| match wanted {
            true => ledger.freeze(tx, Target::All, &Identity::new("ann"), now).map(drop),
            false => ledger.unfreeze(tx, &Target::All, &Identity::new("ann"), now).map(drop),
        };
        self.perform(step, work, |model, _| {
            model.records += usize::from(wanted || model.is_frozen);
            model.is_frozen = wanted;
        })
    }

    /// A start that fails is tried again, as a supervisor would.
    fn crash(&mut self, budgets: usize, step: Step) -> bool {
        let is_shared = self.nodes.len() > 1;
        self.flights.retain(|flight| flight.node != step.node);
        [step.fault, Fault::None].into_iter().any(|fault| {
            self.nodes[step.node] = Node::new(budgets, is_shared);
            self.perform(
                Step { fault, ..step },
                |ledger, tx, now| ledger.open_meters(tx).and_then(|()| ledger.recover(tx, now)),
                |model, _| _ = (!is_shared).then(|| model.start_alone()),
            )
        })
    }

    /// The store must hold just what the model does, by every meter that `node` would believe.
    fn check(&mut self, node: usize) {
        let expected: Vec<&str> = self.model.calls.iter().map(|known| known.state.into()).collect();
        assert_eq!(self.store.states(), expected, "the calls are not in the model's states");
        let (tx, now, Node { budgets, ledger, .. }) = (self.store.directly(), self.second, &self.nodes[node]);
        let mandate = tx.mandate(Uuid::nil()).unwrap().unwrap();
        assert_eq!(mandate.spent_minor, self.model.drawn_on_mandate(), "the mandate differs from the calls");

        let meters = tx.meters().unwrap();
        let intent = cast::intent(Uuid::nil(), AGENTS[expected.len() % 2], 0, 0);
        let spent = |limit| self.model.spent(intent.agent().as_str(), limit, budgets.utc_offset_seconds, now);
        for (budget, limit) in ledger.budgets().iter().zip(&budgets.limits).filter(|(it, _)| meters.contains(&it.meter))
        {
            let balance = tx.balance(&budget.bucket_of(&intent.spender(), at(now)).unwrap()).unwrap();
            assert_eq!(balance, spent(limit), "a balance differs from the calls");
        }
        // Every node's first budget is per agent and day, as this total is.
        let totals = serde_json::json!(ledger.totals(tx, &intent, None, at(now)).unwrap());
        // A clock that is ahead can have counted calls in tomorrow.
        let tomorrow =
            self.model.spent(intent.agent().as_str(), &budgets.limits[0], budgets.utc_offset_seconds, now + 86_400);
        assert_eq!(
            totals["agent_today_minor"],
            spent(&budgets.limits[0]) + tomorrow,
            "the totals differ from the calls"
        );
    }
}
