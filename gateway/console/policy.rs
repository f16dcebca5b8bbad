//! The policy in force.

use maud::{Markup, html};

use super::layout::{Page, page};
use super::visit::Visit;
use crate::auth::scope;

pub fn complaint(_: &Visit) -> Markup {
    Markup::default()
}

pub async fn show(visit: Visit) -> Page {
    visit.needs(&scope::PEOPLE)?;
    page(&visit, "Policy", html! { p { "Revision " code { (visit.context().policy.revision()) } } }).await
}
