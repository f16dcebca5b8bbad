//! The export of payments, and their totals.

use std::io;

use axum::body::Body;
use futures_util::{Stream, StreamExt, TryStreamExt, future, stream};
use jiff::tz::TimeZone;
use serde::de::DeserializeOwned;
use serde::de::value::StrDeserializer;
use serde_json::json;
use tokio::sync::Semaphore;

use super::operation::Download;
use super::search::Question;
use super::views::{CallQuery, TotalsView};
use super::{AdminContext, Reply, invalid};
use crate::base::source::did_you_mean;
use crate::base::text::quoted;
use crate::evidence::payments::{ExcelSheet, ExportFormat, GroupBy, Row, Sums, Totals};
use crate::ledger::search::PaymentScan;
use crate::ledger::{Call, KnownUpstream};
use crate::model::audit::{Event, Kind};
use crate::model::mask;
use crate::model::money::{Money, Unit};
use crate::model::payment::{Direction, Payment};
use crate::model::reason::{Code, Reason};
use crate::store::Walk;

/// A workbook is built whole before it is sent, beside the store and on its disk. The command line
/// builds its own, of any size.
const MAX_WORKBOOK_ROWS: usize = 200_000;
const MAX_GROUPS: usize = 200_000;

/// Starts the walk over every payment that `query` selects.
async fn walk(admin: &AdminContext, query: &CallQuery) -> Reply<(Question, Walk<PaymentScan>)> {
    if query.before.is_some() || query.limit.is_some() {
        return Err(invalid(
            "this takes every payment, and no `before` or `limit`",
        ));
    }
    let (question, ledger) = (Question::new(admin, query)?, &admin.app().ledger);
    // A misspelt name would give books that look complete and are empty.
    if let Some(name) = &question.selection.upstream {
        let known = ledger
            .read(|_, tx, now| tx.all::<KnownUpstream>(now))
            .await?;
        let names = || known.iter().map(|upstream| upstream.name.as_str());
        if !names().any(|known| known.eq_ignore_ascii_case(name)) {
            let (shown, suggestion) = (quoted(name), did_you_mean(name, names()));
            return Err(invalid(format!("there is no upstream {shown}{suggestion}")));
        }
    }
    // A hold that has expired must not count.
    while ledger
        .transact(|ledger, tx, now| ledger.sweep(tx, now))
        .await?
    {}
    let walk = ledger.walk_payments(question.selection.clone()).await?;
    Ok((question, walk))
}

/// Reads the target of an operation, which is one of a few words.
fn choice<T: DeserializeOwned>(target: &str) -> Reply<T> {
    T::deserialize(StrDeserializer::<serde::de::value::Error>::new(target)).map_err(invalid)
}

pub(super) async fn totals(admin: &AdminContext, by: &str, query: CallQuery) -> Reply<TotalsView> {
    static BY_PAYEE: Semaphore = Semaphore::const_new(1);
    let by: GroupBy = choice(by)?;
    // Only payees are many enough for their sums to take much memory.
    let _permit = match by {
        GroupBy::Payee => BY_PAYEE.acquire().await.ok(),
        _ => None,
    };
    let ((question, mut walk), mut totals) = (walk(admin, &query).await?, Totals::new(by));
    while let Some(calls) = walk.next_page().await? {
        (calls.iter()).for_each(|call| totals.add(&admin.app().ledger.rules, call));
        if totals.group_count() > MAX_GROUPS {
            return Err(invalid(format!(
                "that is more than {MAX_GROUPS} totals; take a shorter period, or an export"
            )));
        }
    }
    let (unmetered, mut groups) = (totals.unmetered, totals.into_groups());
    for sums in groups.iter_mut().filter(|_| by == GroupBy::Payee) {
        sums.name = sums.name.as_deref().map(mask::account);
    }
    Ok(TotalsView {
        by,
        all: Sums::by_kind(&groups).filter_map(Sums::of_all).collect(),
        groups,
        unmetered,
        searched: question.describe("Payments"),
    })
}

pub(super) async fn export(
    admin: &AdminContext,
    format: &str,
    query: CallQuery,
) -> Reply<Download> {
    let format: ExportFormat = choice(format)?;
    let (question, mut walk) = walk(admin, &query).await?;
    let most_calls = walk.with_scan(|scan, tx| scan.estimate(tx)).await?;
    audit_export(admin, format, &query).await?;
    let pages = pages(admin.clone(), walk, question.zone);
    let body = if format == ExportFormat::Xlsx {
        Body::from(workbook(admin, pages).await?)
    } else {
        // An error breaks the response off, so that no client takes a part for the whole.
        let lines = pages.map(move |rows| match rows {
            Ok(rows) => format.lines(&rows).map_err(io::Error::other),
            Err(reason) => Err(io::Error::other(reason.message)),
        });
        Body::from_stream(stream::once(future::ok(format.heading())).chain(lines))
    };
    let dates = [query.from, query.until].into_iter().flatten();
    let dates: String = dates.map(|date| format!("-{date}")).collect();
    Ok(Download {
        media_type: format.media_type(),
        file_name: format!("payments{dates}.{format}"),
        most_calls,
        body,
    })
}

/// Nothing is exported unless this is on record.
async fn audit_export(admin: &AdminContext, format: ExportFormat, query: &CallQuery) -> Reply<()> {
    let (mut detail, person) = (json!(query), admin.person.id.clone());
    let search = detail["search"].take();
    detail["format"] = json!(format);
    if let Some(filters) = detail.as_object_mut() {
        filters.retain(|_, value| !value.is_null());
    }
    let recorded = admin.app().ledger.transact(move |_, tx, now| {
        let event = Event::new(Kind::Exported, now).by(&person).with(detail);
        tx.audit(&event.with_personal(json!({ "search": search })))
    });
    Ok(recorded.await?)
}

/// The rows, a page at a time. The store reads each page while the one before it is laid out.
fn pages(
    admin: AdminContext,
    walk: Walk<PaymentScan>,
    zone: TimeZone,
) -> impl Stream<Item = Reply<Vec<Row>>> + Send + 'static {
    let start = (admin, walk, zone, Some(Vec::<Call>::new()));
    stream::try_unfold(start, |(admin, mut walk, zone, calls)| async move {
        let Some(calls) = calls else {
            return Ok(None);
        };
        if admin.app().tasks.stopping.is_cancelled() {
            return Err(Code::LedgerUnavailable.because("The gateway is stopping."));
        }
        let laid_out =
            async { Vec::from_iter(calls.iter().flat_map(|call| rows_of(&admin, call, &zone))) };
        let (next, rows) = future::join(walk.next_page(), laid_out).await;
        Ok(Some((rows, (admin, walk, zone, next?))))
    })
}

/// Builds one workbook at a time, on a blocking thread.
async fn workbook(
    admin: &AdminContext,
    pages: impl Stream<Item = Reply<Vec<Row>>> + Send + 'static,
) -> Reply<Vec<u8>> {
    static BUILDERS: Semaphore = Semaphore::const_new(1);
    fn failed(cause: impl std::fmt::Display) -> Reason {
        Code::LedgerUnavailable.because(format!("The workbook could not be written: {cause}."))
    }
    let permit = BUILDERS.acquire().await.map_err(failed)?;
    let (data_dir, runtime) = (
        admin.app().ledger.data_dir.clone(),
        tokio::runtime::Handle::current(),
    );
    let build = move || {
        let (_permit, mut pages) = (permit, Box::pin(pages));
        let (mut sheet, mut count) = (ExcelSheet::new(&data_dir).map_err(failed)?, 0);
        while let Some(rows) = runtime.block_on(pages.try_next())? {
            count += rows.len();
            if count > MAX_WORKBOOK_ROWS {
                return Err(invalid(format!(
                    "that is more than {MAX_WORKBOOK_ROWS} rows; take a shorter period, CSV, or \
                     `lango payments export`, which builds a workbook of any size"
                )));
            }
            rows.into_iter()
                .try_for_each(|row| sheet.add(row))
                .map_err(failed)?;
        }
        let mut bytes = Vec::new();
        sheet.save(&mut bytes).map_err(failed)?;
        Ok(bytes)
    };
    tokio::task::spawn_blocking(build).await.map_err(failed)?
}

/// One row for each of a call's payments. A call that may move money which Lango cannot count has a
/// row without an amount, and any other call has none.
fn rows_of(admin: &AdminContext, call: &Call, zone: &TimeZone) -> Vec<Row> {
    let intent = &call.intent;
    let mut payments: Vec<Option<&Payment>> = intent.payments().iter().map(Some).collect();
    if payments.is_empty() && intent.is_unmetered {
        payments.push(None);
    }
    let (is_unmasked, acts_on_it) = (admin.may_see_personal_data(call), admin.acts_on(call));
    let provider = admin.provider_details(call);
    let decimal = |money: Option<Money>| money.map(|money| money.to_argument(Unit::Major));
    let code = |money: Option<Money>| money.map(|money| money.currency.to_string());
    let row = |(payment, item): (Option<&Payment>, usize)| {
        let (amount, fee) = (
            payment.map(|payment| payment.amount),
            provider.fee.filter(|_| item == 1),
        );
        let counted = |direction: Direction| {
            let payment =
                payment.filter(|payment| payment.direction == direction && !intent.is_simulated);
            decimal(payment.map(|payment| Money {
                amount_minor: call.standing_part(payment.amount.amount_minor),
                ..payment.amount
            }))
        };
        let voters = call.hold.iter().flat_map(|hold| &hold.votes);
        let approvers: Vec<&str> = voters.map(|vote| admin.names.of(&vote.by)).collect();
        let cells = [
            Some(
                zone.to_datetime(call.counted_at)
                    .strftime("%Y-%m-%d %H:%M:%S")
                    .to_string(),
            ),
            zone.iana_name().map(str::to_owned),
            payment.map(|payment| <&str>::from(payment.direction).to_owned()),
            Some(call.state.to_string()),
            decimal(amount),
            code(amount),
            counted(Direction::Out),
            counted(Direction::In),
            decimal(fee),
            code(fee),
            payment.map(|payment| match is_unmasked {
                true => payment.payee.to_string(),
                false => mask::payee(&payment.payee),
            }),
            provider.registered_name.clone(),
            call.key_as_given().map(|key| mask::label(key, acts_on_it)),
            call.reference.clone(),
            provider.receipt.clone(),
            Some(intent.agent().to_string()),
            admin
                .app()
                .ledger
                .rules
                .team_of(intent)
                .map(|team| team.name.clone()),
            Some(approvers.join(", ")),
            call.mandate.map(|mandate| mandate.to_string()),
            Some(intent.upstream.clone()),
            Some(intent.name.clone()),
            intent
                .run
                .as_ref()
                .map(|run| mask::label(run.as_str(), acts_on_it)),
            provider.failure.as_ref().map(ToString::to_string),
            intent.is_simulated.then(|| "yes".to_owned()),
            Some(call.id().to_string()),
            match &intent.row_of {
                Some(row_of) => Some(row_of.number.to_string()),
                None => (!intent.items.is_empty()).then(|| item.to_string()),
            },
            intent
                .row_of
                .as_ref()
                .map(|row_of| row_of.batch.to_string()),
            (intent.row_of.as_ref().filter(|_| acts_on_it))
                .and_then(|row_of| row_of.reference.clone()),
        ];
        cells.map(Option::unwrap_or_default)
    };
    payments.into_iter().zip(1..).map(row).collect()
}
