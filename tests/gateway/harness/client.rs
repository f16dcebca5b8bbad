//! A bare HTTP client of `/mcp` and `/api`, which shows exactly what is on the wire.

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Client {
    pub http: reqwest::Client,
    pub base: String,
    pub token: String,
    pub headers: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Value,
}

pub fn http_client() -> reqwest::Client {
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .unwrap()
}

/// A valid Kenyan phone that differs for each `n`.
pub fn phone(n: usize) -> String {
    format!("+254712{n:06}")
}

impl Client {
    pub fn with_header(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.push((name, value.to_owned()));
        client
    }

    pub async fn send(&self, mut request: reqwest::RequestBuilder) -> Reply {
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        if !self.token.is_empty() {
            request = request.bearer_auth(&self.token);
        }
        let response = request.send().await.unwrap();
        let (status, headers, text) = (
            response.status(),
            response.headers().clone(),
            response.text().await.unwrap(),
        );
        Reply {
            status,
            headers,
            body: serde_json::from_str(&text).unwrap_or(Value::String(text)),
        }
    }

    pub fn mcp(&self, body: impl Into<reqwest::Body>) -> reqwest::RequestBuilder {
        let request = self
            .http
            .post(format!("{}/mcp", self.base))
            .header("content-type", "application/json");
        request
            .header("accept", "application/json, text/event-stream")
            .body(body)
    }

    pub async fn raw(&self, body: impl Into<reqwest::Body>) -> Reply {
        self.send(self.mcp(body)).await
    }

    pub async fn rpc(&self, method: &str, params: Value) -> Reply {
        self.raw(
            json!({ "jsonrpc": "2.0", "id": 7, "method": method, "params": params }).to_string(),
        )
        .await
    }

    /// A request of the stateless 2026-07-28 protocol.
    pub async fn modern(&self, method: &str, params: Value) -> Reply {
        self.send(self.modern_request(method, params)).await
    }

    pub fn modern_request(&self, method: &str, mut params: Value) -> reqwest::RequestBuilder {
        params["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
        let capabilities = &mut params["_meta"]["io.modelcontextprotocol/clientCapabilities"];
        if capabilities.is_null() {
            *capabilities = json!({});
        }
        let body =
            json!({ "jsonrpc": "2.0", "id": 7, "method": method, "params": params }).to_string();
        let request = self
            .mcp(body)
            .header("mcp-protocol-version", "2026-07-28")
            .header("mcp-method", method);
        match ["name", "uri", "taskId"]
            .iter()
            .find_map(|key| params[key].as_str())
        {
            Some(name) => request.header("mcp-name", name),
            None => request,
        }
    }

    /// The messages of a reply that is an event stream, as they come.
    pub async fn events(&self, request: reqwest::RequestBuilder) -> BoxStream<'static, Value> {
        let bytes = request
            .bearer_auth(&self.token)
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap()
            .bytes_stream();
        let message = async |event: Result<sse_stream::Sse, _>| {
            serde_json::from_str(&event.unwrap().data?).ok()
        };
        sse_stream::SseStream::from_bytes_stream(bytes)
            .filter_map(message)
            .boxed()
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Reply {
        self.rpc(
            "tools/call",
            json!({ "name": tool, "arguments": arguments }),
        )
        .await
    }

    pub async fn tools(&self) -> Vec<Value> {
        self.rpc("tools/list", json!({})).await.body["result"]["tools"]
            .as_array()
            .unwrap()
            .clone()
    }

    pub async fn tool_names(&self) -> Vec<String> {
        self.tools()
            .await
            .iter()
            .map(|tool| tool["name"].as_str().unwrap().to_owned())
            .collect()
    }

    pub async fn read(&self) -> Reply {
        self.call("bank_balance", json!({})).await
    }

    /// Pays `amount` KES to `phone(payee)`, under a key made of `key`.
    pub async fn pay(&self, key: &str, amount: u64, payee: usize) -> Reply {
        self.pay_noting(key, amount, payee, "ordinary").await
    }

    pub async fn pay_noting(&self, key: &str, amount: u64, payee: usize, note: &str) -> Reply {
        self.pay_with(
            key,
            json!({ "amount": amount, "to": phone(payee), "note": note }),
        )
        .await
    }

    pub async fn pay_with(&self, key: &str, mut arguments: Value) -> Reply {
        arguments["idempotency_key"] = format!("test-key-{key}").into();
        self.call("bank_pay", arguments).await
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send(self.http.get(format!("{}{path}", self.base)))
            .await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.send(self.http.post(format!("{}{path}", self.base)).json(&body))
            .await
    }

    pub async fn approve(&self, id: &str) -> Reply {
        self.post(&format!("/api/holds/{id}/approve"), json!({}))
            .await
    }

    pub async fn deny(&self, id: &str) -> Reply {
        self.post(
            &format!("/api/holds/{id}/deny"),
            json!({ "note": "Not ours." }),
        )
        .await
    }

    pub async fn settle(&self, id: &str, ended: &str) -> Reply {
        self.post(
            &format!("/api/payments/{id}/settle"),
            json!({ "as": ended, "note": "Seen on the statement." }),
        )
        .await
    }
}

impl Reply {
    pub fn result(&self) -> &Value {
        &self.body["result"]
    }

    pub fn decision(&self) -> &Value {
        &self.result()["_meta"]["lango/decision"]
    }

    /// A field of the decision, or of the admin API's document.
    #[track_caller]
    fn field(&self, name: &str) -> &str {
        let value = self.decision()[name].as_str().or(self.body[name].as_str());
        value.unwrap_or_else(|| panic!("no {name} in {self:#?}"))
    }

    #[track_caller]
    pub fn id(&self) -> &str {
        self.field("id")
    }

    #[track_caller]
    pub fn state(&self) -> &str {
        self.field("state")
    }

    /// The reasons' codes, wherever this kind of reply keeps them.
    pub fn codes(&self) -> Vec<&str> {
        let reasons = self.decision()["reasons"]
            .as_array()
            .or(self.body["reasons"].as_array());
        let error = self.body["error"]
            .as_str()
            .or(self.body["error"]["data"]["code"].as_str());
        reasons
            .into_iter()
            .flatten()
            .filter_map(|reason| reason["code"].as_str())
            .chain(error)
            .collect()
    }

    pub fn text(&self) -> &str {
        self.result()["content"][0]["text"]
            .as_str()
            .or(self.body["error"]["message"].as_str())
            .unwrap_or_default()
    }

    pub fn challenge(&self) -> &str {
        self.headers["www-authenticate"].to_str().unwrap()
    }
}
