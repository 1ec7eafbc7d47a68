//! From a request's params to the resources that are judged, and the job that is then run.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tenure_fs::{Folder, Root};
use tenure_kernel::{Error, ErrorKind, Permission, Probe, Resolved, Resource};
use tenure_support::descriptors::Descriptors;
use tenure_support::fair::FairQueue;

use crate::judge::{Claims, Judge, Terms};
use crate::rules::{ENV, command_resource, parse_command};

/// Linux takes no more than this by default, for arguments and variables together.
const MAX_COMMAND_BYTES: usize = 2 << 20;
const MAX_VARIABLES: usize = 1024;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Params {
    /// The program and each of its arguments, such as `["git", "commit", "-m", "Fix a typo"]`. No
    /// shell reads them, so quotes, `*`, `$`, `|` and `>` mean nothing.
    argv: Vec<String>,
    /// The working folder, as a path from the project's root. Default: the root.
    cwd: Option<String>,
    /// Text for the standard input, which is then closed.
    stdin: Option<String>,
    /// Environment variables to add, by name. Each needs an `exec.env:NAME` rule.
    env: Option<BTreeMap<String, String>>,
    /// After this many milliseconds, end the command and report `timed_out`.
    timeout_ms: Option<u64>,
}

pub(crate) struct Job {
    pub(crate) argv: Vec<String>,
    /// The command as a person would read it.
    pub(crate) text: String,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) root: Root,
    /// An error reveals what exists, so it is reported only once the request is allowed.
    pub(crate) cwd: Result<Folder, Error>,
    /// For `cwd`, which is open for as long as the job waits to be allowed.
    pub(crate) descriptor: Descriptors,
    pub(crate) stdin: Option<String>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) terms: Terms,
}

impl Job {
    /// The job, to be run if `claims` and the request's `variables` are allowed.
    pub(crate) fn claiming(self, claims: Claims, variables: Vec<Resource>) -> Resolved<Self> {
        let resources = claims.resources.into_iter().chain(variables);
        let resolved = resources.fold(Resolved::new(self), Resolved::using);
        if claims.is_whole { resolved.filtered() } else { resolved }
    }
}

/// `method` is the one that was called, as rules may name it.
pub(crate) async fn resolve(
    probe: Probe,
    params: Params,
    method: Permission,
    is_confined: bool,
) -> Result<Resolved<Job>, Error> {
    let Params { argv, cwd, stdin, env, timeout_ms } = params;
    let mut env = env.unwrap_or_default();
    validate(&argv, &env)?;
    let descriptor = Descriptors::take(1)?;
    let (root, cwd) = locate(&probe, cwd).await?;
    let (request, authority) = (probe.clone(), probe.authority());
    let may_block = Judge::looks_at_files(&authority, &argv[0]);
    let resolve = move || {
        let (authority, handler, within) = (&authority, request.handler(), within(&root, &cwd));
        let judge = Judge { root: &root, authority, handler, method, cwd: within, is_confined };
        let mut named = argv.clone();
        named[0] = as_seen_from_the_root(&argv[0], within);
        let text = command_resource(&named).as_str().to_owned();
        let (claims, terms) = judge.command(&argv, &text, &env)?;
        let variables = env.keys().map(|name| ENV.on(name)).collect();
        if terms.commands.len() > 1 {
            env.entry("PATH".to_owned()).or_insert_with(search_path);
        }
        let timeout = timeout_ms.map(Duration::from_millis);
        let job = Job { argv, text, env, root, cwd, descriptor, stdin, timeout, terms };
        Ok(job.claiming(claims, variables))
    };
    if may_block { in_turn(&probe, resolve).await? } else { resolve() }
}

/// Runs blocking work of a resolve step. Without the queue, a burst would start a thread for each.
pub(crate) async fn in_turn<T: Send + 'static>(
    probe: &Probe,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    static RESOLVING: LazyLock<FairQueue> = LazyLock::new(|| FairQueue::new(4, 16));
    let turn = RESOLVING.acquire(probe.caller()).await?;
    probe.blocking(turn.held_during(work)).await
}

/// Resolves a command that a person typed.
pub(crate) async fn dry_run(
    probe: Probe,
    text: String,
    method: Permission,
    is_confined: bool,
) -> Result<Resolved<Job>, Error> {
    let invalid = |error| Error::invalid_params("resource", format!("not a command: {error}"));
    let argv = parse_command(&text).map_err(invalid)?;
    resolve(probe, Params { argv, ..Params::default() }, method, is_confined).await
}

pub(crate) fn root_of(data: Option<&Root>) -> Result<&Root, Error> {
    data.ok_or_else(|| {
        Error::failed("no_root", "this scope has no root folder; the host must set one")
    })
}

/// The scope's root, and the working folder or its deferred error.
pub(crate) async fn locate(
    probe: &Probe,
    cwd: Option<String>,
) -> Result<(Root, Result<Folder, Error>), Error> {
    let root = root_of(probe.data())?.clone();
    let cwd = match cwd {
        // The root is open already, so this cannot block.
        None => root.folder("."),
        Some(path) => {
            let root = root.clone();
            in_turn(probe, move || root.folder(&path)).await?
        }
    };
    match cwd {
        Err(error) if error.kind() == ErrorKind::Denied => Err(error),
        Err(error) if error.kind() == ErrorKind::InvalidParams => {
            let problem = "it must be a path of 1 to 4096 bytes with no NUL; the root is `.`";
            Err(Error::invalid_params("cwd", problem))
        }
        cwd => Ok((root, cwd)),
    }
}

/// The working folder, from the root.
pub(crate) fn within<'a>(root: &Root, cwd: &'a Result<Folder, Error>) -> &'a Path {
    let within = cwd.as_ref().ok().and_then(|cwd| cwd.path().strip_prefix(root.path()).ok());
    within.unwrap_or(Path::new(""))
}

/// A rule for `./build.sh` means the root's, not one that a guest has written in another folder.
pub(crate) fn as_seen_from_the_root(program: &str, cwd: &Path) -> String {
    if cwd.as_os_str().is_empty() || program.starts_with('/') || !program.contains('/') {
        return program.to_owned();
    }
    format!("./{}/{}", cwd.display(), program.strip_prefix("./").unwrap_or(program))
}

pub(crate) fn validate(argv: &[String], env: &BTreeMap<String, String>) -> Result<(), Error> {
    let invalid = |path: &str, problem: &str| Err(Error::invalid_params(path, problem));
    if argv.first().is_none_or(String::is_empty) {
        return invalid("argv", "it must start with a program, as in [\"git\", \"status\"]");
    }
    let texts = argv.iter().chain(env.keys()).chain(env.values());
    if texts.map(|text| text.len() + 1).sum::<usize>() > MAX_COMMAND_BYTES {
        return invalid("argv", "with `env` it may be at most 2 MiB; use `stdin` or a file");
    }
    if let Some(index) = argv.iter().position(|word| word.contains('\0')) {
        return invalid(&format!("argv[{index}]"), "an argument cannot hold a NUL character");
    }
    if env.len() > MAX_VARIABLES {
        return invalid("env", "it may set at most 1,024 variables");
    }
    let is_bad = |(name, value): (&String, &String)| {
        name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')
    };
    if env.iter().any(is_bad) {
        return invalid("env", "a name cannot be empty or hold `=`, and nothing can hold a NUL");
    }
    Ok(())
}

/// The host's `PATH` without its relative entries, so that a shell or a wrapper finds what the host
/// would.
pub(crate) fn search_path() -> String {
    let path = std::env::var("PATH").unwrap_or_default();
    let folders: Vec<_> = path.split(':').filter(|folder| folder.starts_with('/')).collect();
    // An empty PATH would mean the working folder.
    if folders.is_empty() { "/usr/local/bin:/usr/bin:/bin".to_owned() } else { folders.join(":") }
}
