//! Where the shadow policy would decide otherwise than the policy in force.

use maud::{Markup, html};

use super::layout::{Page, page};
use super::parts::{badge, facts, table, text, time};
use super::policy;
use super::request::AuthenticatedRequest;
use crate::evidence::comparison::{Differences, Sum};
use crate::evidence::shadow::ShadowResults;
use crate::policy::Role;
use crate::server::api::SHADOW;
use crate::server::api::shadow::{ShadowQuery, ShadowView};

pub const PATH: &str = "/console/policy/shadow";

pub async fn show(request: AuthenticatedRequest) -> Page {
    let revision = Some(request.parameter("revision").to_owned()).filter(|text| !text.is_empty());
    let is_of_loaded = revision.is_none();
    let view = (request.admin.perform(&SHADOW, "", ShadowQuery { revision })).await?;
    let shadow = request.app().pipeline.policy.shadow();
    let loaded = (shadow.map(|shadow| shadow.tracker.status()))
        .filter(|status| is_of_loaded && !status.revision.is_empty());
    let content = html! {
        div #shadow data-live {
            p.hint { "A shadow policy decides live calls beside the " a href="/console/policy" { "policy in force" } ". It is never enforced." }
            (alerts(&view))
            div.cards {
                @if let Some(status) = &loaded {
                    section { h2 { "Loaded" } (policy::summary(&request, Role::Shadow, status)) }
                }
                @if let Some(results) = &view.results {
                    section { h2 { "So far" } (summary(&request, &view, results)) }
                }
            }
            @match &view.results {
                Some(results) => (differences(&results.differences)),
                None => p.empty { "No call has been compared." },
            }
            (other_revisions(&request, &view))
            @if let Some(status) = &loaded {
                h2 { "Its rules" }
                @for warning in &status.warnings { p.alert.warn { (text(warning)) } }
                (policy::rules(&request, status))
            }
        }
    };
    page(&request, "Shadow policy", content).await
}

fn alerts(view: &ShadowView) -> Markup {
    let dropped = view.results.as_ref().map_or(0, |results| results.dropped);
    html! {
        @if !view.is_configured {
            p.alert.warn { "This gateway has no " code { "shadow_policies" } "." }
        }
        @if let Some(problem) = &view.problem {
            p.alert.bad {
                @if view.loaded_revision.is_some() {
                    "The shadow policy was not updated, so its last good revision goes on. "
                } @else {
                    "The shadow policy does not load, so nothing is being compared. "
                }
                (text(problem))
            }
        }
        @if view.loaded_revision.as_ref() == Some(&view.revision_in_force) {
            p.alert.warn { "The shadow policy is the same as the policy in force." }
        }
        @if dropped > 0 {
            p.alert.warn { "Calls that were dropped, and are missing from these figures: " (dropped) "." }
        }
        @if !view.covers_all_teams { p.hint { "Other teams' calls are left out." } }
    }
}

fn summary(request: &AuthenticatedRequest, view: &ShadowView, results: &ShadowResults) -> Markup {
    let Differences {
        calls,
        changed,
        findings_only,
        ..
    } = &results.differences;
    facts([
        ("Revision", Some(html! { code { (results.revision) } })),
        ("From", Some(time(request, results.first_at))),
        ("To", Some(time(request, results.last_at))),
        ("Compared", Some(text(calls))),
        ("Changed", Some(text(changed.calls))),
        ("Their money", changed.money().map(text)),
        ("Findings only", Some(text(findings_only))),
        ("Waiting", (view.waiting > 0).then(|| text(view.waiting))),
    ])
}

fn differences(differences: &Differences) -> Markup {
    let money = |sum: &Sum| text(sum.money().as_deref().unwrap_or("–"));
    let examples = |sum: &Sum| {
        html! {
            @for (index, id) in sum.examples.iter().enumerate() {
                a href={ "/console/payments/" (id) } { "Call\u{a0}" (index + 1) } " "
            }
        }
    };
    let by_decision = differences.by_decision.iter().map(|row| {
        let sum = &row.sum;
        [
            badge("", row.from),
            badge("warn", row.to),
            text(sum.calls),
            money(sum),
            examples(sum),
        ]
    });
    let by_rule = differences.by_rule.iter().map(|row| {
        let sum = &row.sum;
        let finding = html! { (text(row.code())) div.hint { (text(row.rule())) } };
        [
            finding,
            text(row.firing),
            text(sum.calls),
            money(sum),
            examples(sum),
        ]
    });
    html! {
        h2 { "By decision" }
        (table(["Decision", "Would be", "Calls", "Money", "Examples"], by_decision, "No decision would change."))
        h2 { "By rule" }
        (table(["Finding", "Firing", "Calls", "Money", "Examples"], by_rule, "Every finding is the same."))
    }
}

fn other_revisions(request: &AuthenticatedRequest, view: &ShadowView) -> Markup {
    let rows = view.other_revisions.iter().map(|other| {
        let is_loaded = view.loaded_revision.as_ref() == Some(&other.revision);
        let query = if is_loaded {
            String::new()
        } else {
            format!("?revision={}", other.revision)
        };
        [
            html! { a href={ (PATH) (query) } { code { (other.revision) } } },
            time(request, other.last_at),
            text(other.calls),
            text(other.changed_calls),
        ]
    });
    html! {
        @if !view.other_revisions.is_empty() {
            h2 { "Other revisions" }
            (table(["Revision", "Last call", "Calls compared", "Decided otherwise"], rows, ""))
        }
    }
}
