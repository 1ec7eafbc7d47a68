//! Starting a server when it is needed, and each run of it from its start to its end.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use tenure_kernel::{CancellationToken, Error, ErrorKind, ScopeSpec};
use tenure_support::supervisor::{Run, Supervisor, Unavailable};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use crate::catalog::Catalog;
use crate::link::{Connection, Link};
use crate::settings::Settings;

/// The least time between two readings of the list, however often the server announces a change.
const LIST_PAUSE: Duration = Duration::from_millis(20);

type Publisher = watch::Sender<Option<Arc<Link>>>;

pub(crate) struct Runner {
    pub(crate) settings: Settings,
    pub(crate) catalog: Catalog,
    /// A run has a link once the server has answered the handshake and listed its tools.
    supervisor: Supervisor<watch::Receiver<Option<Arc<Link>>>>,
}

impl Runner {
    pub(crate) fn new(settings: Settings, catalog: Catalog) -> Self {
        let task = format!("ending the MCP server `{}`", catalog.name);
        Self { supervisor: Supervisor::new(task, settings.restart.clone()), settings, catalog }
    }

    /// A message in which `what` follows the server's name.
    pub(crate) fn about(&self, what: impl Display) -> String {
        format!("the MCP server `{}` {what}", self.catalog.name)
    }

    /// The link to the running server, whose tools are registered. It waits for one start at most.
    pub(crate) async fn link(self: &Arc<Self>) -> Result<Arc<Link>, Error> {
        let Catalog { name, prefix, registrar, .. } = &self.catalog;
        let prepare = || {
            let unattached = || Error::new(ErrorKind::Closed, "the MCP server has no kernel");
            let root = registrar.get().ok_or_else(unattached)?.root()?;
            let spec = ScopeSpec::new().principal(&**prefix);
            let scope =
                root.open(self.settings.grant().cloned().into_iter().fold(spec, ScopeSpec::grant))?;
            let (server, (publish, link)) = (self.clone(), watch::channel(None));
            let span = tracing::info_span!(parent: None, "mcp", name);
            Ok((scope, link, |run, stop| server.run(publish, run, stop).instrument(span)))
        };
        let mut may_try_again = true;
        let cause = loop {
            let (mut link, run) = match self.supervisor.get(prepare).await {
                Ok(running) => running,
                Err(Unavailable::Refused(error)) => return Err(error),
                Err(Unavailable::Unhealthy(wait, cause)) => {
                    let wait = wait.as_secs();
                    break format!(
                        "keeps failing, and gets another try in {wait} s; last time it {cause}"
                    );
                }
            };
            let was_starting = !run.has_started();
            let link = link.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
            if let Some(link) = link.filter(|it| it.is_up() && run.is_live()) {
                return Ok(link);
            }
            // A run that broke down before this call came is no reason to fail the call.
            let cause = run.ended().await;
            if was_starting || !std::mem::take(&mut may_try_again) {
                break cause;
            }
        };
        Err(Error::failed("server_failed", self.about(cause)))
    }

    /// Runs the server until it fails or is told to stop, and returns once it is gone.
    async fn run(self: Arc<Self>, publish: Publisher, run: Run, stop: CancellationToken) {
        let _scope = run.scope().clone().close_on_drop();
        let failure = match Connection::open(&self.settings, run.clone()).await {
            Ok(mut connection) => {
                let serving = self.serve(&mut connection, &run, &publish);
                let failure = stop.run_until_cancelled(serving).await;
                let exit_details = connection.close().await;
                failure.map(|cause| cause + &exit_details)
            }
            Err(cause) => Some(cause),
        };
        if let Some(cause) = failure.filter(|cause| run.failed(cause, false)) {
            tracing::warn!("{}", self.about(cause));
        }
    }

    /// Returns the failure that ends it.
    async fn serve(&self, connection: &mut Connection, run: &Run, publish: &Publisher) -> String {
        let limit = self.settings.start_timeout;
        let start = async {
            let link = connection.greet(&self.settings).await?;
            let (subscription, covered) = (link.subscribe().await, link.state.changes.announced());
            self.catalog.refresh(&link, &self.settings).await?;
            link.state.changes.listed(covered);
            Ok((link, subscription))
        };
        let (link, subscription) = match timeout(limit, start).await {
            Ok(Ok(started)) => started,
            Ok(Err(cause)) => return cause,
            Err(_) => return format!("did not start within its start timeout of {limit:?}"),
        };
        run.started();
        publish.send_replace(Some(link.clone()));
        tokio::select! {
            biased;
            cause = link.state.closed.wait() => cause.clone(),
            never = self.follow_changes(&link) => match never {},
            never = link.stay_subscribed(subscription) => match never {},
        }
    }

    async fn follow_changes(&self, link: &Link) -> std::convert::Infallible {
        loop {
            let covered = link.state.changes.next().await;
            let refreshing = self.catalog.refresh(link, &self.settings);
            let refreshed = timeout(self.settings.start_timeout, refreshing).await;
            let refreshed = refreshed.unwrap_or_else(|_| Err("did not list its tools".to_owned()));
            if let (Err(cause), true) = (refreshed, link.is_up()) {
                tracing::warn!("{}; its last list stays", self.about(cause));
            }
            link.state.changes.listed(covered);
            sleep(LIST_PAUSE).await;
        }
    }
}
