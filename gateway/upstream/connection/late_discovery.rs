//! Completes the handshake with a stdio server that is slow to start.
//!
//! After ten seconds without an answer to `server/discover`, rmcp takes the server for a legacy one
//! and sends `initialize`. A modern server that was only starting then reads both requests. It
//! answers the first, and refuses the second because the connection is now modern. This wrapper
//! replaces that refusal with what was discovered, so that the server need not be started again.

use rmcp::RoleClient;
use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, InitializeResult, JsonRpcMessage, ProtocolVersion,
    ServerCapabilities, ServerJsonRpcMessage, ServerResult,
};
use rmcp::transport::Transport;

const MODERN: ProtocolVersion = ProtocolVersion::V_2026_07_28;

enum Phase {
    /// No `initialize` is unanswered.
    Idle,
    Initializing,
    Discovered(Box<ServerCapabilities>),
    /// rmcp is about to send `notifications/initialized`, which the modern protocol lacks.
    Replaced,
}

pub(super) struct LateDiscovery<T> {
    transport: T,
    phase: Phase,
}

impl<T> LateDiscovery<T> {
    pub fn new(transport: T) -> Self {
        Self {
            transport,
            phase: Phase::Idle,
        }
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for LateDiscovery<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        let is_dropped = matches!(self.phase, Phase::Replaced);
        if is_dropped {
            self.phase = Phase::Idle;
        }
        if let JsonRpcMessage::Request(request) = &message
            && matches!(request.request, ClientRequest::InitializeRequest(_))
        {
            self.phase = Phase::Initializing;
        }
        let sending = if is_dropped {
            None
        } else {
            Some(self.transport.send(message))
        };
        async move {
            match sending {
                Some(sending) => sending.await,
                None => Ok(()),
            }
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        let message = self.transport.receive().await?;
        match (&self.phase, &message) {
            (Phase::Idle | Phase::Replaced, _) => {}
            (_, JsonRpcMessage::Response(response)) => match &response.result {
                ServerResult::DiscoverResult(found)
                    if found.supported_versions.contains(&MODERN) =>
                {
                    self.phase = Phase::Discovered(Box::new(found.capabilities.clone()));
                }
                ServerResult::InitializeResult(_) => self.phase = Phase::Idle,
                _ => {}
            },
            (Phase::Discovered(capabilities), JsonRpcMessage::Error(refusal)) => {
                if let Some(id) = refusal.id.clone() {
                    let result = InitializeResult::new((**capabilities).clone())
                        .with_protocol_version(MODERN);
                    self.phase = Phase::Replaced;
                    return Some(JsonRpcMessage::response(
                        ServerResult::InitializeResult(result),
                        id,
                    ));
                }
            }
            _ => {}
        }
        Some(message)
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.transport.close()
    }
}
