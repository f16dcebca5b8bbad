//! Binds an upstream's `requestState` to the agent and the call that it was given for.
//!
//! The upstream sees one client, so it cannot tell whose state is whose.

use std::time::Duration;

use aws_lc_rs::hmac;
use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde_json::json;

use crate::base::clock::after;
use crate::ledger::Intent;
use crate::model::reason::{Code, Reason};
use crate::store::keys::SigningKey;

const LIFETIME: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct StateSeal(hmac::Key);

impl StateSeal {
    pub fn new(key: &SigningKey) -> Self {
        Self(hmac::Key::new(
            hmac::HMAC_SHA256,
            key.pkcs8().expose_secret(),
        ))
    }

    pub(super) fn seal(&self, state: &str, intent: &Intent, now: Timestamp) -> String {
        let expiry = after(now, LIFETIME).as_second().to_string();
        let tag = hmac::sign(&self.0, statement(state, &expiry, intent).as_bytes());
        format!("{expiry}.{}.{state}", hex::encode(tag))
    }

    pub(super) fn open(
        &self,
        sealed: &str,
        intent: &Intent,
        now: Timestamp,
    ) -> Result<String, Reason> {
        let opened = || {
            let (expiry, rest) = sealed.split_once('.')?;
            let (tag, state) = rest.split_once('.')?;
            hmac::verify(
                &self.0,
                statement(state, expiry, intent).as_bytes(),
                &hex::decode(tag).ok()?,
            )
            .ok()?;
            (now.as_second() < expiry.parse().ok()?).then(|| state.to_owned())
        };
        opened().ok_or_else(|| {
            Code::InvalidRequest.because("This requestState has expired, or is not for this call.")
        })
    }
}

fn statement(state: &str, expiry: &str, intent: &Intent) -> String {
    json!([
        state,
        expiry,
        intent.agent(),
        intent.upstream,
        intent.tool,
        intent.arguments
    ])
    .to_string()
}
