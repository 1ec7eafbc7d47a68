//! A bound on costly work that no scope can use to starve another.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tenure_kernel::{Error, ErrorKind, ScopeId};
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};

/// A semaphore for which work waits first among that of its own scope, and only then among all. So
/// however much one scope has sent, little of it stands before another's. Clones share it.
#[derive(Clone, Debug)]
pub struct FairQueue(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    all: Arc<Semaphore>,
    per_scope: usize,
    /// The scopes that have work running or waiting.
    scopes: Mutex<HashMap<ScopeId, Arc<Semaphore>>>,
}

/// The right to run one piece of work. Blocking work must own it, as it may outlast its request.
#[derive(Debug)]
pub struct Permit {
    _among_all: OwnedSemaphorePermit,
    _in_scope: OwnedSemaphorePermit,
    /// Last, since the permit above shares the scope's semaphore.
    _entry: ScopeEntry,
}

impl Permit {
    /// Makes `work` own the permit, until it has run or is dropped.
    pub fn held_during<T>(self, work: impl FnOnce() -> T) -> impl FnOnce() -> T {
        move || {
            let _held = self;
            work()
        }
    }
}

impl FairQueue {
    /// Lets `total` run at once, of which one scope has at most `per_scope`.
    pub fn new(per_scope: usize, total: usize) -> Self {
        let all = Arc::new(Semaphore::new(total));
        Self(Arc::new(Shared { all, per_scope, scopes: Mutex::default() }))
    }

    /// Waits for a turn. Dropping the future leaves the queue.
    pub async fn acquire(&self, scope: ScopeId) -> Result<Permit, Error> {
        // Neither semaphore is ever closed.
        let closed = |error: AcquireError| Error::new(ErrorKind::Busy, error.to_string());
        let entry = ScopeEntry { shared: self.0.clone(), scope };
        let in_scope = entry.semaphore().acquire_owned().await.map_err(closed)?;
        let among_all = self.0.all.clone().acquire_owned().await.map_err(closed)?;
        Ok(Permit { _among_all: among_all, _in_scope: in_scope, _entry: entry })
    }
}

/// Forgets a scope's semaphore when nothing else uses it.
#[derive(Debug)]
struct ScopeEntry {
    shared: Arc<Shared>,
    scope: ScopeId,
}

impl ScopeEntry {
    fn semaphore(&self) -> Arc<Semaphore> {
        let new = || Arc::new(Semaphore::new(self.shared.per_scope));
        self.shared.scopes.lock().entry(self.scope).or_insert_with(new).clone()
    }
}

impl Drop for ScopeEntry {
    fn drop(&mut self) {
        let mut scopes = self.shared.scopes.lock();
        if scopes.get(&self.scope).is_some_and(|semaphore| Arc::strong_count(semaphore) == 1) {
            scopes.remove(&self.scope);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tenure_kernel::{Kernel, ScopeSpec};

    use super::*;

    #[tokio::test]
    async fn scopes_take_turns_and_are_forgotten_when_idle() {
        let kernel = Kernel::builder().build().unwrap();
        let scopes = [(); 2].map(|()| kernel.root().unwrap().open(ScopeSpec::new()).unwrap());
        let (queue, [busy, other]) = (FairQueue::new(1, 1), scopes.each_ref().map(|it| it.id()));
        let running = queue.acquire(busy).await.unwrap();
        let [mut earlier, mut later] = [busy, other].map(|it| Box::pin(queue.acquire(it)));
        assert!((&mut earlier).now_or_never().is_none() && (&mut later).now_or_never().is_none());
        drop(running);
        assert!((&mut earlier).now_or_never().is_none());
        drop(later.now_or_never().unwrap());
        drop(earlier);
        assert!(queue.0.scopes.lock().is_empty());
    }
}
