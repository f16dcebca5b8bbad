//! Checks this node's clock against the store's, because budgets, duplicates and leases are all
//! measured in time.
//!
//! PostgreSQL has a clock, which every node is compared with. SQLite has none, so there the time is
//! compared with the machine's uptime, which nobody can set: that shows a jump while the gateway
//! runs. On both, the time must not be earlier than the latest that the store has recorded.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Store;
use crate::base::clock::{Clock, after};
use crate::ledger::audit::Body;
use crate::ledger::documents::Document;
use crate::ledger::{Stored, Tx};
use crate::model::audit::{Event, Kind};
use crate::model::reason::{Code, Reason};

/// The largest tolerated difference, which equals a lease's margin.
const TOLERANCE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum ClockFault {
    #[error(
        "This node's clock says {own}, but PostgreSQL's says {expected}. Correct the one that is wrong."
    )]
    DiffersFromDatabase { own: Timestamp, expected: Timestamp },
    #[error(
        "This node's clock jumped: it says {own}, where {expected} was due. \
         Correct the clock or, if it is right now, restart the gateway."
    )]
    Jumped { own: Timestamp, expected: Timestamp },
    #[error(
        "This node's clock says {own}, but the store has already recorded {latest}. \
         Correct the clock or, if it is right now, stop the gateway and run `lango store accept-clock`."
    )]
    BeforeRecords { own: Timestamp, latest: Timestamp },
}

impl From<ClockFault> for Reason {
    fn from(fault: ClockFault) -> Self {
        Code::ClockWrong.because(format!(
            "No side effect is sent until an operator mends the time. {fault}"
        ))
    }
}

/// The latest time at which a node with a trusted clock recorded anything.
#[derive(Serialize, Deserialize)]
struct Latest(Timestamp);

impl Document for Latest {
    const KIND: &str = "latest_time";

    fn id(&self) -> String {
        String::new()
    }
}

/// What the time was at some uptime, from which the present time follows without asking the store.
#[derive(Clone, Copy)]
struct Reference {
    time: Timestamp,
    uptime: Duration,
    is_from_database: bool,
}

#[derive(Clone, Copy, Default)]
struct Known {
    reference: Option<Reference>,
    latest: Timestamp,
    /// The end of the audit log when `latest` was last written, so that an idle node writes
    /// nothing.
    noted_seq: i64,
}

pub struct ClockCheck {
    clock: Clock,
    known: Mutex<Known>,
}

impl ClockCheck {
    pub fn new(clock: Clock) -> Self {
        Self {
            clock,
            known: Mutex::default(),
        }
    }

    pub fn check(&self) -> Result<(), ClockFault> {
        self.read().1
    }

    /// The time for the ledger. Of two that disagree it is the earlier, so that a wrong clock ends
    /// no hold or lease.
    pub fn now(&self) -> Timestamp {
        self.read().0
    }

    fn read(&self) -> (Timestamp, Result<(), ClockFault>) {
        let (
            Known {
                reference, latest, ..
            },
            own,
        ) = (*self.known.lock(), self.clock.now());
        if let Some(Reference {
            time,
            uptime,
            is_from_database,
        }) = reference
        {
            let elapsed_ms = self.clock.uptime().saturating_sub(uptime).as_millis();
            let expected = after(
                time,
                Duration::from_millis(elapsed_ms.try_into().unwrap_or(u64::MAX)),
            );
            if own.duration_since(expected).unsigned_abs() > TOLERANCE {
                let fault = match is_from_database {
                    true => ClockFault::DiffersFromDatabase { own, expected },
                    false => ClockFault::Jumped { own, expected },
                };
                return (own.min(expected), Err(fault));
            }
        }
        if after(own, TOLERANCE) < latest {
            return (own, Err(ClockFault::BeforeRecords { own, latest }));
        }
        (own, Ok(()))
    }

    /// Learns the store's time, and notes how far time has come. It runs at start and then every
    /// second.
    pub async fn refresh_from(self: &Arc<Self>, store: &Store) -> Stored<()> {
        let check = self.clone();
        store.transact(move |tx| check.refresh(tx)).await
    }

    fn refresh(&self, tx: &mut dyn Tx) -> Stored<()> {
        let noted = tx.get::<Latest>("", self.clock.now())?;
        let latest = match &noted {
            Some(Latest(time)) => *time,
            None => time_of_newest_record(tx)?,
        };
        // A test's stopped clock cannot be compared with the database's.
        let database_time = if self.clock.is_stopped() {
            None
        } else {
            tx.database_time()?
        };
        self.known.lock().latest = latest;
        if database_time.is_some() || self.check().is_ok() {
            let (time, uptime) = (
                database_time.unwrap_or_else(|| self.now()),
                self.clock.uptime(),
            );
            self.known.lock().reference = Some(Reference {
                time,
                uptime,
                is_from_database: database_time.is_some(),
            });
        }

        let (now, verdict) = self.read();
        let now = now.min(database_time.unwrap_or(now));
        let seq = tx.audit_head()?.seq;
        if verdict.is_ok() && latest < now && self.known.lock().noted_seq != seq {
            self.known.lock().noted_seq = seq;
            return tx.put(&Latest(now));
        }
        // From here on the newest record may come from a wrong clock.
        if noted.is_none() {
            tx.put(&Latest(latest))
        } else {
            Ok(())
        }
    }
}

fn time_of_newest_record(tx: &mut dyn Tx) -> Stored<Timestamp> {
    let newest = tx
        .audit_before(i64::MAX, 1)?
        .pop()
        .and_then(|record| Body::of(&record).ok());
    Ok(newest.map(|body| body.at).unwrap_or_default())
}

/// Takes `now` to be right, although a clock that ran ahead has left later times in the store.
pub fn accept_clock(tx: &mut dyn Tx, now: Timestamp) -> Stored<()> {
    let latest = tx.get::<Latest>("", now)?.map(|Latest(time)| time);
    tx.put(&Latest(now))?;
    tx.audit(
        &Event::new(Kind::StoreChanged, now)
            .with(json!({ "change": "clock_accepted", "latest": latest })),
    )
}
