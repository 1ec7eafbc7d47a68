use std::sync::Arc;

#[cfg(target_os = "linux")]
use super::namespaces::Handles;
use crate::ReaperPool;

/// Sandboxes that share a private `/tmp`, `/dev/shm` and loopback, so that one command can reach
/// what another has left or started. It has no effect without [namespaces](crate::Backend).
///
/// Clones are the same group. What it shares is made for its first command, and ends once the
/// clones are dropped and its commands have ended.
#[derive(Clone, Debug, Default)]
pub struct SandboxGroup(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    /// A reaper stays in its namespaces, so it can serve no other group.
    reapers: ReaperPool,
    #[cfg(target_os = "linux")]
    namespaces: parking_lot::Mutex<Option<Handles>>,
}

impl SandboxGroup {
    /// A group that has no commands yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Drops this clone without blocking the thread, as a drop does until waiting reapers have
    /// exited.
    pub async fn close(self) {
        if !self.0.reapers.is_empty() {
            let _ = tokio::task::spawn_blocking(|| drop(self)).await;
        }
    }

    #[cfg(target_os = "linux")]
    pub(super) fn join(
        &self,
        temp_size: &str,
    ) -> Result<(Handles, crate::launch::PoolHandle), crate::SpawnError> {
        let mut shared = self.0.namespaces.lock();
        let handles = match &*shared {
            Some(handles) => handles,
            None => shared.insert(Handles::create(temp_size, None)?),
        };
        let copy = Handles {
            user: handles.user.try_clone()?,
            network: handles.network.try_clone()?,
            mount: handles.mount.try_clone()?,
            listener: None,
        };
        Ok((copy, self.0.reapers.handle()))
    }
}
