//! When the outbox's messages are sent, sent again and given up, and how each channel is doing.
//!
//! A message asks for a person, so it is never dropped in silence. Giving one up writes an audit
//! record, tells the other channels, and shows in the console and the metrics.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::documents::Document;
use super::outbox::enqueue;
use super::{Alert, Ledger, Message, Stored, Tx};
use crate::base::clock::{after, retry_at};
use crate::model::audit::{Event, Kind};

const GIVE_UP_AFTER: Duration = Duration::from_secs(3 * 24 * 3600);
/// Longer than one attempt may take.
const LEAST_WAIT: Duration = Duration::from_secs(15);
/// How many outdated reminders one claim can pass over.
const MAX_DROPPED: u32 = 64;
/// About four minutes of attempts. A receiver answers 404 while it is deployed, and 401 until a
/// rotated secret has reached both sides.
const MAX_REFUSALS: u8 = 8;
/// The longest that a receiver can silence its channel with one answer.
const MAX_PAUSE: Duration = Duration::from_secs(3600);
/// How long a lost message still shows once its channel works again.
const LOSS_SHOWN_FOR: Duration = Duration::from_secs(24 * 3600);

pub struct DeliveryFailure {
    pub cause: String,
    pub retry: Retry,
}

/// What a failed attempt says of the next.
pub enum Retry {
    /// The receiver is down or busy.
    Later,
    /// The receiver wants no message of any kind before then.
    NotBefore(Timestamp),
    /// The receiver refused the request, which a deployment in progress can explain.
    AFewTimes,
    Never,
}

/// Exists while a channel fails, and for a day after it lost a message.
#[derive(Clone, Serialize, Deserialize)]
pub struct ChannelFault {
    pub channel: String,
    /// Of the latest failure.
    pub cause: String,
    /// `None` once an attempt has succeeded.
    pub failing_since: Option<Timestamp>,
    /// How many messages were given up, and when the last of them was.
    pub lost: Option<(u32, Timestamp)>,
    paused_until: Timestamp,
}

impl Document for ChannelFault {
    const KIND: &str = "channel_fault";

    fn id(&self) -> String {
        self.channel.clone()
    }

    fn expires_at(&self) -> Option<Timestamp> {
        if self.failing_since.is_some() {
            return None;
        }
        let shown_until = self.lost.map(|(_, at)| after(at, LOSS_SHOWN_FOR));
        shown_until.max(Some(self.paused_until))
    }
}

impl Ledger {
    /// The messages to send now on one channel, each already put off until its next attempt. So a
    /// message whose node dies is sent again.
    pub fn claim_messages(
        &self,
        tx: &mut dyn Tx,
        channel: &str,
        now: Timestamp,
        limit: u32,
    ) -> Stored<Vec<Message>> {
        let mut claimed = Vec::new();
        let fault = tx.get::<ChannelFault>(channel, now)?;
        if fault.is_some_and(|fault| now < fault.paused_until) {
            return Ok(claimed);
        }
        for mut message in tx.messages_due(channel, now, limit + MAX_DROPPED)? {
            if claimed.len() == limit as usize {
                break;
            }
            let is_current = message.alert.bring_up_to_date(tx, now)?;
            message.due_at =
                retry_at(message.at, now, LEAST_WAIT, Duration::MAX).filter(|_| is_current);
            tx.update_message(&message)?;
            claimed.extend(is_current.then_some(message));
        }
        Ok(claimed)
    }

    pub fn delivered(&self, tx: &mut dyn Tx, mut message: Message, now: Timestamp) -> Stored<()> {
        if let Some(mut fault) = tx.get::<ChannelFault>(&message.channel, now)?
            && fault.failing_since.take().is_some()
        {
            tx.put(&fault)?;
        }
        message.due_at = None;
        tx.update_message(&message)
    }

    /// Returns when the message is next tried, or `None` if it was given up.
    pub fn not_delivered(
        &self,
        tx: &mut dyn Tx,
        mut message: Message,
        DeliveryFailure { cause, retry }: DeliveryFailure,
        now: Timestamp,
    ) -> Stored<Option<Timestamp>> {
        let known = tx.get::<ChannelFault>(&message.channel, now)?;
        let mut fault = known.unwrap_or_else(|| ChannelFault {
            channel: message.channel.clone(),
            cause: String::new(),
            failing_since: None,
            lost: None,
            paused_until: now,
        });
        fault.cause = cause;
        fault.failing_since.get_or_insert(now);
        match retry {
            Retry::Later => {}
            Retry::NotBefore(at) => {
                fault.paused_until = fault.paused_until.max(at.min(after(now, MAX_PAUSE)));
            }
            Retry::AFewTimes => message.refusals += 1,
            Retry::Never => message.refusals = MAX_REFUSALS,
        }
        if message.refusals >= MAX_REFUSALS || after(message.at, GIVE_UP_AFTER) <= now {
            message.due_at = None;
            fault.lost = Some((fault.lost.map_or(0, |(count, _)| count) + 1, now));
            self.report_loss(tx, &message, &fault.cause, now)?;
        }
        tx.update_message(&message)?;
        tx.put(&fault)?;
        Ok(message.due_at.map(|at| at.max(fault.paused_until)))
    }

    /// Each configured channel, with its fault.
    pub fn channel_faults(
        &self,
        tx: &mut dyn Tx,
        now: Timestamp,
    ) -> Stored<Vec<(String, Option<ChannelFault>)>> {
        let with_fault = |channel: &String| Ok((channel.clone(), tx.get(channel, now)?));
        self.channels.iter().map(with_fault).collect()
    }

    /// The other channels may be other teams', so they hear only that this one fails. They hear it
    /// once a day, which also keeps two broken channels from reporting each other without end.
    fn report_loss(
        &self,
        tx: &mut dyn Tx,
        message: &Message,
        cause: &str,
        now: Timestamp,
    ) -> Stored<()> {
        let (channel, lost) = (&message.channel, json!(message.alert));
        let detail = json!({ "channel": channel, "cause": cause, "type": lost["type"], "call": lost["data"]["id"] });
        tx.audit(&Event::new(Kind::NotificationLost, now).with(detail))?;
        let mut others = self.channels.clone();
        others.retain(|other| other != channel);
        let alert = Alert::ChannelFailing {
            channel: channel.clone(),
            cause: cause.to_owned(),
        };
        let fingerprint = format!("failing {channel} {}", now.as_second() / 86_400);
        enqueue(tx, &others, &fingerprint, &alert, now)
    }
}
