//! Notifies people of calls that have been pending for too long.
//!
//! Nothing is stored with a call for this. A search reads the pending calls off the writer, and one
//! document records how far earlier searches got. When a provider's callbacks stop, every payment
//! becomes overdue, so a search makes one alert for each agent and upstream, not one for each call.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::documents::Document;
use super::{Alert, Call, CallBrief, CallFilter, Ledger, Stored, Tx};
use crate::model::caller::Identity;
use crate::model::state::State;

const PAGE: u32 = 256;

/// Calls that became pending up to this time have been notified.
#[derive(Serialize, Deserialize)]
struct NotifiedThrough(Timestamp);

impl Document for NotifiedThrough {
    const KIND: &str = "overdue";

    fn id(&self) -> String {
        String::new()
    }
}

fn notified_through(tx: &mut dyn Tx, now: Timestamp) -> Stored<Timestamp> {
    let found = tx.get::<NotifiedThrough>("", now)?;
    Ok(found.map_or(Timestamp::MIN, |NotifiedThrough(at)| at))
}

/// A search for the calls that became pending in a period, and still are.
pub struct OverdueSearch {
    after: Timestamp,
    through: Timestamp,
    before_id: Option<Uuid>,
    /// For each agent and upstream: the call that has been pending longest, and how many others.
    found: BTreeMap<(Identity, String), (Call, u64)>,
}

impl OverdueSearch {
    /// Looks for calls that have been pending since `through` or before.
    pub fn start(tx: &mut dyn Tx, through: Timestamp, now: Timestamp) -> Stored<Self> {
        Ok(Self {
            after: notified_through(tx, now)?,
            through,
            before_id: None,
            found: BTreeMap::new(),
        })
    }

    /// Reads one page of calls, and returns whether there may be more.
    pub fn step(&mut self, tx: &mut dyn Tx) -> Stored<bool> {
        let page = tx.calls(&CallFilter {
            state: Some(State::Pending),
            before: self.before_id,
            limit: Some(PAGE),
            ..CallFilter::default()
        })?;
        let has_more = page.len() == PAGE as usize;
        self.before_id = page.last().map(Call::id);
        for call in page {
            if call.updated_at <= self.after || self.through < call.updated_at {
                continue;
            }
            let group = (call.intent.agent().clone(), call.intent.upstream.clone());
            let Some((oldest, others)) = self.found.get_mut(&group) else {
                self.found.insert(group, (call, 0));
                continue;
            };
            *others += 1;
            if call.updated_at <= oldest.updated_at {
                *oldest = call;
            }
        }
        Ok(has_more)
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }
}

impl Ledger {
    /// Notifies of what a finished search found, unless another node's search finished first.
    pub fn notify_of_overdue(
        &self,
        tx: &mut dyn Tx,
        search: OverdueSearch,
        now: Timestamp,
    ) -> Stored<()> {
        if notified_through(tx, now)? != search.after {
            return Ok(());
        }
        tx.put(&NotifiedThrough(search.through))?;
        for ((_, upstream), (call, others)) in search.found {
            let team = self.team_of(&call.intent);
            let alert = Alert::PendingTooLong {
                call: CallBrief::of(&call, team),
                upstream,
                pending_since: call.updated_at,
                others,
            };
            self.notify_team(tx, team, &serde_json::to_string(&alert)?, alert, now)?;
        }
        Ok(())
    }
}
