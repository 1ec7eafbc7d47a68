use std::future::pending;
use std::process::ExitStatus;
use std::time::Duration;

use futures_util::future::{BoxFuture, Shared};
use tenure_kernel::{CloseOnDrop, Scope};
use tenure_process::{Child, Refusal};
use tokio::time::sleep;

use super::GuestError;

/// A guest that has started. Dropping this ends the guest and all that it started.
#[derive(Debug)]
pub struct RunningGuest {
    pub(super) scope: CloseOnDrop,
    pub(super) child: Child,
    pub(super) drained: Shared<BoxFuture<'static, ()>>,
}

impl RunningGuest {
    /// The guest's scope. Closing it ends the guest.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// The guest's process, for its id and its piped streams.
    pub fn process(&mut self) -> &mut Child {
        &mut self.child
    }

    /// Waits for the guest's first process to exit, and for what it sent through a
    /// [workspace](crate::Guest::workspace)'s network just before to have left.
    pub async fn exit(&self) {
        /// Processes that outlast this must not keep the guest's rights for the sake of its bytes.
        const LINGER: Duration = Duration::from_millis(100);

        let tree = self.child.tree();
        _ = tree.leader_exit().await;
        tokio::select! {
            biased;
            () = self.drained.clone() => {}
            () = async { sleep(LINGER).await; if tree.is_gone() { pending().await } } => {}
        }
    }

    /// Waits for the guest to exit, then for its processes, requests and leases to be gone.
    pub async fn wait(&self) -> Result<ExitStatus, GuestError> {
        self.exit().await;
        let status = self.child.tree().leader_exit().await;
        self.scope.close().await?;
        match self.child.tree().refusals().first() {
            Some(Refusal::Memory) => Err(GuestError::Limit("max_memory_bytes")),
            Some(Refusal::Processes) => Err(GuestError::Limit("max_processes")),
            _ => status.map_err(GuestError::Lost),
        }
    }
}
