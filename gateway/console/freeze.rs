//! The emergency stop.

use maud::html;

use super::layout::{Page, page};
use super::parts::{input, table, text, time};
use super::visit::Visit;
use crate::api::views::{FreezeTarget, FreezeView, Nothing};
use crate::api::{FREEZE, FREEZES, UNFREEZE};
use crate::freeze::Target;
use crate::ledger::is_for_lost_history;

pub async fn show(visit: Visit) -> Page {
    let freezes = visit.desk.perform(&FREEZES, "", Nothing {}).await?;
    let row = |FreezeView { freeze, warning }: &FreezeView| {
        let lift = html! {
            @match &freeze.target {
                Target::All => {},
                Target::Agent(agent) => { input type="hidden" name="agent" value=(agent); },
                Target::Upstream(name) => { input type="hidden" name="upstream" value=(name); },
            }
            button disabled[!visit.desk.may(&UNFREEZE)] { "Unfreeze" }
        };
        let frozen = html! {
            (text(&freeze.target))
            @if let Some(warning) = warning { div.hint { (text(warning)) } }
        };
        [frozen, text(&freeze.by), time(&visit, freeze.at), visit.form("unfreeze", lift)]
    };
    let content = html! {
        p.hint { "A freeze stops every payment and other side effect that has not left yet. Reads go on." }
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
            (table(["Frozen", "By", "Since", "Lift"], freezes.iter().map(row), "Nothing is frozen."))
        }
        @if visit.desk.may(&FREEZE) {
            h2 { "Stop payments" }
            div.cards {
                section {
                    (visit.form("freeze", html! {
                        p { "Every agent and every upstream, at once." } button.danger { "Freeze everything" }
                    }))
                }
                section {
                    (visit.form("freeze", html! {
                        (input(&visit, "Agent", "agent", "", true)) button.danger { "Freeze this agent" }
                    }))
                }
                section {
                    (visit.form("freeze", html! {
                        label {
                            "Upstream" select name="upstream" required {
                                @for name in visit.context().registry.upstreams().keys() { option { (name) } }
                            }
                        }
                        button.danger { "Freeze this upstream" }
                    }))
                }
            }
        }
    };
    page(&visit, "Freeze", content).await
}

pub async fn act(visit: Visit) -> Page {
    // A field that was left empty must not widen the target to everything.
    let [agent, upstream] = ["agent", "upstream"].map(|name| visit.all(name).first().map(|it| (*it).to_owned()));
    let operation = if visit.field("action") == "unfreeze" { UNFREEZE } else { FREEZE };
    let outcome = visit.desk.perform(&operation, "", FreezeTarget { agent, upstream }).await;
    visit.then(outcome, show).await
}
