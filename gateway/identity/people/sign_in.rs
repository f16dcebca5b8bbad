//! Sessions for the console and the command line. A session is a stored record rather than a signed
//! token, so it ends at once on every node and cannot be forged with a key.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::{Person, REPEAT_WITHIN};
use crate::base::clock::after;
use crate::base::digest::digest;
use crate::base::secret;
use crate::identity::IdentityContext;
use crate::ledger::documents::{self, Document};
use crate::ledger::{Stored, Tx};
use crate::model::audit::{Event, Kind};
use crate::model::caller::{Caller, Identity};
use crate::model::proof::Proof;
use crate::model::scope;

/// No JWT starts with this.
pub const TOKEN_PREFIX: &str = "lango_person_";
pub const LIFETIME: Duration = Duration::from_secs(8 * 3600);
/// How long a new session may enrol a factor or authorize `lango login`.
const FRESH_FOR: Duration = Duration::from_secs(10 * 60);
/// The claim that carries the session's digest.
const SESSION_CLAIM: &str = "lango_session";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SessionTimes {
    /// When the person last authenticated. `None` if their provider does not say.
    pub authenticated_at: Option<Timestamp>,
    /// Inherited by a session created from another session, so that none can extend itself.
    pub started_at: Timestamp,
}

impl SessionTimes {
    pub fn at(now: Timestamp) -> Self {
        Self {
            authenticated_at: Some(now),
            started_at: now,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SignIn {
    digest: String,
    person: Identity,
    generation: Uuid,
    times: SessionTimes,
    /// The latest factor verified in this session.
    #[serde(default)]
    pub proof: Option<Proof>,
    /// The digest of the key that every form of this sign-in must carry. See [`bind_to_origin`].
    #[serde(default)]
    origin_key: Option<String>,
    /// Set on an ended session that is kept only to recognise a resubmitted form. See
    /// [`end_after`].
    #[serde(default)]
    kept_until: Option<Timestamp>,
}

impl Document for SignIn {
    const KIND: &str = documents::SIGN_IN;

    fn id(&self) -> String {
        self.digest.clone()
    }

    fn expires_at(&self) -> Option<Timestamp> {
        Some(
            self.kept_until
                .unwrap_or(after(self.times.started_at, LIFETIME)),
        )
    }
}

impl SignIn {
    /// The caller's session. `None` if the caller presented a JWT.
    pub fn of(tx: &mut dyn Tx, caller: &Caller, now: Timestamp) -> Stored<Option<Self>> {
        let Some(digest) = caller.claims.get(SESSION_CLAIM).and_then(Value::as_str) else {
            return Ok(None);
        };
        Ok(tx
            .get::<Self>(digest, now)?
            .filter(|sign_in| sign_in.person == caller.id))
    }
}

pub struct SignedIn {
    pub person: Person,
    pub times: SessionTimes,
    /// The latest factor verified in this session.
    pub proof: Option<Proof>,
    digest: String,
    origin_key: Option<String>,
}

impl SignedIn {
    /// Whether the session is unbound, or bound to `origin_key`. The API passes an empty key, so it
    /// refuses bound sessions.
    pub fn acts_with(&self, origin_key: &str) -> bool {
        self.origin_key
            .as_ref()
            .is_none_or(|bound| *bound == digest([origin_key]))
    }

    /// The caller has only people's scopes, so a session cannot pay.
    pub fn caller(&self) -> Arc<Caller> {
        let scopes = self
            .person
            .scopes
            .iter()
            .filter(|held| scope::PEOPLE.contains(&held.as_str()))
            .cloned()
            .collect();
        let mut claims = Map::from_iter([(SESSION_CLAIM.to_owned(), self.digest.as_str().into())]);
        claims.extend(
            self.times
                .authenticated_at
                .map(|at| ("auth_time".to_owned(), at.as_second().into())),
        );
        Arc::new(Caller {
            id: self.person.id.clone(),
            client: None,
            on_behalf_of: None,
            scopes,
            claims,
            why_no_scope: None,
        })
    }

    pub fn is_fresh(&self, now: Timestamp) -> bool {
        now < after(self.times.started_at, FRESH_FOR)
    }

    /// Also checks `authenticated_at`, since a provider may sign someone in on the strength of a
    /// login from days ago.
    pub fn may_set_up_proof(&self, now: Timestamp) -> bool {
        self.is_fresh(now)
            && self
                .times
                .authenticated_at
                .is_none_or(|at| now < after(at, FRESH_FOR))
    }
}

/// Stores `person`, starts a session, and returns its token.
pub fn start(
    tx: &mut dyn Tx,
    person: &Person,
    through: &str,
    times: SessionTimes,
    proof: Option<Proof>,
    now: Timestamp,
) -> Stored<SecretString> {
    let (token, digest) = secret::new(TOKEN_PREFIX);
    tx.put(person)?;
    tx.put(&SignIn {
        digest,
        person: person.id.clone(),
        generation: person.generation,
        times,
        proof,
        origin_key: None,
        kept_until: None,
    })?;
    tx.audit(
        &Event::new(Kind::SignedIn, now)
            .by(&person.id)
            .with(json!({ "through": through, "scopes": person.scopes })),
    )?;
    Ok(token)
}

/// Binds a session to a key in the browser's local storage, so that the cookie alone can change
/// nothing.
///
/// Over plain HTTP a browser sends its cookie to every port of the host, so another local program
/// can capture it. Local storage is separate for each port. The console's script keeps the key
/// there and adds it to every form.
pub async fn bind_to_origin(
    context: &IdentityContext,
    token: &str,
    origin_key: &str,
) -> Stored<()> {
    let session_id = digest([token]);
    let origin_key = Some(digest([origin_key]));
    let bound =
        context.ledger.transact(
            move |_, tx, now| match tx.get::<SignIn>(&session_id, now)? {
                Some(sign_in) => tx.put(&SignIn {
                    origin_key,
                    ..sign_in
                }),
                None => Ok(()),
            },
        );
    bound.await
}

pub async fn find(context: &IdentityContext, token: &str) -> Stored<Option<SignedIn>> {
    find_by_digest(context, digest([token])).await
}

async fn find_by_digest(context: &IdentityContext, digest: String) -> Stored<Option<SignedIn>> {
    let found = context.ledger.transact(move |_, tx, now| {
        let Some(SignIn {
            person,
            generation,
            times,
            proof,
            origin_key,
            ..
        }) = tx.get(&digest, now)?
        else {
            return Ok(None);
        };
        Ok(
            Person::as_of(tx, &person, generation, now)?.map(|person| SignedIn {
                person,
                times,
                proof,
                digest,
                origin_key,
            }),
        )
    });
    let Some(mut signed_in) = found
        .await?
        .filter(|found| context.verifier.trusts(&found.person.id))
    else {
        return Ok(None);
    };
    // Recompute scopes, so that configuration changes apply to existing sessions.
    if let Some(issuer) = signed_in.person.id.issuer() {
        let Some(provider) = context
            .providers
            .iter()
            .find(|provider| provider.issuer == issuer)
        else {
            return Ok(None);
        };
        if let Some(groups) = &signed_in.person.groups {
            signed_in.person.scopes = provider.scopes_for(groups);
        }
    }
    Ok(Some(signed_in))
}

pub async fn end(context: &IdentityContext, token: &str) -> Stored<()> {
    let digest = digest([token]);
    context
        .ledger
        .store
        .transact(move |tx| tx.delete_document(SignIn::KIND, &digest))
        .await
}

/// Ends every session of the caller but the one that is calling.
pub(super) fn end_others(tx: &mut dyn Tx, caller: &Caller, now: Timestamp) -> Stored<()> {
    let current = caller.claims.get(SESSION_CLAIM).and_then(Value::as_str);
    for session in tx.all::<SignIn>(now)? {
        if session.person == caller.id && Some(session.digest.as_str()) != current {
            tx.delete(&session)?;
        }
    }
    Ok(())
}

/// Ends a session as the result of a form. The record is briefly kept under the form's digest, so a
/// resubmission of that form finds it through [`ended_by`], but the token does not.
pub async fn end_after(context: &IdentityContext, signed_in: &SignedIn, form: &str) -> Stored<()> {
    let session_id = signed_in.digest.clone();
    let digest = form_digest(form);
    let ended = context.ledger.transact(move |_, tx, now| {
        let Some(sign_in) = tx.get::<SignIn>(&session_id, now)? else {
            return Ok(());
        };
        tx.delete(&sign_in)?;
        tx.put(&SignIn {
            digest,
            proof: None,
            kept_until: Some(after(now, REPEAT_WITHIN)),
            ..sign_in
        })
    });
    ended.await
}

/// The session that this same form has just ended.
pub async fn ended_by(context: &IdentityContext, form: &str) -> Stored<Option<SignedIn>> {
    find_by_digest(context, form_digest(form)).await
}

/// A two-part digest, which cannot collide with a token's one-part digest.
fn form_digest(form: &str) -> String {
    digest(["form", form])
}
