//! The pipeline: the tower stack that every call crosses. [`stack`] is the one place that gives its
//! order.
//!
//! Each layer hands the next a type that only it can construct. Sending a side effect also takes a
//! permit, which only a committed admission makes.

mod admit;
mod agent_limits;
mod approval;
pub mod batch;
mod budget;
mod context;
mod describe;
mod earlier;
mod entry;
mod escrow;
mod forward;
mod layer;
mod look_up;
mod observe;
mod own_reads;
mod policy;
mod preview;
mod record;
mod replay;
mod request_state;
mod response;
mod routing;
mod scope;
pub mod telemetry;

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use rmcp::model::{ClientCapabilities, InputResponses, JsonObject};
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceBuilder};
use uuid::Uuid;

pub use agent_limits::{AgentLimits, AgentPermit, Limiter};
pub use context::PipelineContext;
pub use entry::Pipeline;
use layer::StageLayer;
pub use preview::Preview;
pub use request_state::StateSeal;
pub use response::UpstreamResponse;
pub use routing::PAY_TOOL;
pub use scope::missing_scope;

use crate::ledger::batches::RowOf;
use crate::ledger::{Call, Intent, Refusal, StoreError};
use crate::model::audit::Subject;
use crate::model::caller::Caller;
use crate::model::reason::{Reason, ledger_unavailable};
use crate::model::run::RunId;
use crate::pipeline::telemetry::traces;
use crate::upstream::catalog::Method;
use crate::upstream::connection::Progress;

type Stack = BoxCloneSyncService<Entry, Delivered, Stop>;

fn stack(context: &Arc<PipelineContext>) -> Stack {
    let recording = context.clone();
    let acting = ServiceBuilder::new()
        // Runs the checks that the layers above attached, and commits the result.
        .layer(StageLayer::new(context, "admit", admit::admit))
        .layer(StageLayer::new(context, "forward", forward::forward))
        .service_fn(move |forwarded: forward::Forwarded| {
            let (intent, upstream_took) = (forwarded.call.intent.clone(), forwarded.took);
            let recorded = traces::layer("record", record::record(recording.clone(), forwarded));
            recorded.map_ok(move |answer| Delivered {
                answer,
                intent,
                upstream_took,
            })
        });
    planning(context, acting)
}

/// The checks, in the order in which they apply. A preview crosses the same ones.
fn planning<Rest>(
    context: &Arc<PipelineContext>,
    rest: Rest,
) -> BoxCloneSyncService<Entry, Rest::Response, Stop>
where
    Rest: Service<replay::Draft<budget::Covered>, Error = Stop, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
{
    let stack = ServiceBuilder::new()
        // First, because everything after judges the canonical call and never the raw one.
        .layer(StageLayer::new(context, "describe", describe::describe))
        // Before replay, so that a token which may not pay cannot read a payment's result.
        .layer(StageLayer::new(context, "scope", scope::authorize))
        // Before policy, so that a repeat hears what happened even if the rules have changed.
        .layer(StageLayer::new(context, "replay", replay::replay))
        .layer(StageLayer::new(context, "policy", policy::judge))
        .layer(StageLayer::new(context, "approval", approval::clear))
        .layer(StageLayer::new(context, "budget", budget::cover))
        .service(rest);
    BoxCloneSyncService::new(stack)
}

/// A call as an agent made it.
#[derive(Clone)]
pub struct CallRequest {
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
    /// For a person's batch: the rows of their sheet.
    uploaded: Option<Vec<batch::AskedRow>>,
    /// This and the next are for one row of a batch.
    row_of: Option<RowOf>,
    stated_name: Option<String>,
}

impl CallRequest {
    pub fn new(
        caller: Arc<Caller>,
        method: Method,
        name: String,
        arguments: JsonObject,
        run: Option<RunId>,
        relay: Relay,
    ) -> Self {
        Self {
            caller,
            method,
            name,
            arguments,
            run,
            relay,
            passed_over: Vec::new(),
            uploaded: None,
            row_of: None,
            stated_name: None,
        }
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

#[derive(Clone)]
enum Entry {
    New(Uuid, Box<CallRequest>),
    /// A hold that people have approved.
    Approved(Box<Call>),
}

pub enum Answer {
    /// A read that passed every check.
    Read {
        id: Uuid,
        response: UpstreamResponse,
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

/// A call that crossed the whole stack.
struct Delivered {
    answer: Answer,
    intent: Arc<Intent>,
    upstream_took: Duration,
}

/// Why a call left the stack before its end.
enum Stop {
    HeldOrRepeated(Box<Answer>),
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
