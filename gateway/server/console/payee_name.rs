//! Shows an approver whose account a payment goes to.

use maud::{Markup, html};

use super::parts::{badge, text, time};
use super::request::AnonymousRequest;
use crate::ledger::payees::names::PayeeName;

/// One line, to stand under the payee.
pub fn line(anonymous: &AnonymousRequest, name: Option<&PayeeName>) -> Markup {
    let Some(name) = name else {
        return Markup::default();
    };
    html! {
        @if let Some((registered, at)) = name.registered.as_ref().zip(name.as_of) {
            div { strong { (text(registered)) } " " span.hint { "as registered on " (time(anonymous, at)) } }
        }
        @if let Some(former) = &name.former {
            div { (badge("bad", "name changed")) " It was " (text(former)) "." }
        }
        @if let Some(stated) = &name.stated {
            @if name.differs {
                div { (badge("bad", "name differs")) " It was given as " (text(stated)) "." }
            } @else if name.registered.is_none() {
                div { (text(stated)) " " span.hint { "as given, and not checked with the provider" } }
            }
        }
    }
}
