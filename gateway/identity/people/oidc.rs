//! Signs people in through an OpenID Connect provider, and maps their groups to scopes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context as _, anyhow, ensure};
use jiff::Timestamp;
use oauth2::basic::{
    BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse,
    BasicTokenType,
};
use oauth2::{
    AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointNotSet, EndpointSet,
    ExtraTokenFields, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope,
    StandardRevocableToken, StandardTokenResponse, TokenUrl,
};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::Url;

use super::groups::{self, TokenKind};
use super::{Person, names, sign_in};
use crate::base::current::Current;
use crate::base::issuer_metadata::auth_type;
use crate::base::outbound;
use crate::base::text::quoted;
use crate::identity::IdentityContext;
use crate::identity::tokens::{claim_at, discover};

pub const RETURN_PATH: &str = "/console/sign-in/return";
/// Sending `max_age` makes the provider include `auth_time`, and reauthenticate an older login.
const MAX_AGE_SECONDS: &str = "60";

pub struct Provider {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Current<Option<SecretString>>,
    pub scopes: Vec<String>,
    /// A claim name or a dotted path, such as `realm_access.roles`.
    pub groups_claim: String,
    pub groups: BTreeMap<String, BTreeSet<String>>,
}

/// The state of a sign-in in progress, kept in a cookie during the redirect to the provider.
#[derive(Serialize, Deserialize)]
pub struct PendingSignIn {
    issuer: String,
    state: String,
    nonce: String,
    verifier: String,
    pub next: String,
}

/// The query parameters of the provider's redirect back to the gateway.
#[derive(Deserialize)]
pub struct CallbackQuery {
    state: Option<String>,
    code: Option<String>,
    iss: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct WithIdToken {
    id_token: String,
}

impl ExtraTokenFields for WithIdToken {}

type Client<Endpoints = EndpointSet> = oauth2::Client<
    BasicErrorResponse,
    StandardTokenResponse<WithIdToken, BasicTokenType>,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
    Endpoints,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    Endpoints,
>;

impl Provider {
    async fn client(&self, context: &IdentityContext) -> anyhow::Result<Client> {
        let metadata = discover(&self.issuer, &context.proxy).await?;
        let takes_basic = metadata.takes("client_secret_basic");
        let endpoint = |url: Option<String>| {
            url.as_deref()
                .and_then(outbound::trustworthy)
                .context("its metadata lacks an https endpoint")
        };
        let mut client = Client::<EndpointNotSet>::new(ClientId::new(self.client_id.clone()))
            .set_auth_uri(AuthUrl::from_url(endpoint(
                metadata.authorization_endpoint,
            )?))
            .set_token_uri(TokenUrl::from_url(endpoint(metadata.token_endpoint)?))
            .set_redirect_uri(RedirectUrl::new(context.link(RETURN_PATH))?);
        if let Some(secret) = &*self.client_secret.get() {
            client = client.set_client_secret(ClientSecret::new(secret.expose_secret().to_owned()));
        }
        Ok(client.set_auth_type(auth_type(takes_basic)))
    }

    /// Returns the provider's authorization URL, and the state to check when the browser returns.
    pub async fn begin_sign_in(
        &self,
        context: &IdentityContext,
        next: String,
    ) -> anyhow::Result<(Url, PendingSignIn)> {
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let nonce = CsrfToken::new_random().into_secret();
        let client = self.client(context).await?;
        let request = client
            .authorize_url(CsrfToken::new_random)
            .set_pkce_challenge(challenge);
        let scopes = ["openid".to_owned()].into_iter().chain(
            self.scopes
                .iter()
                .filter(|scope| *scope != "openid")
                .cloned(),
        );
        let request = request
            .add_scopes(scopes.map(Scope::new))
            .add_extra_param("max_age", MAX_AGE_SECONDS);
        let (url, state) = request.add_extra_param("nonce", &nonce).url();
        let pending = PendingSignIn {
            issuer: self.issuer.clone(),
            state: state.into_secret(),
            nonce,
            verifier: verifier.into_secret(),
            next,
        };
        Ok((url, pending))
    }

    /// The token's groups that appear in the configuration.
    fn groups_in(&self, claims: &Map<String, Value>) -> BTreeSet<String> {
        groups::listed_in(claims, &self.groups_claim)
            .into_iter()
            .filter(|name| self.groups.contains_key(*name))
            .map(str::to_owned)
            .collect()
    }

    fn explain_no_scope(&self, claims: &Map<String, Value>) -> String {
        let claim = &self.groups_claim;
        match claim_at(claims, claim) {
            Some(groups) => format!(
                "`{claim}` in your ID token is {}",
                quoted(&groups.to_string().replace('"', ""))
            ),
            // OpenID Connect's distributed claims.
            None if claims
                .get("_claim_names")
                .is_some_and(|names| names.get(claim).is_some()) =>
            {
                format!(
                    "your ID token has only a link in place of `{claim}`, as when you are in too many; \
                 have the provider send only the groups or roles that are assigned to this application"
                )
            }
            None => format!(
                "your ID token has no claim `{claim}`; check `groups_claim` and `scopes` in the configuration"
            ),
        }
    }

    pub(super) fn scopes_for(&self, groups: &BTreeSet<String>) -> BTreeSet<String> {
        groups
            .iter()
            .filter_map(|group| self.groups.get(group))
            .flatten()
            .cloned()
            .collect()
    }
}

/// Exchanges the code, verifies the ID token, and returns the token of a new session.
pub async fn complete_sign_in(
    context: &IdentityContext,
    pending: &PendingSignIn,
    callback: CallbackQuery,
) -> anyhow::Result<SecretString> {
    let provider = context
        .providers
        .iter()
        .find(|provider| provider.issuer == pending.issuer)
        .context("it is not configured")?;
    let matches_request = callback.state.as_ref() == Some(&pending.state)
        && callback.iss.is_none_or(|iss| iss == pending.issuer);
    ensure!(matches_request, "its answer is for another sign-in");
    let client = provider.client(context).await?;
    let request =
        client.exchange_code(AuthorizationCode::new(callback.code.context("it refused")?));
    let request = request.set_pkce_verifier(PkceCodeVerifier::new(pending.verifier.clone()));
    let sender = outbound::OAuthSender::new(context.proxy.client_for(client.token_uri().url()))?;
    let granted = request
        .request_async(&sender)
        .await
        .map_err(outbound::token_failure)?;
    let token = &granted.extra_fields().id_token;
    let now = context.ledger.clock.now();
    let caller = context
        .verifier
        .verify_id_token(token, &provider.issuer, &provider.client_id, now)
        .await;
    let caller = caller.map_err(|error| anyhow!("its ID token is not valid: {error}"))?;
    let is_for_this_client = caller
        .claims
        .get("azp")
        .is_none_or(|party| *party == provider.client_id);
    ensure!(
        is_for_this_client && caller.claims.get("nonce") == Some(&pending.nonce.as_str().into()),
        "its ID token is for another sign-in"
    );
    let groups = provider.groups_in(&caller.claims);
    let scopes = provider.scopes_for(&groups);
    let why_no_scope = provider.explain_no_scope(&caller.claims);
    let authenticated_at = caller.sign_in().map(|proof| proof.at);
    let id = caller.id.clone();
    let through = provider.issuer.clone();
    let started = context.ledger.transact(move |ledger, tx, now: Timestamp| {
        groups::record(ledger, tx, &caller, &TokenKind::Id, now)?;
        caller.record_aliases(tx, now)?;
        let known = tx.get::<Person>(id.as_str(), now)?;
        if scopes.is_empty() {
            // Clearing the stored scopes also takes them from the person's open sessions.
            if let Some(person) = known {
                tx.put(&Person {
                    scopes,
                    groups: None,
                    ..person
                })?;
            }
            return Ok(None);
        }
        names::record(tx, &caller)?;
        let known = known.unwrap_or_else(|| Person::new(id, BTreeSet::new()));
        let person = Person {
            scopes,
            groups: Some(groups),
            ..known
        };
        sign_in::start(
            tx,
            &person,
            &through,
            sign_in::SessionTimes {
                authenticated_at,
                started_at: now,
            },
            None,
            now,
        )
        .map(Some)
    });
    started
        .await?
        .with_context(|| format!("none of your groups has a scope here: {why_no_scope}"))
}
