//! API request and response types for calls, including the masking of personal data.

use jiff::Timestamp;
use rmcp::model::CallToolResult;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::BatchView;
use crate::identity::people::Offered;
use crate::identity::people::names::Names;
use crate::ledger::audit::Record;
use crate::ledger::batches::RowOf;
use crate::ledger::payees::names::PayeeName;
use crate::ledger::{
    Call, Callback, CallbackStatus, EscrowStep, Hold, QuorumStatus, Relaying, SecretArguments,
    Settlement,
};
use crate::model::argument_path::ArgumentPath;
use crate::model::caller::Identity;
use crate::model::effect::Effect;
use crate::model::freeze::Target;
use crate::model::mask::{self, Mask};
use crate::model::money::Money;
use crate::model::payee::Payee;
use crate::model::payment::{Direction, Payment};
use crate::model::provider_details::ProviderDetails;
use crate::model::reason::{Code, Reason};
use crate::model::run::RunId;
use crate::model::scope;
use crate::model::state::State;
use crate::server::api::AdminContext;

const HIDDEN: &str = "[personal]";

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct CallView {
    pub id: Uuid,
    /// Identifies this exact call and, while it is held, any warning that a duplicate was sent.
    pub digest: String,
    pub state: State,
    pub agent: Identity,
    pub team: Option<String>,
    /// The person for whom the agent acts.
    pub on_behalf_of: Option<Identity>,
    /// The names of its requester, approvers and settler, where their issuer gives one.
    #[serde(default, skip_serializing_if = "Names::is_empty")]
    pub names: Names,
    pub run: Option<RunId>,
    pub tool: String,
    /// The case of the tool that the call matched.
    pub case: Option<String>,
    pub upstream: String,
    pub effect: Effect,
    pub rail: Option<String>,
    /// The call moves no real money.
    pub simulated: bool,
    /// Fees included. For a list, its total.
    pub amount: Option<Money>,
    /// The part of the amount that is fees.
    pub fee: Option<Money>,
    pub amount_minor: Option<i64>,
    pub currency: Option<String>,
    /// For a list, a summary of its payees.
    pub payee: Option<String>,
    /// Who is being paid. It is shown to approvers while the call is held.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payee_name: Option<PayeeName>,
    /// The payments of a list.
    #[serde(default)]
    pub items: Vec<ItemView>,
    /// For a batch. Its rows have an address of their own.
    pub batch: Option<BatchView>,
    /// For a row of a batch.
    pub row_of: Option<RowOf>,
    /// For a second step: the call whose payment it completes. Amount and payee are that call's.
    pub completes: Option<Uuid>,
    /// The money comes in.
    #[serde(default)]
    pub incoming: bool,
    /// For a later step of an escrow: the step, and the call that opened the escrow. Amount and
    /// payee are then those that the step implies.
    pub escrow_step: Option<(EscrowStep, Uuid)>,
    /// For an escrow or an `upto` payment: how much of it has come back. While the rest counts as
    /// spent, it can be settled in part.
    pub returned: Option<Money>,
    /// For an attached payment: the token, and its chain.
    pub asset: Option<String>,
    pub arguments: Map<String, Value>,
    /// Secret arguments that an approver must give.
    pub missing_secrets: Vec<String>,
    pub reasons: Vec<Reason>,
    pub hold: Option<Hold>,
    /// The time that a rule made it wait for, which may have passed.
    pub deferral: Option<crate::ledger::Deferral>,
    /// For one held call: whose approval it waits for.
    pub quorum_status: Option<QuorumStatus>,
    pub mandate: Option<Uuid>,
    /// The agent's idempotency key. Auditors see a pseudonym of one that holds a long number.
    pub key: Option<String>,
    pub reference: Option<String>,
    /// What the provider said of it.
    #[serde(default)]
    pub provider: ProviderDetails,
    /// When the provider's status tool, or the call's escrow, is next polled.
    #[schemars(with = "Option<String>")]
    pub next_check_at: Option<Timestamp>,
    pub settlement: Option<Settlement>,
    /// The states that a manual settlement can give the call now.
    pub settleable_as: Vec<State>,
    /// After a timeout: until when a late response from the upstream is still accepted.
    #[schemars(with = "Option<String>")]
    pub answer_awaited_until: Option<Timestamp>,
    /// For one waiting call: the freeze that it would wait for once approved.
    pub frozen: Option<Target>,
    /// For one waiting call: payments of the same money to the same payee in the past 30 days, by
    /// any agent.
    pub like: Vec<LikePayment>,
    /// In a list, a result over 16 KB is left out. The call's own address has it.
    #[schemars(with = "Option<Map<String, Value>>")]
    pub result: Option<CallToolResult>,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    #[schemars(with = "String")]
    pub updated_at: Timestamp,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ItemView {
    pub amount: Money,
    pub fee: Option<Money>,
    pub payee: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payee_name: Option<PayeeName>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct LikePayment {
    pub id: Uuid,
    pub agent: Identity,
    pub state: State,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
}

impl From<Call> for LikePayment {
    fn from(call: Call) -> Self {
        Self {
            id: call.id(),
            agent: call.intent.agent().clone(),
            state: call.state,
            created_at: call.created_at,
        }
    }
}

impl AdminContext {
    /// True for approvers and administrators, and false for auditors.
    pub fn acts_on_payments(&self) -> bool {
        self.person.has_any(&[scope::DECIDE, scope::ADMIN])
    }

    /// The same, for one call. Someone sees another team's call only as an auditor does.
    pub fn acts_on(&self, call: &Call) -> bool {
        self.acts_on_payments() && self.permissions.may_decide(call)
    }

    /// Personal data is shown only to someone who has this call to approve, has approved or denied
    /// it, has to check it with its provider, or uploaded it.
    pub fn may_see_personal_data(&self, call: &Call) -> bool {
        let has_decided = |hold: &Hold| hold.was_decided_by(&self.person.id);
        let approves = call.state == State::Held || call.hold.as_ref().is_some_and(has_decided);
        let settles = matches!(call.state, State::Pending | State::Unknown)
            && self.permissions.is_in_team_of(&call.intent);
        (approves && self.person.has(scope::DECIDE) && self.permissions.may_decide(call))
            || (settles && self.person.has(scope::ADMIN))
            || (call.intent.caller.uploader() == Some(&self.person.id) && self.acts_on(call))
    }

    /// What the provider said of a call, as far as the person may read it.
    pub fn provider_details(&self, call: &Call) -> ProviderDetails {
        let mut details = call.provider.clone();
        if !self.acts_on(call) {
            details.erase_personal_data();
        } else if !self.may_see_personal_data(call) {
            details.registered_name = details.registered_name.as_deref().map(mask::initials);
            if let Some(message) = details
                .failure
                .as_mut()
                .and_then(|failure| failure.message.as_mut())
            {
                let profile = self.app().pipeline.profile_of(call.intent.agent());
                *message = profile.mask.text(message);
            }
        }
        details
    }
}

fn names_in(call: &Call, admin: &AdminContext) -> Names {
    let caller = &call.intent.caller;
    let voters = call
        .hold
        .iter()
        .flat_map(|hold| &hold.votes)
        .map(|vote| &vote.by);
    let settler = call.settlement.iter().flat_map(|settlement| &settlement.by);
    let mut names = admin.names.only(
        [&caller.id]
            .into_iter()
            .chain(&caller.on_behalf_of)
            .chain(voters)
            .chain(settler),
    );
    // The requester's own claims are personal data, which auditors do not see.
    if let Some(name) = caller.display_name().filter(|_| admin.acts_on(call)) {
        names.0.entry(caller.id.clone()).or_insert(name);
    }
    names
}

impl CallView {
    pub fn new(call: Call, admin: &AdminContext) -> Self {
        let (intent, is_unmasked) = (&call.intent, admin.may_see_personal_data(&call));
        let acts_on_it = admin.acts_on(&call);
        let team = admin.app().ledger.rules.team_of(intent);
        let implied = intent
            .escrow
            .as_ref()
            .map(|link| (link.amount, &link.payee));
        let (amount, payee) = intent
            .payment_at_stake()
            .map(|payment| (payment.amount, &payment.payee))
            .or(implied)
            .unzip();
        let amount = amount.or(intent.amount());
        let shown = |payee: &Payee| match is_unmasked {
            true => payee.to_string(),
            false => mask::payee(payee),
        };
        let item = |item: &Payment| ItemView {
            amount: item.amount,
            fee: item.fee(),
            payee: shown(&item.payee),
            payee_name: None,
        };
        let mut view = Self {
            case: intent.case.clone(),
            fee: intent.payment_at_stake().and_then(Payment::fee),
            items: intent.items.iter().map(item).collect(),
            batch: call.batch().map(BatchView::from),
            row_of: intent.row_of.clone().map(|row_of| RowOf {
                reference: row_of.reference.clone().filter(|_| admin.acts_on(&call)),
                ..row_of
            }),
            incoming: (intent.payment_at_stake())
                .is_some_and(|payment| payment.direction == Direction::In),
            completes: intent.completes.as_ref().map(|first| first.call),
            id: intent.id,
            digest: call.digest_as_shown(),
            state: call.state,
            agent: intent.agent().clone(),
            team: team.map(|team| team.name.clone()),
            quorum_status: None,
            on_behalf_of: intent.caller.on_behalf_of.clone(),
            names: names_in(&call, admin),
            run: intent.run.clone(),
            tool: intent.name.clone(),
            upstream: intent.upstream.clone(),
            effect: intent.effect,
            amount,
            amount_minor: amount.map(|amount| amount.amount_minor),
            currency: amount.map(|amount| amount.currency.to_string()),
            payee: match &intent.items[..] {
                [] => (payee.map(shown)).or(call.batch().map(|batch| match batch.payments() {
                    1 => "1 payment".to_owned(),
                    count => format!("{count} payments"),
                })),
                [only] => Some(shown(&only.payee)),
                [first, others @ ..] => {
                    Some(format!("{} and {} more", shown(&first.payee), others.len()))
                }
            },
            payee_name: None,
            rail: intent.rail.clone(),
            simulated: intent.is_simulated,
            settleable_as: call.settleable_as(),
            answer_awaited_until: call.answer_awaited(admin.app().ledger.clock.now()),
            frozen: None,
            like: Vec::new(),
            escrow_step: intent.escrow.as_ref().map(|link| (link.step, link.call)),
            returned: amount
                .filter(|_| call.escrow.is_some() || call.can_be_settled_in_part())
                .map(|all| Money {
                    amount_minor: all.amount_minor - call.standing_minor(),
                    ..all
                }),
            asset: intent.x402.as_ref().map(|terms| terms.asset.clone()),
            missing_secrets: call.missing_secrets(),
            key: call.key_as_given().map(|key| mask::label(key, acts_on_it)),
            provider: admin.provider_details(&call),
            next_check_at: (call.check.map(|check| check.next_at.max(call.updated_at)))
                .or(call.escrow.and_then(|escrow| escrow.next_poll_at)),
            // A batch's only argument is a digest of its rows.
            arguments: match intent.batch {
                Some(_) => Map::new(),
                None => intent.arguments.clone(),
            },
            reasons: call.reasons,
            hold: call.hold,
            deferral: call.deferral,
            mandate: call.mandate,
            reference: call.reference,
            settlement: call.settlement,
            result: call.result.map(std::sync::Arc::unwrap_or_clone),
            created_at: call.created_at,
            updated_at: call.updated_at,
        };
        if !is_unmasked {
            // Administrators must be able to read the note and evidence of a manual settlement.
            let as_written = view
                .settlement
                .clone()
                .filter(|settlement| settlement.by.is_some() && admin.person.has(scope::ADMIN));
            let own = team.and_then(|team| team.profile.as_ref());
            view.mask(
                &own.unwrap_or(&admin.app().pipeline.profile).mask,
                &intent.personal,
            );
            view.settlement = as_written.or(view.settlement);
        }
        // Free text may name a customer in ways that masking cannot detect, so auditors see none of
        // it.
        if !acts_on_it {
            view.result = None;
            for reason in &mut view.reasons {
                if reason.is(Code::UpstreamError) {
                    reason.message = format!("Upstream {} failed.", view.upstream);
                } else if reason.is(Code::Denied) {
                    "A person denied this call.".clone_into(&mut reason.message);
                }
            }
            if let Some(settlement) = &mut view.settlement {
                settlement.note = None;
                settlement.evidence = None;
            }
            view.run = view.run.as_ref().map(RunId::pseudonym);
        }
        view
    }

    /// The view of a call with the name of each of its payees, for someone who may see them.
    pub fn with_payee_names(call: Call, names: Vec<PayeeName>, admin: &AdminContext) -> Self {
        let may_see_names = admin.may_see_personal_data(&call);
        let mut view = Self::new(call, admin);
        if !may_see_names {
            return view;
        }
        let is_known = |name: &PayeeName| name.registered.is_some() || name.stated.is_some();
        let mut names = names.into_iter().map(|name| Some(name).filter(is_known));
        for (item, name) in view.items.iter_mut().zip(&mut names) {
            item.payee_name = name;
        }
        view.payee_name = names.next().flatten();
        view
    }

    fn mask(&mut self, mask: &Mask, personal: &[String]) {
        self.arguments
            .iter_mut()
            .filter(|(name, _)| personal.contains(name))
            .for_each(|(_, value)| *value = HIDDEN.into());
        for path in personal {
            ArgumentPath::stored(path).update(&mut self.arguments, |value| *value = HIDDEN.into());
        }
        mask.members(&mut self.arguments);
        let held_for = self.hold.iter_mut().flat_map(|hold| &mut hold.reasons);
        let messages = self
            .reasons
            .iter_mut()
            .chain(held_for)
            .map(|reason| &mut reason.message);
        let notes = self
            .settlement
            .iter_mut()
            .flat_map(|settlement| settlement.note.iter_mut().chain(&mut settlement.evidence));
        messages
            .chain(notes)
            .for_each(|text| *text = mask.text(text));
        self.result = self.result.take().and_then(|result| {
            let mut result = json!(result);
            mask.value(&mut result);
            serde_json::from_value(result).ok()
        });
    }
}

/// An audit record, without its personal part.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TimelineEntry {
    #[serde(default)]
    pub seq: i64,
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub event: String,
    pub actor: Option<Identity>,
    #[serde(default)]
    pub call: Value,
    pub state: Option<State>,
    #[serde(default)]
    pub codes: Vec<String>,
    pub policy_revision: Option<String>,
    #[serde(default)]
    pub detail: Value,
}

impl TimelineEntry {
    pub fn new(record: &Record) -> Option<Self> {
        Some(Self {
            seq: record.seq,
            ..serde_json::from_str(record.body.get()).ok()?
        })
    }
}

/// A callback without its body, which can hold a customer's name or a card's token.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct CallbackView {
    pub id: Uuid,
    pub route: String,
    #[schemars(with = "String")]
    pub received_at: Timestamp,
    pub references: Vec<String>,
    pub says: Option<State>,
    pub fate: CallbackStatus,
    pub call: Option<Uuid>,
    pub repeats: u64,
    pub relay: Option<Relaying>,
}

impl CallbackView {
    pub fn new(
        Callback {
            id,
            route,
            received_at,
            notice,
            fate,
            call,
            repeats,
            relay,
            ..
        }: Callback,
    ) -> Self {
        let (references, says) = notice
            .map(|notice| (notice.references, notice.report.state))
            .unzip();
        Self {
            id,
            route,
            received_at,
            references: references.unwrap_or_default(),
            says,
            fate,
            call,
            repeats,
            relay,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallQuery {
    pub state: Option<State>,
    pub agent: Option<Identity>,
    pub team: Option<String>,
    pub upstream: Option<String>,
    pub direction: Option<Direction>,
    /// A whole payee, receipt, reference, idempotency key, run, agent or id, in any letter case.
    pub search: Option<String>,
    /// The first local date, such as 2026-06-01. A call counts on the day that it was sent.
    #[schemars(with = "Option<String>")]
    pub from: Option<jiff::civil::Date>,
    /// The last local date.
    #[schemars(with = "Option<String>")]
    pub until: Option<jiff::civil::Date>,
    /// Only calls older than this one, for paging.
    pub before: Option<Uuid>,
    /// 100 by default, and 1,000 at most.
    pub limit: Option<u32>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Approval {
    pub proof: Offered,
    /// Approve only if the call still has this digest.
    pub digest: Option<String>,
    /// The approver confirms the five points of an enhanced review.
    pub checklist: bool,
    /// By name, if the call waits for any.
    pub secrets: SecretArguments,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Denial {
    /// Shown to the agent.
    pub note: String,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum Ended {
    Succeeded,
    Failed,
    Reversed,
}

impl From<Ended> for State {
    fn from(ended: Ended) -> Self {
        match ended {
            Ended::Succeeded => Self::Succeeded,
            Ended::Failed => Self::Failed,
            Ended::Reversed => Self::Reversed,
        }
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settling {
    #[serde(rename = "as")]
    pub ended: Ended,
    /// With `succeeded`, for an escrow or an `upto` payment: what the payee took. The rest is given
    /// back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paid: Option<Money>,
    pub note: String,
    pub evidence: Option<String>,
    /// Give the money back although the upstream may still answer that it paid.
    #[serde(default)]
    pub answer_may_come: bool,
    #[serde(default)]
    pub proof: Offered,
}
