//! The simulation's agents, payees, budgets, mandate and requests, in the ledger's terms.

use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use uuid::Uuid;

use super::command::{Request, Tool};
use crate::ledger::{EscrowLink, Intent, Ledger, Tx};
use crate::model::attached_payment::AttachedPayment;
use crate::model::budget::{Budget, Kind, Measure, Per, Window};
use crate::model::caller::{Caller, Identity};
use crate::model::effect::Effect;
use crate::model::mandate::Terms;
use crate::model::money::{Cost, Money};
use crate::model::payee::Payee;
use crate::model::payment::{Direction, Payment};
use crate::model::proof::{Proof, ProofMethod};
use crate::model::team::{AgentPattern, Group, Team, Teams};

pub const AGENTS: [&str; 2] = ["a", "b"];
/// The last two are one account with two references.
pub const PAYEES: [&str; 6] = [
    "account:p",
    "account:q",
    "account:r",
    "account:s",
    "account:t/1",
    "account:t/2",
];
/// The group that the policy names for some calls.
pub const DIRECTORS: [&str; 2] = ["bob", "cy"];
pub const UPSTREAM: &str = "bank";
/// The first agent's.
pub const MANDATE_TOTAL: i64 = 1_500;
pub const HOLD_SECONDS: i64 = 40_000;
pub const LEASE_SECONDS: i64 = 60;
/// For how long after a timeout the upstream's answer is listened for.
pub const LISTEN_SECONDS: i64 = 120;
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
    /// The approvers of the second agent's team. The first agent is in none.
    pub leads: [&'static str; 2],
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
        leads: ["ann", "bob"],
        limits: [
            limit(Per::Agent, Window::Day, 1_500),
            limit(Per::All, Window::Total, 7_000),
        ],
    },
    Budgets {
        zone: "UTC",
        utc_offset_seconds: 0,
        leads: ["ann", "bob"],
        limits: [
            limit(Per::Agent, Window::Day, 2_000),
            limit(Per::All, Window::Hour, 1_500),
        ],
    },
    Budgets {
        zone: "Africa/Nairobi",
        utc_offset_seconds: 3 * 3600,
        leads: ["ann", "cy"],
        limits: [
            limit(Per::Agent, Window::Day, 1_500),
            limit(Per::Agent, Window::Total, 4_000),
        ],
    },
];

impl Budgets {
    pub fn ledger(&self, is_shared: bool) -> Arc<Ledger> {
        let zone = TimeZone::get(self.zone).unwrap();
        let budget = |limit: &Limit| {
            Budget::new(
                "",
                kes(limit.amount),
                Measure::new(limit.per, limit.window, Kind::Pay),
                &zone,
            )
        };
        let ledger = Ledger::new(self.limits.iter().map(budget).collect(), zone);
        Arc::new(ledger.with_teams(Arc::new(self.teams())).shared(is_shared))
    }

    fn teams(&self) -> Teams {
        let mut teams = Teams::default();
        for (name, people) in [("leads", self.leads), ("directors", DIRECTORS)] {
            let group = Group {
                people: people.map(Identity::new).into(),
                ..Group::default()
            };
            teams.groups.insert(name.to_owned(), group);
        }
        let team = Team {
            name: "team".to_owned(),
            approvers: "leads".to_owned(),
            channels: Vec::new(),
            profile: None,
        };
        let agents = vec![AgentPattern::parse(AGENTS[1]).unwrap()];
        teams.agents.0.insert(team.name.clone(), agents);
        teams.by_name.insert(team.name.clone(), team);
        teams
    }

    pub fn is_in_team_of(&self, agent: &str, person: &str) -> bool {
        agent == AGENTS[0] || self.leads.contains(&person)
    }
}

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

pub fn kes(amount_minor: i64) -> Money {
    Money {
        amount_minor,
        currency: "KES".parse().unwrap(),
    }
}

pub fn id(call: usize) -> Uuid {
    Uuid::from_u128(call as u128 + 1)
}

pub fn number(id: Uuid) -> usize {
    usize::try_from(id.as_u128()).unwrap() - 1
}

pub fn grant_mandate(ledger: &Ledger, tx: &mut dyn Tx) {
    let terms = Terms {
        id: Uuid::nil(),
        agent: Identity::new(AGENTS[0]),
        total: kes(MANDATE_TOTAL),
        recurrence: None,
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

pub fn intent(call: usize, request: &Request) -> Arc<Intent> {
    let caller = Caller {
        id: Identity::new(request.agent),
        client: None,
        on_behalf_of: None,
        scopes: [].into(),
        claims: Default::default(),
        why_no_scope: None,
    };
    let payee = Payee::account(request.payee).unwrap();
    let amount = kes(request.amount);
    let escrow = match request.tool {
        Tool::EscrowStep { opening, step } => Some(EscrowLink {
            has_new_endpoint: false,
            step,
            call: id(opening),
            amount,
            payee: payee.clone(),
        }),
        _ => None,
    };
    let x402 = request.nonce.map(|nonce| AttachedPayment {
        asset: "token".to_owned(),
        nonce: format!("nonce {nonce}"),
        valid_before: 0,
        is_keyless: request.tool == Tool::PaidRead,
        is_maximum: request.tool == Tool::PaidRead,
    });
    let tool = format!("{:?}", request.tool);
    let arguments = [
        ("amount".to_owned(), request.amount.into()),
        ("payee".to_owned(), request.payee.into()),
    ];
    Arc::new(Intent {
        id: id(call),
        salt: id(call),
        caller: Arc::new(caller),
        team: None,
        key: Some(request.key.to_string()),
        run: None,
        name: tool.clone(),
        upstream: UPSTREAM.to_owned(),
        tool,
        definition: String::new(),
        has_manifest: true,
        effect: Effect::Pay,
        arguments: arguments.into_iter().collect(),
        personal: Vec::new(),
        payment: request.is_payment().then_some(Payment {
            fee_minor: 0,
            amount,
            payee,
            direction: Direction::Out,
        }),
        rail: None,
        cost: Cost::default(),
        is_neutral: false,
        upstream_key: Some(id(call).to_string()),
        escrow,
        x402,
        is_unmetered: false,
        is_simulated: false,
        endpoint: String::new(),
        former_upstream: None,
        case: None,
        json_arguments: Vec::new(),
        items: Vec::new(),
        batch: None,
        row_of: None,
        stated_name: None,
        completes: None,
        earlier_results: Vec::new(),
        needs_period_totals: false,
    })
}
