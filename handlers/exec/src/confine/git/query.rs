//! Asking the host's own Git about a repository, with commands that run nothing of the repository's.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io, thread};

use tenure_kernel::Error;
use tenure_process::{Command, Stdio};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// A FIFO in place of a file would hold Git for ever.
const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_OUTPUT_BYTES: u64 = 512 << 20;
/// Where Git finds the user's settings.
const VARIABLES: [&str; 5] =
    ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"];

/// The first `git` on the host's `PATH` that no command could have planted.
#[derive(Clone)]
pub(in crate::confine) struct Git {
    /// The folders that commands may write.
    pub(in crate::confine) untrusted: Vec<PathBuf>,
}

impl Git {
    /// `None` if there is no Git or it fails, and an error if it could not be asked. This blocks.
    pub(super) fn output(&self, args: &[&OsStr], input: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        self.output_with(&[], args, input)
    }

    /// As [`output`](Self::output), with more `variables`.
    pub(super) fn output_with(
        &self,
        variables: &[(&str, &OsStr)],
        args: &[&OsStr],
        input: &[u8],
    ) -> Result<Option<Vec<u8>>, Error> {
        let Some(program) = self.program() else { return Ok(None) };
        let command = Command::new(program)
            .args(["-c", "core.fsmonitor=false"])
            .args(args)
            .inherit_env(VARIABLES)
            .envs(variables.iter().copied())
            // A partial clone would fetch what it lacks.
            .env("GIT_ALLOW_PROTOCOL", "none")
            .env("GIT_NO_LAZY_FETCH", "1")
            .current_dir("/")
            .stdin(Stdio::Piped)
            .stdout(Stdio::Piped);
        let run = async {
            let mut child = command.spawn().await.map_err(io::Error::other)?;
            let mut output = Vec::new();
            if let (Some(mut stdin), Some(stdout)) = (child.stdin.take(), child.stdout.take()) {
                // Git may answer, or fail, before it has read all.
                let feed = async move {
                    match stdin.write_all(input).await {
                        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
                        written => written,
                    }
                };
                let mut stdout = stdout.take(MAX_OUTPUT_BYTES);
                tokio::try_join!(feed, stdout.read_to_end(&mut output))?;
            }
            Ok(child.wait().await.map_err(io::Error::other)?.success().then_some(output))
        };
        // The caller may be on a thread of a runtime, or have none.
        let on_own_runtime = || -> io::Result<_> {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async { tokio::time::timeout(TIMEOUT, run).await? })
        };
        let answer = thread::scope(|scope| {
            let thread = thread::Builder::new().spawn_scoped(scope, on_own_runtime)?;
            thread.join().map_err(|_| io::Error::other("its thread panicked"))?
        });
        answer.map_err(|error| {
            Error::failed(
                "spawn_failed",
                format!("Git could not be asked what to protect: {error}"),
            )
        })
    }

    /// As [`output`](Self::output), in the repository whose own folder is `folder`.
    pub(super) fn output_in(
        &self,
        folder: &Path,
        command: &[impl AsRef<OsStr>],
        input: &[u8],
    ) -> Result<Option<Vec<u8>>, Error> {
        // A replacement hides a commit from us, and not from a command that turns replacements off.
        let mut args = vec!["--no-replace-objects".as_ref(), "--git-dir".as_ref(), folder.as_ref()];
        args.extend(command.iter().map(AsRef::as_ref));
        self.output(&args, input)
    }

    fn program(&self) -> Option<PathBuf> {
        let path = env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
        let is_trusted =
            |file: &Path| !self.untrusted.iter().any(|folder| file.starts_with(folder));
        let folders =
            env::split_paths(&path).filter(|folder| folder.is_absolute() && is_trusted(folder));
        let files =
            folders.filter_map(|folder| folder.canonicalize().ok().filter(|it| is_trusted(it)));
        let mut files = files.filter_map(|folder| folder.join("git").canonicalize().ok());
        files.find(|file| is_trusted(file) && file.is_file())
    }
}

/// Takes one answer of `git cat-file --batch`: `ID TYPE SIZE` and the content, or `NAME missing`.
pub(super) fn next_object<'a>(output: &mut &'a [u8]) -> Option<&'a [u8]> {
    let header = output.split_off(..=output.iter().position(|byte| *byte == b'\n')?)?;
    let size: usize = str::from_utf8(header).ok()?.trim_end().rsplit(' ').next()?.parse().ok()?;
    output.split_off(..=size)?.get(..size)
}

/// Changes whenever the file at a path does.
pub(super) type Stamp = Option<(u64, u64, i64, i64)>;

pub(super) fn stamp(file: &Path) -> Stamp {
    file.metadata().ok().map(|it| (it.ino(), it.size(), it.ctime(), it.ctime_nsec()))
}
