//! One-time enrolment links. There are no initial passwords: each person chooses one through a
//! link.

use std::time::Duration;

use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;
use uuid::Uuid;

use super::factors::Hash;
use super::requests::AccountRequest;
use super::{Person, REPEAT_WITHIN, sign_in};
use crate::base::clock::after;
use crate::base::digest::digest;
use crate::base::secret;
use crate::identity::IdentityContext;
use crate::ledger::documents::{self, Document};
use crate::ledger::enrolment::Enrolment;
use crate::ledger::{CommandResult, Stored, Tx};
use crate::model::audit::{Event, Kind};
use crate::model::caller::Identity;
use crate::model::reason::{Code, Reason};

pub const PATH: &str = "/console/welcome";
pub(super) const LIFETIME: Duration = Duration::from_secs(3 * 24 * 3600);

/// Signs its holder in as one person, once.
#[derive(Serialize, Deserialize)]
pub struct Link {
    digest: String,
    pub person: Identity,
    generation: Uuid,
    /// Whether its holder chooses a password. Only the demo's link does not ask for one.
    pub enrols: bool,
    expires_at: Timestamp,
    /// A used link is kept briefly, to recognise a resubmitted form.
    #[serde(default)]
    is_used: bool,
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

/// A permanent marker that someone has enrolled, so that removing everyone does not let `lango
/// token` mint people's scopes again.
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

/// Issues a link that is valid only while the stored account has `person`'s generation.
pub(super) fn issue(
    tx: &mut dyn Tx,
    person: &Person,
    enrols: bool,
    public_url: &Url,
    now: Timestamp,
) -> Stored<Url> {
    let (secret, digest) = secret::new("");
    tx.put(&Link {
        digest,
        person: person.id.clone(),
        generation: person.generation,
        enrols,
        expires_at: after(now, LIFETIME),
        is_used: false,
    })?;
    let mut url = public_url.clone();
    url.set_path(PATH);
    url.query_pairs_mut()
        .append_pair("link", secret.expose_secret());
    Ok(url)
}

/// Stores `person`, and returns a link that signs them in without a password.
pub fn admit_guest(
    tx: &mut dyn Tx,
    person: &Person,
    public_url: &Url,
    now: Timestamp,
) -> Stored<Url> {
    tx.put(person)?;
    issue(tx, person, false, public_url, now)
}

pub async fn find_unused(context: &IdentityContext, secret: &str) -> Result<Link, Reason> {
    let (link, _) = find(context, secret).await?;
    if link.is_used {
        Err(link_unusable())
    } else {
        Ok(link)
    }
}

async fn find(context: &IdentityContext, secret: &str) -> Result<(Link, Person), Reason> {
    let digest = digest([secret]);
    context
        .ledger
        .transact(move |_, tx, now| load_link(tx, &digest, now))
        .await?
}

fn link_unusable() -> Reason {
    Code::NotFound
        .because("This link was used, or has expired. Ask an administrator for a new one.")
}

fn load_link(tx: &mut dyn Tx, digest: &str, now: Timestamp) -> CommandResult<(Link, Person)> {
    let Some(link) = tx.get::<Link>(digest, now)? else {
        return Ok(Err(link_unusable()));
    };
    if let Some(person) = Person::as_of(tx, &link.person, link.generation, now)? {
        return Ok(Ok((link, person)));
    }
    if AccountRequest::all_open(tx, now)?
        .iter()
        .any(|request| request.person.generation == link.generation)
    {
        let message = "This link works once a second person has approved your account. Keep it, and try again then.";
        return Ok(Err(Code::WrongState.because(message)));
    }
    Ok(Err(link_unusable()))
}

/// Redeems a link, and returns the token of a new session.
pub async fn redeem(
    context: &IdentityContext,
    secret: &str,
    password: SecretString,
) -> Result<SecretString, Reason> {
    let (link, _) = find(context, secret).await?;
    if !link.is_used
        && let Some(token) = redeem_unused(context, link, password.clone()).await?
    {
        return Ok(token);
    }
    // A double click submits the form twice, and the browser shows only the second response. If the
    // password matches the one that the first request set, treat the second as a sign-in.
    let (link, person) = find(context, secret).await?;
    let is_same_form = match person.password {
        Some(hash) => person.authenticator.is_none() && hash.matches(password).await,
        None => !link.enrols,
    };
    if !is_same_form {
        return Err(link_unusable());
    }
    let redeemed =
        context
            .ledger
            .transact(move |_, tx, now| match load_link(tx, &link.digest, now)? {
                Ok((_, person)) => sign_in::start(
                    tx,
                    &person,
                    "link",
                    sign_in::SessionTimes::at(now),
                    None,
                    now,
                )
                .map(Ok),
                Err(reason) => Ok(Err(reason)),
            });
    redeemed.await?
}

/// `None` if the link was used while the password was being hashed.
async fn redeem_unused(
    context: &IdentityContext,
    link: Link,
    password: SecretString,
) -> Result<Option<SecretString>, Reason> {
    let password = if link.enrols {
        Some(Hash::of_new_password(password).await?)
    } else {
        None
    };
    let redeemed = context.ledger.transact(move |_, tx, now| {
        let Ok((link @ Link { is_used: false, .. }, person)) = load_link(tx, &link.digest, now)?
        else {
            return Ok(None);
        };
        let person = Person { password, ..person };
        if link.enrols {
            let is_first = !anyone_has_enrolled(tx, now)?;
            tx.put(&Enrolment {
                person: person.id.clone(),
                at: now,
                is_first,
            })?;
            tx.put(&FirstEnrolment)?;
            let detail = json!({ "change": "enrolled", "person": person.id });
            tx.audit(
                &Event::new(Kind::AccountChanged, now)
                    .by(&person.id)
                    .with(detail),
            )?;
        }
        tx.put(&Link {
            is_used: true,
            expires_at: after(now, REPEAT_WITHIN),
            ..link
        })?;
        sign_in::start(
            tx,
            &person,
            "link",
            sign_in::SessionTimes::at(now),
            None,
            now,
        )
        .map(Some)
    });
    Ok(redeemed.await?)
}
