//! Sends this node's signed checkpoint to the channels that ask for it, so that a copy exists where
//! whoever can rewrite the log cannot reach it.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Channel;
use crate::base::clock::after;
use crate::evidence::audit::Checkpoint;
use crate::ledger::documents::Document;
use crate::ledger::{Alert, Message, Stored};
use crate::store::LedgerHandle;

/// Exists from when a node queues a checkpoint for a channel until its next one is due.
#[derive(Serialize, Deserialize)]
struct Queued {
    id: String,
    next_at: Timestamp,
}

impl Document for Queued {
    const KIND: &str = "checkpoint_queued";

    fn id(&self) -> String {
        self.id.clone()
    }

    fn expires_at(&self) -> Option<Timestamp> {
        Some(self.next_at)
    }
}

/// A checkpoint goes out even if the log has not grown, so that a receiver can treat silence as a
/// fault.
pub async fn round(
    ledger: &LedgerHandle,
    channels: &[Arc<Channel>],
    public_key: &[u8],
    latest: impl Fn() -> Option<Checkpoint>,
) -> Stored<()> {
    for channel in channels {
        let Some(every) = channel.checkpoints_every else {
            continue;
        };
        let id = format!("{} {} {every:?}", channel.name, hex::encode(public_key));
        let sought = id.clone();
        let queued = ledger.read(move |_, tx, now| tx.get::<Queued>(&sought, now));
        if queued.await?.is_some() {
            continue;
        }
        let Some(checkpoint) = latest() else {
            continue;
        };
        let name = channel.name.clone();
        let queueing = ledger.transact(move |_, tx, now| {
            let alert = Alert::Checkpoint(json!(checkpoint));
            tx.insert_message(&Message::new(&name, &format!("{id} {now}"), alert, now))?;
            let next_at = after(now, every);
            tx.put(&Queued { id, next_at })
        });
        queueing.await?;
    }
    Ok(())
}
