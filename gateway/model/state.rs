//! The states of a call, the legal transitions, and which states reserve money.

use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
    strum::Display,
    strum::IntoStaticStr,
    clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum State {
    /// Waiting for people.
    Held,
    Denied,
    Expired,
    Cancelled,
    /// Refused outright, or failed its recheck after approval.
    Blocked,
    /// Approved, and waiting for its upstream, a freeze, a deferral or a signature.
    Queued,
    /// Sent, or about to be. No answer yet.
    Dispatched,
    /// The provider accepted it and has not said how it ended.
    Pending,
    Succeeded,
    /// Proven not to have moved money.
    Failed,
    /// It may have moved money.
    Unknown,
    /// The provider returned the money, after a success or in place of one.
    Reversed,
    /// A batch with no row left to send. Each row has an outcome of its own.
    Completed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Allow,
    Block,
    Escalate,
}

impl State {
    /// The table of legal transitions, which the ledger checks at every commit. `before` is `None`
    /// for a new call. `docs/concepts/architecture.md` draws it.
    pub fn may_follow(self, before: Option<Self>) -> bool {
        use State::{
            Blocked, Cancelled, Completed, Denied, Dispatched, Expired, Failed, Held, Pending,
            Queued, Reversed, Succeeded, Unknown,
        };
        let legal: &[Self] = match before {
            // Unknown: the call was in flight when the store was rolled back to a copy without it.
            // Queued: a row of an approved batch.
            None => &[Held, Queued, Dispatched, Unknown],
            // Unknown: the store was rolled back, and the call may have been sent since.
            // Completed: the same for a batch, whose rows become unknown.
            Some(Held) => &[Queued, Denied, Expired, Cancelled, Unknown, Completed],
            Some(Queued) => &[
                Dispatched, Held, Blocked, Denied, Expired, Cancelled, Unknown, Completed,
            ],
            // Queued: an approved call provably did not reach its upstream.
            Some(Dispatched) => &[Pending, Succeeded, Failed, Unknown, Queued],
            Some(Pending) => &[Succeeded, Failed, Reversed, Unknown],
            Some(Unknown) => &[Pending, Succeeded, Failed, Reversed],
            // From here on, only later evidence or a person's correction changes a call.
            Some(Succeeded) => &[Reversed, Failed, Unknown],
            Some(Failed) => &[Succeeded, Pending, Unknown],
            Some(Reversed) => &[Succeeded],
            Some(Denied | Expired | Cancelled | Blocked | Completed) => &[],
        };
        // A call's details can change within a state, but dispatching it again would send it twice.
        legal.contains(&self) || (before == Some(self) && self != Dispatched)
    }

    /// Whether the call's money counts against budgets.
    pub fn keeps_money(self) -> bool {
        matches!(
            self,
            Self::Held
                | Self::Queued
                | Self::Dispatched
                | Self::Pending
                | Self::Succeeded
                | Self::Unknown
        )
    }

    /// Whether the call has not been sent and still can be.
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Held | Self::Queued)
    }

    /// Whether the call is yet to be sent, or its outcome to be learnt.
    pub fn is_open(self) -> bool {
        self.is_waiting() || matches!(self, Self::Dispatched | Self::Pending | Self::Unknown)
    }

    /// Whether this is a final outcome that a provider can report.
    pub fn is_reported_end(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Reversed)
    }

    pub fn decision(self) -> Decision {
        match self {
            Self::Held | Self::Queued => Decision::Escalate,
            Self::Denied | Self::Expired | Self::Cancelled | Self::Blocked => Decision::Block,
            Self::Dispatched
            | Self::Pending
            | Self::Succeeded
            | Self::Failed
            | Self::Unknown
            | Self::Reversed
            | Self::Completed => Decision::Allow,
        }
    }
}
