//! A transport wrapper that sees each message of a connection, in order, before rmcp does. It
//! detects duplicate responses, routes notifications and redacts credentials.
//!
//! Every upstream message passes through here or through [`ConnectionEvents`], so lists, prompts, resources, notifications and
//! errors are all redacted. Two responses are exempt. A tool call's outcome and reference must be
//! parsed from the exact text, so the caller redacts that response afterwards. The handshake result
//! is never shown, and its protocol version must survive a secret that has the same value.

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

const MAX_FINISHED_IDS: usize = 4096;

pub type Progress = mpsc::Sender<ProgressNotificationParam>;

/// Where a request's progress goes. It travels in the request's extensions.
#[derive(Clone)]
pub struct ProgressSink {
    pub sender: Progress,
    /// Redacts the secrets of this one request.
    pub redactor: Redactor,
}

/// The state that [`ObservedTransport`] shares with the session and the supervisor.
pub(super) struct ConnectionEvents {
    upstream: String,
    changes: broadcast::Sender<ChangeNotification>,
    redactor: Redactor,
    credentials: Option<Arc<Credentials>>,
    progress: Mutex<HashMap<ProgressToken, ProgressSink>>,
    /// The lists that the upstream says have changed since they were last read.
    pub stale_lists: Mutex<HashSet<ChangeNotification>>,
    pub relist: Notify,
    /// Cancelled when a request is answered twice, which means that it may have run twice.
    pub answered_twice: CancellationToken,
}

impl ConnectionEvents {
    pub fn new(upstream: &Upstream) -> Arc<Self> {
        Arc::new(Self {
            upstream: upstream.settings.name.clone(),
            changes: upstream.changes.clone(),
            redactor: upstream.settings.redactor.clone(),
            credentials: upstream.credentials.clone(),
            stale_lists: Mutex::default(),
            relist: Notify::new(),
            answered_twice: CancellationToken::new(),
            progress: Mutex::default(),
        })
    }

    /// Relays the progress that names `token`, until the guard is dropped.
    pub fn relay_progress(self: &Arc<Self>, token: ProgressToken, sink: ProgressSink) -> Relaying {
        self.progress.lock().insert(token.clone(), sink);
        Relaying {
            events: self.clone(),
            token,
        }
    }

    /// `None` if the message is no longer valid without its secrets.
    pub fn redacted(&self, message: ServerJsonRpcMessage) -> Option<ServerJsonRpcMessage> {
        let redacted = with_tokens(&self.redactor, self.credentials.as_deref()).within(message);
        if redacted.is_none() {
            tracing::warn!(
                upstream = self.upstream,
                "dropped a message that could not be redacted"
            );
        }
        redacted
    }

    pub fn handle_notification(&self, notification: &ServerNotification) {
        let list = match notification {
            ServerNotification::ToolListChangedNotification(_) => ChangeNotification::Tools,
            ServerNotification::PromptListChangedNotification(_) => ChangeNotification::Prompts,
            ServerNotification::ResourceListChangedNotification(_) => ChangeNotification::Resources,
            ServerNotification::ResourceUpdatedNotification(update) => {
                let (upstream, uri) = (self.upstream.clone(), update.params.uri.clone());
                // There may be no listener.
                let _ = self
                    .changes
                    .send(ChangeNotification::Updated { upstream, uri });
                return;
            }
            ServerNotification::ProgressNotification(progress) => {
                // A slow reader loses progress rather than holding up the connection.
                if let Some(sink) = self.progress.lock().get(&progress.params.progress_token)
                    && let Some(step) = sink.redactor.within(progress.params.clone())
                {
                    let _ = sink.sender.try_send(step);
                }
                return;
            }
            _ => return,
        };
        self.stale_lists.lock().insert(list);
        self.relist.notify_one();
    }
}

pub(super) struct Relaying {
    events: Arc<ConnectionEvents>,
    token: ProgressToken,
}

impl Drop for Relaying {
    fn drop(&mut self) {
        self.events.progress.lock().remove(&self.token);
    }
}

pub(super) struct ObservedTransport<T> {
    transport: T,
    events: Arc<ConnectionEvents>,
    progress: HashMap<RequestId, Relaying>,
    /// The open requests whose answers pass unredacted.
    unredacted: HashSet<RequestId>,
    /// Finished request ids, each with whether it was cancelled. `order` lists them oldest first,
    /// for eviction.
    ended: HashMap<RequestId, bool>,
    order: VecDeque<RequestId>,
}

impl<T> ObservedTransport<T> {
    pub fn new(transport: T, events: Arc<ConnectionEvents>) -> Self {
        Self {
            transport,
            events,
            progress: HashMap::new(),
            unredacted: HashSet::new(),
            ended: HashMap::new(),
            order: VecDeque::new(),
        }
    }

    fn end(&mut self, id: &RequestId, is_cancellation: bool) {
        self.progress.remove(id);
        self.unredacted.remove(id);
        match self.ended.get_mut(id) {
            // Some servers acknowledge a cancellation with an error, even after the result.
            Some(was_cancelled) if is_cancellation || *was_cancelled => *was_cancelled = true,
            Some(_) => self.events.answered_twice.cancel(),
            None => {
                self.ended.insert(id.clone(), is_cancellation);
                self.order.push_back(id.clone());
                if self.order.len() > MAX_FINISHED_IDS
                    && let Some(oldest) = self.order.pop_front()
                {
                    self.ended.remove(&oldest);
                }
            }
        }
    }

    /// `None` drops a message that cannot be redacted. A request that awaits it gets an error
    /// instead.
    fn redacted(&self, message: ServerJsonRpcMessage) -> Option<ServerJsonRpcMessage> {
        let answered = match &message {
            JsonRpcMessage::Response(response) => Some(response.id.clone()),
            JsonRpcMessage::Error(error) => error.id.clone(),
            JsonRpcMessage::Request(_) | JsonRpcMessage::Notification(_) => None,
        };
        if answered
            .as_ref()
            .is_some_and(|id| self.unredacted.contains(id))
        {
            return Some(message);
        }
        self.events.redacted(message).or_else(|| {
            let withheld =
                ErrorData::internal_error("The answer held a secret and is withheld.", None);
            answered.map(|id| JsonRpcMessage::error(withheld, Some(id)))
        })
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
                    self.unredacted.insert(request.id.clone());
                }
                if let Some(sink) = request.request.extensions().get::<ProgressSink>()
                    && let Some(token) = request.request.get_meta().get_progress_token()
                {
                    let relaying = self.events.relay_progress(token, sink.clone());
                    self.progress.insert(request.id.clone(), relaying);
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
            JsonRpcMessage::Notification(notification) => {
                self.events.handle_notification(&notification.notification)
            }
            JsonRpcMessage::Request(_) => {}
        }
        Some(message)
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.transport.close()
    }
}
