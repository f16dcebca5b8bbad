//! Providers' callbacks: what proves them, and how little each may change.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::harness::{
    Bed, Client, MANIFEST, Receiver, Reply, eventually, phone, prose, structured,
};

const IN_PATH: &str = "unguessable-PATH-MARKER";

pub fn add_routes(bed: &mut Bed) {
    let route = |format: &str, secret: &str| {
        format!(
            "[callbacks.{format}]\nformat = \"{format}\"\nupstream = \"bank\"\nsecret = \"{secret}\"\n"
        )
    };
    let by_path = ["daraja", "mtn-momo"]
        .map(|format| route(format, IN_PATH))
        .concat();
    let by_header = ["flutterwave", "flutterwave-v4", "paystack"]
        .map(|format| route(format, "test-secret"))
        .concat();
    bed.setup.tables = by_path + &by_header;
}

/// A bed with a pending payment of 100 KES, whose reference is `R1`.
pub async fn pending(change: impl FnOnce(&mut Bed)) -> (Bed, String) {
    let bed = Bed::with(|bed| {
        add_routes(bed);
        change(bed);
    })
    .await;
    let id = bed
        .mandated("agent")
        .await
        .pay_noting("a", 100, 1, "pending")
        .await
        .id()
        .to_owned();
    (bed, id)
}

async fn post(provider: Client, path: &str, body: impl ToString) -> Reply {
    provider
        .send(
            provider
                .http
                .post(format!("{}/callbacks/{path}", provider.base))
                .body(body.to_string()),
        )
        .await
}

/// Sends `body` with the proof that its provider would add, and lets the gateway work on it.
pub async fn call_back(bed: &Bed, format: &str, body: Value) -> Reply {
    let signed = |algorithm| {
        hmac::sign(
            &hmac::Key::new(algorithm, b"test-secret"),
            body.to_string().as_bytes(),
        )
    };
    let provider = bed.bearer("");
    let (provider, path) = match format {
        "paystack" => (
            provider.with_header(
                "x-paystack-signature",
                &hex::encode(signed(hmac::HMAC_SHA512)),
            ),
            format,
        ),
        "flutterwave" => (provider.with_header("verif-hash", "test-secret"), format),
        "flutterwave-v4" => (
            provider.with_header(
                "flutterwave-signature",
                &BASE64_STANDARD.encode(signed(hmac::HMAC_SHA256)),
            ),
            format,
        ),
        _ => (provider, &*format!("{format}/{IN_PATH}")),
    };
    let reply = post(provider, path, &body).await;
    assert_eq!(reply.status, 200, "{reply:?}");
    bed.advance(0).await;
    reply
}

async fn listed(bed: &Bed) -> Vec<Value> {
    bed.person("ann")
        .get("/api/callbacks")
        .await
        .body
        .as_array()
        .unwrap()
        .clone()
}

fn payout(reference: &str, code: Value, amount: u64) -> Value {
    let parameters = json!([{ "Key": "ReceiverPartyPublicName", "Value": "NAME-MARKER" }, { "Key": "TransactionAmount", "Value": amount }]);
    let parameters = (code == 0).then(|| json!({ "ResultParameter": parameters }));
    json!({ "Result": { "ResultCode": code, "ConversationID": reference, "ResultParameters": parameters } })
}

fn transfer(event: &str) -> Value {
    json!({ "event": event, "data": { "reference": "theirs", "transfer_code": "R1", "amount": 10_000, "currency": "KES" } })
}

/// Flutterwave's version 4 on a transfer.
fn disbursed(event: &str, status: &str, currency: &str) -> Value {
    let data = json!({ "reference": "R1", "amount": 100, "status": status, "source_currency": "KES", "destination_currency": currency });
    json!({ "type": event, "data": data })
}

#[tokio::test]
async fn a_callback_whose_amount_cannot_be_read_settles_nothing() {
    let with_amount = |event: &str, amount: Value| {
        let mut body = transfer(event);
        body["data"]["amount"] = amount;
        body
    };
    for (format, body) in [
        (
            "daraja",
            json!({ "Result": { "ResultCode": 0, "ConversationID": "R1" } }),
        ),
        (
            "mtn-momo",
            json!({ "externalId": "R1", "amount": "100", "status": "SUCCESSFUL" }),
        ),
        ("paystack", with_amount("transfer.success", Value::Null)),
        ("paystack", with_amount("transfer.success", json!("plenty"))),
        ("paystack", with_amount("transfer.reversed", Value::Null)),
        (
            "paystack",
            with_amount("transfer.failed", json!({ "value": 1 })),
        ),
    ] {
        let (bed, id) = pending(|_| {}).await;
        call_back(&bed, format, body.clone()).await;
        let payment = bed.payment(&id).await;
        assert_eq!(
            [&payment["state"], &payment["reasons"][0]["code"]],
            ["unknown", "STATUS_MISMATCH"],
            "{body}"
        );
        assert_eq!(
            (bed.bank.executions(), bed.spent("daily").await.as_str()),
            (1, "100 KES")
        );
    }

    let (bed, id) = pending(|_| {}).await;
    let only_one = json!({ "ResultParameter": { "Key": "Amount", "Value": 100 } });
    let paid = json!({ "Result": { "ResultCode": 0, "ConversationID": "R1", "ResultParameters": only_one } });
    call_back(&bed, "daraja", paid).await;
    call_back(
        &bed,
        "paystack",
        with_amount("transfer.success", Value::Null),
    )
    .await;
    assert_eq!(bed.state_of(&id).await, "succeeded");
}

#[tokio::test]
async fn a_flutterwave_reversal_returns_the_money_once_it_is_reconciled() {
    let (bed, id) = pending(|_| {}).await;
    call_back(
        &bed,
        "flutterwave-v4",
        disbursed("transfer.disburse", "SUCCESSFUL", "KES"),
    )
    .await;
    let mut reversal = disbursed("transfer.reversal", "SUCCESSFUL", "KES");
    for (status, state, spent) in [
        ("PENDING", "succeeded", "100 KES"),
        ("REVERSED", "reversed", "0 KES"),
    ] {
        reversal["data"]["reversal"] = json!({ "reconciliation_status": status });
        call_back(&bed, "flutterwave-v4", reversal.clone()).await;
        assert_eq!(
            [bed.state_of(&id).await, bed.spent("daily").await],
            [state, spent]
        );
    }
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_transfer_that_is_reversed_while_pending_is_never_said_to_have_succeeded() {
    let (bed, _) = pending(|_| {}).await;
    call_back(&bed, "paystack", transfer("transfer.reversed")).await;
    let repeat = bed.agent("agent").pay_noting("a", 100, 1, "pending").await;
    assert!(
        repeat.state() == "reversed" && !repeat.text().contains("succeeded"),
        "{}",
        repeat.text()
    );
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (1, "0 KES")
    );
}

#[tokio::test]
async fn each_providers_callback_settles_as_far_as_its_proof_goes() {
    let data = |status: &str| json!({ "reference": "R1", "amount": 100, "currency": "KES", "status": status });
    let momo = |status: &str| json!({ "externalId": "R1", "amount": "100", "currency": "KES", "status": status });
    for (format, body, state, spent) in [
        (
            "daraja",
            payout("R1", json!(0), 100),
            "succeeded",
            "100 KES",
        ),
        ("daraja", payout("R1", json!(0), 99), "unknown", "100 KES"),
        (
            "daraja",
            payout("R1", json!("SFC_IC0003"), 100),
            "unknown",
            "100 KES",
        ),
        ("mtn-momo", momo("SUCCESSFUL"), "succeeded", "100 KES"),
        ("mtn-momo", momo("PENDING"), "pending", "100 KES"),
        ("mtn-momo", momo("FAILED"), "unknown", "100 KES"),
        (
            "flutterwave",
            json!({ "event": "transfer.completed", "data": data("SUCCESSFUL") }),
            "succeeded",
            "100 KES",
        ),
        (
            "flutterwave",
            json!({ "event": "transfer.completed", "data": data("FAILED") }),
            "unknown",
            "100 KES",
        ),
        (
            "flutterwave-v4",
            disbursed("transfer.disburse", "SUCCESSFUL", "KES"),
            "succeeded",
            "100 KES",
        ),
        (
            "flutterwave-v4",
            disbursed("transfer.disburse", "SUCCESSFUL", "UGX"),
            "unknown",
            "100 KES",
        ),
        (
            "flutterwave-v4",
            disbursed("transfer.disburse", "FAILED", "KES"),
            "failed",
            "0 KES",
        ),
        (
            "paystack",
            transfer("transfer.success"),
            "succeeded",
            "100 KES",
        ),
        ("paystack", transfer("transfer.failed"), "failed", "0 KES"),
        (
            "paystack",
            json!({ "event": "charge.success", "data": { "reference": "R1" } }),
            "pending",
            "100 KES",
        ),
    ] {
        let (bed, id) = pending(|_| {}).await;
        call_back(&bed, format, body.clone()).await;
        assert_eq!(
            (
                bed.state_of(&id).await.as_str(),
                bed.spent("daily").await.as_str()
            ),
            (state, spent),
            "{body}"
        );
        assert_eq!(bed.bank.executions(), 1);
    }
}

#[tokio::test]
async fn signatures_match_the_known_vectors() {
    let (bed, _) = pending(|_| {}).await;
    let sha512 = "0861102181906ba2d5f530f49297dbec285c6a0571f5d3d5034a6635bf2d2c737fc568f2e420aafacd8dd7273220527f363f7ee2af2509d04eed234f7cb3390a";
    for (route, header, signature) in [
        ("paystack", "x-paystack-signature", sha512),
        (
            "flutterwave-v4",
            "flutterwave-signature",
            "Tb/ltmXBZq5wviDq6njmg8/jIiDu3qgDlpkmx8UeTr4=",
        ),
    ] {
        let provider = bed.bearer("").with_header(header, signature);
        assert_eq!(
            post(provider.clone(), route, r#"{"event":"charge.success"}"#)
                .await
                .status,
            200
        );
        assert_eq!(
            post(provider, route, r#"{"event": "charge.success"}"#)
                .await
                .status,
            401
        );
    }
}

#[tokio::test]
async fn forged_oversized_repeated_and_unmatched_callbacks_change_nothing_and_are_visible() {
    let (mut bed, id) = pending(|_| {}).await;
    let (anyone, paid) = (bed.bearer(""), payout("R1", json!(0), 100));
    for (provider, path, status) in [
        (anyone.clone(), "daraja", 401),
        (anyone.clone(), "daraja/unguessable", 401),
        (anyone.clone(), "paystack/test-secret", 401),
        (
            anyone.with_header("flutterwave-signature", "test-secret"),
            "flutterwave-v4",
            401,
        ),
        (anyone.clone(), "elsewhere", 404),
    ] {
        assert_eq!(post(provider, path, &paid).await.status, status, "{path}");
    }
    assert_eq!(
        post(
            anyone,
            &format!("daraja/{IN_PATH}"),
            format!("{paid}{}", " ".repeat(65_536))
        )
        .await
        .status,
        413
    );
    for _ in 0..3 {
        let acknowledged = call_back(&bed, "daraja", payout("R9", json!(0), 100)).await;
        assert_eq!(
            acknowledged.body,
            json!({ "ResultCode": 0, "ResultDesc": "Accepted" })
        );
    }
    call_back(&bed, "daraja", json!({ "Hello": "there" })).await;

    let seen: Vec<_> = listed(&bed)
        .await
        .iter()
        .map(|it| json!([it["fate"], it["repeats"]]))
        .collect();
    assert_eq!(seen, [json!(["unreadable", 0]), json!(["unmatched", 2])]);
    assert!(
        bed.lango_as(&bed.person("ann"), &["callbacks"])
            .await
            .ok()
            .contains("R9")
    );
    assert_eq!(
        (
            bed.state_of(&id).await.as_str(),
            bed.agent("agent")
                .get("/api/callbacks")
                .await
                .status
                .as_u16()
        ),
        ("pending", 403)
    );
    bed.stop().await;
    let turned_away = bed.events("turned_away").await;
    let count = |cause: &str| {
        let details = turned_away
            .iter()
            .map(|record| &record["body"]["detail"])
            .filter(|it| it["cause"] == cause);
        details
            .map(|detail| detail["count"].as_u64().unwrap())
            .sum::<u64>()
    };
    assert_eq!(
        [
            "callback_forged",
            "callback_oversized",
            "callback_unknown_route"
        ]
        .map(count),
        [4, 1, 1]
    );
}

#[tokio::test]
async fn a_route_takes_any_suffix_after_its_proof() {
    let (bed, id) = pending(|_| {}).await;
    let anyone = bed.bearer("");
    let with_secret = anyone.with_header("verif-hash", "test-secret");
    let paid = payout("R1", json!(0), 100);
    for (provider, path, status) in [
        (&anyone, "daraja/mpesa/b2c/result".to_owned(), 401),
        (&anyone, format!("daraja/mpesa/{IN_PATH}"), 401),
        (&anyone, format!("daraja/{IN_PATH}x/result"), 401),
        (&anyone, "flutterwave/test-secret/events".to_owned(), 401),
        (&with_secret, "flutterwave/".to_owned(), 200),
        (&with_secret, "flutterwave/v3/events".to_owned(), 200),
    ] {
        let reply = post(provider.clone(), &path, &paid).await;
        assert_eq!(reply.status, status, "{path}");
    }
    bed.advance(0).await;
    assert_eq!(bed.state_of(&id).await, "pending");

    for suffix in ["/mpesa/b2c/result", "/", "//result?attempt=2"] {
        let reply = post(anyone.clone(), &format!("daraja/{IN_PATH}{suffix}"), &paid).await;
        assert_eq!(reply.status, 200, "{suffix}");
    }
    bed.advance(0).await;
    assert_eq!(bed.state_of(&id).await, "succeeded");
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_callback_that_overtakes_the_reply_waits_for_its_call_across_a_restart() {
    let (mut bed, _) = pending(|_| {}).await;
    call_back(&bed, "daraja", payout("R2", json!(0), 200)).await;
    bed.start().await;
    let later = bed.agent("agent").pay_noting("b", 200, 2, "pending").await;
    bed.advance(1).await;
    assert_eq!(
        (
            bed.state_of(later.id()).await.as_str(),
            &listed(&bed).await[0]["call"]
        ),
        ("succeeded", &json!(later.id()))
    );
}

#[tokio::test]
async fn a_call_whose_reply_was_lost_is_found_by_the_key_that_its_upstream_was_given() {
    let (bed, _) = pending(|_| {}).await;
    bed.bank.script(
        "wire",
        json!({ "error": { "code": -32603, "message": "lost" } }),
    );
    let arguments = json!({ "cents": "500", "to": phone(2), "idempotency_key": "test-key-b" });
    let wire = bed.agent("agent").call("bank_wire", arguments).await;
    assert_eq!(wire.state(), "unknown");
    let body = json!({ "externalId": bed.bank.calls_of("wire")[0]["request_id"], "amount": "5", "currency": "KES", "status": "SUCCESSFUL" });
    let provider = bed.bearer("");
    provider
        .send(
            provider
                .http
                .put(format!("{}/callbacks/mtn-momo/{IN_PATH}", provider.base))
                .json(&body),
        )
        .await;
    bed.until_state(wire.id(), "succeeded").await;
}

#[tokio::test]
async fn where_a_status_tool_exists_a_callback_only_prompts_the_question() {
    let (bed, id) = pending(|bed| bed.add_status_tool()).await;
    call_back(&bed, "paystack", transfer("transfer.failed")).await;
    eventually("a question", async || {
        bed.bank.calls_of("status").len() == 1
    })
    .await;
    assert_eq!(bed.state_of(&id).await, "pending");

    for (status, event, state, spent) in [
        ("paid", "transfer.success", "succeeded", "100 KES"),
        ("reversed", "transfer.reversed", "reversed", "0 KES"),
    ] {
        bed.bank
            .script("status", structured(json!({ "status": status })));
        call_back(&bed, "paystack", transfer(event)).await;
        bed.until_state(&id, state).await;
        assert_eq!(
            (
                bed.spent("daily").await.as_str(),
                &bed.payment(&id).await["settlement"]["source"]
            ),
            (spent, &json!("status"))
        );
    }
}

#[tokio::test]
async fn callbacks_out_of_order_never_undo_a_reversal_or_hide_a_success() {
    let (bed, id) = pending(|_| {}).await;
    for event in ["transfer.reversed", "transfer.success"] {
        call_back(&bed, "paystack", transfer(event)).await;
        assert_eq!(
            (
                bed.state_of(&id).await.as_str(),
                bed.spent("daily").await.as_str()
            ),
            ("reversed", "0 KES")
        );
    }

    let given_back = bed.agent("agent").pay_noting("b", 200, 2, "pending").await;
    bed.person("ann").settle(given_back.id(), "failed").await;
    call_back(&bed, "daraja", payout("R2", json!(0), 200)).await;
    assert_eq!(
        (
            bed.state_of(given_back.id()).await.as_str(),
            bed.spent("daily").await.as_str()
        ),
        ("succeeded", "200 KES")
    );
}

#[tokio::test]
async fn a_callback_is_relayed_with_its_proof_until_the_receiver_takes_it() {
    let receiver = Receiver::start().await;
    let (bed, _) = pending(|bed| {
        bed.setup
            .tables
            .push_str(&format!("relay = \"{}\"\n", receiver.url))
    })
    .await;
    call_back(&bed, "paystack", transfer("transfer.success")).await;
    receiver.at_least(1).await;
    bed.advance(15).await;
    eventually("delivery", async || {
        listed(&bed).await[0]["relay"] == "delivered"
    })
    .await;

    let (headers, body) = receiver.at_least(2).await.remove(1);
    assert_eq!(body, transfer("transfer.success").to_string());
    let signature = hex::decode(&headers["x-paystack-signature"]).unwrap();
    hmac::verify(
        &hmac::Key::new(hmac::HMAC_SHA512, b"test-secret"),
        body.as_bytes(),
        &signature,
    )
    .unwrap();
}

#[tokio::test]
async fn callbacks_are_off_until_configured_and_their_secrets_reach_no_log() {
    let mut bed = Bed::started().await;
    let (path, paid) = (format!("daraja/{IN_PATH}"), payout("R1", json!(0), 100));
    assert_eq!(post(bed.bearer(""), &path, &paid).await.status, 404);
    bed.stop().await;

    add_routes(&mut bed);
    bed.spawn(&[("LANGO_LOG", "trace")]).await;
    assert_eq!(post(bed.bearer(""), &path, &paid).await.status, 200);
    bed.bank.script(
        "balance",
        prose(&format!("No answer from /callbacks/{path}"), true),
    );
    assert_eq!(
        bed.agent("agent").read().await.text(),
        "No answer from /callbacks/daraja/[secret]"
    );
    let log = bed.process.as_ref().unwrap().output();
    assert!(
        log.contains("/callbacks/")
            && !format!("{log}{:?}{:?}", bed.audit().await, listed(&bed).await).contains("MARKER")
    );

    for (secret, cause) in [("short", "16 or more"), ("", "is empty")] {
        add_routes(&mut bed);
        bed.setup.tables = bed.setup.tables.replace(IN_PATH, secret);
        bed.write_config();
        bed.lango(&["check"]).await.fails_with(cause);
    }
}

#[tokio::test]
async fn a_reversal_is_not_lost_to_a_status_tool_that_lags_or_never_agrees() {
    for (later, state, spent) in [
        ("reversed", "reversed", "0 KES"),
        ("paid", "unknown", "100 KES"),
    ] {
        let (bed, id) = pending(|bed| {
            bed.add_status_tool();
            bed.setup
                .tables
                .push_str("[[budgets]]\nname = \"ever\"\nper = \"all\"\nwindow = \"total\"\nlimit = \"900 KES\"");
        })
        .await;
        bed.bank
            .script("status", structured(json!({ "status": "paid" })));
        call_back(&bed, "paystack", transfer("transfer.reversed")).await;
        bed.until_state(&id, "succeeded").await;
        bed.bank
            .script("status", structured(json!({ "status": later })));
        eventually(state, async || {
            bed.advance(24 * 3600).await;
            bed.state_of(&id).await == state
        })
        .await;
        assert_eq!(bed.spent("ever").await, spent);
    }
}

#[tokio::test]
async fn an_attempt_that_never_left_does_not_hide_its_retry_from_a_callback() {
    let mut bed = Bed::with(|bed| {
        add_routes(bed);
        bed.write(
            "bank.toml",
            MANIFEST.replace("[tools.wire]", "[tools.wire]\nlango_pay = true"),
        );
    })
    .await;
    bed.mandated("agent").await;
    bed.bank
        .script("wire", structured(json!({ "status": "accepted" })));
    let payment = json!({ "amount": 5, "currency": "KES", "payee": phone(1), "idempotency_key": "test-key-a" });
    bed.bank.stop().await;
    assert!(
        bed.agent("agent")
            .call("lango_pay", payment.clone())
            .await
            .text()
            .contains("Keep the idempotency_key")
    );
    bed.bank.resume();
    bed.start().await;
    let retry = bed.agent("agent").call("lango_pay", payment).await;
    let key = bed.bank.calls_of("wire")[0]["request_id"].clone();
    call_back(
        &bed,
        "mtn-momo",
        json!({ "externalId": key, "amount": "5", "currency": "KES", "status": "SUCCESSFUL" }),
    )
    .await;
    assert_eq!(
        (retry.state(), bed.state_of(retry.id()).await.as_str()),
        ("pending", "succeeded")
    );
}

#[tokio::test]
async fn a_late_acceptance_does_not_undo_a_proven_failure() {
    let (bed, _) = pending(|bed| {
        bed.setup.bank.push_str("\ntimeout_ms = 500");
        let manifest = MANIFEST.replace("secret = [\"pin\"]", "idempotency_argument = \"pin\"");
        bed.write(
            "bank.toml",
            manifest.replace("state = \"succeeded\"", "state = \"pending\""),
        );
    })
    .await;
    let slow = bed.agent("agent").pay_noting("b", 200, 2, "slow").await;
    let key = bed.bank.calls_of("pay")[1]["pin"].clone();
    call_back(
        &bed,
        "paystack",
        json!({ "event": "transfer.failed", "data": { "reference": key } }),
    )
    .await;
    bed.bank.release();
    eventually("the late answer", async || {
        bed.events("outcome")
            .await
            .iter()
            .any(|it| it["body"]["detail"]["late"] == true)
    })
    .await;
    assert_eq!(
        (slow.state(), bed.state_of(slow.id()).await.as_str()),
        ("unknown", "failed")
    );
}

#[tokio::test]
async fn a_success_that_the_provider_proves_after_a_person_cannot_be_corrected() {
    let (bed, id) = pending(|_| {}).await;
    let ann = bed.person("ann");
    ann.settle(&id, "succeeded").await;
    let data = json!({ "reference": "R1", "amount": 10_000, "currency": "KES" });
    call_back(
        &bed,
        "paystack",
        json!({ "event": "transfer.success", "data": data }),
    )
    .await;
    assert_eq!(ann.settle(&id, "failed").await.codes(), ["WRONG_STATE"]);
}
