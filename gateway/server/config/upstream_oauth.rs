//! An upstream's `oauth` table: client credentials if it has a `token_url`, and otherwise the
//! settings of a person's login.

use secrecy::ExposeSecret;
use serde::Deserialize;
use url::Url;

use super::secrets::{SecretExpander, SecretText};
use crate::base::digest::digest;
use crate::base::outbound::is_trustworthy;
use crate::upstream::connection::login::LoginSettings;
use crate::upstream::connection::{Authorization, OAuthSettings};

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OAuthConfig {
    token_url: Option<Url>,
    issuer: Option<Url>,
    client_id: Option<SecretText>,
    client_secret: Option<SecretText>,
    scope: Option<String>,
    resource: Option<String>,
}

impl OAuthConfig {
    pub fn authorization(
        &self,
        upstream: &Url,
        secrets: &mut SecretExpander<'_>,
    ) -> Result<Authorization, String> {
        for (key, url) in [("token_url", &self.token_url), ("issuer", &self.issuer)] {
            if url.as_ref().is_some_and(|url| !is_trustworthy(url)) {
                return Err(format!("`{key}` needs https (http on loopback only)"));
            }
        }
        let Self {
            token_url,
            issuer,
            scope,
            resource,
            ..
        } = self;
        // An upstream with no such table adds nothing to its endpoint's digest.
        let server = token_url
            .as_ref()
            .or(issuer.as_ref())
            .map_or("", Url::as_str);
        let setting = format!("oauth={server} {scope:?} {resource:?}");
        if !server.is_empty() || scope.is_some() || resource.is_some() {
            secrets.settings.push(setting.clone());
        }
        let mut expand = |label, text: &Option<SecretText>| {
            text.as_ref()
                .map(|text| secrets.expand(label, text))
                .transpose()
        };
        let client_id = expand("", &self.client_id)?.map(|id| id.expose_secret().to_owned());
        let client_secret = expand("client_secret", &self.client_secret)?;

        let Some(token_url) = token_url else {
            if !is_trustworthy(upstream) || upstream.password().is_some() {
                return Err(
                    "a login needs a `url` on https (http on loopback only), with no password"
                        .to_owned(),
                );
            }
            if client_secret.is_some() && client_id.is_none() {
                return Err("`client_secret` needs its `client_id`".to_owned());
            }
            return Ok(Authorization::Login(Box::new(LoginSettings {
                binding: digest([
                    upstream.as_str(),
                    &setting,
                    client_id.as_deref().unwrap_or_default(),
                ]),
                issuer: issuer.clone(),
                client_id,
                client_secret,
                scope: scope.clone(),
                resource: resource.clone(),
            })));
        };
        let (Some(client_id), Some(client_secret), None) = (client_id, client_secret, issuer)
        else {
            return Err("`token_url` is for client credentials: give `client_id` and `client_secret`, and no `issuer`".to_owned());
        };
        let own_url = || {
            format!(
                "{}{}",
                upstream.origin().ascii_serialization(),
                upstream.path()
            )
        };
        Ok(Authorization::ClientCredentials(Box::new(OAuthSettings {
            token_url: token_url.clone(),
            client_id,
            client_secret,
            scope: scope.clone(),
            resource: resource.clone().unwrap_or_else(own_url),
        })))
    }
}
