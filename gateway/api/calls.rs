//! Holds and payments: listing, approving, denying and settling, and providers' callbacks.

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use uuid::Uuid;

use super::views::{Approval, CallView, CallbackView, Denial, Settling};
use super::{ApiError, Body, Person, Reply, invalid};
use crate::call::Calls;
use crate::ledger::{CallFilter, Word, not_found};
use crate::state::State as CallState;

const DEFAULT_PAGE: u32 = 100;
const MAX_PAGE: u32 = 1000;
const MAX_NOTE_CHARS: usize = 1000;

pub(super) type Id = Result<Path<Uuid>, PathRejection>;
type Filter = Result<Query<CallFilter>, QueryRejection>;

pub(super) fn id_in(path: Id) -> Result<Uuid, ApiError> {
    path.map(|Path(id)| id).map_err(|_| invalid("the id is not a UUID"))
}

pub(super) async fn holds(calls: State<Calls>, person: Person, filter: Filter) -> Reply<Vec<CallView>> {
    let filter = filter.map(|Query(filter)| Query(CallFilter { state: Some(CallState::Held), ..filter }));
    payments(calls, person, filter).await
}

pub(super) async fn payments(
    State(calls): State<Calls>,
    Extension(person): Person,
    filter: Filter,
) -> Reply<Vec<CallView>> {
    let Query(mut filter) = filter.map_err(invalid)?;
    if !(1..=MAX_PAGE).contains(filter.limit.get_or_insert(DEFAULT_PAGE)) {
        return Err(invalid(format!("the limit is 1 to {MAX_PAGE}; page with `before`")));
    }
    let page = calls.context().transact(move |ledger, tx, now| {
        ledger.sweep(tx, now)?;
        tx.calls(&filter)
    });
    Ok(Json(page.await?.into_iter().map(|call| CallView::new(call, &person)).collect()))
}

pub(super) async fn show(State(calls): State<Calls>, Extension(person): Person, id: Id) -> Reply<CallView> {
    let id = id_in(id)?;
    let call = calls.context().transact(move |ledger, tx, now| ledger.call(tx, id, now)).await?;
    Ok(Json(CallView::new(call.ok_or_else(|| not_found(id))?, &person)))
}

/// The last approval also sends the call, and the reply says how that went.
pub(super) async fn approve(
    State(calls): State<Calls>,
    Extension(person): Person,
    id: Id,
    Body(Approval { secrets }): Body<Approval>,
) -> Reply<CallView> {
    let (id, by) = (id_in(id)?, person.id.clone());
    let mut call = calls.context().transact(move |ledger, tx, now| ledger.approve(tx, id, &by, secrets, now)).await??;
    // Should this fail, the vote is safe and housekeeping sends the call.
    if call.is_ready_to_send()
        && let Some(sent) = calls.resume(call.clone()).await
    {
        call = sent;
    }
    Ok(Json(CallView::new(call, &person)))
}

pub(super) async fn deny(
    State(calls): State<Calls>,
    Extension(person): Person,
    id: Id,
    Body(Denial { note }): Body<Denial>,
) -> Reply<CallView> {
    let (id, by) = (id_in(id)?, person.id.clone());
    check_note(&note, 0)?;
    let call = calls.context().transact(move |ledger, tx, now| ledger.deny(tx, id, &by, &note, now)).await??;
    Ok(Json(CallView::new(call, &person)))
}

pub(super) async fn settle(
    State(calls): State<Calls>,
    Extension(person): Person,
    id: Id,
    Body(Settling { ended, note, evidence }): Body<Settling>,
) -> Reply<CallView> {
    let id = id_in(id)?;
    evidence.iter().chain([&note]).try_for_each(|text| check_note(text, 1))?;
    let word = Word { state: ended.into(), by: person.id.clone(), note, evidence };
    let settled = calls.context().transact(move |ledger, tx, now| ledger.settle(tx, id, word, now));
    Ok(Json(CallView::new(settled.await??, &person)))
}

pub(super) async fn callbacks(State(calls): State<Calls>) -> Reply<Vec<CallbackView>> {
    let newest = calls.context().store.transact(|tx| tx.callbacks(MAX_PAGE)).await?;
    Ok(Json(newest.into_iter().map(CallbackView::new).collect()))
}

fn check_note(note: &str, min_chars: usize) -> Result<(), ApiError> {
    if note.trim().len() < min_chars || note.chars().count() > MAX_NOTE_CHARS {
        return Err(invalid(format!("a note or its evidence takes {min_chars} to {MAX_NOTE_CHARS} characters")));
    }
    Ok(())
}
