//! MPP credentials and challenges. The interop tests do the same with `mppx` at both ends.

use serde_json::{Value, json};

use super::x402::{SELLER, USDC, buy, mandated, seller, signed};
use crate::harness::{Bed, Client, Reply, prose};

const KEY: &str = "org.paymentauth/credential";

/// It expires five minutes from the bed's now.
fn challenge(bed: &Bed, value: u64) -> Value {
    let request = json!({
        "amount": value.to_string(), "currency": USDC, "recipient": SELLER,
        "methodDetails": { "chainId": 84532, "decimals": 6, "credentialTypes": ["authorization"] },
    });
    let expires = bed.clock.now() + std::time::Duration::from_secs(300);
    json!({ "id": "c1", "realm": "shop", "method": "evm", "intent": "charge", "request": request, "expires": expires })
}

fn credential(bed: &Bed, value: u64, nonce: u8) -> Value {
    let mut signed = signed(bed, value, nonce)["payload"].take();
    let mut payload = signed["authorization"].take();
    (payload["type"], payload["signature"]) = ("authorization".into(), signed["signature"].take());
    json!({ "challenge": challenge(bed, value), "payload": payload })
}

fn demand(bed: &Bed, code: i32) -> Value {
    let data = json!({ "httpStatus": 402, "challenges": [challenge(bed, 10_000)] });
    json!({ "error": { "code": code, "message": "Payment Required", "data": data } })
}

fn sold() -> Value {
    let mut result = prose("Sunny", false);
    let receipt =
        json!({ "status": "success", "method": "evm", "challengeId": "c1", "reference": "0xabc" });
    result["_meta"] = json!({ "org.paymentauth/receipt": receipt });
    result
}

async fn read_with(agent: &Client, note: &str, meta: Value) -> Reply {
    let params = json!({ "name": "bank_balance", "arguments": { "note": note }, "_meta": meta });
    agent.rpc("tools/call", params).await
}

async fn write_with(agent: &Client, meta: Value) -> Reply {
    let arguments = json!({ "idempotency_key": "test-key-a" });
    let params = json!({ "name": "bank_rename", "arguments": arguments, "_meta": meta });
    agent.rpc("tools/call", params).await
}

#[tokio::test]
async fn one_authorization_pays_once_whichever_protocol_carries_it() {
    let bed = seller().await;
    bed.bank.script("balance", sold());
    let (agent, credential) = (mandated(&bed).await, credential(&bed, 600_000, 1));
    let paid = read_with(&agent, "a", json!({ KEY: credential })).await;
    assert_eq!(
        (paid.state(), &bed.payment(paid.id()).await["reference"]),
        ("succeeded", &json!("0xabc"))
    );
    let as_x402 = signed(&bed, 600_000, 1);
    assert_eq!(buy(&agent, "a", &as_x402).await.id(), paid.id());
    assert_eq!(buy(&agent, "b", &as_x402).await.codes(), ["PAYMENT_REUSED"]);
    let sent = bed.bank.asked("tools/call");
    assert_eq!((sent.len(), &sent[0]["_meta"][KEY]), (1, &credential));
    assert_eq!(bed.spent("daily").await, "0.60 USDC");
}

#[tokio::test]
async fn a_credential_that_cannot_be_metered_is_refused_as_that_wherever_it_stands() {
    let bed = seller().await;
    let (agent, whole) = (mandated(&bed).await, credential(&bed, 10_000, 1));
    let (unmeterable, invalid) = ("UNMETERABLE_PAYMENT", "INVALID_PAYMENT");
    let details = "/challenge/request/methodDetails";
    for (place, value, code) in [
        ("/challenge/method", json!("tempo"), unmeterable),
        ("/challenge/intent", json!("session"), unmeterable),
        ("/challenge/request/currency", json!(SELLER), unmeterable),
        (
            details,
            json!({ "chainId": 84532, "splits": [{ "amount": "1", "recipient": USDC }] }),
            unmeterable,
        ),
        (details, json!({ "chainId": 8453 }), unmeterable),
        ("/payload/type", json!("permit2"), unmeterable),
        (
            "/payload",
            json!({ "type": "hash", "hash": "0xabc" }),
            unmeterable,
        ),
        ("", json!("Payment eyJ9"), unmeterable),
        ("/challenge/request/amount", json!("1"), invalid),
        ("/challenge/request/recipient", json!(USDC), invalid),
        ("/payload/validBefore", json!("99999999999"), invalid),
    ] {
        let mut changed = whole.clone();
        *changed.pointer_mut(place).unwrap() = value;
        let refused = read_with(&agent, "a", json!({ KEY: changed })).await;
        assert_eq!(refused.codes(), [code], "{changed}");
    }
    let both = json!({ KEY: whole, "x402/payment": signed(&bed, 10_000, 2) });
    assert_eq!(read_with(&agent, "a", both).await.codes(), [unmeterable]);
    let to_own_tool = json!({ "name": "lango_budget", "_meta": { KEY: whole } });
    assert_eq!(
        agent.rpc("tools/call", to_own_tool).await.codes(),
        [unmeterable]
    );
    let in_header = agent.with_header("payment-signature", "eyJ9");
    assert_eq!(in_header.read().await.codes(), [unmeterable]);
    let params = json!({ "name": "bank_balance" });
    let at_root = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params, "_meta": { KEY: whole } });
    let refused = agent.raw(at_root.to_string()).await;
    assert!(
        refused.body.to_string().contains("cannot be metered"),
        "{refused:?}"
    );
    assert!(bed.bank.asked("tools/call").is_empty());
}

#[tokio::test]
async fn a_rejected_credential_stays_counted_and_no_new_challenge_invites_another() {
    let bed = seller().await;
    let agent = mandated(&bed).await;
    let mut in_result = prose("Pay first", false);
    in_result["_meta"]["org.paymentauth/payment-required"] =
        demand(&bed, 0)["error"]["data"].take();
    for (nonce, answer) in [
        (1, demand(&bed, -32042)),
        (2, demand(&bed, -32043)),
        (3, in_result),
    ] {
        bed.bank.script("balance", answer);
        let meta = json!({ KEY: credential(&bed, 100_000, nonce) });
        let reply = read_with(&agent, &nonce.to_string(), meta).await;
        assert_eq!(reply.state(), "unknown");
        assert!(!reply.body.to_string().contains("challenges"), "{reply:?}");
    }
    assert_eq!(
        (
            bed.spent("daily").await.as_str(),
            bed.bank.calls_of("balance").len()
        ),
        ("0.30 USDC", 3)
    );
}

#[tokio::test]
async fn an_approved_write_fetches_a_new_challenge_and_is_then_paid_once() {
    let bed = seller().await;
    let agent = bed.agent("agent");
    let held = write_with(&agent, json!({ KEY: credential(&bed, 10_000, 1) })).await;
    assert_eq!(write_with(&agent, json!({})).await.state(), "held");
    bed.advance(600).await;
    assert_eq!(bed.person("ann").approve(held.id()).await.state(), "queued");
    assert!(bed.bank.calls_of("rename").is_empty());

    bed.bank.script("rename", demand(&bed, -32042));
    let challenged = write_with(&agent, json!({})).await;
    assert_eq!(
        challenged.body["error"]["data"]["challenges"],
        json!([challenge(&bed, 10_000)])
    );
    assert_eq!(
        [bed.state_of(held.id()).await, bed.spent("daily").await],
        ["queued", "0.01 USDC"]
    );
    let dearer = write_with(&agent, json!({ KEY: credential(&bed, 10_001, 2) })).await;
    assert_eq!(dearer.codes(), ["IDEMPOTENCY_CONFLICT"]);

    bed.bank.script("rename", sold());
    for meta in [json!({ KEY: credential(&bed, 10_000, 3) }), json!({})] {
        let paid = write_with(&agent, meta).await;
        assert_eq!((paid.id(), paid.state()), (held.id(), "succeeded"));
    }
    let sent = bed.bank.asked("tools/call");
    let was_paid: Vec<bool> = sent
        .iter()
        .map(|call| call["_meta"][KEY].is_object())
        .collect();
    assert_eq!(was_paid, [false, true]);
}

#[tokio::test]
async fn a_write_that_may_have_run_without_its_payment_is_not_sent_again_with_one() {
    let bed = seller().await;
    let agent = bed.agent("agent");
    let held = write_with(&agent, json!({ KEY: credential(&bed, 10_000, 1) })).await;
    bed.person("ann").approve(held.id()).await;
    // The challenge's code, as MCP uses it to ask for an elicitation.
    let error = json!({ "code": -32042, "message": "Open this", "data": { "elicitations": [] } });
    bed.bank.script("rename", json!({ "error": error }));
    for meta in [json!({}), json!({ KEY: credential(&bed, 10_000, 2) })] {
        assert_eq!(write_with(&agent, meta).await.state(), "unknown");
    }
    assert_eq!(bed.bank.calls_of("rename").len(), 1);
}

#[tokio::test]
async fn a_kept_challenge_is_replayed_only_until_it_expires() {
    let bed = seller().await;
    let agent = bed.agent("agent");
    bed.bank.script("rename", demand(&bed, -32042));
    let held = write_with(&agent, json!({})).await;
    assert_eq!(
        bed.person("ann").approve(held.id()).await.codes(),
        ["PAYMENT_REQUIRED"]
    );
    assert_eq!(
        write_with(&agent, json!({})).await.body["error"]["code"],
        -32042
    );
    bed.advance(300).await;
    assert!(
        write_with(&agent, json!({}))
            .await
            .text()
            .contains("offer has expired")
    );
    assert_eq!(bed.bank.calls_of("rename").len(), 1);
}
