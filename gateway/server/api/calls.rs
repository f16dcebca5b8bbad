//! Holds and payments: finding, approving, denying and settling, and providers' callbacks.

use jiff::Timestamp;
use uuid::Uuid;

use super::operation::id_in;
use super::views::{Approval, CallQuery, CallView, CallbackView, Denial, Nothing, TimelineEntry};
use super::{AdminContext, Reply, invalid};
use crate::identity::people::prove;
use crate::ledger::{
    Call, CallFilter, Consent, Stored, Tx, freeze_on, like_payments, not_found, provider_reference,
    receipt_reference,
};
use crate::model::state::State;

const DEFAULT_PAGE: u32 = 100;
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

pub(super) async fn payments(
    admin: &AdminContext,
    _: &str,
    query: CallQuery,
) -> Reply<Vec<CallView>> {
    let (app, limit) = (admin.app(), query.limit.unwrap_or(DEFAULT_PAGE));
    if !(1..=MAX_PAGE).contains(&limit) {
        return Err(invalid(format!(
            "the limit is 1 to {MAX_PAGE}; page with `before`"
        )));
    }
    let day_after = |day: jiff::civil::Date| {
        day.tomorrow()?
            .to_zoned_datetime(app.pipeline.profile.time_zone.clone())
    };
    let until = query
        .until
        .map(|day| day_after(day).map(|start| first_id_at(start.timestamp())))
        .transpose()
        .map_err(invalid)?;
    let before = query.before.into_iter().chain(until).min();
    let filter = CallFilter {
        state: query.state,
        agent: query.agent,
        before,
        limit: Some(limit),
        ..CallFilter::default()
    };
    let text = query
        .search
        .map(|text| text.trim().to_owned())
        .filter(|text| !text.is_empty());
    // An auditor could otherwise find out a masked payee by trying numbers.
    let payee = text
        .as_ref()
        .filter(|_| admin.acts_on_payments())
        .and_then(|text| app.pipeline.payee_forms.parse(text).ok());
    let upstreams: Vec<String> = app.pipeline.registry.upstreams().keys().cloned().collect();
    // The list must not show a hold that has expired.
    app.ledger
        .transact(|ledger, tx, now| ledger.sweep(tx, now))
        .await?;
    let page = app.ledger.read(move |_, tx, _| match text {
        Some(text) => search(
            tx,
            filter,
            &text,
            payee.map(|payee| payee.account_only().to_owned()),
            &upstreams,
        ),
        None => tx.calls(&filter),
    });
    Ok(page
        .await?
        .into_iter()
        .map(|call| CallView::new(call, admin))
        .collect())
}

/// Ids are UUIDs of version 7, which start with their time.
fn first_id_at(at: Timestamp) -> Uuid {
    Uuid::from_u128(u128::try_from(at.as_millisecond()).unwrap_or(0) << 80)
}

/// Looks `text` up as a call id, a provider's reference, an idempotency key and a payee. Each
/// lookup uses an index.
fn search(
    tx: &mut dyn Tx,
    filter: CallFilter,
    text: &str,
    payee: Option<String>,
    upstreams: &[String],
) -> Stored<Vec<Call>> {
    let mut found = Vec::from_iter(
        text.parse()
            .ok()
            .map(|id| tx.call(id))
            .transpose()?
            .flatten(),
    );
    for upstream in upstreams {
        found.extend(tx.calls_by_reference(&provider_reference(upstream, text))?);
        found.extend(tx.calls_by_reference(&receipt_reference(upstream, text))?);
    }
    found.retain(|call| {
        filter.state.is_none_or(|state| state == call.state)
            && filter
                .agent
                .as_ref()
                .is_none_or(|agent| agent == call.intent.agent())
            && filter.before.is_none_or(|before| call.id() < before)
    });
    found.extend(tx.calls(&CallFilter {
        key: Some(text.to_owned()),
        ..filter.clone()
    })?);
    if payee.is_some() {
        found.extend(tx.calls(&CallFilter {
            payee,
            ..filter.clone()
        })?);
    }
    found.sort_by_key(|call| std::cmp::Reverse(call.id()));
    found.dedup_by_key(|call| call.id());
    found.truncate(filter.limit.unwrap_or(MAX_PAGE) as usize);
    Ok(found)
}

pub(super) async fn show(admin: &AdminContext, target: &str, _: Nothing) -> Reply<CallView> {
    let id = id_in(target)?;
    let call = admin
        .app()
        .ledger
        .transact(move |ledger, tx, now| ledger.call(tx, id, now))
        .await?;
    view_for_approver(admin, call.ok_or_else(|| not_found(id))?).await
}

/// The view of a call. For a waiting call, adds any freeze on it and recent similar payments.
async fn view_for_approver(admin: &AdminContext, call: Call) -> Reply<CallView> {
    if !call.state.is_waiting() {
        return Ok(CallView::new(call, admin));
    }
    let intent = call.intent.clone();
    let found = admin
        .app()
        .ledger
        .read(move |_, tx, now| Ok((freeze_on(tx, &intent)?, like_payments(tx, &intent, now)?)));
    let (freeze, like) = found.await?;
    let frozen = freeze.map(|freeze| freeze.target);
    let like = like.into_iter().map(Into::into).collect();
    Ok(CallView {
        frozen,
        like,
        ..CallView::new(call, admin)
    })
}

pub(super) async fn timeline(
    admin: &AdminContext,
    target: &str,
    _: Nothing,
) -> Reply<Vec<TimelineEntry>> {
    let id = id_in(target)?;
    let records = admin
        .app()
        .ledger
        .store
        .read(move |tx| tx.audit_of_call(id, MAX_TIMELINE))
        .await?;
    let entries: Vec<_> = records
        .iter()
        .rev()
        .filter_map(TimelineEntry::new)
        .collect();
    if entries.is_empty() {
        Err(not_found(id))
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
    let newest = admin
        .app()
        .ledger
        .store
        .read(|tx| tx.callbacks(MAX_PAGE))
        .await?;
    Ok(newest.into_iter().map(CallbackView::new).collect())
}

pub(super) fn check_note(note: &str, min_chars: usize) -> Reply<()> {
    if note.trim().len() < min_chars || note.chars().count() > MAX_NOTE_CHARS {
        return Err(invalid(format!(
            "a note or its evidence takes {min_chars} to {MAX_NOTE_CHARS} characters"
        )));
    }
    Ok(())
}
