//! A command's sandbox for a program that is no command, such as an MCP server.

use std::fmt;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tenure_kernel::{Error, Scope};
use tenure_net::Router;
use tenure_process::{PreparedCommand, SandboxSettings};
use tenure_support::workspace::{self, Program, Spawned};
use tokio::task::spawn_blocking;

use crate::Settings;
use crate::confine::{Confined, Confiner, Programs, ScanCache, caches_for, make_missing_folders};
use crate::job::root_of;
use crate::launch::explain;
use crate::monitor::Monitor;

/// Gives a program the root as a command gets it, and its connections as `net` requests.
#[derive(Clone)]
pub struct Workspace(Arc<Shared>);

struct Shared {
    settings: Settings,
    scans: ScanCache,
}

impl Workspace {
    /// Of `settings`, only the `read` and `write` paths count.
    pub fn new(settings: Settings) -> Self {
        Self(Arc::new(Shared { settings, scans: ScanCache::default() }))
    }

    /// This blocks.
    fn prepare(
        &self,
        scope: &Scope,
        Program { command, sandbox, code }: Program,
    ) -> Result<(PreparedCommand, Arc<Confined>, Option<Router>), Error> {
        let (Shared { settings, scans }, root) = (&*self.0, root_of(scope.data())?);
        make_missing_folders(settings, root);
        let (authority, ensure_live) = (&scope.authority(), &|| scope.ensure_open());
        let confiner = Confiner { settings, root, authority, scans: Some(scans), ensure_live };
        let programs = Programs { argv: &[], inner: &[], cwd: root.path(), code: &code };
        let (sandbox, confined) = confiner.confine(sandbox, &programs)?;
        let held = confined.clone();
        scope.rely_on(move |authority| held.is_within(authority))?;

        let limits = scope.data::<SandboxSettings>().copied().unwrap_or_default();
        let mut sandbox = sandbox.settings(limits);
        let mut router = None;
        if scope.handler(tenure_net::CONNECT.name()).is_some() {
            sandbox = sandbox.caches(caches_for(&programs, authority, limits));
            let scope = scope.clone();
            router = Router::attach(&mut sandbox, move || scope.authority()).map_err(explain)?;
        }
        let command =
            command.envs(confined.variables()).envs(router.iter().flat_map(Router::variables));
        Ok((command.sandbox(sandbox).prepare().map_err(explain)?, confined, router))
    }
}

impl workspace::Workspace for Workspace {
    fn spawn(&self, scope: Scope, program: Program) -> BoxFuture<'_, Result<Spawned, Error>> {
        let (this, owner) = (self.clone(), scope.clone());
        Box::pin(async move {
            let prepared = spawn_blocking(move || this.prepare(&owner, program)).await;
            let (command, confined, router) = prepared.map_err(std::io::Error::from)??;
            let child = command.spawn().await.map_err(explain)?;
            let monitor = Arc::new(Monitor::new(child.tree(), Some(confined), router));
            let (attendant, owner) = (monitor.clone(), scope.clone());
            // If the scope has been revoked meanwhile, the caller is about to end the tree.
            let attending =
                scope.spawn(async move { attendant.attend(|spec| owner.open(spec)).await });
            let cleanup = async move {
                if let Ok(attending) = attending {
                    _ = attending.await;
                }
                monitor.end().await.into_iter().flatten().map(|it| it.to_string()).collect()
            };
            Ok(Spawned { child, cleanup: cleanup.boxed() })
        })
    }
}

impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Workspace").field(&self.0.settings).finish()
    }
}
