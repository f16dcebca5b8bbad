//! Another gateway on a bed's store and bank, with a folder of its own.

use std::path::Path;

use lango::clock::Clock;
use lango::server::Gateway;
use lango::server::config::Config;
use tempfile::TempDir;

use super::{Bed, Client, Serving, Store, eventually};

pub struct Node {
    pub gateway: Option<Gateway>,
    pub process: Option<Serving>,
    pub base: String,
    folder: TempDir,
}

impl Bed {
    /// Not started yet. It is on PostgreSQL, or the test fails.
    pub fn on_postgres() -> Self {
        Self::on(Store::postgres)
    }

    /// Writes a file that only its owner can read.
    pub fn write_key(&self, name: &str, content: impl AsRef<[u8]>) {
        let owner_only = std::os::unix::fs::PermissionsExt::from_mode(0o600);
        std::fs::set_permissions(self.write(name, content), owner_only).unwrap();
    }

    /// Not started yet. It has the bed's settings as they now are, and of its data folder only the store's key.
    pub fn node(&self) -> Node {
        let folder = tempfile::tempdir().unwrap();
        self.write_config();
        std::fs::create_dir(folder.path().join("policies")).unwrap();
        for name in ["lango.toml", "bank.toml", "profile.json"]
            .into_iter()
            .filter(|it| self.dir().join(it).exists())
        {
            std::fs::copy(self.dir().join(name), folder.path().join(name)).unwrap();
        }
        let key = self.dir().join("data/store.key");
        if !key.exists() {
            self.write_key("data/store.key", "the key that every node of this test has");
        }
        std::fs::create_dir(folder.path().join("data")).unwrap();
        std::fs::copy(key, folder.path().join("data/store.key")).unwrap();
        Node {
            gateway: None,
            process: None,
            base: String::new(),
            folder,
        }
    }
}

impl Node {
    pub fn dir(&self) -> &Path {
        self.folder.path()
    }

    pub fn edit_config(&self, old: &str, new: &str) {
        let path = self.dir().join("lango.toml");
        let text = std::fs::read_to_string(&path).unwrap();
        assert!(text.contains(old));
        std::fs::write(path, text.replace(old, new)).unwrap();
    }

    /// Runs it inside this process.
    pub async fn start(mut self, clock: &Clock) -> Self {
        let config = Config::read(&self.dir().join("lango.toml")).unwrap();
        let settings = config.resolve(&|_| None).unwrap();
        let gateway = Gateway::start(config, settings, clock.clone())
            .await
            .unwrap();
        gateway.ready().await;
        self.base = gateway.url().origin().ascii_serialization();
        self.gateway = Some(gateway);
        self
    }

    /// Runs the real `lango serve`.
    pub async fn spawn(&mut self) {
        let process = Serving::start(self.dir(), &["serve"], &[]).await;
        self.base.clone_from(&process.base);
        self.process = Some(process);
        let anonymous = Client {
            http: super::http_client(),
            base: self.base.clone(),
            token: String::new(),
            headers: Vec::new(),
        };
        eventually("readiness", async || {
            anonymous.get("/readyz").await.status == 200
        })
        .await;
    }

    pub async fn sweep(&self) {
        self.gateway.as_ref().unwrap().sweep().await.unwrap();
    }
}

impl Client {
    /// The same caller, whom the load balancer now sends to `node`.
    pub fn at(&self, node: &Node) -> Self {
        Self {
            base: node.base.clone(),
            ..self.clone()
        }
    }
}
