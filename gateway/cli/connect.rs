//! `lango connect`: forwards a host's stdio messages to a gateway over HTTP, without retries.
//!
//! Messages are forwarded byte for byte. Re-serialising them would hide input that the gateway must
//! refuse, such as a duplicate JSON key.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::StreamExt;
use http::header;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use url::Url;

use super::admin::token_from_environment;
use super::output::say;
use crate::base::outbound;
use crate::model::scope;

const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const REOPEN_AFTER: std::time::Duration = std::time::Duration::from_secs(5);

struct Bridge {
    client: reqwest::Client,
    endpoint: Url,
    token: SecretString,
    /// The revision that an older host agreed on with `initialize`.
    negotiated: Mutex<Option<String>>,
    /// The input schemas last listed, which say what to mirror into headers.
    schemas: Mutex<HashMap<String, Value>>,
    /// Requests in progress, by id.
    cancellers: Mutex<HashMap<String, CancellationToken>>,
}

pub async fn run(endpoint: Url) -> anyhow::Result<()> {
    ensure!(
        outbound::is_trustworthy(&endpoint),
        "the URL needs https (http on loopback only): it is sent your token"
    );
    let bridge = Arc::new(Bridge {
        client: outbound::client_for(&endpoint).build()?,
        token: token_from_environment().with_context(|| {
            let mint = format!(
                "lango token --subject NAME --scope \"{}\"",
                scope::AGENT.join(" ")
            );
            format!(
                "LANGO_TOKEN is not set. With the embedded issuer:\n  export LANGO_TOKEN=$({mint})"
            )
        })?,
        endpoint,
        negotiated: Mutex::default(),
        schemas: Mutex::default(),
        cancellers: Mutex::default(),
    });
    let requests = TaskTracker::new();
    let mut lines = BufReader::new(tokio::io::stdin()).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        if line.trim_ascii().is_empty() {
            continue;
        }
        let message: Value = serde_json::from_slice(&line).unwrap_or_default();
        match message["method"].as_str().unwrap_or_default() {
            // Over HTTP, a request is cancelled by closing its connection.
            "notifications/cancelled" => {
                let canceller = bridge
                    .cancellers
                    .lock()
                    .remove(&message["params"]["requestId"].to_string());
                if let Some(canceller) = canceller {
                    canceller.cancel();
                }
            }
            "notifications/initialized" => {
                drop(tokio::spawn(bridge.clone().follow_notifications()))
            }
            "subscriptions/listen" => drop(tokio::spawn(bridge.clone().forward(message, line))),
            _ => drop(requests.spawn(bridge.clone().forward(message, line))),
        }
    }
    requests.close();
    requests.wait().await;
    Ok(())
}

impl Bridge {
    fn forward(self: Arc<Self>, message: Value, line: Vec<u8>) -> impl Future<Output = ()> {
        let id = message["id"].clone();
        let cancelled = CancellationToken::new();
        self.cancellers
            .lock()
            .insert(id.to_string(), cancelled.clone());
        async move {
            let posted = cancelled
                .run_until_cancelled(self.post(&message, line))
                .await;
            self.cancellers.lock().remove(&id.to_string());
            match posted {
                Some(Err(error)) if id.is_null() => eprintln!("error: {error}"),
                // A write error means that the host has exited, so it is ignored.
                Some(Err(error)) => {
                    _ = say(
                        json!({ "jsonrpc": "2.0", "id": id, "error": { "code": -32603, "message": error.to_string() } }),
                    )
                }
                Some(Ok(())) | None => {}
            }
        }
    }

    async fn post(&self, message: &Value, line: Vec<u8>) -> anyhow::Result<()> {
        let mut request = self
            .client
            .post(self.endpoint.clone())
            .header(header::CONTENT_TYPE, "application/json");
        for (name, value) in self.mirrored_headers(message) {
            request = request.header(name, header_text(&value));
        }
        let unanswered = "The gateway may have acted on it. If it was a payment, repeat it with the same idempotency_key.";
        match self.relay(request.body(line)).await {
            Ok(is_answered) if is_answered || message["id"].is_null() => Ok(()),
            Ok(_) => bail!("The gateway's reply ended early. {unanswered}"),
            Err(error) => match error.downcast_ref::<reqwest::Error>() {
                Some(error) if error.is_connect() => {
                    bail!(
                        "The gateway cannot be reached: {}.",
                        outbound::root_cause(error)
                    )
                }
                Some(error) => bail!(
                    "The connection was lost: {}. {unanswered}",
                    outbound::root_cause(error)
                ),
                None => bail!("{error} {unanswered}"),
            },
        }
    }

    /// Prints every message of the reply, and returns whether one was a JSON-RPC response.
    async fn relay(&self, request: reqwest::RequestBuilder) -> anyhow::Result<bool> {
        let request = request.bearer_auth(self.token.expose_secret());
        let response = request
            .header(header::ACCEPT, "application/json, text/event-stream")
            .send()
            .await?;
        let status = response.status();
        let content_type = response
            .headers()
            .get(header::CONTENT_TYPE)
            .and_then(|value| value.to_str().ok());
        if content_type.is_some_and(|value| value.starts_with("text/event-stream")) {
            let mut events = sse_stream::SseStream::from_bytes_stream(response.bytes_stream());
            let mut is_answered = false;
            while let Some(event) = events.next().await {
                if let Some(message) = event?
                    .data
                    .and_then(|data| serde_json::from_str(&data).ok())
                {
                    is_answered |= self.deliver(&message)?;
                }
            }
            return Ok(is_answered);
        }
        // A 402 or a 403 carries a JSON-RPC error, which is all that a stdio host can be given.
        let body: Value = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
        if body.get("jsonrpc").is_some() && (status.is_success() || !body["id"].is_null()) {
            return self.deliver(&body);
        }
        let cause = body["error_description"]
            .as_str()
            .or(body["error"]["message"].as_str())
            .unwrap_or_default();
        ensure!(
            status.is_success(),
            "The gateway answered {status}: {cause}"
        );
        Ok(false)
    }

    fn deliver(&self, message: &Value) -> anyhow::Result<bool> {
        let result = &message["result"];
        if let Some(version) = result["protocolVersion"].as_str() {
            *self.negotiated.lock() = Some(version.to_owned());
        }
        for tool in result["tools"].as_array().into_iter().flatten() {
            self.schemas.lock().insert(
                tool["name"].as_str().unwrap_or_default().to_owned(),
                tool["inputSchema"].clone(),
            );
        }
        say(message)?;
        Ok(message.get("method").is_none())
    }

    /// Relays the GET stream on which older protocol revisions deliver list-changed notifications.
    async fn follow_notifications(self: Arc<Self>) {
        loop {
            // Reconnect after any error, since the gateway may be restarting.
            let _ = self.relay(self.client.get(self.endpoint.clone())).await;
            tokio::time::sleep(REOPEN_AFTER).await;
        }
    }

    /// The headers in which Streamable HTTP mirrors parts of the body, for proxies that route on
    /// them.
    fn mirrored_headers(&self, message: &Value) -> Vec<(String, String)> {
        let params = &message["params"];
        let Some(version) = params["_meta"][VERSION_KEY].as_str() else {
            let negotiated = self
                .negotiated
                .lock()
                .clone()
                .filter(|_| message["method"] != "initialize");
            return negotiated
                .map(|version| ("mcp-protocol-version".to_owned(), version))
                .into_iter()
                .collect();
        };
        let name = ["name", "uri", "taskId"]
            .into_iter()
            .find_map(|key| params[key].as_str());
        let standard = [
            ("mcp-protocol-version", Some(version)),
            ("mcp-method", message["method"].as_str()),
            ("mcp-name", name),
        ];
        let mut headers = standard
            .into_iter()
            .filter_map(|(header, value)| Some((header.to_owned(), value?.to_owned())))
            .collect();
        if let Some(schema) = self
            .schemas
            .lock()
            .get(name.unwrap_or_default())
            .filter(|_| message["method"] == "tools/call")
        {
            mirror_arguments(schema, &params["arguments"], &mut headers);
        }
        headers
    }
}

fn mirror_arguments(schema: &Value, value: &Value, headers: &mut Vec<(String, String)>) {
    if let Some(name) = schema["x-mcp-header"].as_str().filter(|_| !value.is_null()) {
        headers.push((
            format!("mcp-param-{name}"),
            value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned),
        ));
    }
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        mirror_arguments(property, &value[name], headers);
    }
}

fn header_text(value: &str) -> String {
    let is_plain = value.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && value.trim() == value
        && !value.starts_with("=?");
    if is_plain {
        value.to_owned()
    } else {
        format!("=?base64?{}?=", BASE64_STANDARD.encode(value))
    }
}
