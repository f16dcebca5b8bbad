//! The rules for keys, holds and money, written once over any [`Tx`].
//!
//! Nothing here reads a clock or the network. Every change of a call's state goes through
//! [`Ledger::commit`], which derives the entries from the state, so the two cannot disagree.

mod admission;
pub mod audit;
pub mod batches;
mod budgets;
mod call;
mod commit_token;
mod controls;
mod deferral;
mod delivery;
pub mod documents;
pub mod earlier_results;
pub mod enrolment;
mod error;
pub mod gauges;
mod holds;
mod intent;
mod outbox;
mod overdue;
pub mod payees;
mod permissions;
mod prefetch;
mod reminders;
pub mod retention;
mod rollback;
pub mod same_person;
pub mod search;
mod second_step;
mod settlement;
pub mod signed_votes;
pub mod statements;
mod tx;
mod upgrade;
mod upstreams;
mod visible_calls;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use uuid::Uuid;

pub use admission::coverage::Coverage;
pub use admission::duplicates::like_payments;
pub use admission::facts::{Facts, History, Lookup};
pub use admission::{Admission, Clearance, Plan, Refusal, freeze_on};
pub use budgets::balances::Balance;
pub use budgets::usage::{Share, Usage};
pub use call::{
    Call, Hold, SecretArguments, Substate, Vote, provider_reference, receipt_reference,
};
pub use commit_token::CommitToken;
pub use deferral::{Deferral, DeferralPlan, MAX_DEFERRAL};
pub use delivery::{ChannelFault, DeliveryFailure, Retry};
pub use earlier_results::{Purpose, Remembered, ResultId, ResultUse, Sighting};
pub use error::{StoreError, Stored};
pub use holds::Consent;
pub use intent::Intent;
pub use outbox::{Alert, CallBrief, Message};
pub use overdue::OverdueSearch;
pub use permissions::{OutsideGroups, Permissions, QuorumStatus};
pub use retention::erasure::{Erased, Erasure, erased_key};
pub use rollback::{
    freeze_copy, freeze_if_rolled_back, freeze_if_short_of, is_for_lost_history, lost_history,
};
pub use second_step::FirstStep;
pub use settlement::callbacks::{Callback, CallbackStatus, Notice, Relaying};
pub use settlement::escrow::{Escrow, EscrowLink, EscrowStep, EscrowUpdate};
pub use settlement::escrow_polls::{Poll, PolledEscrow};
pub use settlement::outcome::{Outcome, Reply};
pub use settlement::{ManualSettlement, ProviderReport, Settlement, Source};
pub use tx::{CallFilter, LedgerOnly, LedgerWrites, Reads, Tx};
pub use upgrade::rewrite_secrets;
pub use upstreams::{KnownUpstream, retire_upstream};

use crate::model::audit::{Event, Kind};
use crate::model::budget::{Budget, Entry};
use crate::model::caller::Identity;
use crate::model::reason::{Code, Reason};
use crate::model::state::State;
use crate::model::team::{Team, Teams};

/// How many calls one transaction expires or recovers.
const SWEEP_BATCH: u32 = 256;

/// The result of something a person or an agent asked the ledger to do. A `Reason` for saying
/// no still commits, since looking at a call may have expired it.
pub type CommandResult<T> = Stored<Result<T, Reason>>;

pub struct Ledger {
    budgets: Vec<Budget>,
    zone: TimeZone,
    channels: Vec<String>,
    teams: Arc<Teams>,
    /// Whether other nodes may be using the same store.
    is_shared: bool,
    /// See [`Ledger::doubt_meters`].
    are_meters_in_doubt: AtomicBool,
    /// For how long after a restore is unfrozen every new key is held for a person.
    hold_after_restore: Duration,
}

impl Ledger {
    pub fn new(mut budgets: Vec<Budget>, zone: TimeZone) -> Self {
        let simulated: Vec<Budget> = budgets
            .iter()
            .filter_map(Budget::for_simulated_money)
            .collect();
        budgets.extend(simulated);
        Self {
            budgets,
            zone,
            channels: Vec::new(),
            teams: Arc::default(),
            is_shared: false,
            are_meters_in_doubt: AtomicBool::new(false),
            hold_after_restore: Duration::ZERO,
        }
    }

    pub fn shared(self, is_shared: bool) -> Self {
        Self { is_shared, ..self }
    }

    pub fn holding_after_restore(self, hold_after_restore: Duration) -> Self {
        Self {
            hold_after_restore,
            ..self
        }
    }

    pub fn with_teams(self, teams: Arc<Teams>) -> Self {
        Self { teams, ..self }
    }

    pub fn teams(&self) -> &Teams {
        &self.teams
    }

    /// The team that a call belongs to.
    pub fn team_of(&self, intent: &Intent) -> Option<&Team> {
        self.teams.of_call(intent.agent(), intent.team.as_deref())
    }

    /// The time zone of an agent's days.
    pub fn zone_of(&self, agent: &Identity) -> &TimeZone {
        let own = self.teams.profile_of(agent);
        own.map_or(&self.zone, |profile| &profile.time_zone)
    }

    /// The budgets as configured, without their counterparts for simulated money.
    pub fn budgets(&self) -> impl Iterator<Item = &Budget> {
        self.budgets
            .iter()
            .filter(|budget| !budget.measure.is_simulated)
    }

    /// A call as it stands at `now`.
    pub fn call(&self, tx: &mut dyn Tx, id: Uuid, now: Timestamp) -> Stored<Option<Call>> {
        tx.call(id)?
            .map(|call| self.apply_deadlines(tx, call, now))
            .transpose()
    }

    /// Expires holds and gives up on dispatches whose time has passed. Returns whether more are
    /// due.
    pub fn sweep(&self, tx: &mut dyn Tx, now: Timestamp) -> Stored<bool> {
        self.keep_meters(tx)?;
        self.invalidate_after_rollback(tx, now)?;
        let due = tx.calls_due(now, SWEEP_BATCH)?;
        let more = due.len() == SWEEP_BATCH as usize;
        for call in due {
            self.apply_deadlines(tx, call, now)?;
        }
        Ok(more)
    }

    /// At start, marks every dispatched call unknown, if no other process can be waiting for its
    /// answer. In a shared store one may be, so there each call keeps its lease.
    pub fn recover(&self, tx: &mut dyn Tx, now: Timestamp) -> Stored<()> {
        if self.is_shared {
            return Ok(());
        }
        for call in tx.calls(&CallFilter {
            state: Some(State::Dispatched),
            ..CallFilter::default()
        })? {
            self.mark_abandoned(tx, &call, now)?;
        }
        Ok(())
    }

    fn existing(&self, tx: &mut dyn Tx, id: Uuid, now: Timestamp) -> CommandResult<Call> {
        Ok(self.call(tx, id, now)?.ok_or_else(|| not_found(id)))
    }

    fn apply_deadlines(&self, tx: &mut dyn Tx, call: Call, now: Timestamp) -> Stored<Call> {
        let call = self.mark_unknown_if_rolled_back(tx, call, now)?;
        if call.due_at().is_none_or(|due_at| now < due_at) {
            return Ok(call);
        }
        if call.state == State::Dispatched {
            return self.mark_abandoned(tx, &call, now);
        }
        let reason = Code::HoldExpired.because("The hold expired before it could be sent.");
        let expired = call.moved_to(State::Expired, vec![reason], now);
        let event = expired.event(Kind::Closed, now);
        self.commit(tx, Some(&call), expired, &event)
    }

    fn mark_abandoned(&self, tx: &mut dyn Tx, call: &Call, now: Timestamp) -> Stored<Call> {
        let reason = Code::OutcomeUnknown
            .because("The gateway stopped or lost its store before recording an answer.");
        let unknown = call.moved_to(State::Unknown, vec![reason], now);
        let event = unknown.event(Kind::Outcome, now);
        self.commit(tx, Some(call), unknown, &event)
    }

    /// Stores a call's new state, moves the money that follows from it, and audits the change.
    fn commit(
        &self,
        tx: &mut dyn Tx,
        before: Option<&Call>,
        after: Call,
        event: &Event,
    ) -> Stored<Call> {
        let from = before.map(|call| call.state);
        if !after.state.may_follow(from) {
            return Err(StoreError::IllegalTransition {
                call: after.id(),
                from,
                to: after.state,
            });
        }
        self.write(tx, before, &after)?;
        visible_calls::index_by_group(tx, before, &after)?;
        self.notify_of_call(tx, before, &after)?;
        tx.audit(event)?;
        if from != Some(after.state) {
            self.complete_first_step(tx, &after, event.at())?;
        }
        Ok(after)
    }

    /// Stores a call, and brings everything that is derived from it in line.
    fn write(&self, tx: &mut dyn Tx, before: Option<&Call>, after: &Call) -> Stored<()> {
        let mut old_entries = before.map(Call::required_entries).unwrap_or_default();
        let mut new_entries = after.required_entries();
        // Entries keep their order, and those of a list change together. So what has not changed is
        // at one end or the other.
        while old_entries.last().is_some() && old_entries.last() == new_entries.last() {
            old_entries.pop();
            new_entries.pop();
        }
        let pairs = old_entries.iter().zip(&new_entries);
        let unchanged = pairs.take_while(|(old, new)| old == new).count();
        for entry in old_entries.drain(unchanged..) {
            let amount = -entry.amount;
            self.post(tx, &Entry { amount, ..entry })?;
        }
        for entry in &new_entries[unchanged..] {
            self.post(tx, entry)?;
        }

        draw_on_mandate(tx, before, after)?;
        payees::names::note_result(tx, before, after)?;
        admission::totals::recount(tx, before, after)?;
        let known_as = before.map(Call::external_references).unwrap_or_default();
        for name in after
            .external_references()
            .iter()
            .filter(|name| !known_as.contains(name))
        {
            tx.writes().insert_reference(name, after.id())?;
        }
        let Some(before) = before else {
            return tx.writes().insert_call(after);
        };
        tx.writes().update_call(after)?;
        if before.result.is_some() && after.result.is_none() {
            tx.writes().delete_result(after.id())?;
        }
        Ok(())
    }
}

/// Brings a mandate's spending in line with a change of one of its calls. A hold counts at the time
/// when it is sent, which for a recurring mandate can be in a later period.
fn draw_on_mandate(tx: &mut dyn Tx, before: Option<&Call>, after: &Call) -> Stored<()> {
    let draw = |call: &Call| {
        let amount_minor = call.mandate_draw_minor();
        (call.mandate.is_some() && amount_minor != 0).then_some((amount_minor, call.counted_at))
    };
    let (old, new) = (before.and_then(draw), draw(after));
    let Some(id) = after.mandate.filter(|_| old != new) else {
        return Ok(());
    };
    let mut mandate = tx.mandate(id)?.ok_or(StoreError::Missing {
        kind: "mandate",
        id,
    })?;
    let returned = old.map(|(amount_minor, at)| (-amount_minor, at));
    for (amount_minor, at) in returned.into_iter().chain(new) {
        mandate.draw(amount_minor, at);
    }
    tx.writes().put_mandate(&mandate)
}

pub fn not_found(id: Uuid) -> Reason {
    Code::NotFound.because(format!("There is no call {id}."))
}

/// Like `?` for the inner result of a [`CommandResult`].
macro_rules! or_refuse {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(reason) => return Ok(Err(reason)),
        }
    };
}
use or_refuse;

#[cfg(test)]
mod tests;
