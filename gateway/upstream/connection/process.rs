//! Runs a stdio upstream: an empty environment, drained logs, and no process left behind.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use secrecy::ExposeSecret;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;

use super::Program;
use crate::base::redact::Redactor;

const MAX_LOG_LINE_BYTES: u64 = 4096;
const EXIT_GRACE: Duration = Duration::from_secs(2);

pub(super) struct Process {
    server: Child,
    /// Leads the server's process group, and kills the group when its own input closes. That
    /// happens however the gateway ends, `kill -9` included, and it reaches grandchildren too.
    keeper: Child,
    last_log_line: JoinHandle<String>,
}

impl Process {
    pub fn spawn(
        name: &str,
        program: &Program,
        redactor: &Redactor,
    ) -> io::Result<(Self, ChildStdout, ChildStdin)> {
        let mut keeper = Command::new("/bin/sh");
        keeper
            .args(["-c", "read _; kill -s KILL 0"])
            .env_clear()
            .process_group(0);
        let keeper = keeper
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let group = keeper
            .id()
            .and_then(|id| i32::try_from(id).ok())
            .ok_or(io::ErrorKind::NotFound)?;

        let mut server = Command::new(&program.path)
            .args(program.arguments.iter().map(ExposeSecret::expose_secret))
            .current_dir(&program.folder)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .envs(
                program
                    .env
                    .iter()
                    .map(|(name, value)| (name, value.expose_secret())),
            )
            .process_group(group)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| {
                io::Error::other(format!("cannot start {}: {error}", program.path.display()))
            })?;
        let (Some(input), Some(output), Some(log)) = (
            server.stdin.take(),
            server.stdout.take(),
            server.stderr.take(),
        ) else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let last_log_line = tokio::spawn(drain(name.to_owned(), log, redactor.clone()));
        Ok((
            Self {
                server,
                keeper,
                last_log_line,
            },
            output,
            input,
        ))
    }

    pub async fn exited(&mut self) {
        // An error means that there is no child to wait for, which is the same news.
        let _ = self.server.wait().await;
    }

    /// Gives the server a moment to leave by itself, then ends its group. Says how it ended.
    pub async fn stop(mut self) -> String {
        let status = tokio::time::timeout(EXIT_GRACE, self.server.wait()).await;
        // Waiting closes the keeper's input first.
        let _ = self.keeper.wait().await;
        let _ = self.server.kill().await;
        let said = tokio::time::timeout(EXIT_GRACE, self.last_log_line)
            .await
            .ok()
            .and_then(Result::ok);
        let said = said
            .filter(|line| !line.is_empty())
            .map(|line| format!("; its last log line was {line:?}"));
        match status {
            Ok(Ok(status)) => format!(
                "its process ended with {status}{}",
                said.unwrap_or_default()
            ),
            _ => "its process was stopped".to_owned(),
        }
    }
}

/// A server blocks once its log pipe fills. Its lines may name customers, so they are debug output.
async fn drain(upstream: String, log: ChildStderr, redactor: Redactor) -> String {
    let mut log = BufReader::new(log);
    let (mut last, mut line, mut overlong) = (String::new(), Vec::new(), false);
    while (&mut log)
        .take(MAX_LOG_LINE_BYTES)
        .read_until(b'\n', &mut line)
        .await
        .is_ok_and(|read| read > 0)
    {
        let cut_short = line.len() as u64 == MAX_LOG_LINE_BYTES && !line.ends_with(b"\n");
        // A piece of a line could hold half a secret, which the redactor would not recognise.
        if !overlong && !cut_short && !line.trim_ascii().is_empty() {
            last = redactor.text(String::from_utf8_lossy(&line).trim());
            tracing::debug!(upstream, "{last:?}");
        }
        overlong = cut_short;
        line.clear();
    }
    last
}
