//! Starting a server when it is needed, and again when the ladder says so.
//!
//! 1. There is at most one run at a time: the next begins once the last is wholly gone.
//! 2. A run is a task of its own, so no caller's cancellation touches it.
//! 3. It has a scope beneath the root, whose clean-up waits for that task to end.

use std::sync::{Arc, MutexGuard, PoisonError};
use std::time::Duration;

use tenure_kernel::{Error, ErrorKind, Reason, Scope, ScopeSpec};
use tenure_support::ladder::{Ladder, Rungs, Standing};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use crate::link::{Connection, Epitaph, Link};
use crate::server::Shared;

/// The least time between two readings of the list, however often the server announces a change.
const LIST_PAUSE: Duration = Duration::from_millis(20);

pub(crate) struct Supervisor {
    ladder: Ladder,
    run: Option<Run>,
}

#[derive(Clone)]
struct Run {
    scope: Scope,
    link: watch::Receiver<Option<Arc<Link>>>,
    epitaph: Epitaph,
}

enum Next {
    Join(Run),
    Wait(Duration),
}

impl Supervisor {
    pub(crate) fn new(rungs: Rungs) -> Self {
        Self { ladder: Ladder::new(rungs), run: None }
    }
}

impl Shared {
    fn supervisor(&self) -> MutexGuard<'_, Supervisor> {
        self.supervisor.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The link to the running server, whose tools are registered. It waits for one start at most.
    pub(crate) async fn link(self: &Arc<Self>) -> Result<Arc<Link>, Error> {
        let mut may_be_an_earlier_run = true;
        loop {
            let mut run = match self.next()? {
                Next::Join(run) => run,
                Next::Wait(time) => {
                    sleep(time).await;
                    continue;
                }
            };
            let was_starting = run.link.borrow().is_none() && run.scope.revoked().is_none();
            let link = run.link.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
            if let Some(link) = link.filter(|it| it.is_up() && run.scope.revoked().is_none()) {
                return Ok(link);
            }
            let cause = run.epitaph.read().await;
            if was_starting || !std::mem::take(&mut may_be_an_earlier_run) {
                let message = format!("the MCP server `{}` {cause}", self.name);
                return Err(Error::failed("server_failed", message));
            }
        }
    }

    fn next(self: &Arc<Self>) -> Result<Next, Error> {
        let mut supervisor = self.supervisor();
        let last_cause = match supervisor.run.as_ref().map(|run| (run, run.epitaph.peek())) {
            Some((run, None)) => return Ok(Next::Join(run.clone())),
            Some((_, Some(cause))) => cause,
            None => "".into(),
        };
        match supervisor.ladder.standing(Instant::now().into_std()) {
            Standing::Ready => Ok(Next::Join(supervisor.run.insert(self.start()?).clone())),
            Standing::BackingOff(time) => Ok(Next::Wait(time)),
            Standing::Unhealthy(time) => {
                let (name, seconds) = (&self.name, time.as_secs() + 1);
                let message = format!(
                    "the MCP server `{name}` keeps failing, and gets another try in {seconds} s; \
                     last time it {last_cause}"
                );
                Err(Error::failed("server_failed", message))
            }
        }
    }

    fn start(self: &Arc<Self>) -> Result<Run, Error> {
        let unattached = || Error::new(ErrorKind::Closed, "the MCP server has no kernel");
        let root = self.registrar.get().ok_or_else(unattached)?.root()?;
        let scope = root.open(ScopeSpec::new().principal(&*self.prefix))?;
        let ((engrave, epitaph), (publish, link)) = (Epitaph::blank(), watch::channel(None));
        let run = Run { scope: scope.clone(), link, epitaph: epitaph.clone() };

        let awaited = epitaph.clone();
        scope.defer(format!("ending the MCP server `{}`", self.name), move || {
            let awaited = awaited.clone();
            async move {
                awaited.read().await;
                Ok(())
            }
        })?;
        // Not a task of the scope, which revocation would drop before the server had ended.
        let (server, span) = (self.clone(), tracing::info_span!(parent: None, "mcp", self.name));
        let life = async move {
            let scope = scope.close_on_drop();
            let cause = server.live(&scope, epitaph, &publish).await;
            engrave.send_replace(Some(cause.into()));
        };
        tokio::spawn(life.instrument(span));
        Ok(run)
    }

    /// Runs the server until it fails or its scope is revoked. Says why it ended, once it is gone.
    async fn live(
        self: &Arc<Self>,
        scope: &Scope,
        epitaph: Epitaph,
        publish: &watch::Sender<Option<Arc<Link>>>,
    ) -> String {
        let revoked = scope.cancellation_token();
        let (failure, last_words) = match Connection::open(&self.settings, scope, epitaph).await {
            Ok(mut connection) => {
                let serving = self.serve(&mut connection, publish);
                (revoked.run_until_cancelled(serving).await, connection.close().await)
            }
            Err(cause) => (Some(cause), String::new()),
        };
        let Some(failure) = failure else {
            return format!("was stopped ({})", scope.revoked().unwrap_or(Reason::Closed));
        };
        tracing::warn!("the MCP server `{}` {failure}{last_words}", self.name);
        self.supervisor().ladder.failed(Instant::now().into_std());
        failure + &last_words
    }

    /// Returns the failure that ends it.
    async fn serve(
        self: &Arc<Self>,
        connection: &mut Connection,
        publish: &watch::Sender<Option<Arc<Link>>>,
    ) -> String {
        let limit = self.settings.start_timeout;
        let start = async {
            let link = connection.greet(&self.settings).await?;
            let (subscription, covered) = (link.subscribe().await, link.changes.announced());
            self.refresh(&link).await?;
            link.changes.listed(covered);
            Ok((link, subscription))
        };
        let (link, subscription) = match timeout(limit, start).await {
            Ok(Ok(started)) => started,
            Ok(Err(cause)) => return cause,
            Err(_) => return format!("did not start within its start timeout of {limit:?}"),
        };
        self.supervisor().ladder.started(Instant::now().into_std());
        publish.send_replace(Some(link.clone()));
        tokio::select! {
            biased;
            cause = link.broken() => cause,
            never = self.follow_changes(&link) => match never {},
            never = link.stay_subscribed(subscription) => match never {},
        }
    }

    async fn follow_changes(self: &Arc<Self>, link: &Link) -> std::convert::Infallible {
        loop {
            let covered = link.changes.next().await;
            let refreshed = timeout(self.settings.start_timeout, self.refresh(link)).await;
            let refreshed = refreshed.unwrap_or_else(|_| Err("did not list its tools".to_owned()));
            if let (Err(cause), true) = (refreshed, link.is_up()) {
                tracing::warn!("the MCP server `{}` {cause}; its last list stays", self.name);
            }
            link.changes.listed(covered);
            sleep(LIST_PAUSE).await;
        }
    }
}
