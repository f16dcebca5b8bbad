//! Lists and counts the calls that one person may see, without reading all the others.
//!
//! The store knows nothing of teams. But a person's calls are those of some agents, which it can
//! find by index, and those for which a rule named one of the person's groups, which are
//! indexed here.

use std::cmp::Reverse;

use uuid::Uuid;

use super::{Call, CallFilter, Permissions, Stored, Tx};
use crate::model::caller::Identity;
use crate::model::state::State;

/// Up to this many calls are read and sifted before the agents are asked for one by one.
const FIRST_PAGE: u32 = 256;

impl Permissions {
    /// As [`Tx::calls`], but only those that the person may see.
    pub fn calls(&self, tx: &mut dyn Tx, filter: &CallFilter) -> Stored<Vec<Call>> {
        if self.sees_all() {
            return tx.calls(filter);
        }
        let limit = filter.limit.unwrap_or(u32::MAX) as usize;
        let mut found = Vec::new();
        if self.sift(tx, filter.clone(), 1, &mut found)? {
            return Ok(found);
        }
        found.clear();
        let mut filter = filter.clone();
        let agents = match filter.agent.clone() {
            Some(agent) => vec![agent],
            None => tx.agents()?,
        };
        for agent in agents {
            if !self.may_see_agent(&agent) && !self.sees_last_call_of(tx, &agent)? {
                continue;
            }
            let of_agent = CallFilter {
                agent: Some(agent),
                ..filter.clone()
            };
            let mut more = Vec::new();
            self.sift(tx, of_agent, usize::MAX, &mut more)?;
            found.extend(more);
            keep_first(&mut found, &mut filter, limit);
        }
        for group in &self.groups {
            let mut range = CallFilter {
                limit: Some(FIRST_PAGE),
                ..filter.clone()
            };
            // `filter` narrows as calls are found, which ends the paging.
            loop {
                let ids = tx.ids_by_reference(&index_of(group), &range)?;
                let Some(last) = ids.last().filter(|_| filter.spans(ids[0])) else {
                    break;
                };
                range.continue_from(*last);
                for id in &ids {
                    if filter.spans(*id) {
                        found.extend(tx.call(*id)?.filter(|call| filter.matches(call)));
                        keep_first(&mut found, &mut filter, limit);
                    }
                }
            }
        }
        Ok(found)
    }

    /// As [`Self::may_see`], for a call that is not at hand.
    pub fn may_see_call(&self, tx: &mut dyn Tx, id: Uuid) -> Stored<bool> {
        Ok(self.sees_all() || tx.call(id)?.is_some_and(|call| self.may_see(&call)))
    }

    /// As [`Tx::count_calls`], but only those that the person may see.
    pub fn count_calls(&self, tx: &mut dyn Tx, state: State, limit: u32) -> Stored<i64> {
        if self.sees_all() {
            return tx.count_calls(state, limit);
        }
        let filter = CallFilter {
            state: Some(state),
            limit: Some(limit),
            ..CallFilter::default()
        };
        Ok(self.calls(tx, &filter)?.len() as i64)
    }

    /// An agent that has been retired from a team leaves its calls there.
    fn sees_last_call_of(&self, tx: &mut dyn Tx, agent: &Identity) -> Stored<bool> {
        let newest = tx.calls(&CallFilter {
            agent: Some(agent.clone()),
            limit: Some(1),
            ..CallFilter::default()
        })?;
        Ok(newest.iter().any(|call| self.is_in_team_of(&call.intent)))
    }

    /// Reads up to `pages` pages into `found`. Returns whether that is all that `filter` asks for.
    fn sift(
        &self,
        tx: &mut dyn Tx,
        mut filter: CallFilter,
        pages: usize,
        found: &mut Vec<Call>,
    ) -> Stored<bool> {
        let limit = filter.limit.unwrap_or(u32::MAX);
        let page_size = if pages == 1 {
            limit.max(FIRST_PAGE)
        } else {
            limit
        };
        filter.limit = Some(page_size);
        for _ in 0..pages {
            let page = tx.calls(&filter)?;
            let is_last = page.len() < page_size as usize;
            if let Some(last) = page.last() {
                filter.continue_from(last.id());
            }
            found.extend(page.into_iter().filter(|call| self.may_see(call)));
            if is_last || found.len() >= limit as usize {
                found.truncate(limit as usize);
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Keeps the first `limit` calls in the filter's order. Once there are so many, the filter is
/// narrowed to calls that would displace one of them.
fn keep_first(found: &mut Vec<Call>, filter: &mut CallFilter, limit: usize) {
    if filter.is_oldest_first {
        found.sort_by_key(Call::id);
    } else {
        found.sort_by_key(|call| Reverse(call.id()));
    }
    found.dedup_by_key(|call| call.id());
    found.truncate(limit);
    if let Some(last) = found.last().filter(|_| found.len() == limit) {
        let far_end = match filter.is_oldest_first {
            true => &mut filter.before,
            false => &mut filter.after,
        };
        *far_end = Some(last.id());
    }
}

/// The external reference of the calls for which a rule named `group`.
fn index_of(group: &str) -> String {
    format!("calls of group {group}")
}

pub(super) fn index_by_group(tx: &mut dyn Tx, before: Option<&Call>, after: &Call) -> Stored<()> {
    fn groups(call: &Call) -> impl Iterator<Item = &String> {
        let quorum = call.hold.iter().flat_map(|hold| &hold.quorum);
        quorum.flat_map(|quorum| quorum.groups.keys())
    }
    for group in groups(after) {
        if !before.into_iter().flat_map(groups).any(|old| old == group) {
            tx.writes().insert_reference(&index_of(group), after.id())?;
        }
    }
    Ok(())
}
