use std::process::ExitStatus;

use tenure::{Door, Guest, GuestError, RunningGuest};
use tenure_process::Tree;

use crate::Job;

/// A guest, and the job that ends with it.
pub(crate) struct JobGuest {
    job: Job,
    guest: RunningGuest,
    pub(crate) tree: Tree,
    pub(crate) pid: u32,
}

impl JobGuest {
    pub(crate) async fn start(job: Job, guest: Guest, above: &Door) -> Result<Self, GuestError> {
        let door = Door::new(job.scope().clone(), above.limits().clone());
        let mut guest = guest.start(&door).await?;
        let (tree, pid) = (guest.process().tree().clone(), guest.process().id());
        Ok(Self { job, guest, tree, pid })
    }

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
