//! `lango_preview` says what the stack would say, and leaves no trace of the call.

use serde_json::{Value, json};

use crate::harness::{Bed, Client, phone};

async fn preview(agent: &Client, tool: &str, arguments: Value) -> Value {
    let reply = agent
        .call(
            "lango_preview",
            json!({ "tool": tool, "arguments": arguments }),
        )
        .await;
    assert!(reply.text().starts_with("ADVISORY"), "{reply:?}");
    reply.result()["structuredContent"].clone()
}

#[tokio::test]
async fn a_preview_gives_the_real_decision_and_changes_nothing() {
    let bed = Bed::with(|bed| {
        bed.write(
            "policies/payees.json",
            json!({ "blocked_payees": [phone(6)] }).to_string(),
        );
        bed.setup.tables =
            "[[budgets]]\nname = \"run\"\nper = \"run\"\nwindow = \"total\"\nlimit = \"900 KES\""
                .to_owned();
    })
    .await;
    bed.grant(json!({ "per_call": "500 KES" })).await;
    let agent = bed.agent("agent");
    agent
        .pay_with("first", json!({ "amount": 100, "to": phone(1) }))
        .await;
    let before = bed.audit().await.len();

    for (amount, payee, decision, code) in [
        (100, 2, "allow", Value::Null),
        (501, 2, "escalate", json!("APPROVAL_REQUIRED")),
        (100, 1, "escalate", json!("POSSIBLE_DUPLICATE")),
        (100, 6, "block", json!("PAYEE_BLOCKED")),
        (801, 2, "block", json!("BUDGET_EXHAUSTED")),
        (0, 2, "block", json!("INVALID_AMOUNT")),
    ] {
        let said = preview(
            &agent,
            "bank_pay",
            json!({ "amount": amount, "to": phone(payee) }),
        )
        .await;
        assert_eq!(
            (
                &said["decision"],
                &said["reasons"][0]["code"],
                &said["advisory"]
            ),
            (&json!(decision), &code, &json!(true))
        );
        assert!(
            said["budgets"]
                .as_array()
                .unwrap()
                .iter()
                .any(|it| it["budget"] == "daily" && it["remaining"] == "900 KES")
        );
    }
    let keyed = |key: &str| json!({ "amount": 100, "to": phone(1), "idempotency_key": format!("test-key-{key}") });
    assert_eq!(
        preview(&agent, "bank_pay", keyed("first")).await["replayed"],
        true
    );
    preview(&agent, "bank_pay", keyed("second")).await;
    assert_eq!(
        preview(&agent, "bank_balance", json!({})).await["decision"],
        "allow"
    );
    let reader = bed.holder_of("agent", "payments:status");
    assert_eq!(
        preview(&reader, "bank_pay", keyed("first")).await["reasons"][0]["code"],
        "INSUFFICIENT_SCOPE"
    );

    assert!(
        bed.audit().await[before..]
            .iter()
            .all(|record| record["body"]["call"]["tool"] == "lango_preview")
    );
    assert_eq!((bed.bank.executions(), bed.bank.reads()), (1, 0));
    // Neither the key nor the run was used up.
    assert_eq!(
        (
            agent.pay("second", 500, 2).await.state(),
            bed.spent("daily").await.as_str()
        ),
        ("succeeded", "600 KES")
    );
    bed.lango(&["audit", "verify"]).await.ok();
}
