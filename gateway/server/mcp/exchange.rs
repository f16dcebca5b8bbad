//! The context of one authenticated MCP request: builds its pipeline request, and maps a refusal to
//! a JSON-RPC error and an HTTP status.

use std::sync::Arc;

use http::header::USER_AGENT;
use http::request::Parts;
use rmcp::model::{ClientCapabilities, JsonObject, ProtocolVersion};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use tokio::sync::mpsc;
use uuid::Uuid;

use super::handler::Handler;
use super::{Status, StatusSlot, hosts, reply};
use crate::ledger::Refusal;
use crate::model::audit::Subject;
use crate::model::caller::Caller;
use crate::model::reason::Reason;
use crate::model::run::RunId;
use crate::model::scope;
use crate::pipeline::telemetry::traces;
use crate::pipeline::{Answer, CallRequest, Relay};
use crate::server::App;
use crate::server::config::Use402;
use crate::server::http::status::{self, BUDGET_EXHAUSTED, INSUFFICIENT_SCOPE};
use crate::upstream::attached;
use crate::upstream::catalog::{Catalog, Method, ResourceCatalog};

const PROGRESS_QUEUE: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Exchange<'a> {
    pub handler: &'a Handler,
    pub request: &'a RequestContext<RoleServer>,
    pub caller: &'a Arc<Caller>,
    parts: &'a Parts,
    slot: &'a StatusSlot,
}

impl<'a> Exchange<'a> {
    pub fn new(
        handler: &'a Handler,
        request: &'a RequestContext<RoleServer>,
    ) -> Result<Self, ErrorData> {
        let attached = |parts: &'a Parts| {
            Some(Self {
                handler,
                request,
                parts,
                caller: parts.extensions.get()?,
                slot: parts.extensions.get()?,
            })
        };
        let exchange = request.extensions.get().and_then(attached);
        let exchange = exchange
            .ok_or_else(|| ErrorData::internal_error("The request was not authenticated.", None))?;
        exchange.slot.set(Status::Ordinary);
        Ok(exchange)
    }

    pub fn app(&self) -> &'a Arc<App> {
        &self.handler.app
    }

    /// What the client declared for this request. Older revisions declare only per session.
    pub fn capabilities(&self) -> Option<ClientCapabilities> {
        self.is_modern()
            .then(|| self.request.client_capabilities().unwrap_or_default())
    }

    fn is_modern(&self) -> bool {
        self.request.protocol_version() == Some(ProtocolVersion::V_2026_07_28)
    }

    /// The catalog. If `is_empty` holds while an upstream is failing, returns an error instead,
    /// because a client would take an empty list as accurate.
    pub async fn catalog(
        &self,
        is_empty: impl Fn(&Catalog) -> bool,
    ) -> Result<Arc<Catalog>, ErrorData> {
        let registry = &self.app().pipeline.registry;
        registry.settled().await;
        let catalog = registry.catalog();
        let failing = if is_empty(&catalog) {
            registry.unlisted().await
        } else {
            Vec::new()
        };
        if failing.is_empty() {
            return Ok(catalog);
        }
        let message = format!(
            "Nothing can be listed, because {} is failing. Try again shortly.",
            failing.join(" and ")
        );
        Err(ErrorData::internal_error(message, None))
    }

    /// The prompts or resources that this caller may read.
    pub async fn listed<T: Clone>(
        &self,
        part: impl Fn(&ResourceCatalog) -> &Vec<T>,
        own: impl IntoIterator<Item = T>,
    ) -> Result<Vec<T>, ErrorData> {
        if !self.caller.has(scope::STATUS) {
            return Ok(Vec::new());
        }
        let catalog = self
            .catalog(|catalog| {
                part(&catalog.resource_catalog).is_empty() && catalog.resource_catalog.is_incomplete
            })
            .await?;
        Ok(part(&catalog.resource_catalog)
            .iter()
            .cloned()
            .chain(own)
            .collect())
    }

    pub fn run(&self) -> Result<Option<RunId>, Reason> {
        let in_meta = self
            .request
            .meta
            .get("lango/run")
            .map(|run| run.as_str().unwrap_or_default());
        let in_header = self
            .parts
            .headers
            .get("lango-run")
            .map(|run| run.to_str().unwrap_or_default());
        in_meta.or(in_header).map(RunId::parse).transpose()
    }

    /// The W3C trace context, from `_meta` or else the headers. This is the only `_meta` forwarded
    /// without a policy check, so only well-formed values pass.
    fn trace_context(&self) -> JsonObject {
        let (meta, headers) = (&self.request.meta, &self.parts.headers);
        // Read both keys from one source, so that `tracestate` is never paired with another trace's
        // `traceparent`.
        let is_in_meta = meta.contains_key(traces::CONTEXT_KEYS[0]);
        let given = |key: &str| {
            if is_in_meta {
                meta.get(key)?.as_str()
            } else {
                headers.get(key)?.to_str().ok()
            }
        };
        traces::well_formed(given)
    }

    /// Sends a request through the pipeline, relaying the upstream's progress notifications.
    pub async fn call_pipeline(
        &self,
        method: Method,
        name: String,
        arguments: JsonObject,
        mut relay: Relay,
    ) -> Answer {
        let meta = &self.request.meta;
        let run = match attached::check_headers(&self.parts.headers, meta).and(self.run()) {
            Ok(run) => run,
            Err(reason) => {
                let (id, refusal) = self.refuse(&name, reason.into()).await;
                return Answer::Refused { id, refusal };
            }
        };
        relay.meta = self.trace_context();
        let payments = attached::payments_in(meta);
        (relay.meta).extend(payments.map(|(key, payment)| (key.clone(), payment.clone())));
        relay.capabilities = self.capabilities().map(only_input_capabilities);
        let mut request =
            CallRequest::new(self.caller.clone(), method, name, arguments, run, relay);

        let Some(token) = meta.get_progress_token() else {
            return self.handler.app.calls.call(request).await;
        };
        // The first progress notification commits the response to HTTP 200. That is safe, because
        // progress starts only after admission, when a 402 or 403 is no longer possible.
        let (sink, mut progress) = mpsc::channel(PROGRESS_QUEUE);
        request.relay.progress = Some(sink);
        let mut answer = Box::pin(self.handler.app.calls.call(request));
        loop {
            tokio::select! {
                biased;
                Some(mut step) = progress.recv() => {
                    step.progress_token = token.clone();
                    // If the client has disconnected, the call must still complete.
                    let _ = self.request.peer.notify_progress(step).await;
                }
                answer = &mut answer => return answer,
            }
        }
    }

    /// The audit subject for a request that Lango answers without an upstream.
    pub fn subject(&self, name: &str) -> Subject {
        let agent = Some(self.caller.id.clone());
        let tool = Some(name.chars().take(128).collect());
        Subject {
            id: Uuid::now_v7(),
            agent,
            run: self.run().unwrap_or_default(),
            tool,
            ..Subject::default()
        }
    }

    /// Audits a refusal made before the request reached the pipeline.
    async fn refuse(&self, name: &str, refusal: Refusal) -> (Uuid, Refusal) {
        let subject = self.subject(name);
        (
            subject.id,
            self.app().pipeline.refuse(subject, None, refusal).await,
        )
    }

    /// Serves a request that Lango answers itself, and whose refusal is a JSON-RPC error.
    pub async fn serve_own<T>(
        &self,
        name: &str,
        work: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, ErrorData> {
        let subject = self.subject(name);
        let id = subject.id;
        let served = self
            .app()
            .calls
            .serve_own(&self.caller.id, subject, work)
            .await;
        served.map_err(|refusal| self.error(id, &refusal))
    }

    /// If the refusal calls for HTTP 402 or 403, sets that status and returns the JSON-RPC error.
    pub fn error_with_status(&self, id: Uuid, refusal: &Refusal) -> Option<ErrorData> {
        let (status, code) = match (&refusal.missing_scope, &refusal.exhausted) {
            (Some(needed), _) => (Status::MissingScope(needed.clone()), INSUFFICIENT_SCOPE),
            (_, Some(_)) if self.accepts_402() => (Status::PaymentRequired, BUDGET_EXHAUSTED),
            _ => return None,
        };
        self.slot.set(status);
        Some(reply::error(code, id, refusal))
    }

    /// The JSON-RPC error for any refusal.
    pub fn error(&self, id: Uuid, refusal: &Refusal) -> ErrorData {
        let (_, code) = status::of(refusal.reasons.first());
        self.error_with_status(id, refusal)
            .unwrap_or_else(|| reply::error(code, id, refusal))
    }

    /// Whether to send this client HTTP 402. `Auto` excludes the hosts that would lose the reason.
    fn accepts_402(&self) -> bool {
        let settings = &self.handler.http_402;
        let mut names = self
            .caller
            .client
            .as_deref()
            .into_iter()
            .chain([self.caller.id.as_str()]);
        match names
            .find_map(|name| settings.clients.get(name))
            .unwrap_or(&settings.default)
        {
            Use402::Always => true,
            Use402::Never => false,
            Use402::Auto => {
                let user_agent = self.parts.headers.get(USER_AGENT);
                let user_agent = user_agent.and_then(|value| value.to_str().ok());
                !hosts::loses_402(
                    user_agent.unwrap_or_default(),
                    self.is_modern(),
                    self.request.meta.client_info().as_ref(),
                )
            }
        }
    }
}

/// Removes extensions from the forwarded capabilities: an upstream may request input from the
/// client, but may not answer with a task.
fn only_input_capabilities(mut capabilities: ClientCapabilities) -> ClientCapabilities {
    capabilities.extensions = None;
    capabilities.experimental = None;
    capabilities
}
