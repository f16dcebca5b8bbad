//! Load shedding: bounds the requests in progress, and the memory held by their bodies and unread
//! responses.
//!
//! Each request is charged to a [`Holder`], which has a quota, and to the node's total capacity.
//! The check runs before the body is read, and nothing queues: a request over its quota gets 429,
//! and one over the total capacity gets 503.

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

use super::connections::Activity;
use super::{MAX_BODY_BYTES, problem};
use crate::identity::IdentityContext;
use crate::model::caller::Identity;
use crate::pipeline::AgentLimits;

/// A body up to this size is no larger than its connection's own buffer, and is not counted.
/// So no number of large bodies can keep an ordinary call out.
pub const SMALL_BODY_BYTES: usize = 8 * 1024;
const SMALL_REPLY_BYTES: usize = 32 * 1024;
const CAPACITY: Load = Load {
    requests: 4096,
    bytes: 64 << 20,
};
const BYTES_PER_HOLDER: usize = 8 << 20;
/// Added to `calls_at_once`, so that an agent reaches that limit, which is reported as a tool
/// result, before this one, which is an HTTP error.
const SPARE_REQUESTS_PER_CALLER: usize = 256;
/// The last quarter of the capacity is reserved for holders with at most this many requests.
const LIGHT_LOAD_REQUESTS: usize = 64;
const CAUSE: &str = "TOO_MANY_AT_ONCE";

/// A group of routes that need no token. Each has a separate quota, so that a flood on one does not
/// affect the others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum RouteClass {
    Console,
    OAuth,
    Callbacks,
    Metrics,
    /// Store lookups of session tokens that are not in this node's cache.
    SessionLookups,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Holder {
    Caller(Identity),
    /// Unauthenticated requests whose whole body has arrived.
    Unauthenticated(RouteClass),
    /// Unauthenticated requests with a large or chunked body, which may arrive slowly.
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
    pub identity: Arc<IdentityContext>,
    requests_per_caller: usize,
    loads: Mutex<Loads>,
}

/// Load charged to a holder. Dropping the permit releases the load.
pub struct Permit {
    shedder: Arc<LoadShedder>,
    holder: Holder,
    load: Load,
}

/// A response body that holds its permit until hyper has written and dropped the bytes.
struct ChargedBody {
    reply: Bytes,
    _permit: Permit,
}

impl AsRef<[u8]> for ChargedBody {
    fn as_ref(&self) -> &[u8] {
        &self.reply
    }
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Overloaded {
    #[error("You have too many requests in progress. This one did nothing; repeat it in a moment.")]
    Quota,
    #[error("Too many requests are in progress. This one did nothing; repeat it in a moment.")]
    Total,
}

impl LoadShedder {
    pub fn new(identity: Arc<IdentityContext>, limits: AgentLimits) -> Arc<Self> {
        let requests_per_caller = limits.calls_at_once.get() as usize + SPARE_REQUESTS_PER_CALLER;
        Arc::new(Self {
            identity,
            requests_per_caller,
            loads: Mutex::default(),
        })
    }

    /// Takes a permit for one request, with no body bytes.
    pub fn permit(self: &Arc<Self>, holder: Holder) -> Result<Permit, Overloaded> {
        self.take(
            holder,
            Load {
                requests: 1,
                bytes: 0,
            },
        )
    }

    /// Runs the request if `holder` is within its quota, and otherwise rejects it immediately.
    pub async fn serve(
        self: &Arc<Self>,
        holder: Holder,
        mut request: Request,
        next: Next,
    ) -> Response {
        let length = request.body().size_hint().exact();
        let bytes = length.map_or(0, |length| {
            charged_bytes(usize::try_from(length).unwrap_or(usize::MAX))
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
                    if let Some(busy) = &busy {
                        busy.frame_sent();
                    }
                    frame.map_data(|data| shedder.charge(&holder, data))
                }))
            }),
        }
    }

    /// Charges a large response to its holder until its last byte has been written.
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
        Bytes::from_owner(ChargedBody {
            reply,
            _permit: permit,
        })
    }

    fn occupy(self: &Arc<Self>, loads: &mut Loads, holder: Holder, load: Load) -> Permit {
        loads.total = loads.total.plus(load);
        let held = loads.by_holder.entry(holder.clone()).or_default();
        *held = held.plus(load);
        Permit {
            shedder: self.clone(),
            holder,
            load,
        }
    }

    fn take(self: &Arc<Self>, holder: Holder, load: Load) -> Result<Permit, Overloaded> {
        let max_requests = match holder {
            Holder::Caller(_) => self.requests_per_caller,
            Holder::Unauthenticated(RouteClass::Callbacks)
            | Holder::SlowUnauthenticated(RouteClass::Callbacks) => 256,
            Holder::Unauthenticated(_) | Holder::SlowUnauthenticated(_) => LIGHT_LOAD_REQUESTS,
        };
        let mut loads = self.loads.lock();
        let held = loads
            .by_holder
            .get(&holder)
            .copied()
            .unwrap_or_default()
            .plus(load);
        let total = loads.total.plus(load);
        let reserved = if held.requests > LIGHT_LOAD_REQUESTS {
            CAPACITY.requests / 4
        } else {
            0
        };
        let overloaded = if held.requests > max_requests || held.bytes > BYTES_PER_HOLDER {
            Overloaded::Quota
        } else if total.requests + reserved > CAPACITY.requests
            || (load.bytes > 0 && total.bytes > CAPACITY.bytes)
        {
            Overloaded::Total
        } else {
            return Ok(self.occupy(&mut loads, holder, load));
        };
        self.identity.ledger.tally.count(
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

/// The bytes charged for a body of this length. No more than `MAX_BODY_BYTES` is ever read.
fn charged_bytes(length: usize) -> usize {
    if length <= SMALL_BODY_BYTES {
        0
    } else {
        length.min(MAX_BODY_BYTES)
    }
}

/// Serves a request with no Content-Length. Its body is charged as the chunks arrive, and released
/// when the handler returns. If a chunk exceeds the quota, the body stream fails, and the overload
/// response replaces the handler's.
async fn serve_chunked(permit: &Permit, request: Request, next: Next) -> Response {
    let growth = Arc::new(Mutex::new(Vec::new()));
    let shedder = permit.shedder.clone();
    let holder = permit.holder.clone();
    let grown = growth.clone();
    let (mut arrived, mut taken) = (0, 0);
    let request = request.map(|body| {
        Body::from_stream(body.into_data_stream().map(move |chunk| {
            arrived += chunk.as_ref().map_or(0, |chunk| chunk.len());
            if charged_bytes(arrived) <= taken {
                return chunk;
            }
            let bytes = (charged_bytes(arrived) - taken).next_multiple_of(SMALL_BODY_BYTES);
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
        if let Some(held) = loads.by_holder.get_mut(&self.holder) {
            *held = held.minus(self.load);
            if (held.requests, held.bytes) == (0, 0) {
                loads.by_holder.remove(&self.holder);
            }
        }
    }
}

impl Overloaded {
    pub fn response(self) -> Response {
        let mut response = match self {
            Self::Quota => problem(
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
