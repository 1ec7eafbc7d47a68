//! An enabled extension: at most one process, started on first use and again on the ladder.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tenure::{Closing, Error, Grant, Registrar, Scope, ScopeSpec};
use tenure_support::ladder::{Ladder, Standing};

use super::console::Console;
use super::link::Link;
use super::package::Package;
use super::{Settings, lock, process};

pub(super) struct Service {
    pub(super) package: Arc<Package>,
    /// The manifest's rules.
    pub(super) grant: Grant,
    pub(super) settings: Arc<Settings>,
    pub(super) registrar: Registrar,
    console: Mutex<Console>,
    state: Mutex<State>,
}

struct State {
    ladder: Ladder,
    /// The latest process: the scope that owns it, and its link.
    latest: Option<(Scope, Arc<Link>)>,
    /// Why the latest process failed.
    failure: Option<String>,
    is_retired: bool,
}

enum Turn {
    Now(Arc<Link>),
    After(Duration),
}

impl Service {
    pub(super) fn new(
        package: Arc<Package>,
        settings: Arc<Settings>,
        registrar: Registrar,
    ) -> Result<Arc<Self>, String> {
        let ladder = Ladder::new(settings.rungs.clone());
        let state = Mutex::new(State { ladder, latest: None, failure: None, is_retired: false });
        let (grant, console) = (package.manifest.grant()?, Mutex::new(Console::new()));
        Ok(Arc::new(Self { package, grant, settings, registrar, console, state }))
    }

    pub(super) fn id(&self) -> &str {
        &self.package.manifest.id
    }

    /// The link to its process, which may still be starting. The start belongs to the session, so
    /// it does not matter which caller set it off, or whether that one stays.
    pub(super) async fn link(self: &Arc<Self>) -> Result<Arc<Link>, Error> {
        loop {
            match self.try_link()? {
                Turn::Now(link) => return Ok(link),
                Turn::After(wait) => tokio::time::sleep(wait).await,
            }
        }
    }

    fn try_link(self: &Arc<Self>) -> Result<Turn, Error> {
        let (mut state, id) = (lock(&self.state), self.id());
        if state.is_retired {
            return Err(Error::failed("disabled", format!("the extension `{id}` is disabled")));
        }
        if let (Some((scope, link)), None) = (&state.latest, &state.failure)
            && scope.revoked().is_none()
        {
            return Ok(Turn::Now(Arc::clone(link)));
        }
        match state.ladder.standing(Instant::now()) {
            Standing::Ready => {}
            Standing::BackingOff(wait) => return Ok(Turn::After(wait)),
            Standing::Unhealthy(wait) => {
                let (seconds, why) = (wait.as_secs() + 1, state.failure.as_deref().unwrap_or(""));
                let message = format!(
                    "the extension `{id}` will not be started for {seconds} s, or until it is \
                     reloaded; it failed: {why}"
                );
                return Err(Error::failed("unhealthy", message));
            }
        }

        let root = self.registrar.root()?;
        // The process has a connection to the door like any guest, and nothing is allowed there.
        let nothing = Grant::new().deny("host.*").unwrap_or_default();
        let scope = root.open(ScopeSpec::new().principal(format!("ext.{id}")).grant(nothing))?;
        let (link, outbox) = Link::new(root, self.settings.limits);
        scope.spawn(process::supervise(Arc::clone(self), scope.clone(), outbox))?;
        (state.latest, state.failure) = (Some((scope, Arc::clone(&link))), None);
        Ok(Turn::Now(link))
    }

    pub(super) fn started(&self) {
        lock(&self.state).ladder.started(Instant::now());
    }

    /// Notes that the process of `scope` has failed, so that no more requests go to it.
    pub(super) fn failed(&self, scope: &Scope, why: &str, is_fatal: bool) {
        let mut state = lock(&self.state);
        // One that was told to end has not failed, and may have a successor already.
        if scope.revoked().is_some() {
            return;
        }
        state.failure = Some(why.to_owned());
        let fall = if is_fatal { Ladder::fatal } else { Ladder::failed };
        fall(&mut state.ladder, Instant::now());
        drop(state);
        self.settings.say(self.id(), "was ended", why);
    }

    pub(super) fn print(&self, text: &str) {
        lock(&self.console).print(&self.settings, self.id(), text);
    }

    /// Ends its process, and starts no other.
    pub(super) fn retire(&self) -> Option<Closing> {
        let mut state = lock(&self.state);
        state.is_retired = true;
        state.latest.take().map(|(scope, _)| scope.close())
    }
}
