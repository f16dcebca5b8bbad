//! Watches the messages of one connection, in order, before rmcp acts on them.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::RoleClient;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, GetExtensions, GetMeta, JsonRpcMessage, ProgressNotificationParam,
    ProgressToken, RequestId, ServerJsonRpcMessage, ServerNotification,
};
use rmcp::transport::Transport;
use tokio::sync::{Notify, broadcast, mpsc};
use tokio_util::sync::CancellationToken;

use super::News;

const ANSWERS_REMEMBERED: usize = 4096;

/// Where a request's progress goes. It travels in the request's extensions.
pub type Progress = mpsc::Sender<ProgressNotificationParam>;

/// What the tap has seen.
pub(super) struct Seen {
    upstream: String,
    news: broadcast::Sender<News>,
    /// The lists that the upstream says have changed since they were last read.
    pub stale_lists: Mutex<HashSet<News>>,
    pub relist: Notify,
    /// Cancelled when a request is answered twice, which means that it may have run twice.
    pub answered_twice: CancellationToken,
}

impl Seen {
    pub fn new(upstream: &str, news: broadcast::Sender<News>) -> Arc<Self> {
        let (upstream, answered_twice) = (upstream.to_owned(), CancellationToken::new());
        Arc::new(Self { upstream, news, stale_lists: Mutex::default(), relist: Notify::new(), answered_twice })
    }
}

pub(super) struct Tap<T> {
    transport: T,
    seen: Arc<Seen>,
    progress: HashMap<ProgressToken, (RequestId, Progress)>,
    /// Ids that may not be answered again, each with whether it was cancelled; oldest first in `order`.
    ended: HashMap<RequestId, bool>,
    order: VecDeque<RequestId>,
}

impl<T> Tap<T> {
    pub fn new(transport: T, seen: Arc<Seen>) -> Self {
        Self { transport, seen, progress: HashMap::new(), ended: HashMap::new(), order: VecDeque::new() }
    }

    fn end(&mut self, id: &RequestId, is_cancellation: bool) {
        self.progress.retain(|_, (request, sink)| request != id && !sink.is_closed());
        match self.ended.get_mut(id) {
            // Some servers acknowledge a cancellation with an error, even after the result.
            Some(was_cancelled) if is_cancellation || *was_cancelled => *was_cancelled = true,
            Some(_) => self.seen.answered_twice.cancel(),
            None => {
                self.ended.insert(id.clone(), is_cancellation);
                self.order.push_back(id.clone());
                if self.order.len() > ANSWERS_REMEMBERED {
                    self.order.pop_front().map(|oldest| self.ended.remove(&oldest));
                }
            }
        }
    }

    fn notice(&self, notification: &ServerNotification) {
        let list = match notification {
            ServerNotification::ToolListChangedNotification(_) => News::Tools,
            ServerNotification::PromptListChangedNotification(_) => News::Prompts,
            ServerNotification::ResourceListChangedNotification(_) => News::Resources,
            ServerNotification::ResourceUpdatedNotification(update) => {
                let (upstream, uri) = (self.seen.upstream.clone(), update.params.uri.clone());
                // There may be no listener.
                return drop(self.seen.news.send(News::Updated { upstream, uri }));
            }
            ServerNotification::ProgressNotification(progress) => {
                // A slow reader loses progress rather than holding up the connection.
                let sink = self.progress.get(&progress.params.progress_token);
                return drop(sink.map(|(_, sink)| sink.try_send(progress.params.clone())));
            }
            _ => return,
        };
        self.seen.stale_lists.lock().insert(list);
        self.seen.relist.notify_one();
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Tap<T> {
    type Error = T::Error;

    fn send(&mut self, message: ClientJsonRpcMessage) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        match &message {
            JsonRpcMessage::Request(request) => {
                if let Some(sink) = request.request.extensions().get::<Progress>()
                    && let Some(token) = request.request.get_meta().get_progress_token()
                {
                    self.progress.insert(token, (request.id.clone(), sink.clone()));
                }
            }
            JsonRpcMessage::Notification(notification) => {
                if let ClientNotification::CancelledNotification(cancelled) = &notification.notification {
                    cancelled.params.request_id.iter().for_each(|id| self.end(id, true));
                }
            }
            JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_) => {}
        }
        self.transport.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        let message = self.transport.receive().await?;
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
