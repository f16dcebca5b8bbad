//! The mandates page: the list, and the form for a new mandate.

use maud::html;

use super::amounts::Flow;
use super::layout::{Page, page};
use super::parts::{badge, input, proof, table, text, time};
use super::request::AuthenticatedRequest;
use crate::model::caller::Identity;
use crate::model::money::Money;
use crate::server::api::views::{MandateView, NewMandate, Nothing};
use crate::server::api::{CREATE_MANDATE, MANDATES, PayeeFile, REVOKE_MANDATE, Reply, invalid};

/// How many expired or revoked mandates are listed. Active mandates are all listed.
const ENDED_SHOWN: usize = 20;
/// More than these are folded away.
const PAYEES_SHOWN: usize = 5;

/// A spent mandate has money again if one of its payments fails, so it is still worth revoking.
fn is_revocable(mandate: &MandateView) -> bool {
    matches!(mandate.state.as_str(), "active" | "spent")
}

pub async fn show(request: AuthenticatedRequest) -> Page {
    let mandates = request.admin.perform(&MANDATES, "", Nothing {}).await?;
    let (active, ended): (Vec<_>, Vec<_>) =
        mandates.iter().partition(|mandate| is_revocable(mandate));
    let list = |names: &[String], otherwise| {
        text(if names.is_empty() {
            otherwise
        } else {
            names.join(", ")
        })
    };
    let row = |mandate: &MandateView| {
        let revoke =
            html! { input type="hidden" name="id" value=(mandate.id); button.danger { "Revoke" } };
        [
            html! {
                (request.name(&mandate.agent))
                div.hint { "by " (request.name(&mandate.created_by)) }
                @if let Some(warning) = &mandate.warning { p.alert.warn { (text(warning)) } }
            },
            html! {
                @if let Some((left, total)) = mandate.remaining.zip(mandate.total) {
                    span.amount { (left) } " " (Flow::Out.label()) div.hint {
                        "of " (total) @if let Some(period) = mandate.every { " a " (period) }
                        @if let Some(at) = mandate.resets_at { ", afresh from " (time(&request, at)) }
                    }
                } @else {
                    span.hint { "It pays nothing out." }
                }
            },
            html! {
                @if let Some(amount) = mandate.per_call { (amount) }
                @if let Some(amount) = mandate.ask_above { div.hint { "asks above " (amount) } }
            },
            html! {
                @if mandate.payees.len() > PAYEES_SHOWN {
                    details { summary { (mandate.payees.len()) " payees" } (list(&mandate.payees, String::new())) }
                } @else if mandate.per_call.is_some() { (list(&mandate.payees, "any payee".into())) }
                div.hint { (list(&mandate.tools, "any tool that pays".into())) }
            },
            time(&request, mandate.expires_at),
            html! {
                div.buttons.row {
                    (badge(if mandate.state == "active" { "good" } else { "" }, &mandate.state))
                    @if is_revocable(mandate) && request.admin.may(&REVOKE_MANDATE) { (request.form("revoke", revoke)) }
                }
            },
        ]
    };
    let rows = active
        .into_iter()
        .chain(ended.into_iter().take(ENDED_SHOWN))
        .map(row);
    let currency = request.app().pipeline.profile.currency;
    let content = html! {
        p.hint {
            "A mandate lets one agent pay without a person being asked each time. Budgets and policy still apply."
        }
        div #mandates data-live {
            (table(["Agent", "Left", "Per call", "Covers", "Expires", "State"], rows, "There are no mandates."))
        }
        @if request.admin.may(&CREATE_MANDATE) {
            h2 { "Grant a mandate" }
            section {
                (request.form("create", html! {
                    input type="hidden" name="newest_seen" value=(mandates.first().map(|newest| newest.id).unwrap_or_default());
                    div.fields {
                        (input(&request, "Agent", "agent", "", true))
                        (input(&request, "Total to pay out", "total", &format!("9,000 {currency}"), true))
                        label {
                            "That total is for"
                            select name="every" {
                                @for (value, wording) in [("", "Its whole life"), ("week", "Each week"), ("month", "Each month")] {
                                    option value=(value) selected[request.field("every") == value] { (wording) }
                                }
                            }
                        }
                        (input(&request, "Most per call", "per_call", &format!("500 {currency}"), true))
                        (input(&request, "Lasts", "expires", "7d", true))
                        (input(&request, "Ask a person above (optional)", "ask_above", "", false))
                        (input(&request, "Only these payees (optional)", "payees", "Separated by commas", false))
                        (input(&request, "Only these tools (optional)", "tools", "Separated by commas", false))
                    }
                    details open[request.filled("payee_sheet").is_some()] {
                        summary { "A longer list of payees" }
                        label {
                            "Paste them from a sheet, one to a row"
                            textarea name="payee_sheet" rows="6" spellcheck="false" { (request.field("payee_sheet")) }
                        }
                    }
                    (proof(&request, true))
                    button.primary { "Grant" }
                }))
            }
        }
    };
    page(&request, "Mandates", content).await
}

pub async fn act(request: AuthenticatedRequest) -> Page {
    let outcome = match request.field("action") {
        "revoke" => {
            request
                .admin
                .perform(&REVOKE_MANDATE, request.field("id"), Nothing {})
                .await
        }
        _ => match terms(&request) {
            Ok(terms) => request.admin.perform(&CREATE_MANDATE, "", terms).await,
            Err(reason) => Err(reason),
        },
    };
    request.then(outcome, show).await
}

fn terms(request: &AuthenticatedRequest) -> Reply<NewMandate> {
    let money = |text: &str| text.parse::<Money>().map_err(invalid);
    let list = |name| {
        request
            .field(name)
            .split([',', ';'])
            .map(|item| item.trim().to_owned())
            .filter(|item| !item.is_empty())
            .collect()
    };
    Ok(NewMandate {
        agent: Identity::new(request.field("agent")),
        total: money(request.field("total"))?,
        per_call: money(request.field("per_call"))?,
        ask_above: request.filled("ask_above").map(money).transpose()?,
        expires: request.field("expires").to_owned(),
        every: request
            .filled("every")
            .map(str::parse)
            .transpose()
            .map_err(invalid)?,
        payees: list("payees"),
        payee_file: (request.filled("payee_sheet"))
            .map(|rows| PayeeFile::new("The pasted list", rows.as_bytes()))
            .transpose()?,
        tools: list("tools"),
        newest_seen: request
            .filled("newest_seen")
            .map(str::parse)
            .transpose()
            .map_err(invalid)?,
        proof: request.offered(),
    })
}
