//! An external policy engine: a program that is asked about each request that the grant lets
//! through, and that can only narrow it.
//!
//! ```no_run
//! use tenure::Session;
//! use tenure::policy::{Engine, Settings};
//!
//! # fn main() -> Result<(), tenure::BoxError> {
//! let mut settings = Settings::new("/usr/local/bin/policyd");
//! settings.args.push("--strict".into());
//! let session = Session::builder().allow("host.*").policy(Engine::new(settings)?).build()?;
//! # Ok(()) }
//! ```
//!
//! The engine is started by the first check, restarted when it fails, and ended with the session.
//! Whatever goes wrong, the request is denied with the cause.

mod program;
mod run;
mod settings;
pub(crate) mod wire;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use humantime::format_duration;
use serde_json::Value;
use tenure_kernel::{Action, Auditor, BoxError, Gate, Record, Resource, Ruling};
use tenure_support::restart::Standing;
use tenure_support::supervisor::{Supervisor, Unavailable};
use tenure_support::tail::Tail;
use tokio::sync::{Semaphore, broadcast, mpsc, oneshot};

use run::{Check, Shared};
pub use settings::{Digest, Settings, SettingsError};
use wire::denial;

/// How many `audit/event` notifications a slow listener may be behind.
const MAX_EVENTS: usize = 64;
const MAX_UNSENT_OUTCOMES: usize = 1024;
const MAX_STDERR_BYTES: usize = 8 << 10;

/// A handle on one policy engine, for [`SessionBuilder::policy`](crate::SessionBuilder::policy).
/// As a [`Gate`] it sends checks, and as an [`Auditor`] outcomes.
///
/// Clones share the engine. Its process belongs to the root scope of the check that started it, and
/// ends after all else in that scope, or when the last clone is dropped.
#[derive(Clone)]
pub struct Engine(Arc<Handle>);

struct Handle {
    shared: Arc<Shared>,
    /// Checks wait their turn at the channel to the process.
    supervisor: Supervisor<mpsc::Sender<Check>>,
    /// One for each check that waits or is in flight.
    permits: Semaphore,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.shared.dropped.cancel();
    }
}

/// How an [`Engine`] is doing, for the host's eyes: a guest is told only the cause of a failure.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Its process, once that has answered the handshake.
    pub process: Option<u32>,
    /// Whether it may be started.
    pub standing: Standing,
    /// How many checks wait behind those that it may have in flight.
    pub queued: usize,
    /// What last went wrong.
    pub last_failure: Option<String>,
    /// The last 8 KiB that its processes wrote to standard error.
    pub stderr: String,
}

impl Engine {
    /// Checks the settings. Nothing is opened or started until the first check.
    pub fn new(settings: Settings) -> Result<Self, SettingsError> {
        settings.validate()?;
        Ok(Self(Arc::new(Handle {
            supervisor: Supervisor::new("ending the policy engine", settings.restart.clone()),
            permits: Semaphore::new(max_checks(&settings)),
            shared: Arc::new(Shared {
                settings,
                last_id: wire::HANDSHAKE_ID.into(),
                outcomes: Default::default(),
                has_outcomes: Default::default(),
                process: Default::default(),
                stderr: Tail::new(MAX_STDERR_BYTES),
                events: broadcast::Sender::new(MAX_EVENTS),
                dropped: Default::default(),
            }),
        })))
    }

    /// How it is doing now.
    pub fn status(&self) -> Status {
        let Handle { shared, supervisor, permits } = &*self.0;
        let is_live = supervisor.current().is_some_and(|(_, run)| run.is_live());
        let checks = max_checks(&shared.settings) - permits.available_permits();
        let process = *shared.process.lock();
        Status {
            process: process.filter(|_| is_live),
            standing: supervisor.standing(),
            queued: checks.saturating_sub(shared.settings.max_in_flight),
            last_failure: supervisor.last_failure(),
            stderr: shared.stderr.text(),
        }
    }

    /// The params of its `audit/event` notifications from now on. A listener that falls 64 behind
    /// loses the oldest.
    pub fn subscribe(&self) -> broadcast::Receiver<Value> {
        self.0.shared.events.subscribe()
    }

    /// Its program, and those of its arguments that are absolute paths of files, such as a script.
    /// Whoever can change one of them is the policy. This blocks.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let Settings { program, args, .. } = &self.0.shared.settings;
        let named = args.iter().map(Path::new).filter(|path| path.is_absolute() && path.is_file());
        [program.as_path()].into_iter().chain(named)
    }

    async fn check_one(&self, action: &Action, resource: Option<&Resource>) -> Ruling {
        let prepare = || {
            let (shared, (checks, queue)) = (self.0.shared.clone(), mpsc::channel(1));
            Ok((action.root()?, checks, |run, stop| run::run(shared, queue, run, stop)))
        };
        // A check that a process was never sent goes to the next, unless that one never came up. It
        // does so only once, or a long queue would wait out one hung process after another.
        let mut may_try_again = true;
        loop {
            let (checks, run) = match self.0.supervisor.get(prepare).await {
                Ok(running) => running,
                Err(Unavailable::Unhealthy(wait, cause)) => {
                    let wait = format_duration(wait);
                    return denial(&format!("is unhealthy for another {wait}; it {cause}"));
                }
                Err(Unavailable::Refused(error)) => return denial(&format!("is off: {error}")),
            };
            let (caller, answer) = oneshot::channel();
            let check = || Check { params: wire::check_params(action, resource), caller };
            _ = checks.reserve().await.map(|turn| turn.send(check()));
            // A check that is sent as the process ends is freed only with the last sender.
            drop(checks);
            match answer.await {
                Ok(ruling) => return ruling,
                Err(_) if run.has_started() && std::mem::take(&mut may_try_again) => {}
                Err(_) => return denial(run.failure().unwrap_or("was stopped")),
            }
        }
    }
}

fn max_checks(settings: &Settings) -> usize {
    settings.max_in_flight.saturating_add(settings.max_queued).min(Semaphore::MAX_PERMITS)
}

impl Gate for Engine {
    /// Makes one check for each resource, in turn. The strictest answer holds.
    async fn check(&self, action: Action) -> Ruling {
        let Ok(_permit) = self.0.permits.try_acquire() else {
            let limit = self.0.shared.settings.max_queued;
            return action
                .busy(format!("the policy engine has a full queue of {limit}; try again"));
        };
        let mut strictest = Ruling::Allow;
        for index in 0..action.resources.len().max(1) {
            match self.check_one(&action, action.resources.get(index)).await {
                Ruling::Allow => {}
                Ruling::Ask => strictest = Ruling::Ask,
                denial @ Ruling::Deny(_) => return denial,
            }
        }
        strictest
    }
}

impl Auditor for Engine {
    /// Never fails and never waits: an outcome that the engine has no room for is dropped.
    fn record(&self, record: &Record<'_>) -> Result<(), BoxError> {
        let Shared { settings, outcomes, has_outcomes, .. } = &*self.0.shared;
        if let Some(line) = wire::observation(record) {
            let mut outcomes = outcomes.lock();
            if outcomes.len() < MAX_UNSENT_OUTCOMES && line.len() <= settings.max_frame_bytes {
                outcomes.push_back(line);
                has_outcomes.notify_one();
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let program = &self.0.shared.settings.program;
        f.debug_struct("Engine").field("program", program).finish_non_exhaustive()
    }
}
