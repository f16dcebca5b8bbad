//! Works out what a call is: its tool, its canonical arguments and its payment.

use std::sync::Arc;

use uuid::Uuid;

use super::{Asked, Context, Relay, Request, Stop};
use crate::catalog::{Checked, KEY_ARGUMENT, Method, Tool};
use crate::ledger::{Call, Intent, Refusal, SecretArguments};
use crate::policy::ToolInput;
use crate::reason::{Code, Reason};

pub(super) struct Described {
    pub tool: Arc<Tool>,
    pub intent: Arc<Intent>,
    pub secrets: SecretArguments,
    pub relay: Relay,
    /// The tool as policy sees it for this call.
    pub for_policy: Arc<ToolInput>,
    _checked: (),
}

impl Described {
    pub fn refuse(&self, refusal: impl Into<Refusal>) -> Stop {
        Stop::Refused(Box::new((refusal.into(), Some(self.intent.subject()))))
    }
}

pub(super) async fn describe(context: Arc<Context>, request: Request) -> Result<Arc<Described>, Stop> {
    let described = match request {
        Request::New(id, mut asked) => {
            let tool = match asked.method {
                Method::CallTool => context.registry.tool(&asked.name).await?,
                method => {
                    context.registry.settled().await;
                    context.registry.catalog().library.route(method, &mut asked.arguments)?
                }
            };
            // A caller who may not use the tool hears that, and nothing about its arguments.
            let unauthorized = super::scope::missing_scope(&asked.caller, tool.spec.scope());
            match (new(&context, tool, id, *asked), unauthorized) {
                (Err(_), Some(refusal)) => return Err(Stop::Refused(Box::new((refusal, None)))),
                (described, _) => described?,
            }
        }
        Request::Approved(call) => approved(&context, *call)?,
    };
    Ok(Arc::new(described))
}

fn new(context: &Context, tool: Arc<Tool>, id: Uuid, asked: Asked) -> Result<Described, Reason> {
    let Asked { caller, arguments, run, mut relay, .. } = asked;
    let Checked { key, arguments, secrets, payment, rail } =
        tool.check(arguments, &caller.id, context.profile.country)?;
    let intent = Intent {
        id,
        caller,
        key,
        run,
        name: tool.name().to_owned(),
        upstream: tool.for_policy.upstream.clone(),
        tool: tool.own_name().to_owned(),
        definition: tool.definition.clone(),
        has_manifest: tool.has_manifest,
        effect: tool.spec.effect,
        arguments,
        personal: tool.spec.personal_arguments(),
        payment,
        cost: tool.cost,
    };
    if intent.effect.is_side_effect() {
        // A second round would be a second send, and an answer from the agent's client approves nothing.
        relay = Relay { meta: relay.meta, progress: relay.progress, ..Relay::default() };
    }
    let state = relay.request_state.map(|sealed| context.state_seal.open(&sealed, &intent, context.clock.now()));
    relay.request_state = state.transpose()?;
    let for_policy = match rail {
        Some(_) => Arc::new(ToolInput { rail, ..(*tool.for_policy).clone() }),
        None => tool.for_policy.clone(),
    };
    Ok(Described { tool, intent: Arc::new(intent), secrets, relay, for_policy, _checked: () })
}

/// Describes a hold afresh. If today's tool and manifest read it differently, then what would
/// be sent is not what people approved.
fn approved(context: &Context, call: Call) -> Result<Described, Reason> {
    let held = &call.intent;
    let tool = context.registry.catalog().of_upstream(&held.upstream, &held.tool)?.clone();
    let mut arguments = Tool::arguments_to_send(held, &call.secrets);
    arguments.insert(KEY_ARGUMENT.to_owned(), held.key.clone().into());
    let asked = Asked {
        caller: held.caller.clone(),
        method: Method::CallTool,
        name: String::new(),
        arguments,
        run: held.run.clone(),
        relay: Relay::default(),
    };
    let again = new(context, tool, held.id, asked).ok().filter(|again| {
        let now = &again.intent;
        now.asks_the_same_as(held)
            && (&now.definition, now.effect, &now.payment) == (&held.definition, held.effect, &held.payment)
    });
    again.ok_or_else(|| Code::CallChanged.because("The tool or its manifest changed after this call was held."))
}
