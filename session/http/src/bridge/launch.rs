//! Starting guests that reach the bridge, each as a job.

use std::env;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitStatus;
use std::sync::Arc;

use futures_util::FutureExt;
use tenure::runtime::{Assignment, Running, Runtime};
use tenure::{Door, DoorLimits, Error, Guest, GuestError, Network, RunningGuest, Scope, ScopeSpec};
use tenure_process::Tree;
use tokio::sync::oneshot;

use super::Bridge;
use crate::{Job, Jobs, Listener, Token};

/// How one guest reaches the bridge.
#[derive(Clone, Debug)]
pub struct Access {
    address: SocketAddr,
    token: Token,
}

impl Access {
    /// Such as `http://127.0.0.1:8080`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The token of the guest's job.
    pub fn token(&self) -> &Token {
        &self.token
    }

    /// Lets the sandbox of `guest` reach the bridge's port, and has its variables lead there:
    /// `OPENAI_BASE_URL`, `ANTHROPIC_BASE_URL` and `TENURE_URL`, with the token in
    /// `OPENAI_API_KEY`, `ANTHROPIC_API_KEY` and `TENURE_TOKEN`.
    pub fn give_to(&self, guest: Guest) -> Guest {
        let guest = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "TENURE_TOKEN"]
            .into_iter()
            .fold(guest, |guest, name| guest.env(name, self.token.expose()));
        // A proxy that the guest has inherited must not be sent the token.
        let list = |name| env::var(name).ok().filter(|list| !list.is_empty());
        let theirs = list("no_proxy").or_else(|| list("NO_PROXY"));
        let direct = match theirs.as_deref() {
            None => self.address.ip().to_string(),
            Some("*") => "*".to_owned(),
            Some(theirs) => format!("{theirs},{}", self.address.ip()),
        };
        guest
            .without_env("ANTHROPIC_AUTH_TOKEN")
            .env("no_proxy", &direct)
            .env("NO_PROXY", direct)
            .env("OPENAI_BASE_URL", format!("{}/v1", self.url()))
            .env("ANTHROPIC_BASE_URL", self.url())
            .env("TENURE_URL", self.url())
            .network(Network::TcpPort(self.address.port()))
    }
}

impl Bridge {
    /// Runs `guest` as a job beneath the door's scope, with [access](Access::give_to) to the bridge,
    /// and returns once it and all that it started are gone. The job has the guest's
    /// [scope](Guest::scope), so its token and its `TENURE_FD` are one caller.
    ///
    /// A guest without a sandbox inherits the host's other variables: keep keys of other names
    /// from it with [`Guest::without_env`].
    pub async fn run(self, door: &Door, guest: Guest) -> Result<ExitStatus, GuestError> {
        self.run_with(door, |access| access.give_to(guest)).await
    }

    /// As [`run`](Self::run), for a guest that must be told of the bridge in its own way.
    pub async fn run_with(
        self,
        door: &Door,
        guest: impl FnOnce(&Access) -> Guest,
    ) -> Result<ExitStatus, GuestError> {
        let (launcher, listening) = self.listen(door).await?;
        let run = async move {
            let running = launcher.start(guest, |spec| spec).await?;
            running.exit().await;
            running.end().await
        };
        tokio::join!(run, listening).0
    }

    /// Runs each subagent or worker as a job with a port of its own, in the runtime that `inner`
    /// makes for its access.
    pub fn runtime<R: Runtime>(
        self,
        inner: impl Fn(Access) -> R + Send + Sync + 'static,
    ) -> impl Runtime {
        Bridged { bridge: self, inner: Arc::new(inner) }
    }

    /// A launcher, and the listener's work, which ends once the launcher has been dropped.
    pub(crate) async fn listen(
        self,
        door: &Door,
    ) -> Result<(Launcher, impl Future<Output = ()> + use<>), Error> {
        let any_port = (Ipv4Addr::LOCALHOST, 0).into();
        let listener = Listener::bind(any_port, self.settings.listener.clone()).await;
        let listener = listener.map_err(|error| {
            Error::failed("listen", format!("the bridge cannot listen on loopback: {error}"))
        })?;
        let (jobs, (_stop, stopped)) = (Jobs::new(), oneshot::channel());
        let (door, address) = (door.clone(), listener.address());
        let launcher = Launcher { door, jobs: jobs.clone(), address, _stop };
        Ok((launcher, listener.serve(jobs, self, stopped.map(drop))))
    }
}

struct Bridged<R> {
    bridge: Bridge,
    inner: Arc<dyn Fn(Access) -> R + Send + Sync>,
}

impl<R: Runtime> Runtime for Bridged<R> {
    async fn start(&self, scope: Scope, assignment: Assignment) -> Result<Running, Error> {
        let door = Door::new(scope.clone(), DoorLimits::default());
        let (launcher, listening) = self.bridge.clone().listen(&door).await?;
        scope.spawn(listening)?;
        let access = launcher.new_access()?;
        let job = launcher.new_job(&access, ScopeSpec::new())?;
        let running = (self.inner)(access).start(job.scope().clone(), assignment).await?;
        Ok(Running::until(async move {
            let _kept = (launcher, job);
            running.await
        }))
    }
}

pub(crate) struct Launcher {
    door: Door,
    jobs: Jobs,
    address: SocketAddr,
    _stop: oneshot::Sender<()>,
}

impl Launcher {
    /// `adjust` adds to the description of the job's scope.
    pub(crate) async fn start(
        &self,
        guest: impl FnOnce(&Access) -> Guest,
        adjust: impl FnOnce(ScopeSpec) -> ScopeSpec,
    ) -> Result<JobGuest, GuestError> {
        let access = self.new_access()?;
        let mut guest = guest(&access);
        let job = self.new_job(&access, adjust(guest.take_scope()))?;
        let door = Door::new(job.scope().clone(), self.door.limits().clone());
        let mut guest = guest.start(&door).await?;
        let (tree, pid) = (guest.process().tree().clone(), guest.process().id());
        Ok(JobGuest { job, guest, tree, pid })
    }

    fn new_access(&self) -> Result<Access, Error> {
        Ok(Access { address: self.address, token: crate::job::new_token()? })
    }

    fn new_job(&self, access: &Access, spec: ScopeSpec) -> Result<Job, Error> {
        self.jobs.start_with(access.token.clone(), self.door.scope(), spec.single_caller())
    }
}

/// A guest, and the job that ends with it.
pub(crate) struct JobGuest {
    pub(crate) job: Job,
    guest: RunningGuest,
    pub(crate) tree: Tree,
    pub(crate) pid: u32,
}

impl JobGuest {
    /// Waits until the guest's first process has exited, or somebody has revoked the guest.
    pub(crate) async fn exit(&self) {
        let revoked = self.guest.scope().cancellation_token();
        revoked.run_until_cancelled(self.guest.exit()).await;
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.guest.scope().revoked().is_some()
    }

    /// Kills the token before it returns, without waiting for processes that linger.
    pub(crate) fn end(self) -> impl Future<Output = Result<ExitStatus, GuestError>> {
        let closing = self.job.close();
        async move {
            let (status, closed) = tokio::join!(self.guest.wait(), closing);
            closed?;
            status
        }
    }
}
