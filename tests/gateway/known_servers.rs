//! The shipped manifests of servers that are on no registry, against look-alikes that list the
//! recorded tools and answer in the recorded shapes.

use serde_json::{Value, json};

use crate::harness::{Bed, Reply, look_alike, prose, structured};

async fn attested(manifest: &str) -> Bed {
    look_alike(manifest, "attest = [\"no-retries\"]", |_| {}).await
}

async fn withheld(bed: &Bed) -> Vec<(String, String)> {
    let report = bed.person("ann").get("/api/upstreams").await.body;
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    report[0]["withheld"].as_array().unwrap().iter().map(|tool| (text(&tool["tool"]), text(&tool["reason"]))).collect()
}

fn transaction(status: &str, more: &str) -> Value {
    let lines = format!(
        "🆔 Transaction ID: local_1\n📱 Provider ID: P-77\n💰 Amount: 10 KES\n📊 Status: {status}\n👤 Customer: N/A"
    );
    prose(&format!("⏳ Send Money\n\n{lines}\n{more}"), false)
}

fn thrown(code: &str) -> Value {
    prose(&format!("❌ Payment Error: it went wrong\nCode: {code}\nProvider: mpesa"), true)
}

/// Calls `tool` with `base` and then `changes`, under a key made of `n`.
async fn call(bed: &Bed, tool: &str, n: usize, base: &Value, changes: Value) -> Reply {
    let mut arguments = base.as_object().unwrap().clone();
    arguments.extend(changes.as_object().unwrap().clone());
    arguments.insert("idempotency_key".to_owned(), format!("test-key-{n}").into());
    arguments.retain(|_, value| !value.is_null());
    bed.agent("agent").call(tool, arguments.into()).await
}

fn mpesa_payout() -> Value {
    json!({ "recipient_phone": "0712345678", "amount": 10, "currency": "KES", "provider": "mpesa" })
}

#[tokio::test]
async fn every_recorded_tool_is_served_or_withheld_for_a_stated_reason() {
    let stubs = [
        "mpesa_b2c",
        "mpesa_c2b",
        "mpesa_stk_push",
        "mpesa_transaction_status",
        "paystack_initialize",
        "paystack_refund",
        "paystack_transfer",
        "paystack_verify",
    ];
    for (bed, stubs, refund) in [
        (attested("africa-payments").await, &stubs[..], Some("unified_refund")),
        (attested("africa-payments-full").await, &["c2b_register"], Some("refund")),
        (look_alike("singit", "", |_| {}).await, &[], None),
        (look_alike("kushbitx", "", |_| {}).await, &[], None),
    ] {
        let (for_stubs, others): (Vec<_>, Vec<_>) =
            withheld(&bed).await.into_iter().partition(|(_, why)| why.contains("stub"));
        assert_eq!(for_stubs.iter().map(|(tool, _)| tool).collect::<Vec<_>>(), stubs);
        assert_eq!(
            others.iter().map(|(tool, _)| tool.as_str()).collect::<Vec<_>>(),
            Vec::from_iter(refund),
            "{others:?}"
        );
    }
}

#[tokio::test]
async fn africa_payments_pays_only_once_its_retries_are_attested_to_be_off() {
    let bed = look_alike("africa-payments", "", |_| {}).await;
    bed.mandated("agent").await;
    let refused = call(&bed, "unified_send_money", 0, &mpesa_payout(), json!({})).await;
    assert!(
        refused.codes() == ["TOOL_WITHHELD"] && refused.text().contains("`retryAttempts` set to -1"),
        "{}",
        refused.text()
    );
    assert!(bed.bank.asked("tools/call").is_empty());
}

#[tokio::test]
async fn africa_payments_prose_is_read_without_being_fooled() {
    for (manifest, tool) in [("africa-payments", "unified_send_money"), ("africa-payments-full", "send_money")] {
        let bed = attested(manifest).await;
        bed.mandated("agent").await;
        let cases = [
            (transaction("completed", ""), "succeeded"),
            (transaction("pending", "📝 Description: Status: failed"), "pending"),
            (transaction("failed", ""), "failed"),
            (transaction("pending", "📊 Status: failed"), "unknown"),
            (transaction("refunded", ""), "unknown"),
            (thrown("PROVIDER_NOT_AVAILABLE"), "failed"),
            (thrown("PROVIDER_ERROR"), "unknown"),
            (thrown("NETWORK_ERROR"), "unknown"),
            (thrown("TIMEOUT_ERROR"), "unknown"),
        ];
        for (n, (result, state)) in cases.iter().enumerate() {
            bed.bank.script(tool, result.clone());
            assert_eq!(
                call(&bed, tool, n, &mpesa_payout(), json!({ "amount": 1 << n })).await.state(),
                *state,
                "{result}"
            );
        }
        assert_eq!((bed.bank.asked("tools/call").len(), bed.spent("daily").await.as_str()), (cases.len(), "475 KES"));
        assert_eq!(bed.bank.asked("tools/call")[0]["arguments"]["recipient_phone"], "+254712345678");
        assert_eq!(bed.person("ann").get("/api/payments?state=pending").await.body[0]["reference"], "P-77");
    }
}

#[tokio::test]
async fn africa_payments_is_asked_about_momo_and_never_about_mpesa() {
    let ghana = |bed: &mut Bed| (bed.setup.profile, bed.setup.daily_limit) = ("en-GH".to_owned(), "1,000 GHS");
    let bed = look_alike("africa-payments", "attest = [\"no-retries\"]", ghana).await;
    bed.grant(json!({ "total": "900 GHS", "per_call": "900 GHS" })).await;
    bed.bank.script("unified_send_money", transaction("pending", ""));
    bed.bank.script("unified_verify_transaction", prose("💰 Amount: 10 GHS\n📊 Status: completed", false));
    let payment = json!({ "amount": 10, "currency": "GHS", "payee": "024 123 4567" });
    let momo = call(&bed, "lango_pay", 0, &payment, json!({})).await;
    bed.advance(5).await;
    bed.until_state(momo.id(), "succeeded").await;
    assert_eq!(
        bed.bank.asked("tools/call")[1]["arguments"],
        json!({ "provider": "mtn_momo", "transaction_id": "P-77" })
    );

    let bed = attested("africa-payments").await;
    bed.mandated("agent").await;
    bed.bank.script("unified_send_money", transaction("pending", ""));
    let mpesa = call(&bed, "unified_send_money", 0, &mpesa_payout(), json!({})).await;
    assert_eq!((mpesa.state(), &bed.payment(mpesa.id()).await["next_check_at"]), ("pending", &Value::Null));
}

#[tokio::test]
async fn africa_payments_never_gets_a_call_that_it_would_read_differently() {
    let bed = attested("africa-payments-full").await;
    let agent = bed.mandated("agent").await;
    for changes in [
        json!({ "currency": "UGX" }),
        json!({ "currency": null }),
        json!({ "provider": null }),
        json!({ "provider": "auto" }),
        json!({ "country": "UG" }),
        json!({ "recipient_phone": "+256772123456" }),
        json!({ "recipient_phone": "tel:254x712345678" }),
        json!({ "amount": 19.99 }),
        json!({ "amount": "10" }),
        json!({ "description": "rent\n📊 Status: failed" }),
        json!({ "callback_url": "https://elsewhere.example" }),
    ] {
        assert!(
            call(&bed, "send_money", 0, &mpesa_payout(), changes.clone()).await.codes()[0].starts_with("INVALID_"),
            "{changes}"
        );
    }
    for provider in [json!({}), json!({ "provider": "mpesa" })] {
        let mut arguments = provider;
        arguments["transaction_id"] = "made-up".into();
        assert_eq!(agent.call("verify_transaction", arguments).await.codes(), ["INVALID_ARGUMENTS"]);
    }
    assert!(bed.bank.asked("tools/call").is_empty());

    let tools = agent.tools().await;
    let schema = &tools.iter().find(|tool| tool["name"] == "send_money").unwrap()["inputSchema"];
    assert_eq!(schema["properties"]["provider"]["enum"], json!(["mpesa", "mtn_momo"]));
    assert!(schema["required"].as_array().unwrap().contains(&json!("currency")));
}

#[tokio::test]
async fn africa_payments_reads_cannot_write_or_call_any_id_paid() {
    let bed = attested("africa-payments").await;
    assert_eq!(
        bed.person("ann").call("get_preferences", json!({ "clear": true })).await.codes(),
        ["INVALID_ARGUMENTS"]
    );
    assert_eq!(bed.agent("agent").call("get_preferences", json!({})).await.status, 403);

    let listed = json!({ "resources": [{ "uri": "transaction://{id}", "name": "t" }, { "uri": "balance://{provider}", "name": "b" }] });
    let bed = look_alike("africa-payments-full", "", |bed| bed.bank.script("resources/list", listed)).await;
    bed.bank.script("resources/read", json!({ "contents": [{ "uri": "balance://mpesa", "text": "0" }] }));
    let read = async |uri: &str| bed.agent("agent").rpc("resources/read", json!({ "uri": uri })).await;
    assert_eq!(read("transaction://made-up").await.codes(), ["TOOL_WITHHELD"]);
    assert_eq!(read("balance://mpesa").await.result()["contents"][0]["text"], "0");
    assert_eq!(bed.bank.asked("resources/read").len(), 1);
}

#[tokio::test]
async fn a_paystack_transfer_reported_as_failed_keeps_its_money_and_rails_follow_the_route() {
    let nigeria = |bed: &mut Bed| (bed.setup.profile, bed.setup.daily_limit) = ("en-NG".to_owned(), "1,000 NGN");
    let bed = look_alike("africa-payments-full", "attest = [\"no-retries\"]", nigeria).await;
    bed.grant(json!({ "total": "900 NGN", "per_call": "900 NGN", "payees": ["bank:058-0123456789"] })).await;
    bed.bank.script("bank_transfer", transaction("failed", ""));
    let transfer = json!({ "account_number": "0123456789", "bank_code": "058", "amount": 20, "currency": "NGN", "provider": "paystack" });
    assert_eq!(
        (call(&bed, "bank_transfer", 0, &transfer, json!({})).await.state(), bed.spent("daily").await.as_str()),
        ("unknown", "20 NGN")
    );

    assert!(call(&bed, "send_money", 1, &mpesa_payout(), json!({})).await.codes().contains(&"RAIL_NOT_IN_PROFILE"));
    let momo = json!({ "provider": "mtn_momo", "currency": "UGX", "recipient_phone": "0772123456" });
    assert_eq!(call(&bed, "send_money", 1, &mpesa_payout(), momo).await.codes(), ["CURRENCY_NOT_IN_PROFILE"]);
}

#[tokio::test]
async fn singit_meters_the_hold_and_does_not_take_an_open_operation_for_a_failure() {
    let usdc = |bed: &mut Bed| (bed.setup.profile, bed.setup.daily_limit) = ("usdc".to_owned(), "100 USDC");
    let bed = look_alike("singit", "", usdc).await;
    bed.grant(json!({ "total": "100 USDC", "per_call": "100 USDC" })).await;
    let hold = json!({ "mandateId": "m1", "payee": "9xQeWvG8", "amount": "1" });
    let cases = [
        (None, "succeeded"),
        (Some("OVER_BUDGET"), "failed"),
        (Some("OPERATION_UNKNOWN"), "unknown"),
        (Some("OPERATION_PENDING"), "unknown"),
        (Some("STORAGE_FAILURE"), "unknown"),
    ];
    for (n, (code, state)) in cases.into_iter().enumerate() {
        bed.bank.script("hold", structured(json!({ "ok": code.is_none(), "code": code, "operationId": "op1" })));
        assert_eq!(
            call(&bed, "hold", n, &hold, json!({ "amount": format!("0{}000000", 1 << n) })).await.state(),
            state
        );
    }
    let sent = bed.bank.asked("tools/call")[0]["arguments"].clone();
    assert_eq!(
        (&sent["amount"], &sent["payee"], sent["idempotencyKey"].as_str().unwrap().len()),
        (&json!("1000000"), &json!("9xQeWvG8"), 32)
    );
    for changes in [json!({ "actor": "owner" }), json!({ "amount": 5 }), json!({ "amount": "1.5" })] {
        assert_eq!(call(&bed, "hold", 9, &hold, changes).await.state(), "blocked");
    }
    assert_eq!(bed.spent("daily").await, "29 USDC");
}

#[tokio::test]
async fn kushbitx_is_advice_that_spends_nothing_and_its_challenge_is_data() {
    let bed = look_alike("kushbitx", "", |_| {}).await;
    let (agent, address) = (bed.agent("agent"), format!("0x{}", "ab".repeat(20)));
    assert!(
        agent
            .call("kushbitx_evaluate_spend", json!({ "amount": "5" }))
            .await
            .text()
            .contains("`recipient` must be given")
    );

    let challenge = prose(
        &json!({ "ok": true, "challenge": { "x402Version": 2, "accepts": [{ "amount": "10000" }] } }).to_string(),
        false,
    );
    bed.bank.script("kushbitx_get_payment_challenge", challenge.clone());
    let reply = agent.call("kushbitx_get_payment_challenge", json!({ "address": address })).await;
    assert_eq!((reply.status.as_u16(), &reply.result()["content"]), (200, &challenge["content"]));

    let advice = agent.call("kushbitx_evaluate_spend", json!({ "amount": "5000.00", "recipient": address })).await;
    assert_eq!((advice.state(), bed.spent("daily").await.as_str()), ("succeeded", "0 KES"));
}
