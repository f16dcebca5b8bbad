//! Sends the outbox to webhooks and to Slack.

pub mod checkpoints;
mod slack;

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Method;
use jiff::Timestamp;
use serde_json::json;

use crate::base::outbound::Receiver;
use crate::ledger::{Alert, Message, Stored};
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

    async fn send(&self, message: &Message, link: &str, now: Timestamp) -> Result<(), String> {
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
        Alert::CutOff { .. } | Alert::BudgetLow(_) | Alert::NodeFault { .. } => {
            "/console".to_owned()
        }
        Alert::StatementDiscrepancy { statement, .. } => format!("/console/statements/{statement}"),
        Alert::PendingTooLong { .. } => "/console/reconciliation".to_owned(),
        Alert::AccountChanged { .. } | Alert::Checkpoint(_) => "/console/audit".to_owned(),
        Alert::StoreWentBack { .. } => "/console/freeze".to_owned(),
        Alert::Quarantined { .. } => "/console/upstreams".to_owned(),
    });
    let sent = channel.send(&message, &link, app.ledger.clock.now()).await;
    match (sent, message.due_at) {
        // If this write fails, the message is delivered again under the same id.
        (Ok(()), _) => drop(
            app.ledger
                .store
                .transact(move |tx| {
                    tx.update_message(&Message {
                        due_at: None,
                        ..message
                    })
                })
                .await,
        ),
        (Err(cause), Some(at)) => {
            tracing::warn!(
                channel = channel.name, retry_at = %at, cause, "notification failed"
            )
        }
        (Err(cause), None) => tracing::error!(
            channel = channel.name,
            cause,
            "notification failed; giving up"
        ),
    }
}
