//! Tools whose payment is not in flat arguments, before a server that has one of each shape.

mod cases;
mod earlier_results;
mod faults;
mod lists;
mod paths;
mod second_steps;

use serde_json::Value;

use crate::harness::{Bed, Client, Reply};

pub const MANIFEST: &str = include_str!("../../fixtures/shapes.toml");

/// Not started yet.
pub fn prepare(bed: &mut Bed) {
    bed.bank.books().tools =
        serde_json::from_str(include_str!("../../fixtures/shapes-tools.json")).unwrap();
    bed.write("bank.toml", MANIFEST);
}

async fn started(change: impl FnOnce(&mut Bed)) -> Bed {
    Bed::with(|bed| {
        prepare(bed);
        change(bed);
    })
    .await
}

async fn act(agent: &Client, tool: &str, key: &str, mut arguments: Value) -> Reply {
    arguments["idempotency_key"] = format!("test-key-{key}").into();
    agent.call(&format!("bank_{tool}"), arguments).await
}

fn rule(bed: &Bed, rules: &str) {
    bed.write(
        "policies/own.rego",
        format!("package lango.rules.own\n\n{rules}\n"),
    );
}

#[track_caller]
fn assert_refused(reply: &Reply, code: &str, cause: &str) {
    assert!(
        reply.codes().contains(&code) && reply.text().contains(cause),
        "expected {code}, {cause:?}: {:?} {}",
        reply.codes(),
        reply.text()
    );
}
