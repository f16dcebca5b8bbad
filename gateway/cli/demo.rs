//! `lango demo`: a scripted agent pays through a throwaway gateway, which then stays up.

use std::fmt::Write;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::Args;
use jiff::Timestamp;
use rmcp::model::{CallToolRequestParams, CallToolResponse, ProtocolVersion, object};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{RoleClient, ServiceError};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tracing::level_filters::LevelFilter;
use url::Url;

use super::admin::Admin;
use super::output::{or_dash, say};
use super::{init, serve, statements};
use crate::base::clock::Clock;
use crate::base::outbound;
use crate::ledger::statements::sum_text;
use crate::model::money::Unit;
use crate::model::scope;
use crate::server::Gateway;
use crate::server::api::views::{Approval, CallView, MandateView, RowsView};
use crate::server::config::Config;
use crate::server::mcp::DECISION_KEY;

const TOKEN_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const BATCH_TIMEOUT: Duration = Duration::from_secs(60);
/// How to read the statement that [`reconcile`] writes.
const STATEMENT_LAYOUT: &str = r#"currency = "KES"

[columns]
reference = "Reference"
time = "Time"
paid_out = "Paid Out"
party = "Payee"
"#;

#[derive(Args)]
pub struct Demo {
    /// Where to listen [default: 127.0.0.1:8402, or a free port if that is taken]
    #[arg(long)]
    listen: Option<SocketAddr>,
    /// Stop after the script instead of staying up
    #[arg(long)]
    exit: bool,
}

impl Demo {
    pub async fn run(self) -> anyhow::Result<()> {
        serve::start_logging(LevelFilter::WARN)?;
        let stop_signal = serve::stop_signal()?;
        let folder = tempfile::Builder::new().prefix("lango-demo-").tempdir()?;
        let mut config = write_config(folder.path())?;
        match self.listen {
            Some(listen) => config.file.listen = listen,
            None if std::net::TcpListener::bind(config.file.listen).is_err() => {
                config.file.listen.set_port(0)
            }
            None => {}
        }
        config.file.approval.sign_in_within = TOKEN_LIFETIME;
        let settings = serve::resolve(&config)?;
        let gateway = Gateway::start(config, settings, Clock::default()).await?;
        let shown = async {
            let url = gateway.url();
            let issuer = gateway.config().embedded_issuer()?;
            let mint = |subject, scopes: &[&str]| {
                issuer.mint(subject, scopes, Timestamp::now(), TOKEN_LIFETIME)
            };
            let approver = mint("approver", &scope::PEOPLE)?;
            let admin = Admin::new(url.clone(), outbound::client_for(&url), approver.clone())?;
            script(
                &Agent::connect(&url, &mint("demo-agent", &scope::AGENT)?).await?,
                &admin,
                folder.path(),
            )
            .await?;
            if !self.exit {
                invitation(
                    &url,
                    &gateway.guest_link("guest").await?,
                    &mint("your-agent", &scope::AGENT)?,
                    &approver,
                )?;
                stop_signal.await;
            }
            Ok(())
        };
        let shown = shown.await;
        gateway.stop().await.and(shown)
    }
}

/// What `lango init` writes, with a statement layout for the sandbox.
fn write_config(folder: &Path) -> anyhow::Result<Config> {
    init::write_starter(folder)?;
    fs::write(folder.join("layout.toml"), STATEMENT_LAYOUT)?;
    let (path, table) = (folder.join("lango.toml"), "[upstreams.sandbox]\n");
    let with_layout = format!("{table}statement_layouts = [\"layout.toml\"]\n");
    fs::write(
        &path,
        fs::read_to_string(&path)?.replace(table, &with_layout),
    )?;
    Ok(Config::read(&path)?)
}

/// A real MCP client, over HTTP.
struct Agent(RunningService<RoleClient, ()>);

impl Agent {
    async fn connect(url: &Url, token: &SecretString) -> anyhow::Result<Self> {
        let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
            .auth_header(token.expose_secret());
        let transport =
            StreamableHttpClientTransport::with_client(outbound::client_for(url).build()?, config);
        let lifecycle = ClientLifecycleMode::Discover {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        };
        let client = ().serve_with_lifecycle(transport, lifecycle).await?;
        client.list_all_tools().await?;
        Ok(Self(client))
    }

    /// Prints what Lango answered, checks that it is `expected`, and returns the decision and data.
    async fn call(
        &self,
        tool: &'static str,
        arguments: Value,
        expected: &str,
    ) -> anyhow::Result<(Value, Value)> {
        say(format_args!("   -> {tool} {arguments}"))?;
        let params = CallToolRequestParams::new(tool).with_arguments(object(arguments));
        let (label, detail, decision, data) = match self.0.call_tool_once(params).await {
            Ok(CallToolResponse::Complete(result)) => {
                let decision = result
                    .meta
                    .and_then(|mut meta| meta.remove(DECISION_KEY))
                    .context("no decision")?;
                let data = result.structured_content.unwrap_or_default();
                let label = if decision["replayed"] == true {
                    "replay"
                } else {
                    decision["decision"].as_str().unwrap_or("?")
                };
                let detail = match &decision["reasons"][0] {
                    Value::Null => data.to_string(),
                    reason => format!("{}: {}", text(&reason["code"]), text(&reason["message"])),
                };
                (label.to_owned(), detail, decision, data)
            }
            Err(ServiceError::McpError(error)) if error.code.0 == -31402 => (
                "HTTP 402".to_owned(),
                error.data.unwrap_or_default().to_string(),
                Value::Null,
                Value::Null,
            ),
            other => bail!("{tool} gave {other:?}"),
        };
        say(format_args!("   <- {}  {detail}", label.to_uppercase()))?;
        ensure!(label == expected, "the demo expected {expected}");
        Ok((decision, data))
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

async fn script(agent: &Agent, admin: &Admin, folder: &Path) -> anyhow::Result<()> {
    let payment = |amount, payee, key| json!({ "amount": amount, "currency": "KES", "payee": payee, "idempotency_key": key });
    say(
        "Lango demo. The payment server is a sandbox: its wallets are simulated and no real money moves.",
    )?;
    say(
        "The agent has a budget of 50,000 KES a day.\n\n1. A person gives the agent a mandate for small payments.",
    )?;
    let terms = json!({ "agent": "demo-agent", "total": "9,000 KES", "per_call": "2,000 KES", "expires": "1d" });
    let mandate: MandateView = admin.post(&["mandates"], &terms).await?;
    say(format_args!(
        "   {} in all, {} a call",
        or_dash(mandate.total),
        or_dash(mandate.per_call)
    ))?;

    say("\n2. The agent quotes, pays and verifies. The mandate covers it.")?;
    agent
        .call(
            "sandbox_quote",
            json!({ "amount": 1500, "currency": "KES" }),
            "allow",
        )
        .await?;
    let (_, paid) = agent
        .call(
            "sandbox_pay",
            payment(1500, "0712 345 678", "invoice-1001"),
            "allow",
        )
        .await?;
    agent
        .call(
            "sandbox_status",
            json!({ "reference": paid["reference"] }),
            "allow",
        )
        .await?;

    say("\n3. Policy blocks a listed payee, however the number is spelled.")?;
    agent
        .call(
            "sandbox_pay",
            payment(800, "0700 000 666", "invoice-1002"),
            "block",
        )
        .await?;

    say("\n4. A larger payment is held until a person approves it.")?;
    let large = payment(18000, "+254722000111", "invoice-1003");
    let (held, _) = agent.call("sandbox_pay", large.clone(), "escalate").await?;
    approve(admin, &held).await?;

    say("\n5. The agent repeats the call. It gets the first result, and the payee was paid once.")?;
    agent.call("sandbox_pay", large, "replay").await?;
    agent
        .call(
            "sandbox_balance",
            json!({ "currency": "KES", "wallet": "+254722000111" }),
            "allow",
        )
        .await?;

    say("\n6. A payment that the budget cannot cover is cut off.")?;
    agent
        .call(
            "sandbox_pay",
            payment(40000, "+254733000222", "invoice-1004"),
            "HTTP 402",
        )
        .await?;

    say("\n7. A payroll is one batch. One approval covers it, and each row is paid once.")?;
    pay_batch(agent, admin).await?;

    say("\n8. A made-up statement has those payments, and one that bypassed Lango.")?;
    reconcile(admin, folder).await?;

    say("\n9. One more payment is held, and is left for you to decide.")?;
    agent
        .call(
            "sandbox_pay",
            payment(12500, "+254722000111", "invoice-1005"),
            "escalate",
        )
        .await
        .map(drop)
}

async fn approve(admin: &Admin, decision: &Value) -> anyhow::Result<()> {
    let path = ["holds", text(&decision["id"]), "approve"];
    let approved: CallView = admin.post(&path, &Approval::default()).await?;
    say(format_args!(
        "   $ lango holds approve {}\n   {}",
        approved.id, approved.state
    ))
}

async fn pay_batch(agent: &Agent, admin: &Admin) -> anyhow::Result<()> {
    let items = [
        (4000, "0711 000 101", "Wanjiku Kamau"),
        (3500, "0711 000 102", "Otieno Odhiambo"),
        (2500, "0711 000 103", "Amina Hassan"),
    ]
    .map(|(amount, payee, name)| json!({ "amount": amount, "currency": "KES", "payee": payee, "name": name }));
    let batch = json!({ "items": items, "idempotency_key": "payroll-week-1" });
    let (held, _) = agent.call("lango_pay_batch", batch, "escalate").await?;
    approve(admin, &held).await?;

    let id = text(&held["id"]);
    let all_paid = async {
        loop {
            let RowsView { rows, .. } = admin.get(&["batches", id, "rows"], &()).await?;
            if rows.iter().all(|row| row.state == "succeeded") {
                return anyhow::Ok(rows);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let rows = tokio::time::timeout(BATCH_TIMEOUT, all_paid).await;
    say(format_args!("   $ lango batches show {id}"))?;
    for row in rows.context("the demo expected every row to be paid")?? {
        let name = or_dash(row.name);
        say(format_args!("   {}  {}  {name}", row.state, row.amount))?;
    }
    Ok(())
}

/// Writes a statement of the payments so far and of one more, and imports it.
async fn reconcile(admin: &Admin, folder: &Path) -> anyhow::Result<()> {
    let paid: Vec<CallView> = admin.get(&["payments"], &[("state", "succeeded")]).await?;
    let mut csv = "Reference,Time,Paid Out,Payee\n".to_owned();
    for call in paid {
        let (reference, payee) = (or_dash(call.reference), or_dash(call.payee));
        let amount = or_dash(call.amount.map(|amount| amount.to_argument(Unit::Major)));
        writeln!(csv, "{reference},{:.0},{amount},{payee}", call.updated_at)?;
    }
    writeln!(
        csv,
        "SBX-0UTS1DE00001,{:.0},7250,+254744000333",
        Timestamp::now()
    )?;
    let file = folder.join("statement.csv");
    fs::write(&file, csv)?;

    say("   $ lango statements import statement.csv --upstream sandbox")?;
    let statement = statements::import(admin, &file, &["sandbox".to_owned()]).await?;
    for (section, total) in statement.totals() {
        if let Some(section) = section.filter(|_| total.count > 0) {
            let (title, sum) = (section.title(), sum_text(&total.paid_out));
            say(format_args!("   {title}: {}, for {sum}", total.count))?;
        }
    }
    Ok(())
}

fn invitation(
    url: &Url,
    console: &Url,
    agent: &SecretString,
    approver: &SecretString,
) -> anyhow::Result<()> {
    let (agent, approver) = (agent.expose_secret(), approver.expose_secret());
    let lango = std::env::current_exe()?
        .display()
        .to_string()
        .replace('\'', r"'\''");
    say(format_args!(
        "\nThe gateway is still up. This link signs you in to its console, once:\n\n  {console}\n\n\
         Connect any MCP client over Streamable HTTP:\n\n  \
         URL     {url}\n  \
         Header  Authorization: Bearer {agent}\n\n\
         That agent has no mandate, so its payments are held. Approve them in the console, or from another terminal:\n\n  \
         export LANGO_URL={url}\n  \
         export LANGO_TOKEN={approver}\n  \
         '{lango}' holds list\n  \
         '{lango}' holds approve ID\n\n\
         Ctrl-C stops the demo and deletes its data. `lango init` writes a configuration to keep."
    ))
}
