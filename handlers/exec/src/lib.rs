//! Tenure's `exec.*` handlers: commands that are confined, and that end with their request.
//!
//! A command runs in the scope's [`Root`](tenure_fs::Root), with a minimal environment, and reaches
//! files only as far as the scope's `fs` rules and the [`Settings`] go. However its request ends,
//! every process that it started is gone before the reply.
//!
//! ```
//! use serde_json::json;
//! use tenure_kernel::{ErrorKind, Grant, Kernel, ScopeSpec};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let grant = Grant::new().allow("exec.run:echo hello")?;
//! let kernel = Kernel::builder()
//!     .handlers(tenure_exec::handlers())
//!     .root(ScopeSpec::new().grant(grant).data(tenure_fs::Root::open(".")?))
//!     .build()?;
//!
//! let scope = kernel.root()?;
//! let result = scope.call("exec.run", json!({"argv": ["echo", "hello", "you"]})).await?;
//! assert_eq!(result["stdout"], "hello you\n");
//!
//! let refused = scope.call("exec.run", json!({"argv": ["echo", "bye"]})).await.unwrap_err();
//! assert_eq!(refused.kind(), ErrorKind::Denied);
//! # Ok(()) }
//! ```

#![forbid(unsafe_code)]

mod background;
mod changes;
mod confine;
#[cfg(any(fuzzing, clippy))]
pub mod fuzz;
mod job;
mod judge;
mod launch;
mod monitor;
mod rules;
mod run;
mod secret_files;
mod settings;
mod shell;
mod syntax;
mod text;
mod workspace;

use std::future::ready;
use std::sync::Arc;

use tenure_kernel::{Definition, Error, Handler, Permission, Resolved, Resolving};

use background::Table;
pub use changes::{Change, Changes};
pub use confine::{Blocked, Preview, git_folder, is_git_folder};
use launch::Launcher;
pub use monitor::Explanation;
pub use rules::{ENV, NETWORK, ParseError, RUN, SHELL, UNJUDGED, command_resource, parse_command};
pub use secret_files::SecretFiles;
pub use settings::Settings;
pub use tenure_process::{Access, Backend, PathRule, SandboxSettings};
pub use tenure_support::command_log::{CommandLog, Seen, SeenCommand};
pub use workspace::Workspace;

/// Lets blocking work stop early: it fails once the request is revoked.
type EnsureLive<'a> = &'a dyn Fn() -> Result<(), Error>;

/// `exec.run`, `exec.shell`, `exec.start`, `exec.read`, `exec.write` and `exec.stop`, with the
/// default settings.
pub fn handlers() -> Vec<Handler> {
    handlers_with(Settings::default())
}

/// As [`handlers`], with these settings. The handlers share one limit on running commands.
pub fn handlers_with(settings: Settings) -> Vec<Handler> {
    let (confined, assets) = (settings.sandbox, settings.clone().into_assets());
    let shared = Arc::new(settings.clone());
    let launcher = Arc::new(Launcher::new(settings));
    let table = Arc::new(Table::default());
    let starting = |method: Permission, description: &str| {
        let definition = Handler::define(method.name()).describe(description).covered_by(RUN);
        let definition =
            [ENV, NETWORK, UNJUDGED].into_iter().fold(definition, Definition::also_uses);
        definition
            .dry_run(move |probe, text| job::dry_run(probe, text, method, confined))
            .assets(assets.clone())
            .destructive()
            .resolve(move |probe, params| job::resolve(probe, params, method, confined))
    };

    let run = starting(
        RUN,
        "Run one program in the project, with no shell, wait for it, and return its exit code and \
         output. Long output keeps its start and its end.",
    );
    let start = starting(
        rules::START,
        "Start a program that keeps running, such as a server or a watcher, and return its id at \
         once. It runs until it exits or is stopped, or this session ends.",
    );
    let read = Handler::define("exec.read").describe(
        "Return what a started program has printed since the last read, and whether it still runs.",
    );
    let write = Handler::define("exec.write")
        .describe("Send text to a started program's standard input.")
        .destructive();
    let stop = Handler::define("exec.stop")
        .describe("End a started program and all its processes, and return its last output.")
        .destructive();
    let shell = shell::definition(shared.clone())
        .assets(assets.clone())
        .resolve(move |probe, params| shell::resolve(probe, params, shared.clone()));
    let for_shell = launcher.clone();
    let both = (launcher.clone(), table.clone());
    let (reading, writing) = (table.clone(), table.clone());
    vec![
        run.build(move |cx, job| run::run(launcher.clone(), cx, job)),
        shell.build(move |cx, job| run::run(for_shell.clone(), cx, job)),
        start.build(move |cx, job| background::start(both.0.clone(), both.1.clone(), cx, job)),
        following(read).build(move |cx, params| background::read(reading.clone(), cx, params)),
        following(write).build(move |cx, params| background::write(writing.clone(), cx, params)),
        following(stop).build(move |cx, params| background::stop(table.clone(), cx, params)),
    ]
}

/// The command was judged when it started, so any rule for `exec.run` covers its owner's use of it.
fn following<P: Send + 'static>(definition: Definition) -> Resolving<P, P> {
    definition.covered_by(RUN).resolve(|_, params| ready(Ok(Resolved::new(params).follow_up())))
}
