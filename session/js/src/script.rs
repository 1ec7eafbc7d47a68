//! The host's side: starting an engine, keeping its time, and learning how it ended.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::{fmt, io};

use rustix::process::Signal;
use tenure::{Door, Guest, GuestError, RunningGuest, Scope, SpawnError};
use tenure_process::{Child, Tree};
use tenure_support::text;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::task::JoinHandle;

use crate::job::{CONTROL_FD, Fault, Job, MAX_OUTCOME_BYTES, Outcome};
use crate::launch::{connected_pair, ensure_initialized};
use crate::{ScriptError, ScriptLimits, source};

/// One JavaScript module, to run as a guest.
#[derive(Clone)]
#[must_use = "a script does nothing until it is run"]
pub struct Script(Job);

impl Script {
    /// A script whose errors call it `name`.
    pub fn new(name: impl Into<String>, source: impl Into<String>) -> Self {
        let name = name.into().replace('\0', "");
        let source = text::lossy(source.into().as_bytes()).into_owned();
        Self(Job { name, source, limits: ScriptLimits::default() })
    }

    /// Reads a script of at most 16 MiB, in UTF-8 or in UTF-16 with a byte-order mark. This blocks.
    pub fn read(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        Ok(Self::new(path.to_string_lossy(), source::read(path)?))
    }

    /// Sets its limits.
    pub fn limits(mut self, limits: ScriptLimits) -> Self {
        self.0.limits = limits;
        self
    }

    /// Runs it in a new scope beneath the door's, with the host's standard streams, and returns
    /// once it and all that it started are gone. Dropping the future ends it.
    pub async fn run(self, door: &Door) -> Result<(), ScriptError> {
        self.start(crate::engine(), door).await?.wait().await
    }

    /// Starts it in `engine`, which must come from [`engine`](crate::engine()).
    pub async fn start(self, engine: Guest, door: &Door) -> Result<RunningScript, ScriptError> {
        ensure_initialized().map_err(ScriptError::Invalid)?;
        let Self(job) = self;
        job.limits.check()?;
        source::check(&job.source)
            .map_err(|problem| ScriptError::Invalid(format!("{}: {problem}", job.name)))?;

        let (ours, theirs) = connected_pair().map_err(|e| GuestError::from(SpawnError::from(e)))?;
        let mut guest = engine.pass_fd(CONTROL_FD, theirs).start(door).await?;
        let (limits, tree) = (job.limits, guest.process().tree().clone());
        // It ends with the process, and keeps the time even while nobody waits.
        let report = tokio::spawn(supervise(job, ours, tree));
        Ok(RunningScript { guest, limits, report })
    }
}

/// Leaves out the source, which may hold secrets.
impl fmt::Debug for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Script").field("name", &self.0.name).finish_non_exhaustive()
    }
}

/// A script that has started. Dropping this ends the script and all that it started.
#[derive(Debug)]
pub struct RunningScript {
    guest: RunningGuest,
    limits: ScriptLimits,
    report: JoinHandle<Option<Result<(), ScriptError>>>,
}

impl RunningScript {
    /// The script's scope. Closing it ends the script.
    pub fn scope(&self) -> &Scope {
        self.guest.scope()
    }

    /// The engine's process, for its piped streams.
    pub fn process(&mut self) -> &mut Child {
        self.guest.process()
    }

    /// Waits for the script to end, then for its requests and leases to be gone.
    pub async fn wait(self) -> Result<(), ScriptError> {
        let report = self.report.await.ok().flatten();
        let revoked = self.guest.scope().revoked();
        let status = self.guest.wait().await?;
        match (report, revoked) {
            (Some(Ok(())), _) => Ok(()),
            (_, Some(reason)) => Err(ScriptError::Revoked(reason)),
            (Some(failed), None) => failed,
            (None, None) if status.signal() == Some(Signal::XCPU.as_raw()) => {
                Err(Fault::Cpu { trace: String::new() }.under(&self.limits))
            }
            (None, None) => Err(ScriptError::Crashed(status)),
        }
    }
}

/// How the script ended, unless its engine died without a word.
async fn supervise(job: Job, control: UnixStream, tree: Tree) -> Option<Result<(), ScriptError>> {
    let limits = job.limits;
    let whole = async {
        let outcome = exchange(job, control).await;
        drop(tree.leader_exit().await);
        outcome
    };
    match tokio::time::timeout(limits.time, whole).await {
        Ok(outcome) => Some(outcome.ok()?.map_err(|fault| fault.under(&limits))),
        Err(_) => {
            tree.kill();
            Some(Err(ScriptError::TimeLimit { limit: limits.time }))
        }
    }
}

async fn exchange(job: Job, mut control: UnixStream) -> io::Result<Outcome> {
    control.write_all(&serde_json::to_vec(&job)?).await?;
    drop(job);
    control.shutdown().await?;
    let mut outcome = Vec::new();
    control.take(MAX_OUTCOME_BYTES).read_to_end(&mut outcome).await?;
    Ok(serde_json::from_slice(&outcome)?)
}
