//! Shares out the room for requests in progress, their bodies and their unread replies, before any body is read.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderValue, StatusCode, header};
use http_body_util::BodyExt;
use parking_lot::Mutex;

use super::connections::{Activity, Busy};
use super::{MAX_BODY_BYTES, problem};
use crate::model::caller::Identity;
use crate::pipeline::AgentLimits;
use crate::server::App;

/// A body up to this size is no larger than its connection's own buffer, and is not counted.
/// So no number of large bodies can keep an ordinary call out.
pub const SMALL_BODY_BYTES: usize = 8 * 1024;
const SMALL_REPLY_BYTES: usize = 32 * 1024;
const CAPACITY: Load = Load {
    requests: 4096,
    bytes: 64 << 20,
};
const BYTES_EACH: usize = 8 << 20;
/// Beyond `calls_at_once`, so that an agent hears of that limit in band before it meets this one.
const SPARE_REQUESTS_EACH: usize = 256;
/// The last quarter of the room is kept for those who have fewer requests than this.
const MODEST_REQUESTS: usize = 64;
const CAUSE: &str = "TOO_MANY_AT_ONCE";

/// What can be reached without a token. Each has its own share, so that a flood at one spares the others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum RouteClass {
    Console,
    OAuth,
    Callbacks,
    Metrics,
    /// Looking up a sign-in that this node has not seen.
    SignIns,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Holder {
    Caller(Identity),
    /// Those whose whole request has arrived.
    Unauthenticated(RouteClass),
    /// Those who have a long body to send, and may take their time.
    SlowUnauthenticated(RouteClass),
}

#[derive(Clone, Copy, Default)]
struct Load {
    requests: usize,
    bytes: usize,
}

#[derive(Default)]
struct Loads {
    total: Load,
    by_holder: HashMap<Holder, Load>,
}

pub struct LoadShedder {
    pub context: Arc<App>,
    requests_each: usize,
    loads: Mutex<Loads>,
}

/// A part of one holder's share, which is given back when this is dropped.
pub struct Permit {
    shedder: Arc<LoadShedder>,
    holder: Holder,
    load: Load,
}

struct Unread {
    reply: Bytes,
    _permit: Permit,
}

impl AsRef<[u8]> for Unread {
    fn as_ref(&self) -> &[u8] {
        &self.reply
    }
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Overloaded {
    #[error("You have too many requests in progress. This one did nothing; repeat it in a moment.")]
    Share,
    #[error("Too many requests are in progress. This one did nothing; repeat it in a moment.")]
    Total,
}

impl LoadShedder {
    pub fn new(context: Arc<App>, limits: AgentLimits) -> Arc<Self> {
        let requests_each = limits.calls_at_once.get() as usize + SPARE_REQUESTS_EACH;
        Arc::new(Self {
            context,
            requests_each,
            loads: Mutex::default(),
        })
    }

    /// For one request whose body is not read.
    pub fn permit(self: &Arc<Self>, holder: Holder) -> Result<Permit, Overloaded> {
        self.take(
            holder,
            Load {
                requests: 1,
                bytes: 0,
            },
        )
    }

    /// Answers the request if `holder` has room for it, and refuses it at once if not.
    pub async fn serve(
        self: &Arc<Self>,
        holder: Holder,
        mut request: Request,
        next: Next,
    ) -> Response {
        let length = request.body().size_hint().exact();
        let bytes = length.map_or(0, |length| {
            counted(usize::try_from(length).unwrap_or(usize::MAX))
        });
        let permit = match self.take(holder, Load { requests: 1, bytes }) {
            Ok(permit) => permit,
            Err(overloaded) => return overloaded.response(),
        };
        let busy = request
            .extensions_mut()
            .remove::<Arc<Activity>>()
            .map(Activity::busy);
        let response = match length {
            Some(_) => next.run(request).await,
            None => Box::pin(serve_chunked(&permit, request, next)).await,
        };
        let (shedder, holder) = (self.clone(), permit.holder.clone());
        match response.body().size_hint().exact() {
            Some(length) if length <= SMALL_REPLY_BYTES as u64 => response,
            Some(_) => {
                let (parts, body) = response.into_parts();
                let whole = body
                    .collect()
                    .await
                    .map(|whole| whole.to_bytes())
                    .unwrap_or_default();
                Response::from_parts(parts, shedder.charge(&holder, whole).into())
            }
            None => response.map(|stream| {
                Body::new(stream.map_frame(move |frame| {
                    busy.iter().for_each(Busy::took_a_piece_of_its_stream);
                    frame.map_data(|piece| shedder.charge(&holder, piece))
                }))
            }),
        }
    }

    /// A large reply counts against its holder's share until the last of it has been written.
    fn charge(self: &Arc<Self>, holder: &Holder, reply: Bytes) -> Bytes {
        if reply.len() <= SMALL_REPLY_BYTES {
            return reply;
        }
        let permit = self.occupy(
            &mut self.loads.lock(),
            holder.clone(),
            Load {
                requests: 0,
                bytes: reply.len(),
            },
        );
        Bytes::from_owner(Unread {
            reply,
            _permit: permit,
        })
    }

    fn occupy(self: &Arc<Self>, loads: &mut Loads, holder: Holder, load: Load) -> Permit {
        loads.total = loads.total.plus(load);
        let own = loads.by_holder.entry(holder.clone()).or_default();
        *own = own.plus(load);
        Permit {
            shedder: self.clone(),
            holder,
            load,
        }
    }

    fn take(self: &Arc<Self>, holder: Holder, load: Load) -> Result<Permit, Overloaded> {
        let most_requests = match holder {
            Holder::Caller(_) => self.requests_each,
            Holder::Unauthenticated(RouteClass::Callbacks)
            | Holder::SlowUnauthenticated(RouteClass::Callbacks) => 256,
            Holder::Unauthenticated(_) | Holder::SlowUnauthenticated(_) => MODEST_REQUESTS,
        };
        let mut loads = self.loads.lock();
        let own = loads
            .by_holder
            .get(&holder)
            .copied()
            .unwrap_or_default()
            .plus(load);
        let total = loads.total.plus(load);
        let kept_back = if own.requests > MODEST_REQUESTS {
            CAPACITY.requests / 4
        } else {
            0
        };
        let overloaded = if own.requests > most_requests || own.bytes > BYTES_EACH {
            Overloaded::Share
        } else if total.requests + kept_back > CAPACITY.requests
            || (load.bytes > 0 && total.bytes > CAPACITY.bytes)
        {
            Overloaded::Total
        } else {
            return Ok(self.occupy(&mut loads, holder, load));
        };
        self.context.ledger.tally.count(
            CAUSE,
            if let Holder::Caller(id) = &holder {
                Some(id)
            } else {
                None
            },
        );
        Err(overloaded)
    }
}

/// How much of a body of this length counts. No more than the largest body is ever read.
fn counted(length: usize) -> usize {
    if length <= SMALL_BODY_BYTES {
        0
    } else {
        length.min(MAX_BODY_BYTES)
    }
}

/// A body of no stated length takes its room as it arrives, and keeps it until it is answered.
async fn serve_chunked(permit: &Permit, request: Request, next: Next) -> Response {
    let growth = Arc::new(Mutex::new(Vec::new()));
    let (shedder, holder, grown) = (
        permit.shedder.clone(),
        permit.holder.clone(),
        growth.clone(),
    );
    let (mut arrived, mut taken) = (0, 0);
    let request = request.map(|body| {
        Body::from_stream(body.into_data_stream().map(move |chunk| {
            arrived += chunk.as_ref().map_or(0, |chunk| chunk.len());
            if counted(arrived) <= taken {
                return chunk;
            }
            let bytes = (counted(arrived) - taken).next_multiple_of(SMALL_BODY_BYTES);
            taken += bytes;
            let more = shedder.take(holder.clone(), Load { requests: 0, bytes });
            let overloaded = more.as_ref().err().copied();
            grown.lock().push(more);
            overloaded.map_or(chunk, |overloaded| Err(axum::Error::new(overloaded)))
        }))
    });
    let response = next.run(request).await;
    let overloaded = growth
        .lock()
        .iter()
        .find_map(|more| more.as_ref().err().copied());
    overloaded.map_or(response, Overloaded::response)
}

impl Load {
    fn plus(self, more: Self) -> Self {
        Self {
            requests: self.requests + more.requests,
            bytes: self.bytes + more.bytes,
        }
    }

    fn minus(self, less: Self) -> Self {
        Self {
            requests: self.requests - less.requests,
            bytes: self.bytes - less.bytes,
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let loads = &mut *self.shedder.loads.lock();
        loads.total = loads.total.minus(self.load);
        if let Some(own) = loads.by_holder.get_mut(&self.holder) {
            *own = own.minus(self.load);
            if (own.requests, own.bytes) == (0, 0) {
                loads.by_holder.remove(&self.holder);
            }
        }
    }
}

impl Overloaded {
    pub fn response(self) -> Response {
        let mut response = match self {
            Self::Share => problem(
                StatusCode::TOO_MANY_REQUESTS,
                "too_many_requests",
                &self.to_string(),
            ),
            Self::Total => problem(
                StatusCode::SERVICE_UNAVAILABLE,
                "overloaded",
                &self.to_string(),
            ),
        };
        response
            .headers_mut()
            .insert(header::RETRY_AFTER, HeaderValue::from(1));
        response
    }
}
