//! An authorization request: what a client asks a person for, and the answer that goes back.

use std::collections::BTreeSet;

use secrecy::ExposeSecret;
use serde::Deserialize;
use url::Url;

use super::clients::{self, Asker, COMMAND_LINE, ClientLookup};
use super::grants::{Exchange, Grant};
use super::{OAuthError, check_resource};
use crate::identity::IdentityContext;
use crate::identity::people::Person;
use crate::identity::people::sign_in::SignedIn;
use crate::model::scope;

/// The length of a SHA-256 digest in base64url.
const CHALLENGE_CHARS: usize = 43;

#[derive(Deserialize)]
pub struct AuthorizationRequest {
    response_type: String,
    client_id: String,
    redirect_uri: Option<String>,
    code_challenge: String,
    code_challenge_method: String,
    scope: Option<String>,
    state: Option<String>,
    resource: Option<String>,
}

/// A request whose client and redirect URI belong together.
pub struct Authorization {
    asked: AuthorizationRequest,
    pub client: Asker,
    pub redirect: Url,
}

impl AuthorizationRequest {
    pub fn parse(context: &IdentityContext, query: &str) -> Result<Self, OAuthError> {
        let asked: Self = serde_urlencoded::from_str(query)
            .map_err(|error| OAuthError::new("invalid_request", error))?;
        if asked.response_type != "code" {
            return Err(OAuthError::new(
                "unsupported_response_type",
                "The only response_type is code.",
            ));
        }
        if asked.code_challenge_method != "S256" || asked.code_challenge.len() != CHALLENGE_CHARS {
            return Err(OAuthError::new(
                "invalid_request",
                "PKCE is required, with S256.",
            ));
        }
        // Every MCP client names the resource, so none can pass for the command line.
        if asked.client_id == COMMAND_LINE && (asked.resource.is_some() || asked.scope.is_some()) {
            return Err(OAuthError::new(
                "unauthorized_client",
                "This client id is only for `lango login`.",
            ));
        }
        check_resource(context, asked.resource.as_deref()).map(|()| asked)
    }

    /// Whether checking the client makes the gateway fetch from an address that the request chose.
    pub fn needs_a_fetch(&self) -> bool {
        clients::is_published(&self.client_id)
    }

    pub async fn with_client(self, context: &IdentityContext) -> Result<Authorization, OAuthError> {
        let client = clients::find(context, &self.client_id).await?;
        Ok(Authorization {
            redirect: client.redirect_to(self.redirect_uri.as_deref())?,
            client,
            asked: self,
        })
    }
}

impl Authorization {
    pub fn is_for_command_line(&self) -> bool {
        matches!(self.client.standing, ClientLookup::CommandLine)
    }

    /// The scopes asked for that `person` can give. A person's own are never among them.
    pub fn on_offer(&self, person: &Person) -> BTreeSet<String> {
        let is_asked =
            |name: &str| match self.asked.scope.as_deref().filter(|list| !list.is_empty()) {
                Some(list) => list.split(' ').any(|asked| asked == name),
                None => scope::AGENT.contains(&name),
            };
        let is_allowed = |name: &str| match &self.client.standing {
            ClientLookup::Added(client) => client.scopes.contains(name),
            standing => !matches!(standing, ClientLookup::CommandLine),
        };
        // The embedded issuer cannot speak for another issuer's people.
        let held = person
            .scopes
            .iter()
            .filter(|_| person.id.issuer().is_none());
        held.filter(|it| !scope::PEOPLE.contains(&it.as_str()) && is_asked(it) && is_allowed(it))
            .cloned()
            .collect()
    }

    /// Grants those of the scopes in `ticked` that are on offer, and gives the address to send the browser to.
    pub async fn allow(
        &self,
        context: &IdentityContext,
        signed_in: &SignedIn,
        ticked: &str,
    ) -> Result<Url, OAuthError> {
        let mut scopes = self.on_offer(&signed_in.person);
        scopes.retain(|name| ticked.split(' ').any(|scope| scope == name));
        if scopes.is_empty() && !self.is_for_command_line() {
            return Ok(self.deny(context));
        }
        let AuthorizationRequest {
            client_id,
            redirect_uri,
            code_challenge,
            ..
        } = &self.asked;
        let exchange = Exchange {
            challenge: code_challenge.clone(),
            redirect_uri: redirect_uri.clone(),
        };
        let grant = Grant::by_person(
            signed_in,
            client_id,
            &self.client,
            scopes,
            context.ledger.clock.now(),
        );
        let code = context
            .ledger
            .transact(move |_, tx, now| grant.offer(tx, exchange, now))
            .await?;
        Ok(self.answer(context, "code", code.expose_secret()))
    }

    pub fn deny(&self, context: &IdentityContext) -> Url {
        self.answer(context, "error", "access_denied")
    }

    fn answer(&self, context: &IdentityContext, name: &str, value: &str) -> Url {
        let mut url = self.redirect.clone();
        let state = self.asked.state.iter().map(|state| ("state", state));
        url.query_pairs_mut()
            .append_pair(name, value)
            .extend_pairs(state)
            .append_pair("iss", &context.link(""));
        url
    }
}
