//! The transactional outbox: notifications, written in the same transaction as their cause.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::reminders::LowBudget;
use super::{Call, Ledger, Stored, Tx};
use crate::base::digest::digest;
use crate::model::audit::Subject;
use crate::model::budget::Exhausted;
use crate::model::caller::Identity;
use crate::model::money::Money;
use crate::model::state::State;
use crate::model::team::Team;

/// A call as a notification describes it. Notifications leave the gateway, so this has no payee,
/// argument or free text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", content = "data", rename_all = "snake_case")]
pub enum Alert {
    Held {
        #[serde(flatten)]
        call: CallBrief,
        approvals_needed: u8,
        expires_at: Timestamp,
    },
    /// Written with its hold, and dropped if the call no longer waits when the time comes.
    HoldExpiring {
        #[serde(flatten)]
        call: CallBrief,
        approvals: usize,
        approvals_needed: u8,
        expires_at: Timestamp,
    },
    BudgetLow(LowBudget),
    /// Only a person can now settle the call.
    OutcomeUnknown(CallBrief),
    PendingTooLong {
        #[serde(flatten)]
        call: CallBrief,
        upstream: String,
        pending_since: Timestamp,
        /// How many more of that agent's calls to that upstream have just become overdue.
        others: u64,
    },
    /// A provider's statement shows money that Lango cannot account for.
    StatementDiscrepancy {
        statement: Uuid,
        upstreams: Vec<String>,
        #[serde(flatten)]
        new: super::statements::Discrepancies,
    },
    /// A signed checkpoint of the audit log, as `lango audit verify --checkpoint` reads it.
    Checkpoint(serde_json::Value),
    CutOff {
        agent: Option<Identity>,
        #[serde(flatten)]
        cause: Exhausted,
    },
    Quarantined {
        upstream: String,
    },
    /// The store lacks what happened after some moment, so everything is frozen.
    StoreWentBack {
        frozen_at: Timestamp,
    },
    /// A node's disk is filling, or its clock is wrong.
    NodeFault {
        cause: String,
        message: String,
    },
    /// Another channel has lost a message for good.
    ChannelFailing {
        channel: String,
        cause: String,
    },
    /// Whoever adds or resets a person could act as them, so others should know of it.
    AccountChanged {
        change: String,
        person: Identity,
        by: Option<Identity>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallBrief {
    pub id: Uuid,
    pub agent: Identity,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    pub tool: String,
    pub amount: Option<Money>,
    /// For a list: how many payments the amount is the total of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payments: Option<usize>,
    pub codes: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub simulated: bool,
}

impl CallBrief {
    pub(super) fn of(call: &Call, team: Option<&Team>) -> Self {
        Self {
            id: call.id(),
            agent: call.intent.agent().clone(),
            team: team.map(|team| team.name.clone()),
            tool: call.intent.name.clone(),
            amount: call.intent.amount(),
            payments: (call.batch().map(|batch| batch.payments() as usize))
                .or(Some(call.intent.items.len()).filter(|count| *count > 0)),
            codes: call
                .reasons
                .iter()
                .map(|reason| reason.code.to_string())
                .collect(),
            simulated: call.intent.is_simulated,
        }
    }
}

/// One alert on its way to one channel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    /// Equal for alerts that would say the same thing again.
    pub id: String,
    pub channel: String,
    pub at: Timestamp,
    pub alert: Alert,
    /// `None` once it was delivered or given up.
    pub due_at: Option<Timestamp>,
    /// How often its receiver has said that the request itself is wrong.
    #[serde(default)]
    pub refusals: u8,
}

impl Message {
    pub fn new(channel: &str, fingerprint: &str, alert: Alert, at: Timestamp) -> Self {
        Self {
            id: digest([channel, fingerprint])[..32].to_owned(),
            channel: channel.to_owned(),
            at,
            alert,
            due_at: Some(at),
            refusals: 0,
        }
    }
}

impl Ledger {
    pub(super) fn has_channels(&self) -> bool {
        !self.channels.is_empty()
    }

    /// Also tells each of these channels what needs a person.
    pub fn with_channels(self, channels: Vec<String>) -> Self {
        Self { channels, ..self }
    }

    pub(super) fn notify_of_call(
        &self,
        tx: &mut dyn Tx,
        before: Option<&Call>,
        call: &Call,
    ) -> Stored<()> {
        // A deferred call may get its hold later.
        if before.is_none_or(|before| before.hold.is_none()) {
            self.schedule_reminder(tx, call)?;
        }
        // The rows that a restore made unknown have one alert, which is their batch's.
        if before.is_none() && call.may_be_sent_by.is_some() {
            return Ok(());
        }
        let is_for_a_person = |call: &Call| call.state == State::Unknown && call.check.is_none();
        let brief = || CallBrief::of(call, self.team_of(&call.intent));
        let alert = match &call.hold {
            Some(hold)
                if call.state == State::Held
                    && before.is_none_or(|before| before.state != State::Held) =>
            {
                Alert::Held {
                    call: brief(),
                    approvals_needed: hold.approvals_needed,
                    expires_at: hold.expires_at,
                }
            }
            _ if is_for_a_person(call) && !before.is_some_and(is_for_a_person) => {
                Alert::OutcomeUnknown(brief())
            }
            _ => return Ok(()),
        };
        self.notify_team(
            tx,
            self.team_of(&call.intent),
            &serde_json::to_string(&(&alert, call.updated_at))?,
            alert,
            call.updated_at,
        )
    }

    /// A refusal costs an agent nothing, so each budget and agent is told of once an hour at most.
    pub(super) fn notify_of_cut_off(
        &self,
        tx: &mut dyn Tx,
        call: &Subject,
        cause: &Exhausted,
        now: Timestamp,
    ) -> Stored<()> {
        let fingerprint =
            serde_json::to_string(&(&call.agent, &cause.budget, now.as_second() / 3600))?;
        self.notify_team(
            tx,
            call.agent
                .as_ref()
                .and_then(|agent| self.teams.of_agent(agent)),
            &fingerprint,
            Alert::CutOff {
                agent: call.agent.clone(),
                cause: cause.clone(),
            },
            now,
        )
    }

    /// An upstream that stays in quarantine is told of once a day.
    pub(super) fn notify_of_quarantine(
        &self,
        tx: &mut dyn Tx,
        upstream: &str,
        now: Timestamp,
    ) -> Stored<()> {
        let fingerprint = format!("{upstream} {}", now.as_second() / 86_400);
        self.notify(
            tx,
            &fingerprint,
            Alert::Quarantined {
                upstream: upstream.to_owned(),
            },
            now,
        )
    }

    pub fn notify_of_account(
        &self,
        tx: &mut dyn Tx,
        change: &str,
        person: &Identity,
        by: Option<&Identity>,
        now: Timestamp,
    ) -> Stored<()> {
        let alert = Alert::AccountChanged {
            change: change.to_owned(),
            person: person.clone(),
            by: by.cloned(),
        };
        self.notify(tx, &serde_json::to_string(&(&alert, now))?, alert, now)
    }

    /// Tells every channel of what concerns the whole gateway. For what concerns a call or an agent,
    /// use [`Self::notify_team`].
    pub(super) fn notify(
        &self,
        tx: &mut dyn Tx,
        fingerprint: &str,
        alert: Alert,
        at: Timestamp,
    ) -> Stored<()> {
        enqueue(tx, &self.channels, fingerprint, &alert, at)
    }

    /// Tells a team's channels. Those that no team names stand in for a team that has none, and for
    /// no team. If there are none of those, every channel hears of what belongs to no team.
    pub(super) fn notify_team(
        &self,
        tx: &mut dyn Tx,
        team: Option<&Team>,
        fingerprint: &str,
        alert: Alert,
        at: Timestamp,
    ) -> Stored<()> {
        let mut general = self.channels.clone();
        general.retain(|channel| {
            !self
                .teams
                .iter()
                .any(|team| team.channels.contains(channel))
        });
        let channels = match team {
            Some(team) if !team.channels.is_empty() => &team.channels,
            None if general.is_empty() => &self.channels,
            _ => &general,
        };
        enqueue(tx, channels, fingerprint, &alert, at)
    }
}

/// Adds a message for each channel, to be sent from `at` on.
pub(super) fn enqueue(
    tx: &mut dyn Tx,
    channels: &[String],
    fingerprint: &str,
    alert: &Alert,
    at: Timestamp,
) -> Stored<()> {
    channels.iter().try_for_each(|channel| {
        tx.insert_message(&Message::new(channel, fingerprint, alert.clone(), at))
    })
}
