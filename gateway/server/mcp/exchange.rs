//! The context of one authenticated MCP request: builds its pipeline request, and maps a refusal to
//! a JSON-RPC error and an HTTP status.

use std::sync::Arc;

use http::HeaderMap;
use http::header::USER_AGENT;
use http::request::Parts;
use rmcp::model::{
    ClientCapabilities, JsonObject, ProgressToken, ProtocolVersion, RequestMetaObject,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, Peer, RoleServer};
use tokio::sync::mpsc;
use uuid::Uuid;

use super::accept::Accepted;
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
use crate::upstream::connection::Progress;
use crate::upstream::mirrored::PROTOCOL_VERSION;

pub(super) const PROGRESS_QUEUE: usize = 64;

pub(super) struct Exchange<'a> {
    /// As it was when the request had been read.
    pub app: Arc<App>,
    pub handler: &'a Handler,
    pub caller: &'a Arc<Caller>,
    pub meta: &'a RequestMetaObject,
    pub headers: &'a HeaderMap,
    pub slot: &'a StatusSlot,
    pub progress: ProgressRoute<'a>,
}

/// Where the upstream's progress notifications go.
#[derive(Clone, Copy)]
pub(super) enum ProgressRoute<'a> {
    Nowhere,
    Channel(&'a Progress),
    Rmcp(&'a Peer<RoleServer>),
}

impl<'a> Exchange<'a> {
    /// For a request that rmcp has decoded.
    pub fn new(
        handler: &'a Handler,
        request: &'a RequestContext<RoleServer>,
    ) -> Result<Self, ErrorData> {
        let attached = |parts: &'a Parts| {
            let can_stream = parts.extensions.get::<Accepted>()?.event_stream;
            Some(Self {
                app: handler.app.get(),
                handler,
                caller: parts.extensions.get()?,
                meta: &request.meta,
                headers: &parts.headers,
                slot: parts.extensions.get()?,
                progress: if can_stream {
                    ProgressRoute::Rmcp(&request.peer)
                } else {
                    ProgressRoute::Nowhere
                },
            })
        };
        (request.extensions.get().and_then(attached))
            .ok_or_else(|| ErrorData::internal_error("The request was not authenticated.", None))
    }

    pub fn app(&self) -> &Arc<App> {
        &self.app
    }

    /// What the client declared for this request. Older revisions declare only per session.
    pub fn capabilities(&self) -> Option<ClientCapabilities> {
        self.is_modern()
            .then(|| self.meta.client_capabilities().unwrap_or_default())
    }

    /// By the header, which has been checked against `_meta`.
    pub fn is_modern(&self) -> bool {
        (self.headers.get(PROTOCOL_VERSION))
            .is_some_and(|version| version == ProtocolVersion::V_2026_07_28.as_str())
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
            .meta
            .get("lango/run")
            .map(|run| run.as_str().unwrap_or_default());
        let in_header = self
            .headers
            .get("lango-run")
            .map(|run| run.to_str().unwrap_or_default());
        in_meta.or(in_header).map(RunId::parse).transpose()
    }

    /// The W3C trace context, from `_meta` or else the headers. This is the only `_meta` forwarded
    /// without a policy check, so only well-formed values pass.
    fn trace_context(&self) -> JsonObject {
        let (meta, headers) = (self.meta, self.headers);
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
        let meta = self.meta;
        let run = match attached::check_headers(self.headers, meta).and(self.run()) {
            Ok(run) => run,
            Err(reason) => {
                let (id, refusal) = Box::pin(self.refuse(&name, reason.into())).await;
                return Answer::Refused { id, refusal };
            }
        };
        relay.meta = self.trace_context();
        let payments = attached::payments_in(meta);
        (relay.meta).extend(payments.map(|(key, payment)| (key.clone(), payment.clone())));
        relay.capabilities = self.capabilities().map(only_input_capabilities);
        let mut request =
            CallRequest::new(self.caller.clone(), method, name, arguments, run, relay);

        match (self.progress, meta.get_progress_token()) {
            (ProgressRoute::Rmcp(peer), Some(token)) => {
                return Box::pin(self.call_with_progress(request, peer, token)).await;
            }
            (ProgressRoute::Channel(sink), _) => request.relay.progress = Some(sink.clone()),
            _ => {}
        }
        self.app.calls.call(request).await
    }

    async fn call_with_progress(
        &self,
        mut request: CallRequest,
        peer: &Peer<RoleServer>,
        token: ProgressToken,
    ) -> Answer {
        let (sink, mut progress) = mpsc::channel(PROGRESS_QUEUE);
        request.relay.progress = Some(sink);
        let mut answer = Box::pin(self.app.calls.call(request));
        loop {
            tokio::select! {
                biased;
                Some(mut step) = progress.recv() => {
                    step.progress_token = token.clone();
                    // If the client has disconnected, the call must still complete.
                    let _ = peer.notify_progress(step).await;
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
        let settings = &self.app.http_402;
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
                let user_agent = self.headers.get(USER_AGENT);
                let user_agent = user_agent.and_then(|value| value.to_str().ok());
                !hosts::loses_402(
                    user_agent.unwrap_or_default(),
                    self.is_modern(),
                    self.meta.client_info().as_ref(),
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
