//! Talking to one run of a server. All of rmcp's client is used here, and nowhere else.

mod connection;
mod http;
mod http_client;
mod intercept;
pub(crate) mod message;
mod pipes;
mod state;
mod stdio;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::{
    CancelledNotificationParam, ClientRequest, GetExtensions, ListToolsRequest,
    PaginatedRequestParams, RequestId, ServerResult, SubscriptionFilter,
};
use rmcp::service::{PeerRequestOptions, Subscription};
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::Value;
use tenure_kernel::{Context, Error};
use tenure_support::supervisor::Run;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

pub(crate) use connection::Connection;
use intercept::Attachment;
pub(crate) use message::Arguments;
pub(crate) use state::Failure;
use state::State;

/// Reports that wait for one caller. Later ones are dropped.
const MAX_PROGRESS: usize = 1024;
/// How long a call waits for the list to be read again, and a start for its subscription.
const LIST_WAIT: Duration = Duration::from_secs(5);
const RESUBSCRIBE_PAUSE: Duration = Duration::from_secs(5);

/// A server that has answered the handshake. What comes out of it holds none of its secrets.
pub(crate) struct Link {
    peer: Peer<RoleClient>,
    pub(crate) state: State,
    pub(crate) run: Run,
    max_message_bytes: usize,
}

impl Link {
    pub(crate) fn is_up(&self) -> bool {
        !self.state.closed.initialized()
    }

    /// Waits, for a while, until the changes that are known of have been read.
    pub(crate) async fn catch_up(&self) {
        tokio::select! {
            biased;
            () = self.state.changes.covered() => {}
            _ = self.state.closed.wait() => {}
            () = sleep(LIST_WAIT) => {}
        }
    }

    /// Sends one call, passes on its progress, and sends one cancel notice if the request ends
    /// before the answer has come. The answer is JSON text.
    pub(crate) async fn call(
        &self,
        cx: &Context,
        tool: &str,
        arguments: Arguments,
        limit: Option<Duration>,
    ) -> Result<Result<String, Failure>, Error> {
        let Ok(permit) = self.state.permits.clone().acquire_owned().await.map(Arc::new) else {
            return Ok(Err(Failure::Ended));
        };
        // The id of the call, from when it is sent until it is answered.
        let unanswered = Arc::new(Mutex::new(None::<RequestId>));
        let (peer, owed, held) = (self.peer.clone(), unanswered.clone(), permit.clone());
        let patience = self.state.patience;
        cx.defer("telling the MCP server to stop", async move {
            let (Some(id), _permit) = (owed.lock().take(), held) else { return };
            // Past this wait the notice stays queued, for a server that is slow to read.
            let notice = CancelledNotificationParam::new(Some(id), None);
            drop(timeout(patience, peer.notify_cancelled(notice)).await);
        })?;

        let mut request = arguments.into_request(tool);
        let (progress, mut reports) = mpsc::channel(MAX_PROGRESS);
        request.extensions_mut().insert(Attachment { progress, permit });
        let exchange = async {
            let options = PeerRequestOptions::no_options();
            let sent = self.peer.send_cancellable_request(request, options).await?;
            *unanswered.lock() = Some(sent.id.clone());
            let answer = sent.await_response().await;
            *unanswered.lock() = None;
            answer
        };
        let (answered, mut is_answered) = oneshot::channel::<()>();
        let answer = async {
            let _answered = answered;
            let limit = limit.unwrap_or(Duration::MAX);
            let answer = timeout(limit, exchange).await.map_err(|_| Failure::Slow(limit))?;
            self.read(answer)
        };
        // Beside the exchange, so that a caller who is behind holds up neither it nor its timeout.
        let relay = async {
            loop {
                tokio::select! {
                    biased;
                    _ = &mut is_answered => break,
                    Some(report) = reports.recv() => drop(cx.progress(report).await),
                }
            }
            reports.close();
            while let Ok(report) = reports.try_recv() {
                drop(cx.progress(report).await);
            }
        };
        cx.work(async { tokio::join!(answer, relay).0 }).await
    }

    /// The entries of one page of the tool list, and the cursor of the next.
    pub(crate) async fn list_page(
        &self,
        cursor: Option<String>,
    ) -> Result<(Vec<Value>, Option<String>), String> {
        let params = PaginatedRequestParams::default().with_cursor(cursor);
        let request = ClientRequest::ListToolsRequest(ListToolsRequest::with_param(params));
        let has_tools = self.peer.peer_info().is_some_and(|it| it.capabilities.tools.is_some());
        let page = match self.read(self.peer.send_request(request).await) {
            Err(Failure::Refused { .. }) if !has_tools => return Ok(Default::default()),
            Err(Failure::Ended) => return Err(self.state.closed.wait().await.clone()),
            page => page.map_err(|failure| format!("was asked for its tools, and {failure}"))?,
        };
        let mut page: Value = page.parse().unwrap_or_default();
        let Some(Value::Array(entries)) = page.get_mut("tools").map(Value::take) else {
            return Err("was asked for its tools, and answered with no list".to_owned());
        };
        Ok((entries, page["nextCursor"].as_str().map(str::to_owned)))
    }

    /// The answer as JSON text, since rmcp's own type refuses a whole list for one odd entry.
    fn read(&self, answer: Result<ServerResult, ServiceError>) -> Result<String, Failure> {
        let lost = |error: &dyn std::fmt::Display| {
            Failure::Lost(format!(
                "gave no answer that can be read: {}",
                self.state.mask.quote(error)
            ))
        };
        match answer {
            Ok(result) => {
                let text = message::result_text(result).map_err(|error| lost(&error))?;
                Ok(self.state.mask.0.json(text))
            }
            Err(ServiceError::McpError(error)) => Err(match error.code {
                message::TOO_LONG => Failure::TooLarge(self.max_message_bytes),
                message::UNREADABLE => lost(&error.message),
                code => Failure::Refused {
                    code: code.0,
                    words: self.state.mask.quote(error.message),
                    data: error.data.map(|it| self.state.mask.0.json(message::data_text(&it))),
                },
            }),
            Err(ServiceError::TransportSend(error)) => {
                match http::classify(error, &self.state.mask) {
                    (failure, false) => Err(failure),
                    (failure, true) => {
                        self.state.close(failure.to_string());
                        Err(Failure::Ended)
                    }
                }
            }
            Err(_) if !self.is_up() => Err(Failure::Ended),
            Err(ServiceError::TransportClosed) => Err(Failure::Lost(
                "broke off its answer, or passed the limit on a message's size".to_owned(),
            )),
            Err(other) => Err(lost(&other)),
        }
    }

    /// From 2026-07-28 on, a server announces changes only to those who ask.
    fn needs_subscription(&self) -> bool {
        self.peer.peer_info().is_some_and(|server| {
            let tools = server.capabilities.tools.as_ref();
            !server.protocol_version.has_initialize()
                && tools.is_some_and(|tools| tools.list_changed == Some(true))
        })
    }

    pub(crate) async fn subscribe(&self) -> Option<Subscription> {
        if !self.needs_subscription() {
            return None;
        }
        let filter = SubscriptionFilter::builder().tools_list_changed().build();
        timeout(LIST_WAIT, self.peer.listen(filter)).await.ok()?.ok()
    }

    /// Keeps a subscription open. The interceptor handles its announcements.
    pub(crate) async fn stay_subscribed(&self, mut current: Option<Subscription>) -> Infallible {
        while self.needs_subscription() {
            if let Some(mut subscription) = current {
                while let Ok(Some(_)) = subscription.next().await {}
            }
            sleep(RESUBSCRIBE_PAUSE).await;
            current = self.subscribe().await;
            // Something may have changed in between.
            current.iter().for_each(|_| self.state.changes.announce());
        }
        std::future::pending().await
    }
}
