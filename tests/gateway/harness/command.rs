//! Runs the real `lango` binary.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use serde_json::Value;
use tokio::process::{Child, Command};

use super::eventually;

#[derive(Debug)]
pub struct Ran {
    pub succeeded: bool,
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.succeeded, "{self:#?}");
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn fails_with(&self, expected: &str) {
        assert!(
            !self.succeeded && self.stderr.contains(expected),
            "expected {expected:?} from {self:#?}"
        );
    }
}

pub fn command(dir: &Path, arguments: &[&str], env: &[(&str, &str)]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lango"));
    command
        .args(arguments)
        .current_dir(dir)
        .stdin(Stdio::null())
        .kill_on_drop(true);
    command
        .env_remove("LANGO_TOKEN")
        .env_remove("LANGO_URL")
        .env_remove("LANGO_LOG")
        .envs(env.iter().copied());
    command
}

pub async fn lango(dir: &Path, arguments: &[&str], env: &[(&str, &str)]) -> Ran {
    let output = command(dir, arguments, env).output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        succeeded: output.status.success(),
        status: output.status.code(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

/// A command that stays up. It is killed when this is dropped.
pub struct Serving {
    pub base: String,
    child: Child,
    log: PathBuf,
}

impl Serving {
    /// Waits until the command has printed its address.
    pub async fn start(dir: &Path, arguments: &[&str], env: &[(&str, &str)]) -> Self {
        Self::run(command(dir, arguments, env), dir).await
    }

    /// Runs `lango serve` from a shell that has first run `prelude`, such as a `ulimit`.
    pub async fn after(dir: &Path, prelude: &str) -> Self {
        let mut shell = Command::new("sh");
        shell.args([
            "-c",
            &format!("{prelude} && exec \"$0\" serve"),
            env!("CARGO_BIN_EXE_lango"),
        ]);
        shell
            .current_dir(dir)
            .stdin(Stdio::null())
            .kill_on_drop(true);
        Self::run(shell, dir).await
    }

    async fn run(mut command: Command, dir: &Path) -> Self {
        let log = dir.join("output.log");
        let file = File::create(&log).unwrap();
        let child = command
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .spawn()
            .unwrap();
        let mut serving = Self {
            base: String::new(),
            child,
            log,
        };
        eventually("the address", async || {
            let output = serving.output();
            assert!(
                serving.child.try_wait().unwrap().is_none(),
                "it ended: {output}"
            );
            let line = output.lines().find(|line| {
                line.to_lowercase().contains("listening on") || line.contains("URL  ")
            });
            let url = line.and_then(|line| line.rsplit(' ').next()?.strip_suffix("/mcp"));
            serving.base = url.unwrap_or_default().to_owned();
            url.is_some()
        })
        .await;
        serving
    }

    /// No file of its can grow past `bytes`, as on a full disk.
    pub fn limit_file_size(&self, bytes: u64) {
        let pid = self.child.id().unwrap().cast_signed();
        rlimit::prlimit(
            pid,
            rlimit::Resource::FSIZE,
            Some((bytes, rlimit::INFINITY)),
            None,
        )
        .unwrap();
    }

    pub fn output(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub async fn terminate(&self) {
        self.signal("TERM").await;
    }

    pub async fn signal(&self, name: &str) {
        let signal = format!("kill -s {name} {}", self.child.id().unwrap());
        assert!(
            Command::new("sh")
                .args(["-c", &signal])
                .status()
                .await
                .unwrap()
                .success()
        );
    }

    pub async fn kill(mut self) {
        self.child.kill().await.unwrap();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        self.child.wait().await.unwrap()
    }
}

/// A process that has ended but has not been reaped counts as gone.
pub async fn is_running(pid: &str) -> bool {
    let output = Command::new("ps")
        .args(["-o", "stat=", "-p", pid])
        .output()
        .await
        .unwrap();
    output
        .stdout
        .trim_ascii()
        .first()
        .is_some_and(|state| *state != b'Z')
}
