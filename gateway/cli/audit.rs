//! `lango audit`. These commands read the data folder, and work whether or not the gateway runs.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use clap::Subcommand;
use jiff::Timestamp;
use serde_json::json;

use super::Options;
use super::output::{say, show};
use crate::audit::{AUDIT_KEY_FILE, CHECKPOINT_FILE, Checkpoint, Head, Verification};
use crate::keys::SigningKey;
use crate::store::Location;

#[derive(Subcommand)]
pub enum Audit {
    /// Check every record against the one before it, and the log against its checkpoints
    Verify {
        /// A checkpoint that you kept elsewhere; may be repeated
        #[arg(long = "checkpoint", value_name = "FILE")]
        checkpoints: Vec<PathBuf>,
    },
    /// Print every record as JSON Lines
    Export,
    /// Verify the log, then print a signed statement of its end, to keep off this machine
    Checkpoint,
}

impl Audit {
    pub fn run(self, options: &Options) -> anyhow::Result<()> {
        let config = options.config()?;
        let (data_dir, store) = (config.data_dir(), config.store()?);
        match self {
            Self::Export => {
                let mut out = io::BufWriter::new(io::stdout().lock());
                store.read_audit(|record| anyhow::Ok(writeln!(out, "{}", serde_json::to_string(&record)?)?))?;
                Ok(out.flush()?)
            }
            Self::Checkpoint => {
                let key = audit_key(&data_dir)?;
                let (head, _) = verify(&store, &data_dir, &key, Vec::new())?;
                say(serde_json::to_string(&Checkpoint::sign(head, Timestamp::now(), &key))?)
            }
            Self::Verify { checkpoints } => {
                let (head, signed) = verify(&store, &data_dir, &audit_key(&data_dir)?, checkpoints)?;
                let report = json!({ "records": head.seq, "hash": head.hash, "signed_through": signed });
                show(options, &report, |_| {
                    format!("The log is intact: {} records, signed through record {signed}.", head.seq)
                })
            }
        }
    }
}

fn audit_key(data_dir: &Path) -> anyhow::Result<SigningKey> {
    ensure!(
        data_dir.join(AUDIT_KEY_FILE).exists(),
        "{} has no audit key; has this gateway ever run?",
        data_dir.display()
    );
    Ok(SigningKey::open(data_dir, AUDIT_KEY_FILE)?)
}

/// Returns the log's head, and the last record that a checkpoint vouches for.
fn verify(store: &Location, data_dir: &Path, key: &SigningKey, mut paths: Vec<PathBuf>) -> anyhow::Result<(Head, i64)> {
    paths.extend(Some(data_dir.join(CHECKPOINT_FILE)).filter(|own| own.exists()));
    ensure!(!paths.is_empty(), "{CHECKPOINT_FILE} is missing, so truncation cannot be ruled out; pass --checkpoint");
    // Read before the log's snapshot is taken, or a running gateway could sign past its end.
    let checkpoints: Vec<_> =
        paths.iter().map(|path| Checkpoint::read(path, key.public_key())).collect::<Result<_, _>>()?;
    let mut verification = Verification::against(&checkpoints);
    store.read_audit(|record| anyhow::Ok(verification.next(&record)?))?;
    Ok((verification.finish()?, checkpoints.iter().map(|checkpoint| checkpoint.seq).max().unwrap_or_default()))
}
