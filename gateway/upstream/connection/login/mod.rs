//! A person's OAuth login to a hosted upstream, which all nodes share through the store.
//!
//! `discovery` finds the issuer and registers Lango there, `authorization` runs the code flow, and
//! `renewal` keeps the access token fresh.

mod authorization;
mod discovery;
mod renewal;
mod tokens;

use std::sync::Arc;

use jiff::Timestamp;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;
use uuid::Uuid;

pub use authorization::{PendingLogin, Redirect};
pub(super) use renewal::Login;
pub use tokens::Tokens;

use super::credentials::{Credentials, Source};
use super::{Status, Upstream};
use crate::ledger::documents::{Document, UPSTREAM_LOGIN};
use crate::ledger::{Call, Ledger, Stored, Tx};
use crate::model::audit::{Event, Kind};
use crate::model::caller::Identity;
use crate::store::Store;
use crate::store::encryption::StoreKey;

/// What the configuration says of a login. Whatever it leaves out is discovered.
#[derive(Clone, Debug, Default)]
pub struct LoginSettings {
    pub issuer: Option<Url>,
    pub client_id: Option<String>,
    pub client_secret: Option<SecretString>,
    pub scope: Option<String>,
    pub resource: Option<String>,
    /// A digest of the upstream's URL and of these settings. A login that was made under another is
    /// not used, so that a token never goes to a server that it was not issued for.
    pub binding: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredLogin {
    upstream: String,
    binding: String,
    /// New with each login.
    login_id: Uuid,
    /// Counts the renewals of this login.
    version: u64,
    /// Until this time, the refresh token is one node's to use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    leased_until: Option<Timestamp>,
    /// [`Tokens`], encrypted under the store's key.
    tokens: String,
}

impl Document for StoredLogin {
    const KIND: &str = UPSTREAM_LOGIN;

    fn id(&self) -> String {
        self.upstream.clone()
    }
}

impl StoredLogin {
    pub fn new(upstream: &str, settings: &LoginSettings, tokens: &Tokens, key: &StoreKey) -> Self {
        Self {
            upstream: upstream.to_owned(),
            binding: settings.binding.clone(),
            login_id: Uuid::new_v4(),
            version: 0,
            leased_until: None,
            tokens: key.encrypt_json(tokens),
        }
    }
}

/// Stores a login, or with `None` ends one. Lango cannot tell which of the provider's accounts was
/// chosen, so approvals that were given under the old login do not carry over.
pub fn replace(
    ledger: &Ledger,
    tx: &mut dyn Tx,
    upstream: &str,
    login: Option<&StoredLogin>,
    by: &Identity,
    now: Timestamp,
) -> Stored<()> {
    match login {
        Some(login) => tx.put(login)?,
        None => tx.delete_document(UPSTREAM_LOGIN, upstream)?,
    }
    let is_for_upstream = |call: &Call| call.intent.upstream == upstream;
    ledger.withdraw_votes(tx, |_, call, _| Ok(is_for_upstream(call)), now)?;
    let change = json!({ "upstream": upstream, "logged_in": login.is_some() });
    tx.audit(&Event::new(Kind::UpstreamChanged, now).by(by).with(change))
}

impl Upstream {
    /// Lets an upstream that takes a login use the one in `store`.
    pub fn with_login_from(mut self, store: &Store, key: &Arc<StoreKey>) -> Self {
        if let Some((_, settings)) = self.settings.login() {
            let login = Login::new(&self, settings.clone(), store.clone(), key.clone());
            self.credentials = Some(Credentials::new(Source::Login(Arc::new(login))));
        }
        self
    }

    pub(super) fn login(&self) -> Option<&Arc<Login>> {
        self.credentials.as_ref()?.login()
    }

    /// Takes this upstream's login from all that are stored. A session may belong to the account
    /// that opened it, so another login means another connection.
    pub fn adopt_login(&self, stored: &[StoredLogin]) {
        let own = stored
            .iter()
            .find(|login| login.upstream == self.settings.name);
        if self.login().is_some_and(|login| login.adopt(own)) {
            if let Status::Up(session) = &*self.status.borrow() {
                session.broken.cancel();
            }
            self.end_backoff();
        }
    }
}
