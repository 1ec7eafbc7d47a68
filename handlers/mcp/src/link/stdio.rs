//! A server's process tree.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use tenure_process::{Child, Command, Stdio};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};

use super::lines::Lines;
use crate::Local;
use crate::secret::{Mask, printable};

const PLAIN_VARIABLES: [&str; 9] =
    ["HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "TMPDIR", "TZ", "USER"];
const STDERR_BYTES: usize = 2048;

pub(super) struct Process {
    child: Child,
    stderr: JoinHandle<String>,
}

impl Process {
    /// `grace` is the time between TERM and KILL.
    pub(super) async fn spawn(
        program: &Local,
        grace: Duration,
        mask: &mut Mask,
    ) -> Result<Self, String> {
        let mut command = Command::new(&program.program)
            .args(&program.args)
            .current_dir(&program.folder)
            .inherit_env(PLAIN_VARIABLES)
            .envs(program.env.iter().cloned())
            .grace(grace);
        for (name, secret) in &program.secrets {
            command = command.env(name, mask.reveal(secret)?);
        }
        let command = command.stdin(Stdio::Piped).stdout(Stdio::Piped).stderr(Stdio::Piped);
        let spawned = command.spawn().await;
        let mut child = spawned.map_err(|error| format!("did not start: {}", mask.quote(error)))?;
        let stderr = tokio::spawn(read_end(child.stderr.take(), mask.clone()));
        Ok(Self { child, stderr })
    }

    pub(super) fn id(&self) -> u32 {
        self.child.id()
    }

    /// A transport over copies of the pipes, since a handshake that fails takes its own with it.
    pub(super) fn transport(&self, max_line_bytes: usize) -> io::Result<Lines> {
        let (Some(stdout), Some(stdin)) = (&self.child.stdout, &self.child.stdin) else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let stdout = pipe::Receiver::from_owned_fd(stdout.as_fd().try_clone_to_owned()?)?;
        let stdin = pipe::Sender::from_owned_fd(stdin.as_fd().try_clone_to_owned()?)?;
        Ok(Lines::new(stdout, stdin, max_line_bytes))
    }

    /// Leaves the input to the transport alone, so that it ends when that is closed.
    pub(super) fn release_input(&mut self) {
        self.child.stdin = None;
    }

    /// Lets the tree end by itself until `deadline`, and then ends it. Says what there is to know
    /// of how it went, as a clause to append.
    pub(super) async fn end(mut self, deadline: Instant) -> String {
        let exited = timeout_at(deadline, self.child.tree().leader_exit()).await;
        self.child.tree().terminate();
        self.child.tree().gone().await;
        let mut words = match exited {
            Ok(Ok(status)) => format!(" ({status})"),
            _ => String::new(),
        };
        // The pipe is at its end by now, unless the server handed it to some daemon.
        let stderr = timeout(Duration::from_millis(250), &mut self.stderr).await;
        self.stderr.abort();
        if let Some(stderr) = stderr.ok().and_then(Result::ok).filter(|text| !text.is_empty()) {
            words += &format!("; its last output: {stderr}");
        }
        words
    }
}

/// Reads all of `stderr`, so that the server never waits for it, and gives the last of it.
async fn read_end(stderr: Option<pipe::Receiver>, mask: Mask) -> String {
    let Some(mut stderr) = stderr else { return String::new() };
    let (mut kept, mut chunk) = (Vec::new(), vec![0; 16 << 10]);
    while let Ok(count @ 1..) = stderr.read(&mut chunk).await {
        kept.extend(&chunk[..count]);
        // Hidden before the cut, which must not fall inside a secret that is still arriving either.
        mask.hide_in_bytes(&mut kept);
        kept.drain(..kept.len().saturating_sub(STDERR_BYTES.max(mask.longest())));
    }
    let end = &kept[kept.len().saturating_sub(STDERR_BYTES)..];
    printable(String::from_utf8_lossy(end).trim())
}
