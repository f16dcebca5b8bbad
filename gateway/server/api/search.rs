//! Searches of payments, refused attempts and the audit log.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use uuid::Uuid;

use super::calls::views_of;
use super::views::{
    AuditPage, AuditQuery, CallQuery, CallView, Found, PaymentPage, SearchPage, TimelineEntry,
};
use super::{AdminContext, Reply, invalid};
use crate::base::source::did_you_mean;
use crate::base::text::quoted;
use crate::ledger::audit::Record;
use crate::ledger::search::{
    Attempt, CallScan, Period, RecordScan, RecordSelection, RecordedCall, ScanOptions, SearchText,
    Selection, UnindexedRecordScan,
};
use crate::model::caller::Identity;

const DEFAULT_PAGE: u32 = 100;
const MAX_PAGE: u32 = 1000;
const MAX_TEXT_BYTES: usize = 400;
/// A filter that no index serves is tested on this many rows, and the rest left to the next page.
const ROWS_PER_SEARCH: u32 = 4000;

/// A query, checked and made ready for the ledger.
pub(super) struct Question {
    pub selection: Selection,
    /// That of its team, or else of the reader.
    pub zone: TimeZone,
    limit: u32,
    /// Each part of it, in words.
    parts: Vec<String>,
}

impl Question {
    pub fn new(admin: &AdminContext, query: &CallQuery) -> Reply<Self> {
        let limit = query.limit.unwrap_or(DEFAULT_PAGE);
        if !(1..=MAX_PAGE).contains(&limit) {
            return Err(invalid(format!(
                "the limit is 1 to {MAX_PAGE}; page with `before`"
            )));
        }
        let (pipeline, teams) = (&admin.app().pipeline, admin.app().ledger.rules.teams());
        let team_named = |name: &str| {
            let found = teams
                .iter()
                .find(|team| team.name.eq_ignore_ascii_case(name));
            let suggestion = did_you_mean(name, teams.by_name.keys().map(String::as_str));
            found.ok_or_else(|| invalid(format!("there is no team {}{suggestion}", quoted(name))))
        };
        let team = filled(query.team.as_deref()).map(team_named).transpose()?;
        let zone = team.map_or(admin.zone(), |team| {
            &team.profile.as_ref().unwrap_or(&pipeline.profile).time_zone
        });
        let text = filled(query.search.as_deref());
        if text.is_some_and(|text| text.len() > MAX_TEXT_BYTES) {
            return Err(invalid(format!(
                "a search takes at most {MAX_TEXT_BYTES} bytes"
            )));
        }
        let selection = Selection {
            text: text.map(|text| SearchText {
                text: text.to_owned(),
                may_name_payee: admin.acts_on_payments(),
                // An auditor could otherwise find out a masked payee by trying numbers.
                payees: match admin.acts_on_payments() {
                    true => pipeline.payee_forms.readings(text),
                    false => Vec::new(),
                },
            }),
            period: period(query.from, query.until, zone)?,
            state: query.state,
            agent: filled(query.agent.as_ref().map(Identity::as_str)).map(Identity::new),
            team: team.map(|team| team.name.clone()),
            upstream: filled(query.upstream.as_deref()).map(str::to_owned),
            direction: query.direction,
            viewer: Some(admin.permissions.clone()),
        };
        Ok(Self {
            parts: in_words(admin, &selection, query, zone),
            zone: zone.clone(),
            selection,
            limit,
        })
    }

    /// `what` is a plural, such as `Payments`.
    pub fn describe(&self, what: &str) -> String {
        let parts = self.parts.iter().map(|part| format!(", {part}"));
        format!("{what}{}.", parts.collect::<String>())
    }

    /// The id that was asked for, if it is one that Lango could have made.
    fn call_id(&self) -> Option<Uuid> {
        let id: Uuid = self.selection.text.as_ref()?.text.parse().ok()?;
        (id.get_version_num() == 7).then_some(id)
    }
}

fn filled(text: Option<&str>) -> Option<&str> {
    text.map(str::trim).filter(|text| !text.is_empty())
}

/// From the start of one local day to the end of another.
fn period(from: Option<Date>, until: Option<Date>, zone: &TimeZone) -> Reply<Period> {
    if from.zip(until).is_some_and(|(from, until)| until < from) {
        return Err(invalid("the period ends before it begins"));
    }
    let start = |day: Date| Ok(day.to_zoned_datetime(zone.clone())?.timestamp());
    let end = |day: Date| start(day.tomorrow()?);
    let bound = |at: Option<Result<_, jiff::Error>>| at.transpose().map_err(invalid);
    Ok(Period {
        from: bound(from.map(start))?,
        to: bound(until.map(end))?,
    })
}

fn in_words(
    admin: &AdminContext,
    selection: &Selection,
    query: &CallQuery,
    zone: &TimeZone,
) -> Vec<String> {
    let text = selection
        .text
        .as_ref()
        .map(|SearchText { text, payees, .. }| {
            let payee = match &payees[..] {
                _ if !admin.acts_on_payments() => {
                    " (your scopes do not allow a search by payee)".to_owned()
                }
                [] => String::new(),
                payees => format!(", or as the payee {}", payees.join(" or ")),
            };
            let text = quoted(text);
            format!("with {text} as the whole receipt, reference, key, run, agent or id{payee}")
        });
    let dates = match (query.from, query.until) {
        (Some(from), Some(until)) => Some(format!("from {from} to {until}")),
        (Some(from), None) => Some(format!("from {from} on")),
        (None, Some(until)) => Some(format!("up to {until}")),
        (None, None) => None,
    };
    let zone = zone.iana_name().unwrap_or("UTC");
    let parts = [
        text,
        Some(dates.map_or("of all dates".to_owned(), |dates| {
            format!("{dates} in {zone}")
        })),
        selection.state.map(|state| format!("in the state {state}")),
        (selection.direction).map(|direction| format!("of money {}", <&str>::from(direction))),
        (selection.agent.as_ref()).map(|agent| format!("of the agent {}", quoted(agent.as_str()))),
        (selection.team.as_ref()).map(|team| format!("of the team {team}")),
        (selection.upstream.as_ref()).map(|name| format!("through {}", quoted(name))),
        (!admin.permissions.sees_all()).then(|| "among those that you may see".to_owned()),
    ];
    parts.into_iter().flatten().collect()
}

/// One page of what `question` selects, and where the next begins.
async fn attempts(
    admin: &AdminContext,
    question: &Question,
    options: ScanOptions,
    max_rows: u32,
) -> Reply<(Vec<Attempt>, Option<Uuid>)> {
    let (ledger, selection) = (&admin.app().ledger, question.selection.clone());
    // The list must not show a hold that has expired.
    ledger
        .transact(|ledger, tx, now| ledger.sweep(tx, now))
        .await?;
    let walk = ledger.walk(move |tx, now| CallScan::new(tx, selection, options, now));
    let (found, scan) = walk.await?.take(question.limit + 1, max_rows).await?;
    Ok(cut(found, question.limit, Attempt::id, scan.position()))
}

/// Cuts `found` to a page. The next begins after its last item, or else where the scan stopped.
fn cut<Item, Cursor>(
    mut found: Vec<Item>,
    limit: u32,
    cursor_of: impl Fn(&Item) -> Cursor,
    stopped_at: Option<Cursor>,
) -> (Vec<Item>, Option<Cursor>) {
    if found.len() <= limit as usize {
        return (found, stopped_at);
    }
    found.truncate(limit as usize);
    let next = found.last().map(cursor_of);
    (found, next)
}

/// A bare list cannot say that there is more, so this reads on until its page is full.
pub(super) async fn payments(
    admin: &AdminContext,
    _: &str,
    query: CallQuery,
) -> Reply<Vec<CallView>> {
    let options = ScanOptions {
        with_results: true,
        before: query.before,
        ..ScanOptions::default()
    };
    let (found, _) = attempts(admin, &Question::new(admin, &query)?, options, u32::MAX).await?;
    let calls = found.into_iter().filter_map(Attempt::into_call);
    views_of(admin, calls.collect()).await
}

pub(super) async fn search(admin: &AdminContext, _: &str, query: CallQuery) -> Reply<PaymentPage> {
    let question = Question::new(admin, &query)?;
    let options = ScanOptions {
        with_refusals: true,
        before: query.before,
        ..ScanOptions::default()
    };
    let (mut found, next) = attempts(admin, &question, options, ROWS_PER_SEARCH).await?;
    if found.is_empty() && query.before.is_none() {
        let records = unindexed_records(admin, &question).await?;
        let recorded = records.iter().filter_map(RecordedCall::of).take(1);
        found.extend(recorded.map(|call| Attempt::Recorded(Box::new(call))));
        let rules = &admin.app().ledger.rules;
        found.retain(|attempt| question.selection.selects(rules, attempt, false));
    }
    Ok(SearchPage {
        results: Vec::from_iter(found.into_iter().map(|attempt| Found::new(attempt, admin))),
        next,
        searched: question.describe("Payments and refused attempts"),
    })
}

/// The records of a call that the question names by its id, if no index has them.
async fn unindexed_records(admin: &AdminContext, question: &Question) -> Reply<Vec<Record>> {
    let Some(id) = question.call_id() else {
        return Ok(Vec::new());
    };
    let walk = (admin.app().ledger).walk(move |tx, _| UnindexedRecordScan::new(tx, id));
    Ok(walk.await?.take(MAX_PAGE, u32::MAX).await?.0)
}

pub(super) async fn audit(admin: &AdminContext, _: &str, query: AuditQuery) -> Reply<AuditPage> {
    let mut question = Question::new(admin, &query.of_calls())?;
    let person = filled(query.person.as_ref().map(Identity::as_str));
    (question.parts).extend(
        query
            .event
            .map(|event| format!("of the event {}", <&str>::from(event))),
    );
    (question.parts).extend(person.map(|person| format!("by {}", quoted(person))));
    let selection = RecordSelection {
        calls: question.selection.clone(),
        event: query.event,
        person: person.map(Identity::new),
    };
    let (ledger, wanted) = (&admin.app().ledger, selection.clone());
    let before = query.before.unwrap_or(i64::MAX);
    let walk = ledger.walk(move |tx, now| RecordScan::new(tx, wanted, before, now));
    let (found, scan) = walk
        .await?
        .take(question.limit + 1, ROWS_PER_SEARCH)
        .await?;
    let (mut found, next) = cut(found, question.limit, |record| record.seq, scan.position());
    if found.is_empty() && query.before.is_none() {
        for record in unindexed_records(admin, &question).await? {
            let (selection, tested) = (selection.clone(), record.clone());
            let is_selected =
                ledger.read(move |ledger, tx, _| selection.selects(ledger, tx, &tested, false));
            found.extend(is_selected.await?.then_some(record));
        }
    }
    Ok(SearchPage {
        results: found.iter().filter_map(TimelineEntry::new).collect(),
        next,
        searched: question.describe("Audit records"),
    })
}
