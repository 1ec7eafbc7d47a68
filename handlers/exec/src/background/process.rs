//! One started command: its unread output, its input, and how it ended.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use tenure_kernel::{Context, Error, Reason, Scope};
use tenure_process::{Child, Tree};
use tenure_support::excerpt::Excerpt;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::{Mutex, watch};

use crate::Blocked;
use crate::launch::{RunOptions, Slot, feed, lost, time_out};
use crate::monitor::{Monitor, split_result_limit, that_fit};
use crate::text::{TextStream, room_for_stream};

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
    /// Too much went unread, so the middle of `stdout` or `stderr` is left out.
    truncated: bool,
    /// The connections that it was refused so far, and if it has failed, what else is known to be.
    #[serde(skip_serializing_if = "Option::is_none")]
    blocked: Option<Vec<Blocked>>,
}

#[derive(Default)]
struct State {
    /// Of stdout, then stderr. A server must never block because nobody reads its log.
    unread: [Excerpt; 2],
    /// How much of each is kept.
    limit: usize,
    timed_out: bool,
    /// Set once the tree is gone and its output has been collected.
    outcome: Option<Result<ExitStatus, Error>>,
    blocked: Option<Vec<Blocked>>,
    slot: Option<Slot>,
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
            state: watch::Sender::new(State { slot: Some(slot), limit, ..State::default() }),
        });
        let this = process.clone();
        let pump = async move {
            let (timed_out, ..) = tokio::join!(
                time_out(&this.tree, timeout),
                feed(child.stdin.take(), text, &this.tree),
                this.collect(0, child.stdout.take()),
                this.collect(1, child.stderr.take()),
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

    async fn collect(&self, index: usize, pipe: Option<pipe::Receiver>) {
        let mut stream = TextStream::new(pipe, &self.tree);
        while let Some(text) = stream.next().await {
            self.state.send_modify(|state| state.unread[index].push(&text, state.limit));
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

    /// Unless this `is_last`, what does not fit the reply is left for the next.
    pub(super) async fn take_output(&self, cx: &Context, is_last: bool) -> Result<Output, Error> {
        let bytes = self.state.borrow().unread_bytes();
        cx.reserve_reply(bytes).await?;
        let max_result_bytes = cx.max_result_bytes();
        let (mut taken, refused) = (None, self.monitor.refused_connections());
        cx.effect(async {
            self.state
                .send_modify(|state| taken = Some(state.take(max_result_bytes, is_last, refused)))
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
        self.unread.iter().map(Excerpt::size).sum()
    }

    fn take(
        &mut self,
        max_result_bytes: Option<usize>,
        is_last: bool,
        refused_so_far: Vec<Blocked>,
    ) -> Result<Output, Error> {
        let (room_for_blocked, max_result_bytes) = split_result_limit(max_result_bytes);
        let (limit, room) = (self.limit, room_for_stream(max_result_bytes));
        let take = if is_last { Excerpt::take } else { Excerpt::take_start };
        let [(stdout, stdout_is_cut), (stderr, stderr_is_cut)] =
            self.unread.each_mut().map(|unread| take(unread, limit, room));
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
            truncated: stdout_is_cut || stderr_is_cut,
            blocked: blocked.map(|all| that_fit(all, room_for_blocked)),
        })
    }
}
