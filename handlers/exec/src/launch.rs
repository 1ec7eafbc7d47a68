//! What `exec.run` and `exec.start` share: starting a job, feeding it, and timing it out.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tenure_fs::Root;
use tenure_kernel::{Context, Error, ErrorKind, ScopeId};
use tenure_net::Router;
use tenure_process::{
    Child, Command, Network, PreparedCommand, ReaperPool, Sandbox, SandboxGroup, SandboxSettings,
    SpawnError, Stdio, Tree, Watch,
};
use tenure_support::descriptors::Descriptors;
use tenure_support::fair::{FairQueue, Permit};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Settings;
use crate::confine::{
    Confined, Confiner, Programs, ScanCache, caches_for, make_missing_folders, missing_folders,
};
use crate::job::Job;
use crate::judge::Terms;
use crate::monitor::{Explanation, Monitor};

/// What the host keeps open for one command, at most.
const DESCRIPTORS: u64 = 6;

/// More would only take turns on the processors.
const SET_UPS_PER_SCOPE: usize = 2;

const NODE_PROXY_VARIABLE: &str = "NODE_USE_ENV_PROXY";

pub(crate) struct Launcher {
    pub(crate) settings: Settings,
    slots: Arc<Semaphore>,
    /// Setting up a sandbox takes a thread, and may search the root.
    set_ups: FairQueue,
    reapers: ReaperPool,
    scans: ScanCache,
    /// What the commands of each scope share.
    groups: Mutex<HashMap<ScopeId, SandboxGroup>>,
}

/// What the caller still needs once the command has started.
pub(crate) struct RunOptions {
    pub(crate) stdin: Option<String>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) slot: Slot,
}

/// Counts a command against `max_running`, and against the host's descriptors.
pub(crate) type Slot = (OwnedSemaphorePermit, Descriptors);

impl Launcher {
    pub(crate) fn new(settings: Settings) -> Self {
        let slots = Arc::new(Semaphore::new(settings.max_running.min(Semaphore::MAX_PERMITS)));
        let (reapers, scans, groups) = Default::default();
        let set_ups = FairQueue::new(SET_UPS_PER_SCOPE, 4 * SET_UPS_PER_SCOPE);
        Self { settings, slots, set_ups, reapers, scans, groups }
    }

    /// Does all that comes before the effect. `no_input` is the input of a job that brings none.
    pub(crate) async fn prepare(
        self: &Arc<Self>,
        cx: &Context,
        job: Job,
        no_input: Stdio,
    ) -> Result<(Launch, RunOptions), Error> {
        let cwd = job.cwd?;
        let Terms { has_network, commands, condition } = job.terms;
        condition.map(|holds| cx.rely_on(holds)).transpose()?;
        let slot = self.slots.clone().try_acquire_owned().map_err(|_| self.busy())?;
        let slot = (slot, Descriptors::take(DESCRIPTORS)?);
        drop(job.descriptor);
        let mut command = Command::new(&job.argv[0])
            .args(&job.argv[1..])
            .envs(self.settings.environment(cx.data()))
            .envs(&job.env)
            .stdin(if job.stdin.is_some() { Stdio::Piped } else { no_input })
            .stdout(Stdio::Piped)
            .stderr(Stdio::Piped)
            .pool(&self.reapers)
            .grace(self.settings.grace.min(cx.limits().grace / 2));
        if self.settings.sandbox && !self.settings.write.is_empty() {
            self.make_missing_folders(cx, &job.root).await?;
        }
        let group = self.settings.sandbox.then(|| self.group_of_scope(cx)).transpose()?;
        let turn = self.set_ups.acquire(cx.caller()).await?;
        let (this, request) = (self.clone(), cx.clone());
        let prepare = move || {
            let (mut confined, mut router) = (None, None);
            if let Some(group) = group {
                let confiner = Confiner {
                    settings: &this.settings,
                    root: &job.root,
                    authority: &request.authority(),
                    scans: Some(&this.scans),
                    changes: request.data(),
                    screen: request.data(),
                    ensure_live: &|| request.ensure_live(),
                };
                let programs =
                    Programs { argv: &job.argv, inner: &commands, cwd: cwd.path(), readable: &[] };
                let network = if has_network { Network::Open } else { Network::None };
                let (sandbox, kept) =
                    confiner.confine(Sandbox::new().network(network), &programs)?;
                let limits = request.data::<SandboxSettings>().copied().unwrap_or_default();
                let mut sandbox = sandbox.settings(limits).group(&group);
                if request.handler(tenure_net::CONNECT.name()).is_some() {
                    sandbox = sandbox.caches(caches_for(&programs, confiner.authority, limits));
                    let request = request.clone();
                    router = Router::attach(&mut sandbox, move || request.authority())
                        .map_err(explain)?;
                }
                let proxies = router.iter().flat_map(Router::variables);
                command = command.envs(proxies.filter(|(name, _)| !job.env.contains_key(*name)));
                command =
                    command.envs(kept.variables().filter(|(name, _)| !job.env.contains_key(*name)));
                let held = kept.clone();
                request.rely_on(move |authority| held.is_within(authority))?;
                if request.data::<Explanation>().is_some() {
                    sandbox = sandbox.watch(Watch::Everything);
                    // So that Node names the hosts that it wants, even with no rule for one.
                    if router.is_some() && !job.env.contains_key(NODE_PROXY_VARIABLE) {
                        command = command.env(NODE_PROXY_VARIABLE, "1");
                    }
                }
                (command, confined) = (command.sandbox(sandbox), Some(kept));
            }
            let command = command.current_dir_fd(cwd).prepare().map_err(explain)?;
            let options = RunOptions { stdin: job.stdin, timeout: job.timeout, slot };
            Ok((Launch { command, confined, router, text: job.text, _turn: turn }, options))
        };
        cx.blocking(prepare).await?
    }

    /// The group ends with the scope.
    fn group_of_scope(self: &Arc<Self>, cx: &Context) -> Result<SandboxGroup, Error> {
        let scope = cx.caller();
        let mut groups = self.groups.lock();
        if let Some(group) = groups.get(&scope) {
            return Ok(group.clone());
        }
        let this = self.clone();
        cx.defer_to_scope("ending the commands' /tmp and loopback", async move {
            let group = this.groups.lock().remove(&scope);
            if let Some(group) = group {
                group.close().await;
            }
        })?;
        Ok(groups.entry(scope).or_default().clone())
    }

    /// It is an effect only if one is missing.
    async fn make_missing_folders(
        self: &Arc<Self>,
        cx: &Context,
        root: &Root,
    ) -> Result<(), Error> {
        let (this, looked_at) = (self.clone(), root.clone());
        if cx.blocking(move || missing_folders(&this.settings, &looked_at)).await?.is_empty() {
            return Ok(());
        }
        let (this, root) = (self.clone(), root.clone());
        cx.blocking_effect(move || make_missing_folders(&this.settings, &root)).await
    }

    fn busy(&self) -> Error {
        let limit = self.settings.max_running;
        let message = format!(
            "{limit} commands are running, which is the limit; wait for one to end, or stop one"
        );
        Error::new(ErrorKind::Busy, message).with("limit", limit)
    }
}

/// A command that is ready to start.
pub(crate) struct Launch {
    command: PreparedCommand,
    confined: Option<Arc<Confined>>,
    router: Option<Router>,
    text: String,
    /// Held until the command has started, which takes a thread as well.
    _turn: Permit,
}

impl Launch {
    pub(crate) async fn spawn(self, cx: &Context) -> Result<(Child, Arc<Monitor>), Error> {
        let child = self.command.spawn().await.map_err(explain)?;
        let monitor =
            Monitor::new(child.tree(), self.confined, self.router).reporting(cx, self.text);
        Ok((child, Arc::new(monitor)))
    }
}

fn explain(error: SpawnError) -> Error {
    let code = match error {
        SpawnError::NotFound { .. } | SpawnError::NoInterpreter { .. } => "not_found",
        SpawnError::NotExecutable { .. } => "not_executable",
        SpawnError::WorkingDir { .. } => "permission_denied",
        SpawnError::Sandbox(_) => "sandbox_unavailable",
        SpawnError::Invalid(problem) => return Error::invalid_params("argv", problem),
        SpawnError::OutOfDescriptors => return Error::new(ErrorKind::Busy, error.to_string()),
        _ => "spawn_failed",
    };
    Error::failed(code, shorten(error.to_string()))
}

/// Cuts out the middle, where a program's overlong name would be.
fn shorten(mut message: String) -> String {
    const KEPT: usize = 200;
    if message.len() > 3 * KEPT {
        let start = message.floor_char_boundary(KEPT);
        message.replace_range(start..message.floor_char_boundary(message.len() - KEPT), "…");
    }
    message
}

/// Writes all of `text` and closes the input, unless the command stops reading or ends first.
pub(crate) async fn feed(stdin: Option<pipe::Sender>, text: Option<String>, tree: &Tree) {
    if let (Some(mut stdin), Some(text)) = (stdin, text) {
        tokio::select! {
            _ = stdin.write_all(text.as_bytes()) => {}
            () = tree.gone() => {}
        }
    }
}

/// Ends the tree if its leader is still running after `limit`, and says whether it was.
pub(crate) async fn time_out(tree: &Tree, limit: Option<Duration>) -> bool {
    let Some(limit) = limit else { return false };
    let timed_out = tokio::time::timeout(limit, tree.leader_exit()).await.is_err();
    tree.terminate();
    timed_out
}

pub(crate) fn lost(error: io::Error) -> Error {
    Error::failed("reaper_lost", error.to_string())
}
