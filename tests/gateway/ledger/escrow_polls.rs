//! A buyer's gateway, past which the merchant captures and releases: polls, and settling in part.

use serde_json::{Value, json};

use super::escrow::{SHOP, hold, mandate_lists, opened, step, until_spent};
use crate::harness::{Bed, Reply, eventually, structured};

const LONGEST_WAIT_SECONDS: u64 = 1800;

/// Lets the escrow be polled twice. One escrow's polls never overlap, so the first answer has then
/// been applied.
async fn after_a_poll(bed: &Bed) -> String {
    let polls = || bed.bank.calls_of("get_mandate").len();
    let before = polls();
    eventually("two polls", async || {
        bed.advance(20).await;
        polls() >= before + 2
    })
    .await;
    bed.spent("daily").await
}

async fn settle_in_part(bed: &Bed, id: &str, paid: &str) -> Reply {
    let settling = json!({ "as": "succeeded", "paid": paid, "note": "Seen on the chain." });
    let path = format!("/api/payments/{id}/settle");
    bed.person("ann").post(&path, settling).await
}

#[tokio::test]
async fn what_the_merchant_releases_returns_once_to_the_budget_and_the_mandate() {
    let (mut bed, opening) = opened().await;
    mandate_lists(&bed, &[hold("h1", 20, 30, 0)]);
    assert_eq!(after_a_poll(&bed).await, "50 USDC");
    assert_eq!(
        bed.bank.calls_of("get_mandate")[0],
        json!({ "mandateId": "m1" })
    );
    assert!(bed.payment(&opening).await["next_check_at"].is_string());

    bed.start().await;
    mandate_lists(&bed, &[hold("h1", 0, 30, 5)]);
    bed.advance(LONGEST_WAIT_SECONDS).await;
    until_spent(&bed, "30 USDC").await;
    let (shown, ann) = (bed.payment(&opening).await, bed.person("ann"));
    assert_eq!(
        (&shown["returned"], &shown["next_check_at"]),
        (&json!("20 USDC"), &Value::Null)
    );
    assert_eq!(
        ann.get("/api/mandates").await.body[0]["remaining"],
        "70 USDC"
    );

    ann.settle(&opening, "reversed").await;
    assert_eq!(
        ann.get("/api/mandates").await.body[0]["remaining"],
        "100 USDC"
    );
    assert_eq!(
        (
            bed.spent("daily").await.as_str(),
            bed.bank.calls_of("hold").len()
        ),
        ("0 USDC", 1)
    );
}

#[tokio::test]
async fn one_answer_counts_for_every_escrow_that_it_lists() {
    let (bed, _) = opened().await;
    bed.advance(10).await;
    let answer = json!({ "ok": true, "operationId": "op2", "hold": hold("h2", 50, 0, 0) });
    bed.bank.script("hold", structured(answer));
    let terms = json!({ "mandateId": "m1", "payee": SHOP, "amount": "50000000", "idempotency_key": "second-hold" });
    let twin = step(&bed, "agent", "hold", terms).await;
    assert_eq!(
        bed.person("ann").approve(twin.id()).await.state(),
        "succeeded"
    );

    let unknown = hold("opened-elsewhere", 0, 0, 0);
    mandate_lists(&bed, &[unknown, hold("h1", 0, 1, 0), hold("h2", 0, 2, 0)]);
    bed.advance(5).await;
    until_spent(&bed, "3 USDC").await;
    assert_eq!(bed.bank.calls_of("get_mandate").len(), 1);
}

#[tokio::test]
async fn an_answer_that_does_not_prove_a_return_returns_nothing() {
    let (mut bed, _) = opened().await;
    let released_but = |field: &str, value: Value| {
        let mut released = hold("h1", 0, 0, 0);
        released[field] = value;
        json!({ "ok": true, "holds": [released] })
    };
    for answer in [
        json!({ "ok": false, "code": "MANDATE_NOT_FOUND", "reason": "BLOCKED" }),
        json!({ "ok": false, "holds": [hold("h1", 0, 0, 0)] }),
        json!({ "ok": true, "holds": [] }),
        released_but("id", "h2".into()),
        released_but("maximum", "50".into()),
        released_but("captured", Value::Null),
        released_but("held", "-1".into()),
        released_but("held", "".into()),
    ] {
        bed.bank.script("get_mandate", structured(answer.clone()));
        assert_eq!(after_a_poll(&bed).await, "50 USDC", "{answer}");
    }

    mandate_lists(&bed, &[hold("h1", 0, 0, 0)]);
    bed.setup.bank += "\nheaders = { X-Network = 'another' }";
    bed.start().await;
    assert_eq!(after_a_poll(&bed).await, "50 USDC");
}

#[tokio::test]
async fn a_person_settles_in_part_within_what_was_shown_and_a_later_capture_is_charged() {
    let (bed, opening) = opened().await;
    mandate_lists(&bed, &[hold("h1", 40, 10, 0)]);
    after_a_poll(&bed).await;
    for paid in ["9 USDC", "51 USDC", "20 KES"] {
        assert_eq!(
            settle_in_part(&bed, &opening, paid).await.codes(),
            ["INVALID_AMOUNT"]
        );
    }
    let settle = [
        "payments",
        "settle",
        &opening,
        "--as",
        "succeeded",
        "--paid",
        "15 USDC",
        "--note",
        "Reclaimed.",
    ];
    bed.lango_as(&bed.person("ann"), &settle).await.ok();
    assert_eq!(after_a_poll(&bed).await, "15 USDC");
    assert_eq!(
        bed.events("settled").await[0]["body"]["detail"]["paid"],
        "15 USDC"
    );
    settle_in_part(&bed, &opening, "12 USDC").await;
    assert_eq!(bed.spent("daily").await, "12 USDC");

    mandate_lists(&bed, &[hold("h1", 0, 25, 0)]);
    bed.advance(LONGEST_WAIT_SECONDS).await;
    until_spent(&bed, "25 USDC").await;
    assert_eq!(bed.payment(&opening).await["returned"], "25 USDC");
}

#[tokio::test]
async fn an_ordinary_payment_cannot_be_settled_in_part() {
    let bed = Bed::started().await;
    let paid = bed.mandated("agent").await.pay("a", 600, 1).await;
    assert_eq!(
        settle_in_part(&bed, paid.id(), "1 KES").await.codes(),
        ["WRONG_STATE"]
    );
    assert_eq!(bed.spent("daily").await, "600 KES");
}

#[tokio::test]
async fn a_poll_that_could_show_nothing_is_refused_with_its_manifest() {
    let shipped = include_str!("../../../upstreams/singit.toml");
    let mut bed = Bed::new();
    bed.setup.bank = "manifest = './escrow.toml'".to_owned();
    bed.write_config();
    for (old, new, cause) in [
        (
            "tool = \"get_mandate\"",
            "tool = \"release\"",
            "`poll` needs release listed here as a read",
        ),
        (
            "\nheld = \"held\"",
            "\nheld = \"captured\"",
            "four different fields",
        ),
        (
            "deny = [\"mint\"]",
            "secret = [\"mandateId\"]",
            "cannot repeat `mandateId`",
        ),
    ] {
        bed.write("escrow.toml", shipped.replace(old, new));
        bed.lango(&["check"]).await.fails_with(cause);
    }
}
