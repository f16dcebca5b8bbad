//! A gateway in a scratch folder, before a counting upstream named `bank`.

mod authenticator;
mod browser;
mod cable;
mod client;
mod command;
pub mod front;
mod hosted;
pub mod issuer;
mod look_alike;
mod node;
mod plain_rows;
mod receiver;
mod store;
mod upstream;

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use lango::clock::Clock;
use lango::server::Gateway;
use lango::server::config::Config;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tempfile::TempDir;

pub use authenticator::Authenticator;
pub use browser::{Browser, PASSWORD, Shown};
pub use cable::{Break, Cable};
pub use client::{Client, Reply, http_client, phone};
pub use command::{Ran, Serving, command, is_running, lango};
pub use hosted::Hosted;
pub use look_alike::{look_alike, prose, structured};
pub use node::Node;
pub use receiver::Receiver;
pub use store::{OwnServer, Store};
pub use upstream::{Framing, MANIFEST, Upstream};

pub const AGENT_SCOPES: &str = "payments:status payments:quote payments:execute";
pub const PERSON_SCOPES: &str = "approvals:decide admin:budget compliance:read";
pub const PUBLIC_URL: &str = "https://pay.example/mcp";
/// Noon in Nairobi, on a Monday.
const START: &str = "2026-06-01T09:00:00Z";

/// The parts of `lango.toml` that tests vary.
#[derive(Clone)]
pub struct Setup {
    pub public_url: &'static str,
    pub profile: String,
    /// The value of `policies`, as TOML.
    pub policies: String,
    /// Top-level keys.
    pub top: String,
    /// The bank's name in the configuration.
    pub upstream: &'static str,
    /// Where the gateway finds the bank, if something stands in front of it.
    pub bank_url: Option<String>,
    /// Further keys of `[upstreams.bank]`.
    pub bank: String,
    pub daily_limit: &'static str,
    /// Further tables.
    pub tables: String,
}

pub struct Bed {
    pub setup: Setup,
    pub bank: Upstream,
    pub clock: Clock,
    pub gateway: Option<Gateway>,
    pub process: Option<Serving>,
    pub store: Store,
    base: String,
    http: reqwest::Client,
    folder: TempDir,
}

impl Bed {
    /// Not started yet, so that `setup` and the files can be changed first.
    pub fn new() -> Self {
        Self::on(Store::chosen)
    }

    pub fn on(store: impl FnOnce(&Path) -> Store) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let setup = Setup {
            public_url: PUBLIC_URL,
            profile: "en-KE".to_owned(),
            policies: "\"policies\"".to_owned(),
            top: String::new(),
            upstream: "bank",
            bank_url: None,
            bank: "manifest = \"bank.toml\"".to_owned(),
            daily_limit: "1,000 KES",
            tables: String::new(),
        };
        let bed = Self {
            setup,
            bank: Upstream::start(),
            clock: Clock::stopped_at(START.parse().unwrap()),
            gateway: None,
            process: None,
            base: String::new(),
            http: http_client(),
            store: store(folder.path()),
            folder,
        };
        bed.write("bank.toml", MANIFEST);
        bed.write("policies/.keep", "");
        bed
    }

    pub async fn started() -> Self {
        Self::with(|_| {}).await
    }

    pub async fn with(change: impl FnOnce(&mut Self)) -> Self {
        let mut bed = Self::new();
        change(&mut bed);
        bed.start().await;
        bed
    }

    pub fn dir(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    /// Uses a copy of the shipped Kenyan profile, with each text replaced.
    pub fn edit_profile(&mut self, edits: &[(&str, &str)]) {
        let shipped = include_str!("../../../profiles/en-KE.json").to_owned();
        self.write(
            "profile.json",
            edits
                .iter()
                .fold(shipped, |text, (old, new)| text.replace(old, new)),
        );
        self.setup.profile = "profile.json".to_owned();
    }

    /// Gives the bank a `status` tool that settles its payments. It answers as scripted.
    pub fn add_status_tool(&self) {
        let schema =
            json!({ "type": "object", "properties": { "reference": { "type": "string" } } });
        self.bank
            .books()
            .tools
            .push(json!({ "name": "status", "inputSchema": schema }));
        self.bank
            .script("status", structured(json!({ "status": "accepted" })));
        self.write(
            "bank.toml",
            format!("{MANIFEST}{}", include_str!("../fixtures/bank-status.toml")),
        );
    }

    pub fn write_config(&self) -> PathBuf {
        let Setup {
            public_url,
            profile,
            policies,
            top,
            upstream,
            bank_url,
            bank,
            daily_limit,
            tables,
        } = &self.setup;
        let url = bank_url.clone().unwrap_or_else(|| self.bank.url());
        let store = self.store.setting();
        let text = format!(
            "listen = \"127.0.0.1:0\"\npublic_url = \"{public_url}\"\nprofile = \"{profile}\"\npolicies = {policies}\n{store}{top}\n\
             [upstreams.{upstream}]\nurl = \"{url}\"\n{bank}\n\
             [[budgets]]\nname = \"daily\"\nper = \"agent\"\nwindow = \"day\"\nlimit = \"{daily_limit}\"\n{tables}\n"
        );
        self.write("lango.toml", text)
    }

    /// Runs the gateway inside this process, on the bed's clock. Stops it first if it is running.
    pub async fn start(&mut self) {
        self.start_unready().await;
        self.gateway.as_ref().unwrap().ready().await;
    }

    pub async fn start_unready(&mut self) {
        self.stop().await;
        let config = Config::read(&self.write_config()).unwrap();
        let settings = config.resolve(&|_| None).unwrap();
        // Boxed, or a test that starts several beds at once overflows its stack in a debug build.
        let gateway = Box::pin(Gateway::start(config, settings, self.clock.clone()))
            .await
            .unwrap();
        self.base = gateway.url().origin().ascii_serialization();
        self.gateway = Some(gateway);
    }

    /// Writes the configuration and reloads it, as SIGHUP does. Gives what `/readyz` then says of it.
    pub async fn reload(&self) -> String {
        self.write_config();
        self.gateway.as_ref().unwrap().reload().await;
        self.config_health().await["file"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    pub async fn config_health(&self) -> Value {
        let mut reply = self.bearer("").get("/readyz").await;
        assert_eq!(reply.status, 200, "{reply:?}");
        reply.body["config"].take()
    }

    pub async fn stop(&mut self) {
        if let Some(gateway) = self.gateway.take() {
            Box::pin(gateway.stop()).await.unwrap();
        }
    }

    /// Runs the real `lango serve`, on the system clock.
    pub async fn spawn(&mut self, env: &[(&str, &str)]) {
        self.write_config();
        self.adopt(Serving::start(self.dir(), &["serve"], env).await)
            .await;
    }

    pub async fn spawn_after(&mut self, prelude: &str) {
        self.write_config();
        self.adopt(Serving::after(self.dir(), prelude).await).await;
    }

    async fn adopt(&mut self, process: Serving) {
        self.clock = Clock::default();
        self.base.clone_from(&process.base);
        self.process = Some(process);
        let anonymous = self.bearer("");
        eventually("readiness", async || {
            anonymous.get("/readyz").await.status == 200
        })
        .await;
    }

    pub async fn advance(&self, seconds: u64) {
        self.clock.advance(Duration::from_secs(seconds));
        self.gateway.as_ref().unwrap().sweep().await.unwrap();
    }

    pub fn bearer(&self, token: &str) -> Client {
        Client {
            http: self.http.clone(),
            base: self.base.clone(),
            token: token.to_owned(),
            headers: Vec::new(),
        }
    }

    pub fn token(
        &self,
        subject: &str,
        scopes: &str,
        from: Timestamp,
        lifetime: Duration,
    ) -> String {
        let issuer = self.store.issuer();
        let scopes: Vec<&str> = scopes.split_whitespace().collect();
        issuer
            .mint(subject, &scopes, from, lifetime)
            .unwrap()
            .expose_secret()
            .to_owned()
    }

    pub fn holder_of(&self, subject: &str, scopes: &str) -> Client {
        self.bearer(&self.token(
            subject,
            scopes,
            self.clock.now(),
            Duration::from_secs(90 * 24 * 3600),
        ))
    }

    pub fn agent(&self, name: &str) -> Client {
        self.holder_of(name, AGENT_SCOPES)
    }

    pub fn person(&self, name: &str) -> Client {
        self.holder_of(name, PERSON_SCOPES)
    }

    /// An agent with a mandate so wide that only budgets and rules stop it.
    pub async fn mandated(&self, name: &str) -> Client {
        self.grant(json!({ "agent": name })).await;
        self.agent(name)
    }

    pub async fn grant(&self, changes: Value) -> Reply {
        let mut terms = json!({ "agent": "agent", "total": "9,000,000 KES", "per_call": "9,000,000 KES", "expires": "30d" });
        terms
            .as_object_mut()
            .unwrap()
            .extend(changes.as_object().unwrap().clone());
        let reply = self.person("treasurer").post("/api/mandates", terms).await;
        assert_eq!(reply.status, 200, "{reply:?}");
        reply
    }

    /// What the largest spender has used of a budget in its current window.
    pub async fn spent(&self, budget: &str) -> String {
        let budgets = self.person("treasurer").get("/api/budgets").await.body;
        let balance = budgets
            .as_array()
            .unwrap()
            .iter()
            .find(|balance| balance["budget"] == budget)
            .unwrap();
        balance["spent"].as_str().unwrap().to_owned()
    }

    pub async fn state_of(&self, id: &str) -> String {
        self.person("treasurer")
            .get(&format!("/api/payments/{id}"))
            .await
            .state()
            .to_owned()
    }

    pub async fn payment(&self, id: &str) -> Value {
        self.person("treasurer")
            .get(&format!("/api/payments/{id}"))
            .await
            .body
    }

    /// What operators are told is wrong with an upstream.
    pub async fn problem_of(&self, name: &str) -> Option<String> {
        let reports = self.person("ann").get("/api/upstreams").await.body;
        let mut reports = reports.as_array().unwrap().iter();
        let report = reports.find(|report| report["name"] == name).unwrap();
        report["problem"].as_str().map(str::to_owned)
    }

    pub async fn until_up(&self, name: &str) {
        eventually("the upstream", async || {
            self.problem_of(name).await.is_none()
        })
        .await;
    }

    pub async fn until_state(&self, id: &str, state: &str) {
        eventually(state, async || self.state_of(id).await == state).await;
    }

    /// Writes a shell script that can be run as an upstream.
    pub fn write_script(&self, name: &str, body: &str) {
        let path = self.write(
            name,
            format!(
                "#!/bin/sh\nLANGO='{}'\n{body}\n",
                env!("CARGO_BIN_EXE_lango")
            ),
        );
        std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .unwrap();
    }

    pub async fn lango(&self, arguments: &[&str]) -> Ran {
        lango(self.dir(), arguments, &[]).await
    }

    /// Runs a command against the gateway as the bearer of `client`'s token.
    pub async fn lango_as(&self, client: &Client, arguments: &[&str]) -> Ran {
        lango(
            self.dir(),
            arguments,
            &[("LANGO_TOKEN", &client.token), ("LANGO_URL", &self.base)],
        )
        .await
    }

    /// The audit log, once whatever was waiting behind a reply has been committed.
    pub async fn audit(&self) -> Vec<Value> {
        if self.gateway.is_some() || self.process.is_some() {
            self.bearer("").get("/readyz").await;
        }
        let export = self.lango(&["audit", "export"]).await.ok();
        export
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub async fn events(&self, kind: &str) -> Vec<Value> {
        self.audit()
            .await
            .into_iter()
            .filter(|record| record["body"]["event"] == kind)
            .collect()
    }
}

/// Polls until `holds`. The limit only ends a test that would otherwise hang.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), polling)
        .await
        .unwrap_or_else(|_| panic!("never saw {what}"));
}
