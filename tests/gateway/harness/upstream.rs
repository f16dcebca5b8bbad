//! A payment server that counts what it executes, and misbehaves as a call's `note` says.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderMap, StatusCode};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::net::TcpSocket;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;

pub const MANIFEST: &str = include_str!("../fixtures/bank.toml");

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Framing {
    #[default]
    Json,
    JsonWithCharset,
    /// CRLF line ends, after an event with empty data.
    Events,
    Garbage,
}

#[derive(Default)]
pub struct Books {
    pub tools: Vec<Value>,
    /// The `params` of every side effect that was executed.
    pub executed: Vec<Value>,
    reads: usize,
    pub headers: Vec<HeaderMap>,
    /// The tool and the `Authorization` header of every tool call.
    pub callers: Vec<Value>,
    /// When set, requests must name this session.
    pub session: Option<String>,
    pub framing: Framing,
    pub ignores_everything: bool,
    /// Answers a ping only once it is released.
    pub delays_pings: bool,
    pub progress_message: Option<String>,
    /// Speaks 2026-07-28 instead of 2025-11-25.
    pub is_modern: bool,
    /// Results by method, or for a tool call by the tool's name, that replace the usual ones.
    pub scripted: HashMap<String, Value>,
    /// Every request that was not a notification.
    pub requests: Vec<Value>,
    /// The gateway's responses to this server's own requests.
    pub responses: Vec<Value>,
    /// How many GETs came with `Last-Event-ID`. The first is answered 503.
    pub resumptions: usize,
    /// What the next of them is sent.
    to_resume: Vec<Value>,
}

#[derive(Default)]
struct Shared {
    books: Mutex<Books>,
    released: CancellationToken,
    announcements: watch::Sender<Value>,
}

pub struct Upstream {
    shared: Arc<Shared>,
    address: SocketAddr,
    /// Bound but not listening: while the server is stopped, its port refuses and stays ours.
    _reserved: TcpSocket,
    serving: Option<JoinHandle<()>>,
}

fn bound(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.set_reuseport(true).unwrap();
    socket.bind(address).unwrap();
    socket
}

impl Upstream {
    pub fn start() -> Self {
        let shared = Arc::<Shared>::default();
        shared.books.lock().tools =
            serde_json::from_str(include_str!("../fixtures/bank-tools.json")).unwrap();
        // Without the reuse options at first, so that the system picks a port nobody else has.
        let reserved = TcpSocket::new_v4().unwrap();
        reserved.bind(([127, 0, 0, 1], 0).into()).unwrap();
        reserved.set_reuseport(true).unwrap();
        reserved.set_reuseaddr(true).unwrap();
        let mut upstream = Self {
            shared,
            address: reserved.local_addr().unwrap(),
            _reserved: reserved,
            serving: None,
        };
        upstream.resume();
        upstream
    }

    pub fn resume(&mut self) {
        let listener = bound(self.address).listen(1024).unwrap();
        let router = Router::new()
            .route("/mcp", post(answer).get(announce))
            .with_state(self.shared.clone());
        self.serving = Some(tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (io, service) = (
                    TokioIo::new(stream),
                    TowerToHyperService::new(router.clone()),
                );
                connections.spawn(
                    hyper::server::conn::http1::Builder::new().serve_connection(io, service),
                );
            }
        }));
    }

    /// Closes every connection and refuses new ones.
    pub async fn stop(&mut self) {
        let serving = self.serving.take().unwrap();
        serving.abort();
        serving.await.unwrap_err();
    }

    pub fn url(&self) -> String {
        format!("http://{}/mcp", self.address)
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.shared.books.lock()
    }

    pub fn executions(&self) -> usize {
        self.books().executed.len()
    }

    pub fn reads(&self) -> usize {
        self.books().reads
    }

    /// The parameters of each request so far for `method`.
    pub fn asked(&self, method: &str) -> Vec<Value> {
        self.books()
            .requests
            .iter()
            .filter(|it| it["method"] == method)
            .map(|it| it["params"].clone())
            .collect()
    }

    /// The arguments of each call of `tool` so far.
    pub fn calls_of(&self, tool: &str) -> Vec<Value> {
        let calls = self
            .asked("tools/call")
            .into_iter()
            .filter(|call| call["name"] == tool);
        calls.map(|mut call| call["arguments"].take()).collect()
    }

    pub fn script(&self, method_or_tool: &str, result: Value) {
        self.books()
            .scripted
            .insert(method_or_tool.to_owned(), result);
    }

    /// Sends a notification to whoever is listening, once somebody is.
    pub async fn announce(&self, method: &str, params: Value) {
        super::eventually("a listener", async || {
            self.shared.announcements.receiver_count() > 0
        })
        .await;
        self.shared
            .announcements
            .send_replace(json!({ "jsonrpc": "2.0", "method": method, "params": params }));
    }

    /// Lets every call with the note `slow` answer, now and from now on.
    pub fn release(&self) {
        self.shared.released.cancel();
    }
}

fn events(messages: impl Stream<Item = Value> + Send + 'static) -> Response {
    let body = Body::from_stream(
        messages.map(|message| Ok::<_, std::io::Error>(format!("data: {message}\n\n"))),
    );
    ([("content-type", "text/event-stream")], body).into_response()
}

async fn announce(State(shared): State<Arc<Shared>>, headers: HeaderMap) -> Response {
    if let Some(last_event) = headers.get("last-event-id") {
        let mut books = shared.books.lock();
        books.resumptions += 1;
        if books.resumptions == 1 || last_event != "cut" {
            return StatusCode::SERVICE_UNAVAILABLE.into_response();
        }
        return events(stream::iter(books.to_resume.split_off(0)));
    }
    events(stream::unfold(
        shared.announcements.subscribe(),
        async |mut news| {
            news.changed().await.ok()?;
            let message = news.borrow().clone();
            Some((message, news))
        },
    ))
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Response {
    if request.get("method").is_none() {
        shared.books.lock().responses.push(request);
        return StatusCode::ACCEPTED.into_response();
    }
    let (session, framing, tools, is_deaf, is_modern, scripted) = {
        let mut books = shared.books.lock();
        books.headers.push(headers.clone());
        books
            .requests
            .extend(request.get("id").map(|_| request.clone()));
        let key = if request["method"] == "tools/call" {
            let token = headers
                .get("authorization")
                .map(|value| value.to_str().unwrap());
            books
                .callers
                .push(json!([request["params"]["name"], token]));
            &request["params"]["name"]
        } else {
            &request["method"]
        };
        let scripted = books.scripted.get(key.as_str().unwrap()).cloned();
        (
            books.session.clone(),
            books.framing,
            books.tools.clone(),
            books.ignores_everything,
            books.is_modern,
            scripted,
        )
    };
    if is_deaf {
        std::future::pending::<()>().await;
    }
    let method = request["method"].as_str().unwrap();
    if method == "ping" && shared.books.lock().delays_pings {
        shared.released.cancelled().await;
    }
    let named = headers
        .get("mcp-session-id")
        .map(|id| id.to_str().unwrap().to_owned());
    if named != session && !matches!(method, "initialize" | "server/discover") {
        return StatusCode::NOT_FOUND.into_response();
    }
    let reply = |member: &str, value: Value| json!({ "jsonrpc": "2.0", "id": request["id"], member: value });
    let capabilities = json!({ "tools": {}, "prompts": {}, "resources": { "subscribe": true }, "completions": {} });
    if let Some(error) = scripted.as_ref().and_then(|scripted| scripted.get("error")) {
        return Json(reply("error", error.clone())).into_response();
    }
    let mut result = match method {
        _ if request["id"].is_null() => return StatusCode::ACCEPTED.into_response(),
        _ if scripted.is_some() => scripted.unwrap(),
        "server/discover" if is_modern => {
            json!({ "supportedVersions": ["2026-07-28"], "capabilities": capabilities })
        }
        "initialize" => json!({
            "protocolVersion": "2025-11-25",
            "capabilities": capabilities,
            "serverInfo": { "name": "bank", "version": "1" },
        }),
        "ping" | "resources/subscribe" => json!({}),
        "tools/list" => json!({ "tools": tools }),
        "tools/call" => match call(&shared, &request["params"], &headers).await {
            Ok(result) => result,
            Err(Failure::Rpc(error)) => return Json(reply("error", error)).into_response(),
            Err(Failure::Http(response)) => return response,
        },
        _ => {
            return Json(reply(
                "error",
                json!({ "code": -32601, "message": "no such method" }),
            ))
            .into_response();
        }
    };
    if is_modern && result.get("resultType").is_none() {
        result["resultType"] = "complete".into();
        if method == "server/discover" {
            (result["ttlMs"], result["cacheScope"]) = (0.into(), "private".into());
        }
    }
    if request["params"]["arguments"]["note"] == "progress" {
        let token = &request["params"]["_meta"]["progressToken"];
        let message = shared.books.lock().progress_message.clone();
        let step = |progress| json!({ "jsonrpc": "2.0", "method": "notifications/progress", "params": { "progressToken": token, "progress": progress, "message": message } });
        return events(stream::iter([
            step(0.5),
            step(1.0),
            reply("result", result),
        ]));
    }
    let mut response = reply("result", result);
    match request["params"]["arguments"]["note"].as_str() {
        Some("resumed") => {
            shared.books.lock().to_resume.push(response);
            let opening = "id: cut\nretry: 1\ndata:\n\n";
            return ([("content-type", "text/event-stream")], opening).into_response();
        }
        // The rest of this stream is never there to be fetched.
        Some("cut off") => {
            let opening = "id: lost\nretry: 1\ndata:\n\n";
            return ([("content-type", "text/event-stream")], opening).into_response();
        }
        Some("no id") => {
            let error = json!({ "code": -32600, "message": "unreadable" });
            let body = Json(json!({ "jsonrpc": "2.0", "id": null, "error": error }));
            return (StatusCode::BAD_REQUEST, body).into_response();
        }
        Some("asks back") => {
            let ask = |method| json!({ "jsonrpc": "2.0", "id": method, "method": method });
            return events(stream::iter([ask("ping"), ask("roots/list"), response]));
        }
        Some("answered twice") => return events(stream::iter([response.clone(), response])),
        Some("another id") => response["id"] = "another".into(),
        _ => {}
    }
    let body = response.to_string();
    let (content_type, body) = match framing {
        Framing::Json => ("application/json", body),
        Framing::JsonWithCharset => ("application/json;charset=UTF-8", body),
        Framing::Events => (
            "text/event-stream",
            format!("id: 1\r\ndata:\r\n\r\nevent: message\r\ndata: {body}\r\n\r\n"),
        ),
        Framing::Garbage => ("application/json", "<html>oops</html>".to_owned()),
    };
    let mut response = ([("content-type", content_type)], body).into_response();
    response.headers_mut().extend(session.map(|id| {
        (
            http::HeaderName::from_static("mcp-session-id"),
            id.parse().unwrap(),
        )
    }));
    response
}

enum Failure {
    Rpc(Value),
    Http(Response),
}

async fn call(shared: &Shared, params: &Value, headers: &HeaderMap) -> Result<Value, Failure> {
    let note = params["arguments"]["note"].as_str().unwrap_or_default();
    let count = {
        let mut books = shared.books.lock();
        if matches!(params["name"].as_str().unwrap(), "balance" | "quote") {
            books.reads += 1;
        } else if note != "decline" {
            books.executed.push(params.clone());
        }
        books.executed.len()
    };
    let text = |text: String| json!([{ "type": "text", "text": text }]);
    let with_status = |status: &str, is_error: bool| {
        let data = json!({ "status": status, "reference": format!("R{count}") });
        json!({ "content": text(data.to_string()), "structuredContent": data, "isError": is_error })
    };
    let http = |response: Response| Err(Failure::Http(response));
    match note {
        "decline" => Ok(with_status("declined", true)),
        "pending" => Ok(with_status("accepted", false)),
        "odd" => Ok(with_status("maybe", false)),
        "error" => Ok(json!({ "content": text("provider said 500".to_owned()), "isError": true })),
        "structured" => {
            Ok(json!({ "structuredContent": { "status": "paid", "rate": 1.10, "big": u128::MAX } }))
        }
        "echo" => Ok(json!({ "content": text(format!("{headers:?} {params}")), "isError": true })),
        "receipt" => {
            Ok(json!({ "structuredContent": { "status": "paid", "voucher": "VOUCHER-MARKER" } }))
        }
        "huge" => Ok(json!({ "content": text("x".repeat(5 << 20)) })),
        "ask" => Ok(json!({ "resultType": "input_required", "requestState": "again" })),
        "rpc" => Err(Failure::Rpc(
            json!({ "code": -32603, "message": "internal" }),
        )),
        "404" => http(StatusCode::NOT_FOUND.into_response()),
        "401" => http((StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")]).into_response()),
        "redirect" => {
            http((StatusCode::TEMPORARY_REDIRECT, [("location", "/mcp")]).into_response())
        }
        "drop" => {
            let broken = stream::once(async { Err::<String, _>(std::io::Error::other("dropped")) });
            http(
                (
                    [("content-type", "application/json")],
                    Body::from_stream(broken),
                )
                    .into_response(),
            )
        }
        "slow" => {
            shared.released.cancelled().await;
            Ok(with_status("paid", false))
        }
        _ => Ok(with_status("paid", false)),
    }
}
