//! The assessment as one self-contained HTML page, with no scripts or external resources.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use strum::IntoEnumIterator;

use super::assessment::{Assessment, Finding, Verdict};
use super::catalog::Objective;
use super::document::{NAMESPACE, one_line};
use super::results::due_at;

pub(super) fn page(assessment: &Assessment) -> String {
    let title = format!("Assessment of {}", assessment.scope);
    let (assessed, failed) = (assessment.findings().count(), assessment.failures().count());
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="generator" content=(NAMESPACE);
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) }
                style { (PreEscaped(include_str!("summary.css"))) }
            }
            body {
                h1 { (title) }
                small { "Written by Lango at " (format!("{:.0}", assessment.assessed_at)) }
                @if failed == 0 && assessment.records == 0 {
                    p.verdict { "Nothing was assessed: the log has no record in this period." }
                } @else if failed == 0 {
                    p.verdict.satisfied { "Objectives satisfied: " (assessed) " of the " (assessed) " exercised." }
                } @else {
                    p.verdict.not-satisfied { "Objectives not satisfied: " (failed) " of the " (assessed) " exercised." }
                }
                p { (assessment.basis()) }
                @if failed > 0 {
                    h2 { "What needs action" }
                    @for (objective, finding) in assessment.failures() { (action(assessment, objective, finding)) }
                }
                h2 { "Did the gateway enforce its controls?" }
                (objectives(assessment, true))
                h2 { "Did the work stay within its limits?" }
                (objectives(assessment, false))
                h2 { "What was assessed" }
                (facts(assessment))
            }
        }
    };
    page.into_string()
}

fn action(assessment: &Assessment, objective: Objective, finding: &Finding) -> Markup {
    let wording = objective.wording();
    html! {
        article {
            h3 { (wording.title) }
            p { (wording.remediation) " " span.due { "Due " (due_at(assessment, &wording).strftime("%F")) "." } }
            ul {
                @for citation in finding.citations() {
                    li {
                        "Record " (citation.seq) ": " (citation.shows)
                        @if let Some(call) = citation.call { " Call " code { (call) } }
                    }
                }
            }
            small { (finding.in_words()) }
        }
    }
}

fn objectives(assessment: &Assessment, of_enforcement: bool) -> Markup {
    let rows = Objective::iter()
        .map(|objective| (objective, objective.wording()))
        .filter(|(_, wording)| wording.is_enforcement == of_enforcement);
    html! {
        table {
            thead { tr { th { "Control" } th { "Objective" } th { "Finding" } } }
            tbody {
                @for (objective, wording) in rows {
                    @let finding = assessment.findings().find(|(id, _)| *id == objective).map(|(_, finding)| finding);
                    tr {
                        th scope="row" {
                            (wording.title)
                            small { "SP 800-53: " (wording.nist_controls.join(", ").to_uppercase()) }
                        }
                        td {
                            (wording.prose)
                            @if let Some(found) = assessment.objectives.get(&objective) { small { (evidence(found)) } }
                        }
                        @match finding.map(Finding::verdict) {
                            Some(Verdict::Satisfied) => td.satisfied { "Satisfied" },
                            Some(Verdict::NotSatisfied) => td.not-satisfied { "Not satisfied" },
                            None => td.unexercised { "No finding" },
                        }
                    }
                }
            }
        }
    }
}

fn evidence(finding: &Finding) -> String {
    let cited: Vec<_> = finding
        .citations()
        .iter()
        .map(|citation| citation.seq.to_string())
        .collect();
    let see = if cited.is_empty() {
        String::new()
    } else {
        format!(" See record {}.", cited.join(", "))
    };
    finding.in_words() + &see
}

fn facts(assessment: &Assessment) -> Markup {
    let settings = assessment
        .system
        .facts
        .iter()
        .map(|(name, value)| (*name, value.as_str()));
    html! {
        dl {
            @for (name, value) in assessment.subject().into_iter().chain(settings) {
                dt { (name.replace('-', " ")) } dd { (one_line(value)) }
            }
            @if let Some((first, last)) = assessment.span { dt { "records" } dd { "from " (first.seq) " to " (last.seq) } }
            @if let Some(verified) = &assessment.verified { dt { "hash of record " (verified.records) } dd { code { (verified.hash) } } }
        }
    }
}
