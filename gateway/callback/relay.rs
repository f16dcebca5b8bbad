//! Passes a callback on to the team's own receiver, as the provider sent it.

use std::time::Duration;

use secrecy::ExposeSecret;
use url::Url;

use super::Route;
use crate::ledger::Callback;
use crate::outbound;

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Relay {
    /// It may hold a secret of the receiver's.
    url: Url,
    client: reqwest::Client,
}

impl Relay {
    pub fn new(url: Url) -> reqwest::Result<Self> {
        Ok(Self { client: outbound::client_for(&url).timeout(TIMEOUT).build()?, url })
    }
}

impl Route {
    /// Fails with the cause, which names no URL.
    pub async fn pass_on(&self, callback: &Callback) -> Result<(), String> {
        let relay = self.relay.as_ref().ok_or("its route no longer has a `relay`")?;
        let method = callback.method.parse().unwrap_or(http::Method::POST);
        let mut request = (relay.client.request(method, relay.url.clone()).body(callback.body.clone()))
            .header("content-type", "application/json")
            .header("lango-callback", callback.id.to_string());
        if let Some((name, value)) = self.format.proof.header(&self.secret, callback.body.as_bytes()) {
            request = request.header(name, value.expose_secret());
        }
        let status = request.send().await.map_err(|error| outbound::root_cause(&error.without_url()))?.status();
        status.is_success().then_some(()).ok_or_else(|| format!("the receiver answered {status}"))
    }
}
