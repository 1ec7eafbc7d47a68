//! What a handler or a provider relies on, and guests must not reach.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Error, Scope};

/// The files and secrets of a handler or a provider. The kernel only carries them: a host reads
/// them to keep them from guests and commands.
///
/// ```
/// use tenure_kernel::{Assets, Context, Handler};
///
/// let assets = Assets::new().directory("/var/lib/notes", "the notes").secret_variable("NOTES_KEY");
/// let count = Handler::define("notes.count").assets(assets).build(|_: Context, ()| async { Ok(0) });
/// assert_eq!(count.assets().secret_variables(), ["NOTES_KEY"]);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Assets {
    files: Vec<HostFile>,
    secret_variables: Vec<String>,
    writers: Vec<Writer>,
}

type MayWrite = dyn Fn(&Scope, &Path) -> Result<bool, Error> + Send + Sync;

#[derive(Clone)]
struct Writer(Arc<MayWrite>);

impl PartialEq for Writer {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Writer")
    }
}

/// A file or directory among [`Assets`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostFile {
    /// Where it is, or will be.
    pub path: PathBuf,
    /// What it is, for messages, such as `the agents' records`.
    pub purpose: String,
    /// How it is to be protected.
    pub kind: FileKind,
}

/// What kind of thing a [`HostFile`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileKind {
    /// A file or directory that guests and commands may neither read nor change.
    Private,
    /// The same, for a directory that is made on first use. The host makes it sooner if a command
    /// could reach it, since a sandbox can only cover what exists.
    Directory,
    /// Code that the host runs. Commands may need to run it too, but may not change it.
    Program,
    /// A directory on the `PATH` of such a program. Outside the session's root it is protected as
    /// a program is. Within it, the program must be run without that part of its `PATH`.
    SearchPath,
}

impl Assets {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a [private](FileKind::Private) file or directory.
    pub fn file(self, path: impl Into<PathBuf>, purpose: impl Into<String>) -> Self {
        self.with(FileKind::Private, path.into(), purpose.into())
    }

    /// Adds a private [directory](FileKind::Directory) that is made on first use.
    pub fn directory(self, path: impl Into<PathBuf>, purpose: impl Into<String>) -> Self {
        self.with(FileKind::Directory, path.into(), purpose.into())
    }

    /// Adds a [program](FileKind::Program) or script that the host runs.
    pub fn program(self, path: impl Into<PathBuf>, purpose: impl Into<String>) -> Self {
        self.with(FileKind::Program, path.into(), purpose.into())
    }

    /// Adds a directory in which such a program [looks for others](FileKind::SearchPath).
    pub fn search_path(self, path: impl Into<PathBuf>, purpose: impl Into<String>) -> Self {
        self.with(FileKind::SearchPath, path.into(), purpose.into())
    }

    /// For a handler that runs untrusted commands: `may_write` says whether those of a scope could
    /// write a path. A session refuses to keep its own files there. It may block.
    pub fn runs_commands(
        mut self,
        may_write: impl Fn(&Scope, &Path) -> Result<bool, Error> + Send + Sync + 'static,
    ) -> Self {
        self.writers.push(Writer(Arc::new(may_write)));
        self
    }

    /// Whether any handler that [runs commands](Self::runs_commands) would let those of `scope`
    /// write `path`. This blocks.
    pub fn commands_may_write(&self, scope: &Scope, path: &Path) -> Result<bool, Error> {
        self.writers.iter().try_fold(false, |found, writer| Ok(found || writer.0(scope, path)?))
    }

    /// Names a file or a variable that is here and not among `known`.
    pub(crate) fn missing_from(&self, known: &Self) -> Option<String> {
        let file = self.files.iter().find(|file| !known.files.contains(file));
        let variable = || self.secret_variables.iter().find(|name| !known.is_secret(name)).cloned();
        file.map(|file| file.path.display().to_string()).or_else(variable)
    }

    fn with(mut self, kind: FileKind, path: PathBuf, purpose: String) -> Self {
        self.files.push(HostFile { path, purpose, kind });
        self
    }

    /// Adds those of `other` that are not here yet.
    pub fn merge(mut self, other: &Self) -> Self {
        add_new(&mut self.files, &other.files);
        add_new(&mut self.secret_variables, &other.secret_variables);
        add_new(&mut self.writers, &other.writers);
        self
    }

    /// Adds an environment variable that holds a secret, which guests and commands never inherit.
    pub fn secret_variable(mut self, name: impl Into<String>) -> Self {
        self.secret_variables.push(name.into());
        self
    }

    /// The files and programs.
    pub fn files(&self) -> &[HostFile] {
        &self.files
    }

    /// The names of the secret variables.
    pub fn secret_variables(&self) -> &[String] {
        &self.secret_variables
    }

    /// Whether `name` is that of a secret variable.
    pub fn is_secret(&self, name: impl AsRef<OsStr>) -> bool {
        self.secret_variables.iter().any(|secret| name.as_ref() == secret.as_str())
    }
}

fn add_new<T: Clone + PartialEq>(known: &mut Vec<T>, more: &[T]) {
    for item in more {
        if !known.contains(item) {
            known.push(item.clone());
        }
    }
}
