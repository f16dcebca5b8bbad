//! Logs in to a hosted upstream, and out again.
//!
//! The gateway talks to the issuer itself, so its tokens never reach the administrator's machine.
//! What it must remember between the two requests of a login travels as an encrypted ticket, so any
//! node can take the second.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::views::Proved;
use super::{AdminContext, Reply, invalid};
use crate::base::clock::after;
use crate::base::source::did_you_mean;
use crate::base::text::quoted;
use crate::identity::people::{Offered, prove};
use crate::model::caller::Identity;
use crate::model::reason::{Code, Reason, ledger_unavailable};
use crate::upstream::connection::Upstream;
use crate::upstream::connection::login::{self, PendingLogin, Redirect, StoredLogin};

const TICKET_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LoginRequest {
    /// Where the issuer sends the browser afterwards: http on loopback.
    pub redirect_uri: Url,
    #[serde(default)]
    pub proof: Offered,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LoginStarted {
    /// The page to open.
    pub url: Url,
    /// The `state` that the redirect will have.
    pub state: String,
    pub ticket: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LoginAnswer {
    pub ticket: String,
    pub redirect: Redirect,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LoginView {
    pub upstream: String,
    pub logged_in: bool,
    /// Whether the issuer gave a refresh token. Without one, the login ends with its access token.
    pub renews: bool,
}

#[derive(Serialize, Deserialize)]
struct Ticket {
    pending: PendingLogin,
    upstream: String,
    person: Identity,
    expires_at: Timestamp,
}

pub(super) async fn begin(
    admin: &AdminContext,
    name: &str,
    request: LoginRequest,
) -> Reply<LoginStarted> {
    let (app, upstream) = (admin.app(), upstream(admin, name)?);
    prove(&app.identity, &admin.person, request.proof).await?;
    let begun = PendingLogin::begin(&upstream.settings, &request.redirect_uri).await;
    let (url, pending) = begun.map_err(|error| failure(upstream, &error))?;
    let ticket = Ticket {
        pending,
        upstream: name.to_owned(),
        person: admin.person.id.clone(),
        expires_at: after(app.ledger.clock.now(), TICKET_LIFETIME),
    };
    Ok(LoginStarted {
        url,
        ticket: app.ledger.store_key.encrypt_json(&ticket),
        state: ticket.pending.state,
    })
}

pub(super) async fn finish(
    admin: &AdminContext,
    name: &str,
    answer: LoginAnswer,
) -> Reply<LoginView> {
    let (ledger, upstream) = (&admin.app().ledger, upstream(admin, name)?);
    let now = ledger.clock.now();
    let ticket = ledger.store_key.decrypt_json::<Ticket>(&answer.ticket);
    let ticket = ticket.filter(|ticket| {
        ticket.upstream == name && ticket.person == admin.person.id && now < ticket.expires_at
    });
    let (Some(ticket), Some((_, settings))) = (ticket, upstream.settings.login()) else {
        return Err(invalid("the ticket has expired, or is for another login"));
    };
    let finished = ticket
        .pending
        .finish(&upstream.settings, answer.redirect, now)
        .await;
    let tokens = finished.map_err(|error| failure(upstream, &error))?;
    let stored = StoredLogin::new(name, settings, &tokens, &ledger.store_key);
    replace(admin, name, Some(stored)).await?;
    Ok(LoginView {
        upstream: name.to_owned(),
        logged_in: true,
        renews: tokens.can_be_refreshed(),
    })
}

pub(super) async fn logout(
    admin: &AdminContext,
    name: &str,
    Proved { proof }: Proved,
) -> Reply<LoginView> {
    if upstream(admin, name)?.settings.login().is_none() {
        return Err(invalid(
            "that upstream takes no login; its credentials are in the configuration",
        ));
    }
    prove(&admin.app().identity, &admin.person, proof).await?;
    replace(admin, name, None).await?;
    Ok(LoginView {
        upstream: name.to_owned(),
        logged_in: false,
        renews: false,
    })
}

async fn replace(admin: &AdminContext, name: &str, stored: Option<StoredLogin>) -> Reply<()> {
    let (app, name, by) = (
        admin.app().clone(),
        name.to_owned(),
        admin.person.id.clone(),
    );
    // Spawned, so that this node takes up what was stored even if the client disconnects.
    let replacing = admin.app().tasks.spawn(async move {
        let replaced = app.ledger.transact(move |ledger, tx, now| {
            login::replace(ledger, tx, &name, stored.as_ref(), &by, now)
        });
        replaced.await?;
        app.pipeline.registry.reload().await
    });
    Ok(replacing.await.map_err(|_| ledger_unavailable())??)
}

fn upstream<'a>(admin: &'a AdminContext, name: &str) -> Reply<&'a Arc<Upstream>> {
    let upstreams = admin.app().pipeline.registry.upstreams();
    upstreams.get(name).ok_or_else(|| {
        let suggestion = did_you_mean(name, upstreams.keys().map(String::as_str));
        Code::NotFound.because(format!("There is no upstream {}{suggestion}", quoted(name)))
    })
}

fn failure(upstream: &Upstream, error: &anyhow::Error) -> Reason {
    let cause = upstream.redactor().text(&format!("{error:#}"));
    Code::UpstreamError.because(format!(
        "The login to {} failed: {cause}.",
        upstream.settings.name
    ))
}
