//! OAuth clients: added by an administrator, self-registered (RFC 7591), or described by a Client
//! ID Metadata Document.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;
use uuid::Uuid;

use super::{OAuthError, metadata_document};
use crate::base::outbound::{is_loopback, is_trustworthy};
use crate::base::text::quoted;
use crate::identity::IdentityContext;
use crate::identity::people::roster::parse_name;
use crate::ledger::documents::Document;
use crate::ledger::{CommandResult, Tx};
use crate::model::audit::{Event, Kind};
use crate::model::caller::Identity;
use crate::model::proof::Proven;
use crate::model::reason::Code;

/// The client id of `lango login`, which gets a person's session and never an agent's token. The
/// colon keeps it distinct from the name of any added client.
pub const COMMAND_LINE: &str = "lango:login";
pub const COMMAND_LINE_PATH: &str = "/lango-login";
const SELF_REGISTERED: &str = "self:";
const MAX_NAME_CHARS: usize = 60;
const MAX_REDIRECT_BYTES: usize = 1024;
/// Schemes that a browser acts on itself, instead of handing them to an application.
const BROWSER_SCHEMES: [&str; 9] = [
    "http",
    "javascript",
    "data",
    "file",
    "blob",
    "about",
    "vbscript",
    "ws",
    "ftp",
];

/// A client that an administrator added.
#[derive(Clone, Serialize, Deserialize)]
pub struct Client {
    pub id: Identity,
    /// The upper bound on the scopes of this client's grants.
    pub scopes: BTreeSet<String>,
    /// Empty for a machine client, which uses client credentials and is itself the agent.
    pub redirect_uris: Vec<String>,
    pub secret_digest: Option<String>,
    /// The person on whose behalf a machine client acts.
    pub owner: Option<Identity>,
    /// The person who saw a machine client's secret. They can act as the client, so they count as a
    /// requester of its calls.
    #[serde(default)]
    pub added_by: Option<Identity>,
    /// Recorded in each grant, so that a new client with a reused name inherits no grants.
    pub generation: Uuid,
    /// The grant shared by all of a machine client's tokens.
    pub own_grant: Option<Uuid>,
}

impl Document for Client {
    const KIND: &str = crate::ledger::documents::CLIENT;

    fn id(&self) -> String {
        self.id.to_string()
    }
}

pub fn add(tx: &mut dyn Tx, client: Client, by: &Proven, now: Timestamp) -> CommandResult<Client> {
    if tx.get::<Client>(client.id.as_str(), now)?.is_some() {
        return Ok(Err(
            Code::WrongState.because(format!("There is already a client {}.", client.id))
        ));
    }
    tx.put(&client)?;
    let Client {
        id, scopes, owner, ..
    } = &client;
    let detail = json!({ "change": "client_added", "client": id, "scopes": scopes, "owner": owner, "proof": by.proof });
    tx.audit(
        &Event::new(Kind::AccountChanged, now)
            .by(&by.person)
            .with(detail),
    )?;
    Ok(Ok(client))
}

pub fn remove(tx: &mut dyn Tx, id: &str, by: &Identity, now: Timestamp) -> CommandResult<Client> {
    let Some(client) = tx.get::<Client>(id, now)? else {
        return Ok(Err(
            Code::NotFound.because(format!("There is no client {}.", quoted(id)))
        ));
    };
    tx.delete(&client)?;
    tx.audit(
        &Event::new(Kind::AccountChanged, now)
            .by(by)
            .with(json!({ "change": "client_removed", "client": id })),
    )?;
    Ok(Ok(client))
}

/// Client metadata (RFC 7591). The client supplies it, so the name is unverified.
#[derive(Serialize, Deserialize)]
pub struct Description {
    #[serde(default)]
    pub client_name: Option<String>,
    pub redirect_uris: Vec<String>,
}

impl Description {
    pub fn checked(mut self) -> Result<Self, OAuthError> {
        if self.redirect_uris.is_empty() || self.redirect_uris.concat().len() > MAX_REDIRECT_BYTES {
            let limit = format!(
                "Give at least one redirect URI, and {MAX_REDIRECT_BYTES} bytes of them at most."
            );
            return Err(OAuthError::new("invalid_redirect_uri", limit));
        }
        self.redirect_uris
            .iter()
            .try_for_each(|uri| redirect(uri).map(drop))?;
        let name = self.client_name.unwrap_or_default();
        self.client_name = Some(name.trim().chars().take(MAX_NAME_CHARS).collect());
        Ok(self)
    }

    /// Encodes the metadata as the client id, so that open registration stores nothing.
    pub fn to_id(&self) -> String {
        format!(
            "{SELF_REGISTERED}{}",
            BASE64_URL_SAFE_NO_PAD
                .encode(json!([self.client_name, self.redirect_uris]).to_string())
        )
    }
}

/// Parses a redirect URI, and refuses one that could leak the authorization code or a cookie.
pub fn redirect(uri: &str) -> Result<Url, OAuthError> {
    let is_allowed = |url: &Url| {
        let is_plain =
            url.fragment().is_none() && url.username().is_empty() && url.password().is_none();
        // Cookies ignore ports, so any loopback listener under `/console` would receive the session
        // cookie of a local gateway.
        let gets_cookie = is_loopback(url) && url.path().starts_with("/console");
        is_plain
            && !gets_cookie
            && (is_trustworthy(url) || !BROWSER_SCHEMES.contains(&url.scheme()))
    };
    Url::parse(uri).ok().filter(is_allowed).ok_or_else(|| {
        let rule = "is not https, http on loopback or an application's own scheme, or it has a fragment or a user";
        OAuthError::new("invalid_redirect_uri", format!("{} {rule}.", quoted(uri)))
    })
}

/// The client named by an authorization request, as the consent page shows it.
pub struct RequestingClient {
    pub name: String,
    pub redirect_uris: Vec<String>,
    pub kind: ClientKind,
}

pub enum ClientKind {
    CommandLine,
    Added(Box<Client>),
    /// Described by a metadata document at this host.
    Published(String),
    SelfRegistered,
}

/// Whether the id is the address of a Client ID Metadata Document.
pub fn is_published(id: &str) -> bool {
    id.starts_with("https://") || id.starts_with("http://")
}

pub async fn find_added(context: &IdentityContext, id: &str) -> Result<Option<Client>, OAuthError> {
    let Some(id) = parse_name(id).ok().filter(|name| name.as_str() == id) else {
        return Ok(None);
    };
    Ok(context
        .ledger
        .transact(move |_, tx, now| tx.get::<Client>(id.as_str(), now))
        .await?)
}

pub async fn find(context: &IdentityContext, id: &str) -> Result<RequestingClient, OAuthError> {
    let unknown = || OAuthError::new("invalid_client", "This client is not known here.");
    if id == COMMAND_LINE {
        let redirect_uris = vec![format!("http://127.0.0.1{COMMAND_LINE_PATH}")];
        return Ok(RequestingClient {
            name: "lango login".to_owned(),
            redirect_uris,
            kind: ClientKind::CommandLine,
        });
    }
    context.verifier.embedded().ok_or_else(unknown)?;
    let (description, kind) = if let Some(encoded) = id.strip_prefix(SELF_REGISTERED) {
        let decoded = BASE64_URL_SAFE_NO_PAD
            .decode(encoded)
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok());
        (decoded.ok_or_else(unknown)?, ClientKind::SelfRegistered)
    } else if is_published(id) {
        let fetched =
            metadata_document::fetch(id, is_loopback(&context.public_url), &context.proxy).await;
        let unusable = |cause| {
            OAuthError::new(
                "invalid_client",
                format!("The client's metadata document cannot be used: {cause}."),
            )
        };
        fetched
            .map(|(description, host)| (description, ClientKind::Published(host)))
            .map_err(unusable)?
    } else {
        let client = find_added(context, id).await?.ok_or_else(unknown)?;
        let (name, redirect_uris) = (client.id.to_string(), client.redirect_uris.clone());
        return Ok(RequestingClient {
            name,
            redirect_uris,
            kind: ClientKind::Added(Box::new(client)),
        });
    };
    let Description {
        client_name,
        redirect_uris,
    } = Description::checked(description)?;
    let name = client_name
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| "An unnamed client".to_owned());
    Ok(RequestingClient {
        name,
        redirect_uris,
        kind,
    })
}

impl RequestingClient {
    /// Selects the redirect URI. It must match a registered one exactly, except that a loopback URI
    /// may use any port (RFC 8252).
    pub fn redirect_to(&self, requested: Option<&str>) -> Result<Url, OAuthError> {
        let without_port = |uri: &str| {
            let mut url = Url::parse(uri).ok().filter(|url| url.scheme() == "http")?;
            url.set_port(None).ok().map(|()| url)
        };
        let is_listed = |requested: &&str| {
            self.redirect_uris.iter().any(|listed| {
                listed == requested
                    || without_port(listed).is_some_and(|url| Some(url) == without_port(requested))
            })
        };
        let chosen = match (requested, &self.redirect_uris[..]) {
            (None, [only]) => Some(only.as_str()),
            _ => requested.filter(is_listed),
        };
        redirect(chosen.ok_or_else(|| {
            OAuthError::new(
                "invalid_request",
                "The redirect_uri is not one of this client's.",
            )
        })?)
    }
}
