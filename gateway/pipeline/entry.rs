//! The pipeline's entry points: new calls, approved holds, and requests that Lango answers itself.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use rmcp::model::JsonObject;
use uuid::Uuid;

use super::telemetry::Metrics;
use super::telemetry::traces::CallSpan;
use super::{
    AgentLimits, AgentPermit, Answer, CallRequest, Entry, Limiter, PipelineContext, Stack, Stop,
    stack,
};
use crate::ledger::{Call, Refusal};
use crate::model::audit::{Event, Kind, Subject};
use crate::model::caller::Identity;
use crate::model::reason::{Code, Reason};
use crate::model::state::State;

/// `None` if the store failed, in which case the hold stays queued.
pub type Resuming = Shared<BoxFuture<'static, Option<Call>>>;

#[derive(Clone)]
pub struct Pipeline {
    pub(super) context: Arc<PipelineContext>,
    pub(super) stack: Arc<Stack>,
    pub metrics: Arc<Metrics>,
    limiter: Arc<Limiter>,
    resuming: Arc<Mutex<HashMap<Uuid, Resuming>>>,
    /// Held while a batch is checked.
    pub(super) batch_turn: Arc<tokio::sync::Mutex<()>>,
}

impl Pipeline {
    pub fn new(context: Arc<PipelineContext>, limits: AgentLimits) -> Self {
        Self {
            stack: Arc::new(stack(&context)),
            limiter: Arc::new(Limiter::new(limits, context.ledger.clock.clone())),
            metrics: Arc::default(),
            resuming: Arc::default(),
            batch_turn: Arc::default(),
            context,
        }
    }

    /// The pipeline for another configuration. It shares this one's rate limits, metrics and work in
    /// progress.
    pub fn with_context(&self, context: Arc<PipelineContext>) -> Self {
        Self {
            stack: Arc::new(stack(&context)),
            context,
            ..self.clone()
        }
    }

    /// Runs `attempt`, and again on the newer pipeline if it is refused and a reload came meanwhile.
    /// A refused call was not sent and took no key, so this cannot repeat a side effect.
    pub(super) async fn until_in_force<'a, T, Attempt: Future<Output = T>>(
        &'a self,
        attempt: impl Fn(&'a Self) -> Attempt,
        is_refused: impl Fn(&T) -> bool,
    ) -> T {
        let mut pipeline = self;
        loop {
            let ended = attempt(pipeline).await;
            match pipeline.context.successor.get() {
                Some(newer) if is_refused(&ended) => pipeline = newer,
                _ => return ended,
            }
        }
    }

    pub async fn call(&self, request: CallRequest) -> Answer {
        let id = Uuid::now_v7();
        let permit = match self.enter(&request.caller.id) {
            Ok(permit) => permit,
            Err(reason) => {
                return Answer::Refused {
                    id,
                    refusal: reason.into(),
                };
            }
        };
        let calls = self.clone();
        let work = async move {
            let _permit = permit;
            match request.is_neutral() {
                true => Box::pin(calls.with_failover(id, request)).await,
                false if request.is_batch() => Box::pin(calls.hold_batch(request)).await,
                false => Box::pin(calls.once(id, request)).await,
            }
        };
        // Detached, so that a caller who hangs up cannot stop a payment halfway.
        self.context.tasks.spawn(work).await.unwrap_or_else(|_| {
            let message = "The gateway failed while handling this call. Repeat the identical call to learn its state.";
            Answer::Refused { id, refusal: Code::OutcomeUnknown.because(message).into() }
        })
    }

    /// Serves a request that Lango answers itself, under the limits of any other call and with the
    /// same evidence.
    pub async fn serve_own<T>(
        &self,
        agent: &Identity,
        subject: Subject,
        work: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        let (_permit, ledger) = (self.enter(agent)?, &self.context.ledger);
        let served = async { Ok((ledger.store.audit_slot().await?, work.await?)) };
        match served.await {
            Ok((slot, answer)) => {
                let event =
                    Event::new(Kind::Read, ledger.clock.now()).about(subject, State::Succeeded);
                ledger.disk.record_read(slot, event, &ledger.tally);
                Ok(answer)
            }
            Err(refusal) => Err(self.context.refuse(subject, None, refusal).await),
        }
    }

    /// The limits that apply before any work is done. Their refusals are counted, since recording
    /// each would be work.
    fn enter(&self, agent: &Identity) -> Result<AgentPermit, Reason> {
        let ledger = &self.context.ledger;
        let count = |code: Code| ledger.tally.count(code.as_str(), Some(agent));
        ledger
            .disk
            .check()
            .inspect_err(|_| count(Code::LedgerUnavailable))?;
        self.limiter
            .enter(agent)
            .inspect_err(|_| count(Code::RateLimited))
    }

    pub(super) async fn once(&self, id: Uuid, request: CallRequest) -> Answer {
        let key = request
            .arguments
            .get(crate::upstream::catalog::KEY_ARGUMENT)
            .and_then(|key| key.as_str())
            .map(str::to_owned);
        let (agent, tool) = (
            Some(request.caller.id.clone()),
            Some(request.name.chars().take(128).collect()),
        );
        let requested = Subject {
            id,
            agent,
            run: request.run.clone(),
            tool,
            ..Subject::default()
        };
        let span = CallSpan::start(request.method.into(), &request.relay.meta);
        match self
            .run_observed(id, span, Entry::New(id, Box::new(request)))
            .await
        {
            Ok(delivered) => delivered.answer,
            Err(Stop::HeldOrRepeated(answer)) => *answer,
            Err(Stop::Refused(refused)) => {
                let (refusal, described) = *refused;
                Answer::Refused {
                    id,
                    refusal: self
                        .context
                        .refuse(described.unwrap_or(requested), key, refusal)
                        .await,
                }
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
                // Even after a panic the entry must go, or this node could never resume the hold.
                let latest = AssertUnwindSafe(calls.recheck_and_send(call))
                    .catch_unwind()
                    .await
                    .ok()
                    .flatten();
                calls.resuming.lock().remove(&id);
                latest
            });
            task.map(|joined| joined.ok().flatten()).boxed().shared()
        });
        started.clone()
    }

    async fn recheck_and_send(&self, call: Call) -> Option<Call> {
        let attempt = async || {
            let span = CallSpan::start("approved hold", &JsonObject::new());
            match self
                .run_observed(call.id(), span, Entry::Approved(Box::new(call.clone())))
                .await
            {
                Err(Stop::Refused(refused)) => Some(refused.0),
                Ok(_) | Err(Stop::HeldOrRepeated(_)) => None,
            }
        };
        let mut refusal = attempt().await;
        // The policy's time limit is by the wall clock, and one stall must not end a hold for good.
        if refusal
            .as_ref()
            .is_some_and(|refusal| refusal.has(Code::PolicyError))
        {
            refusal = attempt().await;
        }
        // A refusal that was reached under a wrong clock must not end the hold.
        let refusal = refusal.filter(|refusal| {
            !refusal.has(Code::ClockWrong) && self.context.ledger.clock_check.check().is_ok()
        });
        let lasting = refusal.filter(|refusal| {
            !refusal.has(Code::LedgerUnavailable) && !refusal.has(Code::ToolWithheld)
        });
        let id = call.id();
        let latest = self
            .context
            .ledger
            .transact(move |ledger, tx, now| match lasting {
                Some(refusal) => ledger.block(tx, id, refusal, now),
                None => ledger.call(tx, id, now),
            });
        latest.await.ok().flatten()
    }
}
