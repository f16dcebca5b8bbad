//! Sends an admitted call to its upstream.

use std::sync::Arc;

use rmcp::model::{CallToolRequestParams, MetaObject, RequestMetaObject};

use super::admit::{Admitted, Ticket};
use super::describe::Described;
use super::{Context, Stop};
use crate::catalog::Tool;
use crate::upstream::Delivery;

pub(super) struct Forwarded {
    pub call: Arc<Described>,
    pub ticket: Ticket,
    pub delivery: Delivery,
    _sent: (),
}

pub(super) async fn forward(context: Arc<Context>, admitted: Admitted) -> Result<Forwarded, Stop> {
    let (call, ticket) = admitted.into_parts();
    let mut params = CallToolRequestParams::new(call.intent.tool.clone());
    params.arguments = Some(Tool::arguments_to_send(&call.intent, &call.secrets));
    params.meta = (!call.meta.is_empty()).then(|| RequestMetaObject(MetaObject(call.meta.clone())));
    let (upstream, definition) = (&call.tool.upstream, &call.tool.definition);
    let delivery = match ticket {
        Ticket::Read { .. } => upstream.read(params, definition, context.profile.read_deadline).await,
        Ticket::SideEffect(_) => upstream.execute(params, definition).await,
    };
    Ok(Forwarded { call, ticket, delivery, _sent: () })
}
