//! Where a shadow policy differs from the policy in force, as running totals in the store.
//!
//! There is one total for each revision of the shadow and each team. So every node adds to the same
//! ones, a restart keeps them, and a person can be shown only those of their own teams. They hold
//! codes, amounts and ids: no payee, argument or message.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::comparison::{self, Change, Differences};
use crate::base::clock::after;
use crate::ledger::documents::Document;
use crate::ledger::{Ledger, Permissions, Stored, Tx};
use crate::model::audit::Subject;
use crate::model::mask::Mask;
use crate::policy::{Policy, ShadowedCall};

/// From the last change.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
/// Each costs a write while the ledger is locked.
const MAX_HOLDS_PER_COMMIT: usize = 100;

#[derive(Serialize, Deserialize)]
struct Totals {
    revision: String,
    /// The calls' team when they were made.
    team: Option<String>,
    first_at: Timestamp,
    last_at: Timestamp,
    /// Counted for no team, since nothing is kept of a dropped call.
    dropped: u64,
    differences: Differences,
}

impl Document for Totals {
    const KIND: &str = "shadow_totals";

    fn id(&self) -> String {
        format!(
            "{} {}",
            self.revision,
            self.team.as_deref().unwrap_or_default()
        )
    }

    fn expires_at(&self) -> Option<Timestamp> {
        Some(after(self.last_at, KEPT_FOR))
    }
}

/// What the totals already say of a hold. Its recheck may come on another node, or after a restart,
/// and must not count its money again.
#[derive(Serialize, Deserialize)]
struct CountedHold {
    id: String,
    at: Timestamp,
    change: Change,
}

impl Document for CountedHold {
    const KIND: &str = "shadow_hold";

    fn id(&self) -> String {
        self.id.clone()
    }

    fn expires_at(&self) -> Option<Timestamp> {
        Some(after(self.at, KEPT_FOR))
    }
}

/// Comparisons under one revision of the shadow that are not yet in the store.
pub struct Comparisons {
    revision: String,
    by_team: BTreeMap<Option<String>, Differences>,
    holds: Vec<(Subject, Change)>,
    pub dropped: u64,
}

impl Comparisons {
    pub fn new(shadow: &Policy) -> Self {
        Self {
            revision: shadow.revision().to_owned(),
            by_team: BTreeMap::new(),
            holds: Vec::new(),
            dropped: 0,
        }
    }

    pub fn add(&mut self, shadow: &Policy, call: ShadowedCall, mask: &Mask) {
        let (subject, evidence) = (call.subject, call.evidence);
        // The call was made before this revision asked for the totals, so its rules could not fire.
        if shadow.lacks_period_totals(&evidence.input) {
            self.dropped += 1;
            return;
        }
        let found = comparison::findings(shadow, &evidence.input, evidence.unpaid_input.as_deref());
        // A rule can build its code from the call, and erasure does not reach these totals.
        let change = Change::between(&subject, &evidence.findings, &found)
            .with_codes(|code| mask.text(code));
        if call.is_decided_again {
            self.holds.push((subject, change));
        } else {
            let differences = self.by_team.entry(subject.team.clone()).or_default();
            differences.count(&subject, &change, None);
        }
    }

    /// Compared and dropped together.
    pub fn calls(&self) -> u64 {
        let compared: u64 = self.by_team.values().map(|team| team.calls).sum();
        compared + self.holds.len() as u64 + self.dropped
    }

    pub fn is_full(&self) -> bool {
        self.holds.len() >= MAX_HOLDS_PER_COMMIT
    }

    pub fn commit(self, tx: &mut dyn Tx, now: Timestamp) -> Stored<()> {
        let revision = &self.revision;
        let mut changed = BTreeMap::new();
        for (team, differences) in self.by_team {
            let totals = totals_of(&mut changed, tx, revision, team, now)?;
            totals.differences.merge(differences);
        }
        if self.dropped > 0 {
            totals_of(&mut changed, tx, revision, None, now)?.dropped += self.dropped;
        }

        let id_of = |call: &Subject| format!("{revision} {}", call.id);
        tx.prefetch(&[&|tx| {
            (self.holds.iter())
                .try_for_each(|(call, _)| tx.get::<CountedHold>(&id_of(call), now).map(drop))
        }])?;
        for (call, later) in self.holds {
            let id = id_of(&call);
            let counted = tx.get::<CountedHold>(&id, now)?.map(|hold| hold.change);
            let mut change = counted.clone().unwrap_or_default();
            change.extend(later);
            if counted.as_ref() != Some(&change) {
                let totals = totals_of(&mut changed, tx, revision, call.team.clone(), now)?;
                totals.differences.count(&call, &change, counted.as_ref());
                tx.put(&CountedHold {
                    id,
                    at: now,
                    change,
                })?;
            }
        }
        changed.values().try_for_each(|totals| tx.put(totals))
    }
}

/// Reads a team's totals into `changed`, unless they are there.
fn totals_of<'a>(
    changed: &'a mut BTreeMap<String, Totals>,
    tx: &mut dyn Tx,
    revision: &str,
    team: Option<String>,
    now: Timestamp,
) -> Stored<&'a mut Totals> {
    let empty = Totals {
        revision: revision.to_owned(),
        team,
        first_at: now,
        last_at: now,
        dropped: 0,
        differences: Differences::default(),
    };
    Ok(match changed.entry(empty.id()) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => {
            let stored = tx.get(entry.key(), now)?.unwrap_or(empty);
            entry.insert(Totals {
                last_at: now,
                ..stored
            })
        }
    })
}

/// What one revision of the shadow policy made of the calls that a person may see.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShadowResults {
    pub revision: String,
    #[schemars(with = "String")]
    pub first_at: Timestamp,
    #[schemars(with = "String")]
    pub last_at: Timestamp,
    /// Calls of any team that were not compared, because the queue was full or the gateway stopped.
    pub dropped: u64,
    #[serde(flatten)]
    pub differences: Differences,
}

/// The revision that compared a call most recently comes first.
pub fn results(
    ledger: &Ledger,
    tx: &mut dyn Tx,
    viewer: &Permissions,
    now: Timestamp,
) -> Stored<Vec<ShadowResults>> {
    let may_see = |totals: &Totals| match &totals.team {
        Some(name) if !viewer.sees_all() => {
            let team = ledger.teams().by_name.get(name);
            team.is_some_and(|team| viewer.is_in(Some(team)))
        }
        _ => true,
    };
    let mut by_revision = BTreeMap::new();
    for totals in tx.all::<Totals>(now)?.into_iter().filter(may_see) {
        let results = by_revision
            .entry(totals.revision.clone())
            .or_insert(ShadowResults {
                revision: totals.revision,
                first_at: totals.first_at,
                last_at: totals.last_at,
                dropped: 0,
                differences: Differences::default(),
            });
        results.first_at = results.first_at.min(totals.first_at);
        results.last_at = results.last_at.max(totals.last_at);
        results.dropped += totals.dropped;
        results.differences.merge(totals.differences);
    }
    let mut results = Vec::from_iter(by_revision.into_values());
    results.sort_by_key(|results| std::cmp::Reverse(results.last_at));
    Ok(results)
}
