//! Starting guests that reach the bridge, each as a job.

use std::env;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitStatus;

use futures_util::FutureExt;
use tenure::{Door, Error, Guest, GuestError, Network, RunningGuest, ScopeSpec};
use tenure_process::Tree;
use tokio::sync::oneshot;

use super::Bridge;
use crate::{Job, Jobs, Listener};

impl Bridge {
    /// Runs `guest` as a job beneath the door's scope, and returns once it and all that it started
    /// are gone. Its sandbox lets it reach the bridge's port, and its variables lead there:
    /// `OPENAI_BASE_URL`, `ANTHROPIC_BASE_URL` and `TENURE_URL`, with the job's token in
    /// `OPENAI_API_KEY`, `ANTHROPIC_API_KEY` and `TENURE_TOKEN`.
    ///
    /// A guest without a sandbox inherits the host's other variables: keep keys of other names
    /// from it with [`Guest::without_env`].
    pub async fn run(self, door: &Door, guest: Guest) -> Result<ExitStatus, GuestError> {
        let (launcher, listening) = self.listen(door).await?;
        let run = async move {
            let running = launcher.start(launcher.new_job(ScopeSpec::new())?, guest).await?;
            running.exit().await;
            running.end().await
        };
        tokio::join!(run, listening).0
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

pub(crate) struct Launcher {
    door: Door,
    jobs: Jobs,
    address: SocketAddr,
    _stop: oneshot::Sender<()>,
}

impl Launcher {
    pub(crate) fn new_job(&self, spec: ScopeSpec) -> Result<Job, Error> {
        self.jobs.start(self.door.scope(), spec)
    }

    pub(crate) async fn start(&self, job: Job, guest: Guest) -> Result<JobGuest, GuestError> {
        let guest = self.with_variables(guest, job.token().expose());
        let door = Door::new(job.scope().clone(), self.door.limits().clone());
        let mut guest = guest.start(&door).await?;
        let (tree, pid) = (guest.process().tree().clone(), guest.process().id());
        Ok(JobGuest { job, guest, tree, pid })
    }

    fn with_variables(&self, guest: Guest, token: &str) -> Guest {
        let url = format!("http://{}", self.address);
        let guest = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "TENURE_TOKEN"]
            .into_iter()
            .fold(guest, |guest, name| guest.env(name, token));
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
            .env("OPENAI_BASE_URL", format!("{url}/v1"))
            .env("ANTHROPIC_BASE_URL", &url)
            .env("TENURE_URL", url)
            .network(Network::TcpPort(self.address.port()))
    }
}

/// A guest, and the job that ends with it.
pub(crate) struct JobGuest {
    job: Job,
    guest: RunningGuest,
    pub(crate) tree: Tree,
    pub(crate) pid: u32,
}

impl JobGuest {
    /// Waits until the guest's first process has exited, or somebody has revoked the guest.
    pub(crate) async fn exit(&self) {
        let revoked = self.guest.scope().cancellation_token();
        revoked.run_until_cancelled(self.tree.leader_exit()).await;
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
