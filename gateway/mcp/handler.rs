//! Lango as an MCP server: lists what a token may call, and passes calls to the call stack.

use std::borrow::Cow;
use std::sync::Arc;

use http::header::USER_AGENT;
use http::request::Parts;
use rmcp::model::{
    CacheScope, CallToolRequestParams, CallToolResponse, ErrorCode, Implementation, JsonObject, ListToolsResult,
    PaginatedRequestParams, ProtocolVersion, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use uuid::Uuid;

use super::{Status, StatusSlot, own_tools, reply};
use crate::audit::Subject;
use crate::auth::Caller;
use crate::call::{Answer, Asked, Calls};
use crate::config::{Http402, Use402};
use crate::reason::{Code, Reason};
use crate::run::RunId;

const VERSIONS: [ProtocolVersion; 4] = [
    ProtocolVersion::V_2025_03_26,
    ProtocolVersion::V_2025_06_18,
    ProtocolVersion::V_2025_11_25,
    ProtocolVersion::V_2026_07_28,
];
/// Outside JSON-RPC's reserved range, and not 402, which x402 clients answer by paying.
const BUDGET_EXHAUSTED: ErrorCode = ErrorCode(-31402);
const INSUFFICIENT_SCOPE: ErrorCode = ErrorCode(-31403);
/// The only `_meta` that reaches an upstream. Policy never sees `_meta`, so it must carry no meaning.
const FORWARDED_META: [&str; 2] = ["traceparent", "tracestate"];
const INSTRUCTIONS: &str = "Lango guards these payment tools. Give each action its own idempotency_key, and keep that \
    key when you repeat the call: it then runs at most once. A call may be held for a person to approve; repeat it, \
    or use lango_status, to collect the result. Never use a new key to get past a hold, a block or an unknown outcome.";

#[derive(Clone)]
pub(super) struct Handler {
    calls: Calls,
    http_402: Arc<Http402>,
}

/// What the HTTP stack attached to the request.
fn from_http(context: &RequestContext<RoleServer>) -> Result<(&Parts, &Arc<Caller>, &StatusSlot), ErrorData> {
    let found = context.extensions.get::<Parts>().and_then(|it| Some((it, it.extensions.get()?, it.extensions.get()?)));
    found.ok_or_else(|| ErrorData::internal_error("The request was not authenticated.", None))
}

impl Handler {
    pub fn new(calls: Calls, http_402: Http402) -> Self {
        Self { calls, http_402: Arc::new(http_402) }
    }

    /// Version 1 of the Python SDK loses its whole session, and the reason, on any HTTP error.
    fn sends_402(&self, parts: &Parts, caller: &Caller, context: &RequestContext<RoleServer>) -> bool {
        let names = caller.client.as_deref().into_iter().chain([caller.id.as_str()]);
        let chosen = names.filter_map(|name| self.http_402.clients.get(name)).next();
        match chosen.unwrap_or(&self.http_402.default) {
            Use402::Always => true,
            Use402::Never => false,
            Use402::Auto => {
                let is_httpx =
                    parts.headers.get(USER_AGENT).is_some_and(|it| it.as_bytes().starts_with(b"python-httpx/"));
                !is_httpx || context.protocol_version() == Some(ProtocolVersion::V_2026_07_28)
            }
        }
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("lango", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        Cow::Borrowed(const { &VERSIONS })
    }

    /// rmcp checks `Mcp-Param-*` headers against this.
    fn get_tool(&self, name: &str) -> Option<Tool> {
        self.calls.context().registry.catalog().named(name).ok().map(|tool| tool.listed.clone())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let (_, caller, _) = from_http(&context)?;
        let registry = &self.calls.context().registry;
        registry.ready().await;
        let catalog = registry.catalog();
        // With nothing to serve because upstreams are sick, a short list would pass for the truth.
        let sick: Vec<&str> =
            registry.upstreams().iter().filter(|(_, it)| it.problem().is_some()).map(|(name, _)| &**name).collect();
        if catalog.tools().next().is_none() && !sick.is_empty() {
            let message = format!("No tools can be listed: {} cannot be reached. Try again shortly.", sick.join(", "));
            return Err(ErrorData::internal_error(message, None));
        }
        let served = catalog.tools().filter(|tool| caller.has(tool.spec.scope())).map(|tool| tool.listed.clone());
        let tools = served.chain(own_tools::listed_for(caller)).collect();
        Ok(ListToolsResult::with_all_items(tools).with_ttl_ms(0).with_cache_scope(CacheScope::Private))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (parts, caller, slot) = from_http(&context)?;
        let answer = match asked(request, parts, caller, &context.meta) {
            Ok(asked) if own_tools::is_own(&asked.name) => match own_tools::call(self.calls.context(), asked).await {
                Ok(result) => {
                    slot.set(Status::Ordinary);
                    return Ok(result.into());
                }
                Err(refused) => refused,
            },
            Ok(asked) => self.calls.call(asked).await,
            Err(reason) => {
                let id = Uuid::now_v7();
                let subject = Subject { id, agent: Some(caller.id.clone()), ..Subject::default() };
                Answer::Refused { id, refusal: self.calls.context().refuse(subject, None, reason.into()).await }
            }
        };
        if let Answer::Refused { id, refusal } = &answer {
            let (status, code) = match (&refusal.missing_scope, &refusal.exhausted) {
                (Some(needed), _) => (Status::MissingScope(needed.clone()), Some(INSUFFICIENT_SCOPE)),
                (_, Some(_)) if self.sends_402(parts, caller, &context) => {
                    (Status::PaymentRequired, Some(BUDGET_EXHAUSTED))
                }
                _ => (Status::Ordinary, None),
            };
            slot.set(status);
            if let Some(code) = code {
                return Err(reply::error(code, *id, refusal));
            }
        }
        slot.set(Status::Ordinary);
        Ok(reply::result(answer).into())
    }
}

impl StatusSlot {
    /// The first status set is the one that counts.
    fn set(&self, status: Status) {
        self.0.get_or_init(|| status);
    }
}

fn asked(
    request: CallToolRequestParams,
    parts: &Parts,
    caller: &Arc<Caller>,
    meta: &JsonObject,
) -> Result<Asked, Reason> {
    if meta.contains_key("x402/payment") {
        return Err(Code::InvalidRequest.because("This call carries an x402 payment, which this gateway cannot meter."));
    }
    let in_meta = meta.get("lango/run").map(|run| run.as_str().unwrap_or_default());
    let in_header = parts.headers.get("lango-run").map(|run| run.to_str().unwrap_or_default());
    let is_trace = |value: &serde_json::Value| value.as_str().is_some_and(|text| text.len() <= 512 && text.is_ascii());
    let forwarded = meta.iter().filter(|(key, value)| FORWARDED_META.contains(&key.as_str()) && is_trace(value));
    Ok(Asked {
        caller: caller.clone(),
        name: request.name.into_owned(),
        arguments: request.arguments.unwrap_or_default(),
        run: in_meta.or(in_header).map(RunId::parse).transpose()?,
        meta: forwarded.map(|(key, value)| (key.clone(), value.clone())).collect(),
    })
}
