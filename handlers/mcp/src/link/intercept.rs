//! Sits between rmcp and its transport, for what has to happen in order.
//!
//! rmcp gives each message a task of its own. So progress could be reordered or trail its result,
//! a change of tools could be heard of after the result that follows it, and a cancel notice could
//! overtake its request.

use std::collections::HashMap;
use std::sync::Arc;

use rmcp::RoleClient;
use rmcp::model::{
    ClientJsonRpcMessage, GetExtensions, GetMeta, JsonRpcMessage, ProgressNotificationParam,
    ProgressToken, RequestId, ServerJsonRpcMessage, ServerNotification,
};
use rmcp::transport::Transport;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use super::state::State;
use crate::secret::shorten;

const MAX_PROGRESS_BYTES: usize = 4096;

/// Travels with a call's request, as far as the transport.
#[derive(Clone)]
pub(super) struct Attachment {
    pub(super) progress: mpsc::Sender<Value>,
    /// Counts the call as in flight until it is written, even if its caller has gone.
    pub(super) permit: Arc<OwnedSemaphorePermit>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wire {
    Stdio,
    Http,
}

pub(super) struct Interceptor<T> {
    inner: T,
    wire: Wire,
    state: State,
    listeners: HashMap<ProgressToken, mpsc::Sender<Value>>,
    /// Closes when the last message has been written.
    last_write: Option<oneshot::Receiver<()>>,
}

impl<T> Interceptor<T> {
    pub(super) fn new(inner: T, wire: Wire, state: State) -> Self {
        Self { inner, wire, state, listeners: HashMap::new(), last_write: None }
    }

    /// Whether `message` goes on to rmcp. If not, it has been handled here.
    fn passes(&self, message: &ServerJsonRpcMessage) -> bool {
        match message {
            JsonRpcMessage::Notification(message) => match &message.notification {
                ServerNotification::ProgressNotification(it) => self.report(&it.params),
                ServerNotification::ToolListChangedNotification(_) => self.state.changes.announce(),
                ServerNotification::CancelledNotification(_)
                | ServerNotification::SubscriptionsAcknowledgedNotification(_) => return true,
                _ => {}
            },
            JsonRpcMessage::Error(it) if !is_ours(it.id.as_ref()) => {
                // Over HTTP it is all the answer that some request will get, as when the server has
                // forgotten the session. Nothing tells which.
                if self.wire == Wire::Http {
                    let words = self.state.mask.quote(&it.error.message);
                    self.state.close(format!("refused a request: {words}"));
                }
            }
            _ => return true,
        }
        false
    }

    fn report(&self, report: &ProgressNotificationParam) {
        let Some(listener) = self.listeners.get(&report.progress_token) else { return };
        let mut value = json!({"progress": number(report.progress)});
        if let Some(total) = report.total {
            value["total"] = number(total);
        }
        if let Some(mut message) =
            report.message.as_deref().map(|text| self.state.mask.0.text(text))
        {
            shorten(&mut message, MAX_PROGRESS_BYTES);
            value["message"] = message.into();
        }
        // Waiting for a caller who is behind would hold up every other.
        drop(listener.try_send(value));
    }
}

/// Our ids are numbers, which some servers give back as text.
fn is_ours(id: Option<&RequestId>) -> bool {
    id.is_some_and(|id| id.to_string().parse::<u64>().is_ok())
}

/// rmcp has made a float of what may have been an integer.
fn number(value: f64) -> Value {
    let whole = value as i64;
    if whole as f64 == value { whole.into() } else { value.into() }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Interceptor<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        mut message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        let mut permit = None;
        if let JsonRpcMessage::Request(message) = &mut message
            && let Some(attachment) = message.request.extensions_mut().remove::<Attachment>()
            && let Some(token) = message.request.get_meta().get_progress_token()
        {
            self.listeners.retain(|_, listener| !listener.is_closed());
            self.listeners.insert(token, attachment.progress);
            permit = Some(attachment.permit);
        }
        // An HTTP send may last until its answer, and rmcp withdraws one that is cancelled early.
        let (written, turn) = oneshot::channel();
        let previous = self.last_write.replace(turn).filter(|_| self.wire == Wire::Stdio);
        let write = self.inner.send(message);
        async move {
            let _held = (written, permit);
            if let Some(previous) = previous {
                _ = previous.await;
            }
            write.await
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        while let Some(message) = self.inner.receive().await {
            if self.passes(&message) {
                return Some(message);
            }
        }
        self.state.close("closed the connection");
        None
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.inner.close().await
    }
}
