//! A ledger, beside a model that knows only what the outside world saw.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use uuid::Uuid;

use super::Step;
use crate::audit::Evidence;
use crate::auth::{Caller, Identity};
use crate::budget::{Budget, Kind, Measure, Per, Window};
use crate::clock::after;
use crate::effect::Effect;
use crate::ledger::{
    Admission, CallFilter, Clearance, Intent, Ledger, Outcome, Plan, Report, SecretArguments, Source, Tx, Word,
};
use crate::mandate::Terms;
use crate::money::{Cost, Money};
use crate::payee::Payee;
use crate::payment::{Direction, Figures, Payment};
use crate::reason::Code;
use crate::state::State;
use crate::store::Sqlite;

use crate::auth::{Proof, ProofMethod, Proven};
use crate::ledger::Consent;
const PROOF: Proof = Proof { method: ProofMethod::Pin, at: Timestamp::UNIX_EPOCH };
const DAILY_LIMIT: i64 = 1_000;
const TOTAL_LIMIT: i64 = 3_000;
const MANDATE_TOTAL: i64 = 900;
const DAY_SECONDS: i64 = 86_400;
const AGENTS: [&str; 2] = ["a", "b"];

/// What the outside world knows of one admitted call. It never looks at the ledger's balances.
struct Known {
    intent: Arc<Intent>,
    people: u8,
    voters: Vec<&'static str>,
    asked_at: Timestamp,
    /// When it was last reserved for.
    day: i64,
    in_flight: bool,
    /// Dispatches that were not shown to have stayed in the gateway.
    executions: u32,
    /// The upstream's word that the money left.
    confirmed: bool,
    /// The upstream's or a person's word that it did not.
    disproved: bool,
    /// Said, with proof or by a person, to have been undone. A late success is then no news.
    reversed: bool,
    under_mandate: bool,
}

pub struct World {
    ledger: Ledger,
    store: Sqlite,
    now: Timestamp,
    calls: Vec<Known>,
}

fn kes(amount_minor: i64) -> Money {
    Money { amount_minor, currency: "KES".parse().unwrap() }
}

fn budgets() -> Vec<Budget> {
    let budget =
        |name, limit, per, window| Budget::new(name, kes(limit), Measure::new(per, window, Kind::Pay), &TimeZone::UTC);
    vec![budget("daily", DAILY_LIMIT, Per::Agent, Window::Day), budget("total", TOTAL_LIMIT, Per::All, Window::Total)]
}

fn intent(id: Uuid, agent: &str, key: u8, amount: i64) -> Arc<Intent> {
    let caller = Caller {
        id: Identity::new(agent),
        client: None,
        on_behalf_of: None,
        scopes: [].into(),
        claims: Default::default(),
    };
    let payee = Payee::account(&format!("account:{}", key % 4)).unwrap();
    Arc::new(Intent {
        id,
        caller: Arc::new(caller),
        key: Some(key.to_string()),
        run: None,
        name: "pay".to_owned(),
        upstream: "bank".to_owned(),
        tool: "pay".to_owned(),
        definition: String::new(),
        has_manifest: true,
        effect: Effect::Pay,
        arguments: [("amount".to_owned(), amount.into())].into_iter().collect(),
        personal: Vec::new(),
        payment: Some(Payment { amount: kes(amount), payee, direction: Direction::Out }),
        rail: None,
        cost: Cost::default(),
        is_neutral: false,
        upstream_key: None,
        escrow: None,
        x402: None,
    })
}

impl Known {
    fn amount(&self) -> i64 {
        self.intent.payment.as_ref().unwrap().amount.amount_minor
    }
}

impl World {
    pub fn new() -> Self {
        let (ledger, mut store, now) =
            (Ledger::new(budgets(), TimeZone::UTC), Sqlite::in_memory().unwrap(), Timestamp::UNIX_EPOCH);
        ledger.open_meters(&mut store).unwrap();
        let terms = Terms {
            id: Uuid::nil(),
            agent: Identity::new("a"),
            total: kes(MANDATE_TOTAL),
            per_call: kes(MANDATE_TOTAL),
            ask_above: None,
            payees: Vec::new(),
            tools: Vec::new(),
            expires_at: Timestamp::MAX,
            created_by: Identity::new("ann"),
            created_at: now,
        };
        ledger.create_mandate(&mut store, terms, PROOF).unwrap().unwrap();
        Self { ledger, store, now, calls: Vec::new() }
    }

    fn admit(&mut self, intent: &Arc<Intent>, people: u8) -> Admission {
        let admission = self.ledger.admit(&mut self.store, intent, &SecretArguments::default(), self.now, |facts| {
            let clearance = match (people, &facts.mandate) {
                (0, Some(mandate)) => Clearance::Mandate(mandate.id),
                (0, None) => Clearance::Waived,
                _ => Clearance::People { approvals_needed: people, hold_for: Duration::from_secs(DAY_SECONDS as u64) },
            };
            let evidence = Evidence::default();
            Ok(Plan { clearance, reasons: Vec::new(), evidence, lease: Duration::from_secs(60) })
        });
        admission.unwrap()
    }

    pub fn take(&mut self, step: Step) {
        let count = self.calls.len();
        let pick = |call: usize| call.checked_rem(count);
        let (ann, now) = (Identity::new("ann"), self.now);
        match step {
            Step::Ask { agent, key, amount, people } => self.ask(AGENTS[agent], key, amount, people),
            Step::Approve { call, person } => {
                let Some(known) = pick(call).map(|index| &mut self.calls[index]) else { return };
                let (id, by) = (known.intent.id, Identity::new(person));
                if self
                    .ledger
                    .approve(
                        &mut self.store,
                        id,
                        Consent {
                            by: Proven { person: by, proof: PROOF },
                            seen: None,
                            checklist: false,
                            secrets: SecretArguments::default(),
                        },
                        now,
                    )
                    .unwrap()
                    .is_ok()
                {
                    known.voters.push(person);
                }
            }
            Step::Deny { call } => {
                let Some(known) = pick(call).map(|index| &self.calls[index]) else { return };
                let denied = self.ledger.deny(&mut self.store, known.intent.id, &ann, "", now).unwrap().is_ok();
                assert!(!denied || known.executions == 0, "a call that was sent was denied");
            }
            Step::Resume { call } => {
                let Some(index) = pick(call) else { return };
                let (intent, people) = (self.calls[index].intent.clone(), self.calls[index].people);
                match self.admit(&intent, people) {
                    Admission::Dispatched(_) => self.dispatched(index),
                    Admission::Held(_) => self.calls[index].day = now.as_second() / DAY_SECONDS,
                    Admission::Refused(refusal) => {
                        _ = self.ledger.block(&mut self.store, intent.id, refusal, now).unwrap()
                    }
                    Admission::Replay(_) => {}
                }
            }
            Step::Answer { call, state } => {
                let mut in_flight: Vec<&mut Known> = self.calls.iter_mut().filter(|known| known.in_flight).collect();
                let Some(known) = call.checked_rem(in_flight.len()).map(|index| in_flight.swap_remove(index)) else {
                    return;
                };
                let outcome = match state {
                    None => Outcome::NotSent(Code::UpstreamUnavailable.because("")),
                    Some(state) => Outcome::Sent { state, reasons: Vec::new(), reply: Box::default() },
                };
                self.ledger.record(&mut self.store, known.intent.id, outcome, now).unwrap();
                known.in_flight = false;
                known.executions -= u32::from(state.is_none());
                known.confirmed = state == Some(State::Succeeded);
                known.disproved = state == Some(State::Failed) || (known.disproved && state != Some(State::Pending));
            }
            Step::Settle { call, state } => {
                let Some(known) = pick(call).map(|index| &mut self.calls[index]) else { return };
                let word = Word { state, by: ann, proof: None, note: "seen".to_owned(), evidence: None };
                if self.ledger.settle(&mut self.store, known.intent.id, word, now).unwrap().is_ok() {
                    (known.confirmed, known.disproved) = (false, state != State::Succeeded);
                    known.reversed = state == State::Reversed;
                }
            }
            Step::Report { call, state, is_signed } => {
                let Some(known) = pick(call).map(|index| &mut self.calls[index]) else { return };
                let (source, figures, evidence) = (Source::Callback, Figures::default(), String::new());
                let report = Report { source, state, figures, is_proof: is_signed, evidence };
                let before = self.store.call(known.intent.id).unwrap().unwrap();
                self.ledger.report(&mut self.store, before, &report, now).unwrap();
                if is_signed && state != State::Succeeded {
                    (known.confirmed, known.disproved) = (false, true);
                    known.reversed |= state == State::Reversed;
                }
            }
            Step::Wait { seconds } => {
                self.now = after(now, Duration::from_secs(seconds));
                self.ledger.sweep(&mut self.store, self.now).unwrap();
            }
            Step::Crash => {
                self.calls.iter_mut().for_each(|known| known.in_flight = false);
                // Forgetting the meters makes the restart sum them from the entries.
                Ledger::new(Vec::new(), TimeZone::UTC).open_meters(&mut self.store).unwrap();
                self.ledger.open_meters(&mut self.store).unwrap();
                self.ledger.recover(&mut self.store, now).unwrap();
            }
        }
    }

    fn ask(&mut self, agent: &str, key: u8, amount: i64, people: u8) {
        let intent = intent(Uuid::from_u128(self.calls.len() as u128 + 1), agent, key, amount);
        let earlier = self.calls.iter().find(|it| (it.intent.agent(), &it.intent.key) == (intent.agent(), &intent.key));
        let earlier = earlier.map(|known| (known.intent.id, known.amount()));
        let (today, total) = self.kept(intent.agent());
        let fits = today + amount <= DAILY_LIMIT && total + amount <= TOTAL_LIMIT;
        let (call, is_dispatched) = match (self.admit(&intent, people), earlier) {
            (Admission::Replay(call), Some(first)) => return assert_eq!((call.id(), amount), first),
            (Admission::Refused(_), Some((_, first_amount))) => return assert_ne!(first_amount, amount),
            (Admission::Refused(refusal), None) => return assert!(refusal.exhausted.is_some() && !fits),
            (Admission::Dispatched(call), None) => (call, true),
            (Admission::Held(call), None) => (call, false),
            _ => panic!("a key was admitted twice, or replayed without a first call"),
        };
        assert!(fits, "admitted over budget");
        self.calls.push(Known {
            intent,
            people,
            voters: Vec::new(),
            asked_at: self.now,
            day: self.now.as_second() / DAY_SECONDS,
            in_flight: false,
            executions: 0,
            confirmed: false,
            disproved: false,
            reversed: false,
            under_mandate: call.mandate.is_some(),
        });
        if is_dispatched {
            self.dispatched(self.calls.len() - 1);
        }
        if call.mandate.is_some() {
            assert!(self.store.mandate(Uuid::nil()).unwrap().unwrap().spent_minor <= MANDATE_TOTAL);
        }
    }

    fn dispatched(&mut self, index: usize) {
        let known = &mut self.calls[index];
        (known.in_flight, known.day) = (true, self.now.as_second() / DAY_SECONDS);
        known.executions += 1;
        assert_eq!(known.executions, 1, "one key was sent twice");
        known.voters.sort_unstable();
        known.voters.dedup();
        assert!(known.voters.len() >= known.people.into() && !known.voters.contains(&known.intent.agent().as_str()));
        assert!(self.now.as_second() - known.asked_at.as_second() < DAY_SECONDS, "an expired approval was used");
        let agent = known.intent.agent().clone();
        let (today, total) = self.kept(&agent);
        assert!(today <= DAILY_LIMIT && total <= TOTAL_LIMIT, "dispatched over budget");
    }

    fn states(&mut self) -> BTreeMap<Uuid, State> {
        self.store.calls(&CallFilter::default()).unwrap().iter().map(|call| (call.id(), call.state)).collect()
    }

    /// What `agent` has out today and what everyone has out in all, summed from the calls.
    fn kept(&mut self, agent: &Identity) -> (i64, i64) {
        let states = self.states();
        let kept = || self.calls.iter().filter(|known| states[&known.intent.id].keeps_money());
        let today = kept().filter(|it| it.intent.agent() == agent && it.day == self.now.as_second() / DAY_SECONDS);
        (today.map(Known::amount).sum(), kept().map(Known::amount).sum())
    }

    pub fn check(&mut self) {
        let states = self.states();
        for known in &self.calls {
            let state = states[&known.intent.id];
            let may_have_moved = known.confirmed || (known.executions > 0 && !known.disproved);
            let is_undone = known.reversed && state == State::Reversed;
            assert!(
                state.keeps_money() || !may_have_moved || is_undone,
                "money that may have moved was given back: {state}"
            );
        }
        let under_mandate = self.calls.iter().filter(|it| it.under_mandate && states[&it.intent.id].keeps_money());
        assert_eq!(
            self.store.mandate(Uuid::nil()).unwrap().unwrap().spent_minor,
            under_mandate.map(Known::amount).sum::<i64>()
        );

        for agent in AGENTS {
            let spender = intent(Uuid::nil(), agent, 0, 0).spender();
            let [daily, total] = [0, 1].map(|n| self.ledger.budgets()[n].bucket_of(&spender, self.now).unwrap());
            let balances = (self.store.balance(&daily).unwrap(), self.store.balance(&total).unwrap());
            assert_eq!(balances, self.kept(&spender.agent), "balances differ from the calls");
            let totals =
                self.ledger.totals(&mut self.store, &intent(Uuid::nil(), agent, 0, 0), None, self.now).unwrap();
            assert_eq!(serde_json::json!(totals)["agent_today_minor"], balances.0, "totals differ from the calls");
        }
    }
}
