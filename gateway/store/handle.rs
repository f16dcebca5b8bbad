//! The ledger of a running node: its rules, the store that they run on, and the clock that they run
//! by.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;

use super::clock_check::ClockCheck;
use super::disk::Disk;
use super::encryption::StoreKey;
use super::tally::Tally;
use super::{Lane, Location, Store};
use crate::base::clock::Clock;
use crate::ledger::{Ledger, Stored, Tx};

pub struct LedgerHandle {
    pub rules: Arc<Ledger>,
    pub store: Store,
    pub store_location: Location,
    pub store_key: Arc<StoreKey>,
    pub data_dir: PathBuf,
    pub disk: Disk,
    pub clock: Clock,
    pub clock_check: Arc<ClockCheck>,
    /// Counts the events that get no audit record of their own.
    pub tally: Tally,
}

impl LedgerHandle {
    /// Runs ledger work in a transaction. The time is read when the work starts, not when it is
    /// queued, so that expiry is judged at the moment of the commit.
    pub async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Ledger, &mut dyn Tx, Timestamp) -> Stored<T> + Send + 'static,
    ) -> Stored<T> {
        self.transact_in(Lane::Others, work).await
    }

    /// The same, for new work that an agent asks for. It cannot hold up people or outcomes.
    pub async fn transact_for_agent<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Ledger, &mut dyn Tx, Timestamp) -> Stored<T> + Send + 'static,
    ) -> Stored<T> {
        self.transact_in(Lane::Agents, work).await
    }

    async fn transact_in<T: Send + 'static>(
        &self,
        lane: Lane,
        work: impl FnOnce(&Ledger, &mut dyn Tx, Timestamp) -> Stored<T> + Send + 'static,
    ) -> Stored<T> {
        let (ledger, clock) = (self.rules.clone(), self.clock_check.clone());
        self.store
            .transact_in(lane, move |tx| work(&ledger, tx, clock.now()))
            .await
    }

    /// Runs ledger work for an agent, and rolls back whatever it wrote.
    pub async fn dry_run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Ledger, &mut dyn Tx, Timestamp) -> Stored<T> + Send + 'static,
    ) -> Stored<T> {
        let (ledger, now) = (self.rules.clone(), self.clock_check.now());
        self.store.dry_run(move |tx| work(&ledger, tx, now)).await
    }
}
