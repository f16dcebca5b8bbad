//! Batches: many payments, one decision.

mod books;
mod controls;
mod names;
mod sheets;

use serde_json::{Value, json};

use crate::harness::{Bed, Client, MANIFEST, Receiver, Reply, eventually, phone};

/// A gateway that can pay through `lango_pay`, two rows a second.
pub async fn bed_with(change: impl FnOnce(&mut Bed)) -> Bed {
    Bed::with(|bed| {
        let manifest = MANIFEST.replace("[tools.pay]\n", "[tools.pay]\nlango_pay = true\n");
        bed.write("bank.toml", manifest);
        bed.setup.top = "batch_rows_per_second = 2".to_owned();
        bed.setup.daily_limit = "5,000,000 KES";
        change(bed);
    })
    .await
}

/// Pays each amount, in KES, to `phone(payee)`.
pub async fn ask(agent: &Client, key: &str, rows: &[(u64, usize)]) -> Reply {
    let item = |(amount, payee): &(u64, usize)| json!({ "amount": amount, "currency": "KES", "payee": phone(*payee), "name": format!("Person {payee}") });
    let items: Vec<Value> = rows.iter().map(item).collect();
    let arguments = json!({ "items": items, "idempotency_key": format!("test-key-{key}") });
    agent.call("lango_pay_batch", arguments).await
}

async fn upload(person: &Client, key: &str, sheet: impl Into<reqwest::Body>) -> Reply {
    let url = format!(
        "{}/api/batches?name=pay.csv&idempotency_key=test-key-{key}",
        person.base
    );
    person.send(person.http.post(url).body(sheet)).await
}

async fn rows(person: &Client, id: &str) -> Value {
    person.get(&format!("/api/batches/{id}/rows")).await.body
}

fn column<'a>(rows: &'a Value, name: &str) -> Vec<&'a str> {
    let rows = rows["rows"].as_array().unwrap().iter();
    rows.map(|row| row[name].as_str().unwrap_or("-")).collect()
}

pub async fn states(bed: &Bed, id: &str) -> String {
    column(&rows(&bed.person("treasurer"), id).await, "state").join(" ")
}

async fn run_until(bed: &Bed, id: &str, state: &str) {
    eventually(state, async || {
        bed.advance(1).await;
        bed.state_of(id).await == state
    })
    .await;
}

/// Waits for the first two rows. The next are not released until the clock moves.
async fn send_first_rows(bed: &Bed) {
    bed.advance(0).await;
    eventually("two rows", async || {
        let succeeded = bed
            .person("treasurer")
            .get("/api/payments?state=succeeded")
            .await;
        succeeded.body.as_array().unwrap().len() == 2
    })
    .await;
}

fn paid(bed: &Bed) -> Vec<String> {
    let calls = bed.bank.calls_of("pay");
    let line = |call: &Value| format!("{} {}", call["to"].as_str().unwrap(), call["amount"]);
    let mut paid: Vec<String> = calls.iter().map(line).collect();
    paid.sort();
    paid
}

#[tokio::test]
async fn a_batch_takes_one_decision_and_pays_each_row_that_was_voted_for_once() {
    let receiver = Receiver::start().await;
    let bed = bed_with(|bed| {
        bed.setup.tables = format!("[notify.ops]\nslack = \"{}\"", receiver.url);
        bed.edit_profile(&[(
            "\"max_payments_per_minute\": 60",
            "\"max_payments_per_minute\": 2",
        )]);
    })
    .await;
    let (agent, ann, bob) = (
        bed.mandated("agent").await,
        bed.person("ann"),
        bed.person("bob"),
    );
    let payroll = [
        (30_000, 1),
        (30_001, 2),
        (30_002, 3),
        (30_003, 4),
        (30_004, 5),
    ];
    let held = ask(&agent, "june", &payroll).await;
    let id = held.id();
    assert_eq!(
        (held.state(), &held.decision()["approvals_needed"]),
        ("held", &json!(2)),
        "{}",
        held.body
    );
    assert_eq!(bed.spent("daily").await, "150,010 KES");
    assert_eq!(
        ann.get("/api/holds").await.body.as_array().unwrap().len(),
        1
    );

    let seen = bed.payment(id).await["digest"].clone();
    assert_eq!(ann.approve(id).await.state(), "held");
    let strike = format!("/api/batches/{id}/strike");
    for rows in [json!([9]), json!([]), json!([1, 2, 3, 4, 5])] {
        assert_eq!(bob.post(&strike, json!({ "rows": rows })).await.status, 400);
    }
    let struck = bob.post(&strike, json!({ "rows": [2] })).await;
    assert_eq!(struck.body["hold"]["votes"], json!([]), "{}", struck.body);
    assert_eq!(bed.spent("daily").await, "120,009 KES");
    let stale = ann
        .post(
            &format!("/api/holds/{id}/approve"),
            json!({ "digest": seen }),
        )
        .await;
    assert_eq!(stale.codes(), ["CALL_CHANGED"]);
    assert_eq!(bob.approve(id).await.state(), "held");
    bed.advance(1).await;
    assert_eq!(bed.bank.executions(), 0);
    assert_eq!(ann.approve(id).await.state(), "queued");

    send_first_rows(&bed).await;
    assert_eq!(
        states(&bed, id).await,
        "succeeded struck succeeded queued queued"
    );
    assert_eq!(bed.spent("daily").await, "120,009 KES");
    run_until(&bed, id, "completed").await;
    let expected = [0, 2, 3, 4].map(|row| format!("{} {}", phone(payroll[row].1), payroll[row].0));
    assert_eq!(paid(&bed), expected);
    assert_eq!(bed.spent("daily").await, "120,009 KES");
    assert_eq!(receiver.at_least(1).await.len(), 1);

    let status = agent.call("lango_status", json!({ "id": id })).await;
    let report = &status.result()["structuredContent"]["batch"];
    assert_eq!(
        report["rows"],
        json!({ "succeeded": 4, "struck": 1 }),
        "{}",
        status.body
    );
    assert_eq!(report["not_paid"][0]["row"], 2);
    let repeat = ask(&agent, "june", &payroll).await;
    assert_eq!((repeat.id(), repeat.state()), (id, "completed"));
    assert_eq!(
        ask(&agent, "june", &payroll[1..]).await.codes(),
        ["IDEMPOTENCY_CONFLICT"]
    );
    // The batch was no burst, and what was struck out does not go under the mandate.
    assert_eq!(agent.pay("small", 5, 9).await.state(), "succeeded");
    bed.advance(60).await;
    assert_eq!(agent.pay("struck", 5, 2).await.codes(), ["RECENT_DENIAL"]);
    assert_eq!(bed.bank.executions(), 5);
    bed.lango(&["audit", "verify"]).await.ok();
}

#[tokio::test]
async fn every_fault_is_reported_by_row_before_anything_is_reserved() {
    let bed = bed_with(|bed| {
        bed.write("policies/blocked_payees.csv", format!("{}\n{}", phone(2), phone(3)));
        bed.setup.daily_limit = "500,000 KES";
        bed.setup.tables =
            "[[budgets]]\nname = \"each\"\nper = \"payee\"\nwindow = \"day\"\nlimit = \"300,000 KES\"".to_owned();
    })
    .await;
    let agent = bed.agent("agent");
    let rows = [
        (0, 1),
        (5, 2),
        (5, 3),
        (250_001, 4),
        (200_000, 5),
        (200_001, 5),
        (240_000, 6),
        (240_000, 7),
    ];
    let refused = ask(&agent, "bad", &rows).await;
    let reasons = refused.decision()["reasons"].as_array().unwrap().iter();
    let faults = reasons.map(|reason| {
        let place = reason["message"]
            .as_str()
            .unwrap()
            .split(':')
            .next()
            .unwrap();
        format!("{place} {}", reason["code"].as_str().unwrap())
    });
    assert_eq!(
        faults.take(5).collect::<Vec<_>>(),
        [
            "Row 1 INVALID_AMOUNT",
            "Rows 2–3 PAYEE_BLOCKED",
            "Row 4 PAYMENT_LIMIT",
            "Row 6 BUDGET_EXHAUSTED",
            "Row 8 AML_LIMIT"
        ]
    );
    assert_eq!(bed.spent("daily").await, "0 KES");

    let over = ask(&agent, "bad", &[(200_000, 5), (200_000, 6), (200_000, 7)]).await;
    assert_eq!(over.codes(), ["BUDGET_EXHAUSTED"]);
    let reader = bed.holder_of("reader", "payments:status");
    assert_eq!(ask(&reader, "bad", &[(5, 1)]).await.status, 403);
    assert_eq!(ask(&agent, "bad", &[]).await.codes(), ["INVALID_ARGUMENTS"]);
    assert_eq!(
        ask(&agent, "bad", &[(5, 1); 11]).await.codes(),
        ["REPEAT_LIMIT"]
    );
    assert_eq!(ask(&agent, "bad", &[(5, 1)]).await.state(), "held");
    assert_eq!(bed.bank.executions(), 0);
}

#[tokio::test]
async fn approvers_are_shown_duplicates_and_changes_from_the_last_batch() {
    let bed = bed_with(|_| {}).await;
    let (agent, ann) = (bed.agent("agent"), bed.person("ann"));
    let may = ask(&agent, "may", &[(10, 1), (20, 2), (30, 3), (10, 1)]).await;
    assert!(
        may.text()
            .contains("Row 4: This list has the same payment twice"),
        "{}",
        may.text()
    );
    ann.approve(may.id()).await;
    run_until(&bed, may.id(), "completed").await;
    assert_eq!(bed.bank.executions(), 4);

    bed.advance(3600).await;
    let again = ask(&agent, "again", &[(20, 2)]).await;
    assert_eq!(again.codes(), ["APPROVAL_REQUIRED", "POSSIBLE_DUPLICATE"]);
    assert_eq!(bed.payment(again.id()).await["hold"]["twin_was_sent"], true);

    bed.advance(30 * 24 * 3600).await;
    let june = ask(&agent, "june", &[(20, 1), (25, 2), (40, 4)]).await;
    let batch = &bed.payment(june.id()).await["batch"];
    let counts =
        ["added", "changed", "missing", "unchanged"].map(|name| batch["comparison"][name].clone());
    assert_eq!(
        (json!(counts), &batch["new_payees"]),
        (json!([1, 1, 1, 1]), &json!(1))
    );
    let unusual = ann
        .get(&format!("/api/batches/{}/rows?show=unusual", june.id()))
        .await
        .body;
    assert_eq!(column(&unusual, "was"), ["20 KES", "-"]);

    // Both are approved, and still nobody is paid twice without approvers knowing that they were.
    let copy = ask(&agent, "copy", &[(40, 4), (50, 5)]).await;
    assert!(
        copy.text().contains("Row 1: This looks like a repeat"),
        "{}",
        copy.text()
    );
    for batch in [&june, &copy] {
        bed.person("ann").approve(batch.id()).await;
        run_until(&bed, batch.id(), "completed").await;
    }
    assert_eq!(states(&bed, copy.id()).await, "blocked succeeded");
    assert_eq!(bed.bank.executions(), 8);
}

#[tokio::test]
async fn a_batch_that_was_stopped_as_a_duplicate_does_not_hide_the_one_that_was_paid() {
    let bed = bed_with(|_| {}).await;
    let (agent, payroll) = (bed.agent("agent"), [(10, 1), (20, 2)]);
    let (first, second) = (
        ask(&agent, "a", &payroll).await,
        ask(&agent, "b", &payroll).await,
    );
    for batch in [&first, &second] {
        bed.person("ann").approve(batch.id()).await;
        run_until(&bed, batch.id(), "completed").await;
    }
    assert_eq!(states(&bed, second.id()).await, "blocked blocked");
    bed.advance(3600).await;
    // The third is still held when the fourth comes.
    for key in ["c", "d"] {
        let again = ask(&agent, key, &payroll).await;
        assert_eq!(
            bed.payment(again.id()).await["hold"]["twin_was_sent"],
            true,
            "{key}"
        );
    }
    assert_eq!(bed.bank.executions(), 2);
}

#[tokio::test]
async fn a_batch_is_not_approved_as_one_line_of_a_selection() {
    let bed = bed_with(|_| {}).await;
    let held = ask(&bed.agent("agent"), "a", &[(10, 1)]).await;
    let selection = json!({ "calls": [{ "id": held.id() }] });
    let done = bed
        .person("ann")
        .post("/api/holds/approve", selection)
        .await
        .body;
    assert!(done.to_string().contains("approved by itself"), "{done}");
    assert_eq!(bed.state_of(held.id()).await, "held");
}

#[tokio::test]
async fn a_batch_that_takes_longer_than_a_hold_lasts_is_paid_whole() {
    let bed = bed_with(|bed| bed.setup.top += "\nhold_expiry = \"1m\"").await;
    let payroll = Vec::from_iter((1..=8).map(|payee| (10, payee)));
    let held = ask(&bed.agent("agent"), "a", &payroll).await;
    bed.person("ann").approve(held.id()).await;
    for sent in [2, 4, 6, 8] {
        bed.advance(40).await;
        eventually("two more rows", async || {
            bed.advance(0).await;
            states(&bed, held.id()).await.matches("succeeded").count() == sent
        })
        .await;
    }
    assert_eq!(bed.bank.executions(), 8);
}

#[tokio::test]
async fn nobody_else_can_have_the_name_under_which_sheets_are_uploaded() {
    let bed = bed_with(|_| {}).await;
    let client = json!({ "name": "Lango-Uploads.hr" });
    let refused = bed.person("ann").post("/api/clients", client).await;
    assert!(
        refused.body.to_string().contains("uploaded batches"),
        "{refused:?}"
    );
    let token = [
        "token",
        "--subject",
        "lango-uploads",
        "--scope",
        "payments:status",
    ];
    bed.lango(&token).await.fails_with("not `lango-uploads`");
}

#[tokio::test]
async fn a_batch_approved_on_friday_evening_waits_whole_and_is_paid_on_monday() {
    use crate::policy::deferral::{BUSINESS_HOURS, HOUR};
    let bed = bed_with(|bed| _ = bed.write("policies/hours.rego", BUSINESS_HOURS)).await;
    bed.advance((4 * 24 + 6) * HOUR).await;
    let (agent, items) = (
        bed.agent("agent"),
        [(10, 1), (20, 2), (30, 3), (40, 4), (50, 5)],
    );
    let held = ask(&agent, "a", &items).await;
    bed.person("ann").approve(held.id()).await;
    bed.advance(1).await;
    eventually("two rows and their batch are deferred", async || {
        bed.events("deferred").await.len() == 3
    })
    .await;
    bed.advance(61 * HOUR).await;
    assert!(
        ask(&agent, "a", &items)
            .await
            .text()
            .starts_with("DEFERRED until 2026-06-08T05:00:00Z")
    );
    assert_eq!(
        (states(&bed, held.id()).await, paid(&bed).len()),
        (["queued"; 5].join(" "), 0)
    );

    bed.advance(HOUR).await;
    run_until(&bed, held.id(), "completed").await;
    assert_eq!(
        (states(&bed, held.id()).await, paid(&bed).len()),
        (["succeeded"; 5].join(" "), 5)
    );
}
