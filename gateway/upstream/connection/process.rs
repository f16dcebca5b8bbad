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
    /// A shell that leads the server's process group, and kills the group when its stdin closes.
    /// The pipe closes however the gateway ends, `kill -9` included, and the signal reaches
    /// grandchildren too.
    watchdog: Child,
    last_log_line: JoinHandle<String>,
}

impl Process {
    pub fn spawn(
        name: &str,
        program: &Program,
        redactor: &Redactor,
    ) -> io::Result<(Self, ChildStdout, ChildStdin)> {
        let mut watchdog = Command::new("/bin/sh");
        watchdog
            .args(["-c", "read _; kill -s KILL 0"])
            .env_clear()
            .process_group(0);
        let watchdog = watchdog
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let group = watchdog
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
                watchdog,
                last_log_line,
            },
            output,
            input,
        ))
    }

    pub async fn exited(&mut self) {
        // An error means that there is no child to wait for, so it has exited too.
        let _ = self.server.wait().await;
    }

    /// Waits `EXIT_GRACE` for the server to exit, then kills its process group. Returns a
    /// description of the exit.
    pub async fn stop(mut self) -> String {
        let status = tokio::time::timeout(EXIT_GRACE, self.server.wait()).await;
        // `wait` closes the watchdog's stdin first, which triggers the kill.
        let _ = self.watchdog.wait().await;
        let _ = self.server.kill().await;
        let last_line = tokio::time::timeout(EXIT_GRACE, self.last_log_line)
            .await
            .ok()
            .and_then(Result::ok);
        let last_line = last_line
            .filter(|line| !line.is_empty())
            .map(|line| format!("; its last log line was {line:?}"));
        match status {
            Ok(Ok(status)) => format!(
                "its process ended with {status}{}",
                last_line.unwrap_or_default()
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
