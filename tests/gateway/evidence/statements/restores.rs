//! A statement shows which of the calls that were waiting in a restored store had been sent.

use jiff::SignedDuration;
use serde_json::json;

use super::{Account, import};
use crate::harness::{Bed, Receiver};
use crate::ledger::batches::{ask, bed_with, states};

async fn restore(bed: &mut Bed) {
    bed.stop().await;
    bed.lango(&["store", "mark-restored"]).await.ok();
    bed.start().await;
    bed.advance(0).await;
    bed.person("ann").post("/api/unfreeze", json!({})).await;
}

#[tokio::test]
async fn each_row_of_a_restored_batch_is_unknown_and_is_settled_by_itself() {
    let receiver = Receiver::start().await;
    let mut bed = bed_with(|bed| {
        bed.setup.tables = format!("[notify.ops]\nslack = \"{}\"", receiver.url);
    })
    .await;
    let payroll = [(10, 1), (20, 2), (30, 3), (40, 4)];
    let held = ask(&bed.agent("agent"), "june", &payroll).await;
    let strike = format!("/api/batches/{}/strike", held.id());
    bed.person("ann")
        .post(&strike, json!({ "rows": [4] }))
        .await;
    let mut account = Account::default();
    let sent_at = bed.clock.now() + SignedDuration::from_hours(2);
    account.withdraw("TF1", sent_at, 10, 1);
    account.withdraw("TF2", sent_at, 20, 2);
    bed.advance(3 * 3600).await;
    restore(&mut bed).await;
    assert_eq!(
        states(&bed, held.id()).await,
        "unknown unknown unknown struck"
    );
    assert_eq!(bed.spent("daily").await, "60 KES");
    assert_eq!(
        bed.person("ann").settle(held.id(), "failed").await.codes(),
        ["WRONG_STATE"]
    );
    let status = bed
        .agent("agent")
        .call("lango_status", json!({ "id": held.id() }))
        .await;
    let report = &status.result()["structuredContent"]["batch"];
    let listed = ["unknown", "not_paid"].map(|list| report[list].as_array().unwrap().len());
    assert_eq!(listed, [3, 1]);
    let again = bed.agent("agent").pay("again", 10, 1).await;
    assert!(again.codes().contains(&"POSSIBLE_DUPLICATE"), "{again:?}");
    bed.person("ann").deny(again.id()).await;

    let imported = import(&bed, account.csv()).await;
    assert_eq!(imported.counts(), json!({ "proposed": 2, "missing": 1 }));
    imported.confirm().await;
    let unpaid = imported.each("missing", "call").await;
    bed.person("ann")
        .settle(unpaid[0].as_str().unwrap(), "failed")
        .await;
    assert_eq!(
        states(&bed, held.id()).await,
        "succeeded succeeded failed struck"
    );
    assert_eq!(
        (bed.spent("daily").await.as_str(), bed.bank.executions()),
        ("30 KES", 0)
    );
    bed.advance(0).await;
    let told = receiver.at_least(4).await;
    let of_unknown = (told.iter()).filter(|(_, body)| body.contains("Outcome unknown"));
    assert_eq!(of_unknown.count(), 1, "{told:?}");
    bed.lango(&["audit", "verify"]).await.ok();
}

#[tokio::test]
async fn an_approved_call_of_a_restored_store_fits_a_row_from_hours_later() {
    let mut bed = Bed::started().await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    bed.bank.stop().await;
    assert_eq!(bed.person("ann").approve(held.id()).await.state(), "queued");
    let mut account = Account::default();
    account.withdraw(
        "TF1",
        bed.clock.now() + SignedDuration::from_hours(2),
        100,
        1,
    );
    bed.advance(3 * 3600).await;
    restore(&mut bed).await;
    let imported = import(&bed, account.csv()).await;
    assert_eq!(imported.counts(), json!({ "proposed": 1 }));
}

#[tokio::test]
async fn a_restored_hold_fits_a_row_from_after_its_expiry_since_a_rule_may_have_deferred_it() {
    let mut bed = Bed::started().await;
    bed.agent("agent").pay("a", 100, 1).await;
    let mut account = Account::default();
    account.withdraw(
        "TF1",
        bed.clock.now() + SignedDuration::from_hours(5 * 24),
        100,
        1,
    );
    bed.stop().await;
    bed.clock
        .advance(std::time::Duration::from_secs(6 * 24 * 3600));
    bed.lango(&["store", "mark-restored"]).await.ok();
    bed.start().await;
    bed.advance(0).await;
    let from_the_fifth = account.csv().replace("01-06-2026 00", "05-06-2026 00");
    assert_eq!(
        import(&bed, from_the_fifth).await.counts(),
        json!({ "proposed": 1 })
    );
}
