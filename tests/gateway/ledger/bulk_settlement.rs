//! Settling many calls together, in the API, on the command line and in the console.

use serde_json::json;

use crate::harness::{Bed, Client};

/// The ids of `count` payments of 1 KES whose outcome is unknown.
async fn unknown(agent: &Client, count: usize) -> Vec<String> {
    let mut ids = Vec::new();
    for n in 0..count {
        let sent = agent.pay_noting(&n.to_string(), 1, n, "odd").await;
        assert_eq!(sent.state(), "unknown");
        ids.push(sent.id().to_owned());
    }
    ids
}

#[tokio::test]
async fn open_calls_are_settled_together_and_those_that_ended_are_named_and_left() {
    let bed = Bed::with(|bed| {
        bed.edit_profile(&[(
            "\"max_payments_per_minute\": 60",
            "\"max_payments_per_minute\": 600",
        )]);
    })
    .await;
    let (agent, ann) = (bed.mandated("agent").await, bed.person("ann"));
    let ids = unknown(&agent, 70).await;
    bed.person("bob").settle(&ids[3], "succeeded").await;

    let mut command = vec![
        "payments",
        "settle",
        "--as",
        "failed",
        "--note",
        "Never sent",
    ];
    command.extend(ids[1..].iter().map(String::as_str));
    let ran = bed.lango_as(&ann, &command).await;
    assert!(
        ran.stdout.contains("Settled: 68.") && ran.stdout.contains(&ids[3]),
        "{ran:?}"
    );
    ran.fails_with("1 could not be settled");
    assert_eq!(bed.state_of(&ids[0]).await, "unknown");
    assert_eq!(bed.state_of(&ids[3]).await, "succeeded");
    assert_eq!(bed.spent("daily").await, "2 KES");
    assert_eq!(bed.events("settled").await.len(), 69);
    assert_eq!(bed.bank.executions(), 70);
}

#[tokio::test]
async fn settling_together_takes_proof_and_someone_other_than_the_requester() {
    let bed = Bed::started().await;
    let ids = unknown(&bed.mandated("agent").await, 2).await;
    let body = json!({ "ids": ids, "settlement": { "as": "failed", "note": "Never sent" } });
    let own = bed
        .person("agent")
        .post("/api/payments/settle", body.clone())
        .await;
    assert_eq!(own.codes(), ["SELF_APPROVAL"]);
    let ann = bed.person("ann");
    bed.advance(3600).await;
    let stale = ann.post("/api/payments/settle", body).await;
    assert_eq!(stale.codes(), ["PROOF_REQUIRED"]);
    assert_eq!(bed.spent("daily").await, "2 KES");
}

#[tokio::test]
async fn the_console_settles_the_chosen_calls_with_one_code() {
    let bed = Bed::started().await;
    let ids = unknown(&bed.mandated("agent").await, 3).await;
    let mut ann = bed.first_person("ann").await;
    let seed = ann.set_authenticator(&bed).await;
    bed.advance(3600).await;
    let address = "/console/reconciliation/settle?state=unknown";
    ann.open("/console/reconciliation").await.says(address);
    ann.open(address).await.says("All 3 on this page");

    let mut form = vec![
        ("action", "settle"),
        ("as", "failed"),
        ("note", "Never sent"),
    ];
    form.extend([("id", ids[0].as_str()), ("id", ids[2].as_str())]);
    let refused = ann.submit(&form).await;
    assert!(refused.status.is_client_error());
    refused.says(&format!("value=\"{}\" checked", ids[2]));
    let code = bed.code(&seed);
    form.push(("totp", &code));
    let page = ann.submit(&form).await;
    page.says("Settled: 2.")
        .says("All 1 on this page")
        .says(&ids[1]);
}
