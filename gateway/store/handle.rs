//! The ledger of a running node: its rules, the store that they run on, and the clock that they run
//! by.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;

use super::clock_check::ClockCheck;
use super::disk::Disk;
use super::encryption::StoreKey;
use super::tally::Tally;
use super::{Lane, Location, OwnedReads, Store};
use crate::base::clock::Clock;
use crate::base::current::Current;
use crate::ledger::{Ledger, Stored, Tx};

#[derive(Clone)]
pub struct LedgerHandle {
    /// As they were when this handle was made. A reload makes another handle.
    pub rules: Arc<Ledger>,
    /// Transactions take their rules from here when they run, through whichever handle they came.
    pub rules_in_force: Current<Ledger>,
    pub store: Store,
    pub store_location: Location,
    pub store_key: Arc<StoreKey>,
    pub data_dir: PathBuf,
    pub disk: Arc<Disk>,
    pub clock: Clock,
    pub clock_check: Arc<ClockCheck>,
    /// Counts the events that get no audit record of their own.
    pub tally: Arc<Tally>,
}

impl LedgerHandle {
    /// Runs ledger work in a transaction. The time is read when the work starts, not when it is
    /// queued, so that expiry is judged at the moment of the commit.
    pub async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Ledger, &mut dyn Tx, Timestamp) -> Stored<T> + Send + 'static,
    ) -> Stored<T> {
        self.store.transact(self.bind(work)).await
    }

    /// The same, for new work that an agent asks for. It cannot hold up people or outcomes.
    pub async fn transact_for_agent<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Ledger, &mut dyn Tx, Timestamp) -> Stored<T> + Send + 'static,
    ) -> Stored<T> {
        self.store
            .transact_in(Lane::Agents, None, self.bind(work))
            .await
    }

    /// For frequent work. What `reads` would read is loaded first, together with the rest of the
    /// batch. See [`Tx::prefetch`].
    pub async fn transact_prefetching<T: Send + 'static>(
        &self,
        lane: Lane,
        reads: impl Fn(&Ledger, &mut dyn Tx, Timestamp) -> Stored<()> + Send + 'static,
        work: impl FnOnce(&Ledger, &mut dyn Tx, Timestamp) -> Stored<T> + Send + 'static,
    ) -> Stored<T> {
        self.store
            .transact_in(lane, Some(self.bind_reads(reads)), self.bind(work))
            .await
    }

    /// Runs ledger work that writes nothing. See [`Store::read`].
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Ledger, &mut dyn Tx, Timestamp) -> Stored<T> + Send + 'static,
    ) -> Stored<T> {
        self.store.read(self.bind(work)).await
    }

    /// The same, for frequent work that reads by key. Its reads are loaded with other callers'.
    pub async fn read_prefetching<T: Send + 'static>(
        &self,
        work: impl Fn(&Ledger, &mut dyn Tx, Timestamp) -> Stored<T> + Clone + Send + 'static,
    ) -> Stored<T> {
        let ahead = work.clone();
        let reads = self.bind_reads(move |ledger, tx, now| ahead(ledger, tx, now).map(drop));
        self.store.read_after(Some(reads), self.bind(work)).await
    }

    fn bind<T, Work>(&self, work: Work) -> impl FnOnce(&mut dyn Tx) -> Stored<T> + use<T, Work>
    where
        Work: FnOnce(&Ledger, &mut dyn Tx, Timestamp) -> Stored<T>,
    {
        let (ledger, clock) = (self.rules_in_force.clone(), self.clock_check.clone());
        move |tx: &mut dyn Tx| work(&ledger.get(), tx, clock.now())
    }

    fn bind_reads(
        &self,
        reads: impl Fn(&Ledger, &mut dyn Tx, Timestamp) -> Stored<()> + Send + 'static,
    ) -> OwnedReads {
        let (ledger, clock) = (self.rules_in_force.clone(), self.clock_check.clone());
        Box::new(move |tx| reads(&ledger.get(), tx, clock.now()))
    }

    /// Runs ledger work for an agent, and rolls back whatever it wrote.
    pub async fn dry_run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Ledger, &mut dyn Tx, Timestamp) -> Stored<T> + Send + 'static,
    ) -> Stored<T> {
        let (ledger, now) = (self.rules_in_force.clone(), self.clock_check.now());
        self.store
            .dry_run(move |tx| work(&ledger.get(), tx, now))
            .await
    }
}
