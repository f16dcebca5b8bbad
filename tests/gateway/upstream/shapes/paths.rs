//! Money within objects and within JSON text, and the fees on top of it.

use serde_json::{Value, json};

use super::cases::refund;
use super::{act, assert_refused, rule, started};
use crate::harness::phone;
use crate::store::retention::everything;

#[tokio::test]
async fn an_object_on_the_way_to_the_money_takes_no_unknown_member() {
    let bed = started(|_| {}).await;
    let agent = bed.mandated("agent").await;
    let (arguments, amount) = ("INVALID_ARGUMENTS", "INVALID_AMOUNT");
    for (name, value, code, cause) in [
        (
            "destination_id",
            json!("card"),
            arguments,
            "request.destination_id",
        ),
        (
            "Money",
            json!({ "amount": 9_999_999 }),
            arguments,
            "did you mean `money`",
        ),
        (
            "money",
            json!({ "amount": 1, "AMOUNT": 9, "currency": "KES" }),
            arguments,
            "request.money.AMOUNT",
        ),
        (
            "money",
            json!([{ "amount": 1 }]),
            arguments,
            "`request.money` must be an object",
        ),
        (
            "money",
            json!({ "currency": "KES" }),
            amount,
            "it is missing",
        ),
        (
            "money",
            json!({ "amount": -1, "currency": "KES" }),
            amount,
            "above zero",
        ),
        (
            "tip",
            json!({ "amount": -90, "currency": "KES" }),
            amount,
            "above zero",
        ),
        (
            "tip",
            json!({ "amount": 5, "currency": "USD" }),
            "INVALID_CURRENCY",
            "must be KES",
        ),
        ("tip", json!(5), arguments, "must be an object"),
        ("reason", json!("a\nb"), arguments, "line break"),
        (
            "reason",
            json!({ "callback_url": "https://a.example" }),
            arguments,
            "results are posted",
        ),
    ] {
        let mut call = refund(100);
        call["request"][name] = value;
        assert_refused(&act(&agent, "api", "a", call).await, code, cause);
    }
    assert_eq!(bed.bank.executions(), 0);
}

#[tokio::test]
async fn nested_secrets_and_personal_data_are_sent_and_not_shown() {
    let bed = started(|_| {}).await;
    let mut call = refund(100);
    (call["request"]["pin"], call["request"]["reason"]) =
        ("PIN-MARKER".into(), "For Wanjiru".into());
    let held = act(&bed.agent("agent"), "api", "a", call).await;
    assert_eq!(
        bed.payment(held.id()).await["arguments"]["request"]["pin"],
        "[secret]"
    );
    assert_eq!(
        bed.person("ann").approve(held.id()).await.state(),
        "succeeded"
    );
    assert_eq!(bed.bank.calls_of("api")[0]["request"]["pin"], "PIN-MARKER");
    let request = &bed.payment(held.id()).await["arguments"]["request"];
    assert_eq!(
        json!([request["reason"], request["payment_id"]]),
        json!(["[personal]", "[personal]"])
    );
    assert!(!everything(&bed).contains("PIN-MARKER"));
}

#[tokio::test]
async fn json_within_a_string_is_read_one_way_and_sent_as_it_was_read() {
    let mut bed = started(|_| {}).await;
    // With the schema pinned by now, the linter must know that rules see this argument decoded.
    rule(
        &bed,
        r#"block contains {"code": "ODD", "message": "No."} if input.arguments.body.amount == 13"#,
    );
    bed.start().await;
    let agent = bed.agent("agent");
    let post =
        async |key: &str, body: Value| act(&agent, "post", key, json!({ "body": body })).await;
    for (body, cause) in [
        (
            r#"{"amount":1,"to":"0712000001","amount":900}"#,
            "duplicate key",
        ),
        (
            r#"{"amount":1,"to":"0712000001","\u0061mount":900}"#,
            "duplicate key",
        ),
        (
            r#"{"amount":1,"to":"0712000001"} {"amount":900}"#,
            "valid JSON",
        ),
        (
            r#"{"amount":1,"to":"0712000001","Amount":900}"#,
            "no argument",
        ),
        (
            r#""{\"amount\":900,\"to\":\"0712000001\"}""#,
            "an object or a list",
        ),
        ("amount=900", "valid JSON"),
    ] {
        assert_refused(&post("a", body.into()).await, "INVALID_ARGUMENTS", cause);
    }
    assert_eq!(
        post("a", json!({ "amount": 13, "to": phone(1) }))
            .await
            .codes(),
        ["ODD"]
    );

    let held = post(
        "a",
        r#" { "to": "0712 000 001", "amount": 1.50e1, "pin": "4821" } "#.into(),
    )
    .await;
    let shown = bed.payment(held.id()).await;
    assert_eq!(
        json!([shown["amount"], shown["payee"]]),
        json!(["15 KES", phone(1)])
    );
    bed.person("ann").approve(held.id()).await;
    let again = post(
        "a",
        json!({ "amount": "15", "to": phone(1), "pin": "4821" }),
    )
    .await;
    assert_eq!((again.id(), again.state()), (held.id(), "succeeded"));
    assert_eq!(
        bed.bank.calls_of("post"),
        [json!({ "body": r#"{"amount":15,"pin":"4821","to":"+254712000001"}"# })]
    );
}

#[tokio::test]
async fn fees_count_against_mandates_and_budgets_but_do_not_hide_a_twin() {
    let bed = started(|_| {}).await;
    bed.grant(json!({ "per_call": "505 KES" })).await;
    let agent = bed.agent("agent");
    let wire = async |key: &str, amount: Value| {
        act(
            &agent,
            "wire",
            key,
            json!({ "amount": amount, "to": phone(1) }),
        )
        .await
    };
    assert_eq!(wire("a", json!(10.01)).await.state(), "succeeded");
    assert_eq!(bed.spent("daily").await, "10.17 KES");
    let held = wire("b", json!(500)).await;
    let shown = bed.payment(held.id()).await;
    assert_eq!(
        json!([shown["state"], shown["amount"], shown["fee"]]),
        json!(["held", "517.50 KES", "17.50 KES"])
    );
    // 472.33 is left, which would cover the amount alone.
    assert_eq!(wire("c", json!(470)).await.status, 402);
    let same = json!({ "amount": 10.01, "to": phone(1) });
    assert_eq!(
        act(&agent, "transfer", "d", same).await.codes(),
        ["POSSIBLE_DUPLICATE"]
    );
    assert_eq!(
        bed.bank.calls_of("wire"),
        [json!({ "amount": 10.01, "to": phone(1) })]
    );
    let input = &bed.events("held").await[0]["personal"]["input"]["payment"];
    assert_eq!(
        json!([input["amount_minor"], input["fee_minor"]]),
        json!([51_750, 1750])
    );
}
