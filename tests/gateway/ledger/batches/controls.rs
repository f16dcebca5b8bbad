//! A batch meets every control that a single payment does.

use serde_json::json;

use super::{ask, bed_with, column, rows, run_until, send_first_rows, states, upload};
use crate::harness::{eventually, phone};
use crate::policy::deferral::{HOUR, deferring};

const SIXTY_FOR_EACH_PAYEE: &str =
    "[[budgets]]\nname = 'each'\nper = 'payee'\nwindow = 'day'\nlimit = '60 KES'";
const FIVE: [(u64, usize); 5] = [(10, 1), (20, 2), (30, 3), (40, 4), (50, 5)];

#[tokio::test]
async fn a_freeze_pauses_a_batch_and_cancelling_frees_what_was_not_sent() {
    let mut bed = bed_with(|_| {}).await;
    let held = ask(&bed.agent("agent"), "a", &FIVE).await;
    bed.person("ann").approve(held.id()).await;
    send_first_rows(&bed).await;
    bed.person("ann").post("/api/freeze", json!({})).await;
    bed.start().await;
    let (agent, ann) = (bed.agent("agent"), bed.person("ann"));
    bed.advance(5).await;
    assert_eq!(ask(&agent, "b", &[(5, 9)]).await.codes(), ["FROZEN"]);
    assert_eq!(
        states(&bed, held.id()).await,
        "succeeded succeeded queued queued queued"
    );

    let cancelled = agent.call("lango_cancel", json!({ "id": held.id() })).await;
    assert!(
        cancelled.text().contains("may have been paid"),
        "{}",
        cancelled.body
    );
    ann.post("/api/unfreeze", json!({})).await;
    bed.advance(5).await;
    assert_eq!(
        states(&bed, held.id()).await,
        "succeeded succeeded cancelled cancelled cancelled"
    );
    assert_eq!(
        (bed.spent("daily").await.as_str(), bed.bank.executions()),
        ("30 KES", 2)
    );
}

#[tokio::test]
async fn each_row_is_judged_again_and_a_stricter_rule_holds_the_batch_once() {
    let mut bed = bed_with(|_| {}).await;
    let held = ask(&bed.agent("agent"), "a", &FIVE).await;
    bed.person("ann").approve(held.id()).await;
    send_first_rows(&bed).await;
    bed.write("policies/blocked_payees.csv", phone(5));
    bed.write(
        "policies/batches.rego",
        "package lango.rules.batches\n\nescalate contains {\"code\": \"LONG\", \"message\": \"It is long.\", \"approvals\": 2} \
         if input.batch.rows > 4\n",
    );
    bed.start().await;
    run_until(&bed, held.id(), "held").await;
    assert_eq!(
        bed.person("bob")
            .get("/api/holds")
            .await
            .body
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_eq!(bed.bank.executions(), 2);
    bed.person("bob").approve(held.id()).await;
    run_until(&bed, held.id(), "completed").await;
    assert_eq!(
        states(&bed, held.id()).await,
        "succeeded succeeded succeeded succeeded blocked"
    );
    assert_eq!(
        (bed.spent("daily").await.as_str(), bed.bank.executions()),
        ("100 KES", 4)
    );
}

#[tokio::test]
async fn what_was_paid_while_a_batch_waited_counts_against_its_rows() {
    let bed = bed_with(|bed| bed.setup.tables = SIXTY_FOR_EACH_PAYEE.to_owned()).await;
    let agent = bed.mandated("agent").await;
    let held = ask(&agent, "a", &FIVE).await;
    assert_eq!(agent.pay("same", 10, 1).await.state(), "succeeded");
    assert_eq!(agent.pay("more", 11, 5).await.state(), "succeeded");
    bed.advance(3600).await;
    bed.person("ann").approve(held.id()).await;
    run_until(&bed, held.id(), "completed").await;
    assert_eq!(
        states(&bed, held.id()).await,
        "blocked succeeded succeeded succeeded blocked"
    );
    assert_eq!(bed.bank.executions(), 5);
    let mandates = bed
        .person("ann")
        .get("/api/mandates")
        .await
        .body
        .to_string();
    assert!(mandates.contains("8,999,889 KES"), "{mandates}");
}

#[tokio::test]
async fn a_denied_or_expired_batch_frees_its_money_and_sends_nothing() {
    let bed = bed_with(|_| {}).await;
    let (agent, ann) = (bed.mandated("agent").await, bed.person("ann"));
    let denied = ask(&agent, "a", &FIVE).await;
    assert_eq!(ann.deny(denied.id()).await.state(), "denied");
    assert_eq!(bed.spent("daily").await, "0 KES");
    assert_eq!(agent.pay("part", 30, 3).await.codes(), ["RECENT_DENIAL"]);
    let late = ask(&agent, "b", &[(5, 8), (5, 9)]).await;
    bed.advance(24 * 3600).await;
    assert_eq!(
        bed.person("ann").approve(late.id()).await.codes(),
        ["WRONG_STATE"]
    );
    assert_eq!(states(&bed, late.id()).await, "expired expired");
    assert_eq!(bed.bank.executions(), 0);
}

#[tokio::test]
async fn an_upload_belongs_to_its_team_and_takes_someone_else() {
    let bed = bed_with(|bed| {
        bed.setup.tables = "[groups]\nhr = [\"ann\", \"bob\"]\nsales = [\"cy\", \"dee\"]\n\
             [teams.hr]\nagents = [\"payroll\"]\napprovers = \"hr\"\n\
             [teams.sales]\nagents = [\"seller\"]\napprovers = \"sales\"\n\
             [[budgets]]\nname = \"team\"\nper = \"team\"\nwindow = \"day\"\nlimit = \"100 KES\""
            .to_owned();
    })
    .await;
    let [ann, bob, cy, eve] =
        ["ann", "bob", "cy", "eve"].map(|name| bed.holder_of(name, "approvals:decide"));
    let sheet = "Name,Phone,Amount\nWanjiku,0712000001,60\n";
    assert_eq!(upload(&bed.agent("payroll"), "a", sheet).await.status, 403);
    assert_eq!(upload(&eve, "a", sheet).await.codes(), ["NOT_AN_APPROVER"]);
    let held = upload(&ann, "a", sheet).await;
    let id = held.id();
    assert_eq!(
        (&held.body["team"], &held.body["on_behalf_of"]),
        (&json!("hr"), &json!("ann"))
    );
    assert_eq!(upload(&ann, "a", sheet).await.id(), id);
    assert_eq!(upload(&bob, "b", sheet).await.codes(), ["BUDGET_EXHAUSTED"]);
    assert_eq!(
        ask(&bed.agent("payroll"), "c", &[(60, 2)]).await.codes(),
        ["BUDGET_EXHAUSTED"]
    );

    assert_eq!(ann.approve(id).await.codes(), ["SELF_APPROVAL"]);
    assert_eq!(cy.approve(id).await.codes(), ["NOT_AN_APPROVER"]);
    let strike = cy
        .post(&format!("/api/batches/{id}/strike"), json!({ "rows": [2] }))
        .await;
    assert_eq!(strike.codes(), ["NOT_AN_APPROVER"]);
    assert_eq!(rows(&cy, id).await["error"], "NOT_FOUND");
    assert_eq!(cy.get("/api/batches").await.body, json!([]));
    let cancel = format!("/api/batches/{id}/cancel");
    assert_eq!(bob.post(&cancel, json!({})).await.status, 404);
    let masked = rows(&bed.holder_of("auditor", "compliance:read"), id).await;
    assert!(
        column(&masked, "name") == ["-"] && column(&masked, "payee") != [phone(1)],
        "{masked}"
    );
    assert_eq!(column(&rows(&bob, id).await, "name"), ["Wanjiku"]);

    bob.approve(id).await;
    run_until(&bed, id, "completed").await;
    assert_eq!(bed.bank.executions(), 1);
    let small = upload(&ann, "d", "payee,amount\n0712000002,5").await;
    let withdrawn = ann
        .post(&format!("/api/batches/{}/cancel", small.id()), json!({}))
        .await;
    assert_eq!(withdrawn.state(), "cancelled");
}

#[tokio::test]
async fn erasure_reaches_the_rows_of_a_batch() {
    let bed = bed_with(|_| {}).await;
    let held = ask(&bed.agent("agent"), "a", &FIVE[..2]).await;
    let ann = bed.person("ann");
    ann.post(
        &format!("/api/batches/{}/strike", held.id()),
        json!({ "rows": [1] }),
    )
    .await;
    ann.approve(held.id()).await;
    run_until(&bed, held.id(), "completed").await;
    let traces = [
        phone(1),
        phone(2),
        "Person 1".to_owned(),
        "Person 2".to_owned(),
    ];
    let kept = bed.store.unpacked_text() + &bed.store.sql("SELECT body FROM documents").concat();
    assert!(traces.iter().all(|trace| kept.contains(trace)));
    bed.advance(3 * 24 * 3600).await;
    let before = json!({ "before": "2026-06-03T00:00:00Z" });
    let erased = bed.person("ann").post("/api/audit/erase", before).await;
    assert_eq!(erased.body["calls"], 2, "{}", erased.body);
    let kept = bed.store.unpacked_text() + &bed.store.sql("SELECT body FROM documents").concat();
    assert_eq!(traces.iter().find(|trace| kept.contains(*trace)), None);
    assert_eq!(
        rows(&ann, held.id()).await["counts"],
        json!({ "struck": 1, "succeeded": 1 })
    );
    assert_eq!(
        ask(&bed.agent("agent"), "a", &FIVE[..2]).await.codes(),
        ["IDEMPOTENCY_CONFLICT"]
    );
}

#[tokio::test]
async fn a_row_is_held_to_its_payees_budget_of_the_day_on_which_it_is_sent() {
    let bed = bed_with(|bed| bed.setup.tables = SIXTY_FOR_EACH_PAYEE.to_owned()).await;
    let agent = bed.mandated("agent").await;
    let held = ask(&agent, "a", &[(50, 1), (50, 2)]).await;
    assert_eq!(agent.pay("today", 20, 1).await.state(), "succeeded");
    bed.advance(13 * HOUR).await;
    let agent = bed.agent("agent");
    assert_eq!(agent.pay("tomorrow", 20, 2).await.state(), "succeeded");
    bed.person("ann").approve(held.id()).await;
    run_until(&bed, held.id(), "completed").await;
    assert_eq!(states(&bed, held.id()).await, "succeeded blocked");
    assert_eq!(bed.bank.executions(), 3);
}

#[tokio::test]
async fn a_row_does_not_skip_a_cooling_off_period_because_earlier_rows_have_waited() {
    let in_an_hour = "input.now + time.parse_duration_ns(\"1h\")";
    let rule = deferring(in_an_hour, "not input.was_deferred");
    let bed = bed_with(|bed| _ = bed.write("policies/later.rego", rule)).await;
    let held = ask(&bed.agent("agent"), "a", &FIVE[..3]).await;
    bed.person("ann").approve(held.id()).await;
    let until_deferred = async |rows: usize| {
        eventually("rows are deferred", async || {
            bed.advance(1).await;
            let mut events = bed.events("deferred").await;
            events.retain(|event| event["body"]["call"]["id"] != held.id());
            events.len() == rows
        })
        .await;
        bed.bank.executions()
    };
    assert_eq!(until_deferred(2).await, 0);
    bed.advance(HOUR).await;
    until_deferred(3).await;
    eventually("the first two rows alone are sent", async || {
        bed.advance(0).await;
        states(&bed, held.id()).await == "succeeded succeeded queued"
    })
    .await;
    bed.advance(HOUR).await;
    run_until(&bed, held.id(), "completed").await;
    assert_eq!(bed.bank.executions(), 3);
}
