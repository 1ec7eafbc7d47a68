//! Holds a runtime's blocking jobs back, so that running them is a step like any other.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::runtime::Builder;

/// How long a step waits for blocking jobs, which is ample for short ones on a busy machine. Longer
/// ones go on beside the steps that follow.
const JOB_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Pool {
    threads: Mutex<Threads>,
    changed: Condvar,
}

#[derive(Default)]
struct Threads {
    held: usize,
    running: usize,
    /// Threads that were let go, and have yet to notice.
    passes: usize,
    open: bool,
}

impl Threads {
    fn let_go(&mut self) {
        self.passes += self.held;
        self.running += std::mem::take(&mut self.held);
    }
}

impl Pool {
    /// With no keep-alive each job gets a new thread, which is named as the job is submitted and
    /// then waits in its start hook.
    pub(super) fn install(builder: &mut Builder) -> Arc<Self> {
        let pool = Arc::new(Self::default());
        let (submitted, started, stopped) = (pool.clone(), pool.clone(), pool.clone());
        builder
            .thread_keep_alive(Duration::ZERO)
            .thread_name_fn(move || {
                submitted.change(|threads| {
                    threads.held += 1;
                    // A running thread may take the job, which must then not count as held.
                    if threads.open || threads.running > 0 {
                        threads.let_go();
                    }
                });
                "harness-blocking".to_owned()
            })
            .on_thread_start(move || {
                let waited = started.changed.wait_while(started.lock(), |all| all.passes == 0);
                waited.unwrap_or_else(PoisonError::into_inner).passes -= 1;
            })
            .on_thread_stop(move || stopped.change(|threads| threads.running -= 1));
        pool
    }

    /// Runs the jobs that are held, if there are any.
    pub(super) fn run_held(&self) -> bool {
        let any = self.held() > 0;
        if any {
            self.change(Threads::let_go);
            drop(self.changed.wait_timeout_while(self.lock(), JOB_PATIENCE, |all| all.running > 0));
        }
        any
    }

    /// While the pool is open, nothing is held.
    pub(super) fn set_open(&self, open: bool) {
        self.change(|threads| {
            threads.open = open;
            threads.let_go();
        });
    }

    pub(super) fn held(&self) -> usize {
        self.lock().held
    }

    pub(super) fn running(&self) -> usize {
        self.lock().running
    }

    fn change(&self, change: impl FnOnce(&mut Threads)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    fn lock(&self) -> MutexGuard<'_, Threads> {
        crate::lock(&self.threads)
    }
}
