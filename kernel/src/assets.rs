//! What a handler or a provider relies on, and guests must not reach.

use std::path::PathBuf;

/// The files and secrets of a handler or a provider. The kernel only carries them: a host reads
/// them to keep them from guests and commands.
///
/// ```
/// use tenure_kernel::{Assets, Context, Handler};
///
/// let assets = Assets::new().file("/var/lib/notes", "the notes").secret_variable("NOTES_KEY");
/// let count = Handler::define("notes.count").assets(assets).build(|_: Context, ()| async { Ok(0) });
/// assert_eq!(count.assets().secret_variables(), ["NOTES_KEY"]);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Assets {
    files: Vec<HostFile>,
    secret_variables: Vec<String>,
}

/// A file or directory among [`Assets`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostFile {
    /// Where it is, or will be.
    pub path: PathBuf,
    /// What it is, for messages, such as `the agents' records`.
    pub purpose: String,
    /// Whether it is code that the host runs. Commands may need to read and run it too.
    pub is_program: bool,
}

impl Assets {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a file or directory that guests and commands may neither read nor change.
    pub fn file(mut self, path: impl Into<PathBuf>, purpose: impl Into<String>) -> Self {
        self.files.push(HostFile { path: path.into(), purpose: purpose.into(), is_program: false });
        self
    }

    /// Adds a program or script that the host runs, which guests and commands may not change.
    pub fn program(mut self, path: impl Into<PathBuf>, purpose: impl Into<String>) -> Self {
        self.files.push(HostFile { path: path.into(), purpose: purpose.into(), is_program: true });
        self
    }

    /// Adds an environment variable that holds a secret, which guests and commands never get.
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
}
