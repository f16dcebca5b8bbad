//! People are told what needs them, whatever happens to the gateway or the receiver meanwhile.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::harness::{Bed, Receiver, phone};

const KEY: &[u8] = b"a key of thirty-two bytes, exact";

pub fn webhook(receiver: &Receiver) -> String {
    format!(
        "[notify.ops]\nwebhook = \"{}\"\nsecret = \"whsec_{}\"\n",
        receiver.url,
        BASE64_STANDARD.encode(KEY)
    )
}

fn document(body: &str) -> Value {
    serde_json::from_str(body).unwrap()
}

#[tokio::test]
async fn a_hold_is_told_of_with_a_signature_until_it_is_taken_even_across_a_restart() {
    let receiver = Receiver::start().await;
    let mut bed = Bed::with(|bed| bed.setup.tables = webhook(&receiver)).await;
    let held = bed
        .agent("agent")
        .pay_noting("a", 100, 1, "rent for Flat 4")
        .await;
    receiver.at_least(1).await;
    bed.start().await;
    bed.advance(15).await;

    let received = receiver.at_least(2).await;
    let (headers, body) = &received[1];
    let [id, second, signature] = ["id", "timestamp", "signature"]
        .map(|it| headers[format!("webhook-{it}")].to_str().unwrap());
    let signature = BASE64_STANDARD
        .decode(signature.strip_prefix("v1,").unwrap())
        .unwrap();
    hmac::verify(
        &hmac::Key::new(hmac::HMAC_SHA256, KEY),
        format!("{id}.{second}.{body}").as_bytes(),
        &signature,
    )
    .unwrap();
    assert_eq!(
        (&received[0].0["webhook-id"], second),
        (
            &headers["webhook-id"],
            &*bed.clock.now().as_second().to_string()
        )
    );
    let data = json!({
        "id": held.id(),
        "agent": "agent",
        "tool": "bank_pay",
        "amount": "100 KES",
        "codes": ["APPROVAL_REQUIRED"],
        "approvals_needed": 1,
        "expires_at": "2026-06-02T09:00:00Z",
    });
    let url = format!("https://pay.example/console/payments/{}", held.id());
    assert_eq!(
        document(body),
        json!({ "type": "held", "timestamp": "2026-06-01T09:00:00Z", "url": url, "data": data })
    );
}

#[tokio::test]
async fn only_what_needs_a_person_is_told_and_a_flood_of_refusals_is_told_once() {
    let receiver = Receiver::start().await;
    let mut bed = Bed::with(|bed| {
        bed.add_status_tool();
        bed.setup.tables = webhook(&receiver);
    })
    .await;
    let agent = bed.mandated("agent").await;
    agent.pay("paid", 1, 1).await;
    agent.pay_noting("being-asked-about", 2, 2, "odd").await;
    agent
        .call("lango_preview", json!({ "tool": "bank_rename" }))
        .await;
    agent
        .call(
            "lango_preview",
            json!({ "tool": "bank_pay", "arguments": { "amount": 5000, "to": phone(3) } }),
        )
        .await;
    let lost = agent.pay_noting("lost", 3, 3, "drop").await;
    for n in 0..5 {
        assert_eq!(agent.pay(&n.to_string(), 5000, n).await.status, 402);
    }
    bed.advance(0).await;
    receiver.at_least(2).await;
    bed.stop().await;

    let mut told: Vec<Value> = receiver
        .at_least(2)
        .await
        .iter()
        .map(|(_, body)| document(body))
        .collect();
    told.sort_by_key(|it| it["type"].to_string());
    assert_eq!(
        told.iter().map(|it| &it["type"]).collect::<Vec<_>>(),
        ["cut_off", "outcome_unknown"]
    );
    assert_eq!(
        (&told[0]["data"]["budget"], &told[1]["data"]["id"]),
        (&json!("daily"), &json!(lost.id()))
    );
}

#[tokio::test]
async fn a_call_is_told_of_when_its_status_tool_is_given_up_on() {
    for note in ["pending", "odd"] {
        let receiver = Receiver::start().await;
        let bed = Bed::with(|bed| {
            bed.add_status_tool();
            bed.setup.top = "notify_pending_after = \"30d\"".to_owned();
            bed.setup.tables = webhook(&receiver);
        })
        .await;
        let sent = bed
            .mandated("agent")
            .await
            .pay_noting("a", 100, 1, note)
            .await;
        bed.advance(3 * 24 * 3600).await;
        bed.advance(1800).await;
        let told = document(&receiver.at_least(1).await[0].1);
        assert_eq!(
            (&told["type"], &told["data"]["id"]),
            (&json!("outcome_unknown"), &json!(sent.id()))
        );
        assert_eq!(bed.bank.executions(), 1);
    }
}

#[tokio::test]
async fn a_quarantine_is_told() {
    let (receiver, mut bed) = (Receiver::start().await, Bed::new());
    bed.write_script("twice.sh", "\"$LANGO\" sandbox | sed -u p");
    bed.setup.tables = format!(
        "{}[upstreams.box]\ncommand = [\"./twice.sh\"]",
        webhook(&receiver)
    );
    bed.start().await;
    let told = document(&receiver.at_least(1).await[0].1);
    assert_eq!(
        (&told["type"], &told["data"]),
        (&json!("quarantined"), &json!({ "upstream": "box" }))
    );
}

#[tokio::test]
async fn a_name_stays_text_in_slack() {
    let receiver = Receiver::start().await;
    let bed =
        Bed::with(|bed| bed.setup.tables = format!("[notify.team]\nslack = \"{}\"", receiver.url))
            .await;
    let held = bed.agent("<!channel>&*me*").pay("a", 100, 1).await;
    let message = document(&receiver.at_least(1).await[0].1);
    let (preview, block) = (
        message["text"].as_str().unwrap(),
        &message["blocks"][0]["text"],
    );
    assert!(
        preview.contains("&lt;!channel&gt;&amp;*me*")
            && message["mrkdwn"] == false
            && block["type"] == "plain_text"
    );
    assert!(
        block["text"]
            .as_str()
            .unwrap()
            .ends_with(&format!("lango holds show {}", held.id()))
    );
    let link = format!(
        "<https://pay.example/console/payments/{}|Open in the console>",
        held.id()
    );
    assert_eq!(message["blocks"][1]["text"]["text"], link);
    assert!(preview.contains("100 KES") && !message.to_string().contains("712000001"));
}

#[tokio::test]
async fn a_channel_that_is_unsigned_or_in_clear_does_not_load() {
    let mut bed = Bed::new();
    for (keys, cause) in [
        ("webhook = \"https://ops.example\"", "with its `secret`"),
        (
            "webhook = \"https://ops.example\"\nsecret = \"whsec_c2hvcnQ=\"",
            "openssl rand",
        ),
        (
            "slack = \"http://hooks.example/SECRET\"",
            "`slack` needs an https URL",
        ),
        (
            "slack = \"https://hooks.example/x\"\ncheckpoints_every = \"5s\"",
            "a minute or more",
        ),
    ] {
        bed.setup.tables = format!("[notify.ops]\n{keys}");
        bed.write_config();
        bed.lango(&["check"]).await.fails_with(cause);
    }
}

/// What the receiver got, without repeats, once that is at least `count` requests.
async fn distinct(receiver: &Receiver, count: usize) -> Vec<Value> {
    let mut told: Vec<Value> = Vec::new();
    for (_, body) in receiver.at_least(count).await {
        if !told.contains(&document(&body)) {
            told.push(document(&body));
        }
    }
    told
}

#[tokio::test]
async fn calls_pending_too_long_are_told_once_and_together_counting_from_when_they_were_sent() {
    let receiver = Receiver::start().await;
    let mut bed = Bed::started().await;
    let held = bed.agent("other").pay_noting("held", 9, 9, "pending").await;
    bed.setup.tables = webhook(&receiver);
    bed.start().await;
    let (agent, ann) = (bed.mandated("agent").await, bed.person("ann"));
    let first = agent.pay_noting("a", 1, 1, "pending").await;
    bed.advance(1).await;
    agent.pay_noting("b", 2, 2, "pending").await;
    agent.pay_noting("c", 3, 3, "pending").await;
    let ended = agent.pay_noting("d", 4, 4, "pending").await;
    ann.settle(ended.id(), "succeeded").await;
    bed.advance(3000).await;
    assert_eq!(
        bed.person("ann").approve(held.id()).await.state(),
        "pending"
    );
    bed.advance(600).await;

    let told = &distinct(&receiver, 1).await[0];
    let data = &told["data"];
    assert_eq!(
        json!([
            told["type"],
            data["id"],
            data["upstream"],
            data["pending_since"],
            data["others"]
        ]),
        json!([
            "pending_too_long",
            first.id(),
            "bank",
            "2026-06-01T09:00:00Z",
            2
        ])
    );

    bed.start().await;
    bed.advance(3000).await;
    // The receiver refused the first request, so that message came twice.
    receiver.at_least(3).await;
    bed.stop().await;
    let told = distinct(&receiver, 3).await;
    let ids: Vec<_> = told.iter().map(|told| &told["data"]["id"]).collect();
    assert_eq!(ids, [first.id(), held.id()]);
    assert_eq!(bed.bank.executions(), 5);
}

#[tokio::test]
async fn checkpoints_go_at_their_interval_to_the_channel_that_asks_and_verify_the_log() {
    let (archive, other) = (Receiver::start().await, Receiver::start().await);
    let mut bed = Bed::with(|bed| {
        bed.setup.tables = format!(
            "{}checkpoints_every = \"1h\"\n[notify.team]\nslack = \"{}\"",
            webhook(&archive),
            other.url
        );
    })
    .await;
    archive.at_least(1).await;
    bed.mandated("agent").await.pay("a", 100, 1).await;
    bed.start().await;
    bed.advance(3599).await;
    assert_eq!(distinct(&archive, 2).await.len(), 1);
    bed.advance(1).await;
    let told = distinct(&archive, 3).await;
    bed.stop().await;

    assert_eq!((told.len(), &told[1]["type"]), (2, &json!("checkpoint")));
    assert!(told[0]["data"]["seq"].as_i64() < told[1]["data"]["seq"].as_i64());
    assert!(other.at_least(0).await.is_empty());
    let mut checkpoint = told[1]["data"].clone();
    let verify = ["audit", "verify", "--checkpoint", "kept.json"];
    bed.write("kept.json", checkpoint.to_string());
    bed.lango(&verify).await.ok();
    checkpoint["seq"] = 1.into();
    bed.write("kept.json", checkpoint.to_string());
    bed.lango(&verify).await.fails_with("not signed");
}
