//! `lango login` and `lango logout`: obtains a session through the browser, and saves its token for
//! later commands.

use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::extract::Query;
use oauth2::basic::BasicClient;
use oauth2::{
    AuthUrl, AuthorizationCode, ClientId, CsrfToken, PkceCodeChallenge, RedirectUrl, TokenResponse,
    TokenUrl,
};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::Options;
use super::admin::address;
use super::output::say;
use crate::base::digest::digest;
use crate::base::files::make_private_dir;
use crate::base::outbound;
use crate::identity::oauth::clients::{COMMAND_LINE, COMMAND_LINE_PATH};
use crate::identity::oauth::{AUTHORIZE_PATH, REVOKE_PATH, TOKEN_PATH};
use crate::server::http::METADATA_PATH;

const TIMEOUT: Duration = Duration::from_secs(600);

/// One file per gateway origin, so that a token is never sent to a different gateway.
fn token_path(gateway: &Url) -> anyhow::Result<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    let state = state
        .or_else(|| Some(std::env::home_dir()?.join(".local/state")))
        .context("there is no home folder")?;
    Ok(state.join("lango").join(format!(
        "sign-in-{}",
        &digest([gateway.origin().ascii_serialization()])[..16]
    )))
}

pub fn saved_token(gateway: &Url) -> Option<SecretString> {
    std::fs::read_to_string(token_path(gateway).ok()?)
        .ok()
        .map(Into::into)
}

pub async fn login(options: &Options) -> anyhow::Result<()> {
    let (gateway, client) = address(options)?;
    let response = client
        .build()?
        .get(gateway.join(METADATA_PATH)?)
        .timeout(Duration::from_secs(10))
        .send()
        .await;
    let metadata: Value = response
        .context("the gateway does not answer; is `lango serve` running?")?
        .json()
        .await?;
    // The browser must use the public URL, to which its cookie and any provider's redirect are
    // tied.
    let public: Url = metadata["resource"]
        .as_str()
        .context("this is not a Lango gateway")?
        .parse()?;

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let oauth = BasicClient::new(ClientId::new(COMMAND_LINE.to_owned()))
        .set_auth_uri(AuthUrl::from_url(public.join(AUTHORIZE_PATH)?))
        .set_token_uri(TokenUrl::from_url(gateway.join(TOKEN_PATH)?))
        .set_redirect_uri(RedirectUrl::new(format!(
            "http://{}{COMMAND_LINE_PATH}",
            listener.local_addr()?
        ))?);
    let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
    let (url, state) = oauth
        .authorize_url(CsrfToken::new_random)
        .set_pkce_challenge(challenge)
        .url();
    say(format_args!(
        "Open this in a browser on this machine:\n\n  {url}\n"
    ))?;

    let mut answer = await_redirect(listener, state.into_secret()).await?;
    let is_the_issuer = |url: &Url| answer.get("iss") == Some(&url.origin().ascii_serialization());
    ensure!(
        outbound::loopback_spellings(&public)
            .iter()
            .any(is_the_issuer),
        "another issuer answered"
    );
    let request = oauth.exchange_code(AuthorizationCode::new(
        answer.remove("code").context("the sign-in was declined")?,
    ));
    let sender = outbound::OAuthSender::new(address(options)?.1)?;
    let granted = request
        .set_pkce_verifier(verifier)
        .request_async(&sender)
        .await
        .map_err(outbound::token_failure)?;

    let path = token_path(&gateway)?;
    let folder = path.parent().context("there is no home folder")?;
    make_private_dir(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(granted.access_token().secret().as_bytes())?;
    file.persist(&path)?;
    let unset = if std::env::var_os("LANGO_TOKEN").is_some() {
        " Unset LANGO_TOKEN, or it is used instead."
    } else {
        ""
    };
    say(format_args!(
        "Signed in for eight hours. Keep {} from your agents.{unset}",
        path.display()
    ))
}

/// Waits for the browser's redirect with the right `state`, and returns its query parameters.
pub(super) async fn await_redirect(
    listener: TcpListener,
    state: String,
) -> anyhow::Result<HashMap<String, String>> {
    let (sender, mut answers) = tokio::sync::mpsc::channel(1);
    let answered = CancellationToken::new();
    let receive = async move |Query(query): Query<HashMap<String, String>>| {
        let is_ours = query.get("state") == Some(&state) && sender.try_send(query).is_ok();
        if is_ours {
            "Done. Go back to the terminal."
        } else {
            "This is not the sign-in that the terminal waits for."
        }
    };
    let server = axum::serve(
        listener,
        axum::Router::new().fallback(axum::routing::get(receive)),
    );
    let serving = tokio::spawn(
        server
            .with_graceful_shutdown(answered.clone().cancelled_owned())
            .into_future(),
    );
    let answer = tokio::time::timeout(TIMEOUT, answers.recv())
        .await
        .ok()
        .flatten();
    // Let the response reach the browser, but do not wait long for its idle connections.
    answered.cancel();
    let _ = tokio::time::timeout(Duration::from_secs(1), serving).await;
    answer.context("timed out waiting for the browser; run this command again")
}

pub async fn logout(options: &Options) -> anyhow::Result<()> {
    let (gateway, client) = address(options)?;
    let Some(token) = saved_token(&gateway) else {
        return say("You were not signed in.");
    };
    std::fs::remove_file(token_path(&gateway)?)?;
    let form = serde_urlencoded::to_string([
        ("client_id", COMMAND_LINE),
        ("token", token.expose_secret()),
    ])?;
    let request = client
        .build()?
        .post(gateway.join(REVOKE_PATH)?)
        .header("content-type", "application/x-www-form-urlencoded");
    let revoked = request
        .body(form)
        .timeout(Duration::from_secs(10))
        .send()
        .await
        .and_then(|response| response.error_for_status());
    revoked.context("the sign-in was deleted here, but the gateway could not be told to end it")?;
    say("Signed out.")
}
