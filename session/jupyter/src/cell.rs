//! A cell's two ends: the embedder's [`Cell`], and the [`CellSender`] of the task that serves it.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::output::Backlog;
use crate::{Exception, IPythonError, Output};

/// A cell that is queued, runs, or has ended. Dropping it [interrupts](Self::interrupt) it.
#[must_use = "dropping a cell interrupts it"]
pub struct Cell(Arc<Slot>);

/// A cell that the guest ran to its end.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Finished {
    /// The output that [`Cell::next_output`] has not given.
    pub outputs: Vec<Output>,
    /// What the cell raised, if it failed.
    pub exception: Option<Exception>,
    /// Whether it was interrupted. A cell can catch that and succeed.
    pub interrupted: bool,
}

/// The cell that an IPython guest runs now. Handlers of its requests find this with
/// [`Context::data`](tenure::Context::data).
#[derive(Clone, Default)]
pub struct RunningCell(Arc<Mutex<Option<Arc<Slot>>>>);

struct Slot {
    code: Arc<str>,
    state: Mutex<State>,
    changed: Notify,
    interrupt: Notify,
}

struct State {
    is_sent: bool,
    backlog: Backlog,
    end: Option<Result<Finished, IPythonError>>,
}

pub(crate) fn new(code: Arc<str>, max_output_bytes: usize) -> (Cell, CellSender) {
    let state =
        Mutex::new(State { is_sent: false, backlog: Backlog::new(max_output_bytes), end: None });
    let slot = Arc::new(Slot { code, state, changed: Notify::new(), interrupt: Notify::new() });
    (Cell(slot.clone()), CellSender { slot, shown_in: None })
}

impl Cell {
    /// The next piece of output, as it comes; `None` once the cell has ended. Cancel safe.
    pub async fn next_output(&mut self) -> Option<Output> {
        self.until(|state| match state.backlog.pop() {
            None if state.end.is_none() => None,
            output => Some(output),
        })
        .await
    }

    /// Waits for the cell to end. An error means that the guest did not run it to its end.
    pub async fn finish(self) -> Result<Finished, IPythonError> {
        self.until(|state| {
            let end = state.end.clone()?;
            let outputs = std::iter::from_fn(|| state.backlog.pop()).collect();
            Some(end.map(|finished| Finished { outputs, ..finished }))
        })
        .await
    }

    /// Withdraws the cell if it is queued. If it runs, it gets a `KeyboardInterrupt`, its requests
    /// are revoked, and it can make no more. No other cell is ever touched.
    pub fn interrupt(&self) {
        let mut state = self.0.state.lock();
        if state.is_sent {
            self.0.interrupt.notify_one();
        } else {
            self.0.end(&mut state, Err(IPythonError::Unsent("it was interrupted".into())));
        }
    }

    async fn until<T>(&self, mut ready: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            if let Some(value) = ready(&mut self.0.state.lock()) {
                return value;
            }
            self.0.changed.notified().await;
        }
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        self.interrupt();
    }
}

impl Slot {
    /// Does nothing if the cell has ended already.
    fn end(&self, state: &mut State, end: Result<Finished, IPythonError>) {
        state.end.get_or_insert(end);
        self.changed.notify_one();
    }
}

impl RunningCell {
    /// The cell's source, or `None` between cells. A request from a background task or thread sees
    /// whichever cell runs at the time.
    pub fn source(&self) -> Option<Arc<str>> {
        self.0.lock().as_ref().map(|slot| slot.code.clone())
    }

    pub(crate) fn interrupt(&self) {
        self.0.lock().iter().for_each(|slot| slot.interrupt.notify_one());
    }
}

/// The serving task's end of a cell. Dropping it ends the cell with an error.
pub(crate) struct CellSender {
    slot: Arc<Slot>,
    shown_in: Option<RunningCell>,
}

impl CellSender {
    /// The code to send, unless the cell was withdrawn. It then shows in `running` until it ends.
    pub(crate) fn claim(&mut self, running: &RunningCell) -> Option<Arc<str>> {
        let mut state = self.slot.state.lock();
        state.is_sent = state.end.is_none();
        state.is_sent.then(|| {
            *running.0.lock() = Some(self.slot.clone());
            self.shown_in = Some(running.clone());
            self.slot.code.clone()
        })
    }

    pub(crate) async fn interrupted(&self) {
        self.slot.interrupt.notified().await;
    }

    /// Adds output that came in a message of `bytes`.
    pub(crate) fn push(&self, output: Output, bytes: usize) {
        self.slot.state.lock().backlog.push(output, bytes);
        self.slot.changed.notify_one();
    }

    /// Takes over the output that came before the cell.
    pub(crate) fn append(&self, earlier: &mut Backlog) {
        self.slot.state.lock().backlog.append(earlier);
        self.slot.changed.notify_one();
    }

    pub(crate) fn refuse(self, why: impl fmt::Display) {
        self.end(Err(IPythonError::Unsent(why.to_string())));
    }

    pub(crate) fn end(mut self, end: Result<Finished, IPythonError>) {
        self.conclude(end);
    }

    fn conclude(&mut self, end: Result<Finished, IPythonError>) {
        if let Some(running) = self.shown_in.take() {
            *running.0.lock() = None;
        }
        self.slot.end(&mut self.slot.state.lock(), end);
    }
}

impl Drop for CellSender {
    fn drop(&mut self) {
        self.conclude(Err(match self.shown_in {
            Some(_) => IPythonError::abandoned(),
            None => IPythonError::Unsent("the IPython guest has ended".into()),
        }));
    }
}

/// Leaves out the code, which may hold secrets.
impl fmt::Debug for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cell").finish_non_exhaustive()
    }
}

impl fmt::Debug for RunningCell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunningCell").finish_non_exhaustive()
    }
}
