//! The approval queue: held calls, oldest first, with filters and a selection.

use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};
use serde_json::{Map, Value};
use uuid::Uuid;

use super::amounts::{self, headline};
use super::layout::{Page, page};
use super::parts::{self, path_of, reasons, requester, text, text_input, time_left};
use super::payee_name;
use super::request::AuthenticatedRequest;
use crate::base::redact::REDACTED;
use crate::ledger::payees::names::PayeeName;
use crate::ledger::{Call, CallFilter, Ledger, Stored, Tx};
use crate::model::caller::Identity;
use crate::model::reason::{Code, Reason};
use crate::model::scope;
use crate::model::state::State;
use crate::server::api::views::CallView;
use crate::server::api::{APPROVE, Reply};

pub const PATH: &str = "/console/approvals";
pub const NEXT_PATH: &str = "/console/approvals/next";
/// A whole page can be selected, and its ids and digests must fit in one form.
pub const PAGE: usize = 50;
/// A page looks through this many calls at a time, and at most `MAX_READS` times.
const READ_AT_ONCE: u32 = 200;
const MAX_READS: usize = 25;
const FILTERS: [&str; 4] = ["search", "team", "agent", "show"];
const MAX_NOTES: usize = 3;
const MAX_NOTE_CHARS: usize = 140;

/// A call, why this person could not approve it, and the names of its payees.
type Found = (Call, Option<Reason>, Vec<PayeeName>);

/// A call, as one person finds it in the queue.
pub struct Queued {
    pub call: CallView,
    /// What its agent wrote, by argument.
    pub notes: Vec<(String, String)>,
    /// Why this person's approval would not count.
    pub obstacle: Option<Reason>,
    pub why_alone: Option<&'static str>,
}

impl Queued {
    pub fn new(request: &AuthenticatedRequest, (call, obstacle, names): Found) -> Self {
        let (why_alone, key) = (call.why_approved_alone(), call.intent.upstream_key.clone());
        let call = CallView::with_payee_names(call, names, &request.admin);
        let known = [
            call.currency.as_deref(),
            call.payee.as_deref(),
            key.as_deref(),
            Some(REDACTED),
        ];
        let mut notes = Vec::new();
        collect_notes(&call.arguments, &known, &mut notes);
        // A sentence says more than a code does.
        notes.sort_by_key(|(_, note)| !note.contains(' '));
        Self {
            call,
            notes,
            obstacle,
            why_alone,
        }
    }

    pub fn can_be_selected(&self) -> bool {
        self.call.state == State::Held && self.obstacle.is_none() && self.why_alone.is_none()
    }

    /// Its first notes, each cut short. Its own page has every argument whole.
    pub fn short_notes(&self) -> Markup {
        html! {
            @for (name, note) in self.notes.iter().take(MAX_NOTES) {
                p.note {
                    span.hint { (text(name)) } " " (text(note.chars().take(MAX_NOTE_CHARS).collect::<String>()))
                    @if note.chars().count() > MAX_NOTE_CHARS { "…" }
                }
            }
        }
    }

    /// It searches only what the person is shown, so a match tells nothing that is masked.
    fn mentions(&self, words: &str, payee: Option<&str>) -> bool {
        let call = &self.call;
        let amount = call.amount.map(|amount| amount.to_string());
        let codes = call.reasons.iter().map(|reason| reason.code.as_str());
        let notes = self.notes.iter().map(|(_, note)| note.as_str());
        let facts = call.payee.iter().chain(&amount).chain([&call.tool]);
        let mut shown = facts.map(String::as_str).chain(codes).chain(notes);
        shown.any(|text| text.to_lowercase().contains(words) || Some(text) == payee)
    }
}

/// The arguments that are text with letters in it, except those that a card shows already.
fn collect_notes(
    arguments: &Map<String, Value>,
    known: &[Option<&str>],
    notes: &mut Vec<(String, String)>,
) {
    for (name, value) in arguments {
        match value {
            Value::String(note)
                if note.contains(char::is_alphabetic) && !known.contains(&Some(note.as_str())) =>
            {
                notes.push((name.clone(), note.clone()));
            }
            Value::Object(inner) => collect_notes(inner, known, notes),
            _ => {}
        }
    }
}

/// Pairs each call with why `person` cannot approve it.
pub fn with_obstacles(
    ledger: &Ledger,
    tx: &mut dyn Tx,
    calls: Vec<Call>,
    person: &Identity,
    now: jiff::Timestamp,
) -> Stored<Vec<Found>> {
    let with_obstacle = |call: Call| {
        let obstacle = ledger.may_vote(tx, &call, person, now)?.err();
        let names = PayeeName::of_each(tx, &call.intent)?;
        Ok((call, obstacle, names))
    };
    calls.into_iter().map(with_obstacle).collect()
}

/// The first `count` held calls after the call `after` that are wanted, and where to go on from if
/// there may be more.
async fn find(
    request: &AuthenticatedRequest,
    after: Option<Uuid>,
    count: usize,
    mut is_wanted: impl FnMut(&Queued) -> bool,
) -> Reply<(Vec<Queued>, Option<Uuid>)> {
    let mut filter = CallFilter {
        state: Some(State::Held),
        after,
        is_oldest_first: true,
        limit: Some(READ_AT_ONCE),
        ..CallFilter::default()
    };
    let mut found = Vec::<Queued>::new();
    for _ in 0..MAX_READS {
        let (admin, asked) = (request.admin.clone(), filter.clone());
        let read = request.app().ledger.read(move |ledger, tx, now| {
            let calls = admin.permissions.calls(tx, &asked)?;
            Ok((
                with_obstacles(ledger, tx, calls, &admin.person.id, now)?,
                now,
            ))
        });
        let (calls, now) = read.await?;
        let is_last = calls.len() < READ_AT_ONCE as usize;
        filter.after = calls.last().map(|(call, ..)| call.id());
        for call in calls
            .into_iter()
            .filter(|(call, ..)| call.due_at() > Some(now))
        {
            let queued = Queued::new(request, call);
            if !is_wanted(&queued) {
                continue;
            }
            if found.len() == count {
                let last = found.last().map(|last| last.call.id);
                return Ok((found, last));
            }
            found.push(queued);
        }
        if is_last {
            return Ok((found, None));
        }
    }
    Ok((found, filter.after))
}

/// Leads to the next call that the person can approve, or to the oldest, or else to the queue.
pub async fn next(request: AuthenticatedRequest) -> Page {
    request.needs(&[scope::DECIDE])?;
    let current = request.parameter("after").parse().ok();
    let is_wanted = |queued: &Queued| queued.obstacle.is_none() && Some(queued.call.id) != current;
    for after in [current, None] {
        if let Some(queued) = find(&request, after, 1, is_wanted).await?.0.first() {
            return Ok(Redirect::to(&path_of(&queued.call)).into_response());
        }
    }
    Ok(Redirect::to(PATH).into_response())
}

/// The queue's address under the present filters, with one more parameter.
fn address(request: &AuthenticatedRequest, name: &str, value: &str) -> String {
    let kept = FILTERS.into_iter().filter(|filter| *filter != name);
    let pairs = kept.map(|filter| (filter, request.parameter(filter)));
    let pairs = pairs
        .chain([(name, value)])
        .filter(|(_, value)| !value.is_empty());
    let query = serde_urlencoded::to_string(pairs.collect::<Vec<_>>());
    format!("{PATH}?{}", query.unwrap_or_default())
}

pub async fn show(request: AuthenticatedRequest) -> Page {
    request.needs(&scope::PEOPLE)?;
    let approves = request.admin.may(&APPROVE);
    let shows_all = !approves || request.parameter("show") == "all";
    let (team, agent) = (
        request.parameter("team"),
        request.parameter("agent").to_lowercase(),
    );
    let words = request.parameter("search").to_lowercase();
    let payee = request
        .app()
        .pipeline
        .payee_forms
        .parse(request.parameter("search"))
        .ok();
    let mut waits_for_others = false;
    let is_wanted = |queued: &Queued| {
        let call = &queued.call;
        let matches = (team.is_empty() || call.team.as_deref() == Some(team))
            && [call.agent.as_str(), call.names.of(&call.agent)]
                .iter()
                .any(|name| name.to_lowercase().contains(&agent))
            && queued.mentions(&words, payee.as_ref().map(|payee| payee.as_str()));
        let is_shown = shows_all || queued.obstacle.is_none();
        waits_for_others |= matches && !is_shown;
        matches && is_shown
    };
    let after = request.parameter("after").parse().ok();
    let (calls, more) = find(&request, after, PAGE, is_wanted).await?;
    let if_empty = if after.is_some() || more.is_some() {
        "This page is empty. There may be calls on others."
    } else if !(team.is_empty() && agent.is_empty() && words.is_empty()) {
        "No call matches."
    } else if waits_for_others {
        "Nothing is waiting for you."
    } else {
        "Nothing is waiting for approval."
    };
    let can_select = approves && calls.iter().any(Queued::can_be_selected);
    let list = html! {
        div #queue data-live {
            @if can_select {
                label.choice.scripted { input type="checkbox" data-all="id"; "Select all on this page" }
            }
            @if calls.is_empty() { p.empty { (if_empty) } }
            div.cards { @for queued in &calls { (card(&request, queued, approves)) } }
            div.buttons {
                @if after.is_some() { a.button href=(address(&request, "after", "")) { "Oldest" } }
                @if let Some(last) = more {
                    a.button href=(address(&request, "after", &last.to_string())) rel="next" { "Newer" }
                }
                @if waits_for_others {
                    a.button href=(address(&request, "show", "all")) { "Show those that wait for others" }
                }
            }
            @if can_select {
                div.pinned {
                    output #selected { "Select calls to approve them together." }
                    button.primary { "Review selected" }
                }
            }
        }
    };
    let content = html! { (filters(&request, approves)) (request.form("select", list)) };
    page(&request, "Approvals", content).await
}

fn filters(request: &AuthenticatedRequest, approves: bool) -> Markup {
    let permissions = &request.admin.permissions;
    let mut teams: Vec<_> = request.app().ledger.rules.teams().iter().collect();
    teams.retain(|team| permissions.sees_all() || permissions.is_in(Some(team)));
    let is_filtered = FILTERS
        .iter()
        .any(|name| !request.parameter(name).is_empty());
    html! {
        details.filter open[is_filtered] {
            summary { "Filter" }
            form.filters role="search" {
                (text_input("Search", "search", request.parameter("search"), "Payee, note, amount or reason code", false))
                (text_input("Agent", "agent", request.parameter("agent"), "", false))
                @if !teams.is_empty() {
                    label {
                        "Team"
                        select name="team" {
                            option value="" { "any" }
                            @for team in teams { option selected[request.parameter("team") == team.name] { (team.name) } }
                        }
                    }
                }
                @if approves {
                    label {
                        "Waiting for"
                        select name="show" {
                            option value="" { "me" }
                            option value="all" selected[request.parameter("show") == "all"] { "anyone" }
                        }
                    }
                }
                button { "Find" }
            }
        }
    }
}

fn card(request: &AuthenticatedRequest, queued: &Queued, approves: bool) -> Markup {
    let call = &queued.call;
    let Some(hold) = &call.hold else {
        return Markup::default();
    };
    let title = html! { h2 { span.amount { (text(headline(call))) } (amounts::labels(call)) } };
    let groups = hold.quorum.iter().flat_map(|quorum| &quorum.groups);
    html! {
        section {
            div.spread {
                @if approves && queued.can_be_selected() {
                    div.choice {
                        input type="checkbox" name="id" value=(call.id)
                            aria-label={ "Select " (amounts::phrase(call)) }
                            data-minor=[call.amount_minor] data-unit=[amounts::unit(call)]
                            data-decimals=[call.amount.map(|amount| amount.currency.decimals())];
                        (title)
                    }
                } @else { (title) }
                (parts::badge("warn", format!("{} left", time_left(request, hold.expires_at))))
            }
            (queued.short_notes())
            (parts::facts([
                (amounts::party_label(call), call.payee.as_ref().map(|payee| html! { (text(payee)) (payee_name::line(request, call.payee_name.as_ref())) })),
                ("Agent", Some(html! { (requester(call)) @if let Some(team) = &call.team { ", of " (text(team)) } })),
                ("Approvals", Some(html! {
                    (hold.votes.len()) " of " (hold.approvals_needed)
                    @for (group, count) in groups { ", " (count) " from " (text(group)) }
                })),
            ]))
            @if hold.round > 0 { p.alert.bad { "It was approved once, but not sent. It needs approval anew." } }
            (reasons(&hold.reasons))
            @match &queued.obstacle {
                Some(reason) if approves && reason.is(Code::AlreadyVoted) => p.alert.good { "You have approved this." },
                Some(reason) if approves => p.hint { (text(&reason.message)) },
                _ => { @if let Some(cause) = queued.why_alone.filter(|_| approves) { p.hint { (cause) } } },
            }
            a.button href=(path_of(call)) aria-label={ "Review " (amounts::phrase(call)) } { "Review" }
        }
    }
}
