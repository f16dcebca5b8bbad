//! `lango_pay`: turns an amount, a currency and a payee into a call of one upstream's tool.

use std::sync::Arc;

use rmcp::model::JsonObject;
use serde_json::Value;
use uuid::Uuid;

use super::{Answer, CallRequest, Pipeline, PipelineContext};
use crate::base::text::quoted;
use crate::model::money::{Currency, Money, Unit};
use crate::model::payee::Payee;
use crate::model::reason::{Code, Reason};
use crate::upstream::catalog::{KEY_ARGUMENT, Tool};
use crate::upstream::connection::Circuit;

pub const PAY_TOOL: &str = "lango_pay";
const ARGUMENTS: [&str; 4] = ["amount", "currency", "payee", KEY_ARGUMENT];

impl Pipeline {
    /// Moves on to the next upstream only while the ledger shows that nothing was sent.
    pub(super) async fn with_failover(&self, id: Uuid, mut request: CallRequest) -> Answer {
        let mut answer = self.once(id, request.clone()).await;
        while let Answer::Call { call, .. } = &answer
            && call.may_fail_over()
        {
            request.passed_over.push(call.intent.upstream.clone());
            if choose(&self.context, &request).is_err() {
                break;
            }
            answer = self.once(Uuid::now_v7(), request.clone()).await;
        }
        answer
    }
}

/// The first tool in configured order that can make the payment and is healthy. With none
/// healthy, the first that can, so that the call is still held, replayed or told why not.
pub(super) fn choose(
    context: &PipelineContext,
    request: &CallRequest,
) -> Result<(Arc<Tool>, JsonObject), Reason> {
    let (amount, payee) = payment_in(context, request)?;
    let profile = context.profile_of(&request.caller.id);
    let catalog = context.registry.catalog();
    let mut tools: Vec<_> = catalog
        .tools()
        .filter(|tool| tool.pay_rank().is_some())
        .collect();
    tools.retain(|tool| !request.passed_over.contains(&tool.for_policy.upstream));
    // A real payment must not be "made" by a sandbox, even while every real upstream is down or
    // withheld.
    let mut upstreams = context
        .registry
        .upstreams()
        .values()
        .map(|upstream| &upstream.settings);
    if upstreams.any(|settings| settings.pay_rank.is_some() && !settings.is_simulated()) {
        tools.retain(|tool| !tool.upstream.settings.is_simulated());
    }
    tools.sort_by_key(|tool| (tool.upstream.circuit() == Circuit::Open, tool.pay_rank()));

    let mut objections = String::new();
    for tool in tools {
        for mut arguments in tool.ways_to_pay(amount, &payee) {
            arguments.extend(
                request
                    .arguments
                    .get_key_value(KEY_ARGUMENT)
                    .map(|(name, key)| (name.clone(), key.clone())),
            );
            let objection = match tool.check(arguments.clone(), &request.caller.id, profile.country)
            {
                Err(reason) if reason.is(Code::InvalidIdempotencyKey) => return Err(reason),
                Err(reason) => reason.message,
                Ok(checked)
                    if checked.payments.payment.as_ref().is_none_or(|payment| {
                        (payment.without_fees(), &payment.payee) != (amount, &payee)
                    }) =>
                {
                    continue;
                }
                Ok(checked) => match &checked.rail {
                    Some(rail) if !profile.rails.contains(rail) => {
                        format!("{rail} is not a rail of the profile.")
                    }
                    _ => return Ok((tool.clone(), arguments)),
                },
            };
            objections.push_str(&format!(" {}: {objection}", tool.name()));
        }
    }
    Err(Code::NoRail.because(format!(
        "No upstream here can pay {amount} to {payee}.{objections}"
    )))
}

fn payment_in(context: &PipelineContext, request: &CallRequest) -> Result<(Money, Payee), Reason> {
    let arguments = &request.arguments;
    if let Some(stray) = arguments
        .keys()
        .find(|name| !ARGUMENTS.contains(&name.as_str()))
    {
        let message = format!(
            "This tool has no argument {}. It takes {}.",
            quoted(stray),
            ARGUMENTS.join(", ")
        );
        return Err(Code::InvalidArguments.because(message));
    }
    let invalid = |code: Code, name: &str, cause: String| {
        code.because(format!("`{name}` is not valid: {cause}."))
    };
    let text = |name: &str| match arguments.get(name) {
        Some(Value::Number(number)) if name == "amount" => number.as_str(),
        other => other.and_then(Value::as_str).unwrap_or_default(),
    };
    let currency = text("currency").parse::<Currency>();
    let currency =
        currency.map_err(|error| invalid(Code::InvalidCurrency, "currency", error.to_string()))?;
    let amount = Money::from_argument(text("amount"), Unit::Major, currency);
    let payee = context
        .payee_forms_of(&request.caller.id)
        .parse(text("payee"));
    Ok((
        amount.map_err(|error| invalid(Code::InvalidAmount, "amount", error.to_string()))?,
        payee.map_err(|error| invalid(Code::InvalidPayee, "payee", error.to_string()))?,
    ))
}
