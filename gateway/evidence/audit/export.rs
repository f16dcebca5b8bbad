//! The log as JSON Lines, whose last line carries a checkpoint, and the check of such a file far from its gateway.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Broken, Checkpoint, Log, PublicKey, Verification, VerificationError, Verified};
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
    /// Writes every record, and says whether they verified. If not, the export does not verify either.
    pub fn export_lines(
        &self,
        mut out: impl Write,
    ) -> anyhow::Result<Result<Verified, VerificationError>> {
        let (earlier, mut last) = (self.own_checkpoint().ok(), None);
        let verdict = self.inspect(|record| {
            last.replace(record)
                .map_or(Ok(()), |record| Line::write(record, None, &mut out))
        })?;
        let checkpoint = match &verdict {
            Ok(verified) => Some(self.sign(verified)?),
            Err(_) => earlier,
        };
        last.map(|record| Line::write(record, checkpoint, &mut out))
            .transpose()?;
        out.flush()?;
        Ok(verdict)
    }
}

/// Anyone can extend a chain, so every record of an export must stand under a signature by one of `keys`.
pub fn verify_export(
    path: &Path,
    keys: &[PublicKey],
    kept: &[Checkpoint],
) -> Result<Verified, VerificationError> {
    let fault = |message: String| SourceError::new(path.display(), message);
    let mut file = BufReader::new(File::open(path).map_err(|error| fault(error.to_string()))?);
    let (mut verification, mut carried, mut bytes) =
        (Verification::against(kept), None, Vec::new());
    for number in 1.. {
        bytes.clear();
        let read = file
            .by_ref()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut bytes);
        if read.map_err(|error| fault(error.to_string()))? == 0 {
            break;
        }
        let (text, encoding, _) = encoding_rs::UTF_8.decode(&bytes);
        if encoding != encoding_rs::UTF_8 {
            return Err(fault("this is not UTF-8 text; save it as UTF-8".to_owned()).into());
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
                ..fault(message)
            }
        })?;
        let record;
        (record, carried) = line.into_parts();
        verification.next(&record)?;
    }
    if let Some(checkpoint) = carried {
        if !checkpoint.is_signed_by_any(keys) {
            return Err(fault("its checkpoint was not signed by the audit key".to_owned()).into());
        }
        verification.end_with(&checkpoint)?;
    }
    match verification.finish()? {
        Verified {
            records,
            signed_through,
            signed_at: Some(_),
            ..
        } if signed_through < records => Err(Broken::Unsigned(signed_through + 1).into()),
        Verified {
            records,
            signed_at: None,
            ..
        } => Err(Broken::NoEnd(records).into()),
        verified => Ok(verified),
    }
}
