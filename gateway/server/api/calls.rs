//! Holds and payments: showing, approving, denying and settling, and providers' callbacks.

use uuid::Uuid;

use super::operation::id_in;
use super::search::payments;
use super::views::{Approval, CallQuery, CallView, CallbackView, Denial, Nothing, TimelineEntry};
use super::{AdminContext, Reply, invalid};
use crate::identity::people::{Person, links, prove};
use crate::ledger::payees::names::PayeeName;
use crate::ledger::{Call, Consent, freeze_on, like_payments, not_found};
use crate::model::reason::{Code, Reason};
use crate::model::state::State;

const MAX_PAGE: u32 = 1000;
const MAX_TIMELINE: u32 = 200;
const MAX_NOTE_CHARS: usize = 1000;

pub(super) async fn holds(
    admin: &AdminContext,
    target: &str,
    query: CallQuery,
) -> Reply<Vec<CallView>> {
    payments(
        admin,
        target,
        CallQuery {
            state: Some(State::Held),
            ..query
        },
    )
    .await
}

/// The views of several calls. Those that are held have their payees' names.
pub(super) async fn views_of(admin: &AdminContext, calls: Vec<Call>) -> Reply<Vec<CallView>> {
    let held = |call: &Call| (call.state == State::Held).then(|| call.intent.clone());
    let intents: Vec<_> = calls.iter().map(held).collect();
    let mut names = Vec::new();
    if intents.iter().any(Option::is_some) {
        let found = admin.app().ledger.read(move |_, tx, _| {
            let mut names = Vec::new();
            for intent in intents {
                names.push(
                    intent
                        .map(|held| PayeeName::of_each(tx, &held))
                        .transpose()?,
                );
            }
            Ok(names)
        });
        names = found.await?;
    }
    let mut names = names.into_iter();
    let view = |call| {
        let own = names.next().flatten().unwrap_or_default();
        CallView::with_payee_names(call, own, admin)
    };
    Ok(calls.into_iter().map(view).collect())
}

pub(super) async fn show(admin: &AdminContext, target: &str, _: Nothing) -> Reply<CallView> {
    let id = id_in(target)?;
    let call = admin
        .app()
        .ledger
        .transact(move |ledger, tx, now| ledger.call(tx, id, now))
        .await?;
    let call = call.filter(|call| admin.permissions.may_see(call));
    view_for_approver(admin, call.ok_or_else(|| unseen(admin, id))?).await
}

/// The same answer for a call that there is not and for one that the person may not see.
pub(super) fn unseen(admin: &AdminContext, id: Uuid) -> Reason {
    if admin.permissions.sees_all() {
        return not_found(id);
    }
    Code::NotFound.because(format!("There is no call {id} among those of your teams."))
}

/// The view of a call. For a waiting call, adds any freeze on it, recent similar payments, and whose
/// approval it waits for.
async fn view_for_approver(admin: &AdminContext, call: Call) -> Reply<CallView> {
    if !call.state.is_waiting() {
        return Ok(CallView::new(call, admin));
    }
    let (waiting, viewer) = (call.clone(), admin.permissions.beside(&call));
    let has_outside_people = admin.app().identity.verifier.has_outside_issuers();
    let found = admin.app().ledger.read(move |ledger, tx, now| {
        let mut like = like_payments(tx, &waiting.intent, now)?;
        like.retain(|other| viewer.may_see(other));
        let are_all_known = !has_outside_people && links::anyone_has_enrolled(tx, now)?;
        let approvers = are_all_known
            .then(|| Person::approvers(tx, now))
            .transpose()?;
        let status = ledger.quorum_status(tx, &waiting, approvers.as_deref(), now)?;
        let names = PayeeName::of_each(tx, &waiting.intent)?;
        Ok((freeze_on(tx, &waiting.intent)?, like, status, names))
    });
    let (freeze, like, status, names) = found.await?;
    Ok(CallView {
        frozen: freeze.map(|freeze| freeze.target),
        like: like.into_iter().map(Into::into).collect(),
        quorum_status: (call.state == State::Held).then_some(status),
        ..CallView::with_payee_names(call, names, admin)
    })
}

pub(super) async fn timeline(
    admin: &AdminContext,
    target: &str,
    _: Nothing,
) -> Reply<Vec<TimelineEntry>> {
    let id = id_in(target)?;
    let viewer = admin.permissions.clone();
    let records = admin
        .app()
        .ledger
        .store
        .read(move |tx| match viewer.may_see_call(tx, id)? {
            true => tx.audit_of_call(id, MAX_TIMELINE),
            false => Ok(Vec::new()),
        });
    let records = records.await?;
    let entries: Vec<_> = records
        .iter()
        .rev()
        .filter_map(TimelineEntry::new)
        .collect();
    if entries.is_empty() {
        Err(unseen(admin, id))
    } else {
        Ok(entries)
    }
}

pub(super) async fn approve(
    admin: &AdminContext,
    target: &str,
    approval: Approval,
) -> Reply<CallView> {
    let id = id_in(target)?;
    let Approval {
        proof,
        digest,
        checklist,
        secrets,
    } = approval;
    let secrets = admin.app().ledger.store_key.encrypt_arguments(&secrets);
    let consent = Consent {
        by: prove(&admin.app().identity, &admin.person, proof).await?,
        seen: digest,
        checklist,
        secrets,
    };
    let mut call = admin
        .app()
        .ledger
        .transact(move |ledger, tx, now| ledger.approve(tx, id, consent, now))
        .await??;
    // If sending fails, the vote is already committed, and the housekeeper resumes the call.
    if call.is_ready_to_send()
        && let Some(sent) = admin.app.calls.resume(call.clone()).await
    {
        call = sent;
    }
    view_for_approver(admin, call).await
}

pub(super) async fn deny(
    admin: &AdminContext,
    target: &str,
    Denial { note }: Denial,
) -> Reply<CallView> {
    let (id, by) = (id_in(target)?, admin.person.id.clone());
    check_note(&note, 0)?;
    let call = admin
        .app()
        .ledger
        .transact(move |ledger, tx, now| ledger.deny(tx, id, &by, &note, now))
        .await??;
    Ok(CallView::new(call, admin))
}

pub(super) async fn callbacks(
    admin: &AdminContext,
    _: &str,
    _: Nothing,
) -> Reply<Vec<CallbackView>> {
    let viewer = admin.permissions.clone();
    let newest = admin.app().ledger.store.read(move |tx| {
        let mut visible = Vec::new();
        for callback in tx.callbacks(MAX_PAGE)? {
            if callback
                .call
                .map_or(Ok(true), |id| viewer.may_see_call(tx, id))?
            {
                visible.push(CallbackView::new(callback));
            }
        }
        Ok(visible)
    });
    Ok(newest.await?)
}

pub(super) fn check_note(note: &str, min_chars: usize) -> Reply<()> {
    if note.trim().len() < min_chars || note.chars().count() > MAX_NOTE_CHARS {
        return Err(invalid(format!(
            "a note or its evidence takes {min_chars} to {MAX_NOTE_CHARS} characters"
        )));
    }
    Ok(())
}
