//! `lango upstreams login` and `logout`. This side only receives the browser's redirect.

use anyhow::{Context, ensure};
use clap::Args;
use http::{HeaderValue, header};
use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde_json::json;
use tokio::net::TcpListener;
use url::Url;

use super::Options;
use super::admin::Admin;
use super::login::await_redirect;
use super::output::show;
use super::proof::ProofArgs;
use crate::base::outbound::is_loopback;
use crate::server::api::upstream_login::{LoginAnswer, LoginRequest, LoginStarted, LoginView};
use crate::server::api::views::Proved;
use crate::upstream::connection::login::{PendingLogin, Redirect};
use crate::upstream::connection::{Endpoint, UpstreamSettings};

const ON_ANY_PORT: &str = "http://127.0.0.1:0/callback";

#[derive(Args)]
pub struct Login {
    name: String,
    /// The address that a client of your own was registered with [default: a free port on 127.0.0.1]
    #[arg(long, value_name = "URI", default_value = ON_ANY_PORT, hide_default_value = true)]
    redirect_uri: Url,
    #[command(flatten)]
    proof: ProofArgs,
}

impl Login {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let admin = Admin::connect(options)?;
        let (listener, redirect_uri) = listen(self.redirect_uri).await?;
        let request = LoginRequest {
            redirect_uri,
            proof: self.proof.offered()?,
        };
        let started: LoginStarted = admin
            .post(&["upstreams", &self.name, "login"], &request)
            .await?;
        let answer = LoginAnswer {
            redirect: visit(&started.url, listener, started.state).await?,
            ticket: started.ticket,
        };
        let login: LoginView = admin
            .post(&["upstreams", &self.name, "login", "finish"], &answer)
            .await?;
        show(options, &login, |login| {
            let lasts = if login.renews {
                "The gateway keeps the login fresh."
            } else {
                "Its issuer gave no refresh token, so log in again when the access token expires."
            };
            format!("Logged in to {}. {lasts}", self.name)
        })
    }
}

pub async fn logout(options: &Options, name: &str, proof: ProofArgs) -> anyhow::Result<()> {
    let proved = Proved {
        proof: proof.offered()?,
    };
    let login: LoginView = Admin::connect(options)?
        .post(&["upstreams", name, "logout"], &proved)
        .await?;
    show(options, &login, |_| {
        format!("Logged out of {name}. Revoke Lango's access at the provider too.")
    })
}

/// Logs in from this process, for one look at a server's tools. Nothing is stored.
pub async fn for_this_command(upstream: &mut UpstreamSettings) -> anyhow::Result<()> {
    let (listener, redirect_uri) = listen(ON_ANY_PORT.parse()?).await?;
    let (page, pending) = PendingLogin::begin(upstream, &redirect_uri).await?;
    let redirect = visit(&page, listener, pending.state.clone()).await?;
    let token = pending
        .finish(upstream, redirect, Timestamp::now())
        .await?
        .access_token();
    upstream.redactor.add(token.expose_secret());
    if let Endpoint::Http(endpoint) = &mut upstream.endpoint {
        let bearer = HeaderValue::try_from(format!("Bearer {}", token.expose_secret()))?;
        endpoint.headers.insert(header::AUTHORIZATION, bearer);
    }
    Ok(())
}

/// Returns the URI with the port that was bound.
async fn listen(mut uri: Url) -> anyhow::Result<(TcpListener, Url)> {
    ensure!(
        uri.scheme() == "http" && is_loopback(&uri),
        "--redirect-uri must look like http://localhost:8976/callback"
    );
    let listener = TcpListener::bind(&*uri.socket_addrs(|| None)?).await;
    let listener = listener.with_context(|| format!("cannot listen at {uri}"))?;
    // That fails only for a URL without a host.
    let _ = uri.set_port(Some(listener.local_addr()?.port()));
    Ok((listener, uri))
}

async fn visit(page: &Url, listener: TcpListener, state: String) -> anyhow::Result<Redirect> {
    // Standard output is for the command's result.
    eprintln!("Open this in a browser on this machine:\n\n  {page}\n");
    Ok(serde_json::from_value(json!(
        await_redirect(listener, state).await?
    ))?)
}
