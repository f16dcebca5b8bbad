//! Who may ask for a token: clients that an administrator added, and those that describe themselves.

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

/// `lango login`. It gets a person's sign-in, and never an agent's token. No added client's name has a colon.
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
    /// The most that it can be given.
    pub scopes: BTreeSet<String>,
    /// With any, people connect it. With none, it is an agent of its own.
    pub redirect_uris: Vec<String>,
    pub secret_digest: Option<String>,
    /// The person for whom it acts as an agent of its own.
    pub owner: Option<Identity>,
    /// The person who was shown its secret, if it is an agent of its own. They can act as it, whoever owns it.
    #[serde(default)]
    pub added_by: Option<Identity>,
    /// Grants name this, so that they end with the client even if its name is used again.
    pub generation: Uuid,
    /// The grant of the tokens that it has fetched with its secret.
    pub own_grant: Option<Uuid>,
}

impl Document for Client {
    const KIND: &str = "client";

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

/// What a client says of itself. Nobody has checked the name.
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

    pub fn to_id(&self) -> String {
        format!(
            "{SELF_REGISTERED}{}",
            BASE64_URL_SAFE_NO_PAD
                .encode(json!([self.client_name, self.redirect_uris]).to_string())
        )
    }
}

pub fn redirect(uri: &str) -> Result<Url, OAuthError> {
    let is_allowed = |url: &Url| {
        let is_plain =
            url.fragment().is_none() && url.username().is_empty() && url.password().is_none();
        // Cookies ignore ports, so a listener beside a local gateway would be sent the console's.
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

/// A client at the consent page.
pub struct Asker {
    pub name: String,
    pub redirect_uris: Vec<String>,
    pub standing: ClientLookup,
}

pub enum ClientLookup {
    CommandLine,
    Added(Box<Client>),
    /// Its description is published at this host.
    Published(String),
    SelfRegistered,
}

/// Whether the id is the address of a Client ID Metadata Document.
pub fn is_published(id: &str) -> bool {
    id.starts_with("https://") || id.starts_with("http://")
}

pub async fn added(context: &IdentityContext, id: &str) -> Result<Option<Client>, OAuthError> {
    let Some(id) = parse_name(id).ok().filter(|name| name.as_str() == id) else {
        return Ok(None);
    };
    Ok(context
        .ledger
        .transact(move |_, tx, now| tx.get::<Client>(id.as_str(), now))
        .await?)
}

pub async fn find(context: &IdentityContext, id: &str) -> Result<Asker, OAuthError> {
    let unknown = || OAuthError::new("invalid_client", "This client is not known here.");
    if id == COMMAND_LINE {
        let redirect_uris = vec![format!("http://127.0.0.1{COMMAND_LINE_PATH}")];
        return Ok(Asker {
            name: "lango login".to_owned(),
            redirect_uris,
            standing: ClientLookup::CommandLine,
        });
    }
    context.verifier.embedded().ok_or_else(unknown)?;
    let (described, standing) = if let Some(encoded) = id.strip_prefix(SELF_REGISTERED) {
        let decoded = BASE64_URL_SAFE_NO_PAD
            .decode(encoded)
            .ok()
            .and_then(|it| serde_json::from_slice(&it).ok());
        (decoded.ok_or_else(unknown)?, ClientLookup::SelfRegistered)
    } else if is_published(id) {
        let fetched = metadata_document::fetch(id, is_loopback(&context.public_url)).await;
        let unusable = |cause| {
            OAuthError::new(
                "invalid_client",
                format!("Its metadata document cannot be used: {cause}."),
            )
        };
        fetched
            .map(|(described, host)| (described, ClientLookup::Published(host)))
            .map_err(unusable)?
    } else {
        let client = added(context, id).await?.ok_or_else(unknown)?;
        let (name, redirect_uris) = (client.id.to_string(), client.redirect_uris.clone());
        return Ok(Asker {
            name,
            redirect_uris,
            standing: ClientLookup::Added(Box::new(client)),
        });
    };
    let Description {
        client_name,
        redirect_uris,
    } = Description::checked(described)?;
    let name = client_name
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| "An unnamed client".to_owned());
    Ok(Asker {
        name,
        redirect_uris,
        standing,
    })
}

impl Asker {
    /// Exactly as registered, except that an application on loopback may take any port (RFC 8252).
    pub fn redirect_to(&self, asked: Option<&str>) -> Result<Url, OAuthError> {
        let without_port = |uri: &str| {
            let mut url = Url::parse(uri).ok().filter(|url| url.scheme() == "http")?;
            url.set_port(None).ok().map(|()| url)
        };
        let is_listed = |asked: &&str| {
            self.redirect_uris.iter().any(|it| {
                it == asked || without_port(it).is_some_and(|it| Some(it) == without_port(asked))
            })
        };
        let chosen = match (asked, &self.redirect_uris[..]) {
            (None, [only]) => Some(only.as_str()),
            _ => asked.filter(is_listed),
        };
        redirect(chosen.ok_or_else(|| {
            OAuthError::new(
                "invalid_request",
                "The redirect_uri is not one of this client's.",
            )
        })?)
    }
}
