//! A person's sign-in, to the console or the command line. It is kept in the store, so it ends
//! at once on every node, and no key can forge one.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Semaphore;
use uuid::Uuid;

use super::Person;
use super::factors::{Attempts, Hash};
use super::roster::parse_name;
use crate::audit::{Event, Kind};
use crate::auth::{Caller, Identity, scope, secret};
use crate::call::Context;
use crate::clock::after;
use crate::digest::digest;
use crate::documents::{self, Document};
use crate::ledger::{Stored, Tx};
use crate::reason::{Code, Reason};

/// No JWT starts with this.
pub const TOKEN_PREFIX: &str = "lango_person_";
pub const LIFETIME: Duration = Duration::from_secs(8 * 3600);
/// For this long, a sign-in may set up a proof or sign the command line in.
const FRESH_FOR: Duration = Duration::from_secs(10 * 60);
/// Anyone who knows a name can cause this lock, so it does not grow.
const LOCK: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Times {
    /// When the person last showed who they are. `None` if their provider does not say.
    pub authenticated_at: Option<Timestamp>,
    /// A sign-in that another one made has that one's, so none can renew itself.
    pub started_at: Timestamp,
}

impl Times {
    pub fn at(now: Timestamp) -> Self {
        Self { authenticated_at: Some(now), started_at: now }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct SignIn {
    digest: String,
    person: Identity,
    generation: Uuid,
    times: Times,
}

impl Document for SignIn {
    const KIND: &str = documents::SIGN_IN;

    fn id(&self) -> String {
        self.digest.clone()
    }

    fn expires_at(&self) -> Option<Timestamp> {
        Some(after(self.times.started_at, LIFETIME))
    }
}

pub struct SignedIn {
    pub person: Person,
    pub times: Times,
}

impl SignedIn {
    /// With the person's own scopes only: a sign-in cannot pay.
    pub fn caller(&self) -> Arc<Caller> {
        let scopes = self.person.scopes.iter().filter(|held| scope::PEOPLE.contains(&held.as_str())).cloned().collect();
        let claims =
            self.times.authenticated_at.iter().map(|at| ("auth_time".to_owned(), at.as_second().into())).collect();
        Arc::new(Caller { id: self.person.id.clone(), client: None, on_behalf_of: None, scopes, claims })
    }

    pub fn is_fresh(&self, now: Timestamp) -> bool {
        now < after(self.times.started_at, FRESH_FOR)
    }

    /// A provider may start a sign-in now for someone whom it last saw days ago.
    pub fn may_set_up_proof(&self, now: Timestamp) -> bool {
        self.is_fresh(now) && self.times.authenticated_at.is_none_or(|at| now < after(at, FRESH_FOR))
    }
}

/// Keeps `person` as they now are, and gives the new sign-in's token.
pub fn start(tx: &mut dyn Tx, person: &Person, through: &str, times: Times, now: Timestamp) -> Stored<SecretString> {
    let (token, digest) = secret::new(TOKEN_PREFIX);
    tx.put(person)?;
    let (id, generation) = (person.id.clone(), person.generation);
    tx.put(&SignIn { digest, person: id, generation, times })?;
    tx.audit(
        &Event::new(Kind::SignedIn, now).by(&person.id).with(json!({ "through": through, "scopes": person.scopes })),
    )?;
    Ok(token)
}

pub async fn find(context: &Context, token: &str) -> Stored<Option<SignedIn>> {
    let digest = digest([token]);
    let found = context.transact(move |_, tx, now| {
        let Some(SignIn { person, generation, times, .. }) = tx.get(&digest, now)? else {
            return Ok(None);
        };
        Ok(Person::as_of(tx, &person, generation, now)?.map(|person| SignedIn { person, times }))
    });
    Ok(found.await?.filter(|signed_in| context.verifier.trusts(&signed_in.person.id)))
}

pub async fn end(context: &Context, token: &str) -> Stored<()> {
    let digest = digest([token]);
    context.store.transact(move |tx| tx.delete_document(SignIn::KIND, &digest)).await
}

/// `code` counts only for someone who has an authenticator, and `mark` is what the browser kept of an
/// earlier sign-in. Every failure gets the same answer.
pub async fn with_password(
    context: &Context,
    name: &str,
    password: SecretString,
    code: SecretString,
    mark: String,
) -> Result<SecretString, Reason> {
    static WAITING: Semaphore = Semaphore::const_new(32);
    let _place = WAITING.try_acquire().map_err(|_| Code::RateLimited.because("Too many are signing in. Try again."))?;
    let id = parse_name(name).ok().filter(|id| context.verifier.trusts(id));
    let begun = context.transact(move |_, tx, now| {
        let Some(mut person) = id.map(|id| tx.get::<Person>(id.as_str(), now)).transpose()?.flatten() else {
            return Ok(None);
        };
        let browser = usize::from(digest([&mark]) == digest([person.mark()]));
        let is_open = person.sign_in_attempts[browser].begin(now, LOCK).is_ok();
        tx.put(&person)?;
        Ok(person.password.filter(|_| is_open).map(|hash| (person.id, person.generation, browser, hash)))
    });
    let known = match begun.await? {
        Some((id, generation, browser, hash)) => hash.matches(password).await.then_some((id, generation, browser)),
        // The same work, so that the time taken does not show who has an account.
        None => Hash::of(password).await.map(|_| None)?,
    };
    let store_key = context.store_key.clone();
    let started = context.transact(move |_, tx, now| {
        let Some((id, generation, browser)) = known else { return Ok(None) };
        let Some(mut person) = Person::as_of(tx, &id, generation, now)? else { return Ok(None) };
        if person.authenticator.as_mut().is_some_and(|authenticator| !authenticator.take(&store_key, &code, now)) {
            return Ok(None);
        }
        person.sign_in_attempts[browser] = Attempts::default();
        start(tx, &person, "password", Times::at(now), now).map(Some)
    });
    started.await?.ok_or_else(|| {
        context.tally.count("SIGN_IN_FAILED", None);
        Code::ProofInvalid
            .because("The name, password or code is wrong. Five wrong attempts lock a name for 15 minutes.")
    })
}
