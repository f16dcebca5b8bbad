//! Shows scopes, and lets a form choose them.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::parts::text;
use super::request::AnonymousRequest;
use crate::model::reason::Code;
use crate::model::scope;
use crate::server::api::Reply;

/// Tells a form whose boxes were all cleared from one that had none.
const OFFERED_FIELD: &str = "has_scopes";

pub fn meaning(name: &str) -> &'static str {
    match name {
        scope::STATUS => "See balances and the status of payments",
        scope::QUOTE => "Ask for quotes",
        scope::EXECUTE => "Ask to move money, under this gateway's rules, budgets and approvals",
        scope::DECIDE => "Approve and deny payments and new accounts",
        scope::ADMIN => "Manage mandates, freezes, settlements, people and agents",
        scope::COMPLIANCE => "Read everything, masked, and the audit log",
        _ => "Use the tools that take this scope",
    }
}

pub fn list(scopes: &BTreeSet<String>) -> Markup {
    html! { @for name in scopes { code.scope { (text(name)) } " " } }
}

/// A box for each of `offered` and `ticked`. After a refusal the boxes are as they were sent.
pub fn choices<'a>(
    anonymous: &AnonymousRequest,
    offered: impl IntoIterator<Item = &'a str>,
    ticked: &'a BTreeSet<String>,
) -> Markup {
    let mut names: Vec<&str> = offered.into_iter().collect();
    let others = ticked.iter().map(String::as_str);
    names.extend(Vec::from_iter(others.filter(|name| !names.contains(name))));
    let is_ticked = |name: &str| match anonymous.filled(OFFERED_FIELD) {
        Some(_) => anonymous.all("scope").contains(&name),
        None => ticked.contains(name),
    };
    html! {
        fieldset {
            legend { "May" }
            input type="hidden" name=(OFFERED_FIELD) value="yes";
            @for name in names {
                label.choice {
                    input type="checkbox" name="scope" value=(name) checked[is_ticked(name)];
                    span { (meaning(name)) " " code.scope { (text(name)) } }
                }
            }
        }
    }
}

/// The API takes no scopes to mean the usual ones, which is not what clearing every box means.
pub fn chosen(anonymous: &AnonymousRequest) -> Reply<BTreeSet<String>> {
    let scopes: BTreeSet<String> = anonymous.all("scope").into_iter().map(Into::into).collect();
    if scopes.is_empty() && anonymous.filled(OFFERED_FIELD).is_some() {
        return Err(Code::InvalidRequest.because("Tick at least one scope."));
    }
    Ok(scopes)
}
