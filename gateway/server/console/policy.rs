//! The policy in force, and any edit of it that was rejected.

use maud::{Markup, html};

use super::layout::{Page, page};
use super::parts::{badge, facts, text, time};
use super::request::AuthenticatedRequest;
use crate::model::scope;

/// A warning if the latest policy edit was rejected, and otherwise nothing.
pub fn rejection_alert(request: &AuthenticatedRequest) -> Markup {
    let app = request.app();
    html! {
        @if let Some(rejection) = app.pipeline.policy.status().rejection {
            p.alert.bad {
                "An edit of the policy was rejected on " (time(request, rejection.at))
                ", so the files on disk are not the rules in force. The last good revision still is. "
                // The cause can quote a line of the file, with its comment.
                @if request.admin.acts_on_payments() {
                    (text(app.pipeline.profile.mask.text(&rejection.error.to_string())))
                } @else {
                    "The fault is in " (text(&rejection.error.file)) "."
                }
            }
        }
    }
}

pub async fn show(request: AuthenticatedRequest) -> Page {
    request.needs(&scope::PEOPLE)?;
    let status = request.app().pipeline.policy.status();
    let profile = &request.app().pipeline.profile;
    let lists = status
        .payee_lists
        .iter()
        .map(|(list, size)| html! { div { (list.replace('_', " ")) ": " (size) } });
    let content = html! {
        div #policy data-live {
            (rejection_alert(&request))
            @for warning in &status.warnings { p.alert.warn { (text(warning)) } }
            div.cards {
                section {
                    h2 { "In force" @if status.rejection.is_some() { " " (badge("warn", "before the rejected edit")) } }
                    (facts([
                        ("Revision", Some(html! { code { (status.revision) } })),
                        ("Loaded", Some(time(&request, status.loaded_at))),
                        ("Profile", Some(text(&profile.name))),
                        ("Lists", (lists.len() > 0).then(|| html! { @for list in lists { (list) } })),
                    ]))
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
            section {
                @for (package, origin) in &status.packages {
                    details {
                        summary { (text(package)) " " (badge("", origin)) }
                        @for module in status.modules.iter().filter(|module| module.package == *package) {
                            pre {
                                @for line in profile.mask.rego(&module.text, request.admin.acts_on_payments()).lines() {
                                    (text(line.replace('\t', "  "))) "\n"
                                }
                            }
                        }
                    }
                }
            }
        }
    };
    page(&request, "Policy", content).await
}
