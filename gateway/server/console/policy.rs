//! The policy in force, and any edit of it that was rejected.

use maud::{Markup, html};

use super::layout::{Page, page};
use super::parts::{badge, facts, text, time};
use super::request::AuthenticatedRequest;
use super::shadow;
use crate::model::scope;
use crate::policy::{PolicySource, Role, Status};

/// A warning if the latest policy edit was rejected, or its bundle cannot be downloaded.
pub fn rejection_alert(request: &AuthenticatedRequest) -> Markup {
    let status = request.app().pipeline.policy.status();
    html! {
        @if let Some(rejection) = status.rejection {
            p.alert.bad {
                "An edit of the policy was rejected on " (time(request, rejection.at))
                ", so the latest files are not the rules in force. The last good revision still is. "
                (text(request.admin.policy_fault(&rejection.error)))
            }
        }
        @if let Some(outage) = status.outage {
            p.alert.bad {
                "The policy has had no update since " (time(request, outage.at))
                ". The last good revision stays in force. " (text(&outage.error))
            }
        }
    }
}

/// Where a policy came from, and what it holds.
pub fn summary(request: &AuthenticatedRequest, role: Role, status: &Status) -> Markup {
    let tracker = request.app().pipeline.policy.tracker(role);
    let source = tracker.and_then(|tracker| tracker.source.as_ref());
    let bundle = source.filter(|source| source.verification().is_some());
    let lists = status
        .payee_lists
        .iter()
        .map(|(list, size)| html! { div { (list.replace('_', " ")) ": " (size) } });
    facts([
        ("Revision", Some(html! { code { (status.revision) } })),
        ("Bundle", bundle.map(PolicySource::to_string).map(text)),
        ("Its revision", status.manifest_revision.as_ref().map(text)),
        ("Loaded", Some(time(request, status.loaded_at))),
        ("Profile", Some(text(&request.app().pipeline.profile.name))),
        (
            "Lists",
            (lists.len() > 0).then(|| html! { @for list in lists { (list) } }),
        ),
    ])
}

/// Each package, with its masked text.
pub fn rules(request: &AuthenticatedRequest, status: &Status) -> Markup {
    let mask = &request.app().pipeline.profile.mask;
    html! {
        section {
            @for (package, origin) in &status.packages {
                details {
                    summary { (text(package)) " " (badge("", origin)) }
                    @for module in status.modules.iter().filter(|module| module.package == *package) {
                        pre {
                            @for line in mask.rego(&module.text, request.admin.acts_on_payments()).lines() {
                                (text(line.replace('\t', "  "))) "\n"
                            }
                        }
                    }
                }
            }
        }
    }
}

pub async fn show(request: AuthenticatedRequest) -> Page {
    request.needs(&scope::PEOPLE)?;
    let status = request.app().pipeline.policy.status();
    let profile = &request.app().pipeline.profile;
    let content = html! {
        div #policy data-live {
            (rejection_alert(&request))
            @for warning in &status.warnings { p.alert.warn { (text(warning)) } }
            @if request.app().pipeline.policy.shadow().is_some() {
                div.buttons { a.button href=(shadow::PATH) { "Compare with the shadow policy" } }
            }
            div.cards {
                section {
                    h2 { "In force" @if status.rejection.is_some() { " " (badge("warn", "before the rejected edit")) } }
                    (summary(&request, Role::InForce, &status))
                }
                @for (currency, limits) in &profile.limits {
                    section {
                        h2 { "Limits in " (currency) }
                        div.spread { "Two people from" strong { (limits.hitl_amount_threshold) } }
                        div.spread { "Paying a new payee held from" strong { (limits.first_payee_from) } }
                        div.spread { "Most per payment" strong { (limits.per_payment) } }
                        div.spread { "Most paid out per day" strong { (limits.aml_daily_limit) } }
                    }
                }
            }
            h2 { "Rules" }
            (rules(&request, &status))
        }
    };
    page(&request, "Policy", content).await
}
