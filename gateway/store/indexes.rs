//! The reads of searches and reports, written once for every database.

use std::borrow::Cow;
use std::cmp::Ordering;

use jiff::Timestamp;
use uuid::Uuid;

use super::connection::{Connection, Param, Row, corrupt, params};
use super::rows::{audit_record, columns};
use super::working_set::WorkingSet;
use crate::base::digest::digest;
use crate::ledger::audit::Record;
use crate::ledger::search::{Indexes, Term, TextIndex, WindowTotal};
use crate::ledger::{CallFilter, Stored};
use crate::model::audit::Kind;
use crate::model::caller::Identity;

/// Upstreams choose references, and PostgreSQL's B-tree refuses a long one. The migration to format
/// 2 has this number too.
const MAX_REFERENCE_BYTES: usize = 512;
/// An agent could store one key in thousands of spellings.
const MAX_PROBES: usize = 256;

/// An external reference as it is indexed.
pub(super) fn stored_reference(name: &str) -> Cow<'_, str> {
    if name.len() <= MAX_REFERENCE_BYTES {
        return name.into();
    }
    format!("long {}", digest([name])).into()
}

fn id_in(row: &dyn Row) -> Stored<Uuid> {
    Uuid::from_slice(row.bytes(0)?).map_err(|_| corrupt("is not an id"))
}

fn bounds(range: &CallFilter) -> (Uuid, Uuid) {
    (
        range.after.unwrap_or(Uuid::nil()),
        range.before.unwrap_or(Uuid::max()),
    )
}

impl WorkingSet<'_> {
    /// `table` has a column `call`, and takes `value` as its first parameter.
    fn ids_in(&mut self, table: &str, value: &str, range: &CallFilter) -> Stored<Vec<Uuid>> {
        let order = if range.is_oldest_first { "ASC" } else { "DESC" };
        let sql = format!(
            "SELECT DISTINCT call FROM ({table}) AS found WHERE call > ?2 AND call < ?3 ORDER BY call {order} LIMIT ?4"
        );
        let ((after, before), limit) = (bounds(range), range.limit.unwrap_or(u32::MAX));
        self.rows(&sql, params![value, &after, &before, limit], id_in)
    }

    /// `numbers` selects the records' numbers. It sorts only those, and leaves the rest unread.
    fn numbered_records(&mut self, numbers: &str, params: &[Param<'_>]) -> Stored<Vec<Record>> {
        let sql = format!(
            "SELECT {} FROM audit WHERE seq IN ({numbers} DESC LIMIT ?2) ORDER BY seq + 0 DESC",
            columns!(audit)
        );
        self.rows(&sql, params, audit_record)
    }
}

impl Indexes for WorkingSet<'_> {
    /// The indexes tell letter case apart, and a second one of each would slow every payment. So
    /// this steps through the index: it seeks the least spelling that is still possible, and what
    /// it finds there rules out every spelling before it. That takes a few seeks, and about one
    /// for each letter at worst.
    fn spellings(&mut self, index: TextIndex, text: &str) -> Stored<Vec<String>> {
        let (mut found, mut floor) = (Vec::new(), String::new());
        for _ in 0..MAX_PROBES {
            let least = least_spelling(text.as_bytes(), floor.as_bytes());
            let Some(least) = least.and_then(|bytes| String::from_utf8(bytes).ok()) else {
                break;
            };
            let Some(next) = self.first_from(index, &least)? else {
                break;
            };
            floor = format!("{next}\0");
            found.extend(next.eq_ignore_ascii_case(text).then_some(next));
        }
        Ok(found)
    }

    fn first_from(&mut self, index: TextIndex, text: &str) -> Stored<Option<String>> {
        let sql = match index {
            TextIndex::Keys => "SELECT key FROM calls WHERE key >= ?1 ORDER BY key LIMIT 1",
            TextIndex::References => {
                "SELECT name FROM names WHERE name >= ?1 ORDER BY name LIMIT 1"
            }
            TextIndex::Runs => "SELECT run FROM audit WHERE run >= ?1 ORDER BY run LIMIT 1",
        };
        Ok(self.texts(sql, params![text])?.pop())
    }

    fn ids_by_reference(&mut self, name: &str, range: &CallFilter) -> Stored<Vec<Uuid>> {
        let table = "SELECT call FROM names WHERE name = ?1";
        self.ids_in(table, &stored_reference(name), range)
    }

    fn ids_by_run(&mut self, run: &str, range: &CallFilter) -> Stored<Vec<Uuid>> {
        // The limit keeps the planner from walking the index of calls instead.
        let table = "SELECT call FROM audit WHERE run = ?1 LIMIT 9000000000";
        self.ids_in(table, run, range)
    }

    fn outermost_id(&mut self, first: &str, end: &str, is_lowest: bool) -> Stored<Option<Uuid>> {
        let order = if is_lowest { "ASC" } else { "DESC" };
        let sql = format!(
            "SELECT call FROM names WHERE name >= ?1 AND name < ?2 ORDER BY call {order} LIMIT 1"
        );
        Ok(self.rows(&sql, params![first, end], id_in)?.pop())
    }

    fn count_ids(&mut self, range: &CallFilter) -> Stored<i64> {
        let (after, before) = bounds(range);
        let sql = "SELECT count(*) FROM calls WHERE id > ?1 AND id < ?2";
        self.integer(sql, params![&after, &before])
    }

    fn records_by_term(&mut self, term: &Term, seq: i64, limit: u32) -> Stored<Vec<Record>> {
        let reference;
        let (condition, value): (_, Param<'_>) = match term {
            Term::Id(id) => ("call = ?3", id.into()),
            Term::Run(run) => ("run = ?3", run.into()),
            Term::Key(key) => ("call IN (SELECT id FROM calls WHERE key = ?3)", key.into()),
            Term::Payee(payee) => (
                "call IN (SELECT id FROM calls WHERE payee = ?3)",
                payee.into(),
            ),
            Term::Agent(agent) => (
                "call IN (SELECT id FROM calls WHERE agent = ?3)",
                agent.as_str().into(),
            ),
            Term::Reference(name) => {
                reference = stored_reference(name);
                let condition = "call IN (SELECT call FROM names WHERE name = ?3)";
                (condition, Param::Text(&reference))
            }
        };
        // Adding zero keeps the planner from walking the whole log backwards.
        let numbers =
            format!("SELECT seq FROM audit WHERE {condition} AND seq + 0 < ?1 ORDER BY seq + 0");
        self.numbered_records(&numbers, &[seq.into(), limit.into(), value])
    }

    fn rare_records(&mut self, kind: Option<Kind>, seq: i64, limit: u32) -> Stored<Vec<Record>> {
        let numbers =
            "SELECT seq FROM rare_records WHERE seq < ?1 AND (event = ?3 OR ?3 = '') ORDER BY seq";
        let event = kind.map_or("", <&str>::from);
        self.numbered_records(numbers, params![seq, limit, event])
    }

    fn window_total(&mut self, meter: &str, starts_at: Timestamp) -> Stored<WindowTotal> {
        let sql =
            "SELECT count(*), CAST(coalesce(sum(spent), 0) AS BIGINT), coalesce(max(spent), 0)
            FROM balances WHERE meter = ?1 AND starts_at = ?2";
        let mut totals = self.rows(sql, params![meter, starts_at], |row| {
            Ok(WindowTotal {
                holders: row.integer(0)?,
                total_minor: row.integer(1)?,
                largest_minor: row.integer(2)?,
            })
        })?;
        Ok(totals.pop().unwrap_or_default())
    }

    fn holds_by_agent(&mut self) -> Stored<Vec<(Identity, i64, Timestamp)>> {
        // The `||` keeps the planner from walking the index of agents, which has every call.
        let sql = "SELECT agent || '', count(*), coalesce(min(due_at), 0) FROM calls
            WHERE state = 'held' AND state <> 'succeeded' GROUP BY 1";
        self.rows(sql, &[], |row| {
            let expires_at = Timestamp::from_millisecond(row.integer(2)?);
            let expires_at = expires_at.map_err(|_| corrupt("is not a time"))?;
            Ok((Identity::new(row.text(0)?), row.integer(1)?, expires_at))
        })
    }
}

/// Of the spellings of `text` in upper and lower case, the first that is not before `floor`.
fn least_spelling(text: &[u8], floor: &[u8]) -> Option<Vec<u8>> {
    let Some((lowest, floor_rest)) = floor.split_first() else {
        return Some(text.to_ascii_uppercase());
    };
    let (first, rest) = text.split_first()?;
    let mut cases = vec![first.to_ascii_uppercase(), first.to_ascii_lowercase()];
    cases.dedup();
    cases.into_iter().find_map(|byte| {
        let mut spelling = match byte.cmp(lowest) {
            Ordering::Less => return None,
            Ordering::Equal => least_spelling(rest, floor_rest)?,
            Ordering::Greater => rest.to_ascii_uppercase(),
        };
        spelling.insert(0, byte);
        Some(spelling)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{ProptestConfig, proptest};
    use proptest::test_runner::RngSeed;

    use super::least_spelling;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(402), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_least_spelling_is_that_of_trying_them_all(text in "[abAB_1]{0,4}", floor in "[abAB_1]{0,5}") {
            let spelling = |choice: usize| -> Vec<u8> {
                let case = |(place, byte): (usize, u8)| match choice >> place & 1 {
                    0 => byte.to_ascii_uppercase(),
                    _ => byte.to_ascii_lowercase(),
                };
                text.bytes().enumerate().map(case).collect()
            };
            let expected = (0..16).map(spelling).filter(|bytes| &bytes[..] >= floor.as_bytes()).min();
            assert_eq!(least_spelling(text.as_bytes(), floor.as_bytes()), expected);
        }
    }
}
