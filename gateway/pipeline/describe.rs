//! Works out what a call is: its tool, its canonical arguments and its payment.

use std::sync::Arc;

use rmcp::model::JsonObject;
use uuid::Uuid;

use super::{
    CallRequest, Entry, PipelineContext, Relay, Stop, earlier, escrow, missing_scope, routing,
};
use crate::base::digest::digest;
use crate::identity::access;
use crate::ledger::{Call, Intent, Refusal, SecretArguments};
use crate::model::effect::Effect;
use crate::model::reason::{Code, Reason};
use crate::model::scope;
use crate::policy::{Shadow, ToolInput};
use crate::upstream::attached;
use crate::upstream::catalog::{Checked, KEY_ARGUMENT, Method, Tool};
use crate::upstream::manifest::StatedPayment;

pub(super) struct Described {
    pub tool: Arc<Tool>,
    pub intent: Arc<Intent>,
    pub secrets: SecretArguments,
    pub relay: Relay,
    /// The tool as policy sees it for this call.
    pub for_policy: Arc<ToolInput>,
    /// What the arguments say of payments that go by earlier results.
    pub stated: Vec<StatedPayment>,
    /// Why the earlier results that it names cannot be used. That refuses a new call, but not a
    /// repeat, which must hear of its first call even after its quote has expired.
    pub unresolved: Option<Reason>,
    /// It was decided before, and has been approved since.
    pub is_recheck: bool,
    _checked: (),
}

impl Described {
    pub fn refuse(&self, refusal: impl Into<Refusal>) -> Stop {
        Stop::Refused(Box::new((refusal.into(), Some(self.intent.subject()))))
    }
}

pub(super) async fn describe(
    context: Arc<PipelineContext>,
    entry: Entry,
) -> Result<Arc<Described>, Stop> {
    let (mut approved_escrow, mut held) = (None, None);
    let mut described = match entry {
        Entry::New(id, request) => requested(&context, id, *request).await?,
        Entry::Approved(call) => {
            // A hold outlives its token, but not the revocation of its grant.
            if !access::is_still_granted(&context.identity, &call.intent.caller).await? {
                return Err(super::scope::access_revoked().into());
            }
            approved_escrow = call.intent.escrow.as_ref().map(|link| link.call);
            held = Some(call.intent.clone());
            approved(&context, *call)?
        }
    };
    if described.tool.spec.uses_earlier_results() {
        match Box::pin(earlier::resolve(&context, &described)).await? {
            Ok(intent) => described.intent = Arc::new(intent),
            Err(reason) => described.unresolved = Some(reason),
        }
    }
    described.is_recheck = held.is_some();
    if let Some(held) = held {
        let now = &described.intent;
        if let Some(reason) = &described.unresolved {
            return Err(described.refuse(reason.clone()));
        }
        if (&now.payment, &now.items, &now.completes)
            != (&held.payment, &held.items, &held.completes)
        {
            let message = "Its amount or its payee is no longer the one that approvers saw.";
            return Err(described.refuse(Code::CallChanged.because(message)));
        }
    }
    escrow::link(&context, &mut described).await?;
    if approved_escrow.is_some_and(|id| {
        described
            .intent
            .escrow
            .as_ref()
            .is_none_or(|link| link.call != id)
    }) {
        return Err(described.refuse(
            Code::CallChanged.because("Its id now names another escrow than approvers saw."),
        ));
    }
    Ok(Arc::new(described))
}

async fn requested(
    context: &PipelineContext,
    id: Uuid,
    mut request: CallRequest,
) -> Result<Described, Stop> {
    // A caller who may not use the tool hears that, and nothing about its arguments.
    let caller = request.caller.clone();
    let unless_unauthorized = |needed: &str, reason: Reason| match missing_scope(&caller, needed) {
        Some(refusal) => Stop::Refused(Box::new((refusal, None))),
        None => reason.into(),
    };
    let is_neutral = request.is_neutral();
    let tool = match request.method {
        Method::CallTool if !is_neutral => context.registry.tool(&request.name).await?,
        Method::CallTool => {
            context.registry.settled().await;
            let (tool, arguments) = routing::choose(context, &request)
                .map_err(|reason| unless_unauthorized(scope::EXECUTE, reason))?;
            request.arguments = arguments;
            tool
        }
        method => {
            context.registry.settled().await;
            context
                .registry
                .catalog()
                .resource_catalog
                .route(method, &mut request.arguments)?
        }
    };
    let tool = (tool.clone().select(&mut request.arguments)).map_err(|reason| {
        match tool.is_open_to(&caller) {
            true => reason.into(),
            false => unless_unauthorized(tool.spec.scope(), reason),
        }
    })?;
    new(context, tool.clone(), id, request, is_neutral)
        .map_err(|reason| unless_unauthorized(tool.spec.scope(), reason))
}

fn new(
    context: &PipelineContext,
    tool: Arc<Tool>,
    id: Uuid,
    request: CallRequest,
    is_neutral: bool,
) -> Result<Described, Reason> {
    let CallRequest {
        caller,
        arguments,
        run,
        mut relay,
        row_of,
        stated_name,
        ..
    } = request;
    let Checked {
        key,
        arguments,
        secrets,
        payments,
        stated,
        rail,
    } = tool.check(
        arguments,
        &caller.id,
        context.profile_of(&caller.id).country,
    )?;
    let upstream_key = tool
        .own_key_argument
        .as_ref()
        .and_then(|path| path.get(&arguments)?.as_str())
        .map(str::to_owned);
    let endpoint = tool
        .upstream
        .for_agent(&caller.id)
        .settings
        .endpoint_digest
        .clone();
    let team = context.ledger.rules.teams().of_agent(&caller.id);
    let policy = context.policy.current();
    let mut intent = Intent {
        id,
        salt: Uuid::new_v4(),
        team: team.map(|team| team.name.clone()),
        caller,
        key,
        run,
        name: tool.name().to_owned(),
        upstream: tool.for_policy.upstream.clone(),
        tool: tool.unprefixed_name().to_owned(),
        case: tool.spec.case.clone(),
        definition: tool.definition.clone(),
        has_manifest: tool.has_manifest,
        effect: tool.spec.effect,
        arguments,
        json_arguments: tool.spec.json.iter().map(ToString::to_string).collect(),
        personal: tool.spec.personal_arguments(),
        payment: payments.payment,
        items: payments.items,
        batch: None,
        row_of,
        stated_name,
        completes: None,
        earlier_results: Vec::new(),
        needs_period_totals: policy.reads_period_totals()
            || (context.policy.shadow()).is_some_and(Shadow::reads_period_totals),
        rail,
        cost: tool.cost,
        is_neutral,
        upstream_key,
        escrow: None,
        x402: None,
        is_unmetered: tool.spec.is_unmetered(),
        is_simulated: tool.upstream.settings.is_simulated(),
        endpoint,
        former_upstream: None,
    };
    if attached::payments_in(&relay.meta).next().is_some() {
        attach(context, &tool, &relay.meta, &mut intent)?;
    }
    if intent.effect.is_side_effect() {
        // A second round would be a second send, and an answer from the agent's client approves
        // nothing.
        relay = Relay {
            meta: relay.meta,
            progress: relay.progress,
            ..Relay::default()
        };
    }
    let state = relay.request_state.map(|sealed| {
        context
            .state_seal
            .open(&sealed, &intent, context.ledger.clock.now())
    });
    relay.request_state = state.transpose()?;
    let for_policy =
        match (intent.effect, &intent.rail) == (tool.for_policy.effect, &tool.for_policy.rail) {
            true => tool.for_policy.clone(),
            false => Arc::new(ToolInput {
                effect: intent.effect,
                rail: intent.rail.clone(),
                ..(*tool.for_policy).clone()
            }),
        };
    let intent = Arc::new(intent);
    Ok(Described {
        tool,
        intent,
        secrets,
        relay,
        for_policy,
        stated,
        unresolved: None,
        is_recheck: false,
        _checked: (),
    })
}

/// An attached payment makes a `pay` of whatever call it comes with.
fn attach(
    context: &PipelineContext,
    tool: &Tool,
    meta: &JsonObject,
    intent: &mut Intent,
) -> Result<(), Reason> {
    if tool.method != Method::CallTool {
        return Err(attached::unmeterable("only a tool call can carry one"));
    }
    if matches!(intent.effect, Effect::Pay | Effect::Collect)
        || tool.spec.escrow.is_some()
        || tool.spec.uses_earlier_results()
    {
        return Err(attached::unmeterable(
            "this tool moves money of its own, and one call is one payment",
        ));
    }
    let (payment, terms) = attached::meter(meta, &context.x402_assets, intent.key.is_none())?;
    intent
        .key
        .get_or_insert_with(|| format!("x402-{}", &digest([&terms.nonce])[..32]));
    (intent.effect, intent.rail) = (Effect::Pay, Some(attached::RAIL.to_owned()));
    // The signature is what pays, wherever it is sent.
    let is_test_asset = attached::test_assets(&context.x402_assets).contains(&terms.asset);
    if is_test_asset && intent.is_unmetered && !intent.is_simulated {
        return Err(attached::unmeterable(
            "it is in a test asset, and this tool may move real money",
        ));
    }
    intent.is_simulated = is_test_asset;
    (intent.payment, intent.x402) = (Some(payment), Some(terms));
    Ok(())
}

/// Describes a hold afresh. If today's tool and manifest read it differently, then what would
/// be sent is not what people approved.
fn approved(context: &PipelineContext, call: Call) -> Result<Described, Reason> {
    let held = &call.intent;
    let tool = context
        .registry
        .catalog()
        .of_upstream(&held.upstream, &held.tool)?
        .clone();
    let mut arguments = Tool::arguments_to_send(
        held,
        &context.ledger.store_key.decrypt_arguments(&call.secrets)?,
    );
    arguments.insert(KEY_ARGUMENT.to_owned(), held.key.clone().into());
    let changed =
        || Code::CallChanged.because("The tool or its manifest changed after this call was held.");
    let tool =
        tool.select(&mut arguments)
            .map_err(|reason| match reason.is(Code::ToolWithheld) {
                true => reason,
                false => changed(),
            })?;
    tool.remove_actor(&mut arguments);
    let request = CallRequest::new(
        held.caller.clone(),
        Method::CallTool,
        String::new(),
        arguments,
        held.run.clone(),
        Relay::default(),
    );
    let again = new(context, tool, held.id, request, held.is_neutral)
        .ok()
        .filter(|again| {
            let now = &again.intent;
            now.calls_the_same_as(held)
                && (
                    &now.definition,
                    now.effect,
                    (&now.case, &now.json_arguments),
                    &now.rail,
                    now.is_simulated,
                ) == (
                    &held.definition,
                    held.effect,
                    (&held.case, &held.json_arguments),
                    &held.rail,
                    held.is_simulated,
                )
        });
    let mut again = again.ok_or_else(changed)?;
    // Keep what goes into the digest, since the votes are for that digest.
    let intent = Arc::make_mut(&mut again.intent);
    (intent.salt, intent.former_upstream) = (held.salt, held.former_upstream.clone());
    (intent.row_of, intent.stated_name) = (held.row_of.clone(), held.stated_name.clone());
    intent.team = context
        .ledger
        .rules
        .team_of(held)
        .map(|team| team.name.clone());
    Ok(again)
}
