//! Verifies the audit log's hash chain against signed checkpoints.

use jiff::Timestamp;
use serde::Serialize;

use super::Checkpoint;
use super::erasures::Erasures;
use super::passkeys::{Signatures, Votes};
use crate::base::digest::digest;
use crate::ledger::audit::{Head, Record};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChainError {
    #[error("record {0} is missing or out of order")]
    Missing(i64),
    #[error("record {0} was altered")]
    Altered(i64),
    #[error(
        "record {0} was altered: its personal part is gone, and the log has no erasure that covers it"
    )]
    Stripped(i64),
    #[error(
        "record {0} is not the one that a checkpoint signed: it or an earlier one was rewritten"
    )]
    Rewritten(i64),
    #[error(
        "the log ends at record {ends_at}, but a checkpoint signed record {signed}: it was truncated"
    )]
    Truncated { ends_at: i64, signed: i64 },
    #[error(
        "record {0} and those after it are under no signed checkpoint: they were added, or the export truncated"
    )]
    Unsigned(i64),
    #[error(
        "the export ends at record {0} without its checkpoint: it was truncated, or never signed"
    )]
    NoEnd(i64),
    #[error("record {0} is not borne out by a passkey: {1}")]
    Forged(i64, &'static str),
}

impl ChainError {
    /// The first record that is bad or absent.
    pub fn seq(&self) -> i64 {
        match self {
            Self::Missing(seq)
            | Self::Altered(seq)
            | Self::Stripped(seq)
            | Self::Rewritten(seq)
            | Self::Forged(seq, _)
            | Self::Unsigned(seq) => *seq,
            Self::Truncated { ends_at, .. } | Self::NoEnd(ends_at) => ends_at + 1,
        }
    }
}

/// The summary of a log that verified.
#[derive(Clone, Debug, Serialize)]
pub struct Verified {
    pub records: i64,
    pub hash: String,
    /// The last record covered by a checkpoint, and when that checkpoint was signed.
    pub signed_through: i64,
    pub signed_at: Option<Timestamp>,
    /// How many records have lost their personal part.
    pub erased: u64,
    #[serde(flatten)]
    pub votes: Votes,
}

impl Verified {
    pub fn head(&self) -> Head {
        Head {
            seq: self.records,
            hash: self.hash.clone(),
        }
    }
}

/// Checks records one at a time from the first, so a log of any size needs little memory.
pub struct Verification<'a> {
    head: Head,
    checkpoints: &'a [Checkpoint],
    /// The sequence number and time of the furthest checkpoint.
    signed: Option<(i64, Timestamp)>,
    erasures: Erasures,
    signatures: Signatures,
}

impl<'a> Verification<'a> {
    /// The caller has checked the checkpoints' signatures.
    pub fn against(checkpoints: &'a [Checkpoint]) -> Self {
        Self {
            head: Head::default(),
            checkpoints,
            signed: checkpoints
                .iter()
                .map(|checkpoint| (checkpoint.seq, checkpoint.at))
                .max(),
            erasures: Erasures::default(),
            signatures: Signatures::default(),
        }
    }

    pub fn next_seq(&self) -> i64 {
        self.head.seq + 1
    }

    pub fn next(&mut self, record: &Record) -> Result<(), ChainError> {
        let seq = self.next_seq();
        if record.seq != seq {
            return Err(ChainError::Missing(seq));
        }
        let personal_intact = record
            .personal
            .as_ref()
            .is_none_or(|personal| digest([personal.get()]) == record.personal_digest);
        if !personal_intact || record.hash_after(&self.head) != record.hash {
            return Err(ChainError::Altered(seq));
        }
        if self
            .checkpoints
            .iter()
            .any(|signed| signed.seq == seq && signed.hash != record.hash)
        {
            return Err(ChainError::Rewritten(seq));
        }
        self.head = Head {
            seq,
            hash: record.hash.clone(),
        };
        self.erasures.observe(record);
        (self.signatures.observe(record)).map_err(|cause| ChainError::Forged(seq, cause))
    }

    /// Applies the checkpoint on an export's last line. If it signs an earlier record, the records
    /// after that one are unsigned.
    pub fn end_with(&mut self, checkpoint: &Checkpoint) -> Result<(), ChainError> {
        if checkpoint.seq < self.head.seq {
            return Err(ChainError::Unsigned(checkpoint.seq + 1));
        }
        if checkpoint.seq == self.head.seq && checkpoint.hash != self.head.hash {
            return Err(ChainError::Rewritten(checkpoint.seq));
        }
        self.signed = self.signed.max(Some((checkpoint.seq, checkpoint.at)));
        Ok(())
    }

    pub fn finish(self) -> Result<Verified, ChainError> {
        let Head { seq: records, hash } = self.head;
        let (signed, signed_at) = self.signed.unzip();
        let signed = signed.unwrap_or_default();
        if signed > records {
            return Err(ChainError::Truncated {
                ends_at: records,
                signed,
            });
        }
        if let Some(seq) = self.erasures.first_not_covered() {
            return Err(ChainError::Stripped(seq));
        }
        Ok(Verified {
            records,
            hash,
            signed_through: signed,
            signed_at,
            erased: self.erasures.count,
            votes: self.signatures.found,
        })
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;
    use serde_json::value::to_raw_value;

    use super::{ChainError, Verification};
    use crate::ledger::audit::{Head, Record};
    use crate::model::audit::{Event, Kind};

    fn log() -> Vec<Record> {
        let mut head = Head::default();
        let second = |n| Timestamp::from_second(n).unwrap();
        let erasure = Event::new(Kind::Erased, second(9)).with(json!({ "before": second(2) }));
        // Clocks differ between nodes, so times need not rise.
        ([1, 0, 2, 4, 3]
            .map(|n| Event::new(Kind::Started, second(n)))
            .into_iter()
            .chain([erasure]))
        .map(|event| {
            let record = Record::seal(&event, &head).unwrap();
            head = Head {
                seq: record.seq,
                hash: record.hash.clone(),
            };
            record
        })
        .collect()
    }

    fn verify(records: &[Record]) -> Result<i64, ChainError> {
        let mut verification = Verification::against(&[]);
        records
            .iter()
            .try_for_each(|record| verification.next(record))?;
        verification.finish().map(|verified| verified.records)
    }

    #[test]
    fn a_personal_part_may_go_by_a_recorded_erasure_and_may_not_be_edited() {
        let without = |seqs: &[usize], length: usize| {
            let mut records = log();
            seqs.iter().for_each(|seq| records[seq - 1].personal = None);
            verify(&records[..length])
        };
        assert_eq!(without(&[1, 2], 6), Ok(6));
        assert_eq!(without(&[1, 2], 5), Err(ChainError::Stripped(1)));
        assert_eq!(without(&[1, 2, 3, 4, 5], 6), Err(ChainError::Stripped(3)));
        assert_eq!(without(&[2, 5], 6), Err(ChainError::Stripped(5)));

        let mut records = log();
        records[1].personal = Some(to_raw_value(&json!({"detail": 7})).unwrap());
        assert_eq!(verify(&records), Err(ChainError::Altered(2)));
    }

    #[test]
    fn the_first_bad_record_is_named() {
        let mut records = log();
        records[2].body = to_raw_value(&json!({})).unwrap();
        assert_eq!(verify(&records), Err(ChainError::Altered(3)));
        records.remove(0);
        assert_eq!(verify(&records), Err(ChainError::Missing(1)));
    }
}
