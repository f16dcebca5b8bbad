//! One-time links. Nobody is given a password: each person chooses one through a link.

use std::time::Duration;

use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;
use uuid::Uuid;

use super::factors::{Hash, MIN_PASSWORD_CHARS};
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

/// Lets its holder in as one person, once.
#[derive(Serialize, Deserialize)]
pub struct Link {
    digest: String,
    pub person: Identity,
    generation: Uuid,
    /// Whether its holder chooses a password. Only the demo's link does not ask for one.
    pub enrols: bool,
    expires_at: Timestamp,
    /// A used link is kept for a moment, to recognise the same form when it is sent twice.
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

/// A link for `person`, which works only while the roster has this generation of them.
pub(super) fn issue(
    tx: &mut dyn Tx,
    person: &Person,
    enrols: bool,
    public_url: &Url,
    now: Timestamp,
) -> Stored<Url> {
    let (secret, digest) = secret::new("");
    let (generation, expires_at) = (person.generation, after(now, LIFETIME));
    tx.put(&Link {
        digest,
        person: person.id.clone(),
        generation,
        enrols,
        expires_at,
        is_used: false,
    })?;
    let mut url = public_url.clone();
    url.set_path(PATH);
    url.query_pairs_mut()
        .append_pair("link", secret.expose_secret());
    Ok(url)
}

/// Keeps `person`, and gives a link that lets them in with no password.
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
    if link.is_used { Err(spent()) } else { Ok(link) }
}

async fn find(context: &IdentityContext, secret: &str) -> Result<(Link, Person), Reason> {
    let digest = digest([secret]);
    context
        .ledger
        .transact(move |_, tx, now| follow(tx, &digest, now))
        .await?
}

fn spent() -> Reason {
    Code::NotFound
        .because("This link was used, or has expired. Ask an administrator for a new one.")
}

fn follow(tx: &mut dyn Tx, digest: &str, now: Timestamp) -> CommandResult<(Link, Person)> {
    let Some(link) = tx.get::<Link>(digest, now)? else {
        return Ok(Err(spent()));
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
    Ok(Err(spent()))
}

/// Uses up a link, and gives the token of a new sign-in.
pub async fn enter(
    context: &IdentityContext,
    secret: &str,
    password: SecretString,
) -> Result<SecretString, Reason> {
    let (link, _) = find(context, secret).await?;
    if !link.is_used
        && let Some(token) = enter_first(context, link, password.clone()).await?
    {
        return Ok(token);
    }
    // A double tap sends the form twice, and the browser shows only the second answer. With the password
    // that the first one set, the second is no more than a sign-in.
    let (link, person) = find(context, secret).await?;
    let is_same_form = match person.password {
        Some(hash) => person.authenticator.is_none() && hash.matches(password).await,
        None => !link.enrols,
    };
    if !is_same_form {
        return Err(spent());
    }
    let entered = context
        .ledger
        .transact(move |_, tx, now| match follow(tx, &link.digest, now)? {
            Ok((_, person)) => {
                sign_in::start(tx, &person, "link", sign_in::Times::at(now), None, now).map(Ok)
            }
            Err(reason) => Ok(Err(reason)),
        });
    entered.await?
}

/// `None` if the link was used while the password was being hashed.
async fn enter_first(
    context: &IdentityContext,
    link: Link,
    password: SecretString,
) -> Result<Option<SecretString>, Reason> {
    if link.enrols
        && !(MIN_PASSWORD_CHARS..=256).contains(&password.expose_secret().chars().count())
    {
        return Err(Code::InvalidRequest.because(format!(
            "A password is {MIN_PASSWORD_CHARS} to 256 characters."
        )));
    }
    let password = if link.enrols {
        Some(Hash::of(password).await?)
    } else {
        None
    };
    let entered = context.ledger.transact(move |_, tx, now| {
        let Ok((link @ Link { is_used: false, .. }, person)) = follow(tx, &link.digest, now)?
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
        sign_in::start(tx, &person, "link", sign_in::Times::at(now), None, now).map(Some)
    });
    Ok(entered.await?)
}
