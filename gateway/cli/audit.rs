//! `lango audit`. All but `search` and `erase` read the store themselves, and work whether or not the gateway runs.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{Subcommand, ValueEnum};

use super::Options;
use super::admin::Admin;
use super::output::{or_dash, say, show, table, time};
use super::proof::ProofArgs;
use super::search::{self, Filters};
use crate::base::source::Source;
use crate::evidence::audit::{
    Checkpoint, Log, PublicKey, VerificationError, Verified, Votes, verify_export,
};
use crate::ledger::Erased;
use crate::model::audit::Kind;
use crate::model::caller::Identity;
use crate::server::api::Erasing;
use crate::server::api::views::AuditQuery;
use crate::server::config::Config;

#[derive(Subcommand)]
pub enum Audit {
    /// Check every record against the one before it, the log against its checkpoints, and votes against passkeys
    Verify {
        /// An export in JSON Lines to check instead of the gateway's store; needs no configuration
        #[arg(value_name = "EXPORT", requires = "keys")]
        export: Option<PathBuf>,
        /// A key to trust, as `lango audit key` prints it, or a file that holds one; may be repeated
        #[arg(long = "public-key", value_name = "KEY", value_parser = public_key)]
        keys: Vec<PublicKey>,
        /// A checkpoint that you kept elsewhere; may be repeated
        #[arg(long = "checkpoint", value_name = "FILE")]
        checkpoints: Vec<PathBuf>,
    },
    /// Find records, newest first, through the running gateway
    Search {
        /// Whatever finds a payment, or a record's number
        text: Option<String>,
        #[command(flatten)]
        filters: Filters,
        /// The kind of record, such as voted or frozen
        #[arg(long, hide_possible_values = true)]
        event: Option<Kind>,
        /// Who acted
        #[arg(long)]
        person: Option<String>,
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
    /// Print every record
    Export {
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
    /// Verify the log, then print a signed statement of its end, to keep off this machine
    Checkpoint,
    /// Print the public key that verifies this gateway's exports and checkpoints
    Key,
    /// Erase for good the personal data of what has ended, through the running gateway
    Erase {
        /// The first day to keep, in the profile's time zone, or an instant such as 2026-06-01T09:00:00Z
        #[arg(long, value_name = "TIME")]
        before: String,
        #[command(flatten)]
        proof: ProofArgs,
    },
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Format {
    /// JSON Lines, signed, which `lango audit verify` can check
    #[default]
    Jsonl,
    /// For spreadsheets
    Csv,
}

impl Audit {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let own_log = || log_of(&options.config()?);
        match self {
            Self::Search {
                text,
                filters,
                event,
                person,
                limit,
            } => {
                let query = AuditQuery {
                    event,
                    person: person.map(Identity::new),
                    ..filters.query(text).into()
                };
                search::audit(options, query, limit).await
            }
            Self::Erase { before, proof } => {
                let admin = Admin::connect(options)?;
                let erasing = Erasing {
                    before,
                    proof: proof.offered()?,
                };
                show(
                    options,
                    &admin.post::<Erased>(&["audit", "erase"], &erasing).await?,
                    erased,
                )
            }
            Self::Key => say(PublicKey::of(&own_log()?.key()?)),
            Self::Export { format } => export(&own_log()?, format),
            Self::Checkpoint => {
                let log = own_log()?;
                say(serde_json::to_string(&log.sign(&log.verify(Vec::new())?)?)?)
            }
            Self::Verify {
                export: Some(path),
                keys,
                checkpoints,
            } => show(
                options,
                &verify_export(&path, &keys, &read_checkpoints(&checkpoints, &keys)?)?,
                intact,
            ),
            Self::Verify {
                export: None,
                mut keys,
                checkpoints,
            } => {
                let log = own_log()?;
                match log.key() {
                    Err(VerificationError::NoKey) if !keys.is_empty() => {}
                    own => keys.push(PublicKey::of(&own?)),
                }
                show(
                    options,
                    &log.verify(read_checkpoints(&checkpoints, &keys)?)?,
                    intact,
                )
            }
        }
    }
}

pub fn log_of(config: &Config) -> anyhow::Result<Log> {
    Ok(Log {
        store: config.store()?,
        data_dir: config.data_dir(),
    })
}

fn export(log: &Log, format: Format) -> anyhow::Result<()> {
    let out = io::BufWriter::new(io::stdout().lock());
    let verdict = match format {
        Format::Jsonl => log.export_jsonl(out)?,
        Format::Csv => log.export_csv(out)?,
    };
    match verdict {
        // A machine can have access to the store without having an audit key.
        Err(cause @ (VerificationError::NoKey | VerificationError::NoCheckpoint)) => {
            eprintln!("warning: this export is not verified: {cause}")
        }
        verdict => drop(verdict.context("every record was exported, but the log does not verify")?),
    }
    Ok(())
}

fn public_key(given: &str) -> Result<PublicKey, String> {
    match Path::new(given) {
        path if path.is_file() => Source::read(path)
            .map_err(|error| error.to_string())?
            .text
            .parse(),
        _ => given
            .parse()
            .map_err(|rule| format!("there is no such file, and {rule}")),
    }
}

fn read_checkpoints(paths: &[PathBuf], keys: &[PublicKey]) -> anyhow::Result<Vec<Checkpoint>> {
    Ok(paths
        .iter()
        .map(|path| Checkpoint::read_under_any(path, keys))
        .collect::<Result<_, _>>()?)
}

fn erased(
    Erased {
        records,
        calls,
        entries,
        callbacks,
        mandates,
    }: &Erased,
) -> String {
    format!(
        "Erased the personal data of {records} audit records, {calls} calls, {entries} entries, \
         {callbacks} callbacks and {mandates} mandates."
    )
}

fn intact(verified: &Verified) -> String {
    let Verified {
        records,
        signed_through,
        signed_at,
        erased,
        ..
    } = verified;
    let when = signed_at
        .map(|at| format!(" at {}", time(at)))
        .unwrap_or_default();
    let erased = if *erased > 0 {
        format!(" The personal part of {erased} is erased.")
    } else {
        String::new()
    };
    format!(
        "The log is intact: {records} records, signed through record {signed_through}{when}.{erased}{}",
        signatures(&verified.votes)
    )
}

fn signatures(found: &Votes) -> String {
    if found.passkeys.is_empty() {
        return String::new();
    }
    let rows = found.passkeys.iter().map(|key| {
        [
            key.person.to_string(),
            key.fingerprint.clone(),
            time(key.added_at),
            or_dash(key.vouched_by.as_ref()),
            or_dash(key.ended_at.map(time)),
            key.votes.to_string(),
        ]
    });
    let header = ["PERSON", "PASSKEY", "ADDED", "VOUCHED BY", "ENDED", "VOTES"];
    format!(
        "\nOf {} votes, {} were signed by these passkeys. Any others rest on the gateway's word.\n{}",
        found.votes,
        found.signed_votes,
        table(header, rows, "")
    )
}
