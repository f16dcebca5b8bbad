//! `lango payments search`, `lango payments totals` and `lango audit search`, and the filters that
//! they share with the list and the export.

use clap::Args;
use jiff::civil::Date;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Options;
use super::admin::Admin;
use super::output::{fields, or_dash, plain, show, table, time};
use crate::evidence::payments::{GroupBy, Sums};
use crate::model::caller::Identity;
use crate::model::money::Money;
use crate::model::payment::Direction;
use crate::model::state::State;
use crate::server::api::views::{
    AttemptView, AuditQuery, CallQuery, Found, PaymentPage, SearchPage, TimelineEntry, TotalsView,
};

const MAX_PAGE: usize = 1000;

#[derive(Args)]
pub struct Filters {
    /// The first day, such as 2026-06-01, in the profile's time zone
    #[arg(long, value_name = "DATE")]
    from: Option<Date>,
    /// The last day
    #[arg(long, value_name = "DATE")]
    to: Option<Date>,
    #[arg(long)]
    state: Option<State>,
    #[arg(long)]
    direction: Option<Direction>,
    #[arg(long)]
    agent: Option<String>,
    #[arg(long)]
    team: Option<String>,
    #[arg(long)]
    upstream: Option<String>,
}

impl Filters {
    pub fn query(self, search: Option<String>) -> CallQuery {
        CallQuery {
            search,
            from: self.from,
            until: self.to,
            state: self.state,
            direction: self.direction,
            agent: self.agent.map(Identity::new),
            team: self.team,
            upstream: self.upstream,
            ..CallQuery::default()
        }
    }
}

/// Follows the pages of a search until it has `wanted` results. `query` is given each page's
/// `before` and `limit`.
async fn follow<Item: DeserializeOwned, Cursor: DeserializeOwned, Query: Serialize>(
    admin: &Admin,
    path: &str,
    wanted: usize,
    query: impl Fn(Option<Cursor>, Option<u32>) -> Query,
) -> anyhow::Result<(Vec<Item>, String)> {
    let (mut results, mut before) = (Vec::new(), None);
    loop {
        let limit = (wanted - results.len()).min(MAX_PAGE).try_into().ok();
        let page: SearchPage<Item, Cursor> = admin.get(&[path], &query(before, limit)).await?;
        results.extend(page.results);
        if page.next.is_some() && results.len() >= wanted {
            eprintln!("Showing the newest {wanted}; raise --limit for more.");
        }
        if page.next.is_none() || results.len() >= wanted {
            return Ok((
                results,
                format!("Nothing matches. Searched: {}", plain(&page.searched)),
            ));
        }
        before = page.next;
    }
}

pub async fn payments(
    options: &Options,
    admin: &Admin,
    query: CallQuery,
    wanted: usize,
) -> anyhow::Result<()> {
    let page = |before, limit| CallQuery {
        before,
        limit,
        ..query.clone()
    };
    let (found, if_empty) = follow::<Found, _, _>(admin, "search", wanted, page).await?;
    let row = |found: &Found| match found {
        Found::Call(call) => [
            call.id.to_string(),
            time(call.created_at),
            call.state.to_string(),
            call.names.of(&call.agent).to_owned(),
            or_dash(call.team.as_ref()),
            amount(call.amount, call.incoming, call.simulated),
            or_dash(call.payee.as_ref()),
            or_dash(call.provider.receipt.as_ref()),
            match call.state {
                State::Blocked => or_dash(call.reasons.first().map(|reason| &reason.message)),
                _ => or_dash(call.provider.failure.as_ref()),
            },
        ],
        Found::Attempt(attempt) => [
            attempt.id.to_string(),
            time(attempt.at),
            state(attempt),
            or_dash(attempt.agent.as_ref()),
            or_dash(attempt.team.as_ref()),
            amount(
                attempt.amount,
                attempt.direction == Some(Direction::In),
                attempt.simulated,
            ),
            or_dash(attempt.payee.as_ref()),
            "-".to_owned(),
            why(attempt),
        ],
    };
    let header = [
        "ID", "ASKED", "STATE", "AGENT", "TEAM", "AMOUNT", "PAYEE", "RECEIPT", "WHY",
    ];
    show(options, &found, |found| {
        table(header, found.iter().map(row), &if_empty)
    })
}

/// Formats an amount, and marks collections and simulated money.
pub fn amount(amount: Option<Money>, is_incoming: bool, is_simulated: bool) -> String {
    let direction = if is_incoming { " in" } else { "" };
    let label = if is_simulated { " (simulated)" } else { "" };
    format!("{}{direction}{label}", or_dash(amount))
}

fn state(attempt: &AttemptView) -> String {
    match attempt.state {
        State::Blocked => "refused".to_owned(),
        state => state.to_string(),
    }
}

fn why(attempt: &AttemptView) -> String {
    let by = attempt.stopped_by().map(|cause| format!("({cause})"));
    let codes = (!attempt.codes.is_empty()).then(|| format!("{}:", attempt.codes.join(", ")));
    let words = codes.into_iter().chain(attempt.messages.clone()).chain(by);
    Vec::from_iter(words).join(" ")
}

/// Shows a call that the ledger does not store. Fails with `not_found` if there is none either.
pub async fn show_attempt(
    options: &Options,
    admin: &Admin,
    id: uuid::Uuid,
    not_found: anyhow::Error,
) -> anyhow::Result<()> {
    let query = CallQuery {
        search: Some(id.to_string()),
        ..CallQuery::default()
    };
    let page = admin.get::<PaymentPage>(&["search"], &query).await;
    let mut results = page.into_iter().flat_map(|page| page.results);
    let attempt = results.find_map(|found| match found {
        Found::Attempt(attempt) if attempt.id == id => Some(attempt),
        _ => None,
    });
    show(options, &attempt.ok_or(not_found)?, |attempt| {
        let lines = [
            ("id", Some(id.to_string())),
            ("state", Some(state(attempt))),
            ("agent", attempt.agent.as_ref().map(Identity::to_string)),
            ("team", attempt.team.clone()),
            ("tool", attempt.tool.clone()),
            ("upstream", attempt.upstream.clone()),
            ("amount", attempt.amount.map(String::from)),
            ("payee", attempt.payee.clone()),
            ("key", attempt.key.clone()),
            (
                "run",
                attempt.run.as_ref().map(|run| run.as_str().to_owned()),
            ),
            ("asked", Some(time(attempt.at))),
            ("reason", Some(why(attempt)).filter(|why| !why.is_empty())),
            ("record", Some(attempt.seq.to_string())),
        ];
        fields(
            lines
                .into_iter()
                .filter_map(|(label, value)| Some((label, value?))),
        )
    })
}

pub async fn totals(
    options: &Options,
    admin: &Admin,
    by: GroupBy,
    query: CallQuery,
) -> anyhow::Result<()> {
    let totals: TotalsView = admin.get(&["totals", &by.to_string()], &query).await?;
    if totals.unmetered > 0 {
        let count = totals.unmetered;
        eprintln!(
            "Calls that may have moved money which Lango cannot count, and which is in no total: {count}."
        );
    }
    let row = |name: &str, sums: &Sums| {
        [
            name.to_owned(),
            sums.payments.to_string(),
            amount(
                Some(sums.counted),
                sums.direction == Direction::In,
                sums.simulated,
            ),
            sums.succeeded.to_string(),
            sums.open.to_string(),
            sums.fees.to_string(),
        ]
    };
    show(options, &totals, |totals| {
        let rows = Sums::by_kind(&totals.groups)
            .zip(&totals.all)
            .flat_map(|(groups, all)| {
                let each = groups
                    .iter()
                    .map(|sums| row(sums.name.as_deref().unwrap_or("(no team)"), sums));
                each.chain([row("(all)", all)])
            });
        let name = by.to_string().to_uppercase();
        let header = [&*name, "PAYMENTS", "COUNTED", "SUCCEEDED", "OPEN", "FEES"];
        table(
            header,
            rows,
            &format!("No payment counts. Searched: {}", plain(&totals.searched)),
        )
    })
}

pub async fn audit(options: &Options, query: AuditQuery, wanted: usize) -> anyhow::Result<()> {
    let page = |before, limit| AuditQuery {
        before,
        limit,
        ..query.clone()
    };
    let admin = Admin::connect(options)?;
    let (records, if_empty) = follow::<TimelineEntry, _, _>(&admin, "audit", wanted, page).await?;
    let row = |record: &TimelineEntry| {
        let call = |name: &str| record.call[name].as_str();
        [
            record.seq.to_string(),
            time(record.at),
            record.event.clone(),
            or_dash(
                record
                    .actor
                    .as_ref()
                    .map(Identity::as_str)
                    .or(call("agent")),
            ),
            or_dash(call("id")),
            or_dash(call("amount")),
            or_dash(record.state),
            record.codes.join(","),
        ]
    };
    let header = [
        "RECORD", "TIME", "EVENT", "WHO", "CALL", "AMOUNT", "STATE", "CODES",
    ];
    show(options, &records, |records| {
        table(header, records.iter().map(row), &if_empty)
    })
}
