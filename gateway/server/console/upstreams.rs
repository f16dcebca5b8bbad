//! Upstreams' health, and the review of tools that differ from their pins.

use maud::{Markup, html};

use super::amounts::simulated;
use super::layout::{Page, page};
use super::parts::{badge, text};
use super::request::AuthenticatedRequest;
use crate::model::freeze::Target;
use crate::server::api::views::{Acceptance, Nothing};
use crate::server::api::{ACCEPT, FREEZES, UPSTREAMS};
use crate::upstream::catalog::UpstreamReport;

pub async fn show(request: AuthenticatedRequest) -> Page {
    let reports = request.admin.perform(&UPSTREAMS, "", Nothing {}).await?;
    let freezes = request.admin.perform(&FREEZES, "", Nothing {}).await?;
    let is_frozen = |name: &String| {
        freezes
            .iter()
            .any(|view| [Target::All, Target::Upstream(name.clone())].contains(&view.freeze.target))
    };
    let content = html! {
        div.stack #upstreams data-live {
            @if reports.is_empty() { p.empty { "No upstream is configured." } }
            @for report in &reports { (upstream(&request, report, is_frozen(&report.name))) }
        }
    };
    page(&request, "Upstreams", content).await
}

fn upstream(request: &AuthenticatedRequest, report: &UpstreamReport, is_frozen: bool) -> Markup {
    let upstream = request
        .app()
        .pipeline
        .registry
        .upstreams()
        .get(&report.name);
    html! {
        section {
            div.spread {
                h2 { (report.name) (simulated(upstream.is_some_and(|upstream| upstream.settings.is_simulated()))) }
                span {
                    @if is_frozen { (badge("warn", "frozen")) " " }
                    (if report.problem.is_some() { badge("bad", "down") } else { badge("good", "up") })
                }
            }
            @if let Some(problem) = &report.problem { p.alert.bad { (text(problem)) } }
            @let catalog = request.app().pipeline.registry.catalog();
            details {
                summary { "Tools served: " (report.tools_served) }
                ul.reasons {
                    @for tool in catalog.tools().filter(|tool| tool.for_policy.upstream == report.name) {
                        li { code { (tool.name()) } " " (tool.spec.effect) }
                    }
                }
            }
            @if !report.withheld.is_empty() { h3 { "Withheld" } }
            ul.reasons { @for tool in &report.withheld { li { code { (text(&tool.tool)) } " " (text(&tool.reason)) } } }
            @for difference in &report.differences {
                h3 { (text(&difference.tool)) " is " (difference.change) }
                pre {
                    @for (is_live, line) in difference.lines() {
                        @if is_live { ins { "+ " (text(line)) } } @else { del { "- " (text(line)) } }
                    }
                }
            }
            @if !report.differences.is_empty() && request.admin.may(&ACCEPT) {
                (request.form("accept", html! {
                    input type="hidden" name="upstream" value=(report.name);
                    input type="hidden" name="digest" value=(report.digest);
                    button.primary { "Accept exactly these changes" }
                }))
            }
        }
    }
}

pub async fn act(request: AuthenticatedRequest) -> Page {
    let acceptance = Acceptance {
        digest: request.field("digest").to_owned(),
    };
    let outcome = request
        .admin
        .perform(&ACCEPT, request.field("upstream"), acceptance)
        .await;
    request.then(outcome, show).await
}
