//! One guest, from its start until it is gone.
//!
//! 1. One task owns the guest's process, sockets and timers, and a later guest has its own. So a
//!    leftover start, probe or shutdown cannot reach the guest that replaced its own.
//! 2. That task runs to its end whoever waits for it, and only after the previous guest's has.
//! 3. A stop revokes the scope of the guest's requests before it returns, or else that scope is
//!    revoked as it is opened. The task sends no cell once it is revoked.

mod execution;
mod launch;
mod serve;

use std::sync::Arc;

use parking_lot::Mutex;
use tenure::{CancellationToken, GuestError, Reason, Scope, ScopeSpec};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{Semaphore, mpsc, watch};

use crate::cell::CellSender;
use crate::comms::Comms;
use crate::settings::Settings;
use crate::{IPythonError, RunningCell};
use launch::Process;
use serve::Server;

type Done = Result<(), IPythonError>;

pub(crate) struct GuestHandle {
    cells: mpsc::Sender<CellSender>,
    controls: Arc<Controls>,
    status: watch::Receiver<Status>,
}

/// What other tasks use to stop or interrupt the guest.
#[derive(Default)]
struct Controls {
    scopes: Mutex<Scopes>,
    killed: CancellationToken,
    /// Those of the guest that this one waits to replace, which a kill must reach too.
    previous: Mutex<Option<Arc<Controls>>>,
    running: RunningCell,
}

#[derive(Default)]
struct Scopes {
    stopped_for: Option<Reason>,
    guest: Option<Scope>,
    /// Beneath the guest's, so that its requests can end while Python still exits in order.
    requests: Option<Scope>,
}

#[derive(Default)]
struct Status {
    started: Option<Done>,
    /// Why it takes no more cells.
    ended: Option<IPythonError>,
    gone: Option<Done>,
}

impl GuestHandle {
    pub(crate) fn begin(settings: Arc<Settings>, previous: Option<Self>) -> Self {
        let (cells, queue) =
            mpsc::channel(settings.limits.max_queued_cells.clamp(1, Semaphore::MAX_PERMITS));
        let (publish, status) = watch::channel(Status::default());
        let controls = Arc::<Controls>::default();
        *controls.previous.lock() = previous.as_ref().map(|guest| guest.controls.clone());
        let task = Task { settings, controls: controls.clone(), queue, publish };
        tokio::spawn(task.run(previous));
        Self { cells, controls, status }
    }

    pub(crate) fn is_ending(&self) -> bool {
        self.controls.reason().is_some() || self.status.borrow().ended.is_some()
    }

    /// Whether it is still starting, and has been given no cell.
    pub(crate) fn is_untouched(&self) -> bool {
        // In this order, since the task takes a cell from the queue as soon as it has started.
        let is_empty = self.cells.capacity() == self.cells.max_capacity();
        is_empty && !self.is_ending() && self.status.borrow().started.is_none()
    }

    pub(crate) fn queue(&self, sender: CellSender) {
        let stopped = self.controls.reason().map(IPythonError::Revoked);
        // Held while sending, or the cell could land in the queue after the task has emptied it.
        let status = self.status.borrow();
        if let Some(why) = status.ended.clone().or(stopped) {
            return sender.refuse(why);
        }
        if let Err(TrySendError::Full(sender)) = self.cells.try_send(sender) {
            let limit = self.cells.max_capacity();
            sender.refuse(format!("the limit of {limit} cells are queued; wait for one"));
        }
    }

    pub(crate) fn interrupt(&self) {
        self.controls.running.interrupt();
    }

    pub(crate) fn stop(&self, reason: Reason) {
        self.controls.stop(reason);
    }

    pub(crate) fn kill(&self) {
        let mut next = Some(self.controls.clone());
        while let Some(controls) = next {
            controls.stop(Reason::Closed);
            controls.killed.cancel();
            next = controls.previous.lock().clone();
        }
    }

    pub(crate) fn started(&self) -> impl Future<Output = Done> + Send + use<> {
        self.until(|status| &status.started)
    }

    /// Waits until all of the guest has ended. If that has failed before, it is tried again.
    pub(crate) fn gone(&self) -> impl Future<Output = Done> + Send + use<> {
        let has_failed = matches!(self.status.borrow().gone, Some(Err(_)));
        let scope = self.controls.scopes.lock().guest.clone().filter(|_| has_failed);
        let (retry, gone) = (scope.map(|scope| scope.close()), self.until(|status| &status.gone));
        async {
            match retry {
                Some(closing) => Ok(closing.await.map_err(GuestError::from)?),
                None => gone.await,
            }
        }
    }

    fn until(
        &self,
        field: fn(&Status) -> &Option<Done>,
    ) -> impl Future<Output = Done> + Send + use<> {
        let mut status = self.status.clone();
        async move {
            let status = status.wait_for(|status| field(status).is_some()).await.ok();
            status.and_then(|status| field(&status).clone()).ok_or_else(IPythonError::abandoned)?
        }
    }
}

impl Controls {
    fn stop(&self, reason: Reason) {
        let reason = self.reason().unwrap_or(reason);
        let mut scopes = self.scopes.lock();
        let (reason, requests) =
            (*scopes.stopped_for.get_or_insert(reason), scopes.requests.clone());
        drop(scopes);
        requests.inspect(|scope| scope.revoke(reason));
    }

    /// Why the guest must stop, if it must: by order, or because a scope above it was revoked.
    fn reason(&self) -> Option<Reason> {
        let scopes = self.scopes.lock();
        scopes.stopped_for.or_else(|| scopes.requests.as_ref()?.revoked())
    }

    fn stop_error(&self) -> IPythonError {
        IPythonError::Revoked(self.reason().unwrap_or(Reason::Closed))
    }

    /// Opens the scope of the guest's requests.
    fn open_requests(&self, guest: &Scope) -> Result<Scope, tenure::Error> {
        let mut scopes = self.scopes.lock();
        scopes.guest = Some(guest.clone());
        let requests = guest.open(ScopeSpec::new().data(self.running.clone()))?;
        scopes.stopped_for.inspect(|reason| requests.revoke(*reason));
        Ok(scopes.requests.insert(requests).clone())
    }
}

struct Task {
    settings: Arc<Settings>,
    controls: Arc<Controls>,
    queue: mpsc::Receiver<CellSender>,
    publish: watch::Sender<Status>,
}

impl Task {
    async fn run(mut self, previous: Option<GuestHandle>) {
        if let Some(previous) = previous {
            // What it left behind stays in the tree, for the session's close to report.
            drop(previous.until(|status| &status.gone).await);
            *self.controls.previous.lock() = None;
        }
        let spawned = match self.controls.reason() {
            Some(reason) => Err(IPythonError::Revoked(reason)),
            None => Process::spawn(&self.settings).await.map_err(IPythonError::from),
        };
        let gone = match spawned {
            Ok(process) => self.serve(process).await,
            Err(error) => {
                self.end(error);
                Ok(())
            }
        };
        self.publish.send_modify(|status| status.gone = Some(gone));
    }

    async fn serve(&mut self, mut process: Process) -> Done {
        let server = match self.connect(&process).await {
            Ok(server) => server,
            Err(problem) => {
                let stopped = self.controls.reason().map(IPythonError::Revoked);
                let exit = process.kill().await;
                let problem = exit.own_exit().map_or(problem, |it| format!("it ended ({it})"));
                self.end(stopped.unwrap_or(IPythonError::Start { problem, stderr: exit.stderr }));
                return exit.closed;
            }
        };
        self.publish.send_modify(|status| status.started = Some(Ok(())));
        server.serve(process, self).await
    }

    /// The error is what kept the guest from answering.
    async fn connect(&self, process: &Process) -> Result<Server, String> {
        let requests = self.controls.open_requests(process.scope()).map_err(|e| e.to_string())?;
        let limits = self.settings.door.limits();
        let comms = Comms::new(requests.clone(), limits.clone()).map_err(|e| e.to_string())?;
        let timeout = self.settings.limits.start_timeout;
        let revoked = requests.cancellation_token();
        tokio::select! {
            biased;
            () = revoked.cancelled() => Err("it was stopped".into()),
            () = process.exited() => Err("it ended".into()),
            links = process.connect(limits.max_frame_bytes) => match links {
                Ok(links) => Ok(Server::new(links, comms, requests, &self.settings.limits)),
                Err(error) => Err(error.to_string()),
            },
            () = tokio::time::sleep(timeout) => Err(format!("it did not answer within {timeout:?}")),
        }
    }

    /// Takes no more cells, and fails those that are queued. The first cause stays.
    fn end(&mut self, why: IPythonError) {
        self.publish.send_modify(|status| {
            status.started.get_or_insert_with(|| Err(why.clone()));
            status.ended.get_or_insert_with(|| why.clone());
        });
        self.queue.close();
        while let Ok(sender) = self.queue.try_recv() {
            sender.refuse(&why);
        }
    }
}
