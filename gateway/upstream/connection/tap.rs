//! Watches the messages of one connection, in order, before rmcp acts on them.
//!
//! Everything that an upstream says passes here, so this is where its credentials are redacted:
//! in lists, prompts, resources, notifications and errors alike. Two answers pass unredacted.
//! The outcome and the reference of a tool call must be read from the exact text, so whoever sent the
//! call redacts its answer afterwards. The result of the handshake is shown to nobody, and its protocol
//! version must survive a setting that has the same value.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ClientRequest, GetExtensions, GetMeta,
    JsonRpcMessage, ProgressNotificationParam, ProgressToken, RequestId, ServerJsonRpcMessage,
    ServerNotification,
};
use rmcp::transport::Transport;
use rmcp::{ErrorData, RoleClient};
use tokio::sync::{Notify, broadcast, mpsc};
use tokio_util::sync::CancellationToken;

use super::credentials::{Credentials, with_tokens};
use super::{ChangeNotification, Upstream};
use crate::base::redact::Redactor;

const ANSWERS_REMEMBERED: usize = 4096;

pub type Progress = mpsc::Sender<ProgressNotificationParam>;

/// Where a request's progress goes. It travels in the request's extensions.
#[derive(Clone)]
pub struct ProgressSink {
    pub sender: Progress,
    /// Knows the secrets of this one request.
    pub redactor: Redactor,
}

/// What the tap has seen.
pub(super) struct Seen {
    upstream: String,
    changes: broadcast::Sender<ChangeNotification>,
    redactor: Redactor,
    credentials: Option<Arc<Credentials>>,
    /// The lists that the upstream says have changed since they were last read.
    pub stale_lists: Mutex<HashSet<ChangeNotification>>,
    pub relist: Notify,
    /// Cancelled when a request is answered twice, which means that it may have run twice.
    pub answered_twice: CancellationToken,
}

impl Seen {
    pub fn new(upstream: &Upstream) -> Arc<Self> {
        Arc::new(Self {
            upstream: upstream.settings.name.clone(),
            changes: upstream.changes.clone(),
            redactor: upstream.settings.redactor.clone(),
            credentials: upstream.credentials.clone(),
            stale_lists: Mutex::default(),
            relist: Notify::new(),
            answered_twice: CancellationToken::new(),
        })
    }
}

pub(super) struct ObservedTransport<T> {
    transport: T,
    seen: Arc<Seen>,
    progress: HashMap<ProgressToken, (RequestId, ProgressSink)>,
    /// The open requests whose answers pass unredacted.
    read_exactly: HashSet<RequestId>,
    /// Ids that may not be answered again, each with whether it was cancelled; oldest first in `order`.
    ended: HashMap<RequestId, bool>,
    order: VecDeque<RequestId>,
}

impl<T> ObservedTransport<T> {
    pub fn new(transport: T, seen: Arc<Seen>) -> Self {
        Self {
            transport,
            seen,
            progress: HashMap::new(),
            read_exactly: HashSet::new(),
            ended: HashMap::new(),
            order: VecDeque::new(),
        }
    }

    fn end(&mut self, id: &RequestId, is_cancellation: bool) {
        self.progress
            .retain(|_, (request, sink)| request != id && !sink.sender.is_closed());
        self.read_exactly.remove(id);
        match self.ended.get_mut(id) {
            // Some servers acknowledge a cancellation with an error, even after the result.
            Some(was_cancelled) if is_cancellation || *was_cancelled => *was_cancelled = true,
            Some(_) => self.seen.answered_twice.cancel(),
            None => {
                self.ended.insert(id.clone(), is_cancellation);
                self.order.push_back(id.clone());
                if self.order.len() > ANSWERS_REMEMBERED {
                    self.order
                        .pop_front()
                        .map(|oldest| self.ended.remove(&oldest));
                }
            }
        }
    }

    /// `None` drops a message that cannot be redacted. A request that awaits it gets an error instead.
    fn redacted(&self, message: ServerJsonRpcMessage) -> Option<ServerJsonRpcMessage> {
        let answered = match &message {
            JsonRpcMessage::Response(response) => Some(response.id.clone()),
            JsonRpcMessage::Error(error) => error.id.clone(),
            JsonRpcMessage::Request(_) | JsonRpcMessage::Notification(_) => None,
        };
        if answered
            .as_ref()
            .is_some_and(|id| self.read_exactly.contains(id))
        {
            return Some(message);
        }
        let redactor = with_tokens(&self.seen.redactor, self.seen.credentials.as_deref());
        redactor.within(message).or_else(|| {
            let withheld =
                ErrorData::internal_error("The answer held a secret and is withheld.", None);
            answered.map(|id| JsonRpcMessage::error(withheld, Some(id)))
        })
    }

    fn notice(&self, notification: &ServerNotification) {
        let list = match notification {
            ServerNotification::ToolListChangedNotification(_) => ChangeNotification::Tools,
            ServerNotification::PromptListChangedNotification(_) => ChangeNotification::Prompts,
            ServerNotification::ResourceListChangedNotification(_) => ChangeNotification::Resources,
            ServerNotification::ResourceUpdatedNotification(update) => {
                let (upstream, uri) = (self.seen.upstream.clone(), update.params.uri.clone());
                // There may be no listener.
                return drop(
                    self.seen
                        .changes
                        .send(ChangeNotification::Updated { upstream, uri }),
                );
            }
            ServerNotification::ProgressNotification(progress) => {
                // A slow reader loses progress rather than holding up the connection.
                if let Some((_, sink)) = self.progress.get(&progress.params.progress_token)
                    && let Some(step) = sink.redactor.within(progress.params.clone())
                {
                    let _ = sink.sender.try_send(step);
                }
                return;
            }
            _ => return,
        };
        self.seen.stale_lists.lock().insert(list);
        self.seen.relist.notify_one();
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for ObservedTransport<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        match &message {
            JsonRpcMessage::Request(request) => {
                use ClientRequest::{CallToolRequest, DiscoverRequest, InitializeRequest};
                if matches!(
                    request.request,
                    CallToolRequest(_) | DiscoverRequest(_) | InitializeRequest(_)
                ) {
                    self.read_exactly.insert(request.id.clone());
                }
                if let Some(sink) = request.request.extensions().get::<ProgressSink>()
                    && let Some(token) = request.request.get_meta().get_progress_token()
                {
                    self.progress
                        .insert(token, (request.id.clone(), sink.clone()));
                }
            }
            JsonRpcMessage::Notification(notification) => {
                if let ClientNotification::CancelledNotification(cancelled) =
                    &notification.notification
                {
                    cancelled
                        .params
                        .request_id
                        .iter()
                        .for_each(|id| self.end(id, true));
                }
            }
            JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_) => {}
        }
        self.transport.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        let message = loop {
            let received = self.transport.receive().await?;
            if let Some(message) = self.redacted(received) {
                break message;
            }
        };
        match &message {
            JsonRpcMessage::Response(response) => self.end(&response.id, false),
            JsonRpcMessage::Error(error) => error.id.iter().for_each(|id| self.end(id, false)),
            JsonRpcMessage::Notification(notification) => self.notice(&notification.notification),
            JsonRpcMessage::Request(_) => {}
        }
        Some(message)
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.transport.close()
    }
}
