//! Restart, shutdown and teardown against one another.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{model, spawn};
use crate::{Phase, Reason};

#[test]
fn g11_shutdown_beats_a_racing_restart() {
    model(|world| {
        let (kernel, old) = (world.kernel.clone(), world.root());
        let shutdown = spawn(move || (kernel.shutdown(), kernel.phase()));
        let restart = world.kernel.restart();
        world.run_tasks();
        let new = world.kernel.root();
        let (shutdown, phase_then) = shutdown.join().unwrap();

        let restarted = world.finish(restart);
        assert_eq!(restarted.unwrap_err().reason(), Some(Reason::Shutdown));
        assert_eq!(world.finish(shutdown), Ok(()));
        assert_eq!((phase_then, world.kernel.phase()), (Phase::Terminal, Phase::Terminal));
        assert!(old.revoked().is_some());
        assert!(new.ok().is_none_or(|new| new.revoked() == Some(Reason::Shutdown)));
    });
}

#[test]
fn g03_g11_each_of_two_restarts_finds_the_old_root_dead_when_it_returns() {
    model(|world| {
        let (kernel, old) = (world.kernel.clone(), world.root());
        let restart = move || (kernel.restart(), old.revoked());
        let other = spawn(restart.clone());

        for (restart, seen) in [restart(), other.join().unwrap()] {
            assert_eq!((world.finish(restart), seen), (Ok(()), Some(Reason::Restart)));
        }
        assert_eq!(world.root().revoked(), None);
    });
}

#[test]
fn g12_one_shutdown_runs_a_failing_step_once_and_reports_it() {
    model(|world| {
        let runs = Arc::new(AtomicUsize::new(0));
        let counter = runs.clone();
        let step = move || {
            let is_first = counter.fetch_add(1, Ordering::Relaxed) == 0;
            async move { if is_first { Err("no luck".into()) } else { Ok(()) } }
        };
        world.root().defer("step", step).unwrap();

        let (kernel, root) = (world.kernel.clone(), world.root());
        let shutdown = spawn(move || kernel.shutdown());
        // Loom cannot see the runtime's queue; this look is what it orders the tasks against.
        root.0.token();
        world.run_tasks();

        assert!(world.finish(shutdown.join().unwrap()).is_err());
        assert_eq!(runs.load(Ordering::Relaxed), 1);
    });
}
