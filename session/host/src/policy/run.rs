//! One process of the engine: its handshake, its checks, and its end.
//!
//! Only [`Process::answer`] passes on an allow, and only to a check that this process was sent.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use humantime::format_duration;
use parking_lot::Mutex;
use serde_json::Value;
use tenure_kernel::{CancellationToken, Ruling};
use tenure_process::{Child, Tree};
use tenure_support::lines::{Line, Lines};
use tenure_support::supervisor::Run;
use tenure_support::tail::Tail;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::{Notify, broadcast, mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::program;
use super::settings::Settings;
use super::wire::{self, Body, Failure, HANDSHAKE_ID, Message, denial};

/// The longest wait at each step of a process's end.
const MAX_PATIENCE: Duration = Duration::from_millis(500);

/// What the engine's handles share with its processes, one after another.
pub(super) struct Shared {
    pub(super) settings: Settings,
    /// No id is used twice, even by different processes.
    pub(super) last_id: AtomicU64,
    /// The lines of the outcomes that have not been sent.
    pub(super) outcomes: Mutex<VecDeque<String>>,
    pub(super) has_outcomes: Notify,
    /// The process that has answered the handshake.
    pub(super) process: Mutex<Option<u32>>,
    pub(super) stderr: Tail,
    pub(super) events: broadcast::Sender<Value>,
    /// Cancelled when the last handle is dropped.
    pub(super) dropped: CancellationToken,
}

pub(super) struct Check {
    pub(super) params: String,
    /// Dropped without an answer only if the check was never sent.
    pub(super) caller: oneshot::Sender<Ruling>,
}

/// Runs a process until it fails or is told to stop, and returns once it is gone.
pub(super) async fn run(
    shared: Arc<Shared>,
    mut checks: mpsc::Receiver<Check>,
    run: Run,
    stop: CancellationToken,
) {
    let stop = shared.dropped.run_until_cancelled(stop.cancelled());
    // Three such steps fit in the time that a close waits.
    let patience = (run.scope().limits().grace / 4).min(MAX_PATIENCE);
    let deadline = Instant::now() + shared.settings.start_timeout;
    let started = timeout_at(deadline, program::start(&shared.settings, patience)).await;
    let child = started.unwrap_or_else(|_| Err(slow_handshake(&shared.settings)));
    let mut process = match child.and_then(|child| Process::new(&shared, &run, child, deadline)) {
        Ok(process) => process,
        Err(failure) => return report(&run, &failure),
    };
    let mut stderr = shared.stderr.also(process.child.stderr.take());
    let failure = tokio::select! {
        biased;
        _ = stop => None,
        failure = process.serve(&mut checks) => Some(failure),
    };
    *shared.process.lock() = None;
    let Some(failure) = failure else { return process.finish(patience).await };

    report(&run, &failure);
    drop(checks);
    for caller in process.in_flight.into_values() {
        drop(caller.send(denial(&failure.cause)));
    }
    process.child.tree().kill();
    process.child.tree().gone().await;
    let stderr = stderr.finish(patience).await;
    if !stderr.is_empty() {
        tracing::warn!("the policy engine's last output: {stderr:?}");
    }
}

fn report(run: &Run, Failure { cause, is_fatal }: &Failure) {
    tracing::warn!("the policy engine {cause}");
    run.failed(cause, *is_fatal);
}

struct Process<'a> {
    shared: &'a Shared,
    run: &'a Run,
    child: Child,
    stdin: pipe::Sender,
    stdout: pipe::Receiver,
    /// Written as the engine takes it, so that one which does not read blocks nothing.
    output: VecDeque<u8>,
    /// A check whose caller has gone stays here, since the engine still owes its answer.
    in_flight: BTreeMap<u64, oneshot::Sender<Ruling>>,
    /// For the handshake, and then for the oldest check in flight. A check's time starts when it
    /// becomes the oldest, since an engine may well answer them in turn.
    deadline: Instant,
}

impl<'a> Process<'a> {
    fn new(
        shared: &'a Shared,
        run: &'a Run,
        mut child: Child,
        deadline: Instant,
    ) -> Result<Self, Failure> {
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (stdin, stdout) = pipes.ok_or_else(|| Failure::new("has no pipes"))?;
        let (output, in_flight) = (wire::initialize().into_bytes().into(), BTreeMap::new());
        Ok(Self { shared, run, child, stdin, stdout, output, in_flight, deadline })
    }

    /// Serves checks until the process fails.
    async fn serve(&mut self, checks: &mut mpsc::Receiver<Check>) -> Failure {
        let Shared { settings, has_outcomes, .. } = self.shared;
        let Settings { max_frame_bytes, max_in_flight, .. } = *settings;
        // More than the checks in flight and one batch of outcomes can come to.
        let max_unsent = max_frame_bytes.saturating_mul(max_in_flight).saturating_add(32 << 20);
        let (mut lines, mut is_reading) = (Lines::new(max_frame_bytes).with_blanks(), true);
        loop {
            self.send_outcomes();
            let is_up = self.run.has_started();
            let has_room = is_up && self.in_flight.len() < max_in_flight;
            let unsent = self.output.as_slices().0;
            tokio::select! {
                line = lines.read(&mut self.stdout) => {
                    let heard = match line {
                        Ok(Some(Line::Whole(line))) => self.hear(line),
                        Ok(Some(Line::TooLong)) => {
                            Err(violation(&format!("a line of over {max_frame_bytes} bytes")))
                        }
                        // A line without its end may be half of what was meant.
                        _ => Err(why_it_left(self.child.tree()).await),
                    };
                    if let Err(failure) = heard {
                        return failure;
                    }
                }
                written = self.stdin.write(unsent), if is_reading && !unsent.is_empty() => {
                    // If it has closed its input, its exit or a deadline will say so.
                    is_reading = written.is_ok();
                    self.output.drain(..written.unwrap_or(0));
                }
                Some(check) = checks.recv(), if has_room => self.send(check),
                () = has_outcomes.notified() => {}
                () = sleep_until(self.deadline), if !is_up || !self.in_flight.is_empty() => {
                    return if is_up { slow_answer(settings) } else { slow_handshake(settings) };
                }
            }
            if self.output.len() > max_unsent {
                return Failure::new("answers checks that it has not read");
            }
        }
    }

    /// Outcomes are held back while the engine is not reading.
    fn send_outcomes(&mut self) {
        if self.run.has_started() && self.output.is_empty() {
            let mut outcomes = self.shared.outcomes.lock();
            outcomes.drain(..).for_each(|line| self.output.extend(line.as_bytes()));
        }
    }

    fn send(&mut self, Check { params, caller }: Check) {
        let Settings { max_frame_bytes, timeout, .. } = self.shared.settings;
        let id = self.shared.last_id.load(Ordering::Relaxed) + 1;
        let line = wire::request(id, "policy/check", &params);
        if line.len() - 1 > max_frame_bytes {
            drop(caller.send(denial(&format!("takes no check of over {max_frame_bytes} bytes"))));
        } else if !caller.is_closed() {
            // So that it is judged on all that ended before it.
            self.send_outcomes();
            self.output.extend(line.as_bytes());
            if self.in_flight.is_empty() {
                self.deadline = Instant::now() + timeout;
            }
            self.shared.last_id.store(id, Ordering::Relaxed);
            self.in_flight.insert(id, caller);
        }
    }

    fn hear(&mut self, line: &[u8]) -> Result<(), Failure> {
        match wire::parse(line).map_err(violation)? {
            Message::Reply { id: HANDSHAKE_ID, body } if !self.run.has_started() => {
                body.handshake_problem().map_or(Ok(()), |problem| Err(Failure::new(problem)))?;
                *self.shared.process.lock() = Some(self.child.id());
                self.run.started();
            }
            Message::Reply { id, body } => self.answer(id, &body)?,
            Message::Fatal(words) => {
                return Err(Failure::fatal(format!("reported a fatal error: {words}")));
            }
            Message::Event(event) => {
                tracing::info!("the policy engine reports {:?}", event.to_string());
                drop(self.shared.events.send(event));
            }
            Message::Ignored => {}
        }
        Ok(())
    }

    /// Passes on the engine's reply, unless its id is late or unknown.
    fn answer(&mut self, id: u64, body: &Body<'_>) -> Result<(), Failure> {
        let Some(caller) = self.in_flight.remove(&id) else { return Ok(()) };
        if self.in_flight.range(..id).next().is_none() {
            self.deadline = Instant::now() + self.shared.settings.timeout;
        }
        let ruling = body.ruling();
        let is_too_many = ruling.is_none() && self.run.fault();
        let malformed =
            || denial("gave a malformed result; its verdict must be allow, ask or deny");
        drop(caller.send(ruling.unwrap_or_else(malformed)));
        if is_too_many { Err(Failure::new("gave too many malformed results")) } else { Ok(()) }
    }

    /// Sends the last outcomes and closes the input. Then come TERM and KILL.
    async fn finish(self, patience: Duration) {
        let Self { shared, run, child, mut stdin, mut output, .. } = self;
        if run.has_started() {
            shared.outcomes.lock().drain(..).for_each(|line| output.extend(line.as_bytes()));
            let leave = async {
                drop(stdin.write_all(output.make_contiguous()).await);
                drop(stdin);
                child.tree().gone().await;
            };
            drop(timeout(patience, leave).await);
        }
        child.tree().terminate();
        child.tree().gone().await;
    }
}

async fn why_it_left(tree: &Tree) -> Failure {
    match timeout(MAX_PATIENCE, tree.leader_exit()).await {
        Ok(Ok(status)) => Failure::new(format!("exited ({status})")),
        Ok(Err(_)) | Err(_) => Failure::new("closed its output"),
    }
}

fn violation(what: &str) -> Failure {
    Failure::new(format!("broke the protocol with {what}"))
}

fn slow_handshake(settings: &Settings) -> Failure {
    let timeout = format_duration(settings.start_timeout);
    Failure::new(format!("timed out: it did not answer the handshake within {timeout}"))
}

fn slow_answer(settings: &Settings) -> Failure {
    let timeout = format_duration(settings.timeout);
    Failure::new(format!("timed out: it gave no answer within {timeout}"))
}
