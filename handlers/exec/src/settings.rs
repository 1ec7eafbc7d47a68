use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tenure_kernel::Assets;
use tenure_support::setting;

use crate::SecretFiles;

/// What every command inherits, where the host has it.
const INHERITED: [&str; 7] = ["PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME"];
/// A confined command has private ones instead.
const INHERITED_UNCONFINED: [&str; 2] = ["HOME", "TMPDIR"];
/// These default to a place in the home folder, which a confined command could not work out.
const IN_HOME: [(&str, &str); 2] = [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")];

/// How commands are run. Start from [`Settings::default`] and change what you need.
///
/// The sandbox's back end and limits bind guests too, so they are a scope's data:
/// [`SandboxSettings`](crate::SandboxSettings).
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// Whether commands are confined. If so, and the machine cannot enforce it, they are refused.
    /// Default: true.
    #[serde(skip)]
    pub sandbox: bool,
    /// What commands may read and run, whatever the `fs` rules say. `~` is the host's home folder.
    /// A relative path starts at the scope's root, and no link in the root is followed.
    pub read: Vec<PathBuf>,
    /// What commands may read and write, as for [`read`](Self::read). A relative path that is
    /// missing and has no extension, such as `target`, is made as a folder.
    pub write: Vec<PathBuf>,
    /// The host's variables that commands inherit, beyond `PATH`, the locale and the user's name.
    /// They never inherit one that the scope's [`Assets`] call secret.
    #[serde(deserialize_with = "setting::variable_names")]
    pub env: Vec<String>,
    /// How many commands may run at once; one more is refused as busy. Default: 256.
    #[serde(deserialize_with = "setting::nonzero")]
    pub max_running: usize,
    /// How much of each output stream is kept, half from its start and half from its end. Default: 1 MiB.
    #[serde(deserialize_with = "setting::nonzero")]
    pub max_output_bytes: usize,
    /// The time between TERM and KILL. It is cut to half of the kernel's grace, so that KILL has
    /// time to work before the reply. Default: 1 second.
    #[serde(skip)]
    pub grace: Duration,
    /// The files that are judged by their content in Git's history.
    #[serde(skip)]
    pub secret_files: Option<Arc<dyn SecretFiles>>,
    /// Where to note how far a long history has been searched for denied files, so that the next host
    /// need not start over. No guest or command may be able to write there.
    #[serde(skip)]
    pub cache: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            sandbox: true,
            read: Vec::new(),
            write: Vec::new(),
            env: Vec::new(),
            max_running: 256,
            max_output_bytes: 1 << 20,
            grace: tenure_process::Command::DEFAULT_GRACE,
            secret_files: None,
            cache: None,
        }
    }
}

impl Settings {
    pub(crate) fn environment(
        &self,
        assets: Option<&Assets>,
    ) -> impl Iterator<Item = (&str, OsString)> {
        let extra = self.env.iter().filter(move |name| assets.is_none_or(|it| !it.is_secret(name)));
        let unconfined = INHERITED_UNCONFINED.into_iter().filter(|_| !self.sandbox);
        let names = INHERITED.into_iter().chain(unconfined).chain(extra.map(String::as_str));
        names.filter_map(|name| Some((name, env::var_os(name).or_else(|| in_home(name))?)))
    }
}

fn in_home(name: &str) -> Option<OsString> {
    let (_, folder) = IN_HOME.iter().find(|(known, _)| *known == name)?;
    Some(env::home_dir()?.join(folder)).filter(|path| path.is_dir()).map(Into::into)
}
