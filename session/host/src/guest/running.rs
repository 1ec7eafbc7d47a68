use std::process::ExitStatus;

use futures_util::future::{BoxFuture, Shared};
use tenure_kernel::{CloseOnDrop, Scope};
use tenure_process::{Child, Refusal};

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

    /// Waits for the guest to exit, then for its processes, requests and leases to be gone.
    pub async fn wait(&self) -> Result<ExitStatus, GuestError> {
        let status = self.child.tree().leader_exit().await;
        // The close would cut what it sent just before its exit.
        self.child.tree().terminate();
        self.drained.clone().await;
        self.scope.close().await?;
        match self.child.tree().refusals().first() {
            Some(Refusal::Memory) => Err(GuestError::Limit("max_memory_bytes")),
            Some(Refusal::Processes) => Err(GuestError::Limit("max_processes")),
            _ => status.map_err(GuestError::Lost),
        }
    }
}
