//! Adds and removes people. Nobody is given a password: each chooses one through a one-time link.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;
use uuid::Uuid;

use super::factors::{Hash, MIN_PASSWORD_CHARS};
use super::{Person, sign_in};
use crate::audit::{Event, Kind};
use crate::auth::{Identity, Proven, scope, secret};
use crate::call::Context;
use crate::clock::after;
use crate::digest::digest;
use crate::documents::{self, Document};
use crate::ledger::{Ledger, Ruling, Stored, Tx};
use crate::reason::{Code, Reason, quoted};

pub const LINK_PATH: &str = "/console/welcome";
const LINK_LIFETIME: Duration = Duration::from_secs(3 * 24 * 3600);

/// Lets its holder in as one person, once.
#[derive(Serialize, Deserialize)]
pub struct Link {
    digest: String,
    pub person: Identity,
    generation: Uuid,
    /// Whether its holder chooses a password. Only the demo's link does not ask for one.
    pub enrols: bool,
    expires_at: Timestamp,
}

impl Document for Link {
    const KIND: &str = documents::LINK;

    fn id(&self) -> String {
        self.digest.clone()
    }

    fn expires_at(&self) -> Option<Timestamp> {
        Some(self.expires_at)
    }
}

/// Stays for good once anyone has enrolled, so that no removal gives `lango token` its powers back.
#[derive(Serialize, Deserialize)]
struct FirstEnrolment;

impl Document for FirstEnrolment {
    const KIND: &str = "first_enrolment";

    fn id(&self) -> String {
        String::new()
    }
}

pub fn anyone_has_enrolled(tx: &mut dyn Tx, now: Timestamp) -> Stored<bool> {
    Ok(tx.get::<FirstEnrolment>("", now)?.is_some())
}

/// People and clients share one set of names, and no two differ only in case.
pub fn parse_name(text: &str) -> Result<Identity, Reason> {
    let name = text.trim().to_ascii_lowercase();
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._@-".contains(&byte));
    if !is_plain || name.len() > 64 || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return Err(Code::InvalidRequest.because("A name is 1 to 64 letters, digits and `._@-`."));
    }
    Ok(Identity::new(name))
}

/// Keeps `person`, and gives the link that lets them in.
pub fn admit(tx: &mut dyn Tx, person: &Person, enrols: bool, public_url: &Url, now: Timestamp) -> Stored<Url> {
    let (secret, digest) = secret::new("");
    let (generation, expires_at) = (person.generation, after(now, LINK_LIFETIME));
    tx.put(person)?;
    tx.put(&Link { digest, person: person.id.clone(), generation, enrols, expires_at })?;
    let mut url = public_url.clone();
    url.set_path(LINK_PATH);
    url.query_pairs_mut().append_pair("link", secret.expose_secret());
    Ok(url)
}

/// One change to the roster, in one transaction.
pub struct Roster<'a> {
    pub ledger: &'a Ledger,
    pub tx: &'a mut dyn Tx,
    /// `None` for whoever can write to the store itself, when no administrator can sign in.
    pub by: Option<Proven>,
    pub now: Timestamp,
}

impl Roster<'_> {
    /// With no scopes named, the first person gets them all, and later ones may approve and connect clients.
    pub fn add(&mut self, id: Identity, mut scopes: BTreeSet<String>) -> Ruling<Person> {
        if self.tx.get::<Person>(id.as_str(), self.now)?.is_some() {
            return Ok(Err(
                Code::WrongState.because(format!("There is already a person {id}. Reset them for a new link."))
            ));
        }
        if scopes.is_empty() {
            let own = if self.tx.count_documents(Person::KIND)? == 0 { &scope::PEOPLE[..] } else { &[scope::DECIDE] };
            scopes.extend(own.iter().chain(&scope::AGENT).map(|it| (*it).to_owned()));
        }
        self.change("person_added", Person::new(id, scopes))
    }

    /// Forgets a person's password and proof, and ends their sign-ins and grants.
    pub fn reset(&mut self, name: &str, scopes: BTreeSet<String>) -> Ruling<Person> {
        let Some(old) = self.tx.get::<Person>(as_kept(name).as_str(), self.now)? else { return Ok(Err(nobody(name))) };
        self.change("person_reset", Person::new(old.id, if scopes.is_empty() { old.scopes } else { scopes }))
    }

    pub fn remove(&mut self, name: &str) -> Ruling<Person> {
        let Some(old) = self.tx.get::<Person>(as_kept(name).as_str(), self.now)? else { return Ok(Err(nobody(name))) };
        let removed = self.change("person_removed", Person::new(old.id, BTreeSet::new()))?;
        if let (Ok(person), Some(by)) = (&removed, &self.by) {
            self.tx.delete(person)?;
            self.ledger.revoke_mandates_of(self.tx, &person.id, &by.person, self.now)?;
        }
        Ok(removed)
    }

    /// The link for someone just added or reset. Someone who signs in at an outside provider needs none.
    pub fn link_for(&mut self, person: &Person, public_url: &Url) -> Stored<Option<Url>> {
        person.id.issuer().is_none().then(|| admit(self.tx, person, true, public_url, self.now)).transpose()
    }

    fn change(&mut self, change: &str, person: Person) -> Ruling<Person> {
        let (by, now) = (self.by.as_ref().map(|by| &by.person), self.now);
        let others = self.tx.all::<Person>(now)?.into_iter().filter(|other| other.id != person.id);
        let has_administrator = others.chain([person.clone()]).any(|it| it.scopes.contains(scope::ADMIN));
        if !has_administrator && by.is_some_and(|by| by.issuer().is_none()) {
            return Ok(Err(Code::WrongState.because(format!("That would leave nobody with {}.", scope::ADMIN))));
        }
        self.tx.put(&person)?;
        // The account may have been in the wrong hands, and its name may now go to someone else.
        self.ledger.withdraw_votes_of(self.tx, &person.id, now)?;
        self.ledger.tell_of_account(self.tx, change, &person.id, by, now)?;
        let proof = self.by.as_ref().map(|by| by.proof);
        let event = Event::new(Kind::AccountChanged, now)
            .with(json!({ "change": change, "person": person.id, "scopes": person.scopes, "proof": proof }));
        self.tx.audit(&by.into_iter().fold(event, Event::by))?;
        Ok(Ok(person))
    }
}

/// A typed name as it is kept. An outside issuer's subjects keep their case.
pub fn as_kept(name: &str) -> Identity {
    parse_name(name).unwrap_or_else(|_| Identity::new(name))
}

pub fn nobody(id: &str) -> Reason {
    Code::NotFound.because(format!("There is no person {}.", quoted(id)))
}

pub async fn link(context: &Context, secret: &str) -> Result<Link, Reason> {
    let digest = digest([secret]);
    Ok(context.transact(move |_, tx, now| follow(tx, &digest, now)).await??.0)
}

fn follow(tx: &mut dyn Tx, digest: &str, now: Timestamp) -> Ruling<(Link, Person)> {
    let spent = || Code::NotFound.because("This link was used, or has expired. Ask an administrator for a new one.");
    let Some(link) = tx.get::<Link>(digest, now)? else { return Ok(Err(spent())) };
    Ok(Person::as_of(tx, &link.person, link.generation, now)?.map(|person| (link, person)).ok_or_else(spent))
}

/// Uses up a link, and gives the token of a new sign-in.
pub async fn enter(context: &Context, secret: &str, password: SecretString) -> Result<SecretString, Reason> {
    let Link { digest, enrols, .. } = link(context, secret).await?;
    if enrols && !(MIN_PASSWORD_CHARS..=256).contains(&password.expose_secret().chars().count()) {
        return Err(Code::InvalidRequest.because(format!("A password is {MIN_PASSWORD_CHARS} to 256 characters.")));
    }
    let password = if enrols { Some(Hash::of(password).await?) } else { None };
    let entered = context.transact(move |_, tx, now| {
        let (link, person) = match follow(tx, &digest, now)? {
            Ok(found) => found,
            Err(reason) => return Ok(Err(reason)),
        };
        let person = Person { password, ..person };
        tx.delete(&link)?;
        if enrols {
            tx.put(&FirstEnrolment)?;
            let detail = json!({ "change": "enrolled", "person": person.id });
            tx.audit(&Event::new(Kind::AccountChanged, now).by(&person.id).with(detail))?;
        }
        sign_in::start(tx, &person, "link", sign_in::Times::at(now), now).map(Ok)
    });
    entered.await?
}
