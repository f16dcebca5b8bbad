//! The `[notify.NAME]` tables of the configuration.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use secrecy::ExposeSecret;
use serde::Deserialize;

use super::Config;
use super::secrets::{SecretExpander, SecretText};
use crate::base::duration;
use crate::base::proxy::Proxy;
use crate::base::source::SourceError;
use crate::server::jobs::notify::{Channel, Style};

const MIN_KEY_BYTES: usize = 24;
/// More frequent checkpoints would delay the alerts that share their channel.
const MIN_CHECKPOINT_GAP: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ChannelConfig {
    webhook: Option<SecretText>,
    secret: Option<SecretText>,
    slack: Option<SecretText>,
    checkpoints_every: Option<String>,
}

impl Config {
    pub(super) fn channels(
        &self,
        environment: &dyn Fn(&str) -> Option<String>,
        proxy: &Proxy,
    ) -> Result<Vec<Arc<Channel>>, SourceError> {
        let mut channels = Vec::new();
        for (name, config) in &self.file.notify {
            let channel = config.channel(
                name.get_ref(),
                SecretExpander::new(self, environment),
                proxy,
            );
            channels.push(Arc::new(channel.map_err(|cause| {
                self.error_at(name, format!("notify {name}: {cause}"))
            })?));
        }
        Ok(channels)
    }
}

impl ChannelConfig {
    fn channel(
        &self,
        name: &str,
        mut secrets: SecretExpander<'_>,
        proxy: &Proxy,
    ) -> Result<Channel, String> {
        let (receiver, style) = match (&self.webhook, &self.secret, &self.slack) {
            (None, None, Some(url)) => (secrets.receiver("slack", url, proxy)?, Style::Slack),
            (Some(url), Some(secret), None) => {
                let secret = secrets.expand("", secret)?;
                let key = secret
                    .expose_secret()
                    .strip_prefix("whsec_")
                    .and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
                let key = key.filter(|key| key.len() >= MIN_KEY_BYTES);
                let key = key.ok_or(
                    "`secret` is whsec_ and then a key, such as `openssl rand -base64 32` prints",
                )?;
                (
                    secrets.receiver("webhook", url, proxy)?,
                    Style::Webhook(Box::new(hmac::Key::new(hmac::HMAC_SHA256, &key))),
                )
            }
            _ => return Err("give either `slack`, or `webhook` with its `secret`".to_owned()),
        };
        let every = self.checkpoints_every.as_deref().map(duration::parse);
        let checkpoints_every = every.transpose()?;
        if checkpoints_every.is_some_and(|every| every < MIN_CHECKPOINT_GAP) {
            return Err("`checkpoints_every` must be a minute or more, such as 1h".to_owned());
        }
        Ok(Channel {
            name: name.to_owned(),
            receiver,
            style,
            checkpoints_every,
        })
    }
}
