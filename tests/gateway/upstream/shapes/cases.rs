//! One generic tool, whose effect goes by its arguments.

use serde_json::{Value, json};

use super::{act, assert_refused, rule, started};
use crate::harness::structured;

pub fn refund(cents: u64) -> Value {
    let money = json!({ "amount": cents, "currency": "KES" });
    json!({ "service": "refunds", "method": "payment", "request": { "money": money, "payment_id": "pAy1" } })
}

#[tokio::test]
async fn a_payment_through_a_generic_tool_is_held_paid_once_and_cut_off() {
    let bed = started(|_| {}).await;
    let agent = bed.agent("agent");
    let held = act(&agent, "api", "a", refund(60_000)).await;
    let shown = bed.payment(held.id()).await;
    assert_eq!(
        json!([
            shown["state"],
            shown["effect"],
            shown["case"],
            shown["amount"],
            shown["payee"]
        ]),
        json!(["held", "pay", "refund", "600 KES", "payment:PAY1"])
    );
    assert_eq!(
        bed.person("ann").approve(held.id()).await.state(),
        "succeeded"
    );
    let again = act(&agent, "api", "a", refund(60_000)).await;
    assert_eq!(again.decision()["replayed"], true);
    assert_eq!(act(&agent, "api", "b", refund(40_001)).await.status, 402);

    let mut sent = bed.bank.calls_of("api");
    assert_eq!(sent[0]["request"]["key"].take().as_str().unwrap().len(), 32);
    let mut expected = refund(60_000);
    (expected["request"]["key"], expected["request"]["complete"]) = (Value::Null, true.into());
    assert_eq!(sent, [expected]);
}

#[tokio::test]
async fn no_spelling_makes_a_payment_pass_as_a_read() {
    let bed = started(|_| {}).await;
    let reader = bed.holder_of("reader", "payments:status");
    let with = |name: &str, value: Value| {
        let mut arguments = refund(100);
        arguments[name] = value;
        arguments
    };
    for spelling in [
        refund(100),
        with("service", json!("Refunds")),
        with("method", json!("PAYMENT")),
    ] {
        assert_eq!(act(&reader, "api", "a", spelling).await.status, 403);
    }
    for (name, value) in [
        ("service", json!("refunds ")),
        ("service", json!("refundſ")),
        ("service", json!(["refunds"])),
        ("service", json!("cards")),
        ("method", json!("getPayment/../payment")),
        ("method", json!(null)),
    ] {
        let reply = act(&reader, "api", "a", with(name, value)).await;
        assert_refused(&reply, "INVALID_ARGUMENTS", "takes only these calls");
    }
    for method in ["forget", "list\n", "getAndCharge"] {
        let reply = reader.call("bank_api", json!({ "service": "cards", "method": method }));
        assert_refused(&reply.await, "INVALID_ARGUMENTS", "takes only these calls");
    }
    let smuggled = json!({ "service": "refunds", "method": "getPayment", "Method": "payment" });
    assert_refused(
        &reader.call("bank_api", smuggled).await,
        "INVALID_ARGUMENTS",
        "no argument",
    );
    let twice = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"bank_api",
        "arguments":{"service":"refunds","method":"payment","method":"getPayment"}}}"#;
    assert_eq!(reader.raw(twice).await.status, 400);
    let subscribe = json!({ "service": "subscriptions", "method": "create" });
    let withheld = act(&bed.agent("agent"), "api", "a", subscribe).await;
    assert_refused(&withheld, "TOOL_WITHHELD", "later payments");
    assert_eq!(bed.bank.executions(), 0);

    let read = json!({ "service": "REFUNDS", "method": "getpayment", "request": { "id": "R1" } });
    assert_eq!(act(&reader, "api", "a", read).await.state(), "succeeded");
    assert_eq!(
        bed.bank.calls_of("api"),
        [json!({ "service": "refunds", "method": "getPayment", "request": { "id": "R1" } })]
    );
}

#[tokio::test]
async fn the_tool_is_listed_with_its_gravest_effect_to_whoever_can_use_a_case() {
    let bed = started(|_| {}).await;
    let tools = bed.holder_of("reader", "payments:status").tools().await;
    let tool = tools
        .iter()
        .find(|tool| tool["name"] == "bank_api")
        .unwrap();
    let (hints, schema) = (&tool["annotations"], &tool["inputSchema"]);
    assert_eq!(
        json!([
            hints["readOnlyHint"],
            hints["destructiveHint"],
            schema["required"]
        ]),
        json!([false, true, ["service", "method"]])
    );
    assert_eq!(schema["properties"]["idempotency_key"]["type"], "string");
    let description = tool["description"].as_str().unwrap();
    assert!(
        description.contains(r#"method="payment" service="refunds" (pay, with `idempotency_key`)"#)
            && !description.contains("subscriptions"),
        "{description}"
    );
    let quoter = bed.holder_of("quoter", "payments:quote");
    assert!(!quoter.tool_names().await.contains(&"bank_api".to_owned()));
    assert_eq!(quoter.call("bank_api", json!({})).await.status, 403);
}

#[tokio::test]
async fn rules_and_mandates_bind_a_case_in_any_spelling() {
    let bed = started(|bed| {
        rule(
            bed,
            r#"block contains {"code": "BIG_REFUND", "message": "No."} if {
                input.tool.case == "refund"
                input.arguments.service == "refunds"
                input.payment.amount_minor > 20000
            }"#,
        )
    })
    .await;
    bed.grant(json!({ "tools": ["bank_api"], "per_call": "100 KES" }))
        .await;
    let (agent, mut large) = (bed.agent("agent"), refund(20_001));
    large["service"] = "Refunds".into();
    assert_eq!(act(&agent, "api", "a", large).await.codes(), ["BIG_REFUND"]);
    assert_eq!(
        act(&agent, "api", "b", refund(10_001)).await.state(),
        "held"
    );
    assert_eq!(
        act(&agent, "api", "c", refund(10_000)).await.state(),
        "succeeded"
    );
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_read_case_settles_a_payment_with_or_without_its_fee() {
    for (reported, state) in [
        (10_000, "succeeded"),
        (10_500, "succeeded"),
        (9_000, "unknown"),
    ] {
        let bed = started(|_| {}).await;
        let answer = |status| json!({ "status": status, "reference": "R7", "cents": reported });
        bed.bank.script("api", structured(answer("accepted")));
        let mut tipped = refund(10_000);
        tipped["request"]["tip"] = json!({ "amount": 500, "currency": "kes" });
        let sent = act(&bed.mandated("agent").await, "api", "a", tipped).await;
        bed.bank.script("api", structured(answer("paid")));
        bed.advance(5).await;
        bed.until_state(sent.id(), state).await;
        assert_eq!(
            bed.bank.calls_of("api")[1..],
            [json!({ "service": "refunds", "method": "getPayment", "request": { "id": "R7" } })]
        );
        assert_eq!(bed.spent("daily").await, "105 KES");
    }
}
