//! `exec.shell`: a line for `/bin/sh`, every part of which is judged before any of it runs.

mod builtins;
mod heredoc;
mod judge;
mod parts;
mod syntax;
mod word;

use std::collections::BTreeMap;
use std::time::Duration;
use std::{env, fmt};

use schemars::JsonSchema;
use serde::Deserialize;
use tenure_kernel::{Definition, Error, ErrorKind, Handler, Probe, Resolved};

use crate::EnsureLive;
use crate::job::{self, Job};
use crate::rules::{ENV, NETWORK, RUN, SHELL, UNJUDGED};
use judge::{Claims, Judge};
use parts::Parts;

const PROGRAM: &str = "/bin/sh";
/// Linux takes no longer argument.
const MAX_LINE_BYTES: usize = (128 << 10) - 1;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Params {
    /// A POSIX shell line. Each command, variable and redirection in it needs a rule.
    command: String,
    /// The working folder, beneath the root. Default: the root.
    cwd: Option<String>,
    /// Text for the standard input, which is then closed.
    stdin: Option<String>,
    /// Variables to set. Each needs an `exec.env:NAME` rule.
    env: Option<BTreeMap<String, String>>,
    /// End the line after this long, and report `timed_out`.
    timeout_ms: Option<u64>,
}

pub(crate) fn definition(confined: bool) -> Definition {
    let definition = Handler::define(SHELL.name())
        .describe("Run a shell line, and return its status and output")
        .covered_by(RUN)
        .dry_run(move |probe, command| {
            resolve(probe, Params { command, ..Params::default() }, confined)
        })
        .destructive();
    let others = [SHELL, UNJUDGED, ENV, NETWORK, tenure_fs::READ, tenure_fs::WRITE];
    others.into_iter().fold(definition, Definition::also_uses)
}

pub(crate) async fn resolve(
    probe: Probe,
    params: Params,
    confined: bool,
) -> Result<Resolved<Job>, Error> {
    let Params { command: line, cwd, stdin, env, timeout_ms } = params;
    let mut env = env.unwrap_or_default();
    job::validate(&[PROGRAM.to_owned()], &env)?;
    let (root, cwd) = job::locate(&probe, cwd).await?;
    let watcher = probe.clone();
    let resolve = move || {
        let (authority, within) = (&watcher.authority(), job::within(&root, &cwd));
        let judge = Judge { root: &root, authority, handler: watcher.handler(), cwd: within };
        let mut parts = read(&line, &|| watcher.ensure_live())?;
        if env.keys().any(|name| builtins::steers_the_shell(name)) {
            parts.doubt("is given a variable that changes how the shell works, such as PATH");
        }
        let Claims { mut resources, is_whole, has_network, is_judged } =
            judge.claims(&line, &parts, confined)?;
        resources.extend(env.keys().map(|name| ENV.on(name)));

        env.entry("PATH".to_owned()).or_insert_with(search_path);
        // With `-f`, what an expansion yields is not taken for a glob.
        let options = if is_judged && !is_whole { "-fc" } else { "-c" };
        let text = line.clone();
        let argv = vec![PROGRAM.to_owned(), options.to_owned(), "--".to_owned(), line];
        let inner_commands = parts.commands.into_iter().map(|command| command.known).collect();
        let timeout = timeout_ms.map(Duration::from_millis);
        let job = Job { argv, text, inner_commands, env, root, cwd, stdin, timeout, has_network };
        let resolved = resources.into_iter().fold(Resolved::new(job), Resolved::using);
        Ok(if is_whole { resolved.filtered() } else { resolved })
    };
    probe.blocking(resolve).await?
}

fn read(line: &str, ensure_live: EnsureLive) -> Result<Parts, Error> {
    let problem = if line.trim().is_empty() {
        "it is empty; give a line such as `git status`"
    } else if line.len() > MAX_LINE_BYTES {
        "it must be shorter than 128 KiB; use `stdin` or a file"
    } else if line.contains('\0') {
        "it cannot hold a NUL character"
    } else {
        return syntax::parts_of(line, ensure_live);
    };
    Err(Error::invalid_params("command", problem))
}

/// The host's `PATH` without its relative entries, so that the shell finds what `exec.run` would.
fn search_path() -> String {
    let path = env::var("PATH").unwrap_or_default();
    let folders: Vec<_> = path.split(':').filter(|folder| folder.starts_with('/')).collect();
    // An empty PATH would mean the working folder.
    if folders.is_empty() { "/usr/local/bin:/usr/bin:/bin".to_owned() } else { folders.join(":") }
}

fn broken(cause: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Internal, format!("a shell line could not be read: {cause}"))
}
