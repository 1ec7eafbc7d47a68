//! The life of one extension process, from its start to why it ended.

use std::borrow::Cow;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use tenure::{Door, DoorLimits, Error, RunningGuest};
use tenure_support::lines::{Line, Lines};
use tenure_support::supervisor::Run;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::{ReadHalf, WriteHalf};
use tokio::time::{sleep, timeout};

use super::console::Console;
use super::link::{Link, Outbox};
use super::package::Package;
use super::settings::{Limits, Settings};
use crate::error::size;
use crate::job::{CONTROL_FD, Fault, cut};
use crate::launch::connected_pair;
use crate::wire::{Report, Setup};

/// The watchdog's time is counted in this many ticks.
const TICKS: u32 = 8;

/// Why a process was given up.
enum Failure {
    NoStart(String),
    Fault(Fault),
    Silent,
    Overflow,
    BadLine,
    Gone,
}

/// What a process is started from.
pub(super) struct Process {
    pub(super) package: Arc<Package>,
    pub(super) settings: Arc<Settings>,
    pub(super) console: Arc<Mutex<Console>>,
}

impl Process {
    /// Runs it until it fails. Revoking the run's scope ends this at once, and a close of the scope
    /// waits for the guest.
    pub(super) async fn run(self, outbox: Outbox, run: Run) {
        let _scope = run.scope().clone().close_on_drop();
        let revoked = run.scope().cancellation_token();
        revoked.run_until_cancelled(supervise(&self, &run, outbox)).await;
    }
}

async fn supervise(process: &Process, run: &Run, mut outbox: Outbox) {
    let (id, limits) = (&process.package.manifest.id, process.settings.limits);
    let (guest, failure) = match start(process, run).await {
        Ok((guest, mut socket)) => {
            let ((input, output), link) = (socket.split(), Arc::clone(&outbox.link));
            let silent_ticks = AtomicU32::new(0);
            let failure = tokio::select! {
                failure = read(process, run, &link, input, &silent_ticks) => failure,
                () = watch(limits, &link, &silent_ticks) => Failure::Silent,
                failure = write(process, &mut outbox, output) => failure,
                () = link.overflowed() => Failure::Overflow,
            };
            (Some(guest), failure)
        }
        Err(error) => (None, Failure::NoStart(error.to_string())),
    };

    // The sources will not change, so one that cannot load would only fail again.
    let is_fatal = !run.has_started()
        && matches!(failure, Failure::Fault(Fault::Uncaught { .. } | Fault::NeverSettles));
    let why = failure.explain(limits);
    if run.failed(&why, is_fatal) {
        process.settings.log_lines(id, "was ended", &why);
    }
    if let Some(mut guest) = guest {
        let tree = guest.process().tree();
        tree.kill();
        drop(timeout(run.scope().limits().grace, tree.gone()).await);
    }
    let stage = if run.has_started() { "was ended" } else { "did not start" };
    outbox.link.close(Error::failed("crashed", format!("the extension `{id}` {stage}: {why}")));
}

async fn start(
    process: &Process,
    run: &Run,
) -> Result<(RunningGuest, UnixStream), tenure::BoxError> {
    let (ours, theirs) = connected_pair()?;
    let door = Door::new(run.scope().clone(), DoorLimits::default());
    Ok((process.settings.guest().pass_fd(CONTROL_FD, theirs).start(&door).await?, ours))
}

async fn write(process: &Process, outbox: &mut Outbox, mut output: WriteHalf<'_>) -> Failure {
    let (package, limits) = (&process.package, process.settings.limits);
    let setup = Setup {
        entry: package.manifest.entry.clone(),
        sources: Cow::Borrowed(&package.sources),
        limits: limits.of_engine(),
        max_frame_bytes: limits.max_frame_bytes,
        beat: limits.watchdog / TICKS,
    };
    let mut next = match serde_json::to_vec(&setup) {
        Ok(line) => Some([&line[..], b"\n"].concat()),
        Err(error) => return Failure::NoStart(error.to_string()),
    };
    while let Some(line) = next.take() {
        if output.write_all(&line).await.is_ok() {
            next = outbox.next().await;
        }
    }
    // The reader reports the closed socket, after the process's last messages.
    pending().await
}

/// Returns once the process has been silent for too long. A host that was itself stopped, as by
/// Ctrl-Z, counts all that time as one tick, and so does not blame the extension for it.
async fn watch(limits: Limits, link: &Link, silent_ticks: &AtomicU32) {
    loop {
        sleep(limits.watchdog / TICKS).await;
        if silent_ticks.fetch_add(1, Ordering::Relaxed) == TICKS {
            return;
        }
        link.ping();
    }
}

/// Only a beat holds off the watchdog, since a loop can send anything else.
async fn read(
    Process { package, settings, console }: &Process,
    run: &Run,
    link: &Link,
    mut input: ReadHalf<'_>,
    silent_ticks: &AtomicU32,
) -> Failure {
    let mut lines = Lines::new(settings.limits.max_frame_bytes).with_blanks();
    loop {
        let report = match lines.read(&mut input).await {
            Ok(Some(Line::Whole(line))) => serde_json::from_slice(line).ok(),
            Ok(Some(Line::TooLong)) => None,
            _ => return Failure::Gone,
        };
        match report {
            None => return Failure::BadLine,
            Some(Report::Fault(fault)) => return Failure::Fault(fault),
            Some(Report::Beat) => {
                silent_ticks.store(0, Ordering::Relaxed);
                run.started();
            }
            Some(Report::Print(text)) => {
                console.lock().print(settings, &package.manifest.id, &text)
            }
            Some(report) => link.deliver(report.request().unwrap_or_default(), report).await,
        }
    }
}

impl Failure {
    fn explain(self, limits: Limits) -> String {
        let (memory, stack) = (size(limits.max_memory_bytes), size(limits.max_stack_bytes));
        let (what, trace) = match self {
            Self::NoStart(error) => return error,
            Self::Silent => return format!("it did not respond for {:?}", limits.watchdog),
            Self::Overflow => return format!("over {memory} of messages were waiting for it"),
            Self::BadLine => return "it sent a malformed or oversize message".to_owned(),
            Self::Gone => return "its process died".to_owned(),
            Self::Fault(Fault::NeverSettles) => {
                return "its entry module awaits a promise that can never settle".to_owned();
            }
            Self::Fault(Fault::Uncaught { message, trace }) => (message, trace),
            Self::Fault(Fault::Cpu { trace }) => {
                (format!("it computed for longer than its limit of {:?}", limits.turn), trace)
            }
            Self::Fault(Fault::Memory { trace }) => {
                (format!("it needs more memory than its limit of {memory}"), trace)
            }
            Self::Fault(Fault::Stack { trace }) => {
                (format!("it recursed past its stack limit of {stack}"), trace)
            }
        };
        // Each line becomes one of the log.
        let lines: Vec<_> = cut(&what).lines().chain(cut(&trace).lines()).take(20).collect();
        lines.join("\n")
    }
}
