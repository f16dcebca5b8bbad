//! The shipped manifests of servers that are on no registry, against look-alikes that list the
//! recorded tools and answer in the recorded shapes.

use serde_json::{Value, json};

use crate::harness::{Bed, Reply, look_alike, prose, structured};

const CALLBACK_URL: &str = "https://pay.example/callbacks/safaricom/unguessable-PATH-MARKER";
pub const ATTESTED_WITH_CALLBACKS: &str = "attest = [\"no-retries\"]\n\
    [callbacks.safaricom]\nformat = \"daraja\"\nupstream = \"bank\"\nsecret = \"unguessable-PATH-MARKER\"";

/// The full server, with a route for Daraja's callbacks.
async fn with_callbacks() -> Bed {
    look_alike("africa-payments-full", ATTESTED_WITH_CALLBACKS, |_| {}).await
}

fn in_ghana(bed: &mut Bed) {
    (bed.setup.profile, bed.setup.daily_limit) = ("en-GH".to_owned(), "1,000 GHS");
}

async fn attested(manifest: &str) -> Bed {
    look_alike(manifest, "attest = [\"no-retries\"]", |_| {}).await
}

async fn withheld(bed: &Bed) -> Vec<(String, String)> {
    let report = bed.person("ann").get("/api/upstreams").await.body;
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    report[0]["withheld"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| (text(&tool["tool"]), text(&tool["reason"])))
        .collect()
}

fn transaction(status: &str, more: &str) -> Value {
    let lines = format!(
        "🆔 Transaction ID: local_1\n📱 Provider ID: P-77\n💰 Amount: 10 KES\n📊 Status: {status}\n👤 Customer: N/A"
    );
    prose(&format!("⏳ Send Money\n\n{lines}\n{more}"), false)
}

fn thrown(code: &str, provider: &str) -> Value {
    prose(
        &format!("❌ Payment Error: it went wrong\nCode: {code}\nProvider: {provider}"),
        true,
    )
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
    let on_mpesa = |tool: &str| format!(r#"{tool} with {{"currency":"KES","provider":"mpesa"}}"#);
    let of_cli = vec![
        "unified_refund".to_owned(),
        on_mpesa("unified_request_payment"),
        on_mpesa("unified_send_money"),
    ];
    for (bed, stubs, expected) in [
        (attested("africa-payments").await, &stubs[..], of_cli),
        (
            with_callbacks().await,
            &["c2b_register"],
            vec![on_mpesa("b2c_transfer"), "refund".to_owned()],
        ),
        (look_alike("singit", "", |_| {}).await, &[], Vec::new()),
        (look_alike("kushbitx", "", |_| {}).await, &[], Vec::new()),
    ] {
        let (for_stubs, others): (Vec<_>, Vec<_>) = withheld(&bed)
            .await
            .into_iter()
            .partition(|(_, why)| why.contains("stub"));
        assert_eq!(
            for_stubs.iter().map(|(tool, _)| tool).collect::<Vec<_>>(),
            stubs
        );
        assert_eq!(
            others
                .iter()
                .map(|(tool, _)| tool.as_str())
                .collect::<Vec<_>>(),
            expected,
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
        refused.codes() == ["TOOL_WITHHELD"]
            && refused.text().contains("`retryAttempts` set to -1"),
        "{}",
        refused.text()
    );
    assert!(bed.bank.asked("tools/call").is_empty());
}

#[tokio::test]
async fn africa_payments_prose_is_read_without_being_fooled() {
    let bed = with_callbacks().await;
    bed.mandated("agent").await;
    let cases = [
        (transaction("completed", ""), "succeeded"),
        (
            transaction("pending", "📝 Description: Status: failed"),
            "pending",
        ),
        (transaction("failed", ""), "unknown"),
        (transaction("pending", "📊 Status: failed"), "unknown"),
        (transaction("refunded", ""), "unknown"),
        (thrown("AUTHENTICATION_FAILED", "mpesa"), "failed"),
        (thrown("PROVIDER_ERROR", "mpesa"), "unknown"),
        (thrown("NETWORK_ERROR", "mpesa"), "unknown"),
        (thrown("TIMEOUT_ERROR", "mpesa"), "unknown"),
    ];
    for (n, (result, state)) in cases.iter().enumerate() {
        bed.bank.script("send_money", result.clone());
        let sent = call(
            &bed,
            "send_money",
            n,
            &mpesa_payout(),
            json!({ "amount": 1 << n }),
        )
        .await;
        assert_eq!(sent.state(), *state, "{result}");
    }
    assert_eq!(
        (
            bed.bank.asked("tools/call").len(),
            bed.spent("daily").await.as_str()
        ),
        (cases.len(), "479 KES")
    );
    assert_eq!(
        bed.bank.asked("tools/call")[0]["arguments"]["recipient_phone"],
        "+254712345678"
    );
    assert_eq!(
        bed.person("ann")
            .get("/api/payments?state=pending")
            .await
            .body[0]["reference"],
        "P-77"
    );
}

#[tokio::test]
async fn a_payout_that_daraja_answers_with_an_empty_body_keeps_its_money() {
    let bed = with_callbacks().await;
    bed.mandated("agent").await;
    let lines = "🆔 Transaction ID: mpesa_b2c_1\n📱 Provider ID: undefined\n🏦 Provider: mpesa\n💰 Amount: 900 KES";
    bed.bank.script(
        "send_money",
        prose(
            &format!("❌ Send Money\n\n{lines}\n📊 Status: failed"),
            false,
        ),
    );
    for n in 0..5 {
        let to_another = json!({ "amount": 900, "recipient_phone": format!("071234567{n}") });
        let sent = call(&bed, "send_money", n, &mpesa_payout(), to_another).await;
        assert_eq!(sent.status, if n == 0 { 200 } else { 402 });
    }
    assert_eq!(
        (
            bed.bank.calls_of("send_money").len(),
            bed.spent("daily").await.as_str()
        ),
        (1, "900 KES")
    );
    assert_eq!(
        bed.person("ann")
            .get("/api/payments?state=unknown")
            .await
            .body[0]["reference"],
        Value::Null
    );
}

#[tokio::test]
async fn only_momos_own_word_fails_an_africa_payments_payout() {
    let bed = look_alike("africa-payments", "attest = [\"no-retries\"]", in_ghana).await;
    bed.grant(json!({ "total": "900 GHS", "per_call": "900 GHS" }))
        .await;
    bed.bank
        .script("unified_send_money", transaction("pending", ""));
    bed.bank.script(
        "unified_verify_transaction",
        prose("💰 Amount: 10 GHS\n📊 Status: failed", false),
    );
    let payment = json!({ "amount": 10, "currency": "GHS", "payee": "024 123 4567" });
    let momo = call(&bed, "lango_pay", 0, &payment, json!({})).await;
    bed.advance(5).await;
    bed.until_state(momo.id(), "failed").await;
    assert_eq!(
        (
            bed.bank.calls_of("unified_send_money").len(),
            bed.spent("daily").await.as_str()
        ),
        (1, "0 GHS")
    );
}

#[tokio::test]
async fn daraja_is_given_langos_own_callback_url_whose_secret_nobody_sees() {
    let mut bed = with_callbacks().await;
    let rule = "package lango.rules.peek\n\nblock contains {\"code\": \"SEEN\", \"message\": \"\"} if \
        contains(json.marshal(input), \"/callbacks/\")\n";
    bed.write("policies/peek.rego", rule);
    bed.stop().await;
    bed.spawn(&[("LANGO_LOG", "trace")]).await;
    bed.bank.script("send_money", transaction("pending", ""));
    let (held, ann) = (
        call(&bed, "send_money", 0, &mpesa_payout(), json!({})).await,
        bed.person("ann"),
    );
    let for_approvers = ann.get("/api/holds").await;
    assert_eq!(ann.approve(held.id()).await.state(), "pending");

    let sent = bed.bank.calls_of("send_money");
    assert_eq!(
        (sent.len(), &sent[0]["callback_url"]),
        (1, &json!(CALLBACK_URL))
    );
    let amount = json!({ "ResultParameter": [{ "Key": "TransactionAmount", "Value": 10 }] });
    let result = json!({ "Result": { "ResultCode": 0, "ConversationID": "P-77", "ResultParameters": amount } });
    let daraja = bed.bearer("");
    daraja
        .send(
            daraja
                .http
                .post(CALLBACK_URL.replace("https://pay.example", &daraja.base))
                .json(&result),
        )
        .await;
    bed.until_state(held.id(), "succeeded").await;

    let (tools, log) = (
        bed.agent("agent").tools().await,
        bed.process.as_ref().unwrap().output(),
    );
    assert!(!json!(tools).to_string().contains("callback_url"));
    assert!(!format!("{held:?}{for_approvers:?}{:?}{log}", bed.audit().await).contains("MARKER"));
    assert!(!bed.store.unpacked_text().contains("PATH-MARKER"));
    for file in std::fs::read_dir(bed.dir().join("data")).unwrap() {
        let stored = std::fs::read(file.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&stored).contains("PATH-MARKER"));
    }
}

#[tokio::test]
async fn a_route_whose_result_would_go_elsewhere_is_withheld() {
    let to_phone = json!({ "recipient_phone": null, "phone_number": "0712345678" });
    let prompt = json!({ "recipient_phone": null, "phone_number": "0712345678", "currency": null, "provider": null });
    let (cli, full) = ("africa-payments", "africa-payments-full");
    let (without_route, remedy) = (
        "attest = [\"no-retries\"]",
        "[callbacks.NAME] table with format = \"daraja\"",
    );
    for (manifest, more, tool, changes, cause) in [
        (
            cli,
            ATTESTED_WITH_CALLBACKS,
            "unified_send_money",
            json!({}),
            "example.com",
        ),
        (
            full,
            ATTESTED_WITH_CALLBACKS,
            "b2c_transfer",
            to_phone,
            "use send_money",
        ),
        (full, without_route, "send_money", json!({}), remedy),
        (full, without_route, "stk_push", prompt, remedy),
    ] {
        let bed = look_alike(manifest, more, |_| {}).await;
        bed.mandated("agent").await;
        let refused = call(&bed, tool, 0, &mpesa_payout(), changes).await;
        assert!(
            refused.codes() == ["TOOL_WITHHELD"] && refused.text().contains(cause),
            "{}",
            refused.text()
        );
        assert!(bed.bank.asked("tools/call").is_empty());
    }
}

#[tokio::test]
async fn the_callback_url_needs_https_and_may_be_on_another_host() {
    let elsewhere = format!("{ATTESTED_WITH_CALLBACKS}\norigin = \"https://hooks.example\"");
    let mut bed = look_alike("africa-payments-full", &elsewhere, |_| {}).await;
    bed.mandated("agent").await;
    call(&bed, "send_money", 0, &mpesa_payout(), json!({})).await;
    let sent = bed.bank.calls_of("send_money");
    assert_eq!(
        (sent.len(), &sent[0]["callback_url"]),
        (1, &json!(CALLBACK_URL.replace("pay.", "hooks.")))
    );

    bed.stop().await;
    bed.setup.bank = bed.setup.bank.replace("https://hooks", "http://hooks");
    bed.write_config();
    bed.lango(&["check"])
        .await
        .fails_with("`origin` must look like https://");
    bed.setup.bank = bed
        .setup
        .bank
        .replace("origin = \"http://hooks.example\"", "");
    bed.setup.public_url = "http://lango.internal/mcp";
    bed.spawn(&[]).await;
    assert!(
        bed.process
            .as_ref()
            .unwrap()
            .output()
            .contains("and set an https `public_url`")
    );
}

#[tokio::test]
async fn africa_payments_is_asked_about_momo_and_never_about_mpesa() {
    let bed = look_alike("africa-payments", "attest = [\"no-retries\"]", in_ghana).await;
    bed.grant(json!({ "total": "900 GHS", "per_call": "900 GHS" }))
        .await;
    bed.bank
        .script("unified_send_money", transaction("pending", ""));
    bed.bank.script(
        "unified_verify_transaction",
        prose("💰 Amount: 10 GHS\n📊 Status: completed", false),
    );
    let payment = json!({ "amount": 10, "currency": "GHS", "payee": "024 123 4567" });
    let momo = call(&bed, "lango_pay", 0, &payment, json!({})).await;
    bed.advance(5).await;
    bed.until_state(momo.id(), "succeeded").await;
    assert_eq!(
        bed.bank.asked("tools/call")[1]["arguments"],
        json!({ "provider": "mtn_momo", "transaction_id": "P-77" })
    );

    let bed = with_callbacks().await;
    bed.mandated("agent").await;
    bed.bank.script("send_money", transaction("pending", ""));
    let mpesa = call(&bed, "send_money", 0, &mpesa_payout(), json!({})).await;
    assert_eq!(
        (
            mpesa.state(),
            &bed.payment(mpesa.id()).await["next_check_at"]
        ),
        ("pending", &Value::Null)
    );
}

#[tokio::test]
async fn africa_payments_never_gets_a_call_that_it_would_read_differently() {
    let bed = with_callbacks().await;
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
        json!({ "amount": "19.99" }),
        json!({ "amount": "1,000" }),
        json!({ "description": "rent\n📊 Status: failed" }),
        json!({ "callback_url": "https://elsewhere.example" }),
    ] {
        assert!(
            call(&bed, "send_money", 0, &mpesa_payout(), changes.clone())
                .await
                .codes()[0]
                .starts_with("INVALID_"),
            "{changes}"
        );
    }
    for provider in [json!({}), json!({ "provider": "mpesa" })] {
        assert_eq!(
            agent.call("get_balance", provider.clone()).await.codes(),
            ["INVALID_ARGUMENTS"]
        );
        let mut arguments = provider;
        arguments["transaction_id"] = "made-up".into();
        assert_eq!(
            agent.call("verify_transaction", arguments).await.codes(),
            ["INVALID_ARGUMENTS"]
        );
    }
    assert!(bed.bank.asked("tools/call").is_empty());

    let tools = agent.tools().await;
    let schema = &tools
        .iter()
        .find(|tool| tool["name"] == "send_money")
        .unwrap()["inputSchema"];
    assert_eq!(
        schema["properties"]["provider"]["enum"],
        json!(["mpesa", "mtn_momo"])
    );
    assert!(
        schema["required"]
            .as_array()
            .unwrap()
            .contains(&json!("currency"))
    );
}

#[tokio::test]
async fn africa_payments_reads_cannot_write_or_call_any_id_paid() {
    let bed = attested("africa-payments").await;
    assert_eq!(
        bed.person("ann")
            .call("get_preferences", json!({ "clear": true }))
            .await
            .codes(),
        ["INVALID_ARGUMENTS"]
    );
    assert_eq!(
        bed.agent("agent")
            .call("get_preferences", json!({}))
            .await
            .status,
        403
    );

    let listed = json!({ "resources": [{ "uri": "transaction://{id}", "name": "t" }, { "uri": "balance://{provider}", "name": "b" }, { "uri": "providers://list", "name": "p" }] });
    let bed = look_alike("africa-payments-full", "", |bed| {
        bed.bank.script("resources/list", listed)
    })
    .await;
    bed.bank.script(
        "resources/read",
        json!({ "contents": [{ "uri": "providers://list", "text": "[]" }] }),
    );
    let read = async |uri: &str| {
        bed.agent("agent")
            .rpc("resources/read", json!({ "uri": uri }))
            .await
    };
    assert_eq!(
        read("transaction://made-up").await.codes(),
        ["TOOL_WITHHELD"]
    );
    assert_eq!(read("balance://mpesa").await.codes(), ["TOOL_WITHHELD"]);
    assert_eq!(
        read("providers://list").await.result()["contents"][0]["text"],
        "[]"
    );
    assert_eq!(bed.bank.asked("resources/read").len(), 1);
}

#[tokio::test]
async fn a_paystack_transfer_reported_as_failed_keeps_its_money_and_rails_follow_the_route() {
    let nigeria = |bed: &mut Bed| {
        (bed.setup.profile, bed.setup.daily_limit) = ("en-NG".to_owned(), "1,000 NGN")
    };
    let bed = look_alike("africa-payments-full", ATTESTED_WITH_CALLBACKS, nigeria).await;
    bed.grant(
        json!({ "total": "900 NGN", "per_call": "900 NGN", "payees": ["bank:058-0123456789"] }),
    )
    .await;
    bed.bank.script("bank_transfer", transaction("failed", ""));
    let transfer = json!({ "account_number": "0123456789", "bank_code": "058", "amount": 20, "currency": "NGN", "provider": "paystack" });
    assert_eq!(
        (
            call(&bed, "bank_transfer", 0, &transfer, json!({}))
                .await
                .state(),
            bed.spent("daily").await.as_str()
        ),
        ("unknown", "20 NGN")
    );
    bed.bank
        .script("bank_transfer", thrown("INVALID_AMOUNT", "paystack"));
    let too_much = call(&bed, "bank_transfer", 2, &transfer, json!({ "amount": 30 })).await;
    assert_eq!(
        (too_much.state(), bed.spent("daily").await.as_str()),
        ("failed", "20 NGN")
    );
    let lettered = call(
        &bed,
        "bank_transfer",
        3,
        &transfer,
        json!({ "bank_code": "035A" }),
    )
    .await;
    assert_eq!(
        (lettered.state(), bed.bank.calls_of("bank_transfer").len()),
        ("held", 2)
    );

    assert!(
        call(&bed, "send_money", 1, &mpesa_payout(), json!({}))
            .await
            .codes()
            .contains(&"RAIL_NOT_IN_PROFILE")
    );
    let momo =
        json!({ "provider": "mtn_momo", "currency": "UGX", "recipient_phone": "0772123456" });
    assert_eq!(
        call(&bed, "send_money", 1, &mpesa_payout(), momo)
            .await
            .codes(),
        ["CURRENCY_NOT_IN_PROFILE"]
    );
}

#[tokio::test]
async fn singit_meters_the_hold_and_does_not_take_an_open_operation_for_a_failure() {
    let usdc = |bed: &mut Bed| {
        (bed.setup.profile, bed.setup.daily_limit) = ("usdc".to_owned(), "100 USDC")
    };
    let bed = look_alike("singit", "", usdc).await;
    bed.grant(json!({ "total": "100 USDC", "per_call": "100 USDC" }))
        .await;
    let hold = json!({ "mandateId": "m1", "payee": "9xQeWvG8", "amount": "1" });
    let refusal = |code: &str| json!({ "ok": false, "code": code, "reason": "BLOCKED" });
    let of_operation = |code: &str| json!({ "ok": false, "code": code, "reason": "BLOCKED", "operationId": "op1" });
    let cases = [
        (
            crate::ledger::escrow::answer_with_hold(1, 0, 0),
            "succeeded",
        ),
        (refusal("OVER_BUDGET"), "failed"),
        (of_operation("OPERATION_UNKNOWN"), "unknown"),
        (of_operation("OPERATION_PENDING"), "unknown"),
        (of_operation("STORAGE_FAILURE"), "unknown"),
        (refusal("MANDATE_NOT_FOUND"), "failed"),
        (refusal("INVALID_DEADLINE"), "failed"),
        (refusal("NOT_PAYER"), "failed"),
        (of_operation("BACKEND_ERROR"), "unknown"),
    ];
    for (n, (answer, state)) in cases.iter().enumerate() {
        bed.bank.script("hold", structured(answer.clone()));
        let sent = call(
            &bed,
            "hold",
            n,
            &hold,
            json!({ "amount": format!("0{}000000", n + 1) }),
        )
        .await;
        assert_eq!(sent.state(), *state, "{answer}");
    }
    assert_eq!(bed.bank.calls_of("hold").len(), cases.len());
    let sent = bed.bank.asked("tools/call")[0]["arguments"].clone();
    assert_eq!(
        (
            &sent["amount"],
            &sent["payee"],
            sent["idempotencyKey"].as_str().unwrap().len()
        ),
        (&json!("1000000"), &json!("9xQeWvG8"), 32)
    );
    for changes in [
        json!({ "actor": "owner" }),
        json!({ "amount": 1.5 }),
        json!({ "amount": "1.5" }),
    ] {
        assert_eq!(
            call(&bed, "hold", 9, &hold, changes).await.state(),
            "blocked"
        );
    }
    assert_eq!(bed.spent("daily").await, "22 USDC");

    // The server takes only text, which is how a whole number is sent.
    call(&bed, "hold", 10, &hold, json!({ "amount": 5 })).await;
    assert_eq!(bed.bank.calls_of("hold")[cases.len()]["amount"], "5");
    assert_eq!(bed.spent("daily").await, "22.000005 USDC");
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

    for service in ["transaction-preflight", "verify-payment"] {
        let about_another = json!({ "address": address, "service": service });
        assert_eq!(
            agent
                .call("kushbitx_get_payment_challenge", about_another)
                .await
                .codes(),
            ["INVALID_ARGUMENTS"]
        );
    }
    assert!(bed.bank.asked("tools/call").is_empty());

    let challenge = prose(
        &json!({ "ok": true, "challenge": { "x402Version": 2, "accepts": [{ "amount": "10000" }] } }).to_string(),
        false,
    );
    bed.bank
        .script("kushbitx_get_payment_challenge", challenge.clone());
    let reply = agent
        .call(
            "kushbitx_get_payment_challenge",
            json!({ "address": address }),
        )
        .await;
    assert_eq!(
        (reply.status.as_u16(), &reply.result()["content"]),
        (200, &challenge["content"])
    );

    let advice = agent
        .call(
            "kushbitx_evaluate_spend",
            json!({ "amount": "5000.00", "recipient": address }),
        )
        .await;
    assert_eq!(
        (advice.state(), bed.spent("daily").await.as_str()),
        ("succeeded", "0 KES")
    );
}
