//! The simulation of batches: two nodes, single payments among the batches, and a fault at any step.
//!
//! After each step the store is compared with what the upstream executed and with what people
//! voted for. Both are recorded here from what the nodes were told, and not read from the store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use uuid::Uuid;

use super::command::{Request, Tool};
use super::setup::{self, AGENTS, BUDGETS, HOLD_SECONDS, LEASE_SECONDS, PAYEES, PROOF, at};
use crate::ledger::batches::{Pages, Row, RowOf, row_id, row_key};
use crate::ledger::{
    Admission, Call, CallFilter, Clearance, Consent, Facts, Intent, Ledger, Outcome, Plan, Stored,
    Tx,
};
use crate::model::caller::Identity;
use crate::model::freeze::Target;
use crate::model::proof::Proven;
use crate::model::quorum::Quorum;
use crate::model::reason::Code;
use crate::model::state::State;
use crate::store::faulty::{CommitResult, Fault, Faulty, Writer};

const PEOPLE: [&str; 3] = ["ann", "bob", "cy"];
const STEPS_PER_HISTORY: u32 = 120;
const PACE: usize = 2;

fn plan(approvals: u8) -> Plan {
    Plan {
        clearance: match approvals {
            0 => Clearance::Waived,
            _ => Clearance::People {
                quorum: Quorum::of(approvals),
                hold_for: Duration::from_secs(HOLD_SECONDS.unsigned_abs()),
            },
        },
        reasons: Vec::new(),
        evidence: Default::default(),
        lease: Duration::from_secs(LEASE_SECONDS.unsigned_abs()),
        deferral: None,
    }
}

/// A batch as people know it.
#[derive(Default)]
struct Known {
    amounts: BTreeMap<u32, i64>,
    struck: BTreeSet<u32>,
    /// Those whose votes are for the rows that are left.
    voters: BTreeSet<&'static str>,
    is_stopped: bool,
}

struct World {
    rng: Rng,
    store: Faulty,
    writers: [Writer; 2],
    ledger: Arc<Ledger>,
    second: i64,
    calls_made: usize,
    is_calm: bool,
    is_frozen: bool,
    batches: BTreeMap<Uuid, Known>,
    in_flight: Vec<Uuid>,
    executed: BTreeSet<Uuid>,
    reached: BTreeSet<&'static str>,
}

impl World {
    fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            store: Faulty::new(),
            writers: Default::default(),
            ledger: BUDGETS[0].ledger(true),
            second: 86_400,
            calls_made: 0,
            is_calm: false,
            is_frozen: false,
            batches: BTreeMap::new(),
            in_flight: Vec::new(),
            executed: BTreeSet::new(),
            reached: BTreeSet::new(),
        }
    }

    /// Gives the result of a transaction that took effect, and whether its node heard so.
    fn commit<T: Clone + Send + 'static>(
        &mut self,
        work: impl Fn(&Ledger, &mut dyn Tx, jiff::Timestamp) -> Stored<T> + Clone + Send + 'static,
    ) -> Option<(T, bool)> {
        let fault = match self.rng.u32(0..20) {
            _ if self.is_calm => Fault::None,
            0 => Fault::Statement(self.rng.u32(0..20)),
            1 => Fault::Connection(self.rng.u32(0..20)),
            2 => Fault::Acknowledgement,
            _ => Fault::None,
        };
        let (ledger, now) = (self.ledger.clone(), at(self.second));
        let last = Arc::new(parking_lot::Mutex::new(None));
        let kept = last.clone();
        let transaction = move |tx: &mut dyn Tx| {
            let result = work(&ledger, tx, now)?;
            *kept.lock() = Some(result);
            Ok(())
        };
        let writer = &mut self.writers[self.rng.usize(0..2)];
        let results = writer.commit(&mut self.store, fault, [transaction].into_iter());
        let result = last.lock().take();
        match results[0] {
            CommitResult::Acknowledged(()) => Some((result?, true)),
            CommitResult::Unacknowledged => Some((result?, false)),
            CommitResult::Undone => None,
        }
    }

    fn payment(&mut self) -> Intent {
        self.calls_made += 1;
        let request = Request {
            agent: AGENTS[0],
            key: 0,
            tool: Tool::Transfer,
            payee: PAYEES[self.rng.usize(0..3)],
            amount: 40 * self.rng.i64(1..=3),
            nonce: None,
            people: 0,
        };
        Intent {
            id: Uuid::from_u128((self.calls_made as u128) << 24),
            key: Some(self.calls_made.to_string()),
            ..(*setup::intent(self.calls_made, &request)).clone()
        }
    }

    fn hold(&mut self) {
        let Intent { id, key, .. } = self.payment();
        let (mut known, mut rows) = (Known::default(), Vec::new());
        for number in 1..=self.rng.u32(2..=6) {
            let row = Intent {
                id: row_id(id, number),
                key: key.as_deref().map(|key| row_key(key, number)),
                row_of: Some(RowOf {
                    batch: id,
                    number,
                    reference: None,
                }),
                ..self.payment()
            };
            (known.amounts).insert(number, row.amount().unwrap().amount_minor);
            rows.extend(Row::new(Arc::new(row), &Facts::default(), Vec::new()));
        }
        let (intent, pages) = Pages::of(rows, None).unwrap();
        let arguments = [("items".to_owned(), id.to_string().into())];
        let intent = Arc::new(Intent {
            key,
            arguments: arguments.into_iter().collect(),
            ..intent
        });
        let held = self.commit(move |ledger, tx, now| {
            let admission = ledger.hold_batch(tx, &intent, &pages, plan(2), now)?;
            Ok(matches!(admission, Admission::Held(_)))
        });
        match held {
            Some((true, _)) => _ = self.batches.insert(id, known),
            Some((false, _)) => _ = self.reached.insert("a batch is refused"),
            None => {}
        }
    }

    /// Admits a single payment, or a queued row whose recheck asks for so many approvals.
    fn send(&mut self, intent: Arc<Intent>, approvals: u8) {
        let (id, row_of) = (intent.id, intent.row_of.clone());
        let admitted = self.commit(move |ledger, tx, now| {
            match ledger.admit(tx, &intent, &Default::default(), now, |_| {
                Ok(plan(approvals))
            })? {
                Admission::Dispatched(_) => Ok(true),
                Admission::Refused(refusal) => ledger.block(tx, id, refusal, now).map(|_| false),
                Admission::Held(_) | Admission::Replay(_) => Ok(false),
            }
        });
        if admitted != Some((true, true)) {
            return;
        }
        assert!(!self.is_frozen, "a call was sent under a freeze");
        if let Some(RowOf { batch, number, .. }) = row_of {
            let known = &self.batches[&batch];
            assert!(!known.is_stopped, "a row of a stopped batch was sent");
            assert!(!known.struck.contains(&number), "a struck row was sent");
            let needed = approvals.max(2).into();
            assert!(
                known.voters.len() >= needed,
                "a row was sent without its votes"
            );
            self.reached.insert("a row is sent");
        }
        self.in_flight.push(id);
    }

    fn answer(&mut self) {
        let Some(id) = self.in_flight.pop() else {
            return;
        };
        let state = [State::Succeeded, State::Pending, State::Failed][self.rng.usize(0..3)];
        let outcome = if self.rng.u8(0..4) == 0 && !self.is_calm {
            Outcome::NotSent(Code::UpstreamUnavailable.because("It is down."))
        } else {
            assert!(self.executed.insert(id), "a call was executed twice");
            Outcome::Sent {
                state,
                reasons: Vec::new(),
                reply: Box::default(),
            }
        };
        // If this fails, the node has crashed, and the call's lease runs out.
        self.commit(move |ledger, tx, now| ledger.record(tx, id, outcome.clone(), now).map(drop));
    }

    fn stored(&mut self) -> Vec<Call> {
        let calls = self.store.directly(|tx| tx.calls(&CallFilter::default()));
        calls.unwrap()
    }

    /// Does what the housekeeper does each second.
    fn work(&mut self) {
        self.second += 1;
        for call in self.stored() {
            let id = call.id();
            if call.is_ready_to_send() {
                let is_stricter = !self.is_calm && self.rng.u8(0..15) == 0;
                self.send(call.intent, if is_stricter { 3 } else { 1 });
            } else if call.state == State::Queued {
                self.commit(move |ledger, tx, now| {
                    ledger.release_rows(tx, id, PACE, now).map(drop)
                });
            }
        }
    }

    fn decide(&mut self, id: Uuid) {
        let name = PEOPLE[self.rng.usize(0..PEOPLE.len())];
        let (action, number) = (self.rng.u8(0..20), self.rng.u32(1..=6));
        let done = self.commit(move |ledger, tx, now| {
            let person = Identity::new(name);
            Ok(match action {
                0 => ledger.deny(tx, id, &person, "", now)?.is_ok(),
                1 => (ledger.cancel(tx, id, &Identity::new(AGENTS[0]), now)?).is_ok(),
                2 => ledger.withdraw_votes_of(tx, &person, now).map(|()| true)?,
                3..6 => (ledger.strike(tx, id, &[number].into(), &person, now)?).is_ok(),
                _ => {
                    let consent = Consent {
                        by: Proven {
                            person,
                            proof: PROOF,
                            signed: [].into(),
                        },
                        seen: None,
                        checklist: true,
                        secrets: Default::default(),
                    };
                    ledger.approve(tx, id, consent, now)?.is_ok()
                }
            })
        });
        let Some(((true, _), known)) = done.zip(self.batches.get_mut(&id)) else {
            return;
        };
        match action {
            0 | 1 => known.is_stopped = true,
            2 => (self.batches.values_mut()).for_each(|known| _ = known.voters.remove(name)),
            3..6 if known.struck.insert(number) => known.voters.clear(),
            3..6 => {}
            _ => _ = known.voters.insert(name),
        }
    }

    fn set_freeze(&mut self, is_frozen: bool) {
        let changed = self.commit(move |ledger, tx, now| {
            let by = Identity::new(PEOPLE[0]);
            match is_frozen {
                true => ledger.freeze(tx, Target::All, &by, now).map(drop),
                false => ledger.unfreeze(tx, &Target::All, &by, now).map(drop),
            }
        });
        if changed.is_some() {
            self.is_frozen = is_frozen;
        }
    }

    fn step(&mut self) {
        let newest = self.batches.keys().rev().nth(self.rng.usize(0..2)).copied();
        match (self.rng.u8(0..100), newest) {
            (0..4, _) | (_, None) => self.hold(),
            (4..8, _) => {
                let intent = Arc::new(self.payment());
                self.send(intent, 0);
            }
            (8..45, Some(id)) => self.decide(id),
            (45..70, _) => self.work(),
            (70..92, _) => self.answer(),
            (92..97, _) => {
                let is_frozen = self.rng.u8(0..4) == 0;
                self.set_freeze(is_frozen);
            }
            _ => {
                // The nodes stop, and whatever was in flight may have been executed.
                for id in std::mem::take(&mut self.in_flight) {
                    assert!(self.executed.insert(id), "a call was executed twice");
                }
                self.second += [LEASE_SECONDS, HOLD_SECONDS][self.rng.usize(0..2)];
                self.commit(|ledger, tx, now| ledger.sweep(tx, now));
            }
        }
    }

    /// Every balance is the sum of the calls and of the rows that wait, and is within its limit.
    fn check(&mut self) {
        let calls = self.stored();
        let ids: BTreeSet<Uuid> = calls.iter().map(Call::id).collect();
        let (mut today, mut ever) = (0, 0);
        for call in &calls {
            let amount = match self.batches.get(&call.id()) {
                None => call.intent.payment.as_ref().unwrap().amount.amount_minor,
                Some(known) => (known.amounts.iter())
                    .filter(|(number, _)| !known.struck.contains(number))
                    .filter(|(number, _)| !ids.contains(&row_id(call.id(), **number)))
                    .map(|(_, amount)| amount)
                    .sum(),
            };
            assert!(
                call.state != State::Completed || amount == 0,
                "a row was passed over"
            );
            if call.state.keeps_money() {
                ever += amount;
                let is_todays = call.counted_at.as_second() / 86_400 == self.second / 86_400;
                today += if is_todays { amount } else { 0 };
            }
            let has_begun = call.batch().is_some_and(|batch| batch.released > 0);
            self.reached
                .extend(match (call.state, call.intent.row_of.is_some()) {
                    (State::Completed, _) => Some("a batch completes"),
                    (State::Held, _) if has_begun => Some("a batch is held again midway"),
                    (State::Expired, _) if has_begun => Some("a batch expires midway"),
                    (State::Cancelled | State::Denied, true) => Some("a released row is stopped"),
                    (State::Blocked, true) => Some("a row is blocked"),
                    (State::Unknown, true) => Some("a row's outcome is unknown"),
                    _ => None,
                });
        }
        let (spender, now) = (self.payment().spender(), at(self.second));
        for (budget, expected) in self.ledger.budgets().zip([today, ever]) {
            let bucket = budget.bucket_of(&spender, now).unwrap();
            let balance = self.store.directly(|tx| tx.balance(&bucket)).unwrap();
            assert_eq!(balance, expected, "a balance differs from the calls");
            assert!(
                balance <= budget.limit.amount_minor,
                "a budget is overdrawn"
            );
        }
    }

    /// With no more faults, every approved batch must come to its end.
    fn finish(mut self) -> BTreeSet<&'static str> {
        self.is_calm = true;
        self.set_freeze(false);
        for _ in 0..10 {
            while !self.in_flight.is_empty() {
                self.answer();
            }
            self.second += LEASE_SECONDS;
            self.work();
        }
        self.check();
        let is_stuck = |call: &Call| call.batch().is_some() && call.state == State::Queued;
        assert!(!self.stored().iter().any(is_stuck), "a batch never ends");
        self.reached
    }
}

#[test]
fn no_history_of_batches_pays_a_row_twice_or_without_its_votes() {
    let histories =
        super::setting("LANGO_SIMULATION_STEPS", super::STEPS_IN_CI) / STEPS_PER_HISTORY;
    let first = u64::from(super::setting("LANGO_SIMULATION_SEED", 402));
    let mut reached = BTreeSet::new();
    for seed in first..first + u64::from(histories) {
        println!("seed {seed}");
        let mut world = World::new(seed);
        for _ in 0..STEPS_PER_HISTORY {
            world.step();
            world.check();
        }
        reached.extend(world.finish());
    }
    assert_eq!(reached.len(), 8, "the histories reached only {reached:#?}");
}
