//! `lango_preview`: what the stack would do with a call, in transactions that are always undone.

use std::sync::Arc;

use tower::ServiceExt;
use uuid::Uuid;

use super::budget::Covered;
use super::replay::Draft;
use super::{Answer, CallRequest, Entry, Pipeline, PipelineContext, Stop, admit, planning};
use crate::ledger::{Admission, Call, Refusal};

pub enum Preview {
    /// A read that would be forwarded.
    Read,
    /// As it would stand once admitted, or as it stands already if its key was used.
    Call {
        call: Box<Call>,
        replayed: bool,
    },
    Refused(Refusal),
}

impl Pipeline {
    /// The caller has passed the agent's limits, in [`Pipeline::serve_own`].
    pub async fn preview(&self, request: CallRequest) -> Preview {
        self.until_in_force(
            |pipeline| pipeline.preview_once(request.clone()),
            |preview| matches!(preview, Preview::Refused(_)),
        )
        .await
    }

    async fn preview_once(&self, request: CallRequest) -> Preview {
        let context = self.context.clone();
        let stack = planning(
            &self.context,
            tower::service_fn(move |draft| dry_run(context.clone(), draft)),
        );
        match stack
            .oneshot(Entry::New(Uuid::now_v7(), Box::new(request)))
            .await
        {
            Ok(preview) => preview,
            Err(Stop::Refused(refused)) => Preview::Refused(refused.0),
            Err(Stop::HeldOrRepeated(answer)) => match *answer {
                Answer::Call { call, replayed } => Preview::Call { call, replayed },
                Answer::Refused { refusal, .. } => Preview::Refused(refusal),
                Answer::Read { .. } => Preview::Read,
            },
        }
    }
}

async fn dry_run(context: Arc<PipelineContext>, draft: Draft<Covered>) -> Result<Preview, Stop> {
    let intent = draft.call().intent.clone();
    if !intent.effect.is_side_effect() {
        let is_presumed = draft.call().tool.is_presumed_read();
        admit::check_read(draft)?;
        let refusal = context
            .ledger
            .dry_run(move |ledger, tx, now| ledger.admit_read(tx, &intent, is_presumed, now));
        return Ok(refusal
            .await?
            .map_or_else(Preview::Refused, |()| Preview::Read));
    }
    Ok(
        match context
            .ledger
            .dry_run(admit::admission(
                context.clone(),
                draft,
                admit::Purpose::Preview,
            ))
            .await?
        {
            Admission::Dispatched(call) | Admission::Held(call) => Preview::Call {
                call: Box::new(call),
                replayed: false,
            },
            Admission::Replay(call) => Preview::Call {
                call: Box::new(call),
                replayed: true,
            },
            Admission::Refused(refusal) => Preview::Refused(refusal),
        },
    )
}
