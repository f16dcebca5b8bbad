//! What a client was allowed. Each of its tokens names the grant, and works only while that stands.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use oauth2::{PkceCodeChallenge, PkceCodeVerifier};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use super::clients::{Asker, Client, ClientLookup};
use crate::base::clock::after;
use crate::base::digest::digest;
use crate::base::secret;
use crate::identity::people::Person;
use crate::identity::people::sign_in::{SignedIn, Times};
use crate::ledger::documents::{self, Document};
use crate::ledger::{Stored, Tx};
use crate::model::audit::{Event, Kind};
use crate::model::caller::Identity;

const CODE_LIFETIME: Duration = Duration::from_secs(60);
/// A grant that is not refreshed for this long ends.
const IDLE_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
const SPENT_REMEMBERED: usize = 64;
/// Clients refresh once for each 401, without a lock, so a refresh token may come again for this long.
const REUSE_GRACE: Duration = Duration::from_secs(60);
const MAX_ALSO_VALID: usize = 128;

#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    pub id: Uuid,
    /// The subject of its tokens: the person who gave it, or a client that is an agent of its own.
    pub agent: Identity,
    pub on_behalf_of: Option<Identity>,
    /// Whoever added a client that is an agent of its own.
    #[serde(default)]
    pub actor: Option<Identity>,
    pub client_id: String,
    pub client_name: String,
    pub scopes: BTreeSet<String>,
    pub created_at: Timestamp,
    /// Those of the sign-in that gave it.
    pub times: Option<Times>,
    person_generation: Option<Uuid>,
    client_generation: Option<Uuid>,
    expires_at: Option<Timestamp>,
    /// The digest of its code, or of its newest refresh token.
    current: String,
    /// Set while that is a code.
    exchange: Option<Exchange>,
    spent: Vec<String>,
    /// Refresh tokens that work beside `current`, newest first: those within their grace, and those
    /// that went to another window of the client.
    #[serde(default)]
    also_valid: Vec<RefreshToken>,
}

#[derive(Clone, Serialize, Deserialize)]
struct RefreshToken {
    digest: String,
    valid_until: Timestamp,
}

/// What must come with a code.
#[derive(Clone, Serialize, Deserialize)]
pub struct Exchange {
    pub challenge: String,
    pub redirect_uri: Option<String>,
}

pub enum Presented {
    Code {
        verifier: String,
        redirect_uri: Option<String>,
    },
    RefreshToken,
}

impl Document for Grant {
    const KIND: &str = documents::GRANT;

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn expires_at(&self) -> Option<Timestamp> {
        self.expires_at
    }
}

impl Grant {
    fn new(
        agent: &Identity,
        client_id: &str,
        client_name: &str,
        scopes: BTreeSet<String>,
        now: Timestamp,
    ) -> Self {
        Self {
            id: Uuid::now_v7(),
            agent: agent.clone(),
            on_behalf_of: None,
            actor: None,
            client_id: client_id.to_owned(),
            client_name: client_name.to_owned(),
            scopes,
            created_at: now,
            times: None,
            person_generation: None,
            client_generation: None,
            expires_at: None,
            current: String::new(),
            exchange: None,
            spent: Vec::new(),
            also_valid: Vec::new(),
        }
    }

    pub fn by_person(
        by: &SignedIn,
        client_id: &str,
        client: &Asker,
        scopes: BTreeSet<String>,
        now: Timestamp,
    ) -> Self {
        Self {
            times: Some(by.times),
            person_generation: Some(by.person.generation),
            client_generation: if let ClientLookup::Added(added) = &client.standing {
                Some(added.generation)
            } else {
                None
            },
            ..Self::new(&by.person.id, client_id, &client.name, scopes, now)
        }
    }

    /// The one grant of a client that is an agent of its own, made anew if it was revoked.
    pub fn of_client(tx: &mut dyn Tx, known: &Client, now: Timestamp) -> Stored<Option<Self>> {
        let client = tx
            .get::<Client>(known.id.as_str(), now)?
            .filter(|it| it.generation == known.generation);
        let Some(client) = client else {
            return Ok(None);
        };
        if let Some(grant) = client
            .own_grant
            .map(|id| Self::standing(tx, id, now))
            .transpose()?
            .flatten()
        {
            return Ok(Some(grant));
        }
        let grant = Self::new(
            &client.id,
            client.id.as_str(),
            client.id.as_str(),
            client.scopes.clone(),
            now,
        );
        let grant = Self {
            on_behalf_of: client.owner.clone(),
            actor: client.added_by.clone(),
            client_generation: Some(client.generation),
            ..grant
        };
        tx.put(&grant)?;
        tx.put(&Client {
            own_grant: Some(grant.id),
            ..client
        })?;
        grant
            .audit(tx, Kind::Granted, &grant.agent, None, now)
            .map(|()| Some(grant))
    }

    /// The grant, unless it, its person or its client has ended.
    pub fn standing(tx: &mut dyn Tx, id: Uuid, now: Timestamp) -> Stored<Option<Self>> {
        let Some(grant) = tx.get::<Self>(&id.to_string(), now)? else {
            return Ok(None);
        };
        let person = grant
            .person_generation
            .map(|it| Person::as_of(tx, &grant.agent, it, now))
            .transpose()?;
        let client = grant
            .client_generation
            .map(|_| tx.get::<Client>(&grant.client_id, now))
            .transpose()?;
        let has_client =
            client.is_none_or(|client| client.map(|it| it.generation) == grant.client_generation);
        Ok((has_client && person.is_none_or(|person| person.is_some())).then_some(grant))
    }

    /// Those that stand and have been taken up, oldest first.
    pub fn all_standing(tx: &mut dyn Tx, now: Timestamp) -> Stored<Vec<Self>> {
        let taken_up = tx
            .all::<Self>(now)?
            .into_iter()
            .filter(|grant| grant.exchange.is_none());
        taken_up
            .filter_map(|grant| Self::standing(tx, grant.id, now).transpose())
            .collect()
    }

    /// Keeps a new grant, and gives its authorization code.
    pub fn offer(
        mut self,
        tx: &mut dyn Tx,
        exchange: Exchange,
        now: Timestamp,
    ) -> Stored<SecretString> {
        self.exchange = Some(exchange);
        self.audit(tx, Kind::Granted, &self.agent, None, now)?;
        self.renew(tx, after(now, CODE_LIFETIME))
    }

    /// The grant that a code or a refresh token was made for, whether or not it is spent.
    pub fn behind(tx: &mut dyn Tx, token: &str, now: Timestamp) -> Stored<Option<Self>> {
        let Some(id) = token.split_once('.').and_then(|(id, _)| id.parse().ok()) else {
            return Ok(None);
        };
        let digest = digest([token]);
        Ok(Self::standing(tx, id, now)?
            .filter(|grant| grant.spent.contains(&digest) || grant.is_valid(&digest, now)))
    }

    fn is_valid(&self, digest: &str, now: Timestamp) -> bool {
        self.current == digest
            || self
                .also_valid
                .iter()
                .any(|token| token.digest == digest && now < token.valid_until)
    }

    /// Spends a code or a refresh token, and gives the next refresh token. One that comes from the
    /// wrong hands, or again after its grace, was stolen, so its grant ends. A code has no grace.
    pub fn redeem(
        mut self,
        tx: &mut dyn Tx,
        token: &str,
        presented: Presented,
        now: Timestamp,
    ) -> Stored<Option<(Self, SecretString)>> {
        let (digest, is_code) = (digest([token]), self.exchange.is_some());
        let fits = match (self.exchange.take(), presented) {
            (None, Presented::RefreshToken) => true,
            (
                Some(exchange),
                Presented::Code {
                    verifier,
                    redirect_uri,
                },
            ) => {
                let challenge = || {
                    PkceCodeChallenge::from_code_verifier_sha256(&PkceCodeVerifier::new(
                        verifier.clone(),
                    ))
                };
                (43..=128).contains(&verifier.len())
                    && challenge().as_str() == exchange.challenge
                    && redirect_uri
                        .zip(exchange.redirect_uri)
                        .is_none_or(|(now, then)| now == then)
            }
            _ => false,
        };
        if !fits || !self.is_valid(&digest, now) {
            return self.revoke(tx, &self.agent, "misused", now).map(|()| None);
        }
        if !is_code {
            let valid_until = self.expires_at.unwrap_or(now);
            self.also_valid.insert(
                0,
                RefreshToken {
                    digest: self.current.clone(),
                    valid_until,
                },
            );
            for token in self
                .also_valid
                .iter_mut()
                .filter(|token| token.digest == digest)
            {
                token.valid_until = token.valid_until.min(after(now, REUSE_GRACE));
            }
            self.also_valid.retain(|token| now < token.valid_until);
            self.also_valid.truncate(MAX_ALSO_VALID);
        }
        if !self.spent.contains(&digest) {
            self.spent.insert(0, digest);
            self.spent.truncate(SPENT_REMEMBERED);
        }
        let next = self.renew(tx, after(now, IDLE_LIFETIME))?;
        Ok(Some((self, next)))
    }

    pub fn revoke(
        &self,
        tx: &mut dyn Tx,
        by: &Identity,
        cause: &str,
        now: Timestamp,
    ) -> Stored<()> {
        tx.delete(self)?;
        self.audit(tx, Kind::Revoked, by, Some(cause), now)
    }

    fn renew(&mut self, tx: &mut dyn Tx, expires_at: Timestamp) -> Stored<SecretString> {
        let (token, digest) = secret::new(&format!("{}.", self.id.simple()));
        (self.current, self.expires_at) = (digest, Some(expires_at));
        tx.put(self).map(|()| token)
    }

    fn audit(
        &self,
        tx: &mut dyn Tx,
        kind: Kind,
        by: &Identity,
        cause: Option<&str>,
        now: Timestamp,
    ) -> Stored<()> {
        let Self {
            id,
            agent,
            client_id,
            scopes,
            ..
        } = self;
        let detail = json!({ "grant": id, "agent": agent, "client": client_id, "scopes": scopes, "cause": cause });
        tx.audit(&Event::new(kind, now).by(by).with(detail))
    }
}
