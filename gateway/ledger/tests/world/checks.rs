//! Compares what is stored with the model, after every commit.

use super::World;
use crate::ledger::tests::command::{Request, Tool};
use crate::ledger::tests::driver::policy_totals;
use crate::ledger::tests::model;
use crate::ledger::tests::setup::{self, AGENTS, PAYEES, at, id};
use crate::ledger::{Call, CallFilter};
use crate::model::state::State;

fn compare(stored: &Call, expected: &model::Call) {
    assert_eq!(
        stored.state, expected.state,
        "a call's state is not the model's"
    );
    let hold = stored.hold.as_ref();
    let voters: Vec<&str> = hold
        .iter()
        .flat_map(|hold| &hold.votes)
        .map(|vote| vote.by.as_str())
        .collect();
    assert_eq!(
        (hold.map_or(0, |hold| hold.approvals_needed), &voters),
        (expected.approvals_needed, &expected.voters),
        "a call's votes are not the model's"
    );
    assert_eq!(
        stored
            .escrow
            .as_ref()
            .map(|escrow| (escrow.captured_minor, escrow.returned_minor)),
        expected
            .escrow
            .as_ref()
            .map(|escrow| (escrow.captured, escrow.returned)),
        "an escrow is not the model's"
    );
    let amount = expected.request.amount;
    assert_eq!(
        stored
            .escrow
            .iter()
            .any(|escrow| escrow.next_poll_at.is_some()),
        expected
            .escrow
            .iter()
            .any(|escrow| escrow.captured + escrow.returned < amount),
        "an escrow must be polled exactly while it is open"
    );
    assert_eq!(
        stored.check.as_ref().map(|check| check.next_at.as_second()),
        expected.schedule.map(|schedule| schedule.due_at),
        "a call's next status check is not the model's"
    );
}

impl World {
    pub(super) fn check(&mut self, node: usize) {
        self.store
            .directly(|tx| self.auditor.follow(tx, &self.model));
        if self.store.has_committed() {
            for read in self.nodes[node].reads.drain(..) {
                assert!(
                    self.auditor.reads.contains(&read),
                    "a read's record was lost"
                );
            }
        }
        self.check_changed_calls();
        self.check_sums(node);
    }

    /// Reading every call after every commit would be slow, so the rest wait for the end.
    fn check_changed_calls(&mut self) {
        for (number, expected) in &self.model.calls {
            if self.compared.get(number) != Some(expected) {
                let stored = self.store.directly(|tx| tx.call(id(*number))).unwrap();
                compare(&stored.expect("a call was not stored"), expected);
                self.compared.insert(*number, expected.clone());
            }
        }
    }

    /// Checks the mandate, and the node's balances and totals for one agent and payee, in rotation.
    fn check_sums(&mut self, node: usize) {
        self.store.directly(|tx| {
            let mandate = tx.mandate(uuid::Uuid::nil()).unwrap().unwrap();
            assert_eq!(
                mandate.spent_minor,
                self.model.drawn_on_mandate(),
                "the mandate differs from the calls"
            );

            let node = &self.nodes[node];
            let now = self.second;
            let request = Request {
                agent: AGENTS[self.model.records % AGENTS.len()],
                key: 0,
                tool: Tool::Transfer,
                payee: PAYEES[self.model.records / AGENTS.len() % PAYEES.len()],
                amount: 0,
                nonce: None,
                people: 0,
            };
            let intent = setup::intent(self.next_number, &request);
            let meters = tx.meters().unwrap();
            for (budget, limit) in node.ledger.budgets().zip(&node.budgets.limits) {
                // A meter that another node has removed is rebuilt before it is next read.
                if meters.contains(&budget.meter) {
                    let bucket = budget.bucket_of(&intent.spender(), at(now)).unwrap();
                    assert_eq!(
                        tx.balance(&bucket).unwrap(),
                        self.model.balance(
                            self.next_number,
                            request.agent,
                            limit,
                            node.budgets,
                            now
                        ),
                        "a balance differs from the calls"
                    );
                }
            }
            assert_eq!(
                policy_totals(&node.ledger.totals(tx, &intent, None, at(now)).unwrap()[0]),
                self.model
                    .totals(self.next_number, &request, node.budgets, now),
                "the totals differ from the calls"
            );
        });
    }

    pub(super) fn check_at_end(&mut self) {
        let stored = self
            .store
            .directly(|tx| tx.calls(&CallFilter::default()))
            .unwrap();
        assert_eq!(
            stored.len(),
            self.model.calls.len(),
            "the store has other calls than the model"
        );
        let polled = stored
            .iter()
            .filter_map(|call| call.escrow.as_ref()?.next_poll_at);
        assert_eq!(
            self.store
                .directly(|tx| tx.count_documents("escrow_poll"))
                .unwrap(),
            polled.count() as i64,
            "the queue of polls differs from the escrows"
        );
        for (stored, expected) in stored.iter().rev().zip(self.model.calls.values()) {
            compare(stored, expected);
            assert!(
                !matches!(
                    stored.state,
                    State::Held | State::Queued | State::Dispatched
                ),
                "a call was left waiting"
            );
        }
    }
}
