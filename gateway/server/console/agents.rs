//! The agents page: the agents that have called, the clients that were added, and their grants.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::layout::{Page, page};
use super::parts::{facts, input, proof, table, text, time};
use super::request::AuthenticatedRequest;
use super::scopes;
use crate::model::scope;
use crate::server::api::views::{AgentView, ClientView, GrantView, NewClient, Nothing};
use crate::server::api::{
    ADD_CLIENT, AGENTS, CLIENTS, GRANTS, REMOVE_CLIENT, REVOKE_AGENT, REVOKE_GRANT, Reply,
};

/// A gateway can have thousands of agents. The rest are found by searching.
const AGENTS_SHOWN: usize = 100;

pub async fn show(request: AuthenticatedRequest) -> Page {
    let has_issuer = request.app().identity.verifier.embedded().is_some();
    let content = html! {
        (agents(&request).await?)
        @if has_issuer && request.admin.may(&CLIENTS) { (clients(&request).await?) (grants(&request).await?) }
    };
    page(&request, "Agents", content).await
}

/// A button that ends someone's access, behind a second press.
fn ending(request: &AuthenticatedRequest, action: &str, id: &str, words: [&str; 2]) -> Markup {
    let [verb, consequence] = words;
    let inside = html! {
        input type="hidden" name="id" value=(id);
        p.hint { (consequence) }
        button.danger data-once { (verb) }
    };
    html! { details { summary { (verb) "…" } (request.form(action, inside)) } }
}

async fn agents(request: &AuthenticatedRequest) -> Reply<Markup> {
    let mut agents = request.admin.perform(&AGENTS, "", Nothing {}).await?;
    let search = request.parameter("search");
    let wanted = search.to_lowercase();
    let is_searchable = agents.len() > 10 || !search.is_empty();
    agents.retain(|agent| agent.name.as_str().to_lowercase().contains(&wanted));
    let row = |agent: &AgentView| {
        let query = serde_urlencoded::to_string([("agent", &agent.name)]).unwrap_or_default();
        let words = [
            "Revoke its tokens",
            "Every token issued so far stops, and its waiting calls cannot be sent.",
        ];
        [
            html! { a href={ "/console/payments?" (query) } { (request.name(&agent.name)) } },
            html! { @if let Some(owner) = &agent.on_behalf_of { (request.name(owner)) } },
            html! { @if let Some(at) = agent.first_seen_at { (time(request, at)) } @else { "Never" } },
            html! {
                @if let Some(at) = agent.revoked_at { "Tokens from before " (time(request, at)) " are revoked." }
                @if request.admin.may(&REVOKE_AGENT) { (ending(request, "revoke_agent", agent.name.as_str(), words)) }
            },
        ]
    };
    let if_empty = if search.is_empty() {
        "No agent has called yet."
    } else {
        "No agent has that in its name."
    };
    Ok(html! {
        @if is_searchable {
            form.filters role="search" { label { "Part of a name" input name="search" value=(search); } button { "Search" } }
        }
        (table(["Agent", "Acts for", "First call", "Access"], agents.iter().take(AGENTS_SHOWN).map(row), if_empty))
        @if agents.len() > AGENTS_SHOWN {
            p.hint { "These are " (AGENTS_SHOWN) " of " (agents.len()) ". Search for the others." }
        }
    })
}

async fn clients(request: &AuthenticatedRequest) -> Reply<Markup> {
    let clients = request.admin.perform(&CLIENTS, "", Nothing {}).await?;
    let row = |client: &ClientView| {
        let words = [
            "Remove",
            "Its secret and tokens stop, and its mandates are revoked.",
        ];
        [
            text(&client.client_id),
            scopes::list(&client.scopes),
            html! {
                @if let Some(owner) = &client.owner { (request.name(owner)) }
                @else if client.redirect_uris.is_empty() { "Itself" } @else { "Whoever connects it" }
                @if let Some(by) = &client.added_by { div.hint { "added by " (request.name(by)) } }
            },
            ending(request, "remove_client", client.client_id.as_str(), words),
        ]
    };
    let usual = BTreeSet::from(scope::AGENT.map(Into::into));
    Ok(html! {
        h2 { "Clients" }
        div.stack {
            (table(["Client", "Scopes", "Acts for", "Access"], clients.iter().map(row), "None has been added."))
            section {
                details open[request.field("action") == "add_client"] {
                    summary { "Add an agent with a secret of its own" }
                    (request.form("add_client", html! {
                        div.fields {
                            (input(request, "Name", "name", "payroll-bot", true))
                            (input(request, "Its owner (optional)", "owner", "A person's name", false))
                        }
                        (scopes::choices(request, scope::AGENT, &usual))
                        p.hint { "You and its owner count as its requester, so others approve its calls and grant its mandates." }
                        (proof(request, true))
                        button.primary data-once { "Add" }
                    }))
                }
            }
        }
    })
}

async fn grants(request: &AuthenticatedRequest) -> Reply<Markup> {
    let grants = request.admin.perform(&GRANTS, "", Nothing {}).await?;
    let row = |grant: &GrantView| {
        let words = [
            "Disconnect",
            "Its tokens stop, and its waiting calls cannot be sent.",
        ];
        [
            text(&grant.client),
            request.name(&grant.agent),
            scopes::list(&grant.scopes),
            time(request, grant.created_at),
            ending(request, "revoke_grant", &grant.id.to_string(), words),
        ]
    };
    Ok(html! {
        h2 { "Connected now" }
        (table(["Client", "Acts as", "Scopes", "Since", "Access"], grants.iter().map(row), "No client is connected."))
    })
}

pub async fn act(request: AuthenticatedRequest) -> Page {
    let (admin, id) = (&request.admin, request.field("id"));
    let outcome = match request.field("action") {
        "revoke_agent" => admin.perform(&REVOKE_AGENT, id, Nothing {}).await.map(drop),
        "remove_client" => admin
            .perform(&REMOVE_CLIENT, id, Nothing {})
            .await
            .map(drop),
        "revoke_grant" => admin.perform(&REVOKE_GRANT, id, Nothing {}).await.map(drop),
        _ => match add_client(&request).await {
            // The secret is kept nowhere, so it is shown in the answer to the form itself.
            Ok(client) => return page(&request, "Agents", handover(&request, &client)).await,
            Err(reason) => Err(reason),
        },
    };
    request.then(outcome, show).await
}

async fn add_client(request: &AuthenticatedRequest) -> Reply<ClientView> {
    let new = NewClient {
        name: request.field("name").to_owned(),
        scopes: scopes::chosen(request)?,
        redirect_uris: Vec::new(),
        confidential: false,
        owner: request.filled("owner").map(Into::into),
        proof: request.offered(),
    };
    request.admin.perform(&ADD_CLIENT, "", new).await
}

fn handover(request: &AuthenticatedRequest, client: &ClientView) -> Markup {
    html! {
        section {
            p { "Give these to the agent, for OAuth's client credentials. The secret is not shown again." }
            (facts([
                ("MCP URL", Some(html! { code { (request.app().identity.public_url) } })),
                ("Client id", Some(html! { code { (client.client_id) } })),
                ("Secret", client.secret.as_ref().map(|secret| html! { code #secret { (secret) } })),
            ]))
            a.button href="/console/agents" { "All agents" }
        }
    }
}
