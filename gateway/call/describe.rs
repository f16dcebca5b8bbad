//! Works out what a call is: its tool, its canonical arguments and its payment.

use std::sync::Arc;

use rmcp::model::JsonObject;
use uuid::Uuid;

use super::{Asked, Context, Request, Stop};
use crate::catalog::{Checked, KEY_ARGUMENT, Tool};
use crate::ledger::{Call, Intent, Refusal, SecretArguments};
use crate::reason::{Code, Reason};

pub(super) struct Described {
    pub tool: Arc<Tool>,
    pub intent: Arc<Intent>,
    pub secrets: SecretArguments,
    pub meta: JsonObject,
    _checked: (),
}

impl Described {
    pub fn refuse(&self, refusal: impl Into<Refusal>) -> Stop {
        Stop::Refused(Box::new((refusal.into(), Some(self.intent.subject()))))
    }
}

pub(super) async fn describe(context: Arc<Context>, request: Request) -> Result<Arc<Described>, Stop> {
    let described = match request {
        Request::New(id, asked) => {
            let tool = context.registry.tool(&asked.name).await?;
            // A caller who may not use the tool hears that, and nothing about its arguments.
            let unauthorized = super::scope::missing_scope(&asked.caller, tool.spec.scope());
            match (new(&context, tool, id, asked), unauthorized) {
                (Err(_), Some(refusal)) => return Err(Stop::Refused(Box::new((refusal, None)))),
                (described, _) => described?,
            }
        }
        Request::Approved(call) => approved(&context, *call)?,
    };
    Ok(Arc::new(described))
}

fn new(context: &Context, tool: Arc<Tool>, id: Uuid, asked: Asked) -> Result<Described, Reason> {
    let Asked { caller, arguments, run, meta, .. } = asked;
    let Checked { key, arguments, secrets, payment } = tool.check(arguments, &caller.id, context.profile.country)?;
    let intent = Intent {
        id,
        caller,
        key,
        run,
        name: tool.name().to_owned(),
        upstream: tool.for_policy.upstream.clone(),
        tool: tool.own_name().to_owned(),
        definition: tool.definition.clone(),
        effect: tool.spec.effect,
        arguments,
        personal: tool.spec.personal_arguments(),
        payment,
        cost: tool.cost,
    };
    Ok(Described { tool, intent: Arc::new(intent), secrets, meta, _checked: () })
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
        name: String::new(),
        arguments,
        run: held.run.clone(),
        meta: JsonObject::new(),
    };
    let again = new(context, tool, held.id, asked).ok().filter(|again| {
        let now = &again.intent;
        now.asks_the_same_as(held)
            && (&now.definition, now.effect, &now.payment) == (&held.definition, held.effect, &held.payment)
    });
    again.ok_or_else(|| Code::CallChanged.because("The tool or its manifest changed after this call was held."))
}
