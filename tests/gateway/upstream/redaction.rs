//! An upstream's credentials leave by no route, and taking them out alters no reference.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::harness::{Bed, phone, structured};

const KEY: &str = "KEY+MARKER/1";

async fn with_key(change: impl FnOnce(&mut Bed)) -> Bed {
    Bed::with(|bed| {
        bed.setup.bank += &format!("\nheaders = {{ X-Api-Key = \"{KEY}\" }}");
        change(bed);
    })
    .await
}

#[track_caller]
fn assert_redacted(shown: &Value) {
    let text = shown.to_string();
    assert!(
        text.contains("[secret]") && !text.contains("MARKER"),
        "{text}"
    );
}

#[tokio::test]
async fn a_credential_is_in_no_list_prompt_resource_or_key() {
    let said = format!("Signed in with {KEY}");
    let bed = with_key(|bed| {
        bed.bank.books().tools[0]["description"] = said.as_str().into();
        bed.bank.books().tools[1]["inputSchema"]["properties"]["note"]["default"] = KEY.into();
        bed.bank.script(
            "prompts/list",
            json!({ "prompts": [{ "name": "p", "description": said }] }),
        );
        let uri = "https://bank.example/?key=KEY%2BMARKER%2F1";
        bed.bank.script(
            "resources/list",
            json!({ "resources": [{ "uri": uri, "name": "r" }] }),
        );
        let templates = json!([{ "uriTemplate": "bank://{id}", "name": "t", "description": said }]);
        bed.bank.script(
            "resources/templates/list",
            json!({ "resourceTemplates": templates }),
        );
    })
    .await;
    let message = json!({ "role": "user", "content": { "type": "text", "text": said } });
    bed.bank
        .script("prompts/get", json!({ "messages": [message] }));
    let contents = json!([{ "uri": "bank://1", "text": said }, { "uri": "bank://1", "blob": BASE64_STANDARD.encode(&said) }]);
    bed.bank
        .script("resources/read", json!({ "contents": contents }));
    let agent = bed.mandated("agent").await;
    for method in [
        "tools/list",
        "prompts/list",
        "resources/list",
        "resources/templates/list",
    ] {
        assert_redacted(agent.rpc(method, json!({})).await.result());
    }
    assert_redacted(
        agent
            .rpc("prompts/get", json!({ "name": "bank_p" }))
            .await
            .result(),
    );
    let read = agent
        .rpc("resources/read", json!({ "uri": "bank://1" }))
        .await;
    assert_redacted(read.result());
    assert_eq!(
        read.result()["contents"][1]["blob"],
        BASE64_STANDARD.encode("Signed in with [secret]")
    );

    bed.bank.script(
        "pay",
        json!({ "structuredContent": { "status": "paid", "balances": { KEY: 5 } } }),
    );
    let paid = agent.pay("a", 10, 1).await;
    assert_redacted(paid.result());
    assert_eq!(
        (paid.state(), bed.bank.calls_of("pay").len()),
        ("succeeded", 1)
    );
}

#[tokio::test]
async fn a_definition_that_was_pinned_with_a_secret_in_it_is_unchanged_and_in_no_diff() {
    let mut bed = Bed::with(|bed| bed.bank.books().tools[0]["description"] = KEY.into()).await;
    bed.setup.bank += &format!("\nheaders = {{ X-Api-Key = \"{KEY}\" }}");
    bed.start().await;
    assert_eq!(
        (bed.agent("agent").read().await.state(), bed.bank.reads()),
        ("succeeded", 1)
    );

    bed.bank.books().tools[0]["description"] = "Gives the balance.".into();
    bed.start().await;
    assert_redacted(&bed.person("ann").get("/api/upstreams").await.body);
    bed.lango_as(&bed.person("ann"), &["upstreams", "accept"])
        .await
        .ok();
    assert_eq!(
        (bed.agent("agent").read().await.state(), bed.bank.reads()),
        ("succeeded", 2)
    );
}

#[tokio::test]
async fn progress_holds_neither_a_credential_nor_a_secret_argument() {
    let bed = with_key(|bed| {
        bed.bank.books().progress_message = Some(format!("Using {KEY} and PIN-MARKER"))
    })
    .await;
    let agent = bed.mandated("agent").await;
    let arguments = json!({ "amount": 10, "to": phone(1), "note": "progress", "pin": "PIN-MARKER", "idempotency_key": "test-key-a" });
    let params =
        json!({ "name": "bank_pay", "arguments": arguments, "_meta": { "progressToken": 1 } });
    let request = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
    let post = agent
        .http
        .post(format!("{}/mcp", agent.base))
        .bearer_auth(&agent.token)
        .json(&request);
    let post = post
        .header("accept", "application/json, text/event-stream")
        .header("mcp-protocol-version", "2025-11-25");
    let events = post.send().await.unwrap().text().await.unwrap();
    assert!(
        events.contains("Using [secret] and [secret]") && !events.contains("MARKER"),
        "{events}"
    );
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_reference_that_holds_a_secret_still_finds_its_payment() {
    for (reference, shown) in [
        ("AG-20261234".to_owned(), "AG-20261234"),
        (format!("{KEY}-77"), "[secret]-77"),
    ] {
        let bed = with_key(|bed| bed.add_status_tool()).await;
        bed.bank.script(
            "pay",
            structured(json!({ "status": "accepted", "reference": reference })),
        );
        bed.bank.script(
            "status",
            structured(json!({ "status": "paid", "reference": reference })),
        );
        let arguments = json!({ "amount": 10, "to": phone(1), "pin": "1234" });
        let sent = bed.mandated("agent").await.pay_with("a", arguments).await;
        bed.advance(5).await;
        bed.until_state(sent.id(), "succeeded").await;

        assert_eq!(
            bed.bank.calls_of("status"),
            [json!({ "reference": reference })]
        );
        let payment = bed.payment(sent.id()).await;
        assert_eq!(
            (&payment["reference"], bed.bank.calls_of("pay").len()),
            (&json!(shown), 1)
        );
        assert!(!format!("{sent:?}{payment}{:?}", bed.audit().await).contains("MARKER"));
    }
}

#[tokio::test]
async fn a_secret_that_is_also_an_ordinary_word_stops_no_handshake_and_says_what_it_withholds() {
    let headers = "\nheaders = { X-Key-Version = \"2025-11-25\", X-Key-Role = \"refund_all\" }";
    let bed = Bed::with(|bed| bed.setup.bank += headers).await;
    assert_eq!(
        (
            bed.mandated("agent").await.pay("a", 10, 1).await.state(),
            bed.bank.executions()
        ),
        ("succeeded", 1)
    );
    let report = bed
        .person("ann")
        .get("/api/upstreams")
        .await
        .body
        .to_string();
    assert!(
        report.contains("if it is no secret, write that value in lango.toml"),
        "{report}"
    );
}
