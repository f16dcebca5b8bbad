//! The call stack, which every tool call crosses.
//!
//! Each layer hands the next a type that only it can construct, so code that forwards a call
//! cannot compile without a policy verdict and a reservation.

mod admit;
mod approval;
mod budget;
mod context;
mod describe;
mod escrow;
mod forward;
mod heard;
mod limits;
mod policy;
mod preview;
mod rail;
mod record;
mod replay;
mod round_trip;
mod scope;
mod step;

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use rmcp::model::{ClientCapabilities, InputResponses, JsonObject};
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceBuilder, ServiceExt};
use uuid::Uuid;

pub use context::Context;
pub use heard::Heard;
pub use limits::{AgentLimits, Limiter, Turn};
pub use preview::Preview;
pub use rail::PAY_TOOL;
pub use round_trip::StateSeal;
pub use scope::missing_scope;
use step::Step;

use crate::audit::Subject;
use crate::auth::Caller;
use crate::catalog::Method;
use crate::ledger::{Call, Refusal, StoreError};
use crate::reason::{Code, Reason};
use crate::run::RunId;
use crate::upstream::Progress;

type Stack = BoxCloneSyncService<Request, Answer, Stop>;

fn stack(context: &Arc<Context>) -> Stack {
    let recording = context.clone();
    let acting = ServiceBuilder::new()
        // Checks the plan against the ledger, and commits it.
        .layer(Step::new(context, admit::admit))
        .layer(Step::new(context, forward::forward))
        .service_fn(move |forwarded| record::record(recording.clone(), forwarded));
    planning(context, acting)
}

/// The layers that only build a plan. A preview crosses the same ones.
fn planning<Rest>(context: &Arc<Context>, rest: Rest) -> BoxCloneSyncService<Request, Rest::Response, Stop>
where
    Rest: Service<budget::Covered, Error = Stop, Future: Send> + Clone + Send + Sync + 'static,
{
    let stack = ServiceBuilder::new()
        // First, because everything after judges the canonical call and never the raw one.
        .layer(Step::new(context, describe::describe))
        // Before replay, so that a token which may not pay cannot read a payment's result.
        .layer(Step::new(context, scope::authorize))
        // Before policy, so that a repeat hears what happened even if the rules have changed.
        .layer(Step::new(context, replay::replay))
        .layer(Step::new(context, policy::judge))
        .layer(Step::new(context, approval::clear))
        .layer(Step::new(context, budget::cover))
        .service(rest);
    BoxCloneSyncService::new(stack)
}

/// A call as an agent made it.
#[derive(Clone)]
pub struct Asked {
    pub caller: Arc<Caller>,
    pub method: Method,
    /// The tool's name, or for anything but a tool call, the method's.
    pub name: String,
    /// The tool's arguments, or the method's parameters.
    pub arguments: JsonObject,
    pub run: Option<RunId>,
    pub relay: Relay,
    /// The upstreams that `lango_pay` has tried, and could not reach.
    passed_over: Vec<String>,
}

impl Asked {
    pub fn new(
        caller: Arc<Caller>,
        method: Method,
        name: String,
        arguments: JsonObject,
        run: Option<RunId>,
        relay: Relay,
    ) -> Self {
        Self { caller, method, name, arguments, run, relay, passed_over: Vec::new() }
    }

    fn is_neutral(&self) -> bool {
        self.method == Method::CallTool && self.name == PAY_TOOL
    }
}

/// What passes between caller and upstream beside the call itself.
#[derive(Clone, Default)]
pub struct Relay {
    /// The part of `_meta` that may go to the upstream.
    pub meta: JsonObject,
    pub progress: Option<Progress>,
    /// What input the caller can give. This and the two after it are for reads only.
    pub capabilities: Option<ClientCapabilities>,
    pub input_responses: Option<InputResponses>,
    pub request_state: Option<String>,
}

enum Request {
    New(Uuid, Box<Asked>),
    Preview(Uuid, Box<Asked>),
    /// A hold that people have approved.
    Approved(Box<Call>),
}

pub enum Answer {
    /// A read that passed every check.
    Read {
        id: Uuid,
        heard: Heard,
    },
    Call {
        call: Box<Call>,
        replayed: bool,
    },
    Refused {
        id: Uuid,
        refusal: Refusal,
    },
}

/// Why a call left the stack before its end.
enum Stop {
    Answered(Box<Answer>),
    /// With what was known of the call by then, if it had been described.
    Refused(Box<(Refusal, Option<Subject>)>),
}

impl From<Reason> for Stop {
    fn from(reason: Reason) -> Self {
        Self::Refused(Box::new((reason.into(), None)))
    }
}

impl From<StoreError> for Stop {
    fn from(_: StoreError) -> Self {
        ledger_unavailable().into()
    }
}

impl From<StoreError> for Refusal {
    fn from(_: StoreError) -> Self {
        ledger_unavailable().into()
    }
}

pub fn ledger_unavailable() -> Reason {
    Code::LedgerUnavailable.because("The gateway cannot write its ledger. Repeat the identical call in a moment.")
}

/// `None` if the store failed, in which case the hold stays queued.
pub type Resuming = Shared<BoxFuture<'static, Option<Call>>>;

/// The way in to the stack.
#[derive(Clone)]
pub struct Calls {
    context: Arc<Context>,
    stack: Arc<Stack>,
    limiter: Arc<Limiter>,
    resuming: Arc<Mutex<HashMap<Uuid, Resuming>>>,
}

impl Calls {
    pub fn new(context: Arc<Context>, limits: AgentLimits) -> Self {
        Self {
            stack: Arc::new(stack(&context)),
            limiter: Arc::new(Limiter::new(limits)),
            resuming: Arc::default(),
            context,
        }
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    pub async fn call(&self, asked: Asked) -> Answer {
        let id = Uuid::now_v7();
        let agent = asked.caller.id.clone();
        let turn = match self.limiter.enter(&agent, self.context.clock.now()) {
            Ok(turn) => turn,
            Err(reason) => {
                self.context.tally.count(Code::RateLimited.as_str(), Some(&agent));
                return Answer::Refused { id, refusal: reason.into() };
            }
        };
        let calls = self.clone();
        let work = async move {
            let _turn = turn;
            if asked.is_neutral() {
                Box::pin(calls.over_each_rail(id, asked)).await
            } else {
                calls.once(id, asked).await
            }
        };
        // Detached, so that a caller who hangs up cannot stop a payment halfway.
        self.context.tasks.spawn(work).await.unwrap_or_else(|_| {
            let message = "The gateway failed while handling this call. Repeat the identical call to learn its state.";
            Answer::Refused { id, refusal: Code::OutcomeUnknown.because(message).into() }
        })
    }

    async fn once(&self, id: Uuid, asked: Asked) -> Answer {
        let key = asked.arguments.get(crate::catalog::KEY_ARGUMENT).and_then(|key| key.as_str()).map(str::to_owned);
        let (agent, tool) = (Some(asked.caller.id.clone()), Some(asked.name.chars().take(128).collect()));
        let asked_for = Subject { id, agent, run: asked.run.clone(), tool, ..Subject::default() };
        match Stack::clone(&self.stack).oneshot(Request::New(id, Box::new(asked))).await {
            Ok(answer) => answer,
            Err(Stop::Answered(answer)) => *answer,
            Err(Stop::Refused(refused)) => {
                let (refusal, described) = *refused;
                Answer::Refused { id, refusal: self.context.refuse(described.unwrap_or(asked_for), key, refusal).await }
            }
        }
    }

    /// Takes an approved hold through the stack again, and gives it as it then stands. Whoever
    /// asks while that is under way waits for the same answer. It goes on if nobody waits.
    pub fn resume(&self, call: Call) -> Resuming {
        let (calls, id) = (self.clone(), call.id());
        let mut resuming = self.resuming.lock();
        let started = resuming.entry(id).or_insert_with(|| {
            let task = self.context.tasks.spawn(async move {
                let stands = calls.recheck_and_send(call).await;
                calls.resuming.lock().remove(&id);
                stands
            });
            task.map(|joined| joined.ok().flatten()).boxed().shared()
        });
        started.clone()
    }

    /// How many approved holds are on their way through the stack.
    pub fn resuming(&self) -> usize {
        self.resuming.lock().len()
    }

    async fn recheck_and_send(&self, call: Call) -> Option<Call> {
        let attempt = async || match Stack::clone(&self.stack).oneshot(Request::Approved(Box::new(call.clone()))).await
        {
            Err(Stop::Refused(refused)) => Some(refused.0),
            Ok(_) | Err(Stop::Answered(_)) => None,
        };
        let mut refusal = attempt().await;
        // The policy's time limit is by the wall clock, and one stall must not end a hold for good.
        if refusal.as_ref().is_some_and(|refusal| refusal.has(Code::PolicyError)) {
            refusal = attempt().await;
        }
        let lasting =
            refusal.filter(|refusal| !refusal.has(Code::LedgerUnavailable) && !refusal.has(Code::ToolWithheld));
        let id = call.id();
        let stands = self.context.transact(move |ledger, tx, now| match lasting {
            Some(refusal) => ledger.block(tx, id, refusal, now),
            None => ledger.call(tx, id, now),
        });
        stands.await.ok().flatten()
    }
}
