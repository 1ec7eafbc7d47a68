//! Talking to one run of a server. All of rmcp's client is used here, and nowhere else.

mod connection;
mod http;
mod leash;
mod lines;
mod signals;
mod stdio;
mod tap;

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CancelledNotificationParam, ClientRequest,
    GetExtensions, ListToolsRequest, PaginatedRequestParams, RequestId, ServerResult,
    SubscriptionFilter,
};
use rmcp::service::{PeerRequestOptions, Subscription};
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::{Map, Value};
use tenure_kernel::{Context, Error};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::{sleep, timeout};

use crate::secret::Mask;
pub(crate) use connection::Connection;
pub(crate) use signals::Epitaph;
use signals::{Changes, Fuse};
use tap::Attachment;

/// Calls that one server is sent at a time. Others wait.
const MAX_CALLS: usize = 256;
/// Reports that wait for one caller. Later ones are dropped.
const MAX_PROGRESS: usize = 1024;
/// How long a call waits for the list to be read again, and a start for its subscription.
const LIST_WAIT: Duration = Duration::from_secs(5);
const RESUBSCRIBE_PAUSE: Duration = Duration::from_secs(5);

/// A server that has answered the handshake. What comes out of it holds none of its secrets.
pub(crate) struct Link {
    peer: Peer<RoleClient>,
    pub(crate) mask: Mask,
    pub(crate) changes: Changes,
    fuse: Fuse,
    seats: Arc<Semaphore>,
    epitaph: Epitaph,
    patience: Duration,
    max_message_bytes: usize,
}

/// Why a request has no result. Each reads on from "the server".
#[derive(Debug, thiserror::Error)]
pub(crate) enum Trouble {
    /// The run is over; [`Link::cause_of_end`] tells why.
    #[error("closed the connection")]
    Ended,
    #[error("{0}")]
    Lost(String),
    #[error("answered with an error: {words}")]
    Refused { code: i32, words: String },
    #[error("answered with more than its limit of {0} bytes; ask for less")]
    TooLarge(usize),
    #[error("did not answer within its timeout of {0:?}, and was told to stop")]
    Slow(Duration),
}

impl Link {
    pub(crate) fn is_up(&self) -> bool {
        self.fuse.is_whole()
    }

    /// Waits until the link is of no more use.
    pub(crate) async fn broken(&self) -> String {
        self.fuse.tripped().await
    }

    /// Waits until the run is wholly gone.
    pub(crate) async fn cause_of_end(&self) -> Arc<str> {
        self.epitaph.read().await
    }

    /// Waits, for a while, until the changes that are known of have been read.
    pub(crate) async fn catch_up(&self) {
        tokio::select! {
            biased;
            () = self.changes.covered() => {}
            _ = self.fuse.tripped() => {}
            () = sleep(LIST_WAIT) => {}
        }
    }

    /// Sends one call, passes on its progress, and sends one cancel notice if the request ends
    /// before the answer has come.
    pub(crate) async fn call(
        &self,
        cx: &Context,
        tool: &str,
        arguments: Map<String, Value>,
        limit: Option<Duration>,
    ) -> Result<Result<Value, Trouble>, Error> {
        let Ok(seat) = self.seats.clone().acquire_owned().await.map(Arc::new) else {
            return Ok(Err(Trouble::Ended));
        };
        let unanswered = Unanswered::default();
        let (peer, owed, held) = (self.peer.clone(), unanswered.clone(), seat.clone());
        let patience = self.patience;
        cx.defer("telling the MCP server to stop", async move {
            let (Some(id), _seat) = (owed.replace(None), held) else { return };
            // Past this wait the notice stays queued, for a server that is slow to read.
            let notice = CancelledNotificationParam::new(Some(id), None);
            drop(timeout(patience, peer.notify_cancelled(notice)).await);
        })?;

        let params = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        let mut request = ClientRequest::CallToolRequest(CallToolRequest::new(params));
        let (progress, mut reports) = mpsc::channel(MAX_PROGRESS);
        request.extensions_mut().insert(Attachment { progress, seat });
        let exchange = async {
            let options = PeerRequestOptions::no_options();
            let sent = self.peer.send_cancellable_request(request, options).await?;
            unanswered.replace(Some(sent.id.clone()));
            let answer = sent.await_response().await;
            unanswered.replace(None);
            answer
        };
        let (answered, mut is_answered) = oneshot::channel::<()>();
        let answer = async {
            let _answered = answered;
            let limit = limit.unwrap_or(Duration::MAX);
            let answer = timeout(limit, exchange).await.map_err(|_| Trouble::Slow(limit))?;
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
        let mut page = match self.read(self.peer.send_request(request).await) {
            Err(Trouble::Refused { .. }) if !has_tools => return Ok(Default::default()),
            Err(Trouble::Ended) => return Err(self.fuse.tripped().await),
            page => page.map_err(|trouble| format!("was asked for its tools, and {trouble}"))?,
        };
        let Some(Value::Array(entries)) = page.get_mut("tools").map(Value::take) else {
            return Err("was asked for its tools, and answered with no list".to_owned());
        };
        Ok((entries, page["nextCursor"].as_str().map(str::to_owned)))
    }

    /// Back to plain JSON, since rmcp takes a list with one odd entry for no list at all.
    fn read(&self, answer: Result<ServerResult, ServiceError>) -> Result<Value, Trouble> {
        let lost = |error: &dyn std::fmt::Display| {
            Trouble::Lost(format!("gave no answer that can be read: {}", self.mask.quote(error)))
        };
        match answer {
            Ok(result) => {
                let mut value = serde_json::to_value(result).map_err(|error| lost(&error))?;
                self.mask.hide_in_json(&mut value);
                Ok(value)
            }
            Err(ServiceError::McpError(error)) => Err(match error.code {
                lines::TOO_LONG => Trouble::TooLarge(self.max_message_bytes),
                lines::UNREADABLE => lost(&error.message),
                code => Trouble::Refused { code: code.0, words: self.mask.quote(error.message) },
            }),
            Err(ServiceError::TransportSend(error)) => match http::judge(error, &self.mask) {
                (trouble, false) => Err(trouble),
                (trouble, true) => {
                    self.fuse.trip(trouble.to_string());
                    Err(Trouble::Ended)
                }
            },
            Err(_) if !self.is_up() => Err(Trouble::Ended),
            Err(ServiceError::TransportClosed) => Err(Trouble::Lost(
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

    /// Keeps a subscription open. Its announcements are taken out on the way, like all others.
    pub(crate) async fn stay_subscribed(&self, mut current: Option<Subscription>) -> Infallible {
        while self.needs_subscription() {
            if let Some(mut subscription) = current {
                while let Ok(Some(_)) = subscription.next().await {}
            }
            sleep(RESUBSCRIBE_PAUSE).await;
            current = self.subscribe().await;
            // Something may have changed in between.
            current.iter().for_each(|_| self.changes.announce());
        }
        std::future::pending().await
    }
}

/// The id of a call that has been sent and not answered.
#[derive(Clone, Default)]
struct Unanswered(Arc<Mutex<Option<RequestId>>>);

impl Unanswered {
    fn replace(&self, id: Option<RequestId>) -> Option<RequestId> {
        std::mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), id)
    }
}

/// The length of `value` as JSON text.
pub(crate) fn json_bytes(value: &Value) -> usize {
    struct Counter(usize);

    impl io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut counter = Counter(0);
    drop(serde_json::to_writer(&mut counter, value));
    counter.0
}
