//! The form of filters that Payments, Totals and Audit share.

use clap::ValueEnum;
use maud::{Markup, html};
use serde::de::DeserializeOwned;

use super::parts::{text, text_input};
use super::request::AuthenticatedRequest;
use crate::model::reason::{Code, Reason};
use crate::model::state::State;
use crate::server::api::views::SearchPage;
use crate::server::api::{Reply, invalid};

pub const NAMES: [&str; 8] = [
    "search",
    "from",
    "until",
    "state",
    "direction",
    "agent",
    "team",
    "upstream",
];
/// The first few are always in view.
const IN_VIEW: usize = 3;

/// The non-empty query parameters among `names`, encoded as a query string.
pub fn query_string(request: &AuthenticatedRequest, names: &[&str]) -> String {
    let pairs = names.iter().map(|name| (name, request.parameter(name)));
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    query.extend_pairs(pairs.filter(|(_, value)| !value.is_empty()));
    query.finish()
}

/// Reads the shared filters from the URL, and `others`.
pub fn query<T: DeserializeOwned>(request: &AuthenticatedRequest, others: &[&str]) -> Reply<T> {
    let names = [&NAMES[..], others].concat();
    serde_urlencoded::from_str(&query_string(request, &names)).map_err(invalid)
}

/// The link to the page after `page`, with the same filters.
pub fn older<Item>(
    request: &AuthenticatedRequest,
    others: &[&str],
    page: &SearchPage<Item, impl ToString>,
) -> Option<String> {
    let filters = query_string(request, &[&NAMES[..], others].concat());
    let separator = if filters.is_empty() { "" } else { "&" };
    let before = page.next.as_ref()?.to_string();
    Some(format!("?{filters}{separator}before={before}"))
}

/// Says what an empty page looked for, and whether a short one looked everywhere.
pub fn coverage<Item, Cursor>(page: &SearchPage<Item, Cursor>, limit: u32) -> Markup {
    html! {
        @if page.next.is_some() && page.results.len() < limit as usize {
            p.alert.warn { "The search has not reached the oldest yet. Press Older to go on, or give dates." }
        }
        @if page.results.is_empty() { p.hint { "Searched: " (text(&page.searched)) } }
    }
}

pub fn select(
    request: &AuthenticatedRequest,
    label: &str,
    name: &str,
    choices: impl IntoIterator<Item = impl AsRef<str>>,
) -> Markup {
    let chosen = request.parameter(name);
    let mut choices: Vec<String> = choices
        .into_iter()
        .map(|choice| choice.as_ref().to_owned())
        .collect();
    // The form must show a filter that is in force, such as a retired upstream's name.
    if !chosen.is_empty() && !choices.iter().any(|choice| choice == chosen) {
        choices.push(chosen.to_owned());
    }
    html! {
        @if !choices.is_empty() {
            label {
                (label)
                select name=(name) {
                    option value="" { "any" }
                    @for choice in &choices { option selected[choice == chosen] { (choice) } }
                }
            }
        }
    }
}

/// `beside` stands with the search and the dates. `more` is folded away with the other filters,
/// and has the fields called `others`.
pub fn form(
    request: &AuthenticatedRequest,
    beside: Markup,
    others: &[&str],
    more: Markup,
) -> Markup {
    let example = if request.admin.acts_on_payments() {
        "Phone, paybill, receipt, reference, key, run, agent or id"
    } else {
        "Receipt, reference, key, run, agent or id"
    };
    let mut folded = NAMES[IN_VIEW..].iter().chain(others);
    let is_open = folded.any(|name| !request.parameter(name).is_empty());
    let (app, permissions) = (request.app(), &request.admin.permissions);
    let teams = app.ledger.rules.teams().iter();
    let teams = teams.filter(|team| permissions.sees_all() || permissions.is_in(Some(team)));
    html! {
        form.search role="search" {
            div.filters {
                (text_input("Search", "search", request.parameter("search"), example, false))
                label { "From" input type="date" name="from" value=(request.parameter("from")); }
                label { "To" input type="date" name="until" value=(request.parameter("until")); }
                (beside)
                button.primary { "Find" }
            }
            details open[is_open] {
                summary { "More filters" }
                div.fields {
                    (select(request, "State", "state", State::value_variants().iter().map(<&str>::from)))
                    (select(request, "Direction", "direction", ["out", "in"]))
                    (text_input("Agent", "agent", request.parameter("agent"), "", false))
                    (select(request, "Team", "team", teams.map(|team| &team.name)))
                    (select(request, "Upstream", "upstream", app.pipeline.registry.upstreams().keys()))
                    (more)
                }
            }
        }
    }
}

/// A filter that cannot be used is shown under the form, so that it can be mended there.
pub fn refusal(reason: Reason) -> Reply<Markup> {
    if !reason.is(Code::InvalidRequest) {
        return Err(reason);
    }
    Ok(html! { p.alert.bad role="alert" { (text(&reason.message)) } })
}
