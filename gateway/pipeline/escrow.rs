//! Ties a later step of an escrow to the call that opened it.

use std::sync::Arc;

use super::describe::Described;
use super::{PipelineContext, Stop};
use crate::ledger::{Call, EscrowLink, EscrowStep};
use crate::model::money::Money;
use crate::model::payee::Payee;
use crate::model::reason::Code;

pub(super) async fn link(context: &PipelineContext, call: &mut Described) -> Result<(), Stop> {
    let tool = call.tool.clone();
    let Some((spec, argument)) = tool
        .spec
        .escrow
        .as_ref()
        .and_then(|spec| Some((spec, spec.argument.as_ref()?)))
    else {
        return Ok(());
    };
    let id = call
        .intent
        .arguments
        .get(argument)
        .map(|id| id.as_str().map_or_else(|| id.to_string(), str::to_owned));
    let (upstream, step) = (call.intent.upstream.clone(), spec.step);
    let opening = context.ledger.transact_for_agent(move |ledger, tx, _| {
        ledger.escrow_for(tx, &upstream, step, &id.unwrap_or_default())
    });
    // Someone else's escrow gets the same answer as one that does not exist.
    let opening = opening.await?.filter(|opening| {
        is_party(call, opening) && opening.intent.is_simulated == call.intent.is_simulated
    });
    let Some((opening, payment)) = opening
        .as_ref()
        .and_then(|opening| Some((opening, opening.intent.payment.as_ref()?)))
    else {
        let message = format!(
            "`{argument}` names no escrow that you opened through this gateway, or are the payee of."
        );
        return Err(call.refuse(Code::NotFound.because(message)));
    };

    let mut intent = (*call.intent).clone();
    // A ruling that refunds nothing still releases whatever is held.
    let releases_only = step == EscrowStep::Resolve
        && spec
            .amount
            .as_ref()
            .is_some_and(|amount| amount.is_zero(&intent.arguments));
    let stated = spec.amount.as_ref().filter(|amount| {
        step == EscrowStep::Capture || amount.argument.is_given(&intent.arguments)
    });
    let amount = match stated.filter(|_| !releases_only) {
        Some(stated) => stated
            .read(&mut intent.arguments, payment.amount.currency)
            .map_err(|reason| call.refuse(reason))?,
        None => {
            let escrow = opening
                .escrow
                .as_ref()
                .filter(|_| step == EscrowStep::Release || releases_only);
            let captured = escrow.map_or(0, |escrow| escrow.captured_minor);
            Money {
                amount_minor: (opening.standing_minor() - captured).max(0),
                ..payment.amount
            }
        }
    };
    if amount.amount_minor > payment.amount.amount_minor {
        return Err(call.refuse(
            Code::InvalidAmount.because(format!("The escrow is for only {}.", payment.amount)),
        ));
    }
    // Each agent may have credentials of its own, so the endpoint is compared as the opener has it.
    let settings = &tool.upstream.for_agent(opening.intent.agent()).settings;
    intent.escrow = Some(EscrowLink {
        step,
        call: opening.id(),
        amount,
        payee: payment.payee.clone(),
        has_new_endpoint: opening.intent.endpoint != settings.endpoint_digest,
    });
    call.intent = Arc::new(intent);
    Ok(())
}

fn is_party(call: &Described, opening: &Call) -> bool {
    let agent = call.intent.agent();
    let is_payee = |payee: &Payee| {
        let kind = payee.as_str().split_once(':').map_or("", |(kind, _)| kind);
        Payee::account(&format!(
            "{kind}:{}",
            call.tool.upstream.settings.actor_for(agent)
        ))
        .is_ok_and(|account| account == *payee)
    };
    opening.intent.agent() == agent
        || opening
            .intent
            .payment
            .as_ref()
            .is_some_and(|payment| is_payee(&payment.payee))
}
