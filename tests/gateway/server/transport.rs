//! The headers of `/mcp`: the forms of reply that a client accepts, and those that repeat its body.

use serde_json::{Value, json};

use crate::harness::{Bed, Client, Reply, phone};

/// An empty `accept` stands for none, since reqwest would add its own.
async fn accepting(agent: &Client, accept: &str, message: &Value) -> Reply {
    let request = agent.http.post(format!("{}/mcp", agent.base));
    (agent.send(request.header("accept", accept).json(message))).await
}

fn message(method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": 7, "method": method, "params": params })
}

fn payment(n: usize, note: &str) -> Value {
    let arguments = json!({ "amount": 10, "to": phone(n), "note": note, "idempotency_key": format!("test-key-{n}") });
    let meta = json!({ "progressToken": "p" });
    let params = json!({ "name": "bank_pay", "arguments": arguments, "_meta": meta });
    message("tools/call", params)
}

#[tokio::test]
async fn a_client_that_does_not_name_a_stream_gets_json_even_when_there_is_progress() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    let accepts = [
        "",
        "*/*",
        "application/json",
        "Application/JSON; charset=utf-8",
        "application/*, text/event-stream;q=0.0",
        "text/html, */*;q=0.8",
    ];
    for (n, accept) in accepts.into_iter().enumerate() {
        let listed = accepting(&agent, accept, &message("tools/list", json!({}))).await;
        assert!(listed.result()["tools"].is_array(), "{accept}: {listed:?}");
        let paid = accepting(&agent, accept, &payment(n, "progress")).await;
        assert_eq!(paid.state(), "succeeded", "{accept}");
    }
    assert_eq!(bed.bank.executions(), accepts.len());
}

#[tokio::test]
async fn a_client_that_accepts_only_a_stream_gets_one_and_one_that_accepts_neither_pays_nothing() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    for message in [message("tools/list", json!({})), payment(1, "ordinary")] {
        let reply = accepting(&agent, "text/event-stream", &message).await;
        assert_eq!(reply.headers["content-type"], "text/event-stream");
        let data = reply.body.as_str().unwrap().strip_prefix("data: ").unwrap();
        assert!(serde_json::from_str::<Value>(data).unwrap()["result"].is_object());
    }
    let refused = accepting(&agent, "text/html", &payment(2, "ordinary")).await;
    assert_eq!((refused.status.as_u16(), bed.bank.executions()), (406, 1));
}

#[tokio::test]
async fn headers_that_repeat_a_call_must_agree_with_it_and_are_written_afresh_for_the_upstream() {
    let bed = Bed::with(|bed| {
        let mut books = bed.bank.books();
        books.is_modern = true;
        let pay = books.tools.iter_mut().find(|tool| tool["name"] == "pay");
        let properties = &mut pay.unwrap()["inputSchema"]["properties"];
        properties["to"]["x-mcp-header"] = "To".into();
        properties["note"]["x-mcp-header"] = "Note".into();
    })
    .await;
    let agent = bed.mandated("agent").await;
    let arguments =
        json!({ "amount": 10, "to": "0712000001", "note": "Ré", "idempotency_key": "test-key-a" });
    let call = async |headers: &[(&'static str, &str)]| {
        let with =
            |client: Client, (name, value): &(&'static str, &str)| client.with_header(name, value);
        let params = json!({ "name": "bank_pay", "arguments": arguments });
        let client = headers.iter().fold(agent.clone(), with);
        client.modern("tools/call", params).await
    };
    let (to, note) = (
        ("mcp-param-to", "0712000001"),
        ("mcp-param-note", "=?base64?UsOp?="),
    );
    for headers in [
        &[note][..],
        &[note, ("mcp-param-to", "0712000002")],
        &[note, to, ("mcp-param-to", "0712000002")],
        &[note, to, ("mcp-name", "bank_balance")],
        &[note, to, ("mcp-protocol-version", "2025-11-25")],
    ] {
        let refused = call(headers).await;
        let error = &refused.body["error"];
        assert_eq!(
            json!([refused.status.as_u16(), error["code"]]),
            json!([400, -32020]),
            "{headers:?}"
        );
    }
    assert_eq!(bed.bank.executions(), 0);

    assert_eq!(call(&[note, to]).await.state(), "succeeded");
    let books = bed.bank.books();
    let sent = (books.headers.iter()).find(|headers| headers.contains_key("mcp-param-to"));
    let sent = ["mcp-method", "mcp-name", "mcp-param-to", "mcp-param-note"]
        .map(|name| sent.unwrap()[name].to_str().unwrap());
    assert_eq!(sent, ["tools/call", "pay", &phone(1), note.1]);
}
