use std::fmt;
use std::sync::{Arc, Mutex};

use tenure::{Door, Reason};

use crate::builder::Settings;
use crate::life::Life;
use crate::{Cell, IPythonBuilder, IPythonError, cell, lock};

/// A persistent IPython, which runs cells one at a time in a sandboxed guest.
///
/// Every method acts before it returns. Its future only waits, so dropping that cancels nothing.
/// Dropping the `IPython` kills the guest.
pub struct IPython {
    settings: Arc<Settings>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The newest guest, which may have ended.
    life: Option<Life>,
    is_shut_down: bool,
}

impl IPython {
    /// Starts to describe an IPython whose guests run beneath `door`'s scope, within its limits.
    pub fn builder(door: Door) -> IPythonBuilder {
        IPythonBuilder::new(door)
    }

    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings: Arc::new(settings), state: Mutex::default() }
    }

    /// Starts a guest unless one runs, and waits until it answers. Starts that overlap share one
    /// attempt. One that failed can be retried, and a guest that has ended can be replaced.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn start(&self) -> impl Future<Output = Result<(), IPythonError>> + Send + use<> {
        self.replace_unless(|life| !life.is_ending())
    }

    /// Revokes the guest's requests and leases, fails its cells, and starts a fresh guest once it
    /// is gone. A start that is under way, and has no cell waiting for it, is joined instead.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn restart(&self) -> impl Future<Output = Result<(), IPythonError>> + Send + use<> {
        self.replace_unless(Life::is_untouched)
    }

    /// Queues a cell for the guest that runs or is starting. It never passes to a later guest.
    pub fn run(&self, code: impl Into<Arc<str>>) -> Cell {
        let (code, limit) = (code.into(), self.settings.door.limits().max_frame_bytes);
        let size = code.len();
        let (cell, ticket) = cell::new(code, self.settings.limits.max_output_bytes);
        match &lock(&self.state).life {
            _ if size > limit => ticket.refuse(format!("it is over the limit of {limit} bytes")),
            Some(life) => life.queue(ticket),
            None => ticket.refuse("the IPython guest has not been started"),
        }
        cell
    }

    /// [Interrupts](Cell::interrupt) the cell that runs now, if there is one.
    pub fn interrupt(&self) {
        lock(&self.state).life.iter().for_each(Life::interrupt);
    }

    /// Revokes the guest's requests and leases, fails its cells, and kills its processes; await the
    /// result to wait until they are gone. This also cuts a shutdown short.
    pub fn kill(&self) -> impl Future<Output = Result<(), IPythonError>> + Send + use<> {
        gone(lock(&self.state).life.as_ref().inspect(|life| life.kill()))
    }

    /// As [`kill`](Self::kill), but Python gets half the kernel's grace to exit in order, and no
    /// guest starts here again. A later call reruns the clean-up steps that failed.
    pub fn shutdown(&self) -> impl Future<Output = Result<(), IPythonError>> + Send + use<> {
        let mut state = lock(&self.state);
        state.is_shut_down = true;
        gone(state.life.as_ref().inspect(|life| life.stop(Reason::Shutdown)))
    }

    fn replace_unless(
        &self,
        will_do: fn(&Life) -> bool,
    ) -> impl Future<Output = Result<(), IPythonError>> + Send + use<> {
        let mut state = lock(&self.state);
        if !state.is_shut_down && !state.life.as_ref().is_some_and(will_do) {
            let previous = state.life.take().inspect(|life| life.stop(Reason::Restart));
            state.life = Some(Life::begin(self.settings.clone(), previous));
        }
        let started = state.life.as_ref().filter(|_| !state.is_shut_down).map(Life::started);
        async { started.ok_or(IPythonError::Revoked(Reason::Shutdown))?.await }
    }
}

fn gone(life: Option<&Life>) -> impl Future<Output = Result<(), IPythonError>> + Send + use<> {
    let gone = life.map(Life::gone);
    async {
        match gone {
            Some(gone) => gone.await,
            None => Ok(()),
        }
    }
}

impl Drop for IPython {
    fn drop(&mut self) {
        lock(&self.state).life.iter().for_each(Life::kill);
    }
}

impl fmt::Debug for IPython {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IPython").field("python", &self.settings.python).finish_non_exhaustive()
    }
}
