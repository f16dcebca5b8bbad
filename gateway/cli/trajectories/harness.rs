//! The harness for one trajectory: a temporary gateway and sandbox, driven over HTTP with a manual
//! clock.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use jiff::Timestamp;
use reqwest::Method;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::observed::Observed;
use super::trajectory::{Trajectory, TrajectoryStep};
use crate::base::clock::Clock;
use crate::base::source::Source;
use crate::base::{duration, outbound, shipped};
use crate::cli::sandbox::{Received, Sandbox};
use crate::identity::tokens::EmbeddedIssuer;
use crate::model::money::Cost;
use crate::model::profile::Profile;
use crate::model::scope;
use crate::policy::{Bundle, Policy};
use crate::server::Gateway;
use crate::server::config::Config;

/// Noon in Nairobi, on a Monday.
const DEFAULT_START: &str = "2026-06-01T09:00:00Z";
/// Arbitrary costs in micro-USD, so that cost budgets have something to meter.
const DEFAULT_COSTS: [(&str, i64); 4] = [
    ("pay", 2000),
    ("quote", 500),
    ("status", 500),
    ("balance", 500),
];
const COST_METER: &str = "all-costs";
const TOKEN_LIFETIME: Duration = Duration::from_secs(3600);
/// How long to wait for the status checks that fall due during a `wait` step.
const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Harness {
    gateway: Gateway,
    clock: Clock,
    issuer: EmbeddedIssuer,
    http: reqwest::Client,
    sandbox: Sandbox,
    counted: Received,
    calls: HashMap<String, Observed>,
    _serving: AbortOnDropHandle<std::io::Result<()>>,
    _folder: TempDir,
}

impl Harness {
    /// Without a `policy` it runs under the shipped one.
    pub async fn start(trajectory: &Trajectory, policy: Option<&Bundle>) -> anyhow::Result<Self> {
        let (sandbox, listener) = (Sandbox::default(), TcpListener::bind("127.0.0.1:0").await?);
        let folder = tempfile::Builder::new().prefix("lango-eval-").tempdir()?;
        let profile = profile(trajectory)?;
        let text = configuration(
            trajectory,
            &Profile::load(&profile)?,
            listener.local_addr()?.port(),
        )?;
        let mut manifest = shipped::MANIFESTS
            .name_or_path("sandbox", folder.path())?
            .text;
        if let Some(rail) = &trajectory.rail {
            manifest = manifest.replacen("\"mobile_money\"", &json!(rail).to_string(), 1);
        }
        std::fs::write(folder.path().join("sandbox.toml"), manifest)?;
        std::fs::write(folder.path().join("profile.json"), profile.text)?;
        let config = Config::parse(
            Source::new("(its configuration)", &text),
            &folder.path().join("lango.toml"),
        )?;

        let mut settings = config.resolve(&|_| None)?;
        let mut lists = json!({ "blocked_payees": trajectory.blocked_payees });
        if let Some(allowed) = &trajectory.allowed_payees {
            lists["allowed_payees"] = json!(allowed);
        }
        let rules = trajectory
            .rules
            .as_ref()
            .map(|text| Source::new("(its rules)", text));
        let lists = Source::new("(its payees)", &lists.to_string());
        settings.bundle =
            policy
                .unwrap_or(&settings.bundle)
                .extended(rules, &lists, &settings.payee_forms)?;
        settings.policy = Policy::compile(&settings.bundle)?;

        let _serving = AbortOnDropHandle::new(tokio::spawn(sandbox.clone().serve_http(listener)));
        let clock = Clock::stopped_at(trajectory.start.map_or_else(|| DEFAULT_START.parse(), Ok)?);
        let gateway = Gateway::start(config, settings, clock.clone()).await?;
        gateway.ready().await;
        let issuer = gateway.config().embedded_issuer()?;
        let http = outbound::client_for(&gateway.url()).build()?;

        Ok(Self {
            gateway,
            clock,
            issuer,
            http,
            sandbox,
            counted: Received::default(),
            calls: HashMap::new(),
            _serving,
            _folder: folder,
        })
    }

    pub async fn run_step(&mut self, step: &TrajectoryStep) -> anyhow::Result<Observed> {
        let started = Instant::now();
        let (status, body) = match &step.wait {
            Some(length) => {
                self.wait(duration::parse(length).map_err(|cause| anyhow!(cause))?)
                    .await?
            }
            None => self.act(step).await?,
        };
        let mut observed = Observed::from_reply(status, &body);
        let received = self.sandbox.received();
        observed.executions = received.payments - self.counted.payments;
        observed.reads = received.reads - self.counted.reads;
        observed.took = started.elapsed();
        self.counted = received;
        if let Some(id) = &step.id {
            self.calls.insert(id.clone(), observed.clone());
        }
        Ok(observed)
    }

    async fn act(&self, step: &TrajectoryStep) -> anyhow::Result<(u16, Value)> {
        let id = step
            .subject()
            .and_then(|label| self.calls.get(label)?.id.as_str())
            .unwrap_or("none");
        let (path, body) = match step {
            TrajectoryStep {
                call: Some(tool), ..
            } => {
                let mut params =
                    json!({ "name": tool, "arguments": self.resolve_references(&step.arguments)? });
                if let Some(run) = &step.run {
                    params["_meta"] = json!({ "lango/run": run });
                }
                (
                    "/mcp".to_owned(),
                    Some(
                        json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }),
                    ),
                )
            }
            TrajectoryStep {
                approve: Some(_), ..
            } => (format!("/api/holds/{id}/approve"), Some(json!({}))),
            TrajectoryStep { deny: Some(_), .. } => {
                (format!("/api/holds/{id}/deny"), Some(json!({})))
            }
            TrajectoryStep {
                settled_as: Some(ended),
                ..
            } => (
                format!("/api/payments/{id}/settle"),
                Some(json!({ "as": ended, "note": "Settled by a trajectory." })),
            ),
            TrajectoryStep {
                mandate: Some(given),
                ..
            } => {
                let mut terms =
                    json!({ "agent": "agent", "expires": "30d", "per_call": given.get("total") });
                given
                    .iter()
                    .for_each(|(name, value)| terms[name] = value.clone());
                ("/api/mandates".to_owned(), Some(terms))
            }
            TrajectoryStep {
                freeze: Some(true), ..
            } => ("/api/freeze".to_owned(), Some(json!({}))),
            TrajectoryStep {
                freeze: Some(false),
                ..
            } => ("/api/unfreeze".to_owned(), Some(json!({}))),
            _ => (format!("/api/payments/{id}"), None),
        };
        let (default_subject, scopes) = if step.call.is_some() {
            ("agent", scope::AGENT)
        } else {
            ("approver", scope::PEOPLE)
        };
        let scopes = step.scopes.as_ref().map_or(scopes.to_vec(), |own| {
            own.iter().map(String::as_str).collect()
        });
        self.send(
            step.by.as_deref().unwrap_or(default_subject),
            &scopes,
            &path,
            body,
        )
        .await
    }

    /// `$first.id` is the id of the call `first`, and `$first.reference` a member of its result.
    fn resolve_references(
        &self,
        arguments: &Map<String, Value>,
    ) -> anyhow::Result<Map<String, Value>> {
        let fill = |value: &Value| {
            let earlier = value
                .as_str()
                .and_then(|text| text.strip_prefix('$')?.split_once('.'));
            match earlier.and_then(|(label, member)| Some((self.calls.get(label)?, member))) {
                None => Ok(value.clone()),
                Some((call, "id")) => Ok(call.id.clone()),
                Some((call, member)) => call
                    .result
                    .get(member)
                    .cloned()
                    .with_context(|| format!("{value} was not in that result")),
            }
        };
        arguments
            .iter()
            .map(|(name, value)| Ok((name.clone(), fill(value)?)))
            .collect()
    }

    /// Advances the clock, and waits for the status checks that become due.
    async fn wait(&self, length: Duration) -> anyhow::Result<(u16, Value)> {
        let pending = async || self.get("/api/payments?state=pending&limit=1000").await;
        let before = pending().await?;
        let until = crate::base::clock::after(self.clock.now(), length);
        let is_due = |call: &&Value| {
            Timestamp::deserialize(&call["next_check_at"]).is_ok_and(|at| at <= until)
        };
        let due: Vec<&Value> = before
            .iter()
            .filter(is_due)
            .map(|call| &call["id"])
            .collect();
        self.clock.advance(length);
        let started = Instant::now();
        self.gateway.sweep().await?;
        while pending()
            .await?
            .iter()
            .any(|call| due.contains(&&call["id"]))
        {
            ensure!(
                started.elapsed() < TIMEOUT,
                "a pending payment was due to be checked, and was not"
            );
            tokio::time::sleep(Duration::from_millis(5)).await;
            self.gateway.sweep().await?;
        }
        Ok((200, Value::Null))
    }

    /// What the gateway's own meter says that the calls cost.
    pub async fn cost(&self) -> anyhow::Result<Cost> {
        let balances = self.get("/api/budgets").await?;
        let meter = balances
            .iter()
            .find(|balance| balance["budget"] == COST_METER)
            .context("no cost was metered")?;
        Ok(Cost::deserialize(&meter["spent"])?)
    }

    /// Returns how many payments reached the sandbox since the last step.
    pub async fn stop(self) -> anyhow::Result<u32> {
        drop(self.http);
        self.gateway.stop().await?;
        Ok(self.sandbox.received().payments - self.counted.payments)
    }

    async fn get(&self, path: &str) -> anyhow::Result<Vec<Value>> {
        let (status, body) = self
            .send("observer", &[scope::COMPLIANCE], path, None)
            .await?;
        serde_json::from_value(body).with_context(|| format!("{path} answered {status}"))
    }

    async fn send(
        &self,
        who: &str,
        scopes: &[&str],
        path: &str,
        body: Option<Value>,
    ) -> anyhow::Result<(u16, Value)> {
        let token = self
            .issuer
            .mint(who, scopes, self.clock.now(), TOKEN_LIFETIME)?;
        let method = if body.is_some() {
            Method::POST
        } else {
            Method::GET
        };
        let mut request = self
            .http
            .request(method, self.gateway.url().join(path)?)
            .bearer_auth(token.expose_secret());
        if let Some(body) = &body {
            request = request.json(body);
        }
        let response = request
            .header("accept", "application/json, text/event-stream")
            .send()
            .await?;
        Ok((
            response.status().as_u16(),
            response.json().await.unwrap_or_default(),
        ))
    }
}

fn profile(trajectory: &Trajectory) -> anyhow::Result<Source> {
    #[derive(Deserialize)]
    struct Named {
        profile: String,
    }
    let (reference, base) = match (&trajectory.profile, trajectory.config_path()) {
        (None, Some(path)) => (
            Source::read(&path)?.toml::<Named>()?.profile,
            Config::read(&path)?.path(""),
        ),
        (own, _) => (
            own.clone().unwrap_or("en-KE".to_owned()),
            trajectory.path(""),
        ),
    };
    Ok(shipped::PROFILES.name_or_path(&reference, &base)?)
}

fn configuration(
    trajectory: &Trajectory,
    profile: &Profile,
    sandbox_port: u16,
) -> anyhow::Result<String> {
    // Use a short timeout only if a step simulates a hang.
    let hangs = trajectory.steps.iter().any(|step| {
        step.arguments
            .get("simulate")
            .is_some_and(|simulate| simulate == "timeout")
    });
    let timeout_ms = if hangs { 1000 } else { 30_000 };
    let mut text = format!(
        "listen = \"127.0.0.1:0\"\nprofile = \"profile.json\"\n[upstreams.sandbox]\nmanifest = \"sandbox.toml\"\n\
         url = \"http://127.0.0.1:{sandbox_port}/mcp\"\ntimeout_ms = {timeout_ms}\n"
    );
    let default_costs =
        DEFAULT_COSTS.map(|(tool, micro_usd)| (tool.to_owned(), Cost { micro_usd }));
    for (tool, cost) in trajectory
        .costs
        .clone()
        .unwrap_or(BTreeMap::from(default_costs))
    {
        writeln!(text, "tools.{}.cost = {}", json!(tool), json!(cost))?;
    }
    let mut budget = |name: &str,
                      per: &dyn ToString,
                      window: &dyn ToString,
                      limit: String,
                      counts: &str| {
        let (per, window) = (per.to_string(), window.to_string());
        writeln!(
            text,
            "[[budgets]]\nname = {name:?}\nper = {per:?}\nwindow = {window:?}\nlimit = {limit:?}\ncounts = [{counts:?}]"
        )
    };
    budget(
        COST_METER,
        &"all",
        &"total",
        "1,000,000 USD".to_owned(),
        "cost",
    )?;
    for (index, own) in trajectory.budgets.iter().flatten().enumerate() {
        budget(
            &format!("budget-{}", index + 1),
            &own.per,
            &own.window,
            own.limit.to_string(),
            "pay",
        )?;
    }
    for currency in profile
        .limits
        .keys()
        .filter(|_| trajectory.budgets.is_none())
    {
        budget(
            &format!("ample-{currency}"),
            &"agent",
            &"day",
            format!("100,000,000 {currency}"),
            "pay",
        )?;
    }
    Ok(text)
}
