//! Nodes on one faulty store, an upstream that counts its executions, and the model beside them.

mod checks;
mod commands;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use uuid::Uuid;

use super::auditor::Auditor;
use super::command::{Answer, Claim, Command, Flight, Reply, Response};
use super::driver;
use super::history::Step;
use super::model::{self, Model};
use super::setup::{self, BUDGETS, Budgets, HOLD_SECONDS, at, number};
use crate::ledger::{CommitToken, Ledger, Tx};
use crate::model::reason::Code;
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

pub struct World {
    store: Faulty,
    nodes: Vec<Node>,
    flights: Vec<Flight>,
    /// Status checks that are waiting for their answers.
    claims: Vec<Claim>,
    /// The calls that the upstream may have executed.
    executed: BTreeSet<usize>,
    model: Model,
    /// Each of the model's calls, as it was when it was last compared with the store's.
    compared: BTreeMap<usize, model::Call>,
    auditor: Auditor,
    reached: Vec<String>,
    next_number: usize,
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

impl World {
    pub fn new(count: usize) -> Self {
        let nodes: Vec<Node> = (0..count)
            .map(|node| Node::new(node % 2 * 2, count > 1))
            .collect();
        let mut store = Faulty::new();
        store.directly(|tx| {
            for node in &nodes {
                node.ledger.open_meters(tx, Timestamp::UNIX_EPOCH).unwrap();
            }
            setup::grant_mandate(&nodes[0].ledger, tx);
        });
        let mut model = Model::default();
        model.records += 1;
        Self {
            store,
            nodes,
            flights: Vec::new(),
            claims: Vec::new(),
            executed: BTreeSet::new(),
            model,
            compared: BTreeMap::new(),
            auditor: Auditor::default(),
            reached: Vec::new(),
            next_number: 0,
            second: START_SECOND,
        }
    }

    pub fn take(&mut self, step: &Step) {
        let count = self.nodes.len();
        match *step {
            Step::Batch {
                node,
                ref actions,
                fault,
            } => {
                let commands = self.commands_for(node % count, actions);
                if !commands.is_empty() {
                    self.commit(node % count, commands, fault);
                }
            }
            Step::Wait { seconds } => self.second += seconds,
            // The first check after the two days is the last, and the next claim gives up.
            Step::StatusOutage { node } => {
                for seconds in [180_000, 2000] {
                    self.second += seconds;
                    self.commit(node % count, vec![Command::ClaimChecks], Fault::None);
                }
            }
            Step::Crash {
                node,
                budgets,
                fault,
            } => self.crash(node % count, budgets, fault),
        }
    }

    /// Ends the faults and lets time pass. No call may be left waiting. Returns the situations that
    /// the history reached.
    pub fn finish(mut self) -> Vec<String> {
        self.second += 2 * HOLD_SECONDS;
        for node in 0..self.nodes.len() {
            self.commit(node, vec![Command::Sweep], Fault::None);
        }
        self.check_at_end();
        self.reached
    }

    fn clock(&self, node: usize) -> i64 {
        self.second + CLOCK_ERRORS_SECONDS[node]
    }

    /// A start that fails is tried again, as a supervisor would.
    fn crash(&mut self, node: usize, budgets: usize, fault: Fault) {
        let is_alone = self.nodes.len() == 1;
        self.flights.retain(|flight| flight.node != node);
        for fault in [fault, Fault::None] {
            self.nodes[node] = Node::new(budgets, !is_alone);
            if self.commit(node, vec![Command::Start { is_alone }], fault) {
                return;
            }
        }
    }

    /// Runs one batch on a node, and on the model those of its commands that were committed.
    /// Returns whether the node was told that all were.
    fn commit(&mut self, node: usize, commands: Vec<Command>, fault: Fault) -> bool {
        let now = self.clock(node);
        let Node { ledger, writer, .. } = &mut self.nodes[node];
        let transactions = commands.iter().cloned().map(|command| {
            let ledger = ledger.clone();
            move |tx: &mut dyn Tx| driver::run(&ledger, tx, command.clone(), at(now))
        });
        let results = writer.commit(&mut self.store, fault, transactions);
        let acknowledged = results
            .iter()
            .filter(|result| matches!(result, CommitResult::Acknowledged(_)))
            .count();
        let size = commands.len();
        if 0 < acknowledged && acknowledged < size {
            self.model
                .note("batch: one command fails and others commit");
        } else if size > 1 && fault == Fault::Acknowledgement {
            self.model
                .note("batch: several commands lose their acknowledgement");
        }

        let newest_before = self.model.calls.keys().next_back().copied();
        for (command, result) in commands.into_iter().zip(results) {
            let is_committed = !matches!(result, CommitResult::Undone);
            let is_acknowledged = matches!(result, CommitResult::Acknowledged(_));
            if is_committed {
                let expected = self.model.apply(&command, self.nodes[node].budgets, now);
                if let CommitResult::Acknowledged((response, claimed)) = result {
                    assert_eq!(response, expected, "the response is not the model's");
                    self.note_dependency(&response, newest_before);
                    self.claims.extend(claimed.into_iter().map(|stored| Claim {
                        schedule: self.model.calls[&number(stored.id())].schedule,
                        stored: Box::new(stored),
                    }));
                }
                if let Reply::Send(call) = expected.reply {
                    self.dispatch(node, call, is_acknowledged);
                }
            }
            if let Command::Record(mut flight, answer) = command {
                if !is_acknowledged {
                    // A node keeps trying to record an answer until it is told that it has.
                    flight.is_recorded |= is_committed;
                    self.flights.push(flight);
                } else if answer == Answer::TimedOut {
                    let late = Flight {
                        is_late: true,
                        ..self.flight(flight.node, flight.call)
                    };
                    self.flights.push(late);
                }
            }
        }
        self.reached.append(&mut self.model.reached);
        self.check(node);
        acknowledged == size
    }

    /// A node sends only what it knows to be committed, and records the rest as not sent.
    fn dispatch(&mut self, node: usize, call: usize, is_acknowledged: bool) {
        let mut flight = self.flight(node, call);
        if is_acknowledged {
            assert!(self.executed.insert(call), "one key was sent twice");
        } else {
            flight.answer = Some(Answer::NotSent);
        }
        self.flights.push(flight);
    }

    fn flight(&self, node: usize, call: usize) -> Flight {
        Flight {
            node,
            call,
            request: self.model.calls[&call].as_sent(),
            answer: None,
            token: CommitToken::default(),
            is_recorded: false,
            is_late: false,
        }
    }

    /// Notes a response that depends on a call which its own batch made.
    fn note_dependency(&mut self, response: &Response, newest_before: Option<usize>) {
        let is_new = |call: usize| Some(call) > newest_before;
        match response.reply {
            Reply::Replay(call, _) if is_new(call) => {
                self.model.note("batch: repeats a call of the same batch")
            }
            Reply::Refused(Code::BudgetExhausted)
                if self
                    .model
                    .calls
                    .values()
                    .any(|call| is_new(call.number) && call.spent() > 0) =>
            {
                self.model
                    .note("batch: over budget after a call of the same batch");
            }
            _ => {}
        }
        if let Some((twin, _)) = response.input.as_ref().and_then(|input| input.shown_twin)
            && is_new(twin)
        {
            self.model.note("batch: twin of a call of the same batch");
        }
    }
}
