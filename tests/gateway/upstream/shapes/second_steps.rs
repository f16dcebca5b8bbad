//! An OTP that completes a transfer.

use serde_json::json;

use super::{act, assert_refused, started};
use crate::harness::{Bed, Client, Reply, phone};

/// A transfer of 100 KES that waits for its OTP, under the code R1.
async fn begun() -> (Bed, Client, String) {
    let bed = started(|_| {}).await;
    let agent = bed.mandated("agent").await;
    let arguments = json!({ "amount": 100, "to": phone(1), "note": "pending" });
    let first = act(&agent, "transfer", "first", arguments).await;
    assert_eq!(first.state(), "pending");
    (bed, agent, first.id().to_owned())
}

async fn finalize(agent: &Client, key: &str, code: &str, note: &str) -> Reply {
    let arguments = json!({ "transfer_code": code, "note": note });
    act(agent, "finalize_transfer", key, arguments).await
}

async fn approve(bed: &Bed, id: &str) -> Reply {
    let (path, secrets) = (
        format!("/api/holds/{id}/approve"),
        json!({ "otp": "928783" }),
    );
    bed.person("ann")
        .post(&path, json!({ "secrets": secrets }))
        .await
}

#[tokio::test]
async fn a_second_step_shows_its_payment_counts_nothing_and_settles_the_first() {
    let (bed, agent, first) = begun().await;
    let wrong = finalize(&agent, "a", "R1", "decline").await;
    let shown = bed.payment(wrong.id()).await;
    assert_eq!(
        json!([
            shown["state"],
            shown["amount"],
            shown["payee"],
            shown["completes"]
        ]),
        json!(["held", "100 KES", phone(1), first])
    );
    assert_eq!(approve(&bed, wrong.id()).await.state(), "failed");
    assert_eq!(bed.state_of(&first).await, "pending");

    let right = finalize(&agent, "b", "R1", "ordinary").await;
    assert_eq!(approve(&bed, right.id()).await.state(), "succeeded");
    assert_eq!(bed.state_of(&first).await, "succeeded");
    assert_eq!(bed.bank.calls_of("finalize_transfer")[1]["otp"], "928783");
    assert_eq!(
        finalize(&agent, "b", "R1", "ordinary").await.id(),
        right.id()
    );
    let again = finalize(&agent, "c", "R1", "ordinary").await;
    assert_refused(&again, "UNKNOWN_REFERENCE", "which is succeeded");
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (2, "100 KES")
    );
}

#[tokio::test]
async fn a_second_step_needs_its_own_agents_first_to_hold_the_money_still() {
    let (bed, agent, first) = begun().await;
    for (agent, code) in [(&bed.agent("other"), "R1"), (&agent, "R2")] {
        let refused = finalize(agent, "a", code, "ordinary").await;
        assert_refused(&refused, "UNKNOWN_REFERENCE", "has not shown you");
    }
    let held = finalize(&agent, "a", "R1", "ordinary").await;
    assert_eq!(
        bed.person("bob").settle(&first, "failed").await.state(),
        "failed"
    );
    let ended = approve(&bed, held.id()).await;
    assert_eq!(
        (ended.state(), ended.codes()),
        ("blocked", vec!["UNKNOWN_REFERENCE"])
    );
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_payee_that_is_blocked_between_the_steps_is_not_paid() {
    let (mut bed, ..) = begun().await;
    bed.write(
        "policies/payees.json",
        json!({ "blocked_payees": [phone(1)] }).to_string(),
    );
    bed.start().await;
    let refused = finalize(&bed.agent("agent"), "a", "R1", "ordinary").await;
    assert_eq!(
        (refused.codes(), bed.bank.executions()),
        (vec!["PAYEE_BLOCKED"], 1)
    );
}

#[tokio::test]
async fn a_first_step_that_is_called_failed_while_its_second_is_on_the_way_is_charged_again() {
    let (bed, agent, first) = begun().await;
    let held = finalize(&agent, "a", "R1", "slow").await;
    let meanwhile = async {
        bed.until_state(held.id(), "dispatched").await;
        bed.person("bob").settle(&first, "failed").await;
        assert_eq!(bed.spent("daily").await, "0 KES");
        bed.bank.release();
    };
    tokio::join!(approve(&bed, held.id()), meanwhile);
    bed.until_state(&first, "succeeded").await;
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (2, "100 KES")
    );
}
