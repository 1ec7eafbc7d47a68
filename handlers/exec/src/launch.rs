//! What `exec.run` and `exec.start` share: starting a job, feeding it, and timing it out.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tenure_fs::Root;
use tenure_kernel::{Context, Error, ErrorKind};
use tenure_process::{Child, Command, PreparedCommand, ReaperPool, SpawnError, Stdio, Tree};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Settings;
use crate::confine::{Confiner, make_folder, missing_folders};
use crate::job::Job;
use crate::log::Line;

pub(crate) struct Launcher {
    pub(crate) settings: Settings,
    slots: Arc<Semaphore>,
    reapers: ReaperPool,
}

/// What is to be seen to while a command runs.
pub(crate) struct Duties {
    pub(crate) stdin: Option<String>,
    pub(crate) timeout: Option<Duration>,
    /// Its place among the running commands.
    pub(crate) slot: OwnedSemaphorePermit,
}

impl Launcher {
    pub(crate) fn new(settings: Settings) -> Self {
        let slots = Arc::new(Semaphore::new(settings.max_running.min(Semaphore::MAX_PERMITS)));
        Self { settings, slots, reapers: ReaperPool::new() }
    }

    /// Does all that comes before the effect. `no_input` is the input of a job that brings none.
    pub(crate) async fn prepare(
        self: &Arc<Self>,
        cx: &Context,
        job: Job,
        no_input: Stdio,
    ) -> Result<(Launch, Duties), Error> {
        let cwd = job.cwd?;
        let slot = self.slots.clone().try_acquire_owned().map_err(|_| self.busy())?;
        let mut command = Command::new(&job.argv[0])
            .args(&job.argv[1..])
            .envs(self.settings.environment())
            .envs(job.env)
            .stdin(if job.stdin.is_some() { Stdio::Piped } else { no_input })
            .stdout(Stdio::Piped)
            .stderr(Stdio::Piped)
            .pool(&self.reapers)
            .grace(self.settings.grace.min(cx.limits().grace / 2));
        if self.settings.sandbox && !self.settings.write.is_empty() {
            self.make_missing_folders(cx, &job.root).await?;
        }
        let (this, watcher) = (self.clone(), cx.clone());
        let prepare = move || {
            if this.settings.sandbox {
                let (settings, authority) = (&this.settings, &watcher.authority());
                let go_on = &|| watcher.ensure_live();
                let confiner = Confiner { settings, root: &job.root, authority, go_on };
                let sandbox = confiner.sandbox(&job.argv, cwd.path(), job.has_network)?;
                command = command.sandbox(confiner.add_programs(
                    sandbox,
                    &job.inner_commands,
                    cwd.path(),
                ));
            }
            command.current_dir_fd(cwd).prepare().map_err(explain)
        };
        let launch = Launch { command: cx.blocking(prepare).await??, text: job.text };
        Ok((launch, Duties { stdin: job.stdin, timeout: job.timeout, slot }))
    }

    /// It is an effect only if one is missing.
    async fn make_missing_folders(
        self: &Arc<Self>,
        cx: &Context,
        root: &Root,
    ) -> Result<(), Error> {
        let (this, looked_at, root) = (self.clone(), root.clone(), root.clone());
        let missing = cx.blocking(move || missing_folders(&this.settings, &looked_at)).await?;
        if missing.is_empty() {
            return Ok(());
        }
        // If this fails, the command will say what it could not write.
        cx.blocking_effect(move || missing.iter().for_each(|path| drop(make_folder(&root, path))))
            .await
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
    text: String,
}

impl Launch {
    pub(crate) async fn spawn(self, cx: &Context) -> Result<(Child, Line), Error> {
        let child = self.command.spawn().await.map_err(explain)?;
        Ok((child, Line::begin(cx, self.text)))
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
