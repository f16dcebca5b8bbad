//! OAuth grants, with their authorization codes and refresh token rotation. Every access token
//! names its grant, and is valid only while the grant is active.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use oauth2::{PkceCodeChallenge, PkceCodeVerifier};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use super::clients::{Client, ClientKind, RequestingClient};
use crate::base::clock::after;
use crate::base::digest::digest;
use crate::base::secret;
use crate::identity::people::Person;
use crate::identity::people::sign_in::{SessionTimes, SignedIn};
use crate::ledger::documents::{self, Document};
use crate::ledger::{Stored, Tx};
use crate::model::audit::{Event, Kind};
use crate::model::caller::Identity;
use crate::model::proof::{Proof, ProofMethod};

const CODE_LIFETIME: Duration = Duration::from_secs(60);
/// A grant that is not refreshed for this long ends.
const IDLE_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
const SPENT_REMEMBERED: usize = 64;
/// MCP clients refresh on every 401 without locking, so a used refresh token stays valid this long.
const REUSE_GRACE: Duration = Duration::from_secs(60);
const MAX_ALSO_VALID: usize = 128;

#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    pub id: Uuid,
    /// The subject of the grant's tokens: the person who consented, or the machine client.
    pub agent: Identity,
    pub on_behalf_of: Option<Identity>,
    /// The person who added the machine client.
    #[serde(default)]
    pub actor: Option<Identity>,
    pub client_id: String,
    pub client_name: String,
    pub scopes: BTreeSet<String>,
    pub created_at: Timestamp,
    /// The times of the session in which the person consented.
    pub times: Option<SessionTimes>,
    /// That session's latest proof, if it was a passkey. The command line cannot ask for one, so
    /// `lango login` takes this with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passkey_proof: Option<Proof>,
    person_generation: Option<Uuid>,
    client_generation: Option<Uuid>,
    expires_at: Option<Timestamp>,
    /// The digest of the authorization code, or of the newest refresh token.
    current: String,
    /// Set until the authorization code is redeemed.
    exchange: Option<Exchange>,
    /// Digests of recently redeemed codes and refresh tokens, newest first, for reuse detection.
    spent: Vec<String>,
    /// Refresh tokens that are valid besides `current`, newest first: used ones within
    /// `REUSE_GRACE`, and unused ones issued to a concurrent refresh.
    #[serde(default)]
    also_valid: Vec<RefreshToken>,
}

#[derive(Clone, Serialize, Deserialize)]
struct RefreshToken {
    digest: String,
    valid_until: Timestamp,
}

/// The PKCE challenge and redirect URI that the token request must match.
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
            passkey_proof: None,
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
        client: &RequestingClient,
        scopes: BTreeSet<String>,
        now: Timestamp,
    ) -> Self {
        Self {
            times: Some(by.times),
            passkey_proof: (by.proof).filter(|proof| proof.method == ProofMethod::Passkey),
            person_generation: Some(by.person.generation),
            client_generation: if let ClientKind::Added(added) = &client.kind {
                Some(added.generation)
            } else {
                None
            },
            ..Self::new(&by.person.id, client_id, &client.name, scopes, now)
        }
    }

    /// Returns a machine client's grant, and creates one if there is none active. `None` if the
    /// client has been removed since it authenticated.
    pub fn of_client(tx: &mut dyn Tx, known: &Client, now: Timestamp) -> Stored<Option<Self>> {
        let client = tx
            .get::<Client>(known.id.as_str(), now)?
            .filter(|stored| stored.generation == known.generation);
        let Some(client) = client else {
            return Ok(None);
        };
        if let Some(id) = client.own_grant
            && let Some(grant) = Self::find_active(tx, id, now)?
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

    /// Returns the grant, unless it has expired, its person was reset or removed, or its client was
    /// removed.
    pub fn find_active(tx: &mut dyn Tx, id: Uuid, now: Timestamp) -> Stored<Option<Self>> {
        let Some(grant) = tx.get::<Self>(&id.to_string(), now)? else {
            return Ok(None);
        };
        if let Some(generation) = grant.person_generation
            && Person::as_of(tx, &grant.agent, generation, now)?.is_none()
        {
            return Ok(None);
        }
        if let Some(generation) = grant.client_generation {
            let client = tx.get::<Client>(&grant.client_id, now)?;
            if client.is_none_or(|client| client.generation != generation) {
                return Ok(None);
            }
        }
        Ok(Some(grant))
    }

    /// Active grants whose code has been redeemed, oldest first.
    pub fn all_active(tx: &mut dyn Tx, now: Timestamp) -> Stored<Vec<Self>> {
        let redeemed = tx
            .all::<Self>(now)?
            .into_iter()
            .filter(|grant| grant.exchange.is_none());
        redeemed
            .filter_map(|grant| Self::find_active(tx, grant.id, now).transpose())
            .collect()
    }

    /// Stores a new grant and returns its authorization code.
    pub fn issue_code(
        mut self,
        tx: &mut dyn Tx,
        exchange: Exchange,
        now: Timestamp,
    ) -> Stored<SecretString> {
        self.exchange = Some(exchange);
        self.audit(tx, Kind::Granted, &self.agent, None, now)?;
        self.renew(tx, after(now, CODE_LIFETIME))
    }

    /// Finds the grant of a code or refresh token. Spent tokens match too, so that `redeem` can
    /// detect reuse.
    pub fn find_by_token(tx: &mut dyn Tx, token: &str, now: Timestamp) -> Stored<Option<Self>> {
        let Some(id) = token.split_once('.').and_then(|(id, _)| id.parse().ok()) else {
            return Ok(None);
        };
        let digest = digest([token]);
        Ok(Self::find_active(tx, id, now)?
            .filter(|grant| grant.spent.contains(&digest) || grant.is_valid(&digest, now)))
    }

    fn is_valid(&self, digest: &str, now: Timestamp) -> bool {
        self.current == digest
            || self
                .also_valid
                .iter()
                .any(|token| token.digest == digest && now < token.valid_until)
    }

    /// Redeems a code or refresh token, and returns the next refresh token.
    ///
    /// A failed PKCE check, a reused code, or a refresh token reused after `REUSE_GRACE` indicates
    /// theft: the grant is revoked and the result is `None`.
    ///
    /// Two instances of a client may refresh with the same token at once. Each gets a new token,
    /// and either may be used next. So rotation moves `current` to `also_valid` with its full
    /// lifetime, and shortens only the presented token's lifetime to the grace period.
    pub fn redeem(
        mut self,
        tx: &mut dyn Tx,
        token: &str,
        presented: Presented,
        now: Timestamp,
    ) -> Stored<Option<(Self, SecretString)>> {
        let digest = digest([token]);
        let is_code = self.exchange.is_some();
        let is_exchange_valid = match (self.exchange.take(), presented) {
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
                        .is_none_or(|(presented, authorized)| presented == authorized)
            }
            _ => false,
        };
        if !is_exchange_valid || !self.is_valid(&digest, now) {
            tracing::warn!(grant = %self.id, is_code, "revoking a grant: its code or refresh token was misused");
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
        self.current = digest;
        self.expires_at = Some(expires_at);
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
