//! Implements rmcp's `ServerHandler`, delegating each method to a sibling module. Tool calls do
//! not come this way: see [`super::tool_call`].

use std::borrow::Cow;
use std::sync::Arc;

use rmcp::model::{
    CacheScope, CancelTaskParams, CompleteRequestParams, CompleteResult, GetPromptRequestParams,
    GetPromptResponse, GetTaskParams, GetTaskResult, Implementation, ListPromptsResult,
    ListResourceTemplatesResult, ListResourcesResult, ListToolsResult, PaginatedRequestParams,
    ProtocolVersion, ReadResourceRequestParams, ReadResourceResponse, ServerCapabilities,
    ServerConfig, SubscribeRequestParams, SubscriptionFilter, UnsubscribeRequestParams,
    UpdateTaskParams,
};
use rmcp::service::{RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};

use super::exchange::Exchange;
use super::notifications::Subscribers;
use super::{own_resources, own_tools};
use crate::base::current::Current;
use crate::server::App;
use crate::server::http::status::INSUFFICIENT_SCOPE;

pub const VERSIONS: [ProtocolVersion; 4] = [
    ProtocolVersion::V_2025_03_26,
    ProtocolVersion::V_2025_06_18,
    ProtocolVersion::V_2025_11_25,
    ProtocolVersion::V_2026_07_28,
];
const INSTRUCTIONS: &str = "Lango guards these payment tools. Give each action its own idempotency_key, and keep that \
    key when you repeat the call: it then runs at most once. A call may be held for a person to approve; repeat it, \
    or use lango_status, to collect the result. Never use a new key to get past a hold, a block or an unknown outcome.";

type Context = RequestContext<RoleServer>;
type Page = Option<PaginatedRequestParams>;

pub(super) struct Handler {
    pub app: Current<App>,
    pub subscribers: Subscribers,
}

impl Handler {
    fn exchange<'a>(&'a self, context: &'a Context) -> Result<Exchange<'a>, ErrorData> {
        Exchange::new(self, context)
    }
}

/// Marks a list as private and uncacheable: it depends on the token, and may change at any time.
macro_rules! private {
    ($list:expr) => {
        Ok($list.with_ttl_ms(0).with_cache_scope(CacheScope::Private))
    };
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder()
            .enable_tools()
            .enable_tool_list_changed()
            .enable_prompts()
            .enable_prompts_list_changed()
            .enable_resources()
            .enable_resources_list_changed()
            .enable_resources_subscribe()
            .enable_completions()
            .enable_tasks();
        ServerConfig::new(capabilities.build())
            .with_server_info(Implementation::new("lango", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        Cow::Borrowed(const { &VERSIONS })
    }

    async fn list_tools(&self, _: Page, context: Context) -> Result<ListToolsResult, ErrorData> {
        let exchange = self.exchange(&context)?;
        let catalog = exchange
            .catalog(|catalog| catalog.tools().next().is_none())
            .await?;
        let served = catalog
            .tools()
            .filter(|tool| tool.is_open_to(exchange.caller));
        let tools = served
            .map(|tool| tool.listed.clone())
            .chain(own_tools::listed_for(exchange.caller, &catalog));
        let tools: Vec<_> = tools.collect();
        // An empty list would hide the cause. Status 200, since some clients drop the body of a 403.
        if let (true, Some(why)) = (tools.is_empty(), &exchange.caller.why_no_scope) {
            return Err(ErrorData::new(INSUFFICIENT_SCOPE, why.to_string(), None));
        }
        private!(ListToolsResult::with_all_items(tools))
    }

    async fn list_prompts(
        &self,
        _: Page,
        context: Context,
    ) -> Result<ListPromptsResult, ErrorData> {
        private!(ListPromptsResult::with_all_items(
            self.exchange(&context)?
                .listed(|catalog| &catalog.prompts, [])
                .await?
        ))
    }

    async fn list_resources(
        &self,
        _: Page,
        context: Context,
    ) -> Result<ListResourcesResult, ErrorData> {
        let resources = self
            .exchange(&context)?
            .listed(|catalog| &catalog.resources, own_resources::listed())
            .await?;
        private!(ListResourcesResult::with_all_items(resources))
    }

    async fn list_resource_templates(
        &self,
        _: Page,
        context: Context,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        let exchange = self.exchange(&context)?;
        let mut templates = exchange
            .listed(|catalog| &catalog.templates, own_resources::templates())
            .await?;
        templates.extend(own_resources::evidence_templates(exchange.caller));
        private!(ListResourceTemplatesResult::with_all_items(templates))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        context: Context,
    ) -> Result<ReadResourceResponse, ErrorData> {
        Box::pin(self.exchange(&context)?.read_resource(request)).await
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        context: Context,
    ) -> Result<GetPromptResponse, ErrorData> {
        Box::pin(self.exchange(&context)?.get_prompt(request)).await
    }

    async fn complete(
        &self,
        request: CompleteRequestParams,
        context: Context,
    ) -> Result<CompleteResult, ErrorData> {
        Box::pin(self.exchange(&context)?.complete(request)).await
    }

    async fn get_task(
        &self,
        request: GetTaskParams,
        context: Context,
    ) -> Result<GetTaskResult, ErrorData> {
        self.exchange(&context)?.get_task(&request.task_id).await
    }

    /// Ignores the update: a hold requests no input, and the agent's client must never be able to
    /// approve it.
    async fn update_task(
        &self,
        request: UpdateTaskParams,
        context: Context,
    ) -> Result<(), ErrorData> {
        self.exchange(&context)?
            .get_task(&request.task_id)
            .await
            .map(drop)
    }

    async fn cancel_task(
        &self,
        request: CancelTaskParams,
        context: Context,
    ) -> Result<(), ErrorData> {
        self.exchange(&context)?.cancel_task(&request.task_id).await
    }

    fn accepted_subscription_filter(
        &self,
        requested: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        Some(requested.clone())
    }

    async fn listen(&self, subscription: SubscriptionContext) -> Result<(), ErrorData> {
        Box::pin(
            self.exchange(subscription.request_context())?
                .listen(&subscription),
        )
        .await
    }

    async fn subscribe(
        &self,
        request: SubscribeRequestParams,
        context: Context,
    ) -> Result<(), ErrorData> {
        self.exchange(&context)?.subscribe(request.uri).await
    }

    async fn unsubscribe(
        &self,
        request: UnsubscribeRequestParams,
        context: Context,
    ) -> Result<(), ErrorData> {
        self.subscribers
            .remove(&self.exchange(&context)?.caller.id, &request.uri);
        Ok(())
    }
}

pub(super) type Shared = Arc<Handler>;
