//! The document that policies see as `input`. `policies/input.schema.json` describes it.
//!
//! What is absent is left out rather than null, because Rego counts null as true.

use jiff::Timestamp;
use rmcp::model::{InputResponses, ToolAnnotations};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::ledger::batches::BatchFacts;
use crate::ledger::{EscrowStep, Facts, History, Intent};
use crate::model::caller::Caller;
use crate::model::effect::Effect;
use crate::model::money::Currency;
use crate::model::payee::Payee;
use crate::model::payment::{Direction, Payment};
use crate::model::profile::Profile;

#[derive(Clone, Debug, Serialize)]
pub struct ToolInput {
    /// The upstream's name for the tool, without the prefix.
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub case: Option<String>,
    pub upstream: String,
    pub effect: Effect,
    pub annotations: ToolAnnotations,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rail: Option<String>,
    /// Whether it needs a network beyond this machine.
    pub remote: bool,
    /// Whether it moves or commits money that its arguments do not state.
    pub implicit_amount: bool,
}

#[derive(Serialize)]
struct PaymentInput<'a> {
    amount_minor: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    fee_minor: Option<i64>,
    currency: Currency,
    payee: &'a Payee,
    direction: Direction,
}

impl<'a> From<&'a Payment> for PaymentInput<'a> {
    fn from(
        Payment {
            amount,
            fee_minor,
            payee,
            direction,
        }: &'a Payment,
    ) -> Self {
        Self {
            amount_minor: amount.amount_minor,
            fee_minor: (*fee_minor != 0).then_some(*fee_minor),
            currency: amount.currency,
            payee,
            direction: *direction,
        }
    }
}

#[derive(Serialize)]
struct ListInput<'a> {
    total_minor: i64,
    items: Vec<ItemInput<'a>>,
}

/// What stands in for the input's own `payment` and `history` while one item is judged.
#[derive(Serialize)]
struct ItemInput<'a> {
    payment: PaymentInput<'a>,
    history: &'a History,
}

impl<'a> ListInput<'a> {
    fn new(items: &'a [Payment], histories: impl Iterator<Item = &'a History>) -> Option<Self> {
        let item = |(payment, history): (&'a Payment, _)| ItemInput {
            payment: payment.into(),
            history,
        };
        (!items.is_empty()).then(|| Self {
            total_minor: items.iter().map(|item| item.amount.amount_minor).sum(),
            items: items.iter().zip(histories).map(item).collect(),
        })
    }
}

#[derive(Serialize)]
struct EscrowInput<'a> {
    step: EscrowStep,
    amount_minor: i64,
    currency: Currency,
    payee: &'a Payee,
}

#[derive(Serialize)]
struct MandateInput {
    id: Uuid,
    currency: Currency,
    total_minor: i64,
    per_call_minor: i64,
}

#[derive(Serialize)]
struct AgentInput<'a> {
    #[serde(flatten)]
    caller: &'a Caller,
    #[serde(skip_serializing_if = "Option::is_none")]
    team: Option<&'a str>,
}

#[derive(Serialize)]
pub struct Input<'a> {
    agent: AgentInput<'a>,
    tool: &'a ToolInput,
    arguments: &'a Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    input_responses: Option<&'a InputResponses>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payment: Option<PaymentInput<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    list: Option<ListInput<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    completes: Option<PaymentInput<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    batch: Option<BatchFacts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    escrow: Option<EscrowInput<'a>>,
    history: &'a History,
    #[serde(skip_serializing_if = "Option::is_none")]
    mandate: Option<MandateInput>,
    profile: &'a RawValue,
    /// Nanoseconds since 1970, which is what Rego's `time` functions take.
    now: i64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    simulated: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    was_deferred: bool,
}

impl<'a> Input<'a> {
    pub fn new(
        intent: &'a Intent,
        tool: &'a ToolInput,
        input_responses: Option<&'a InputResponses>,
        facts: &'a Facts,
        profile: &'a Profile,
        now: Timestamp,
    ) -> Self {
        Self {
            agent: AgentInput {
                caller: &intent.caller,
                team: intent.team.as_deref(),
            },
            tool,
            arguments: &intent.arguments,
            input_responses,
            payment: intent.payment.as_ref().map(PaymentInput::from),
            list: ListInput::new(&intent.items, facts.items.iter()),
            completes: (intent.completes.as_ref()).map(|first| (&first.payment).into()),
            escrow: intent.escrow.as_ref().map(|link| EscrowInput {
                step: link.step,
                amount_minor: link.amount.amount_minor,
                currency: link.amount.currency,
                payee: &link.payee,
            }),
            batch: facts.batch,
            history: &facts.history,
            mandate: facts.mandate().map(|terms| MandateInput {
                id: terms.id,
                currency: terms.total.currency,
                total_minor: terms.total.amount_minor,
                per_call_minor: terms.per_call.amount_minor,
            }),
            profile: &profile.for_policy,
            now: nanoseconds(now),
            simulated: intent.is_simulated,
            was_deferred: facts.was_deferred,
        }
    }

    /// The input that a gateway with an empty ledger would build, without `profile` and `now`.
    pub fn of_first_call(
        agent: &Caller,
        tool: &ToolInput,
        arguments: &Map<String, Value>,
        payment: Option<&Payment>,
        items: &[Payment],
    ) -> Value {
        let mut input = json!({ "agent": agent, "tool": tool, "arguments": arguments, "history": History::default() });
        if let Some(payment) = payment {
            input["payment"] = json!(PaymentInput::from(payment));
            let (history, histories) = History::of_first_call(items);
            input["history"] = json!(history);
            if let Some(list) = ListInput::new(items, histories.iter()) {
                input["list"] = json!(list);
            }
        }
        input
    }
}

pub(super) fn nanoseconds(at: Timestamp) -> i64 {
    at.as_millisecond().saturating_mul(1_000_000)
}
