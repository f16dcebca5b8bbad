//! The freeze page: stops and resumes payments.

use maud::{Markup, html};

use super::layout::{Page, page};
use super::parts::{badge, input, table, text, time};
use super::request::AuthenticatedRequest;
use crate::identity::people::Person;
use crate::ledger::is_for_lost_history;
use crate::model::caller::Identity;
use crate::model::freeze::{Freeze, Target};
use crate::model::reason::Code;
use crate::model::scope;
use crate::server::api::views::{FreezeTarget, FreezeView, Nothing};
use crate::server::api::{FREEZE, FREEZES, Reply, UNFREEZE};

/// Who can lift a freeze, relative to the signed-in person. Nobody can lift a freeze on themselves.
#[derive(Clone, Copy, PartialEq)]
enum Lifter {
    ThisPerson,
    AnotherAdministrator,
    Nobody,
}

async fn lifter(request: &AuthenticatedRequest, target: &Target) -> Reply<Lifter> {
    let Target::Agent(agent) = target.clone() else {
        return Ok(Lifter::ThisPerson);
    };
    let me = request.admin.person.id.clone();
    let found = request.app().ledger.transact(move |_, tx, now| {
        if !agent.is_same_person(tx, &me, now)? {
            return Ok(Lifter::ThisPerson);
        }
        for person in tx.all::<Person>(now)? {
            if person.scopes.contains(scope::ADMIN) && !agent.is_same_person(tx, &person.id, now)? {
                return Ok(Lifter::AnotherAdministrator);
            }
        }
        Ok(Lifter::Nobody)
    });
    Ok(found.await?)
}

fn lift(request: &AuthenticatedRequest, freeze: &Freeze, lifter: Lifter) -> Markup {
    let form = html! {
        @match &freeze.target {
            Target::All => {},
            Target::Agent(agent) => { input type="hidden" name="agent" value=(agent); },
            Target::Upstream(name) => { input type="hidden" name="upstream" value=(name); },
        }
        input type="hidden" name="since" value=(freeze.at);
        button { "Unfreeze" }
    };
    html! {
        @match lifter {
            _ if !request.admin.may(&UNFREEZE) => { "An administrator can lift it." },
            Lifter::ThisPerson => (request.form("unfreeze", form)),
            Lifter::AnotherAdministrator => { "This agent is you, so another administrator must lift it." },
            Lifter::Nobody => {
                "This agent is you, and you are the only administrator. To lift it, a second one must be added."
            },
        }
    }
}

pub async fn show(request: AuthenticatedRequest) -> Page {
    let freezes = request.admin.perform(&FREEZES, "", Nothing {}).await?;
    let mut rows = Vec::new();
    for FreezeView {
        freeze, warning, ..
    } in &freezes
    {
        let frozen = html! {
            (text(&freeze.target))
            @if warning.is_some() { " " (badge("bad", "may stop nothing")) }
        };
        let lift = lift(&request, freeze, lifter(&request, &freeze.target).await?);
        rows.push([
            frozen,
            request.name(&freeze.by),
            time(&request, freeze.at),
            lift,
        ]);
    }
    let is_asked_to_confirm = request
        .refusal
        .as_ref()
        .is_some_and(|reason| reason.is(Code::SelfApproval))
        && request.field("action") == "freeze";
    let content = html! {
        p.hint { "A freeze stops every payment and other side effect that has not left yet. Approved calls wait for it to be lifted." }
        div #freezes data-live {
            @if freezes.iter().any(|view| is_for_lost_history(&view.freeze.by)) {
                div.alert.warn {
                    p { strong { "The ledger went back to an earlier copy, and could pay again what it has lost." } }
                    p { "Its mandates are revoked, and its waiting calls are unknown. Before you unfreeze:" }
                    ol {
                        li { "Compare it with your providers' statements, and settle the unknown calls." }
                        li { "Repeat any later freeze, and any removal or reset of a person or a client." }
                        li { "Make sure that no agent will repeat a call that it has lost." }
                    }
                }
            }
            (table(["Frozen", "By", "Since", "Lift"], rows, "Nothing is frozen."))
        }
        @if request.admin.may(&FREEZE) {
            h2 { "Stop payments" }
            div.cards {
                section {
                    (request.form("freeze", html! {
                        p { "Every agent and every upstream, at once." } button.danger { "Freeze everything" }
                    }))
                }
                section {
                    (request.form("freeze", html! {
                        (input(&request, "Agent", "agent", "", true))
                        @if is_asked_to_confirm {
                            label.choice.alert.bad {
                                input type="checkbox" name="cannot_lift" value="yes";
                                "I know that I cannot lift this freeze."
                            }
                        }
                        button.danger { "Freeze this agent" }
                        p.hint { "You cannot lift a freeze on " (request.name(&request.admin.person.id)) ", which is you." }
                    }))
                }
                section {
                    (request.form("freeze", html! {
                        label {
                            "Upstream" select name="upstream" required {
                                @for name in request.app().pipeline.registry.upstreams().keys() { option { (name) } }
                            }
                        }
                        button.danger { "Freeze this upstream" }
                    }))
                }
            }
        }
    };
    page(&request, "Freeze", content).await
}

pub async fn act(request: AuthenticatedRequest) -> Page {
    // A field that was left empty must not widen the target to everything.
    let [agent, upstream] = ["agent", "upstream"]
        .map(|name| request.all(name).first().map(|value| (*value).to_owned()));
    let which = FreezeTarget { agent, upstream };
    let outcome = if request.field("action") == "unfreeze" {
        unfreeze(&request, which).await
    } else {
        freeze(&request, which).await
    };
    request.then(outcome, show).await
}

async fn freeze(request: &AuthenticatedRequest, which: FreezeTarget) -> Reply<()> {
    if let Some(agent) = request
        .filled("agent")
        .filter(|_| request.admin.may(&FREEZE))
        && request.filled("cannot_lift").is_none()
        && lifter(request, &Target::Agent(Identity::new(agent))).await? == Lifter::Nobody
    {
        return Err(Code::SelfApproval.because(
            "It is not frozen yet. That agent is you, and you are the only administrator, so nobody could lift \
             this freeze until a second one is added. Tick the box below to go on, or press Freeze everything, \
             which you can lift.",
        ));
    }
    request.admin.perform(&FREEZE, "", which).await.map(drop)
}

async fn unfreeze(request: &AuthenticatedRequest, which: FreezeTarget) -> Reply<()> {
    let freezes = request.admin.perform(&FREEZES, "", Nothing {}).await?;
    let is_named = |freeze: &&Freeze| match &freeze.target {
        Target::All => which.agent.is_none() && which.upstream.is_none(),
        Target::Agent(agent) => which.agent.as_deref() == Some(agent.as_str()),
        Target::Upstream(name) => which.upstream.as_ref() == Some(name),
    };
    // A repeated form, or an old page, must not lift a freeze that was made after the one that it
    // showed.
    if let Some(Freeze { target, by, at }) = freezes.iter().map(|view| &view.freeze).find(is_named)
        && request
            .filled("since")
            .is_some_and(|since| since != at.to_string())
    {
        return Err(Code::WrongState.because(format!(
            "It was not lifted: {by} has frozen {target} again since."
        )));
    }
    match request.admin.perform(&UNFREEZE, "", which).await {
        // The freeze is already lifted, as after a double submission, which is not an error.
        Err(reason) if reason.is(Code::NotFound) => Ok(()),
        outcome => outcome.map(drop),
    }
}
