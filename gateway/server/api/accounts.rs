//! People, clients and grants.

use std::collections::BTreeSet;

use jiff::Timestamp;
use secrecy::ExposeSecret;
use uuid::Uuid;

use super::operation::id_in;
use super::views::{
    AccountRequestView, ClientView, GrantView, NewClient, NewPerson, Nothing, PersonView, Proved,
    Reset,
};
use super::{AdminContext, Reply, invalid};
use crate::base::secret;
use crate::base::source::did_you_mean;
use crate::base::text::quoted;
use crate::identity::oauth::clients::{self, Client};
use crate::identity::oauth::grants::Grant;
use crate::identity::people::requests::{AccountRequest, RequestState};
use crate::identity::people::roster::{self, Account, Roster, normalize_name, parse_name};
use crate::identity::people::{Person, prove};
use crate::ledger::{CommandResult, Ledger, Tx};
use crate::model::caller::Identity;
use crate::model::proof::{Proof, ProofMethod, Proven};
use crate::model::reason::Code;
use crate::model::scope;

pub(super) async fn people(admin: &AdminContext, _: &str, _: Nothing) -> Reply<Vec<PersonView>> {
    let people = admin
        .app()
        .ledger
        .read(|_, tx, now| tx.all::<Person>(now))
        .await?;
    Ok(people
        .iter()
        .map(|person| PersonView::new(person, admin))
        .collect())
}

pub(super) async fn add_person(admin: &AdminContext, _: &str, new: NewPerson) -> Reply<PersonView> {
    let id = new_account_name(admin, &new.name)?;
    let scopes = known_scopes(admin, new.scopes)?;
    let by = match admin
        .person
        .sign_in()
        .filter(|proof| proof.method == ProofMethod::Token)
    {
        // A bootstrap token counts as proof: nobody has enrolled yet, so nobody has a PIN or an
        // authenticator.
        Some(proof) => Proven::new(admin.person.id.clone(), proof),
        None => prove(&admin.app().identity, &admin.person, new.proof).await?,
    };
    with_link(admin, by, move |roster| roster.add(id, scopes)).await
}

pub(super) async fn reset_person(
    admin: &AdminContext,
    name: &str,
    reset: Reset,
) -> Reply<PersonView> {
    let (name, scopes) = (name.to_owned(), known_scopes(admin, reset.scopes)?);
    with_link(
        admin,
        prove(&admin.app().identity, &admin.person, reset.proof).await?,
        move |roster| roster.reset(&name, scopes),
    )
    .await
}

pub(super) async fn remove_person(
    admin: &AdminContext,
    name: &str,
    Proved { proof }: Proved,
) -> Reply<PersonView> {
    let name = name.to_owned();
    let proof = Some(
        prove(&admin.app().identity, &admin.person, proof)
            .await?
            .proof,
    );
    let remover = admin.person.id.clone();
    let removed = admin.app().ledger.transact(move |ledger, tx, now| {
        let removed = Roster {
            ledger,
            tx,
            by: Some(remover.clone()),
            proof,
            now,
        }
        .remove(&name)?;
        if let Ok(person) = &removed {
            for client in tx.all::<Client>(now)? {
                if client.owner.as_ref() == Some(&person.id) {
                    end_client(ledger, tx, &client.id, &remover, now).map(drop)?;
                }
            }
        }
        Ok(removed)
    });
    Ok(PersonView::new(&removed.await??, admin))
}

async fn with_link(
    admin: &AdminContext,
    by: Proven,
    change: impl FnOnce(&mut Roster<'_>) -> CommandResult<Account> + Send + 'static,
) -> Reply<PersonView> {
    let public_url = admin.app().identity.public_url.clone();
    let changed = admin.app().ledger.transact(move |ledger, tx, now| {
        let mut roster = Roster {
            ledger,
            tx,
            by: Some(by.person),
            proof: Some(by.proof),
            now,
        };
        match change(&mut roster)? {
            Ok(account) => Ok(Ok((
                roster.link_for(&account.person, &public_url)?,
                account,
            ))),
            Err(reason) => Ok(Err(reason)),
        }
    });
    let (link, Account { person, request }) = changed.await??;
    Ok(PersonView {
        link,
        request,
        ..PersonView::new(&person, admin)
    })
}

pub(super) async fn requests(
    admin: &AdminContext,
    _: &str,
    _: Nothing,
) -> Reply<Vec<AccountRequestView>> {
    let open = admin
        .app()
        .ledger
        .read(|_, tx, now| AccountRequest::all_open(tx, now))
        .await?;
    Ok(open.into_iter().map(AccountRequestView::new).collect())
}

pub(super) async fn approve_request(
    admin: &AdminContext,
    target: &str,
    Proved { proof }: Proved,
) -> Reply<AccountRequestView> {
    let id = id_in(target)?;
    let proof = prove(&admin.app().identity, &admin.person, proof)
        .await?
        .proof;
    decide(admin, id, RequestState::Approved, Some(proof)).await
}

pub(super) async fn deny_request(
    admin: &AdminContext,
    target: &str,
    _: Nothing,
) -> Reply<AccountRequestView> {
    decide(admin, id_in(target)?, RequestState::Denied, None).await
}

async fn decide(
    admin: &AdminContext,
    id: Uuid,
    decision: RequestState,
    proof: Option<Proof>,
) -> Reply<AccountRequestView> {
    let by = Some(admin.person.id.clone());
    let decided = admin.app().ledger.transact(move |ledger, tx, now| {
        Roster {
            ledger,
            tx,
            by,
            proof,
            now,
        }
        .decide(id, decision)
    });
    decided.await?.map(AccountRequestView::new)
}

pub(super) async fn clients(admin: &AdminContext, _: &str, _: Nothing) -> Reply<Vec<ClientView>> {
    Ok(admin
        .app()
        .ledger
        .read(|_, tx, now| tx.all::<Client>(now))
        .await?
        .into_iter()
        .map(ClientView::new)
        .collect())
}

pub(super) async fn add_client(admin: &AdminContext, _: &str, new: NewClient) -> Reply<ClientView> {
    let id = new_account_name(admin, &new.name)?;
    let mut scopes = known_scopes(admin, new.scopes)?;
    if let Some(name) = scope::PEOPLE
        .into_iter()
        .find(|name| scopes.contains(*name))
    {
        return Err(invalid(format!(
            "{name} is for people, and no client can have it"
        )));
    }
    if scopes.is_empty() {
        scopes.extend(scope::AGENT.map(str::to_owned));
    }
    for uri in &new.redirect_uris {
        clients::redirect(uri).map_err(|error| Code::InvalidRequest.because(error.1))?;
    }
    let is_own_agent = new.redirect_uris.is_empty();
    if new.owner.is_some() && !is_own_agent {
        return Err(invalid(
            "a client with a redirect URI acts for whoever connects it, and has no owner",
        ));
    }
    let (secret, secret_digest) = (is_own_agent || new.confidential)
        .then(|| secret::new("lango_client_"))
        .unzip();
    let owner = new.owner.map(|name| normalize_name(&name));
    let (redirect_uris, generation) = (new.redirect_uris, Uuid::new_v4());
    let added_by = is_own_agent.then(|| admin.person.id.clone());
    let client = Client {
        id,
        scopes,
        redirect_uris,
        secret_digest,
        owner,
        added_by,
        generation,
        own_grant: None,
    };
    let by = prove(&admin.app().identity, &admin.person, new.proof).await?;
    let added = admin.app().ledger.transact(move |_, tx, now| {
        if tx.get::<Person>(client.id.as_str(), now)?.is_some() {
            return Ok(Err(
                Code::WrongState.because(format!("{} is the name of a person.", client.id))
            ));
        }
        // A misspelt owner would leave the real one free to approve.
        if let Some(owner) = &client.owner
            && tx.get::<Person>(owner.as_str(), now)?.is_none()
        {
            return Ok(Err(roster::no_such_person(owner.as_str())));
        }
        clients::add(tx, client, &by, now)
    });
    Ok(ClientView {
        secret: secret.map(|secret| secret.expose_secret().to_owned()),
        ..ClientView::new(added.await??)
    })
}

pub(super) async fn remove_client(
    admin: &AdminContext,
    name: &str,
    _: Nothing,
) -> Reply<ClientView> {
    let (name, by) = (normalize_name(name), admin.person.id.clone());
    admin
        .app()
        .ledger
        .transact(move |ledger, tx, now| end_client(ledger, tx, &name, &by, now))
        .await?
        .map(ClientView::new)
}

fn end_client(
    ledger: &Ledger,
    tx: &mut dyn Tx,
    name: &Identity,
    by: &Identity,
    now: Timestamp,
) -> CommandResult<Client> {
    let removed = clients::remove(tx, name.as_str(), by, now)?;
    if let Ok(client) = &removed {
        ledger.revoke_mandates_of(tx, &client.id, by, now)?;
    }
    Ok(removed)
}

pub(super) async fn grants(admin: &AdminContext, _: &str, _: Nothing) -> Reply<Vec<GrantView>> {
    Ok(admin
        .app()
        .ledger
        .read(|_, tx, now| Grant::all_active(tx, now))
        .await?
        .into_iter()
        .map(GrantView::new)
        .collect())
}

pub(super) async fn revoke_grant(
    admin: &AdminContext,
    target: &str,
    _: Nothing,
) -> Reply<GrantView> {
    let (id, by) = (id_in(target)?, admin.person.id.clone());
    let revoked = admin.app().ledger.transact(move |_, tx, now| {
        Grant::find_active(tx, id, now)?
            .map(|grant| {
                grant
                    .revoke(tx, &by, "by an administrator", now)
                    .map(|()| grant)
            })
            .transpose()
    });
    revoked
        .await?
        .map(GrantView::new)
        .ok_or_else(|| Code::NotFound.because(format!("There is no grant {id}.")))
}

/// Parses the name of a new person or client. Fails if the embedded issuer is off.
fn new_account_name(admin: &AdminContext, text: &str) -> Reply<Identity> {
    if admin.app().identity.verifier.embedded().is_none() {
        return Err(Code::WrongState
            .because("The embedded issuer is off. Add people and clients at your own issuer."));
    }
    parse_name(text)
}

fn known_scopes(admin: &AdminContext, scopes: BTreeSet<String>) -> Reply<BTreeSet<String>> {
    let catalog = admin.app().pipeline.registry.catalog();
    let known = || {
        scope::AGENT.into_iter().chain(scope::PEOPLE).chain(
            catalog
                .tools()
                .flat_map(|tool| tool.entries())
                .map(|tool| tool.spec.scope()),
        )
    };
    match scopes
        .iter()
        .find(|name| !known().any(|scope| scope == *name))
    {
        Some(name) => Err(Code::InvalidRequest.because(format!(
            "There is no scope {}{}",
            quoted(name),
            did_you_mean(name, known())
        ))),
        None => Ok(scopes),
    }
}
