//! Makes a tower layer of an async function that turns one stage of a call into the next.

use std::sync::Arc;
use std::task::{self, Poll};

use futures_util::future::BoxFuture;
use tower::{Layer, Service, ServiceExt};

use super::telemetry::traces;
use super::{PipelineContext, Stop};

/// As a layer, `StageLayer<F>`; wrapped around the rest of the stack, `StageLayer<F, Rest>`.
#[derive(Clone)]
pub(super) struct StageLayer<F, Rest = ()> {
    context: Arc<PipelineContext>,
    /// The name of the layer's tracing span.
    name: &'static str,
    function: F,
    rest: Arc<Rest>,
}

impl<F> StageLayer<F> {
    pub fn new(context: &Arc<PipelineContext>, name: &'static str, function: F) -> Self {
        Self {
            context: context.clone(),
            name,
            function,
            rest: Arc::default(),
        }
    }
}

impl<F: Clone, Rest> Layer<Rest> for StageLayer<F> {
    type Service = StageLayer<F, Rest>;

    fn layer(&self, rest: Rest) -> Self::Service {
        StageLayer {
            context: self.context.clone(),
            name: self.name,
            function: self.function.clone(),
            rest: Arc::new(rest),
        }
    }
}

impl<F, Rest, In, Out, Running> Service<In> for StageLayer<F, Rest>
where
    F: Fn(Arc<PipelineContext>, In) -> Running,
    Running: Future<Output = Result<Out, Stop>> + Send + 'static,
    Rest: Service<Out, Error = Stop, Future: Send> + Clone + Send + 'static,
    Out: Send,
{
    type Response = Rest::Response;
    type Error = Stop;
    type Future = BoxFuture<'static, Result<Rest::Response, Stop>>;

    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), Stop>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, input: In) -> Self::Future {
        let running = traces::layer(self.name, (self.function)(self.context.clone(), input));
        let rest = Rest::clone(&self.rest);
        Box::pin(async move {
            // A statement of its own, so that this step's span has ended before the next begins.
            let output = running.await?;
            rest.oneshot(output).await
        })
    }
}
