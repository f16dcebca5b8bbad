//! `lango users` and `lango clients`.

use std::collections::BTreeSet;

use anyhow::anyhow;
use clap::Subcommand;
use jiff::Timestamp;
use serde_json::json;
use url::Url;
use uuid::Uuid;

use super::Options;
use super::admin::Admin;
use super::output::{fields, or_dash, plain, show, table, time};
use super::proof::ProofArgs;
use super::token::scopes_in;
use crate::identity::people::roster::{Roster, normalize_name};
use crate::ledger::Ledger;
use crate::model::caller::Identity;
use crate::server::api::views::{
    AccountRequestView, ClientView, GrantView, NewClient, NewPerson, Nothing, PersonView, Proved,
    Reset,
};
use crate::server::config::Settings;

#[derive(Subcommand)]
pub enum Users {
    /// Add a person, and print their one-time link. Once two people can approve, a second must approve this
    Add {
        name: String,
        /// Separated by blanks [default: all for the first person; later, approvals:decide and the payments: scopes]
        #[arg(long)]
        scope: Vec<String>,
        #[command(flatten)]
        proof: ProofArgs,
    },
    /// List people
    List,
    /// End a person's password, proof, sign-ins, grants and votes, and print their new link
    Reset {
        name: String,
        /// Their scopes from now on [default: the same]
        #[arg(long)]
        scope: Vec<String>,
        #[command(flatten)]
        proof: ProofArgs,
    },
    /// List the additions and resets that wait for a second person
    Requests,
    /// Approve someone else's addition or reset, so that its link works
    Approve {
        id: Uuid,
        #[command(flatten)]
        proof: ProofArgs,
    },
    /// Deny an addition or a reset
    Deny { id: Uuid },
    /// When nobody is left to do it, reset a person or carry out a request about them, straight in the store. On
    /// SQLite, stop the gateway first
    Recover { name: String },
    /// Remove a person and the clients that they own, and end their sign-ins, grants, votes and mandates
    Remove {
        name: String,
        #[command(flatten)]
        proof: ProofArgs,
    },
}

#[derive(Subcommand)]
pub enum Clients {
    /// Add an OAuth client. Without --redirect-uri it is a machine client: an agent with a secret
    Add {
        name: String,
        /// The most that it can be given [default: the three payments: scopes]
        #[arg(long)]
        scope: Vec<String>,
        /// Where people are sent back to after connecting it; may be repeated
        #[arg(long = "redirect-uri", value_name = "URI")]
        redirect_uris: Vec<String>,
        /// Give it a secret although it has a redirect URI
        #[arg(long)]
        confidential: bool,
        /// The person for whom it acts, who then cannot approve its calls. Nor can you, since you see its secret
        #[arg(long)]
        owner: Option<String>,
        #[command(flatten)]
        proof: ProofArgs,
    },
    /// List the clients that were added
    List,
    /// Remove a client, and end its tokens
    Remove { name: String },
    /// List what every client has been granted, those that registered themselves too
    Grants,
    /// End a grant and its tokens. A machine client can get new ones; remove it to stop it
    Revoke { id: Uuid },
}

fn set_of(lists: &[String]) -> BTreeSet<String> {
    scopes_in(lists).map(str::to_owned).collect()
}

fn joined<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    or_dash(
        items
            .into_iter()
            .map(|item| item.to_string())
            .reduce(|all, item| format!("{all} {item}")),
    )
}

impl Users {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let admin = || Admin::connect_or_bootstrap(options);
        let person: PersonView = match self {
            Self::Recover { name } => return recover(options, name).await,
            Self::List => {
                return show(
                    options,
                    &admin()?.get::<Vec<_>>(&["users"], &()).await?[..],
                    people,
                );
            }
            Self::Requests => {
                return show(
                    options,
                    &admin()?.get::<Vec<_>>(&["account-requests"], &()).await?[..],
                    requests,
                );
            }
            Self::Approve { id, proof } => {
                let id = id.to_string();
                let proved = Proved {
                    proof: proof.offered()?,
                };
                return show(
                    options,
                    &admin()?
                        .post(&["account-requests", &id, "approve"], &proved)
                        .await?,
                    decided,
                );
            }
            Self::Deny { id } => {
                let id = id.to_string();
                return show(
                    options,
                    &admin()?
                        .post(&["account-requests", &id, "deny"], &Nothing {})
                        .await?,
                    decided,
                );
            }
            Self::Add { name, scope, proof } => {
                admin()?
                    .post(
                        &["users"],
                        &NewPerson {
                            name,
                            scopes: set_of(&scope),
                            proof: proof.offered()?,
                        },
                    )
                    .await?
            }
            Self::Reset { name, scope, proof } => {
                admin()?
                    .post(
                        &["users", &name, "reset"],
                        &Reset {
                            scopes: set_of(&scope),
                            proof: proof.offered()?,
                        },
                    )
                    .await?
            }
            Self::Remove { name, proof } => {
                let person: PersonView = admin()?
                    .post(
                        &["users", &name, "remove"],
                        &Proved {
                            proof: proof.offered()?,
                        },
                    )
                    .await?;
                return show(options, &person, |person| {
                    format!("Removed {}.", plain(person.name.as_str()))
                });
            }
        };
        show(options, &person, |person| match person.request {
            Some(request) => awaiting_approval(person, request),
            None => invitation(&person.name, person.link.as_ref()),
        })
    }
}

async fn recover(options: &Options, name: String) -> anyhow::Result<()> {
    let config = options.config()?;
    let id = normalize_name(&name);
    let Settings {
        budgets,
        profile,
        teams,
        channels,
        ..
    } = super::serve::resolve(&config)?;
    let ledger = Ledger::new(budgets, profile.time_zone)
        .with_teams(teams)
        .with_channels(
            channels
                .iter()
                .map(|channel| channel.name.clone())
                .collect(),
        );
    let store = config.store()?.open()?;
    let public_url = config.public_url();
    let recovered = store.transact(move |tx| {
        let mut roster = Roster {
            ledger: &ledger,
            tx,
            by: None,
            proof: None,
            now: Timestamp::now(),
        };
        match roster.recover(&name)? {
            Ok(account) => roster.link_for(&account.person, &public_url).map(Ok),
            Err(reason) => Ok(Err(anyhow!(reason.message))),
        }
    });
    let link = recovered.await;
    store.close().await;
    let link = link??;
    show(options, &json!({ "name": id, "link": link }), |_| {
        invitation(&id, link.as_ref())
    })
}

fn invitation(name: &Identity, link: Option<&Url>) -> String {
    match link {
        Some(link) => {
            format!("Give this link to {name} alone. It works once, for three days.\n\n  {link}")
        }
        None => format!(
            "{} can now sign in again, and set up a new proof.",
            plain(name.as_str())
        ),
    }
}

fn awaiting_approval(person: &PersonView, request: Uuid) -> String {
    let name = plain(person.name.as_str());
    let link = person.link.as_ref().map_or_else(String::new, |link| {
        format!("\n\n{}", invitation(&person.name, Some(link)))
    });
    format!(
        "Nothing changes until a second person approves this: in the console under Account, or with\n\n  \
         lango users approve {request}\n\n\
         If nobody else can, run `lango users recover {name}` on the gateway's machine.{link}"
    )
}

fn requests(requests: &[AccountRequestView]) -> String {
    let row = |request: &AccountRequestView| {
        let AccountRequestView {
            id,
            change,
            name,
            scopes,
            by,
            ..
        } = request;
        [
            id.to_string(),
            change.to_string(),
            name.to_string(),
            joined(scopes),
            by.to_string(),
        ]
    };
    table(
        ["ID", "CHANGE", "NAME", "SCOPES", "ASKED BY"],
        requests.iter().map(row),
        "No account waits for approval.",
    )
}

fn decided(request: &AccountRequestView) -> String {
    format!(
        "The request to {} {} is {}.",
        request.change,
        plain(request.name.as_str()),
        request.state
    )
}

fn people(people: &[PersonView]) -> String {
    let row = |person: &PersonView| {
        let state = if person.enrolled {
            "enrolled"
        } else {
            "invited"
        };
        [
            match &person.display_name {
                Some(shown) => format!("{shown}: {}", person.name),
                None => person.name.to_string(),
            },
            state.to_owned(),
            joined(&person.factors),
            joined(&person.scopes),
        ]
    };
    table(
        ["NAME", "STATE", "PROOF", "SCOPES"],
        people.iter().map(row),
        "Nobody yet.",
    )
}

impl Clients {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let admin = Admin::connect_or_bootstrap(options)?;
        match self {
            Self::List => show(
                options,
                &admin.get::<Vec<_>>(&["clients"], &()).await?[..],
                clients,
            ),
            Self::Grants => show(
                options,
                &admin.get::<Vec<_>>(&["grants"], &()).await?[..],
                grants,
            ),
            Self::Add {
                name,
                scope,
                redirect_uris,
                confidential,
                owner,
                proof,
            } => {
                let new = NewClient {
                    name,
                    scopes: set_of(&scope),
                    redirect_uris,
                    confidential,
                    owner,
                    proof: proof.offered()?,
                };
                show(
                    options,
                    &admin.post(&["clients"], &new).await?,
                    |client: &ClientView| {
                        let secret = client
                            .secret
                            .iter()
                            .map(|secret| ("secret", format!("{secret}  (shown only now)")));
                        fields(
                        [("client_id", client.client_id.to_string()), ("scopes", joined(&client.scopes))]
                            .into_iter()
                            .chain(secret)
                            .chain(client.added_by.iter().map(|person| {
                                ("added by", format!("{person}, so others approve its calls and grant its mandates"))
                            })),
                    )
                    },
                )
            }
            Self::Remove { name } => {
                let client: ClientView = admin
                    .post(&["clients", &name, "remove"], &Nothing {})
                    .await?;
                show(options, &client, |client| {
                    format!("Removed {}.", client.client_id)
                })
            }
            Self::Revoke { id } => {
                let grant: GrantView = admin
                    .post(&["grants", &id.to_string(), "revoke"], &Nothing {})
                    .await?;
                show(
                    options,
                    &grant,
                    |GrantView {
                         id, agent, client, ..
                     }| match agent.as_str() == client {
                        true => format!(
                            "Revoked {id}. Its secret can get new tokens; `lango clients remove {agent}` stops it for good."
                        ),
                        false => format!("Revoked {id}."),
                    },
                )
            }
        }
    }
}

fn clients(clients: &[ClientView]) -> String {
    let row = |client: &ClientView| {
        let [owner, added_by] =
            [&client.owner, &client.added_by].map(|person| or_dash(person.as_ref()));
        [
            client.client_id.to_string(),
            owner,
            added_by,
            joined(&client.scopes),
            joined(&client.redirect_uris),
        ]
    };
    table(
        ["CLIENT", "OWNER", "ADDED BY", "SCOPES", "REDIRECT URIS"],
        clients.iter().map(row),
        "No clients were added.",
    )
}

fn grants(grants: &[GrantView]) -> String {
    let row = |grant: &GrantView| {
        [
            grant.id.to_string(),
            grant.agent.to_string(),
            grant.client.clone(),
            joined(&grant.scopes),
            time(grant.created_at),
        ]
    };
    table(
        ["ID", "AGENT", "CLIENT", "SCOPES", "SINCE"],
        grants.iter().map(row),
        "No grants.",
    )
}
