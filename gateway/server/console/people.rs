//! The people page: who has an account, and the forms that add, reset and remove one.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::layout::{Page, page};
use super::parts::{badge, facts, input, proof, table, text};
use super::request::AuthenticatedRequest;
use super::scopes;
use crate::identity::people::roster::no_such_person;
use crate::model::scope;
use crate::server::api::views::{NewPerson, Nothing, PersonView, Proved, Reset};
use crate::server::api::{ACCOUNT_REQUESTS, ADD_USER, REMOVE_USER, RESET_USER, Reply, USERS};

const PATH: &str = "/console/people";

/// Everyone, or with `?name=` one person.
pub async fn show(request: AuthenticatedRequest) -> Page {
    let people = request.admin.perform(&USERS, "", Nothing {}).await?;
    let name = request.parameter("name");
    if name.is_empty() {
        let content = everyone(&request, &people).await?;
        return page(&request, "People", content).await;
    }
    let person = people.iter().find(|person| person.name.as_str() == name);
    let content = one(&request, person.ok_or_else(|| no_such_person(name))?);
    page(&request, "Person", content).await
}

async fn everyone(request: &AuthenticatedRequest, people: &[PersonView]) -> Reply<Markup> {
    let waiting = (request.admin.perform(&ACCOUNT_REQUESTS, "", Nothing {})).await?;
    let row = |person: &PersonView| {
        let query = serde_urlencoded::to_string([("name", &person.name)]).unwrap_or_default();
        [
            html! { a href={ (PATH) "?" (query) } { (request.name(&person.name)) } },
            scopes::list(&person.scopes),
            factors(person),
            state(person),
        ]
    };
    let usual = BTreeSet::from_iter(
        scope::AGENT
            .into_iter()
            .chain([scope::DECIDE])
            .map(Into::into),
    );
    Ok(html! {
        @for change in &waiting {
            p.alert.warn {
                (request.name(&change.by)) " asked to " (change.change) " " strong { (text(&change.name)) }
                ". Another approver decides that under " a href="/console/account" { "Account" } "."
            }
        }
        (table(["Name", "Scopes", "Proof", "State"], people.iter().map(row), "Nobody has an account."))
        @if request.app().identity.verifier.embedded().is_some() {
            h2 { "Add a person" }
            section {
                (request.form("add_person", html! {
                    div.fields { (input(request, "Name", "name", "bob", true)) }
                    (scopes::choices(request, scope::PEOPLE.into_iter().chain(scope::AGENT), &usual))
                    (proof(request, true))
                    button.primary data-once { "Add" }
                }))
            }
        } @else {
            p.hint { "People are added at your identity provider, and appear here once they have signed in." }
        }
    })
}

fn factors(person: &PersonView) -> Markup {
    let names: Vec<String> = person.factors.iter().map(ToString::to_string).collect();
    html! { @if names.is_empty() { span.hint { "None set up" } } @else { (names.join(", ")) } }
}

fn state(person: &PersonView) -> Markup {
    match person.enrolled {
        true => badge("good", "enrolled"),
        false => badge("warn", "link not used"),
    }
}

fn one(request: &AuthenticatedRequest, person: &PersonView) -> Markup {
    let name = html! { input type="hidden" name="name" value=(person.name); };
    let is_local = person.name.issuer().is_none();
    html! {
        section {
            (facts([
                ("Name", Some(request.name(&person.name))),
                ("Scopes", Some(scopes::list(&person.scopes))),
                ("Proof", Some(factors(person))),
                ("State", Some(state(person))),
            ]))
            a href=(PATH) { "All people" }
        }
        h2 { "Change this account" }
        div.split {
            section {
                h3 { "Reset" }
                p.hint {
                    "This ends their " @if is_local { "password, " }
                    "proof, sign-ins and connected clients, and withdraws their approvals of unsent calls."
                    @if is_local { " You get a new link for them. It is also how their scopes change." }
                }
                (request.form("reset_person", html! {
                    (name)
                    @if is_local { (scopes::choices(request, scope::PEOPLE.into_iter().chain(scope::AGENT), &person.scopes)) }
                    (proof(request, true))
                    button.danger data-once { "Reset" }
                }))
            }
            section {
                h3 { "Remove" }
                p.hint { "This also removes the clients that they own, and revokes the mandates that they gave or were given." }
                (request.form("remove_person", html! {
                    (name)
                    label.choice { input type="checkbox" required; span { "Remove " (request.name(&person.name)) " for good" } }
                    (proof(request, true))
                    button.danger data-once { "Remove" }
                }))
            }
        }
    }
}

pub async fn act(request: AuthenticatedRequest) -> Page {
    match change(&request).await {
        // The link is kept nowhere, so it is shown in the answer to the form itself.
        Ok(person) if person.link.is_some() || person.request.is_some() => {
            page(&request, "People", handover(&person)).await
        }
        outcome => request.then(outcome, show).await,
    }
}

async fn change(request: &AuthenticatedRequest) -> Reply<PersonView> {
    let (admin, name, proof) = (&request.admin, request.field("name"), request.offered());
    match request.field("action") {
        "remove_person" => admin.perform(&REMOVE_USER, name, Proved { proof }).await,
        "reset_person" => {
            let scopes = scopes::chosen(request)?;
            (admin.perform(&RESET_USER, name, Reset { scopes, proof })).await
        }
        _ => {
            let new = NewPerson {
                name: name.to_owned(),
                scopes: scopes::chosen(request)?,
                proof,
            };
            admin.perform(&ADD_USER, "", new).await
        }
    }
}

fn handover(person: &PersonView) -> Markup {
    html! {
        section {
            @if let Some(link) = &person.link {
                p { "Give this link to " strong { (text(&person.name)) } ". It works once, for three days, and is not shown again." }
                pre #link { (link) }
            }
            @if person.request.is_some() {
                p.alert.warn { "Nothing changes until another approver agrees, under Account." }
            }
            a.button href=(PATH) { "All people" }
        }
    }
}
