//! A mandate stands in for a person within its terms, and nowhere else.

use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{Bed, phone};

#[tokio::test]
async fn whatever_is_outside_the_terms_goes_to_a_person() {
    let bed = Bed::started().await;
    let payees = ["0712 000 001", "254712000002"];
    bed.grant(
        json!({ "per_call": "100 KES", "payees": payees, "tools": ["bank_pay"], "expires": "1h" }),
    )
    .await;
    let agent = bed.agent("agent");

    assert_eq!(agent.pay("cap", 100, 1).await.state(), "succeeded");
    assert_eq!(agent.pay("over-cap", 101, 1).await.state(), "held");
    assert_eq!(agent.pay("stranger", 10, 3).await.state(), "held");
    let wire = json!({ "cents": "1100", "to": phone(2), "idempotency_key": "other-tool" });
    assert_eq!(agent.call("bank_wire", wire).await.state(), "held");
    assert_eq!(
        bed.agent("other").pay("other-agent", 10, 2).await.state(),
        "held"
    );
    bed.advance(3600).await;
    assert_eq!(agent.pay("too-late", 10, 2).await.state(), "held");
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn payments_at_once_cannot_overdraw_the_total() {
    let bed = Bed::started().await;
    bed.grant(json!({ "total": "50 KES" })).await;
    let agent = bed.agent("agent");
    let replies = join_all((0..20).map(async |n| agent.pay(&n.to_string(), 10, n).await)).await;
    assert_eq!(
        replies
            .iter()
            .filter(|reply| reply.state() == "held")
            .count(),
        15
    );
    assert_eq!(bed.bank.executions(), 5);
}

#[tokio::test]
async fn only_money_that_may_have_moved_uses_a_mandate_up() {
    let bed = Bed::started().await;
    bed.grant(json!({ "total": "500 KES", "ask_above": "100 KES" }))
        .await;
    let (agent, ann) = (bed.agent("agent"), bed.person("ann"));
    agent.pay_noting("declined", 100, 1, "decline").await;
    agent.pay_noting("unknown", 70, 2, "error").await;
    let asked = agent.pay("asked", 101, 3).await;
    assert_eq!(ann.approve(asked.id()).await.state(), "succeeded");
    assert_eq!(
        ann.get("/api/mandates").await.body[0]["remaining"],
        "329 KES"
    );
}

#[tokio::test]
async fn other_side_effects_are_covered_only_by_name() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    let rename = async |key: &str| {
        agent
            .call("bank_rename", json!({ "idempotency_key": key }))
            .await
    };
    let collect = json!({ "amount": 5, "to": phone(1), "idempotency_key": "collect-1" });
    assert_eq!(
        [
            rename("rename-1").await.state(),
            agent.call("bank_collect", collect).await.state()
        ],
        ["held", "held"]
    );

    bed.grant(json!({ "tools": ["bank_rename"] })).await;
    assert_eq!(
        [
            rename("rename-2").await.state(),
            rename("rename-3").await.state()
        ],
        ["succeeded", "succeeded"]
    );
    assert_eq!(bed.bank.executions(), 2);
}

#[tokio::test]
async fn a_mandate_in_another_currency_or_revoked_covers_nothing() {
    let mut bed =
        Bed::with(|bed| (bed.setup.profile, bed.setup.daily_limit) = ("en-NG".into(), "900 NGN"))
            .await;
    bed.grant(json!({ "total": "900 NGN", "per_call": "900 NGN" }))
        .await;
    (bed.setup.profile, bed.setup.daily_limit) = ("en-KE".into(), "900 KES");
    bed.start().await;
    let revoked = bed.grant(json!({})).await;
    let path = format!("/api/mandates/{}/revoke", revoked.id());
    assert_eq!(
        bed.person("ann").post(&path, json!({})).await.state(),
        "revoked"
    );
    assert_eq!(
        (
            bed.agent("agent").pay("a", 10, 1).await.state(),
            bed.bank.executions()
        ),
        ("held", 0)
    );
}

#[tokio::test]
async fn a_mandate_that_is_wrong_is_refused_with_the_cause() {
    let bed = Bed::started().await;
    let ann = bed.person("ann");
    for (field, value, cause) in [
        ("agent", json!("ann"), "themselves"),
        (
            "agent",
            json!("https://elsewhere.example#bot"),
            "no trusted issuer",
        ),
        ("per_call", json!("5 NGN"), "one currency"),
        ("total", json!("1.000 KES"), "ambiguous"),
        ("expires", json!("soon"), "length of time"),
        ("payees", json!(["12"]), "not a valid phone"),
        ("tools", json!(["pay"]), "did you mean `bank_pay`"),
        ("payee", json!("0712000001"), "unknown field"),
    ] {
        let mut terms =
            json!({ "agent": "agent", "total": "90 KES", "per_call": "5 KES", "expires": "7d" });
        terms[field] = value;
        let reply = ann.post("/api/mandates", terms).await;
        assert!(
            reply.status.is_client_error() && reply.body.to_string().contains(cause),
            "{reply:?}"
        );
    }
    assert_eq!(ann.get("/api/mandates").await.body, json!([]));
}

#[tokio::test]
async fn a_repeated_request_does_not_grant_again_what_was_revoked() {
    let bed = Bed::started().await;
    let grant = async || {
        bed.grant(json!({ "newest_seen": uuid::Uuid::nil() }))
            .await
            .body
    };
    let id = grant().await["id"].as_str().unwrap().to_owned();
    bed.person("bob")
        .post(&format!("/api/mandates/{id}/revoke"), json!({}))
        .await;
    let again = grant().await;
    assert_eq!(
        (&again["id"], &again["state"]),
        (&json!(id), &json!("revoked"))
    );
}
