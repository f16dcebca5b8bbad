//! The authorization endpoint's logic: validates a request, and builds the redirect that carries
//! the person's decision.

use std::collections::BTreeSet;

use secrecy::ExposeSecret;
use serde::Deserialize;
use url::Url;

use super::clients::{self, COMMAND_LINE, ClientKind, RequestingClient};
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

/// An authorization request whose redirect URI has been checked against its client.
pub struct Authorization {
    request: AuthorizationRequest,
    pub client: RequestingClient,
    pub redirect: Url,
}

impl AuthorizationRequest {
    pub fn parse(context: &IdentityContext, query: &str) -> Result<Self, OAuthError> {
        let request: Self = serde_urlencoded::from_str(query)
            .map_err(|error| OAuthError::new("invalid_request", error))?;
        if request.response_type != "code" {
            return Err(OAuthError::new(
                "unsupported_response_type",
                "The only response_type is code.",
            ));
        }
        if request.code_challenge_method != "S256"
            || request.code_challenge.len() != CHALLENGE_CHARS
        {
            return Err(OAuthError::new(
                "invalid_request",
                "PKCE is required, with S256.",
            ));
        }
        // MCP clients always send `resource`, so this stops one from using the CLI's client id.
        if request.client_id == COMMAND_LINE
            && (request.resource.is_some() || request.scope.is_some())
        {
            return Err(OAuthError::new(
                "unauthorized_client",
                "This client id is only for `lango login`.",
            ));
        }
        check_resource(context, request.resource.as_deref()).map(|()| request)
    }

    /// Whether looking up the client fetches a URL chosen by the requester.
    pub fn needs_a_fetch(&self) -> bool {
        clients::is_published(&self.client_id)
    }

    pub async fn with_client(self, context: &IdentityContext) -> Result<Authorization, OAuthError> {
        let client = clients::find(context, &self.client_id).await?;
        Ok(Authorization {
            redirect: client.redirect_to(self.redirect_uri.as_deref())?,
            client,
            request: self,
        })
    }
}

impl Authorization {
    pub fn is_for_command_line(&self) -> bool {
        matches!(self.client.kind, ClientKind::CommandLine)
    }

    /// The requested scopes that `person` holds and may delegate. People's scopes are never
    /// delegated.
    pub fn grantable_scopes(&self, person: &Person) -> BTreeSet<String> {
        let is_requested = |name: &str| match self
            .request
            .scope
            .as_deref()
            .filter(|list| !list.is_empty())
        {
            Some(list) => list.split(' ').any(|scope| scope == name),
            None => scope::AGENT.contains(&name),
        };
        let is_allowed = |name: &str| match &self.client.kind {
            ClientKind::Added(client) => client.scopes.contains(name),
            kind => !matches!(kind, ClientKind::CommandLine),
        };
        // The embedded issuer does not issue agent tokens for people from an outside issuer.
        let held = person
            .scopes
            .iter()
            .filter(|_| person.id.issuer().is_none());
        held.filter(|name| {
            !scope::PEOPLE.contains(&name.as_str()) && is_requested(name) && is_allowed(name)
        })
        .cloned()
        .collect()
    }

    /// Grants the `selected` scopes that are grantable, and returns the redirect URL.
    pub async fn allow(
        &self,
        context: &IdentityContext,
        signed_in: &SignedIn,
        selected: &str,
    ) -> Result<Url, OAuthError> {
        let mut scopes = self.grantable_scopes(&signed_in.person);
        scopes.retain(|name| selected.split(' ').any(|scope| scope == name));
        if scopes.is_empty() && !self.is_for_command_line() {
            return Ok(self.deny(context));
        }
        let AuthorizationRequest {
            client_id,
            redirect_uri,
            code_challenge,
            ..
        } = &self.request;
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
            .transact(move |_, tx, now| grant.issue_code(tx, exchange, now))
            .await?;
        Ok(self.redirect_with(context, "code", code.expose_secret()))
    }

    pub fn deny(&self, context: &IdentityContext) -> Url {
        self.redirect_with(context, "error", "access_denied")
    }

    fn redirect_with(&self, context: &IdentityContext, name: &str, value: &str) -> Url {
        let mut url = self.redirect.clone();
        let state = self.request.state.iter().map(|state| ("state", state));
        url.query_pairs_mut()
            .append_pair(name, value)
            .extend_pairs(state)
            .append_pair("iss", &context.link(""));
        url
    }
}
