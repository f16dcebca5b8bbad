//! The simulation's agents, budgets and mandate, in the ledger's terms.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use uuid::Uuid;

use crate::ledger::{
    Admission, Clearance, Facts, Intent, Ledger, Plan, SecretArguments, Stored, Tx,
};
use crate::model::audit::Evidence;
use crate::model::budget::{Budget, Kind, Measure, Per, Window};
use crate::model::caller::{Caller, Identity};
use crate::model::effect::Effect;
use crate::model::mandate::Terms;
use crate::model::money::{Cost, Money};
use crate::model::payee::Payee;
use crate::model::payment::{Direction, Payment};
use crate::model::proof::{Proof, ProofMethod};

pub const AGENTS: [&str; 2] = ["a", "b"];
/// The first agent's.
pub const MANDATE_TOTAL: i64 = 1_500;
pub const HOLD_SECONDS: i64 = 40_000;
pub const LEASE_SECONDS: i64 = 60;
pub const PROOF: Proof = Proof {
    method: ProofMethod::Pin,
    at: Timestamp::UNIX_EPOCH,
};

pub struct Limit {
    pub per: Per,
    pub window: Window,
    pub amount: i64,
}

/// One node's configuration. Nodes differ, as they do during a rolling change.
pub struct Budgets {
    zone: &'static str,
    pub utc_offset_seconds: i64,
    pub limits: [Limit; 2],
}

const fn limit(per: Per, window: Window, amount: i64) -> Limit {
    Limit {
        per,
        window,
        amount,
    }
}

pub static BUDGETS: [Budgets; 3] = [
    Budgets {
        zone: "UTC",
        utc_offset_seconds: 0,
        limits: [
            limit(Per::Agent, Window::Day, 1_500),
            limit(Per::All, Window::Total, 5_000),
        ],
    },
    Budgets {
        zone: "UTC",
        utc_offset_seconds: 0,
        limits: [
            limit(Per::Agent, Window::Day, 2_000),
            limit(Per::All, Window::Hour, 1_500),
        ],
    },
    Budgets {
        zone: "Africa/Nairobi",
        utc_offset_seconds: 3 * 3600,
        limits: [
            limit(Per::Agent, Window::Day, 1_500),
            limit(Per::Agent, Window::Total, 3_000),
        ],
    },
];

impl Budgets {
    pub fn ledger(&self, is_shared: bool) -> Arc<Ledger> {
        let zone = TimeZone::get(self.zone).unwrap();
        let budget = |it: &Limit| {
            Budget::new(
                "",
                kes(it.amount),
                Measure::new(it.per, it.window, Kind::Pay),
                &zone,
            )
        };
        Arc::new(Ledger::new(self.limits.iter().map(budget).collect(), zone).shared(is_shared))
    }
}

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn kes(amount_minor: i64) -> Money {
    Money {
        amount_minor,
        currency: "KES".parse().unwrap(),
    }
}

/// Calls are numbered from 0, in the order of their admission.
pub fn id(call: usize) -> Uuid {
    Uuid::from_u128(call as u128 + 1)
}

pub fn grant_mandate(ledger: &Ledger, tx: &mut dyn Tx) {
    let terms = Terms {
        id: Uuid::nil(),
        agent: Identity::new(AGENTS[0]),
        total: kes(MANDATE_TOTAL),
        per_call: kes(MANDATE_TOTAL),
        ask_above: None,
        payees: Vec::new(),
        tools: Vec::new(),
        expires_at: Timestamp::MAX,
        created_by: Identity::new("ann"),
        created_at: Timestamp::UNIX_EPOCH,
    };
    ledger
        .create_mandate(tx, terms, &[], PROOF)
        .unwrap()
        .unwrap();
}

/// Each agent and key have their own payee, so that no call is another's twin.
pub fn intent(id: Uuid, agent: &str, key: u8, amount: i64) -> Arc<Intent> {
    let caller = Caller {
        id: Identity::new(agent),
        client: None,
        on_behalf_of: None,
        scopes: [].into(),
        claims: Default::default(),
    };
    let payee = Payee::account(&format!("account:{agent}{key}")).unwrap();
    Arc::new(Intent {
        id,
        salt: id,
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
        payment: Some(Payment {
            amount: kes(amount),
            payee,
            direction: Direction::Out,
        }),
        rail: None,
        cost: Cost::default(),
        is_neutral: false,
        upstream_key: None,
        escrow: None,
        x402: None,
        is_unmetered: false,
        is_simulated: false,
        endpoint: String::new(),
        former_upstream: None,
    })
}

/// Admits a call under a policy that asks for so many `people`, or else for a mandate or one
/// person.
pub fn admit(
    ledger: &Ledger,
    tx: &mut dyn Tx,
    intent: &Arc<Intent>,
    people: u8,
    now: Timestamp,
) -> Stored<Admission> {
    let seconds = |count: i64| Duration::from_secs(count.unsigned_abs());
    ledger.admit(
        tx,
        intent,
        &SecretArguments::default(),
        now,
        |facts: &Facts| {
            let clearance = match (people, facts.mandate()) {
                (0, Some(mandate)) => Clearance::Mandate(mandate.id),
                _ => Clearance::People {
                    approvals_needed: people.max(1),
                    hold_for: seconds(HOLD_SECONDS),
                },
            };
            let evidence = Evidence::default();
            Ok(Plan {
                clearance,
                reasons: Vec::new(),
                evidence,
                lease: seconds(LEASE_SECONDS),
            })
        },
    )
}
