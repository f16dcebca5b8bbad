//! Exports the log as JSON Lines, with a checkpoint on the last line, and verifies such a file
//! offline.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{ChainError, Checkpoint, Log, PublicKey, Verification, VerificationError, Verified};
use crate::base::source::SourceError;
use crate::ledger::audit::Record;

/// Far more than a request of the largest size can put in a record.
const MAX_LINE_BYTES: u64 = 32 << 20;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    seq: i64,
    body: Box<RawValue>,
    personal: Option<Box<RawValue>>,
    personal_digest: String,
    hash: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    checkpoint: Option<Checkpoint>,
}

impl Line {
    fn write(
        record: Record,
        checkpoint: Option<Checkpoint>,
        out: &mut impl Write,
    ) -> anyhow::Result<()> {
        let Record {
            seq,
            body,
            personal,
            personal_digest,
            hash,
        } = record;
        let line = serde_json::to_string(&Self {
            seq,
            body,
            personal,
            personal_digest,
            hash,
            checkpoint,
        })?;
        Ok(writeln!(out, "{line}")?)
    }

    fn into_parts(self) -> (Record, Option<Checkpoint>) {
        let Self {
            seq,
            body,
            personal,
            personal_digest,
            hash,
            checkpoint,
        } = self;
        (
            Record {
                seq,
                body,
                personal,
                personal_digest,
                hash,
            },
            checkpoint,
        )
    }
}

impl Log {
    /// Writes every record, and returns the result of verifying the log. The export of a broken log
    /// gets no new signature.
    pub fn export_jsonl(
        &self,
        mut out: impl Write,
    ) -> anyhow::Result<Result<Verified, VerificationError>> {
        let earlier = self.own_checkpoint().ok();
        // Write one record behind, so that the last can carry the checkpoint.
        let mut last = None;
        let verdict = self.inspect(|record| match last.replace(record) {
            Some(previous) => Line::write(previous, None, &mut out),
            None => Ok(()),
        })?;
        let checkpoint = match &verdict {
            Ok(verified) => Some(self.sign(verified)?),
            Err(_) => earlier,
        };
        if let Some(record) = last {
            Line::write(record, checkpoint, &mut out)?;
        }
        out.flush()?;
        Ok(verdict)
    }
}

/// Verifies an export. Anyone can extend a hash chain, so every record must be covered by a
/// checkpoint signed by one of `keys`.
pub fn verify_export(
    path: &Path,
    keys: &[PublicKey],
    checkpoints: &[Checkpoint],
) -> Result<Verified, VerificationError> {
    let file_error = |message: String| SourceError::new(path.display(), message);
    let mut file = BufReader::new(File::open(path).map_err(|error| file_error(error.to_string()))?);
    let mut verification = Verification::against(checkpoints);
    let mut last_checkpoint = None;
    let mut bytes = Vec::new();
    for number in 1.. {
        bytes.clear();
        let read = file
            .by_ref()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut bytes);
        if read.map_err(|error| file_error(error.to_string()))? == 0 {
            break;
        }
        let (text, encoding, _) = encoding_rs::UTF_8.decode(&bytes);
        if encoding != encoding_rs::UTF_8 {
            return Err(file_error("this is not UTF-8 text; save it as UTF-8".to_owned()).into());
        }
        if text.trim().is_empty() {
            continue;
        }
        let line: Line = serde_json::from_str(&text).map_err(|_| {
            let seq = verification.next_seq();
            let message = format!(
                "record {seq} was altered or cut short, or this is not an export in JSON Lines"
            );
            SourceError {
                line: Some(number),
                ..file_error(message)
            }
        })?;
        let (record, checkpoint) = line.into_parts();
        last_checkpoint = checkpoint;
        verification.next(&record)?;
    }
    if let Some(checkpoint) = last_checkpoint {
        if !checkpoint.is_signed_by_any(keys) {
            return Err(
                file_error("its checkpoint was not signed by the audit key".to_owned()).into(),
            );
        }
        verification.end_with(&checkpoint)?;
    }
    match verification.finish()? {
        Verified {
            records,
            signed_through,
            signed_at: Some(_),
            ..
        } if signed_through < records => Err(ChainError::Unsigned(signed_through + 1).into()),
        Verified {
            records,
            signed_at: None,
            ..
        } => Err(ChainError::NoEnd(records).into()),
        verified => Ok(verified),
    }
}
