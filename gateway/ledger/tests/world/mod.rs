//! Nodes on one faulty store, a bank that counts its executions, and the model beside them.

mod actions;

use std::sync::Arc;

use jiff::Timestamp;
use uuid::Uuid;

use super::cast::{self, AGENTS, BUDGETS, Budgets, HOLD_SECONDS, at};
use super::evidence::Auditor;
use super::model::{Model, Reply};
use super::{Action, Answer, SimulationStep};
use crate::ledger::{CommitToken, Ledger, Stored, Tx};
use crate::store::faulty::{CommitResult, Fault, Faulty, Writer};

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
    token: CommitToken,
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
        Self {
            budgets,
            ledger: budgets.ledger(is_shared),
            writer: Writer::default(),
            reads: Vec::new(),
        }
    }
}

impl Flight {
    fn new(node: usize, call: usize, answer: Option<Answer>) -> Self {
        Self {
            node,
            call,
            answer,
            token: CommitToken::default(),
            is_recorded: false,
            is_late: false,
        }
    }
}

impl World {
    pub fn new(count: usize) -> Self {
        let nodes: Vec<Node> = (0..count)
            .map(|node| Node::new(node % 2 * 2, count > 1))
            .collect();
        let (mut store, mut model) = (Faulty::new(), Model::default());
        nodes.iter().for_each(|node| {
            node.ledger
                .open_meters(store.directly(), Timestamp::UNIX_EPOCH)
                .unwrap()
        });
        cast::grant_mandate(&nodes[0].ledger, store.directly());
        model.records += 1;
        let (flights, executions, auditor) = (Vec::new(), Vec::new(), Auditor::default());
        Self {
            store,
            nodes,
            flights,
            executions,
            model,
            auditor,
            second: START_SECOND,
        }
    }

    /// Ends the faults and lets time pass. No call may be left waiting. Returns every change of
    /// state so far.
    pub fn recover(mut self) -> Vec<String> {
        for node in 0..self.nodes.len() {
            self.take(SimulationStep {
                node,
                action: Action::Wait {
                    seconds: HOLD_SECONDS,
                    sweeps: true,
                },
                fault: Fault::None,
            });
        }
        assert!(
            !self
                .store
                .states()
                .iter()
                .any(|state| ["held", "queued", "dispatched"].contains(&state.as_str()))
        );
        self.model.moves
    }

    pub fn take(&mut self, step: SimulationStep) {
        let step = SimulationStep {
            node: step.node % self.nodes.len(),
            ..step
        };
        self.act(step);
        self.check(step.node);
    }

    /// Runs `work` on a node, and `expect` on the model if the work was committed. Returns whether
    /// the node heard that it was.
    fn attempt(
        &mut self,
        SimulationStep { node, fault, .. }: SimulationStep,
        work: impl FnOnce(&Ledger, &mut dyn Tx, Timestamp) -> Stored<Reply> + Send + 'static,
        expect: impl FnOnce(&mut Model, i64) -> Reply,
    ) -> bool {
        let (
            now,
            Node {
                ledger,
                writer,
                reads,
                ..
            },
        ) = (
            self.second + CLOCK_ERRORS_SECONDS[node],
            &mut self.nodes[node],
        );
        let ledger = ledger.clone();
        let result = writer.transact(&mut self.store, fault, move |tx| work(&ledger, tx, at(now)));
        let expected =
            (!matches!(result, CommitResult::Undone)).then(|| expect(&mut self.model, now));
        self.executions.resize(self.model.calls.len(), 0);
        match (&result, expected) {
            (CommitResult::Acknowledged(Reply::Send(call)), _) if *call < self.executions.len() => {
                self.executions[*call] += 1;
                assert_eq!(self.executions[*call], 1, "one key was sent twice");
                self.flights.push(Flight::new(node, *call, None));
            }
            (CommitResult::CommittedUnheard, Some(Reply::Send(call))) => {
                self.flights
                    .push(Flight::new(node, call, Some(Answer::NotSent)));
            }
            _ => {}
        }
        if let CommitResult::Acknowledged(reply) = result {
            assert_eq!(Some(reply), expected, "the reply is not the model's");
        }
        self.auditor.follow(self.store.directly(), &self.model);
        if self.store.has_committed() {
            assert!(
                reads
                    .drain(..)
                    .all(|read| self.auditor.reads.contains(&read)),
                "a read's record was lost"
            );
        }
        matches!(result, CommitResult::Acknowledged(_))
    }

    /// The same, for work that has no reply.
    fn perform<T>(
        &mut self,
        step: SimulationStep,
        work: impl FnOnce(&Ledger, &mut dyn Tx, Timestamp) -> Stored<T> + Send + 'static,
        expect: impl FnOnce(&mut Model, i64),
    ) -> bool {
        let work =
            move |ledger: &Ledger, tx: &mut dyn Tx, now| work(ledger, tx, now).map(|_| Reply::Yes);
        self.attempt(step, work, |model, now| {
            expect(model, now);
            Reply::Yes
        })
    }

    /// The store must hold just what the model does, by every meter that `node` would believe.
    fn check(&mut self, node: usize) {
        let expected: Vec<&str> = self
            .model
            .calls
            .iter()
            .map(|known| known.state.into())
            .collect();
        assert_eq!(
            self.store.states(),
            expected,
            "the calls are not in the model's states"
        );
        let (
            tx,
            now,
            Node {
                budgets, ledger, ..
            },
        ) = (self.store.directly(), self.second, &self.nodes[node]);
        let mandate = tx.mandate(Uuid::nil()).unwrap().unwrap();
        assert_eq!(
            mandate.spent_minor,
            self.model.drawn_on_mandate(),
            "the mandate differs from the calls"
        );

        let meters = tx.meters().unwrap();
        let intent = cast::intent(Uuid::nil(), AGENTS[expected.len() % 2], 0, 0);
        let spent = |limit| {
            self.model.spent(
                intent.agent().as_str(),
                limit,
                budgets.utc_offset_seconds,
                now,
            )
        };
        for (budget, limit) in ledger
            .budgets()
            .zip(&budgets.limits)
            .filter(|(it, _)| meters.contains(&it.meter))
        {
            let balance = tx
                .balance(&budget.bucket_of(&intent.spender(), at(now)).unwrap())
                .unwrap();
            assert_eq!(balance, spent(limit), "a balance differs from the calls");
        }
        // Every node's first budget is per agent and day, as this total is.
        let totals = serde_json::json!(ledger.totals(tx, &intent, None, at(now)).unwrap());
        // A clock that is ahead can have counted calls in tomorrow.
        let tomorrow = self.model.spent(
            intent.agent().as_str(),
            &budgets.limits[0],
            budgets.utc_offset_seconds,
            now + 86_400,
        );
        assert_eq!(
            totals["agent_today_minor"],
            spent(&budgets.limits[0]) + tomorrow,
            "the totals differ from the calls"
        );
    }
}
