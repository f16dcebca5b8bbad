//! The ledger's record of one side-effect call.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use rmcp::model::CallToolResult;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use super::search::references;
use super::settlement::escrow::{dispute_reference, escrow_reference};
use super::settlement::status_checks::Check;
use super::signed_votes::digest_in_round;
use super::{Deferral, Escrow, Intent, Settlement};
use crate::base::redact::REDACTED;
use crate::model::audit::{self, Event};
use crate::model::budget::{Entry, Kind};
use crate::model::caller::Identity;
use crate::model::payment::Direction;
use crate::model::proof::Proof;
use crate::model::provider_details::ProviderDetails;
use crate::model::quorum::Quorum;
use crate::model::reason::{Code, Reason};
use crate::model::state::State;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Vote {
    pub by: Identity,
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub proof: Proof,
    /// The digest of the call that was approved.
    pub digest: String,
    /// Whether the approver confirmed the points of an enhanced review.
    pub checklist: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Hold {
    /// The votes so far and those still to come. It equals the number of votes only when every
    /// demand is met.
    pub approvals_needed: u8,
    /// The demands, if any of them names a group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quorum: Option<Quorum>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub denied_by: Option<Identity>,
    pub votes: Vec<Vote>,
    #[schemars(with = "String")]
    pub expires_at: Timestamp,
    /// Why people were asked. It stays after the call has moved on.
    pub reasons: Vec<Reason>,
    /// The likely duplicate that approvers were warned of.
    pub twin: Option<Uuid>,
    /// Whether they were told that it had been sent.
    pub twin_was_sent: bool,
    /// How many times its votes were cleared, because something came up that the voters had not
    /// been shown.
    #[serde(default)]
    pub round: u32,
    /// The store had lately gone back when the call came, so its key may have been paid before.
    #[serde(default)]
    pub key_may_be_lost: bool,
    /// Digests of the changed or differing names of payees that approvers were warned of.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub name_warnings: BTreeSet<String>,
}

impl Hold {
    pub fn quorum(&self) -> Quorum {
        let plain = || Quorum::of(self.approvals_needed);
        self.quorum.clone().unwrap_or_else(plain)
    }

    /// Adds demands. [`Ledger::count_votes`](super::Ledger::count_votes) must follow.
    pub(super) fn demand(&mut self, more: &Quorum) {
        let mut quorum = self.quorum();
        quorum.include(more);
        self.approvals_needed = quorum.approvals;
        self.quorum = (!quorum.groups.is_empty()).then_some(quorum);
    }

    /// Whether this person approved or denied the call.
    pub fn was_decided_by(&self, person: &Identity) -> bool {
        let voters = self.votes.iter().map(|vote| &vote.by);
        voters.chain(&self.denied_by).any(|by| by == person)
    }

    pub fn is_approved(&self) -> bool {
        self.votes.len() >= self.approvals_needed.into()
    }

    /// A call that takes two people gets an enhanced review, with a checklist.
    pub fn has_checklist(&self) -> bool {
        self.approvals_needed > 1
    }

    /// Whether the call may pay twice, or was approved or cleared under other circumstances.
    pub fn has_warning(&self) -> bool {
        let has_new_endpoint = (self.reasons.iter()).any(|reason| reason.is(Code::EndpointChanged));
        self.twin_was_sent || self.key_may_be_lost || self.round > 0 || has_new_endpoint
    }

    /// Checks what a person ticked on a page that showed them the checklist and the warning.
    pub fn check_review(
        &self,
        checklist_confirmed: bool,
        warning_confirmed: bool,
    ) -> Result<(), Reason> {
        if self.has_checklist() && !checklist_confirmed {
            return Err(
                Code::InvalidRequest.because("Confirm each point of the enhanced review first.")
            );
        }
        if self.has_warning() && !warning_confirmed {
            return Err(Code::InvalidRequest
                .because("It was not approved. Read the warning, and tick its box first."));
        }
        Ok(())
    }
}

/// A refinement of a call's [`State`] that limits what can happen to the call next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Substate {
    /// Unknown, because the provider contradicted the call or itself. Only a person can settle it.
    StatusMismatch,
    /// Unknown, because an unsigned callback says that it was not paid. A late answer does not
    /// settle it.
    ReportedUnpaid,
    /// Failed with a challenge for payment. The same call with a payment attached can take its key.
    PaymentRequired,
}

impl Substate {
    pub(super) fn code(self) -> Code {
        match self {
            Self::StatusMismatch => Code::StatusMismatch,
            Self::ReportedUnpaid => Code::ReportedUnpaid,
            Self::PaymentRequired => Code::PaymentRequired,
        }
    }
}

/// Values of secret arguments. They are kept only while a hold may still need to send them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct SecretArguments(pub Map<String, Value>);

impl std::fmt::Debug for SecretArguments {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub intent: Arc<Intent>,
    pub secrets: SecretArguments,
    pub state: State,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub substate: Option<Substate>,
    /// Why it is in this state.
    pub reasons: Vec<Reason>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub hold: Option<Hold>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deferral: Option<Deferral>,
    /// The mandate whose total the call draws on. If the call also has a hold, people authorised
    /// it, not the mandate.
    pub mandate: Option<Uuid>,
    /// The time whose budget windows its money and cost count in.
    pub counted_at: Timestamp,
    /// While dispatched: until when nobody else may decide its outcome.
    pub lease_ends_at: Option<Timestamp>,
    /// Whether the upstream may have received it, and so whether its cost stands.
    pub sent: bool,
    /// The store keeps it apart from the rest, so that a list need not load it.
    #[serde(default, skip_serializing)]
    pub result: Option<Arc<CallToolResult>>,
    /// The provider's own name for the payment.
    pub reference: Option<String>,
    /// The provider's exact text, where a secret was taken out of `reference`. It is never shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unredacted_reference: Option<String>,
    #[serde(default, skip_serializing_if = "ProviderDetails::is_empty")]
    pub provider: ProviderDetails,
    /// Whether a tool that can be believed will say how it ended.
    pub has_status_tool: bool,
    pub check: Option<Check>,
    pub settlement: Option<Settlement>,
    pub escrow: Option<Escrow>,
    /// After a timeout: until when its upstream's answer is still listened for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer_awaited_until: Option<Timestamp>,
    /// For a call that was waiting in a store that went back: when that was noticed. It may have been
    /// sent at any time until then, since a deferral or a batch's progress moves an expiry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub may_be_sent_by: Option<Timestamp>,
}

pub fn provider_reference(upstream: &str, reference: &str) -> String {
    format!("reference {upstream} {reference}")
}

/// The external reference of a receipt, which is found in any letter case.
pub fn receipt_reference(upstream: &str, receipt: &str) -> String {
    format!("receipt {upstream} {}", receipt.to_ascii_uppercase())
}

impl Call {
    pub fn id(&self) -> Uuid {
        self.intent.id
    }

    /// The reference by which callbacks and status tools know the call.
    pub fn exact_reference(&self) -> Option<&String> {
        self.unredacted_reference
            .as_ref()
            .or(self.reference.as_ref())
    }

    pub fn is(&self, substate: Substate) -> bool {
        self.substate == Some(substate)
    }

    /// The digest that an approver's page carries. It changes when votes are cleared, so a page
    /// from before a warning cannot approve the call.
    pub fn digest_as_shown(&self) -> String {
        match &self.hold {
            Some(hold) if self.state == State::Held => {
                digest_in_round(self.intent.digest(), hold.round)
            }
            _ => self.intent.digest(),
        }
    }

    /// Whether the ledger had lately gone back when this call came, so that its key may have been
    /// paid before.
    pub fn key_may_be_lost(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.key_may_be_lost)
    }

    /// Whether Lango can send it without its agent, which must sign an x402 payment afresh. Of a
    /// batch only the rows are sent.
    pub fn is_ready_to_send(&self) -> bool {
        self.state == State::Queued && self.intent.x402.is_none() && self.batch().is_none()
    }

    /// The secret arguments that an approver has yet to give.
    pub fn missing_secrets(&self) -> Vec<String> {
        self.secrets
            .0
            .iter()
            .filter(|(_, value)| *value == REDACTED)
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// How much of its payment counts as spent.
    pub fn standing_minor(&self) -> i64 {
        if let Some(batch) = self.batch().filter(|_| self.state.keeps_money()) {
            return batch.reserved_minor;
        }
        let amount = self
            .intent
            .payment
            .as_ref()
            .filter(|_| self.state.keeps_money())
            .map(|payment| payment.amount.amount_minor);
        amount.map_or(0, |amount| self.less_returns(amount))
    }

    /// The same, for one of its payments. A list stands or falls whole.
    pub fn standing_part(&self, amount_minor: i64) -> i64 {
        match (self.intent.items.is_empty(), self.state.keeps_money()) {
            (true, _) => self.standing_minor(),
            (false, true) => amount_minor,
            (false, false) => 0,
        }
    }

    /// The identifiers by which providers and later calls refer to this call, and by which a period
    /// finds it. They are indexed, and never removed.
    pub fn external_references(&self) -> Vec<String> {
        let upstream = &self.intent.upstream;
        let references = self
            .exact_reference()
            .into_iter()
            .chain(&self.intent.upstream_key);
        let references = references.map(|reference| provider_reference(upstream, reference));
        let escrow = self
            .escrow
            .iter()
            .map(|escrow| escrow_reference(upstream, &escrow.id));
        let disputes = self
            .escrow
            .iter()
            .flat_map(|escrow| &escrow.disputes)
            .map(|id| dispute_reference(upstream, id));
        let receipt =
            (self.provider.receipt.iter()).map(|receipt| receipt_reference(upstream, receipt));
        references
            .chain(receipt)
            .chain(references::of_time(self.id(), self.counted_at))
            .chain(escrow)
            .chain(disputes)
            .chain(
                self.intent
                    .x402
                    .iter()
                    .map(|attached| attached.nonce.clone()),
            )
            .collect()
    }

    /// When time alone will change this call's state.
    pub fn due_at(&self) -> Option<Timestamp> {
        match self.state {
            State::Held | State::Queued => (self.hold.as_ref().map(|hold| hold.expires_at))
                .or(self.deferral.map(|deferral| deferral.expires_at)),
            State::Dispatched => self.lease_ends_at,
            _ => None,
        }
    }

    /// The budget entries that the call's present state requires.
    pub(super) fn required_entries(&self) -> Vec<Entry> {
        let mut entries = self.intent.entries(self.counted_at);
        entries
            .iter_mut()
            .filter(|entry| entry.kind != Kind::Cost)
            .for_each(|entry| entry.amount = self.standing_part(entry.amount));
        entries.retain(|entry| entry.amount > 0 && (self.state.keeps_money() || self.sent));
        entries
    }

    /// What this call has taken from its mandate's total.
    pub(super) fn mandate_draw_minor(&self) -> i64 {
        let is_out = self
            .intent
            .payment
            .as_ref()
            .is_some_and(|payment| payment.direction == Direction::Out);
        if is_out { self.standing_minor() } else { 0 }
    }

    pub(super) fn moved_to(&self, state: State, reasons: Vec<Reason>, now: Timestamp) -> Self {
        let mut next = Self {
            state,
            substate: None,
            reasons,
            updated_at: now,
            lease_ends_at: None,
            check: None,
            ..self.clone()
        };
        if !state.is_waiting() && state != State::Dispatched {
            next.secrets = SecretArguments::default();
        }
        if state == State::Succeeded {
            next.provider.failure = None;
        }
        next
    }

    pub(super) fn event(&self, kind: audit::Kind, now: Timestamp) -> Event {
        Event::new(kind, now)
            .about(self.intent.subject(), self.state)
            .because(&self.reasons)
    }
}
