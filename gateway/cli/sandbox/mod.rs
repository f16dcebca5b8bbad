//! A payment MCP server over simulated wallets, for trying Lango without real money.

mod wallets;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::ensure;
use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde::Deserialize;
use serde_json::{Number, Value, json};
use tokio::net::TcpListener;

use wallets::{Ending, Wallets};

use crate::model::money::{Currency, Money, Unit};
use crate::upstream::catalog::sandbox::{LABEL, tools};

/// Serves on standard input and output, or over HTTP at `listen`.
pub async fn run(listen: Option<SocketAddr>) -> anyhow::Result<()> {
    let sandbox = Sandbox::default();
    let Some(listen) = listen else {
        sandbox
            .serve(rmcp::transport::stdio())
            .await?
            .waiting()
            .await?;
        return Ok(());
    };
    ensure!(
        listen.ip().is_loopback(),
        "the sandbox has no authentication, so it listens on loopback only"
    );
    let listener = TcpListener::bind(listen).await?;
    eprintln!("{LABEL} Listening on http://{}/mcp", listener.local_addr()?);
    Ok(sandbox.serve_http(listener).await?)
}

#[derive(Clone, Default)]
pub struct Sandbox {
    wallets: Arc<Mutex<Wallets>>,
    received: Arc<Mutex<Received>>,
}

/// How many tool calls the sandbox has received, including failed ones.
#[derive(Clone, Copy, Default)]
pub struct Received {
    pub payments: u32,
    pub reads: u32,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Simulate {
    Decline,
    Pending,
    /// Pending, and then declined.
    Bounce,
    /// Pending, and then completed for another amount.
    Mismatch,
    /// Pays, and then returns an error that does not mention the payment.
    Error,
    /// Pays, and never answers.
    Timeout,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    amount: Option<Number>,
    currency: Option<Currency>,
    payee: String,
    reference: String,
    wallet: Option<String>,
    simulate: Option<Simulate>,
}

impl Arguments {
    fn currency(&self) -> anyhow::Result<Currency> {
        self.currency.map_or_else(|| Ok("KES".parse()?), Ok)
    }

    fn money(&self) -> anyhow::Result<Money> {
        Ok(Money::from_argument(
            self.amount.as_ref().map_or("", Number::as_str),
            Unit::Major,
            self.currency()?,
        )?)
    }
}

impl Sandbox {
    pub async fn serve_http(self, listener: TcpListener) -> std::io::Result<()> {
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true);
        let service = StreamableHttpService::new(
            move || Ok(self.clone()),
            Arc::<NeverSessionManager>::default(),
            config,
        );
        axum::serve(listener, axum::Router::new().route_service("/mcp", service)).await
    }

    pub fn received(&self) -> Received {
        *self.received.lock()
    }

    fn answer(&self, tool: &str, arguments: &Arguments) -> anyhow::Result<Value> {
        let mut wallets = self.wallets.lock();
        Ok(match tool {
            "quote" => json!(wallets::quote(arguments.money()?)),
            "status" => json!(wallets.status(&arguments.reference)?),
            "balance" => {
                let wallet = arguments.wallet.as_deref().unwrap_or(wallets::OWN);
                json!({ "wallet": wallet, "balance": wallets.balance(wallet, arguments.currency()?) })
            }
            "pay" => {
                ensure!(!arguments.payee.is_empty(), "a payee is needed");
                let (amount, payee) = (arguments.money()?, &arguments.payee);
                let more = Money {
                    amount_minor: amount.amount_minor + 1,
                    ..amount
                };
                json!(match arguments.simulate {
                    Some(Simulate::Decline) => wallets.pay(amount, payee, Ending::Declined),
                    Some(Simulate::Pending) => wallets
                        .pay(amount, payee, Ending::Completed)
                        .pending(amount),
                    Some(Simulate::Bounce) =>
                        wallets.pay(amount, payee, Ending::Declined).pending(amount),
                    Some(Simulate::Mismatch) =>
                        wallets.pay(more, payee, Ending::Completed).pending(amount),
                    _ => wallets.pay(amount, payee, Ending::Completed),
                })
            }
            _ => anyhow::bail!("there is no such tool"),
        })
    }
}

impl ServerHandler for Sandbox {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(
                "lango-sandbox",
                env!("CARGO_PKG_VERSION"),
            ))
            .with_instructions(LABEL)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        match &*request.name {
            "pay" => self.received.lock().payments += 1,
            _ => self.received.lock().reads += 1,
        }
        let error = |text: String| Ok(CallToolResult::error(vec![ContentBlock::text(text)]).into());
        let arguments =
            serde_json::from_value::<Arguments>(request.arguments.unwrap_or_default().into());
        let answered = arguments
            .map_err(anyhow::Error::from)
            .and_then(|arguments| {
                Ok((self.answer(&request.name, &arguments)?, arguments.simulate))
            });
        match answered {
            Err(cause) => error(format!("Invalid request: {cause}")),
            Ok((_, Some(Simulate::Error))) => error("The provider answered 500.".to_owned()),
            Ok((_, Some(Simulate::Timeout))) => {
                context.ct.cancelled().await;
                error("Cancelled.".to_owned())
            }
            Ok((mut answer, _)) => {
                answer["sandbox"] = true.into();
                let declined = request.name == "pay" && answer["status"] == "declined";
                Ok(if declined {
                    CallToolResult::structured_error(answer)
                } else {
                    CallToolResult::structured(answer)
                }
                .into())
            }
        }
    }
}
