//! One started command: its unread output, its input, and how it ended.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use tenure_kernel::{Context, Error, Reason, Scope};
use tenure_process::{Child, Tree};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::{Mutex, OwnedSemaphorePermit, watch};

use crate::Blocked;
use crate::launch::{RunOptions, feed, lost, time_out};
use crate::monitor::{Monitor, split_result_limit, that_fit};
use crate::text::{OutputBudget, TextStream};

#[derive(Serialize, JsonSchema)]
pub(crate) struct Output {
    /// What it has printed since the last read.
    stdout: String,
    stderr: String,
    /// False once it has ended and this is the last of its output.
    running: bool,
    /// The exit code, or null if it still runs or a signal ended it.
    code: Option<i32>,
    /// The number of the signal that ended it, or null.
    signal: Option<i32>,
    /// It was ended because `timeout_ms` had passed.
    timed_out: bool,
    /// More than the limit went unread, and the oldest of it was dropped.
    truncated: bool,
    /// The connections that it was refused so far, and if it has failed, what else is known to be.
    #[serde(skip_serializing_if = "Option::is_none")]
    blocked: Option<Vec<Blocked>>,
}

#[derive(Default)]
struct State {
    /// Of stdout, then stderr.
    unread: [Backlog; 2],
    timed_out: bool,
    /// Set once the tree is gone and its output has been collected.
    outcome: Option<Result<ExitStatus, Error>>,
    blocked: Option<Vec<Blocked>>,
    slot: Option<OwnedSemaphorePermit>,
}

pub(super) struct Process {
    lease: Scope,
    tree: Tree,
    monitor: Arc<Monitor>,
    stdin: Mutex<Option<pipe::Sender>>,
    state: watch::Sender<State>,
}

impl Process {
    /// The process, and the future that owns its tree and collects its output.
    pub(super) fn new(
        mut child: Child,
        monitor: Arc<Monitor>,
        lease: Scope,
        RunOptions { stdin: text, timeout, slot }: RunOptions,
        limit: usize,
    ) -> (Arc<Self>, impl Future<Output = ()> + Send + use<>) {
        let process = Arc::new(Self {
            lease,
            tree: child.tree().clone(),
            monitor,
            stdin: Mutex::new(child.stdin.take_if(|_| text.is_none())),
            state: watch::Sender::new(State { slot: Some(slot), ..State::default() }),
        });
        let this = process.clone();
        let pump = async move {
            let (timed_out, ..) = tokio::join!(
                time_out(&this.tree, timeout),
                feed(child.stdin.take(), text, &this.tree),
                this.collect(0, child.stdout.take(), limit),
                this.collect(1, child.stderr.take(), limit),
                this.monitor.attend(|spec| this.lease.open(spec)),
            );
            let blocked = this.monitor.end().await;
            let outcome = child.wait().await.map_err(lost);
            this.stdin.lock().await.take();
            this.state.send_modify(|state| {
                (state.outcome, state.blocked) = (Some(outcome), blocked);
                (state.timed_out, state.slot) = (timed_out, None);
            });
        };
        (process, pump)
    }

    async fn collect(&self, index: usize, pipe: Option<pipe::Receiver>, limit: usize) {
        let mut stream = TextStream::new(pipe, &self.tree);
        while let Some(text) = stream.next().await {
            self.state.send_modify(|state| state.unread[index].push(&text, limit));
        }
    }

    /// Waits for unread output, or for the end.
    pub(super) async fn wait_for_output(&self) {
        self.until(|state| state.outcome.is_some() || state.unread_bytes() > 0).await;
    }

    /// Waits until nothing more will be added to the output.
    pub(super) async fn wait_for_end(&self) {
        self.until(|state| state.outcome.is_some()).await;
    }

    async fn until(&self, holds: impl FnMut(&State) -> bool) {
        let (mut state, released) = (self.state.subscribe(), self.lease.cancellation_token());
        let _ = released.run_until_cancelled(state.wait_for(holds)).await;
    }

    pub(super) async fn take_output(&self, cx: &Context) -> Result<Output, Error> {
        let bytes = self.state.borrow().unread_bytes();
        cx.reserve_reply(bytes).await?;
        let max_result_bytes = cx.max_result_bytes();
        let (mut taken, refused) = (None, self.monitor.refused_connections());
        cx.effect(async {
            self.state.send_modify(|state| taken = Some(state.take(max_result_bytes, refused)))
        })
        .await?;
        match taken {
            Some(Ok(output)) if output.running && self.is_released() => Err(stopped()),
            Some(output) => {
                output.inspect(|it| it.code.into_iter().for_each(|code| cx.audit_exit_code(code)))
            }
            None => Err(stopped()),
        }
    }

    pub(super) async fn write(&self, cx: &Context, text: &str, close: bool) -> Result<(), Error> {
        let closed =
            || Error::failed("input_closed", "the command's input is closed, or it has ended");
        let mut stdin = self.stdin.lock().await;
        let pipe = stdin.as_mut().filter(|_| !self.tree.is_gone()).ok_or_else(closed)?;
        let write = async {
            tokio::select! {
                biased;
                written = pipe.write_all(text.as_bytes()) => written.map_err(|_| closed()),
                () = self.tree.gone() => Err(closed()),
            }
        };
        cx.work(write).await??;
        stdin.take_if(|_| close);
        Ok(())
    }

    pub(super) async fn end(&self) {
        self.tree.terminate();
        self.monitor.end().await;
        self.state.send_modify(|state| state.slot = None);
    }

    pub(super) fn has_ended(&self) -> bool {
        self.state.borrow().outcome.is_some()
    }

    /// Ends the lease, and with it the id.
    pub(super) fn release(&self) {
        self.lease.revoke(Reason::Closed);
    }

    pub(super) fn is_released(&self) -> bool {
        self.lease.revoked().is_some()
    }
}

fn stopped() -> Error {
    Error::failed("not_found", "the command was stopped while this request waited for it")
}

impl State {
    fn unread_bytes(&self) -> usize {
        self.unread.iter().map(|backlog| backlog.text().len()).sum()
    }

    fn take(
        &mut self,
        max_result_bytes: Option<usize>,
        refused_so_far: Vec<Blocked>,
    ) -> Result<Output, Error> {
        let (room_for_blocked, max_result_bytes) = split_result_limit(max_result_bytes);
        let room = OutputBudget::new(usize::MAX, max_result_bytes);
        let truncated = self.unread.iter().any(|backlog| backlog.overflowed);
        let [stdout, stderr] = self.unread.each_mut().map(|backlog| backlog.take(room));
        let status = self.outcome.clone().filter(|_| self.unread_bytes() == 0).transpose()?;
        let blocked = match status {
            Some(_) => self.blocked.clone(),
            None => Some(refused_so_far).filter(|all| !all.is_empty()),
        };
        Ok(Output {
            stdout,
            stderr,
            running: status.is_none(),
            code: status.and_then(|status| status.code()),
            signal: status.and_then(|status| status.signal()),
            timed_out: self.timed_out,
            truncated,
            blocked: blocked.map(|all| that_fit(all, room_for_blocked)),
        })
    }
}

/// The newest unread text of one stream. A server must never block because nobody reads its log.
#[derive(Default)]
struct Backlog {
    buffer: String,
    /// What comes before this has been dropped. It is cleared away only now and then.
    start: usize,
    overflowed: bool,
}

impl Backlog {
    fn text(&self) -> &str {
        &self.buffer[self.start..]
    }

    fn push(&mut self, text: &str, limit: usize) {
        self.buffer.push_str(text);
        if self.text().len() > limit {
            self.start = self.buffer.ceil_char_boundary(self.buffer.len() - limit);
            self.overflowed = true;
        }
        if self.start > limit {
            self.buffer.drain(..std::mem::take(&mut self.start));
        }
    }

    fn take(&mut self, mut room: OutputBudget) -> String {
        let (taken, rest) = self.text().split_at(room.take(self.text()));
        let taken = taken.to_owned();
        *self = Self { buffer: rest.to_owned(), ..Self::default() };
        taken
    }
}
