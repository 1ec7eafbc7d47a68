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
use tenure_support::quiet;
use tenure_support::supervisor::Run;
use tokio::time::{Instant, timeout, timeout_at};
use tracing::instrument::WithSubscriber;

use super::Link;
use super::http::{self, Connector};
use super::intercept::{Interceptor, Wire};
use super::state::{MAX_CALLS, State};
use super::stdio::Process;
use crate::{Settings, Transport};

/// All that one run of a server holds.
pub(crate) struct Connection {
    channel: Channel,
    service: Option<RunningService<RoleClient, Client>>,
    state: State,
    run: Run,
}

enum Channel {
    Stdio(Box<Process>),
    Http(Box<Connector>),
}

impl Connection {
    pub(crate) async fn open(settings: &Settings, run: Run) -> Result<Self, String> {
        let patience = (run.scope().limits().grace / 5).min(Duration::from_secs(1));
        let (mask, channel) = match &settings.transport {
            Transport::Stdio(program) => {
                let process =
                    Process::spawn(&program.for_scope(run.scope()), run.scope(), patience).await?;
                run.scope().label(format!("process {}", process.id()));
                (process.mask.clone(), Channel::Stdio(Box::new(process)))
            }
            Transport::Http(remote) => {
                let connector = Connector::new(remote, settings.max_message_bytes).await?;
                (connector.mask.clone(), Channel::Http(Box::new(connector)))
            }
        };
        Ok(Self { channel, service: None, state: State::new(mask, patience), run })
    }

    pub(crate) async fn greet(&mut self, settings: &Settings) -> Result<Arc<Link>, String> {
        let pinned = settings.revision.as_ref().map(|revision| revision.0.clone());
        let version = pinned.clone().unwrap_or(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let newest = || vec![ProtocolVersion::LATEST];
        let (first, second) = match (&pinned, &self.channel) {
            (Some(it), _) if it.has_initialize() => (Mode::Initialize, None),
            (Some(it), _) => (Mode::Discover { preferred_versions: vec![it.clone()] }, None),
            // Older programs may hang, or exit, at any other first request.
            (None, Channel::Stdio(_)) => {
                (Mode::Initialize, Some(Mode::Discover { preferred_versions: newest() }))
            }
            // Here the newer revision is the better: it has no session that could expire.
            (None, Channel::Http(_)) => {
                (Mode::Discover { preferred_versions: newest() }, Some(Mode::Initialize))
            }
        };
        let mut greeted = self.try_mode(first, &version, settings).await;
        if let (Err(refusal), Some(second)) = (&greeted, second)
            && (matches!(self.channel, Channel::Http(_)) || refusal.is_answer)
        {
            self.state.closed = Arc::default();
            greeted = match (greeted, self.try_mode(second, &version, settings).await) {
                (Err(first), Err(second)) if first.cause != second.cause => Err(Failed {
                    cause: format!("{}, then {}", first.cause, second.cause),
                    ..first
                }),
                (_, second) => second,
            };
        }
        let peer = self.service.insert(greeted.map_err(|failed| failed.cause)?).peer().clone();
        let (state, run) = (self.state.clone(), self.run.clone());
        Ok(Arc::new(Link { peer, state, run, max_message_bytes: settings.max_message_bytes }))
    }

    async fn try_mode(
        &self,
        mode: Mode,
        version: &ProtocolVersion,
        settings: &Settings,
    ) -> Greeted {
        let client = Client(version.clone());
        match &self.channel {
            Channel::Http(connector) => {
                self.handshake_on(client, connector.transport(), Wire::Http, mode).await
            }
            Channel::Stdio(process) => match process.transport(settings.max_message_bytes) {
                Ok(pipes) => self.handshake_on(client, pipes, Wire::Stdio, mode).await,
                Err(error) => Err(Failed::because(format!("did not start: {error}"))),
            },
        }
    }

    async fn handshake_on<T>(&self, client: Client, transport: T, wire: Wire, mode: Mode) -> Greeted
    where
        T: rmcp::transport::Transport<RoleClient> + 'static,
    {
        let interceptor = Interceptor::new(transport, wire, self.state.clone());
        let serving = serve_client_with_lifecycle(client, interceptor, mode);
        let refusal = tokio::select! {
            biased;
            served = serving.with_subscriber(quiet::dispatch()) => match served {
                Ok(service) => return Ok(service),
                Err(refusal) => refusal,
            },
            cause = self.state.closed.wait() => return Err(Failed::because(cause)),
        };
        Err(match refusal {
            Refusal::JsonRpcError(error) => {
                let cause =
                    format!("refused the handshake: {}", self.state.mask.quote(error.message));
                Failed { cause, is_answer: true }
            }
            Refusal::TransportError { error, .. } => {
                Failed::because(http::classify(error, &self.state.mask).0.to_string())
            }
            Refusal::ConnectionClosed(_) => Failed::because("closed the connection"),
            other => {
                Failed::because(format!("failed the handshake: {}", self.state.mask.quote(other)))
            }
        })
    }

    /// Lets cancel notices out, ends the input, then TERM, then KILL. Returns the exit status and
    /// last output, as a clause to append to a message.
    pub(crate) async fn close(mut self) -> String {
        if !self.state.closed.initialized() {
            self.state.close("was stopped");
            drop(
                timeout(self.state.patience, self.state.permits.acquire_many(MAX_CALLS as u32))
                    .await,
            );
        }
        if let Channel::Stdio(process) = &mut self.channel {
            process.release_input();
        }
        let deadline = Instant::now() + self.state.patience;
        let closing = OptionFuture::from(self.service.map(RunningService::cancel));
        let mut closing = pin!(maybe_done(closing));
        _ = timeout_at(deadline, &mut closing).await;
        let Channel::Stdio(process) = self.channel else { return String::new() };
        let exit_details = process.end(deadline).await;
        // A write that was stuck has failed by now.
        _ = timeout(self.state.patience, closing).await;
        exit_details
    }
}

type Greeted = Result<RunningService<RoleClient, Client>, Failed>;

struct Failed {
    cause: String,
    /// The server said no, and is still there to be asked in another way.
    is_answer: bool,
}

impl Failed {
    fn because(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), is_answer: false }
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
