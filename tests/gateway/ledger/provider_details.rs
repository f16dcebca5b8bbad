//! What a provider says besides the outcome is kept with the call: receipt, fee, name and failure.

use serde_json::{Value, json};

use super::callbacks::{add_routes, call_back, pending};
use crate::harness::{Bed, MANIFEST, eventually, phone, structured};
use crate::store::retention::{erase, everything};

fn parameters(pairs: &[(&str, Value)]) -> Value {
    let pairs = pairs
        .iter()
        .map(|(key, value)| json!({ "Key": key, "Value": value }));
    json!({ "ResultParameter": Vec::from_iter(pairs) })
}

pub fn paid_out(reference: &str, amount: u64, receipt: &str) -> Value {
    let parameters = parameters(&[
        ("Amount", json!(amount)),
        ("DebitPartyCharges", json!("Pay Bill Charge|KES|22.40")),
        (
            "ReceiverPartyPublicName",
            json!("2547****001 - Mary-Anne MARKER "),
        ),
    ]);
    json!({ "Result": {
        "ResultCode": 0, "ResultDesc": "Processed successfully.", "ConversationID": reference,
        "TransactionID": receipt, "ResultParameters": parameters,
    } })
}

fn status_result(conversation: &str, status: &str, amount: u64) -> Value {
    let parameters = parameters(&[
        ("DebitPartyCharges", json!("Fee For B2C Payment|KES|13.00")),
        ("TransactionStatus", json!(status)),
        ("Amount", json!(amount)),
        ("ConversationID", json!(conversation)),
        ("ReceiptNo", json!("SB659DEI29")),
    ]);
    json!({ "Result": {
        "ResultCode": 0, "ConversationID": "AG_of_the_query", "TransactionID": "SB60000000",
        "ResultParameters": parameters,
    } })
}

#[tokio::test]
async fn a_callbacks_details_are_kept_masked_found_and_erased() {
    let (mut bed, id) = pending(|_| {}).await;
    call_back(&bed, "daraja", paid_out("R1", 100, "SBJ7TLTQA2")).await;
    let mut kept =
        json!({ "receipt": "SBJ7TLTQA2", "fee": "22.40 KES", "registered_name": "M••• M•••" });
    let payment = bed.payment(&id).await;
    assert_eq!(
        [&payment["state"], &payment["provider"], &payment["key"]],
        [&json!("succeeded"), &kept, &json!("test-key-a")]
    );
    assert_eq!(bed.spent("daily").await, "100 KES");
    assert!(everything(&bed).contains(r#""registered_name":"Mary-Anne MARKER""#));

    kept.as_object_mut().unwrap().remove("registered_name");
    let auditor = bed.holder_of("auditor", "compliance:read");
    let found = auditor.get("/api/payments?search=sbj7tltqa2").await.body;
    assert_eq!(
        [&found[0]["id"], &found[0]["provider"]],
        [&json!(id), &kept]
    );

    bed.advance(40 * 24 * 3600).await;
    erase(&bed).await;
    assert_eq!(bed.payment(&id).await["provider"], kept);
    bed.stop().await;
    assert!(!bed.store.unpacked_text().contains("MARKER"));
}

#[tokio::test]
async fn a_failure_keeps_its_code_and_words_and_no_placeholder_receipt_until_a_success() {
    let (bed, id) = pending(|_| {}).await;
    let failed = json!({ "Result": {
        "ResultCode": 2040, "ResultDesc": "Not a registered customer.", "ConversationID": "R1",
        "TransactionID": "SB60000000",
    } });
    call_back(&bed, "daraja", failed).await;
    assert_eq!(
        bed.payment(&id).await["provider"],
        json!({ "failure": { "code": "2040", "message": "Not a registered customer." } })
    );
    bed.person("ann").settle(&id, "succeeded").await;
    assert_eq!(bed.payment(&id).await["provider"], json!({}));
}

#[tokio::test]
async fn a_transaction_status_result_settles_the_payment_that_it_names() {
    for (status, amount, state, code) in [
        ("Completed", 100, "succeeded", Some("SETTLED")),
        ("Completed", 99, "unknown", Some("STATUS_MISMATCH")),
        ("Declined", 100, "unknown", Some("REPORTED_UNPAID")),
        ("Initiated", 100, "pending", None),
    ] {
        let (bed, id) = pending(|_| {}).await;
        call_back(&bed, "daraja", status_result("R1", status, amount)).await;
        let payment = bed.payment(&id).await;
        assert_eq!(
            [&payment["state"], &payment["reasons"][0]["code"]],
            [&json!(state), &json!(code)],
            "{status}"
        );
        assert_eq!(bed.spent("daily").await, "100 KES");
        if state == "succeeded" {
            let kept = json!({ "receipt": "SB659DEI29", "fee": "13 KES" });
            assert_eq!(payment["provider"], kept);
            // A reversal has a conversation of its own, so only the receipt names the payment.
            call_back(&bed, "daraja", status_result("AG_other", "Reversed", 100)).await;
            assert_eq!(
                bed.payment(&id).await["reasons"][0]["code"],
                "REPORTED_UNPAID"
            );
        }
    }
}

#[tokio::test]
async fn a_charge_whose_payer_bore_the_fee_settles_and_a_short_one_does_not() {
    for (amount, requested, state) in [
        (10_153, 10_000, "succeeded"),
        (10_000, 10_000, "succeeded"),
        (6_000, 10_000, "unknown"),
        (20_000, 10_000, "unknown"),
        (10_153, 10_153, "unknown"),
    ] {
        let (bed, _) = pending(|bed| {
            let collect = "[tools.collect]\nreference = \"reference\"";
            bed.write("bank.toml", MANIFEST.replace("[tools.collect]", collect));
        })
        .await;
        let accepted = json!({ "status": "accepted", "reference": "C1" });
        bed.bank.script("collect", structured(accepted));
        let arguments = json!({ "amount": 100, "to": phone(2), "idempotency_key": "test-key-in" });
        let charge = bed.agent("agent").call("bank_collect", arguments).await;
        if charge.state() == "held" {
            bed.person("ann").approve(charge.id()).await;
        }
        let data = json!({ "reference": "C1", "amount": amount, "requested_amount": requested, "fees": 152, "currency": "KES" });
        call_back(
            &bed,
            "paystack",
            json!({ "event": "charge.success", "data": data }),
        )
        .await;
        let payment = bed.payment(charge.id()).await;
        assert_eq!(
            [&payment["state"], &payment["provider"]["fee"]],
            [state, "1.52 KES"],
            "{data}"
        );
    }
}

#[tokio::test]
async fn a_reply_and_a_status_tool_give_details_without_secrets() {
    let bed = Bed::with(|bed| {
        add_routes(bed);
        bed.add_status_tool();
        let path = bed.dir().join("bank.toml");
        let details = "\n[tools.pay.details]\nregistered_name = 'name'\nfailure_message = 'why'\n\
                       [tools.pay.status.details]\nreceipt = 'slip'\nfee = 'cents'\nfee_unit = 'minor'\n";
        bed.write("bank.toml", std::fs::read_to_string(path).unwrap() + details);
    })
    .await;
    let agent = bed.mandated("agent").await;
    let refusal = json!({ "status": "declined", "why": "The PIN 7391 is wrong." });
    bed.bank.script("pay", structured(refusal));
    let arguments = json!({ "amount": 5, "currency": "KES", "to": phone(1), "pin": "7391" });
    let failed = agent.pay_with("a", arguments).await;
    assert_eq!(
        bed.payment(failed.id()).await["provider"]["failure"]["message"],
        "The PIN [secret] is wrong."
    );

    let accepted =
        json!({ "status": "accepted", "reference": "R7", "name": "Jo Doe", "why": "Fine." });
    bed.bank.script("pay", structured(accepted));
    let id = agent.pay("b", 100, 2).await.id().to_owned();
    assert_eq!(
        bed.payment(&id).await["provider"],
        json!({ "registered_name": "Jo Doe" })
    );
    let paid = json!({ "status": "paid", "slip": "S-1", "cents": 250 });
    bed.bank.script("status", structured(paid));
    bed.advance(5).await;
    bed.until_state(&id, "succeeded").await;
    assert_eq!(
        bed.payment(&id).await["provider"],
        json!({ "receipt": "S-1", "fee": "2.50 KES", "registered_name": "J••• D•••" })
    );
}

#[tokio::test]
async fn details_are_recovered_from_stored_callbacks_when_a_format_gains_them() {
    let with_details = include_str!("../../../upstreams/callbacks/daraja.toml");
    let (without, _) = with_details.rsplit_once("[events.details]").unwrap();
    let (mut bed, id) = pending(|bed| {
        bed.write("own.toml", without);
        bed.setup.tables = bed
            .setup
            .tables
            .replace("format = \"daraja\"", "format = \"own.toml\"");
    })
    .await;
    call_back(&bed, "daraja", paid_out("R1", 100, "SBJ7TLTQA2")).await;
    bed.person("ann").settle(&id, "reversed").await;
    assert_eq!(bed.payment(&id).await["provider"], json!({}));

    bed.write("own.toml", with_details);
    bed.start().await;
    eventually("the receipt", async || {
        bed.payment(&id).await["provider"]["receipt"] == "SBJ7TLTQA2"
    })
    .await;
    assert_eq!(
        [bed.state_of(&id).await, bed.spent("daily").await],
        ["reversed", "0 KES"]
    );
}
