//! Several calls of the queue, reviewed on one page and approved with one proof.

use std::collections::BTreeMap;

use maud::{Markup, html};
use uuid::Uuid;

use super::layout::{Page, page};
use super::parts::{self, proof, reasons, requester, table, text};
use super::queue::{self, PAGE, Queued, with_obstacles};
use super::request::AuthenticatedRequest;
use super::{amounts, decision, payee_name};
use crate::ledger::{Hold, freeze_on, like_payments};
use crate::model::money::{Currency, Money};
use crate::model::reason::Code;
use crate::model::scope;
use crate::model::state::State;
use crate::server::api::selection::{Selected, Selection};
use crate::server::api::settlement::RefusedCall;
use crate::server::api::views::CallView;
use crate::server::api::{APPROVE_MANY, Reply, invalid};

/// A selected call, with what its own page would warn of.
struct Row {
    queued: Queued,
    like_payments: usize,
    is_frozen: bool,
}

impl Row {
    fn has_vote_of(&self, request: &AuthenticatedRequest) -> bool {
        let mut votes = self.queued.call.hold.iter().flat_map(|hold| &hold.votes);
        votes.any(|vote| vote.by == request.admin.person.id)
    }
}

fn ids(request: &AuthenticatedRequest) -> Reply<Vec<Uuid>> {
    let ids = request.all("id");
    if !(1..=PAGE).contains(&ids.len()) {
        return Err(Code::InvalidRequest.because(format!("Select 1 to {PAGE} calls first.")));
    }
    ids.into_iter()
        .map(|id| id.parse().map_err(invalid))
        .collect()
}

async fn load(request: &AuthenticatedRequest) -> Reply<Vec<Row>> {
    let (ids, admin) = (ids(request)?, request.admin.clone());
    let read = request.app().ledger.read(move |ledger, tx, now| {
        let (mut calls, mut warnings) = (Vec::new(), Vec::new());
        for id in ids {
            let Some(call) = tx.call(id)?.filter(|call| admin.permissions.may_see(call)) else {
                continue;
            };
            let viewer = admin.permissions.beside(&call);
            let mut like = like_payments(tx, &call.intent, now)?;
            like.retain(|other| viewer.may_see(other));
            warnings.push((like.len(), freeze_on(tx, &call.intent)?.is_some()));
            calls.push(call);
        }
        Ok((
            with_obstacles(ledger, tx, calls, &admin.person.id, now)?,
            warnings,
        ))
    });
    let (calls, warnings) = read.await?;
    let row = |(call, (like_payments, is_frozen))| Row {
        queued: Queued::new(request, call),
        like_payments,
        is_frozen,
    };
    Ok(calls.into_iter().zip(warnings).map(row).collect())
}

pub async fn act(request: AuthenticatedRequest) -> Page {
    request.needs(&[scope::DECIDE])?;
    if let Err(reason) = ids(&request) {
        return request.then(Err::<(), _>(reason), queue::show).await;
    }
    if request.field("action") != "approve" {
        return review(request).await;
    }
    // As with one call, a form that is sent twice must not use up a code or report a failure.
    let before = load(&request).await?;
    let approved = match before.iter().all(|row| row.has_vote_of(&request)) {
        true => Ok(Vec::new()),
        false => approve(&request, &before).await,
    };
    let rows = load(&request).await?;
    match approved {
        Ok(refused) => outcome(&request, &rows, &refused).await,
        Err(reason) if rows.iter().any(|row| row.has_vote_of(&request)) => {
            let refusal = |row: &Row| RefusedCall {
                id: row.queued.call.id,
                reason: reason.clone(),
            };
            let refused: Vec<_> = rows.iter().map(refusal).collect();
            outcome(&request, &rows, &refused).await
        }
        refused => request.then(refused, review).await,
    }
}

async fn approve(request: &AuthenticatedRequest, rows: &[Row]) -> Reply<Vec<RefusedCall>> {
    let checklist = decision::is_checklist_confirmed(request);
    // A warning is not confirmed here: the ledger refuses a call that has one.
    let mut holds = rows.iter().flat_map(|row| &row.queued.call.hold);
    holds.try_for_each(|hold| hold.check_review(checklist, true))?;
    let mut digests = request.all("digest").into_iter();
    let selected = |id| Selected {
        id,
        digest: Some(digests.next().unwrap_or_default().to_owned()),
    };
    let selection = Selection {
        calls: ids(request)?.into_iter().map(selected).collect(),
        proof: request.offered(),
        checklist,
    };
    Ok(request
        .admin
        .perform(&APPROVE_MANY, "", selection)
        .await?
        .refused)
}

/// One sum for each currency and direction, and for simulated money apart.
fn totals<'a>(calls: impl Iterator<Item = &'a CallView>) -> Vec<String> {
    let mut sums = BTreeMap::<(Currency, String), i64>::new();
    for (call, amount) in calls.filter_map(|call| Some((call, call.amount?))) {
        let sum = sums
            .entry((amount.currency, amounts::qualifiers(call)))
            .or_default();
        *sum = sum.saturating_add(amount.amount_minor);
    }
    let written = |((currency, qualifiers), amount_minor)| {
        format!(
            "{}{qualifiers}",
            Money {
                amount_minor,
                currency
            }
        )
    };
    sums.into_iter().map(written).collect()
}

fn count_of_calls(count: usize) -> String {
    format!("{count} call{}", if count == 1 { "" } else { "s" })
}

async fn review(request: AuthenticatedRequest) -> Page {
    let (rows, gone): (Vec<Row>, Vec<Row>) =
        (load(&request).await?.into_iter()).partition(|row| row.queued.can_be_selected());
    let calls = || rows.iter().map(|row| &row.queued.call);
    let (count, totals) = (count_of_calls(rows.len()), totals(calls()));
    let holds = || calls().flat_map(|call| &call.hold);
    let is_last = |hold: &&Hold| hold.votes.len() + 1 >= hold.approvals_needed.into();
    let form = html! {
        @for call in calls() {
            input type="hidden" name="id" value=(call.id);
            input type="hidden" name="digest" value=(call.digest);
        }
        div.stack {
            section {
                @for total in &totals { h2.amount.large { (total) } }
                p { (count) ". Yours is the last approval for " (holds().filter(is_last).count()) " of them." }
            }
            div.reviewed {
                (table(["Amount", "To or from", "Agent", "Notes", "Why it is held"], rows.iter().map(|row| cells(&request, row)), ""))
                (decision::shortcut())
            }
            section #decision {
                h2 { "Your decision" }
                @if holds().any(Hold::has_checklist) { (decision::checklist(&request, "Enhanced review, of each call")) }
                (proof(&request, true))
                button.primary { "Approve " (count) @if !totals.is_empty() { ": " (totals.join(", ")) } }
                p.hint { "Each is checked again before it is sent." }
            }
        }
    };
    let content = html! {
        @if !gone.is_empty() {
            p.alert.warn { "Left out, since they have changed or are no longer yours to approve: " (count_of_calls(gone.len())) "." }
        }
        @if !rows.is_empty() { (request.form("approve", form)) }
        (back(&request))
    };
    page(&request, "Review the selection", content).await
}

fn cells(request: &AuthenticatedRequest, row: &Row) -> [Markup; 5] {
    let call = &row.queued.call;
    [
        amounts::link(call),
        html! {
            (text(call.payee.as_deref().unwrap_or("–")))
            (payee_name::line(request, call.payee_name.as_ref()))
            @if row.like_payments > 0 {
                p.alert.warn { "The same amount and payee in the past 30 days: " (count_of_calls(row.like_payments)) "." }
            }
        },
        requester(call),
        html! {
            (row.queued.short_notes())
            details { summary.hint { "What would be sent" } (parts::arguments(call)) }
        },
        html! {
            (reasons(&call.reasons))
            @if row.is_frozen { p.alert.warn { "It would wait for a freeze to be lifted." } }
        },
    ]
}

async fn outcome(request: &AuthenticatedRequest, rows: &[Row], refused: &[RefusedCall]) -> Page {
    let is_taken = |row: &&Row| matches!(row.queued.call.state, State::Succeeded | State::Pending);
    let remark = |row: &Row| {
        let call = &row.queued.call;
        let refusal = refused.iter().find(|refused| refused.id == call.id);
        html! {
            @if let Some(refused) = refusal.filter(|_| !row.has_vote_of(request)) {
                strong { "Not approved. " } (text(&refused.reason.message))
            } @else if call.state == State::Held && row.has_vote_of(request) {
                "It has your approval, and needs another person's."
            } @else { (reasons(&call.reasons)) }
        }
    };
    let cells = |row: &Row| {
        let call = &row.queued.call;
        let payee = text(call.payee.as_deref().unwrap_or("–"));
        [
            amounts::link(call),
            payee,
            parts::state(call.state),
            remark(row),
        ]
    };
    let (taken, others): (Vec<&Row>, Vec<&Row>) = rows.iter().partition(is_taken);
    let approved = rows.iter().filter(|row| row.has_vote_of(request)).count();
    let content = html! {
        p class={ "alert " (if others.is_empty() { "good" } else { "warn" }) } role="status" {
            "You approved " (approved) " of " (count_of_calls(rows.len())) ". Providers have taken " (taken.len()) "."
        }
        (back(request))
        h2 { "Each call" }
        (table(["Amount", "To or from", "State", "Remark"], others.into_iter().chain(taken).map(cells), ""))
    };
    page(request, "Approvals", content).await
}

fn back(request: &AuthenticatedRequest) -> Markup {
    html! { div.buttons { a.button href=(request.current_url()) { "Back to the queue" } } }
}
