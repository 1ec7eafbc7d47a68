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

mod desk;
mod program;
mod run;
mod settings;
mod supervise;
mod wire;

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::Value;
use tenure_kernel::{Action, Auditor, BoxError, CancellationToken, Gate, Record, Resource, Ruling};
use tenure_support::restart::Standing;
use tokio::sync::{Notify, broadcast};
use tokio::time::{Instant, timeout_at};

use desk::Desk;
pub use settings::{Digest, Settings, SettingsError};

/// How many `audit/event` notifications a slow listener may be behind.
const MAX_EVENTS: usize = 64;

/// A handle on one policy engine, for [`SessionBuilder::policy`](crate::SessionBuilder::policy).
/// As a [`Gate`] it sends checks, and as an [`Auditor`] outcomes.
///
/// Clones share the engine. It is ended when the last one is dropped, if not before.
#[derive(Clone)]
pub struct Engine {
    shared: Arc<Shared>,
    /// Dropped with the last clone.
    last: Arc<CloseOnDrop>,
}

/// How an [`Engine`] is doing, for the host's eyes: a guest is told only the cause of a failure.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Its process, once that has answered the handshake.
    pub process: Option<u32>,
    /// Whether it may be started.
    pub standing: Standing,
    /// How many checks wait to be sent.
    pub queued: usize,
    /// What last went wrong.
    pub last_failure: Option<String>,
    /// The last 8 KiB that its processes wrote to standard error.
    pub stderr: String,
}

/// What the handles share with the task that supervises the process.
struct Shared {
    settings: Settings,
    desk: Mutex<Desk>,
    /// There is something new on the desk.
    news: Notify,
    closing: CancellationToken,
    /// No process is left, and none will be started.
    ended: CancellationToken,
    events: broadcast::Sender<Value>,
}

impl Shared {
    fn desk(&self) -> MutexGuard<'_, Desk> {
        self.desk.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn close(&self) {
        let mut desk = self.desk();
        desk.close();
        self.closing.cancel();
        if !desk.is_supervised {
            self.ended.cancel();
        }
    }
}

/// Begins the engine's shutdown when it is dropped.
pub(crate) struct CloseOnDrop(Arc<Shared>);

impl CloseOnDrop {
    pub(crate) fn shutdown(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.close();
        self.0.ended.clone().cancelled_owned()
    }
}

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Engine {
    /// Checks the settings. Nothing is opened or started until the first check.
    pub fn new(settings: Settings) -> Result<Self, SettingsError> {
        settings.validate()?;
        let shared = Arc::new(Shared {
            desk: Mutex::new(Desk::new(&settings)),
            settings,
            news: Notify::new(),
            closing: CancellationToken::new(),
            ended: CancellationToken::new(),
            events: broadcast::Sender::new(MAX_EVENTS),
        });
        Ok(Self { last: Arc::new(CloseOnDrop(shared.clone())), shared })
    }

    /// How it is doing now.
    pub fn status(&self) -> Status {
        self.shared.desk().status()
    }

    /// The params of its `audit/event` notifications from now on. A listener that falls 64 behind
    /// loses the oldest.
    pub fn subscribe(&self) -> broadcast::Receiver<Value> {
        self.shared.events.subscribe()
    }

    /// Denies every check that waits or comes later, before it returns; await the result to wait
    /// until the process is gone.
    pub fn shutdown(&self) -> impl Future<Output = ()> + Send + use<> {
        self.last.shutdown()
    }

    /// Its program, and those of its arguments that are absolute paths of files, such as a script.
    /// Whoever can change one of them is the policy. This blocks.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let Settings { program, args, .. } = &self.shared.settings;
        let named = args.iter().map(Path::new).filter(|path| path.is_absolute() && path.is_file());
        [program.as_path()].into_iter().chain(named)
    }

    pub(crate) fn close_on_drop(&self) -> CloseOnDrop {
        CloseOnDrop(self.shared.clone())
    }

    async fn check_one(&self, action: &Action, resource: Option<&Resource>) -> Ruling {
        let shared = &self.shared;
        let deadline = Instant::now() + shared.settings.timeout;
        let (id, answer) = {
            let mut desk = shared.desk();
            let queued = match desk.enqueue(wire::check_params(action, resource), deadline) {
                Ok(queued) => queued,
                Err(refusal) => return refusal,
            };
            if !std::mem::replace(&mut desk.is_supervised, true) {
                drop(desk);
                supervise::spawn(shared.clone());
            }
            queued
        };
        shared.news.notify_one();
        match timeout_at(deadline, answer).await {
            Ok(Ok(ruling)) => ruling,
            Ok(Err(_)) | Err(_) => shared.desk().give_up(id),
        }
    }
}

impl Gate for Engine {
    /// Makes one check for each resource, in turn. The strictest answer holds.
    async fn check(&self, action: Action) -> Ruling {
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
        if let Some(line) = wire::observation(record) {
            self.shared.desk().observe(line);
            self.shared.news.notify_one();
        }
        Ok(())
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let program = &self.shared.settings.program;
        f.debug_struct("Engine").field("program", program).finish_non_exhaustive()
    }
}
