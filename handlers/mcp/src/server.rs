//! The provider: what the kernel sees of a server.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tenure_kernel::{Assets, Grant, Handler, Provider, Registrar, Rule, SetupError};
use tenure_support::secrets::is_secret_name;
use tokio::time::timeout;

use crate::catalog::Catalog;
use crate::runner::Runner;
use crate::tool::Tool;
use crate::{Secret, Settings, SettingsError, Transport, call, tool};

/// A listing asks again after this long, since not every server announces its changes.
const MAX_LIST_AGE: Duration = Duration::from_secs(10);
const MAX_NAME_BYTES: usize = 64;

/// One MCP server, for one kernel. Clones name the same server.
///
/// It starts on first use, beneath the kernel's root scope, and ends with that scope.
#[derive(Clone)]
pub struct Server(Arc<Runner>);

impl Server {
    /// The source of the methods `mcp.NAME.*`. This opens and starts nothing.
    pub fn new(name: &str, settings: Settings) -> Result<Self, SettingsError> {
        Self::check_name(name)?;
        Ok(Self(Arc::new_cyclic(|runner| {
            let runner = runner.clone();
            let build = move |method: &str, tool: &Tool| {
                call::handler(tool.definition(method), runner.clone(), Some(tool.contract.clone()))
            };
            Runner::new(settings, Catalog::new(name, Arc::new(build)))
        })))
    }

    /// The rules that the root scope needs for a [confined](crate::Local::confined) server to have
    /// what its own grant allows. They hold for that server alone.
    pub fn rules(&self) -> impl Iterator<Item = Rule> {
        let rules = self.0.settings.grant().into_iter().flat_map(Grant::rules);
        rules.map(|rule| rule.clone().only_for(&*self.0.catalog.prefix))
    }

    /// Checks that `name` is one that [`new`](Self::new) takes.
    pub fn check_name(name: &str) -> Result<(), SettingsError> {
        if name.len() <= MAX_NAME_BYTES && tool::is_word(name) {
            return Ok(());
        }
        let rule = format!("a server's name is 1 to {MAX_NAME_BYTES} letters, digits, `_` and `-`");
        Err(SettingsError(rule))
    }
}

impl Provider for Server {
    fn prefix(&self) -> &str {
        &self.0.catalog.prefix
    }

    fn attach(&self, registrar: Registrar) -> Result<(), SetupError> {
        self.0.catalog.registrar.set(registrar).map_err(|_| SetupError::InvalidHandler {
            name: format!("{}.*", self.0.catalog.prefix),
            problem: "the server belongs to another kernel; make a new one".to_owned(),
        })
    }

    fn assets(&self) -> Assets {
        let purpose = format!("a file of the MCP server `{}`", self.0.catalog.name);
        let (assets, secrets): (_, Vec<_>) = match &self.0.settings.transport {
            Transport::Stdio(program) => {
                let assets = program.files().fold(Assets::new(), |it, at| it.program(at, &purpose));
                let folders = program.search_path().into_iter();
                let assets = folders.fold(assets, |it, at| it.search_path(at, &purpose));
                // A server may also be passed variables that commands need, such as `JAVA_HOME`.
                let secrets = program.secrets.iter().filter(|(name, _)| is_secret_name(name));
                (assets, secrets.map(|(_, secret)| secret).collect())
            }
            Transport::Http(remote) => {
                let headers = remote.headers.iter().map(|(_, secret)| secret);
                (Assets::new(), headers.chain(&remote.token).collect())
            }
        };
        secrets.into_iter().filter_map(Secret::variable).fold(assets, Assets::secret_variable)
    }

    fn stand_in(&self, method: &str) -> Option<Handler> {
        Some(call::handler(Handler::define(method), Arc::downgrade(&self.0), None))
    }

    async fn discover(&self) {
        let Settings { start_timeout, restart, .. } = &self.0.settings;
        // A start that fails has been logged, and must not fail the listing of everything else.
        let started = timeout(start_timeout.saturating_add(restart.max_delay), self.0.link()).await;
        if let Ok(Ok(link)) = started {
            if link.state.changes.listed_at().elapsed() > MAX_LIST_AGE {
                link.state.changes.announce();
            }
            link.catch_up().await;
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Server").field(&self.0.catalog.name).finish()
    }
}
