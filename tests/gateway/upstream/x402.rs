//! Payments attached to calls. The interop tests do the same with the official library's signatures.

use futures_util::future::join_all;
use k256::ecdsa::SigningKey;
use serde_json::{Value, json};
use sha3::{Digest, Keccak256};

use crate::harness::{Bed, Client, Reply, prose};

pub(super) const USDC: &str = "0x036CbD53842c5426634e7929541eC2318f3dCF7e";
pub(super) const SELLER: &str = "0x209693Bc6afc0C5328bA36FaF03C514EF312287C";

fn word(bytes: &[u8]) -> Vec<u8> {
    [&[0; 32][bytes.len()..], bytes].concat()
}

fn hash(parts: &[&[u8]]) -> Vec<u8> {
    Keccak256::digest(parts.concat()).to_vec()
}

/// A version 2 payment of `value` millionths on Base Sepolia, good for a minute from the bed's now.
pub(super) fn signed(bed: &Bed, value: u64, nonce: u8) -> Value {
    signed_on(84532, bed, value, nonce)
}

fn signed_on(chain: u64, bed: &Bed, value: u64, nonce: u8) -> Value {
    let key = SigningKey::from_slice(&[7; 32]).unwrap();
    let from = hash(&[&key.verifying_key().to_sec1_point(false).as_bytes()[1..]])[12..].to_vec();
    let (address, number) = (
        |text: &str| word(&hex::decode(&text[2..]).unwrap()),
        |n: u64| word(&n.to_be_bytes()),
    );
    let before = bed.clock.now().as_second().unsigned_abs() + 60;
    let domain = hash(&[
        b"EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)",
    ]);
    let domain = hash(&[
        &domain,
        &hash(&[b"USDC"]),
        &hash(&[b"2"]),
        &number(chain),
        &address(USDC),
    ]);
    let transfer = b"TransferWithAuthorization(address from,address to,uint256 value,uint256 validAfter,uint256 validBefore,bytes32 nonce)";
    let transfer = hash(&[
        &hash(&[transfer]),
        &word(&from),
        &address(SELLER),
        &number(value),
        &number(0),
        &number(before),
        &[nonce; 32],
    ]);
    let (signature, recovery) =
        key.sign_prehash_recoverable(&hash(&[&[0x19, 0x01], &domain, &transfer]));
    json!({
        "x402Version": 2,
        "accepted": { "scheme": "exact", "network": format!("eip155:{chain}"), "asset": USDC, "amount": value.to_string(), "payTo": SELLER },
        "payload": {
            "signature": format!("0x{}{:02x}", hex::encode(signature.to_bytes()), 27 + recovery.to_byte()),
            "authorization": {
                "from": format!("0x{}", hex::encode(from)),
                "to": SELLER,
                "value": value.to_string(),
                "validAfter": "0",
                "validBefore": before.to_string(),
                "nonce": format!("0x{}", hex::encode([nonce; 32])),
            },
        },
    })
}

fn settled() -> Value {
    let mut result = prose("Sunny", false);
    result["_meta"] =
        json!({ "x402/payment-response": { "success": true, "transaction": "0xabc" } });
    result
}

fn challenge() -> Value {
    prose(
        &json!({ "x402Version": 2, "accepts": [{ "scheme": "exact", "amount": "10000" }] })
            .to_string(),
        true,
    )
}

pub(super) async fn seller() -> Bed {
    let bed =
        Bed::with(|bed| (bed.setup.profile, bed.setup.daily_limit) = ("usdc".to_owned(), "1 USDC"))
            .await;
    bed.bank.script("balance", settled());
    bed
}

pub(super) async fn mandated(bed: &Bed) -> Client {
    bed.grant(json!({ "total": "9 USDC", "per_call": "9 USDC" }))
        .await;
    bed.agent("agent")
}

async fn paying(agent: &Client, tool: &str, arguments: Value, payment: &Value) -> Reply {
    agent
        .rpc(
            "tools/call",
            json!({ "name": tool, "arguments": arguments, "_meta": { "x402/payment": payment } }),
        )
        .await
}

pub(super) async fn buy(agent: &Client, note: &str, payment: &Value) -> Reply {
    paying(agent, "bank_balance", json!({ "note": note }), payment).await
}

#[tokio::test]
async fn a_paid_read_is_a_payment_once_for_each_nonce() {
    let bed = seller().await;
    let (agent, payment) = (mandated(&bed).await, signed(&bed, 600_000, 1));
    assert_eq!(
        buy(&bed.holder_of("agent", "payments:status"), "a", &payment)
            .await
            .status,
        403
    );
    let replies = join_all((0..8).map(|_| buy(&agent, "a", &payment))).await;
    assert_eq!(
        replies
            .iter()
            .filter(|reply| reply.decision()["replayed"] == false)
            .count(),
        1
    );
    assert_eq!(
        bed.bank.asked("tools/call")[0]["_meta"]["x402/payment"],
        payment
    );

    let mut respelt = payment.clone();
    respelt["payload"]["authorization"]["to"] = SELLER.to_lowercase().into();
    assert_eq!(buy(&agent, "b", &respelt).await.codes(), ["PAYMENT_REUSED"]);
    assert_eq!(
        buy(&bed.agent("other"), "a", &payment).await.codes(),
        ["PAYMENT_REUSED"]
    );
    assert_eq!(
        buy(&agent, "b", &signed(&bed, 400_001, 2)).await.status,
        402
    );
    bed.advance(60).await;
    assert_eq!(
        (
            buy(&agent, "a", &payment).await.text(),
            bed.spent("daily").await.as_str()
        ),
        ("Sunny", "0.60 USDC")
    );

    let shown = bed
        .person("ann")
        .get(&format!("/api/payments?search={SELLER}"))
        .await
        .body[0]
        .take();
    assert_eq!(
        (&shown["payee"], &shown["reference"]),
        (&json!("address:•••87c"), &json!("0xabc"))
    );
    let signature = payment["payload"]["signature"].as_str().unwrap();
    assert!(
        !format!("{shown}{:?}", bed.audit().await).contains(signature)
            && bed.bank.asked("tools/call").len() == 1
    );
}

#[tokio::test]
async fn one_price_for_different_things_is_no_duplicate_but_the_same_thing_again_is() {
    let bed = seller().await;
    let agent = mandated(&bed).await;
    let mut first_version = signed(&bed, 10, 2);
    first_version = json!({ "x402Version": 1, "scheme": "exact", "network": "base-sepolia", "payload": first_version["payload"] });
    assert_eq!(
        buy(&agent, "a", &signed(&bed, 10, 1)).await.state(),
        "succeeded"
    );
    assert_eq!(buy(&agent, "b", &first_version).await.state(), "succeeded");
    assert_eq!(
        buy(&agent, "a", &signed(&bed, 10, 3)).await.codes(),
        ["POSSIBLE_DUPLICATE"]
    );
}

#[tokio::test]
async fn only_what_was_signed_is_believed() {
    let bed = seller().await;
    let agent = mandated(&bed).await;
    let on_mainnet = [
        ("/accepted/network", json!("eip155:8453")),
        (
            "/accepted/asset",
            json!("0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"),
        ),
    ];
    let cases: [(&[(&str, Value)], &str); 11] = [
        (&[("/accepted/amount", json!("1"))], "INVALID_PAYMENT"),
        (
            &[
                ("/accepted/amount", json!("1")),
                ("/payload/authorization/value", json!("1")),
            ],
            "INVALID_PAYMENT",
        ),
        (&[("/accepted/payTo", json!(USDC))], "INVALID_PAYMENT"),
        (&on_mainnet, "INVALID_PAYMENT"),
        (&[("/payload/signature", json!("0x00"))], "INVALID_PAYMENT"),
        (
            &[(
                "/payload/signature",
                format!("0x{}", "64".repeat(200)).into(),
            )],
            "UNMETERABLE_PAYMENT",
        ),
        (&[("/accepted/asset", json!(SELLER))], "UNMETERABLE_PAYMENT"),
        (
            &[("/accepted/scheme", json!("upto"))],
            "UNMETERABLE_PAYMENT",
        ),
        (
            &[("/payload", json!({ "transaction": "AQID" }))],
            "UNMETERABLE_PAYMENT",
        ),
        (
            &[("/payload/authorization/value", json!(500_000))],
            "UNMETERABLE_PAYMENT",
        ),
        (
            &[("", json!("eyJ4NDAyVmVyc2lvbiI6Mn0="))],
            "UNMETERABLE_PAYMENT",
        ),
    ];
    for (changes, code) in cases {
        let mut payment = signed(&bed, 500_000, 1);
        changes
            .iter()
            .for_each(|(place, value)| *payment.pointer_mut(place).unwrap() = value.clone());
        assert_eq!(
            buy(&agent, "a", &payment).await.codes(),
            [code],
            "{changes:?}"
        );
    }
    let payment = signed(&bed, 500_000, 1);
    let mut with_permit = payment.clone();
    with_permit["payload"]["permit2Authorization"] = json!({});
    assert_eq!(
        buy(&agent, "a", &with_permit).await.codes(),
        ["UNMETERABLE_PAYMENT"]
    );
    let own_money = json!({ "amount": 1, "currency": "USDC", "to": "+254712000001", "idempotency_key": "test-key-a" });
    assert_eq!(
        paying(&agent, "bank_pay", own_money, &payment)
            .await
            .codes(),
        ["UNMETERABLE_PAYMENT"]
    );
    bed.advance(60).await;
    assert!(
        buy(&agent, "a", &payment)
            .await
            .text()
            .contains("has expired")
    );
    assert!(bed.bank.asked("tools/call").is_empty());
}

#[tokio::test]
async fn an_approval_waits_for_one_fresh_signature_of_the_same_terms() {
    let mut bed = seller().await;
    let held = buy(&bed.agent("agent"), "a", &signed(&bed, 300_000, 1)).await;
    assert_eq!(
        buy(&bed.agent("agent"), "a", &signed(&bed, 300_000, 2))
            .await
            .id(),
        held.id()
    );
    assert_eq!(
        bed.person("ann").approve(held.id()).await.codes(),
        ["AWAITING_SIGNATURE"]
    );
    bed.start().await;
    bed.advance(3600).await;

    let agent = bed.agent("agent");
    assert_eq!(
        buy(&agent, "a", &signed(&bed, 300_001, 3)).await.state(),
        "held"
    );
    assert_eq!(
        buy(&bed.agent("other"), "a", &signed(&bed, 300_000, 4))
            .await
            .state(),
        "held"
    );
    assert!(bed.bank.asked("tools/call").is_empty());
    let fresh: Vec<Value> = (5..9).map(|nonce| signed(&bed, 300_000, nonce)).collect();
    let replies = join_all(fresh.iter().map(|payment| buy(&agent, "a", payment))).await;
    let sent: Vec<&str> = replies
        .iter()
        .filter(|reply| reply.state() == "succeeded")
        .map(Reply::id)
        .collect();
    assert_eq!(
        (sent, bed.bank.asked("tools/call").len()),
        (vec![held.id()], 1)
    );
}

#[tokio::test]
async fn a_signature_that_has_left_stays_counted_whatever_the_answer() {
    let bed = seller().await;
    let agent = mandated(&bed).await;
    let echo = |nonce| prose(&signed(&bed, 100_000, nonce).to_string(), true);
    for (nonce, answer, state) in [
        (1, challenge(), "unknown"),
        (2, prose("Sunny", false), "pending"),
        (3, echo(3), "unknown"),
    ] {
        bed.bank.script("balance", answer);
        let payment = signed(&bed, 100_000, nonce);
        let reply = buy(&agent, &nonce.to_string(), &payment).await;
        assert!(
            reply.state() == state
                && !reply
                    .text()
                    .contains(payment["payload"]["signature"].as_str().unwrap()),
            "{reply:?}"
        );
    }
    assert_eq!(bed.spent("daily").await, "0.30 USDC");
}

#[tokio::test]
async fn a_challenged_write_keeps_its_key_for_the_paid_attempt_and_only_for_that() {
    let bed = seller().await;
    bed.grant(json!({ "total": "9 USDC", "per_call": "9 USDC", "tools": ["bank_rename"] }))
        .await;
    let (agent, keyed) = (
        bed.agent("agent"),
        |key: &str| json!({ "note": key, "idempotency_key": key }),
    );
    bed.bank.script("rename", challenge());
    let asked = agent.call("bank_rename", keyed("first-key")).await;
    assert_eq!(
        (&asked.result()["content"], asked.codes()),
        (&challenge()["content"], vec!["PAYMENT_REQUIRED"])
    );

    bed.bank.script("rename", settled());
    for (nonce, replayed) in [(1, false), (2, true)] {
        let paid = paying(
            &agent,
            "bank_rename",
            keyed("first-key"),
            &signed(&bed, 10_000, nonce),
        )
        .await;
        assert_eq!(
            (paid.state(), &paid.decision()["replayed"]),
            ("succeeded", &json!(replayed))
        );
    }
    agent.call("bank_rename", keyed("second-key")).await;
    let after_success = paying(
        &agent,
        "bank_rename",
        keyed("second-key"),
        &signed(&bed, 10_000, 3),
    )
    .await;
    assert_eq!(
        (after_success.codes(), bed.bank.calls_of("rename").len()),
        (vec!["IDEMPOTENCY_CONFLICT"], 3)
    );
}

#[tokio::test]
async fn a_challenge_that_is_an_error_reaches_the_wallet_as_one_and_leaves_the_key() {
    let bed = seller().await;
    bed.grant(json!({ "total": "9 USDC", "per_call": "9 USDC", "tools": ["bank_rename"] }))
        .await;
    let (agent, write) = (
        bed.agent("agent"),
        json!({ "idempotency_key": "test-key-a" }),
    );
    let terms = json!({ "x402Version": 2, "accepts": [{ "scheme": "exact", "amount": "10000" }] });
    let error = json!({ "code": 402, "message": "Payment required", "data": terms });
    for tool in ["balance", "rename"] {
        bed.bank.script(tool, json!({ "error": error }));
    }
    assert_eq!(agent.read().await.body["error"], error);
    for _ in 0..2 {
        let mut relayed = agent.call("bank_rename", write.clone()).await.body["error"].take();
        let decision = relayed["data"]
            .as_object_mut()
            .unwrap()
            .remove("lango/decision");
        assert_eq!(
            (&relayed, &decision.unwrap()["state"]),
            (&error, &json!("failed"))
        );
    }
    bed.bank.script("rename", settled());
    let paid = paying(
        &agent,
        "bank_rename",
        write.clone(),
        &signed(&bed, 10_000, 1),
    )
    .await;
    assert_eq!(agent.call("bank_rename", write).await.id(), paid.id());
    assert_eq!(
        (paid.state(), bed.bank.calls_of("rename").len()),
        ("succeeded", 2)
    );
}

#[tokio::test]
async fn a_payment_buys_a_call_no_way_past_approval_or_the_rules_about_its_tool() {
    let mut bed = seller().await;
    let rules = r#"package lango.rules.mine

waive_approval contains {"code": "SMALL", "message": ""} if input.payment.amount_minor < 10

block contains {"code": "NOT_THIS", "message": ""} if {
	input.tool.effect == "read"
	input.arguments.note == "private"
}
"#;
    bed.write("policies/mine.rego", rules);
    bed.start().await;
    let write = json!({ "idempotency_key": "test-key-a" });
    for (nonce, agent) in [(1, mandated(&bed).await), (2, bed.agent("other"))] {
        assert_eq!(
            paying(
                &agent,
                "bank_rename",
                write.clone(),
                &signed(&bed, 1, nonce)
            )
            .await
            .state(),
            "held"
        );
        assert_eq!(
            buy(&agent, "private", &signed(&bed, 1, 9)).await.codes(),
            ["NOT_THIS"]
        );
    }
    assert!(bed.bank.asked("tools/call").is_empty());
    assert_eq!(
        buy(&bed.agent("other"), "public", &signed(&bed, 1, 3))
            .await
            .state(),
        "succeeded"
    );

    let same = bed
        .lango(&[
            "policy",
            "replay",
            "--candidate",
            "policies",
            "--as-recorded",
            "--json",
        ])
        .await
        .json();
    assert_eq!((&same["calls"], &same["by_rule"]), (&json!(5), &json!([])));
    bed.write(
        "stricter/mine.rego",
        rules.replace("== \"private\"", "!= \"\""),
    );
    let stricter = bed
        .lango(&["policy", "replay", "--candidate", "stricter"])
        .await;
    assert!(
        !stricter.succeeded && stricter.stdout.contains("NOT_THIS"),
        "{stricter:?}"
    );
}

#[tokio::test]
async fn a_test_asset_is_simulated_and_cannot_pass_off_an_unmetered_write_as_simulated() {
    let mut bed = seller().await;
    assert_eq!(
        buy(&mandated(&bed).await, "a", &signed(&bed, 10_000, 1))
            .await
            .decision()["simulated"],
        true
    );
    bed.stop().await;
    bed.setup.bank.clear();
    bed.start().await;
    let arguments =
        json!({ "amount": 5, "to": SELLER, "confirm": true, "idempotency_key": "test-key-real" });
    let refused = paying(
        &bed.agent("agent"),
        "bank_pay",
        arguments,
        &signed(&bed, 10_000, 2),
    )
    .await;
    assert!(
        refused.text().contains("may move real money"),
        "{refused:?}"
    );
}

#[tokio::test]
async fn a_deferred_payment_goes_only_on_a_signature_that_comes_after_its_time() {
    let mut bed = seller().await;
    let rule = crate::policy::deferral::deferring(
        "input.now + 600000000000",
        "input.payment; not input.was_deferred",
    );
    bed.write("policies/later.rego", rule);
    bed.start().await;
    let agent = mandated(&bed).await;
    let deferred = buy(&agent, "a", &signed(&bed, 300_000, 1)).await;
    assert!(
        deferred.text().contains("Repeat this call then"),
        "{deferred:?}"
    );
    let early = buy(&agent, "a", &signed(&bed, 300_000, 2)).await;
    assert_eq!((early.id(), early.state()), (deferred.id(), "queued"));
    bed.advance(600).await;
    assert!(bed.bank.asked("tools/call").is_empty());

    let sent = buy(&agent, "a", &signed(&bed, 300_000, 3)).await;
    assert_eq!((sent.id(), sent.state()), (deferred.id(), "succeeded"));
    assert_eq!(bed.bank.asked("tools/call").len(), 1);
}

#[tokio::test]
async fn an_approval_does_not_pass_from_a_revoked_token_to_the_next() {
    let bed = seller().await;
    let first = signed(&bed, 1, 1);
    let write = json!({ "idempotency_key": "test-key-a" });
    let held = [
        buy(&bed.agent("agent"), "a", &first).await,
        buy(&bed.agent("agent"), "b", &signed(&bed, 1, 2)).await,
        paying(
            &bed.agent("agent"),
            "bank_rename",
            write.clone(),
            &signed(&bed, 1, 3),
        )
        .await,
    ];
    let ann = bed.person("ann");
    for call in &held {
        assert_eq!(ann.approve(call.id()).await.state(), "queued");
    }
    bed.advance(1).await;
    bed.lango_as(&ann, &["agents", "revoke", "agent"])
        .await
        .ok();
    bed.advance(2).await;

    let agent = bed.agent("agent");
    let repeats = [
        buy(&agent, "a", &first).await,
        buy(&agent, "b", &signed(&bed, 1, 4)).await,
        agent.call("bank_rename", write).await,
    ];
    assert_eq!(
        repeats.each_ref().map(Reply::state),
        ["blocked", "held", "blocked"]
    );
    for call in &held {
        assert_eq!(bed.state_of(call.id()).await, "blocked");
    }
    assert!(bed.bank.asked("tools/call").is_empty());
}

#[tokio::test]
async fn an_approval_of_test_money_does_not_send_it_once_its_asset_is_real() {
    let mut bed = seller().await;
    let asset = format!(
        "[[x402_assets]]\nchain_id = 31337\nnetwork = 'example'\naddress = '{USDC}'\ncurrency = 'USDC'\nname = 'USDC'\nversion = '2'\n"
    );
    bed.setup.tables = format!("{asset}simulated = true");
    assert_eq!(bed.reload().await, "loaded");
    let rename = async |bed: &Bed, nonce| {
        let (write, payment) = (
            json!({ "idempotency_key": "test-key-a" }),
            signed_on(31337, bed, 1, nonce),
        );
        paying(&bed.agent("agent"), "bank_rename", write, &payment).await
    };
    let held = rename(&bed, 1).await;
    assert_eq!(bed.person("ann").approve(held.id()).await.state(), "queued");
    bed.setup.tables = asset;
    assert_eq!(bed.reload().await, "loaded");
    let repeated = rename(&bed, 2).await;
    assert_eq!(repeated.codes(), ["CALL_CHANGED", "KEY_ALREADY_USED"]);
    assert!(bed.bank.asked("tools/call").is_empty());
}
