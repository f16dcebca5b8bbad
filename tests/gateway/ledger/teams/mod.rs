//! Teams and groups: who sees and decides a call, and which limits and channels are its own.

mod budgets;
mod configuration;
mod notices;
mod outside_groups;
mod queue;
mod quorums;
mod visibility;

use crate::harness::{Bed, Client};

const TEAMS: &str = r#"
[groups]
hr-leads = ["ann", "bob", "cy"]
marketers = ["mia", "max"]
directors = ["dee", "cy"]

[teams.hr]
agents = ["payroll-bot", "hr-*"]
approvers = "hr-leads"

[teams.marketing]
agents = ["ads-bot"]
approvers = "marketers"
"#;

/// Rules that take their demands from the payment's note, such as `2 directors, 1 hr-leads`.
const DEMANDS: &str = r#"package lango.rules.demands

escalate contains {"code": "DEMAND", "message": demand, "approvals": to_number(words[0]), "approvers": words[1]} if {
	some demand in split(input.arguments.note, ", ")
	words := split(demand, " ")
	count(words) == 2
}

escalate contains {"code": "DEMAND", "message": demand, "approvals": to_number(demand)} if {
	some demand in split(input.arguments.note, ", ")
	regex.match(`^\d$`, demand)
}
"#;

pub async fn with_teams() -> Bed {
    Bed::with(|bed| {
        bed.setup.tables = TEAMS.to_owned();
        bed.setup.daily_limit = "900,000 KES";
        bed.write("policies/demands.rego", DEMANDS);
    })
    .await
}

/// Someone who approves and administers, and is no auditor.
pub fn lead(bed: &Bed, name: &str) -> Client {
    bed.holder_of(name, "approvals:decide admin:budget")
}

async fn ids(person: &Client, path: &str) -> Vec<String> {
    let reply = person.get(path).await;
    let listed = reply.body.as_array().unwrap_or_else(|| panic!("{reply:?}"));
    let id = |call: &serde_json::Value| call["id"].as_str().unwrap().to_owned();
    listed.iter().map(id).collect()
}
