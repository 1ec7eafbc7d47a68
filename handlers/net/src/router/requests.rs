//! The requests that are made for one tree, and what became of them.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tenure_kernel::{CancellationToken, Error, Request, Scope, ScopeSpec, Verdict};
use tenure_process::{Binding, Incoming};
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;
use tokio_util::task::TaskTracker;

use super::{RefusalLog, Refused, Room};
use crate::connect::{Client, Upstream};
use crate::destination::Destination;
use crate::handover::{Handover, Ticket};
use crate::listen::Server;
use crate::relay::{Side, relay};
use crate::rules::{CONNECT, LISTEN, connection};

/// How long a `connect` that should not block is held, so that it can fail as the host's own does.
const MAX_HOLD: Duration = Duration::from_millis(500);

pub(super) struct Requests {
    pub(super) scope: Scope,
    /// Cancelled once the tree is gone.
    pub(super) gone: CancellationToken,
    tasks: TaskTracker,
    clients: Handover<Client>,
    servers: Handover<Server>,
    /// Each port is asked for once, however often and at however many addresses it is bound.
    ports: Mutex<HashMap<u16, mpsc::UnboundedSender<Binding>>>,
    /// The services, by port, for which a connection has been waiting for longer than [`MAX_HOLD`].
    overdue: Mutex<HashMap<u16, Weak<()>>>,
    refused: RefusalLog,
}

impl Requests {
    pub(super) fn open(
        open_scope: impl FnOnce(ScopeSpec) -> Result<Scope, Error>,
        refused: RefusalLog,
    ) -> Result<Arc<Self>, Error> {
        let (clients, servers) = (Handover::new(), Handover::new());
        // A connection lasts as long as its owner does, or until it is idle.
        let spec = ScopeSpec::new().incidental().timeout(Duration::MAX).max_in_flight(usize::MAX);
        let scope = open_scope(spec.data(clients.clone()).data(servers.clone()))?;
        scope.label("connections");
        let (gone, tasks, ports, overdue) = Default::default();
        Ok(Arc::new(Self { scope, gone, tasks, clients, servers, ports, overdue, refused }))
    }

    /// If the scope has been revoked, the task is dropped, which refuses its connection.
    pub(super) fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        drop(self.scope.spawn(self.tasks.track_future(task)));
    }

    /// Waits for the connections to end by themselves, now that the tree is gone.
    pub(super) async fn wind_down(&self) {
        self.gone.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Connects to `to`, and has `run` use the connection inside the request. This returns what
    /// `run` sends, and leaves the request running.
    pub(super) async fn connect<T: Send + 'static, F: Future<Output: Send> + Send + 'static>(
        self: &Arc<Self>,
        to: &Destination,
        speaks_http: bool,
        run: impl FnOnce(Upstream, oneshot::Sender<T>) -> F + Send + 'static,
    ) -> Result<T, Error> {
        let (ready, is_ready) = oneshot::channel();
        let run = Box::new(move |upstream| run(upstream, ready).map(drop).boxed());
        let ticket = self.clients.offer(Client { speaks_http, gone: self.gone.clone(), run });
        let params = json!({"to": to.to_string(), "connection": ticket.id});
        let mut attempt = Attempt { requests: self, to, ticket, is_answered: false };
        let answer = self.start(CONNECT.name(), params, format!("connect to {to}"), is_ready).await;
        attempt.is_answered = !self.gone.is_cancelled();
        answer.map_err(|error| self.in_plain_words(error, to))
    }

    /// The kernel knows only that such an address is sensitive.
    fn in_plain_words(&self, error: Error, to: &Destination) -> Error {
        match error.detail("rule").and_then(Value::as_str) {
            Some(rule) if to.host.is_private() && self.verdict_on(to) == Verdict::Deny => {
                Error::denied(format!(
                    "{to} is denied: it is a loopback, private or link-local address, which no \
                     wildcard opens; the rule `{rule}` would"
                ))
            }
            _ => error,
        }
    }

    fn verdict_on(&self, to: &Destination) -> Verdict {
        self.scope.authority().check_resource(&connection(to)).verdict
    }

    /// The tree's `connect` succeeds only once the host's has, unless that would freeze an event loop.
    /// Then it succeeds first, what it sends waits, and a refusal is a reset.
    pub(super) async fn connect_service(
        self: Arc<Self>,
        to: Destination,
        incoming: Incoming,
        room: Room,
    ) {
        let (gone, (hand_over, inside)) = (self.gone.clone(), oneshot::channel());
        let run = async move |upstream: Upstream, ready: oneshot::Sender<()>| {
            let (_room, _) = (room, ready.send(()));
            if let Ok(inside) = inside.await {
                relay(inside, upstream.side, &upstream.activity, &gone).await;
            }
        };
        let mut connecting = pin!(self.connect(&to, false, run));
        let overdue = tokio::select! {
            biased;
            connected = &mut connecting => match connected {
                Ok(()) => None,
                Err(_) => return,
            },
            mark = self.become_overdue(to.port), if incoming.is_urgent() => Some(mark),
        };
        let Ok(inside) = incoming.accept().await else { return };
        drop(hand_over.send(Side::new(inside)));
        if overdue.is_some() {
            _ = connecting.await;
        }
    }

    /// While the result is kept, further connections to that port are overdue from the start.
    async fn become_overdue(&self, port: u16) -> Arc<()> {
        let find = || self.overdue.lock().get(&port).and_then(Weak::upgrade);
        if find().is_none() {
            sleep(MAX_HOLD).await;
        }
        let mark = find().unwrap_or_default();
        self.overdue.lock().insert(port, Arc::downgrade(&mark));
        mark
    }

    /// Has the kernel refuse a connection that the tree tried without the host, so that it is audited
    /// and explained as others are.
    pub(super) async fn record_refusal(self: &Arc<Self>, to: &Destination) {
        _ = self.connect(to, false, async |_, _: oneshot::Sender<()>| ()).await;
    }

    /// A port that is refused stays private. One that the host cannot have fails the tree's `bind`.
    pub(super) fn publish(self: &Arc<Self>, binding: Binding) {
        let (port, mut ports) = (binding.server().port(), self.ports.lock());
        if let Some(request) = ports.get(&port) {
            return drop(request.send(binding));
        }
        let ((sender, later), (published, is_published)) =
            (mpsc::unbounded_channel(), oneshot::channel());
        ports.insert(port, sender);
        drop(ports);
        let ticket =
            self.servers.offer(Server { binding, later, published, gone: self.gone.clone() });
        let this = self.clone();
        self.spawn(async move {
            let params = json!({"port": port, "server": ticket.id});
            _ = this
                .start(LISTEN.name(), params, format!("publish port {port}"), is_published)
                .await;
            drop(ticket);
        });
    }

    /// Makes a request, and waits until it `is_ready` or has ended.
    async fn start<T>(
        self: &Arc<Self>,
        method: &str,
        params: Value,
        action: String,
        is_ready: oneshot::Receiver<T>,
    ) -> Result<T, Error> {
        let mut call = self.scope.dispatch(Request::value(method, params));
        let closed = || Error::failed("closed", "the connection was closed");
        let error = tokio::select! {
            biased;
            Ok(ready) = is_ready => {
                let this = self.clone();
                self.spawn(call.map(move |outcome| outcome.map_err(|error| this.refused.note(action, &error))));
                return Ok(ready);
            }
            outcome = &mut call => outcome.err().unwrap_or_else(closed),
            () = self.gone.cancelled() => closed(),
        };
        self.refused.note(action, &error);
        Err(error)
    }
}

/// A connection that has been asked for. If its client or its tree gives up while an approver is
/// being asked, dropping this says so.
struct Attempt<'a> {
    requests: &'a Requests,
    to: &'a Destination,
    ticket: Ticket<Client>,
    is_answered: bool,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let Self { requests, to, .. } = *self;
        if self.is_answered || self.ticket.is_taken() {
            return;
        }
        let rule = match requests.verdict_on(to) {
            Verdict::Ask => Some(connection(to).suggested_rule()),
            Verdict::Allow if requests.scope.is_gated() => None,
            _ => return,
        };
        let (action, reason) = (format!("connect to {to}"), "it was still waiting for approval");
        requests.refused.add(Refused {
            action,
            reason: Some(reason.into()),
            rule,
            denied_by: None,
        });
    }
}
