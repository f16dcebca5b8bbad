//! The store under a bed: SQLite, or a fresh database on a real PostgreSQL.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use lango::EmbeddedIssuer;
use lango::server::config::Config;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio_postgres::{NoTls, SimpleQueryMessage};
use uuid::Uuid;

use super::PUBLIC_URL;

/// A server's URL, without a database. When it is set, every bed runs on that server.
const SERVER_VARIABLE: &str = "LANGO_TEST_POSTGRES";

/// Databases to empty and use again, with their servers. Dropping one takes a checkpoint, which outlasts most tests.
static USED: Mutex<Vec<(String, String)>> = Mutex::new(Vec::new());

pub struct Store {
    data_dir: PathBuf,
    /// The server's URL, and the database's name.
    postgres: Option<(String, String)>,
    issuer: OnceLock<EmbeddedIssuer>,
    sqlite_lock: Mutex<Option<rusqlite::Connection>>,
}

impl Store {
    /// Whichever store this run of the tests is for.
    pub fn chosen(dir: &Path) -> Self {
        std::env::var(SERVER_VARIABLE)
            .map_or_else(|_| Self::sqlite(dir), |server| Self::on(&server, dir))
    }

    pub fn sqlite(dir: &Path) -> Self {
        Self {
            data_dir: dir.join("data"),
            postgres: None,
            issuer: OnceLock::new(),
            sqlite_lock: Mutex::default(),
        }
    }

    pub fn postgres(dir: &Path) -> Self {
        Self::on(
            &std::env::var(SERVER_VARIABLE)
                .expect("this test needs a server: use `tests/run postgres`"),
            dir,
        )
    }

    pub fn on(server: &str, dir: &Path) -> Self {
        let (mut store, name) = (
            Self::sqlite(dir),
            format!("test_{}", Uuid::new_v4().simple()),
        );
        let admin = |sql: String| run_sql(&format!("{server}/postgres"), &sql).unwrap();
        let used = USED.lock().extract_if(.., |(on, _)| on == server).next();
        if let Some((_, old)) = used {
            // Under a new name, the last test's gateways cannot find it again.
            admin(format!(
                "ALTER DATABASE {old} RENAME TO {name}; ALTER DATABASE {name} RESET ALL"
            ));
            admin(format!("ALTER DATABASE {name} ALLOW_CONNECTIONS true"));
            run_sql(
                &format!("{server}/{name}"),
                "DROP SCHEMA public CASCADE; CREATE SCHEMA public",
            )
            .unwrap();
        } else {
            admin(format!("CREATE DATABASE {name} TEMPLATE template0"));
        }
        store.postgres = Some((server.to_owned(), name));
        store
    }

    pub fn url(&self) -> Option<String> {
        self.postgres
            .as_ref()
            .map(|(server, name)| format!("{server}/{name}"))
    }

    pub fn is_postgres(&self) -> bool {
        self.postgres.is_some()
    }

    /// For `lango.toml`.
    pub fn setting(&self) -> String {
        self.url()
            .map(|url| format!("store = \"{url}\"\n"))
            .unwrap_or_default()
    }

    pub fn issuer(&self) -> &EmbeddedIssuer {
        self.issuer.get_or_init(|| {
            // The bed's own configuration may not be written yet.
            let path = self.data_dir.with_file_name("issuer.toml");
            std::fs::write(
                &path,
                format!(
                    "profile = \"en-KE\"\npublic_url = \"{PUBLIC_URL}\"\n{}",
                    self.setting()
                ),
            )
            .unwrap();
            Config::read(&path).unwrap().embedded_issuer().unwrap()
        })
    }

    /// For when the issuer's key has been replaced.
    pub fn forget_issuer(&mut self) {
        self.issuer.take();
    }

    /// Runs one statement behind the gateway's back, and gives the first column of its rows, which must be text.
    pub fn sql(&self, statement: &str) -> Vec<String> {
        if let Some(url) = self.url() {
            return run_sql(&url, statement).unwrap();
        }
        let connection = self.sqlite_connection();
        let mut prepared = connection.prepare(statement).unwrap();
        prepared
            .query_map([], |row| row.get(0))
            .unwrap()
            .map(Result::unwrap)
            .collect()
    }

    /// Makes SQLite locked by another program, or PostgreSQL read-only, or mends it.
    pub fn set_writable(&self, is_writable: bool) {
        let Some((server, name)) = &self.postgres else {
            let lock = (!is_writable).then(|| self.sqlite_connection());
            lock.iter()
                .for_each(|connection| connection.execute_batch("BEGIN IMMEDIATE").unwrap());
            return *self.sqlite_lock.lock() = lock;
        };
        let admin = |sql: String| run_sql(&format!("{server}/postgres"), &sql).unwrap();
        admin(format!(
            "ALTER DATABASE {name} SET default_transaction_read_only = {}",
            !is_writable
        ));
        // A connection keeps the default that it began with.
        admin(disconnect_all(name));
    }

    fn sqlite_connection(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.data_dir.join("lango.db")).unwrap()
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let Some((server, name)) = &self.postgres {
            let admin = |sql: String| run_sql(&format!("{server}/postgres"), &sql);
            let closed = admin(format!("ALTER DATABASE {name} ALLOW_CONNECTIONS false"));
            // The test may have stopped its server.
            if closed.and_then(|_| admin(disconnect_all(name))).is_ok() {
                USED.lock().push((server.clone(), name.clone()));
            }
        }
    }
}

fn disconnect_all(database: &str) -> String {
    format!(
        "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = '{database}'"
    )
}

/// On a thread of its own, so that a bed can be made and dropped without awaiting.
fn run_sql(url: &str, sql: &str) -> Result<Vec<String>, tokio_postgres::Error> {
    let work = async {
        let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
        tokio::spawn(connection);
        let first_column = |message| match message {
            SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
            _ => None,
        };
        Ok(client
            .simple_query(sql)
            .await?
            .into_iter()
            .filter_map(first_column)
            .collect())
    };
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
    };
    std::thread::scope(|scope| scope.spawn(|| runtime().block_on(work)).join().unwrap())
}

/// A server for one test to stop and to set up as it likes.
pub struct OwnServer {
    pub url: String,
    folder: TempDir,
}

impl OwnServer {
    pub async fn start(settings: &[&str]) -> Self {
        let mut server = Self {
            url: String::new(),
            folder: tempfile::tempdir().unwrap(),
        };
        server.resume(settings).await;
        server
    }

    pub async fn resume(&mut self, settings: &[&str]) {
        let output = tokio::process::Command::from(self.script("start"))
            .args(settings)
            .output()
            .await
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        self.url = String::from_utf8(output.stdout).unwrap().trim().to_owned();
    }

    pub async fn crash(&self) {
        assert!(
            tokio::process::Command::from(self.script("stop"))
                .status()
                .await
                .unwrap()
                .success()
        );
    }

    /// Writes a file in the server's data folder.
    pub fn write(&self, name: &str, content: &str) {
        let path = self.folder.path().join("data").join(name);
        std::fs::write(&path, content).unwrap();
        std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))
            .unwrap();
    }

    fn script(&self, action: &str) -> Command {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/postgres"));
        command.arg(action).arg(self.folder.path());
        command
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        let _ = self.script("stop").output();
    }
}
