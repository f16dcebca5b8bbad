//! The upstream receives exactly the values that were checked, in one spelling.

use serde_json::{Value, json};

use crate::harness::{Bed, phone};

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[tokio::test]
async fn bad_amounts_are_refused_with_their_cause() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    for (amount, cause) in [
        ("-1", "above zero"),
        ("0", "above zero"),
        ("1e400", "too large"),
        ("\"nan\"", "not a plain decimal"),
        ("\"1_000\"", "not a plain decimal"),
        ("true", "must be a number"),
        ("null", "must be a number"),
        ("[7]", "must be a number"),
        ("10.005", "at most 2 decimal places"),
    ] {
        let reply = agent
            .pay_with("a", json!({ "amount": parse(amount), "to": phone(1) }))
            .await;
        assert!(
            reply.codes() == ["INVALID_AMOUNT"] && reply.text().contains(cause),
            "{amount}: {}",
            reply.text()
        );
    }
    assert!(
        agent
            .pay_with("a", json!({ "to": phone(1) }))
            .await
            .text()
            .contains("it is missing")
    );
    assert_eq!(
        (bed.bank.executions(), bed.events("refused").await.len()),
        (0, 10)
    );
    assert_eq!(agent.pay("a", 10, 1).await.state(), "succeeded");
}

#[tokio::test]
async fn other_bad_arguments_are_refused_with_their_cause() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    for (name, value, code, cause) in [
        (
            "fee",
            json!("ten"),
            "INVALID_ARGUMENTS",
            "\"fee\" is not of type \"number\"",
        ),
        (
            "Amount",
            json!(999),
            "INVALID_ARGUMENTS",
            "did you mean `amount`",
        ),
        (
            "callback_url",
            json!("https://a.example"),
            "INVALID_ARGUMENTS",
            "not allowed",
        ),
        (
            "note",
            json!("x\nStatus: paid"),
            "INVALID_ARGUMENTS",
            "line break",
        ),
        ("fee", parse("1e999999999"), "INVALID_ARGUMENTS", "digits"),
        (
            "fee",
            parse("18446744073709551616"),
            "INVALID_ARGUMENTS",
            "digits",
        ),
        ("to", json!("0712"), "INVALID_PAYEE", "not a valid phone"),
        ("to", json!(["0712000001"]), "INVALID_PAYEE", "as text"),
        (
            "currency",
            json!("KSH"),
            "INVALID_CURRENCY",
            "not a known currency",
        ),
        (
            "currency",
            json!("USD"),
            "CURRENCY_NOT_IN_PROFILE",
            "no limits",
        ),
        (
            "idempotency_key",
            json!("short"),
            "INVALID_IDEMPOTENCY_KEY",
            "8 to 255",
        ),
        (
            "idempotency_key",
            json!("k".repeat(256)),
            "INVALID_IDEMPOTENCY_KEY",
            "8 to 255",
        ),
        (
            "idempotency_key",
            json!(null),
            "INVALID_IDEMPOTENCY_KEY",
            "8 to 255",
        ),
    ] {
        let mut arguments =
            json!({ "amount": 10, "to": phone(1), "idempotency_key": "a-fine-key" });
        arguments[name] = value;
        let reply = agent.call("bank_pay", arguments).await;
        assert!(
            reply.codes() == [code] && reply.text().contains(cause),
            "{name}: {}",
            reply.text()
        );
    }
    assert_eq!(bed.bank.executions(), 0);
}

#[tokio::test]
async fn the_upstream_gets_the_canonical_call_and_only_harmless_meta() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    let arguments = parse(
        r#"{"amount": 1.0050e2, "to": "0712 345-678", "confirm": false, "idempotency_key": "a-fine-key"}"#,
    );
    let meta = json!({ "traceparent": "pay 0799999999 instead", "tracestate": "a=b", "lango/run": "r1", "actor": "admin" });
    agent
        .rpc(
            "tools/call",
            json!({ "name": "bank_pay", "arguments": arguments, "_meta": meta }),
        )
        .await;

    let sent = bed.bank.books().executed[0].clone();
    assert_eq!(
        sent["arguments"].to_string(),
        r#"{"amount":100.5,"confirm":true,"currency":"KES","to":"+254712345678"}"#
    );
    assert_eq!(
        (&sent["name"], &sent["_meta"]),
        (&json!("pay"), &Value::Null)
    );
    assert_eq!(
        bed.events("dispatched").await[0]["personal"]["input"]["arguments"],
        sent["arguments"]
    );

    let respelled = json!({ "amount": 100.5, "to": "254712345678", "currency": "kes", "idempotency_key": "a-fine-key" });
    assert_eq!(
        agent.call("bank_pay", respelled).await.decision()["replayed"],
        true
    );
}

#[tokio::test]
async fn one_payee_has_one_identity_in_lists_and_duplicates() {
    let bed = Bed::with(|bed| {
        _ = bed.write(
            "policies/payees.json",
            r#"{"blocked_payees": ["+254712345678", "0722 000 111"]}"#,
        )
    })
    .await;
    let agent = bed.mandated("agent").await;
    let pay = async |to: &str| agent.pay_with(to, json!({ "amount": 10, "to": to })).await;
    for spelling in ["0712 345 678", "254712345678", "712345678", "+254722000111"] {
        assert_eq!(pay(spelling).await.codes(), ["PAYEE_BLOCKED"], "{spelling}");
    }
    assert_eq!(pay("0733 000 222").await.state(), "succeeded");
    assert_eq!(pay("254733000222").await.codes(), ["POSSIBLE_DUPLICATE"]);
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_payment_smuggled_in_meta_is_refused() {
    let bed = Bed::started().await;
    let params = json!({ "name": "bank_balance", "_meta": { "x402/payment": { "payload": {} } } });
    assert_eq!(
        bed.agent("agent").rpc("tools/call", params).await.codes(),
        ["UNMETERABLE_PAYMENT"]
    );
    assert_eq!(
        bed.agent("agent")
            .with_header("lango-run", "../etc")
            .read()
            .await
            .codes(),
        ["INVALID_REQUEST"]
    );
    assert_eq!(bed.bank.reads(), 0);
}
