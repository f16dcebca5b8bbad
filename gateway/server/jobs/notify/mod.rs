//! Sends the outbox to webhooks and to Slack.

pub mod checkpoints;
mod slack;

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{Method, StatusCode};
use jiff::Timestamp;
use serde_json::json;

use crate::base::outbound::{Receiver, SendError};
use crate::ledger::{Alert, DeliveryFailure, Message, Retry, Stored};
use crate::server::App;

pub enum Style {
    /// Signed as the Standard Webhooks specification says.
    Webhook(Box<hmac::Key>),
    Slack,
}

pub struct Channel {
    pub name: String,
    pub receiver: Receiver,
    pub style: Style,
    pub checkpoints_every: Option<Duration>,
}

impl Channel {
    /// Slack's rate limit is one message a second, which is one a round.
    fn messages_per_round(&self) -> u32 {
        if matches!(self.style, Style::Slack) {
            1
        } else {
            32
        }
    }

    fn retry_after(&self, error: &SendError, now: Timestamp) -> Retry {
        let SendError::Answered {
            status,
            retry_after,
        } = error
        else {
            return Retry::Later;
        };
        match (*status, retry_after) {
            (StatusCode::GONE, _) => Retry::Never,
            (_, Some(wait)) => Retry::NotBefore(wait.ends_at(now)),
            (
                StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_EARLY | StatusCode::TOO_MANY_REQUESTS,
                _,
            ) => Retry::Later,
            (status, _) if status.is_server_error() => Retry::Later,
            // Slack's refusals mean a revoked webhook, a deleted channel or a message that it never takes.
            (status, _) if status.is_client_error() && matches!(self.style, Style::Slack) => {
                Retry::Never
            }
            _ => Retry::AFewTimes,
        }
    }

    async fn send(&self, message: &Message, link: &str, now: Timestamp) -> Result<(), SendError> {
        let Style::Webhook(key) = &self.style else {
            return self
                .receiver
                .send(
                    Method::POST,
                    &[],
                    slack::document(&message.alert, link).to_string(),
                )
                .await;
        };
        let mut document = json!(message.alert);
        document["timestamp"] = json!(message.at);
        document["url"] = json!(link);
        let id = &message.id;
        let second = now.as_second().to_string();
        let body = document.to_string();
        let signature =
            BASE64_STANDARD.encode(hmac::sign(key, format!("{id}.{second}.{body}").as_bytes()));
        let headers = [
            ("webhook-id", &**id),
            ("webhook-timestamp", &second),
            ("webhook-signature", &format!("v1,{signature}")),
        ];
        self.receiver.send(Method::POST, &headers, body).await
    }
}

/// Claims the messages that are due, and delivers them in the background.
pub async fn round(app: &Arc<App>, channels: &[Arc<Channel>]) -> Stored<()> {
    for channel in channels {
        let (name, limit) = (channel.name.clone(), channel.messages_per_round());
        for message in app
            .ledger
            .transact(move |ledger, tx, now| ledger.claim_messages(tx, &name, now, limit))
            .await?
        {
            app.tasks
                .in_background(deliver(app.clone(), channel.clone(), message));
        }
    }
    Ok(())
}

async fn deliver(app: Arc<App>, channel: Arc<Channel>, message: Message) {
    let link = app.identity.link(&match &message.alert {
        Alert::Held { call, .. }
        | Alert::HoldExpiring { call, .. }
        | Alert::OutcomeUnknown(call) => {
            format!("/console/payments/{}", call.id)
        }
        Alert::CutOff { .. }
        | Alert::BudgetLow(_)
        | Alert::NodeFault { .. }
        | Alert::ChannelFailing { .. } => "/console".to_owned(),
        Alert::StatementDiscrepancy { statement, .. } => format!("/console/statements/{statement}"),
        Alert::PendingTooLong { .. } => "/console/reconciliation".to_owned(),
        Alert::AccountChanged { .. } | Alert::Checkpoint(_) => "/console/audit".to_owned(),
        Alert::StoreWentBack { .. } => "/console/freeze".to_owned(),
        Alert::Quarantined { .. } => "/console/upstreams".to_owned(),
    });
    let sent = channel.send(&message, &link, app.ledger.clock.now()).await;
    // If either write fails, the message is delivered again under the same id.
    let Err(error) = sent else {
        let recording = (app.ledger).transact(|ledger, tx, now| ledger.delivered(tx, message, now));
        let _ = recording.await;
        return;
    };
    let failure = DeliveryFailure {
        cause: error.to_string(),
        retry: channel.retry_after(&error, app.ledger.clock_check.now()),
    };
    let recording =
        (app.ledger).transact(|ledger, tx, now| ledger.not_delivered(tx, message, failure, now));
    let (channel, cause) = (&channel.name, error.to_string());
    match recording.await {
        Ok(Some(at)) => tracing::warn!(channel, retry_at = %at, cause, "notification failed"),
        Ok(None) => tracing::error!(channel, cause, "notification failed; giving up"),
        Err(_) => tracing::warn!(channel, cause, "notification failed"),
    }
}
