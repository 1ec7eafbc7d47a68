//! Opening a connection in whichever revision the server speaks, and closing it in bounded time.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{OptionFuture, maybe_done};
use rmcp::model::{
    ClientCapabilities, ClientConfig, ClientResult, ErrorCode, Implementation, ProtocolVersion,
    ServerNotification, ServerRequest,
};
use rmcp::service::{
    ClientInitializeError as Refusal, ClientLifecycleMode as Mode, NotificationContext,
    RequestContext, RunningService, serve_client_with_lifecycle,
};
use rmcp::{ErrorData, RoleClient, Service};
use tenure_kernel::Scope;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout, timeout_at};

use super::http::{self, Dialer};
use super::signals::{Changes, Epitaph, Fuse};
use super::stdio::Process;
use super::tap::{Tap, Wire};
use super::{Link, MAX_CALLS};
use crate::secret::Mask;
use crate::{Settings, Transport};

/// All that one run of a server holds.
pub(crate) struct Connection {
    carrier: Carrier,
    service: Option<RunningService<RoleClient, Client>>,
    mask: Mask,
    fuse: Fuse,
    changes: Changes,
    seats: Arc<Semaphore>,
    epitaph: Epitaph,
    /// The longest wait at each step of the close. They all fit in the kernel's grace.
    patience: Duration,
}

enum Carrier {
    Stdio(Process),
    Http(Box<Dialer>),
}

impl Connection {
    pub(crate) async fn open(
        settings: &Settings,
        scope: &Scope,
        epitaph: Epitaph,
    ) -> Result<Self, String> {
        let patience = (scope.limits().grace / 5).min(Duration::from_secs(1));
        let mut mask = Mask::default();
        let carrier = match &settings.transport {
            Transport::Stdio(program) => {
                let process = Process::spawn(program, patience, &mut mask).await?;
                scope.label(format!("process {}", process.id()));
                Carrier::Stdio(process)
            }
            Transport::Http(remote) => Carrier::Http(Box::new(
                Dialer::new(remote, settings.max_message_bytes, &mut mask).await?,
            )),
        };
        let (fuse, changes) = (Fuse::default(), Changes::new());
        let seats = Arc::new(Semaphore::new(MAX_CALLS));
        Ok(Self { carrier, service: None, mask, fuse, changes, seats, epitaph, patience })
    }

    pub(crate) async fn greet(&mut self, settings: &Settings) -> Result<Arc<Link>, String> {
        let pinned = settings.revision.as_ref().map(|revision| revision.0.clone());
        let version = pinned.clone().unwrap_or(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let newest = || vec![ProtocolVersion::LATEST];
        let (first, second) = match (&pinned, &self.carrier) {
            (Some(it), _) if it.has_initialize() => (Mode::Initialize, None),
            (Some(it), _) => (Mode::Discover { preferred_versions: vec![it.clone()] }, None),
            // Older programs may hang, or exit, at any other first request.
            (None, Carrier::Stdio(_)) => {
                (Mode::Initialize, Some(Mode::Discover { preferred_versions: newest() }))
            }
            // Here the newer revision is the better: it has no session that could expire.
            (None, Carrier::Http(_)) => {
                (Mode::Discover { preferred_versions: newest() }, Some(Mode::Initialize))
            }
        };
        let mut greeted = self.try_mode(first, &version, settings).await;
        if let (Err(refusal), Some(second)) = (&greeted, second)
            && (matches!(self.carrier, Carrier::Http(_)) || refusal.is_answer)
        {
            self.fuse = Fuse::default();
            greeted = match (greeted, self.try_mode(second, &version, settings).await) {
                (Err(first), Err(second)) if first.cause != second.cause => Err(Failed {
                    cause: format!("{}, then {}", first.cause, second.cause),
                    ..first
                }),
                (_, second) => second,
            };
        }
        let service = self.service.insert(greeted.map_err(|failed| failed.cause)?);
        Ok(Arc::new(Link {
            peer: service.peer().clone(),
            mask: self.mask.clone(),
            changes: self.changes.clone(),
            fuse: self.fuse.clone(),
            seats: self.seats.clone(),
            epitaph: self.epitaph.clone(),
            patience: self.patience,
            max_message_bytes: settings.max_message_bytes,
        }))
    }

    async fn try_mode(
        &self,
        mode: Mode,
        version: &ProtocolVersion,
        settings: &Settings,
    ) -> Greeted {
        let client = Client(version.clone());
        match &self.carrier {
            Carrier::Http(dialer) => self.shake(client, dialer.transport(), Wire::Http, mode).await,
            Carrier::Stdio(process) => match process.transport(settings.max_message_bytes) {
                Ok(pipes) => self.shake(client, pipes, Wire::Stdio, mode).await,
                Err(error) => Err(Failed::because(format!("did not start: {error}"))),
            },
        }
    }

    async fn shake<T>(&self, client: Client, transport: T, wire: Wire, mode: Mode) -> Greeted
    where
        T: rmcp::transport::Transport<RoleClient> + 'static,
    {
        let tap =
            Tap::new(transport, wire, self.fuse.clone(), self.changes.clone(), self.mask.clone());
        let refusal = tokio::select! {
            biased;
            shaken = serve_client_with_lifecycle(client, tap, mode) => match shaken {
                Ok(service) => return Ok(service),
                Err(refusal) => refusal,
            },
            cause = self.fuse.tripped() => return Err(Failed::because(cause)),
        };
        Err(match refusal {
            Refusal::JsonRpcError(error) => {
                let cause = format!("refused the handshake: {}", self.mask.quote(error.message));
                Failed { cause, is_answer: true }
            }
            Refusal::TransportError { error, .. } => {
                Failed::because(http::judge(error, &self.mask).0.to_string())
            }
            Refusal::ConnectionClosed(_) => Failed::because("closed the connection".to_owned()),
            other => Failed::because(format!("failed the handshake: {}", self.mask.quote(other))),
        })
    }

    /// Lets cancel notices out, ends the input, then TERM, then KILL. Says how the process went, as
    /// a clause to append.
    pub(crate) async fn close(mut self) -> String {
        if self.fuse.is_whole() {
            self.fuse.trip("was stopped");
            drop(timeout(self.patience, self.seats.acquire_many(MAX_CALLS as u32)).await);
        }
        if let Carrier::Stdio(process) = &mut self.carrier {
            process.release_input();
        }
        let deadline = Instant::now() + self.patience;
        let closing = OptionFuture::from(self.service.map(RunningService::cancel));
        let mut closing = pin!(maybe_done(closing));
        _ = timeout_at(deadline, &mut closing).await;
        let Carrier::Stdio(process) = self.carrier else { return String::new() };
        let last_words = process.end(deadline).await;
        // A write that was stuck has failed by now.
        _ = timeout(self.patience, closing).await;
        last_words
    }
}

type Greeted = Result<RunningService<RoleClient, Client>, Failed>;

struct Failed {
    cause: String,
    /// The server said no, and is still there to be asked in another way.
    is_answer: bool,
}

impl Failed {
    fn because(cause: String) -> Self {
        Self { cause, is_answer: false }
    }
}

/// What the server may ask of us: nothing but a ping.
struct Client(ProtocolVersion);

impl Service<RoleClient> for Client {
    async fn handle_request(
        &self,
        request: ServerRequest,
        _: RequestContext<RoleClient>,
    ) -> Result<ClientResult, ErrorData> {
        if matches!(request, ServerRequest::PingRequest(_)) {
            return Ok(ClientResult::empty(()));
        }
        let message = "this client offers no sampling, roots or elicitation";
        Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, message, None))
    }

    async fn handle_notification(
        &self,
        _: ServerNotification,
        _: NotificationContext<RoleClient>,
    ) -> Result<(), ErrorData> {
        Ok(())
    }

    fn get_info(&self) -> ClientConfig {
        let us = Implementation::new("tenure", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(ClientCapabilities::default(), us).with_protocol_version(self.0.clone())
    }
}
