//! Batches: uploading one, listing them and their rows, striking rows out, and withdrawing one.

use super::calls::unseen;
use super::operation::id_in;
use super::upload::Upload;
use super::views::{CallView, NewBatch, Nothing, RowQuery, RowsView, Striking};
use super::{AdminContext, Reply, invalid};
use crate::base::source::SourceError;
use crate::base::text::quoted;
use crate::ledger::batches::{Progress, newest};
use crate::ledger::{Refusal, StoreError};
use crate::model::caller::Caller;
use crate::model::reason::{Code, Reason};
use crate::pipeline::batch::sheet;
use crate::pipeline::{Answer, CallRequest};

const BATCHES_SEARCHED: u32 = 1000;
const BATCHES_LISTED: usize = 100;
const DEFAULT_PAGE: u32 = 250;
const MAX_PAGE: u32 = 1000;
const MAX_NAME_CHARS: usize = 100;

pub(super) async fn list(admin: &AdminContext, _: &str, _: Nothing) -> Reply<Vec<CallView>> {
    let (ledger, viewer) = (&admin.app().ledger, &admin.permissions);
    let searched = match viewer.sees_all() {
        true => BATCHES_LISTED as u32,
        false => BATCHES_SEARCHED,
    };
    let batches = ledger.store.read(move |tx| newest(tx, searched)).await?;
    let visible = batches.into_iter().filter(|call| viewer.may_see(call));
    Ok(visible
        .take(BATCHES_LISTED)
        .map(|call| CallView::new(call, admin))
        .collect())
}

pub(super) async fn create(
    admin: &AdminContext,
    _: &str,
    upload: Upload<NewBatch>,
) -> Reply<CallView> {
    let Upload {
        query: new,
        bytes,
        permit,
    } = upload;
    let app = admin.app();
    let team = team_of_upload(admin, new.team.as_deref())?;
    let uploader = Caller::for_upload(&admin.person.id, team, app.ledger.clock.now());
    let name = new.name.as_deref().unwrap_or("The sheet");
    let name: String = name.chars().take(MAX_NAME_CHARS).collect();
    let currency = app.pipeline.profile_of(&uploader.id).currency;
    let forms = app.pipeline.payee_forms_of(&uploader.id).into_owned();
    let reading = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        sheet::read(name, bytes, currency, &forms)
    });
    let rows = reading.await.map_err(|_| StoreError::Unfinished)?;
    let request = CallRequest::upload(uploader, new.idempotency_key, rows.map_err(unreadable)?);
    match app.calls.call(request).await {
        Answer::Call { call, .. } => Ok(CallView::new(*call, admin)),
        Answer::Refused { refusal, .. } => Err(as_one_reason(refusal)),
        Answer::Read { .. } => Err(StoreError::Unfinished.into()),
    }
}

fn unreadable(
    SourceError {
        file,
        line,
        message,
    }: SourceError,
) -> Reason {
    let row = line.map(|row| format!(", row {row}")).unwrap_or_default();
    Code::InvalidRequest.because(format!("{file}{row}: {message}."))
}

/// Where there are teams, an upload spends a team's budgets and is seen by that team alone.
fn team_of_upload<'a>(admin: &'a AdminContext, asked: Option<&str>) -> Reply<Option<&'a str>> {
    let own = Vec::from_iter(admin.permissions.teams().map(|team| team.name.as_str()));
    match (asked, &own[..]) {
        (None, _) if admin.app().ledger.rules.teams().is_empty() => Ok(None),
        (None, [only]) => Ok(Some(only)),
        (None, []) => Err(Code::NotAnApprover
            .because("A batch belongs to a team, and you are not among any team's approvers.")),
        (None, _) => Err(invalid(format!("choose a team: {}", own.join(", ")))),
        (Some(asked), _) => match own.iter().find(|name| **name == asked) {
            Some(name) => Ok(Some(name)),
            None => Err(Code::NotAnApprover
                .because(format!("You are not in a team named {}.", quoted(asked)))),
        },
    }
}

/// With several causes, each has a line of its own.
fn as_one_reason(Refusal { mut reasons, .. }: Refusal) -> Reason {
    if reasons.len() == 1 && reasons[0].gateway_code().is_some() {
        return reasons.remove(0);
    }
    let lines = reasons.iter();
    let lines: String =
        (lines.map(|reason| format!("\n{} ({})", reason.message, reason.code))).collect();
    Code::InvalidRequest.because(format!(
        "Nothing was held. Mend these, and try again.{lines}"
    ))
}

pub(super) async fn rows(admin: &AdminContext, target: &str, query: RowQuery) -> Reply<RowsView> {
    let (id, limit) = (id_in(target)?, query.limit.unwrap_or(DEFAULT_PAGE));
    if !(1..=MAX_PAGE).contains(&limit) {
        return Err(invalid(format!(
            "the limit is 1 to {MAX_PAGE}; page with `after`"
        )));
    }
    let viewer = admin.permissions.clone();
    let found = admin.app().ledger.store.read(move |tx| {
        let Some(call) = tx.call(id)?.filter(|call| viewer.may_see(call)) else {
            return Ok(None);
        };
        let progress = Progress::of(tx, &call, query.show, query.after, limit as usize)?;
        Ok(Some((call, progress)))
    });
    let (call, progress) = found.await?.ok_or_else(|| unseen(admin, id))?;
    let progress = progress.ok_or_else(|| invalid("this call is not a batch"))?;
    Ok(RowsView::new(progress, &call, admin))
}

pub(super) async fn strike(
    admin: &AdminContext,
    target: &str,
    Striking { rows }: Striking,
) -> Reply<CallView> {
    let (id, by) = (id_in(target)?, admin.person.id.clone());
    let struck = (admin.app().ledger)
        .transact(move |ledger, tx, now| ledger.strike(tx, id, &rows, &by, now));
    Ok(CallView::new(struck.await??, admin))
}

pub(super) async fn cancel(admin: &AdminContext, target: &str, _: Nothing) -> Reply<CallView> {
    let (id, by) = (id_in(target)?, admin.person.id.clone());
    let cancelled = (admin.app().ledger)
        .transact(move |ledger, tx, now| ledger.cancel_upload(tx, id, &by, now));
    Ok(CallView::new(cancelled.await??, admin))
}
