//! Working the queue: several calls with one proof, filters, and the next call.

use serde_json::json;

use super::{lead, with_teams};
use crate::harness::{Bed, Shown, phone};

#[tokio::test]
async fn one_code_approves_forty_calls_and_a_refusal_of_some_stops_no_other() {
    let bed = with_teams().await;
    let mut ann = bed.first_person("ann").await;
    let seed = ann.set_authenticator(&bed).await;
    bed.advance(3600).await;
    let mut calls = Vec::new();
    for number in 0..40 {
        let held = bed
            .agent("hr-bot")
            .pay(&number.to_string(), 10, number)
            .await;
        calls.push(json!({ "id": held.id() }));
    }
    let others = bed.agent("ads-bot").pay("a", 10, 50).await;
    let changed = bed.agent("hr-bot").pay("changed", 10, 51).await;
    calls.extend([
        json!({ "id": others.id() }),
        json!({ "id": changed.id(), "digest": "other" }),
    ]);

    let ann = ann.client(&bed);
    let unproven = ann
        .post("/api/holds/approve", json!({ "calls": calls }))
        .await;
    assert_eq!(
        (unproven.codes(), bed.bank.executions()),
        (vec!["PROOF_REQUIRED"], 0)
    );
    let selection = json!({ "calls": calls, "proof": { "totp": bed.code(&seed) } });
    let done = ann.post("/api/holds/approve", selection.clone()).await.body;
    let approved = done["approved"].as_array().unwrap();
    assert!(
        approved.len() == 40 && approved.iter().all(|call| call["state"] == "succeeded"),
        "{done}"
    );
    let refused = [0, 1].map(|index| &done["refused"][index]["reason"]["code"]);
    assert_eq!(refused, ["NOT_AN_APPROVER", "CALL_CHANGED"]);
    assert_eq!(ann.post("/api/holds/approve", selection).await.status, 409);
    assert_eq!(bed.bank.executions(), 40);
}

#[tokio::test]
async fn the_command_approves_several_and_succeeds_only_if_all_were_paid() {
    let bed = with_teams().await;
    let (agent, ann) = (bed.agent("hr-bot"), lead(&bed, "ann"));
    let mut ids = Vec::new();
    for (number, note) in ["ordinary", "ordinary", "2", "drop", "ordinary"]
        .into_iter()
        .enumerate()
    {
        let held = agent
            .pay_noting(&number.to_string(), 10, number, note)
            .await;
        ids.push(held.id().to_owned());
    }
    let listed = bed
        .lango_as(&ann, &["holds", "list", "--team", "hr", "--json"])
        .await
        .json();
    assert_eq!([&listed[0]["id"], &listed[4]["id"]], [&ids[0], &ids[4]]);

    let approve =
        async |one: &str, other: &str| bed.lango_as(&ann, &["holds", "approve", one, other]).await;
    assert_eq!(
        approve(&ids[0], &ids[1])
            .await
            .ok()
            .matches("succeeded")
            .count(),
        2
    );
    assert_eq!(approve(&ids[2], &ids[3]).await.status, Some(4));
    // The same payment as one that was sent has a warning, which a selection would not show.
    let twin = agent.pay("twin", 10, 0).await;
    approve(&ids[4], twin.id())
        .await
        .fails_with("approved by itself");
    assert_eq!(bed.bank.executions(), 4);
}

fn hidden_fields(page: &Shown) -> Vec<(String, String)> {
    let pattern = regex::Regex::new(r#"type="hidden" name="(id|digest)" value="([^"]*)""#).unwrap();
    let fields = pattern.captures_iter(&page.html);
    fields
        .map(|found| (found[1].to_owned(), found[2].to_owned()))
        .collect()
}

#[tokio::test]
async fn a_selection_in_the_console_takes_its_checklist_and_acts_once_when_sent_twice() {
    let bed = with_teams().await;
    let mut ann = bed.first_person("ann").await;
    let agent = bed.agent("hr-bot");
    let (small, large) = (
        agent.pay("a", 250, 1).await,
        agent.pay("b", 100_000, 2).await,
    );
    ann.open("/console/approvals").await;
    ann.submit(&[("action", "select")])
        .await
        .says("Select 1 to 50 calls");
    let review = ann
        .submit(&[("action", "select"), ("id", small.id()), ("id", large.id())])
        .await;
    let hidden = hidden_fields(review.says("Approve 2 calls: 100,250 KES going out"));
    let mut fields: Vec<(&str, &str)> = hidden
        .iter()
        .map(|(name, value)| (&**name, &**value))
        .collect();
    fields.push(("action", "approve"));
    ann.submit(&fields).await.says("Confirm each point");
    assert_eq!(bed.bank.executions(), 0);

    fields.extend(["0", "1", "2", "3", "4"].map(|point| ("point", point)));
    for page in ann.double_tap(&fields).await {
        page.says("You approved 2 of 2 calls");
    }
    assert_eq!(bed.bank.executions(), 1);
    ann.open("/console/approvals")
        .await
        .says("Nothing is waiting for you.");
    ann.open("/console/approvals?show=all")
        .await
        .says("You have approved this.");
}

#[tokio::test]
async fn the_queue_is_oldest_first_with_notes_and_filters_and_leads_from_call_to_call() {
    let bed = Bed::started().await;
    let mut ann = bed.first_person("ann").await;
    let mut auditor = bed
        .enrolled(&ann.client(&bed), "aud", "compliance:read")
        .await;
    let mut ids = Vec::new();
    for (number, (agent, note)) in [("rent", "Flat 4"), ("ann", "Her own"), ("seed", "Maize")]
        .into_iter()
        .enumerate()
    {
        let held = bed.agent(agent).pay_noting("a", 10, number, note).await;
        ids.push(held.id().to_owned());
    }
    let shown = |page: &Shown| {
        let mut places: Vec<_> = (0..3)
            .filter_map(|index| Some((page.html.find(&ids[index])?, index)))
            .collect();
        places.sort_unstable();
        places
            .into_iter()
            .map(|(_, index)| index)
            .collect::<Vec<_>>()
    };
    ann.open("/console/approvals").await.says("Flat 4");
    for (query, expected) in [
        ("", &[0, 2][..]),
        ("show=all", &[0, 1, 2]),
        ("search=MAIZE", &[2]),
        ("search=0712+000000", &[0]),
        ("agent=Rent", &[0]),
        ("team=hr", &[]),
    ] {
        assert_eq!(
            shown(ann.open(&format!("/console/approvals?{query}")).await),
            expected,
            "{query}"
        );
    }
    for words in ["maize", &phone(0)[1..]] {
        assert!(
            shown(
                auditor
                    .open(&format!("/console/approvals?search={words}"))
                    .await
            )
            .is_empty()
        );
    }
    for (from, to) in [(0, 2), (2, 0)] {
        let page = ann
            .open(&format!("/console/approvals/next?after={}", ids[from]))
            .await;
        assert_eq!(page.at, format!("/console/payments/{}", ids[to]));
    }
}

#[tokio::test]
async fn one_signature_of_a_passkey_approves_exactly_the_calls_that_it_covers() {
    let bed = with_teams().await;
    let mut ann = bed.first_person("ann").await;
    let mut passkey = ann.set_passkey().await;
    for number in 0..3 {
        bed.agent("hr-bot")
            .pay(&number.to_string(), 10, number)
            .await;
    }
    let held = ann.client(&bed).get("/api/holds").await.body;
    let digests = [0, 1].map(|index| held[index]["digest"].as_str().unwrap());
    let proof = json!({ "passkey": ann.assertion(&mut passkey, &digests).await });
    let calls = [0, 1, 2].map(|index| json!({ "id": held[index]["id"] }));
    let selection = json!({ "calls": calls, "proof": proof });
    let done = ann
        .client(&bed)
        .post("/api/holds/approve", selection)
        .await
        .body;
    assert_eq!(done["refused"][0]["id"], held[2]["id"]);
    assert_eq!(bed.bank.executions(), 2);
    bed.lango(&["audit", "verify"]).await.ok();
}
