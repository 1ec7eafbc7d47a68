//! A command's sandbox for a program that is no command, such as a guest or an MCP server.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use tenure_kernel::{Authority, Error, Rule, Scope, Verdict};
use tenure_net::Router;
use tenure_process::{PreparedCommand, SandboxSettings, SpawnError};
use tenure_support::workspace::{self, NotSpawned, Program, Refusals, Spawned};
use tokio::task::spawn_blocking;

use crate::confine::{Confined, Confiner, Programs, ScanCache, caches_for, make_missing_folders};
use crate::job::root_of;
use crate::monitor::Monitor;
use crate::{ENV, RUN, SHELL, Settings, UNJUDGED};

/// Gives a program the root as a command gets it, and its connections as `net` requests.
#[derive(Clone)]
pub struct Workspace(Arc<Shared>);

struct Shared {
    settings: Settings,
    scans: ScanCache,
}

impl Workspace {
    /// Of `settings`, only those for files count.
    pub fn new(settings: Settings) -> Self {
        Self(Arc::new(Shared { settings, scans: ScanCache::default() }))
    }

    /// Refuses `rules`, or a gate, that a guest with the workspace would get around: it runs programs
    /// and opens files without a request.
    pub fn check_guest<'a>(
        rules: impl IntoIterator<Item = &'a Rule>,
        is_gated: bool,
    ) -> Result<(), Error> {
        let is_void = |rule: &&Rule| {
            let names = [RUN, SHELL, UNJUDGED, ENV].map(|it| it.name());
            rule.verdict() != Verdict::Allow
                && names.iter().chain(&["exec.start"]).any(|it| rule.names(it))
        };
        let what = match rules.into_iter().find(is_void) {
            Some(rule) => format!("runs commands by itself, so the {} rule `{rule}` would not bind it", rule.verdict()),
            None if is_gated => "opens files and runs commands by itself, so the policy engine, or another gate, would not see them".to_owned(),
            None => return Ok(()),
        };
        let advice = "give it no workspace, and its tools at /mcp of the bridge, as `tenure wrap --no-workspace` does";
        Err(Error::denied(format!("a guest with the workspace {what}; {advice}")))
    }

    /// This blocks.
    fn prepare(
        &self,
        scope: &Scope,
        Program { command, sandbox, readable, temp_dir, is_guest, .. }: Program,
    ) -> Result<(PreparedCommand, Arc<Confined>, Option<Router>), NotSpawned> {
        let (Shared { settings, scans }, root) = (&*self.0, root_of(scope.data())?);
        let (authority, ensure_live) = (&scope.authority(), &|| scope.ensure_open());
        if is_guest {
            Self::check_guest(authority.restrictions(), scope.is_gated())?;
            scope
                .rely_on(|now: &Authority| Self::check_guest(now.restrictions(), false).is_ok())?;
        }
        make_missing_folders(settings, root);
        let (scans, changes, screen) = (Some(scans), scope.data(), scope.data());
        let confiner = Confiner { settings, root, authority, scans, changes, screen, ensure_live };
        let programs = Programs { argv: &[], inner: &[], cwd: root.path(), readable: &readable };
        let (sandbox, confined) = confiner.confine(sandbox, &programs)?;
        let held = confined.clone();
        scope.rely_on(move |authority| held.is_within(authority))?;

        let limits = scope.data::<SandboxSettings>().copied().unwrap_or_default();
        let mut sandbox = sandbox.settings(limits);
        let mut router = None;
        if scope.handler(tenure_net::CONNECT.name()).is_some() {
            sandbox = sandbox.caches(caches_for(&programs, authority, limits));
            let scope = scope.clone();
            router = Router::attach(&mut sandbox, move || scope.authority())?;
        }
        let command =
            command.envs(confined.variables()).envs(router.iter().flat_map(Router::variables));
        let command = command.envs(temp_dir.iter().flat_map(|folder| git_settings_in(folder)));
        Ok((command.sandbox(sandbox).prepare()?, confined, router))
    }
}

/// Git's settings are put in the private folder, and never over a file in a home that lasts.
fn git_settings_in(folder: &Path) -> [(&'static str, OsString); 4] {
    [
        ("GIT_CONFIG_GLOBAL", folder.join(".gitconfig").into()),
        ("GIT_CONFIG_COUNT", "1".into()),
        ("GIT_CONFIG_KEY_0", "core.excludesfile".into()),
        ("GIT_CONFIG_VALUE_0", folder.join(".gitignore").into()),
    ]
}

impl workspace::Workspace for Workspace {
    fn spawn(&self, scope: Scope, program: Program) -> BoxFuture<'_, Result<Spawned, NotSpawned>> {
        let (this, owner) = (self.clone(), scope.clone());
        Box::pin(async move {
            let prepared = spawn_blocking(move || this.prepare(&owner, program)).await;
            let (command, confined, router) =
                prepared.map_err(|it| SpawnError::from(io::Error::from(it)))??;
            let closed_history = confined.explain_closed_history().map(|it| it.to_string());
            let child = command.spawn().await?;
            let monitor = Arc::new(Monitor::new(child.tree(), Some(confined), router));
            let (attendant, owner) = (monitor.clone(), scope.clone());
            // If the scope has been revoked meanwhile, the caller is about to end the tree.
            let attending =
                scope.spawn(async move { attendant.attend(|spec| owner.open(spec)).await });
            let drained = OptionFuture::from(attending.ok()).map(drop).boxed().shared();
            let attended = drained.clone();
            let cleanup = async move {
                attended.await;
                let all = monitor.end().await.into_iter().flatten();
                let mut all = Vec::from_iter(all.map(|it| it.of_program().to_string()));
                let others = all.split_off(monitor.refused_connections().len().min(all.len()));
                Refusals { connections: all, others }
            };
            Ok(Spawned { child, closed_history, drained, cleanup: cleanup.boxed() })
        })
    }
}

impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Workspace").field(&self.0.settings).finish()
    }
}
