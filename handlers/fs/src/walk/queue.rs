//! Jobs that make more jobs, shared among a few threads in the order of their unique paths.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use parking_lot::{Condvar, Mutex};

/// The most threads for one search, its own included.
const MAX_THREADS: usize = 12;

/// How many more threads all searches together may start. With each search's own, they fill the
/// machine; more searches at once just get fewer helpers.
static SPARE_THREADS: LazyLock<AtomicUsize> =
    LazyLock::new(|| AtomicUsize::new(thread::available_parallelism().map_or(1, NonZero::get) - 1));

/// Runs `jobs`, and all that they add. Each thread gets its own worker from `new_worker`.
pub(super) fn run<J: Send, W: FnMut((String, J), &mut Vec<(String, J)>)>(
    jobs: Vec<(String, J)>,
    new_worker: impl Fn() -> W + Sync,
) {
    let helpers = if jobs.is_empty() { 0 } else { MAX_THREADS - 1 };
    let state = State { jobs: jobs.into_iter().collect(), running: 0, idle: 0 };
    let queue = Queue { state: Mutex::new(state), changed: Condvar::new() };
    let work = || {
        let mut worker = new_worker();
        while let Some(job) = queue.next() {
            let mut running = Running { queue: &queue, added: Vec::new() };
            worker(job, &mut running.added);
        }
    };
    thread::scope(|scope| {
        for spare in std::iter::from_fn(SpareThread::take).take(helpers) {
            let help = move || {
                let _spare = spare;
                work();
            };
            // If the system has no thread to give, this one does the work.
            let _ = thread::Builder::new().name("tenure-search".into()).spawn_scoped(scope, help);
        }
        work();
    });
}

struct SpareThread;

impl SpareThread {
    fn take() -> Option<Self> {
        SPARE_THREADS
            .fetch_update(Relaxed, Relaxed, |spare| spare.checked_sub(1))
            .ok()
            .map(|_| Self)
    }
}

impl Drop for SpareThread {
    fn drop(&mut self) {
        SPARE_THREADS.fetch_add(1, Relaxed);
    }
}

struct Queue<J> {
    state: Mutex<State<J>>,
    changed: Condvar,
}

struct State<J> {
    jobs: BTreeMap<String, J>,
    running: usize,
    idle: usize,
}

impl<J> Queue<J> {
    fn next(&self) -> Option<(String, J)> {
        let mut state = self.state.lock();
        loop {
            if let Some(job) = state.jobs.pop_first() {
                state.running += 1;
                return Some(job);
            }
            if state.running == 0 {
                return None;
            }
            state.idle += 1;
            self.changed.wait(&mut state);
            state.idle -= 1;
        }
    }
}

/// Ends a job even if it panics, so that no other thread waits for it.
struct Running<'a, J> {
    queue: &'a Queue<J>,
    added: Vec<(String, J)>,
}

impl<J> Drop for Running<'_, J> {
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        state.jobs.extend(self.added.drain(..));
        state.running -= 1;
        if state.idle > 0 {
            self.queue.changed.notify_all();
        }
    }
}
