//! Page layouts: the console with its navigation, and the standalone card.

use std::sync::LazyLock;

use axum::response::{Html, IntoResponse, Response};
use http::{StatusCode, header};
use maud::{DOCTYPE, Markup, html};

use super::parts::{MAX_COUNTED, count, text};
use super::request::AuthenticatedRequest;
use super::{HOME, SCRIPT, STYLE, dropped};
use crate::base::digest::digest;
use crate::ledger::StoreError;
use crate::model::reason::Reason;
use crate::model::scope;
use crate::model::state::State;
use crate::server::api::views::{FreezeView, Nothing};
use crate::server::api::{FREEZES, status_of};

pub type Page = Result<Response, Problem>;

/// A page that could not be shown.
pub struct Problem(Reason);

impl From<Reason> for Problem {
    fn from(reason: Reason) -> Self {
        Self(reason)
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        card(
            "That did not work",
            Some(&self.0),
            html! { p { a href=(HOME) { "Go to the console" } } },
        )
    }
}

const SECTIONS: &[(&str, &str, &[&str])] = &[
    (HOME, "Overview", &scope::PEOPLE),
    ("/console/approvals", "Approvals", &scope::PEOPLE),
    ("/console/payments", "Payments", &scope::PEOPLE),
    ("/console/batches", "Batches", &scope::PEOPLE),
    ("/console/totals", "Totals", &scope::PEOPLE),
    ("/console/reconciliation", "Reconciliation", &scope::PEOPLE),
    (
        "/console/statements",
        "Statements",
        &[scope::ADMIN, scope::COMPLIANCE],
    ),
    ("/console/upstreams", "Upstreams", &scope::PEOPLE),
    ("/console/mandates", "Mandates", &scope::PEOPLE),
    ("/console/freeze", "Freeze", &scope::PEOPLE),
    ("/console/policy", "Policy", &scope::PEOPLE),
    (super::configuration::PATH, "Configuration", &scope::PEOPLE),
    ("/console/agents", "Agents", &scope::PEOPLE),
    ("/console/people", "People", &[scope::ADMIN]),
    ("/console/audit", "Audit", &[scope::COMPLIANCE]),
];

/// A page with the console's navigation. console.js refreshes each element marked `data-live`.
pub async fn page(request: &AuthenticatedRequest, title: &str, content: Markup) -> Page {
    let viewer = request.admin.permissions.clone();
    let held = request
        .app()
        .ledger
        .store
        .read(move |tx| viewer.count_calls(tx, State::Held, MAX_COUNTED))
        .await?;
    let freezes = if request.admin.may(&FREEZES) {
        request.admin.perform(&FREEZES, "", Nothing {}).await?
    } else {
        Vec::new()
    };
    let (person, path) = (&request.admin.person, request.uri.path());
    let is_here = |section: &str| {
        (path == section || (section != HOME && path.starts_with(section))).then_some("page")
    };
    let body = html! {
        a.skip href="#main" { "Skip to the content" }
        header.bar {
            (brand())
            nav aria-label="Sections" {
                @for (section, name, _) in SECTIONS.iter().filter(|(.., any_of)| person.has_any(any_of)) {
                    a href=(section) aria-current=[is_here(section)] {
                        (name)
                        @if *name == "Approvals" {
                            span #held data-live { @if held > 0 { span.count { (count(held)) } } }
                        }
                    }
                }
            }
            a.me href="/console/account" aria-current=[is_here("/console/account")] {
                span.hint { "Account" } (text(request.admin.names.get(&person.id).unwrap_or(person.id.subject())))
            }
        }
        main #main {
            p #offline .alert.warn role="status" hidden {
                "This page has lost touch with the gateway, and may be out of date."
            }
            div #frozen data-live { (frozen(&freezes)) }
            h1 { (title) }
            (refusal(request.refusal.as_ref()))
            (dropped::reminder(request))
            (content)
        }
    };
    Ok(document(title, request.refusal.as_ref(), "console", body))
}

/// The freeze banners. A freeze that may have no effect gets a separate warning.
fn frozen(freezes: &[FreezeView]) -> Markup {
    let binding = freezes.iter().filter(|view| view.warning.is_none());
    let binding: Vec<String> = binding.map(|view| view.freeze.target.to_string()).collect();
    html! {
        @if !binding.is_empty() { p.alert.warn { "Frozen: " (text(binding.join(", "))) "." } }
        @for FreezeView { freeze, warning, .. } in freezes {
            @if let Some(warning) = warning {
                p.alert.bad {
                    strong { "The freeze on " (text(&freeze.target)) " may stop nothing." } " " (text(warning))
                }
            }
        }
    }
}

/// A page that stands alone: signing in, consent, or an error.
pub fn card(title: &str, refused: Option<&Reason>, content: Markup) -> Response {
    document(
        title,
        refused,
        "alone",
        html! { main { (brand()) section { h1 { (title) } (refusal(refused)) (content) } } },
    )
}

fn brand() -> Markup {
    html! { a.brand href=(HOME) { img src="/console/icon.svg" alt="" width="24" height="24"; "Lango" } }
}

fn refusal(reason: Option<&Reason>) -> Markup {
    html! { @if let Some(reason) = reason { p.alert.bad role="alert" { (text(&reason.message)) } } }
}

fn document(title: &str, refused: Option<&Reason>, kind: &str, body: Markup) -> Response {
    static VERSION: LazyLock<String> = LazyLock::new(|| digest([STYLE, SCRIPT])[..8].to_owned());
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Lango" }
                link rel="icon" href="/console/icon.svg";
                link rel="stylesheet" href={ "/console/console.css?" (*VERSION) };
                script src={ "/console/console.js?" (*VERSION) } defer {}
            }
            body class=(kind) { (body) }
        }
    };
    let tag = format!("\"{}\"", &digest([&document.0])[..16]);
    (
        refused.map_or(StatusCode::OK, status_of),
        [(header::ETAG, tag)],
        Html(document.0),
    )
        .into_response()
}
