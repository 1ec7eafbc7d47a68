//! The life of one extension process, from its start to why it ended.

use std::borrow::Cow;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tenure::{Door, DoorLimits, Error, Reason, RunningGuest, Scope};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{ReadHalf, WriteHalf};
use tokio::time::{sleep, timeout};

use super::cut;
use super::link::{Link, Outbox};
use super::service::Service;
use crate::job::{CONTROL_FD, Fault};
use crate::limits::size;
use crate::script::connected_pair;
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

/// Runs a process in `scope` until it fails. Revoking the scope ends both.
pub(super) async fn supervise(service: Arc<Service>, scope: Scope, mut outbox: Outbox) {
    let mut has_loaded = false;
    let (guest, failure) = match start(&service, &scope).await {
        Ok((guest, mut socket)) => {
            let ((input, output), link) = (socket.split(), Arc::clone(&outbox.link));
            let silent_ticks = AtomicU32::new(0);
            let failure = tokio::select! {
                failure = read(&service, &link, input, &mut has_loaded, &silent_ticks) => failure,
                () = watch(&service, &link, &silent_ticks) => Failure::Silent,
                failure = write(&service, &mut outbox, output) => failure,
                () = link.overflowed() => Failure::Overflow,
            };
            (Some(guest), failure)
        }
        Err(error) => (None, Failure::NoStart(error.to_string())),
    };

    // The sources will not change, so one that cannot load would only fail again.
    let is_fatal = !has_loaded
        && matches!(failure, Failure::Fault(Fault::Uncaught { .. } | Fault::NeverSettles));
    let why = failure.explain(&service);
    service.failed(&scope, &why, is_fatal);
    if let Some(mut guest) = guest {
        let tree = guest.process().tree();
        tree.kill();
        drop(timeout(scope.limits().grace, tree.gone()).await);
    }
    let stage = if has_loaded { "was ended" } else { "did not start" };
    let message = format!("the extension `{}` {stage}: {why}", service.id());
    outbox.link.sever(Error::failed("crashed", message));
    scope.revoke(Reason::Closed);
}

async fn start(
    service: &Service,
    scope: &Scope,
) -> Result<(RunningGuest, UnixStream), tenure::BoxError> {
    let (ours, theirs) = connected_pair()?;
    let door = Door::new(scope.clone(), DoorLimits::default());
    Ok((service.settings.guest().pass_fd(CONTROL_FD, theirs).start(&door).await?, ours))
}

async fn write(service: &Service, outbox: &mut Outbox, mut output: WriteHalf<'_>) -> Failure {
    let (package, limits) = (&service.package, service.settings.limits);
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
    // The reader sees the same end, after the process's last words.
    pending().await
}

/// Returns once the process has been silent for too long. A host that was itself stopped, as by
/// Ctrl-Z, counts all that time as one tick, and so does not blame the extension for it.
async fn watch(service: &Service, link: &Link, silent_ticks: &AtomicU32) {
    loop {
        sleep(service.settings.limits.watchdog / TICKS).await;
        if silent_ticks.fetch_add(1, Ordering::Relaxed) == TICKS {
            return;
        }
        link.ping();
    }
}

/// Only a beat holds off the watchdog, since a loop can send anything else.
async fn read(
    service: &Service,
    link: &Link,
    input: ReadHalf<'_>,
    has_loaded: &mut bool,
    silent_ticks: &AtomicU32,
) -> Failure {
    let mut input = BufReader::new(input);
    loop {
        let mut line = Vec::new();
        let mut frame = (&mut input).take(service.settings.limits.max_frame_bytes as u64);
        let report = match frame.read_until(b'\n', &mut line).await {
            Ok(0) | Err(_) => return Failure::Gone,
            // The process died as it wrote.
            Ok(_) if !line.ends_with(b"\n") && frame.limit() > 0 => return Failure::Gone,
            Ok(_) => serde_json::from_slice(&line).ok().filter(|_| line.ends_with(b"\n")),
        };
        match report {
            None => return Failure::BadLine,
            Some(Report::Fault(fault)) => return Failure::Fault(fault),
            Some(Report::Beat) => {
                silent_ticks.store(0, Ordering::Relaxed);
                if !std::mem::replace(has_loaded, true) {
                    service.started();
                }
            }
            Some(Report::Print(text)) => service.print(&text),
            Some(report) => link.deliver(report.request().unwrap_or_default(), report).await,
        }
    }
}

impl Failure {
    fn explain(self, service: &Service) -> String {
        let limits = service.settings.limits;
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
