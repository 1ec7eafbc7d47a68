use std::sync::Arc;

#[cfg(target_os = "linux")]
use super::namespaces::Namespaces;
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
    namespaces: parking_lot::Mutex<Option<Arc<Namespaces>>>,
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
    pub(super) fn namespaces(&self, temp_size: &str) -> Result<Arc<Namespaces>, crate::SpawnError> {
        let mut shared = self.0.namespaces.lock();
        Ok(match &*shared {
            Some(namespaces) => namespaces.clone(),
            None => shared.insert(Arc::new(Namespaces::create(temp_size)?)).clone(),
        })
    }

    pub(super) fn reapers(&self) -> crate::launch::PoolHandle {
        self.0.reapers.handle()
    }
}
