//! The requests that are made for one tree, and what became of them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tenure_kernel::{CancellationToken, Error, ErrorKind, Request, Scope, ScopeSpec};
use tenure_process::{Binding, Incoming};
use tokio::sync::{OnceCell, oneshot};
use tokio_util::task::TaskTracker;

use super::RefusalLog;
use crate::connect::{Client, Upstream};
use crate::destination::Destination;
use crate::handover::Handover;
use crate::listen::Server;
use crate::relay::Relay;
use crate::rules::{CONNECT, LISTEN};

pub(super) struct Requests {
    pub(super) scope: Scope,
    /// Cancelled once the tree is gone.
    pub(super) gone: CancellationToken,
    tasks: TaskTracker,
    clients: Handover<Client>,
    servers: Handover<Server>,
    /// Each port is asked for once, however often and at however many addresses it is bound.
    ports: Mutex<HashMap<u16, Arc<OnceCell<()>>>>,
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
        let (gone, tasks, ports) = Default::default();
        Ok(Arc::new(Self { scope, gone, tasks, clients, servers, ports, refused }))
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
        let ticket = self.clients.offer(Client { speaks_http, run });
        let params = json!({"to": to.to_string(), "connection": ticket.id});
        self.start(CONNECT.name(), params, format!("connect to {to}"), is_ready).await
    }

    /// The tree's `connect` succeeds only once the host's has.
    pub(super) async fn connect_service(self: &Arc<Self>, to: Destination, incoming: Incoming) {
        let gone = self.gone.clone();
        let (done, is_done) = oneshot::channel::<()>();
        let run = async move |upstream: Upstream, ready: oneshot::Sender<()>| {
            let (_done, _) = (done, ready.send(()));
            let relay = Relay::new(incoming.accept().await?, upstream.stream);
            relay.run([&[], &upstream.early], &upstream.activity, &gone).await
        };
        if self.connect(&to, false, run).await.is_ok() {
            _ = is_done.await;
        }
    }

    /// Has the kernel refuse a connection that the tree tried without the host, so that it is audited
    /// and explained as others are.
    pub(super) async fn record_refusal(self: &Arc<Self>, to: &Destination) {
        _ = self.connect(to, false, async |_, _: oneshot::Sender<()>| ()).await;
    }

    /// A port that is refused stays private. One that the host cannot have fails the tree's `bind`.
    pub(super) async fn publish(self: &Arc<Self>, binding: Binding) {
        let port = binding.server().port();
        let once = self.ports.lock().entry(port).or_default().clone();
        let request = async || {
            let (published, is_published) = oneshot::channel();
            let ticket = self.servers.offer(Server { binding, published, gone: self.gone.clone() });
            let params = json!({"port": port, "server": ticket.id});
            match self
                .start(LISTEN.name(), params, format!("publish port {port}"), is_published)
                .await
            {
                Err(error) if error.kind() != ErrorKind::Denied => Err(error),
                _ => Ok(()),
            }
        };
        _ = once.get_or_try_init(request).await;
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
