use std::sync::Mutex;

use crate::support::*;

const NOT_RUNNING: &str =
    "admission is closed: the kernel is not running; start it, and wait for that";

/// A start step that takes a second, defers `stopped`, and fails its first `failures` runs.
fn starting(log: &Log, failures: u32) -> KernelBuilder {
    let (log, step) = (log.clone(), Mutex::new(log.step(1, "started", failures)));
    builder().on_start(move |root| {
        root.defer("stop", log.step(0, "stopped", 0)).unwrap();
        step.lock().unwrap()()
    })
}

#[apply(paused_test)]
async fn g11_admission_opens_once_every_start_step_has_run_and_overlapping_starts_share_them() {
    let log = Log::default();
    let second = log.clone();
    let builder = starting(&log, 0).on_start(move |_| second.after(0, "second").map(Ok));
    let kernel = builder.build().unwrap();
    assert_eq!(kernel.phase(), Phase::Stopped);
    assert_error(&kernel.root().unwrap_err(), ErrorKind::Closed, NOT_RUNNING);

    drop(kernel.start());
    idle().await;
    assert_eq!(kernel.phase(), Phase::Starting);
    assert_error(&kernel.root().unwrap_err(), ErrorKind::Closed, NOT_RUNNING);
    assert_eq!(tokio::join!(kernel.start(), kernel.restart()), (Ok(()), Ok(())));

    let root = kernel.root().unwrap();
    kernel.start().await.unwrap();
    root.ping().await.unwrap();
    assert_eq!(kernel.phase(), Phase::Running);
    assert_eq!(log.take(), ["started", "second"]);
}

#[apply(paused_test)]
async fn g11_a_failed_start_is_undone_and_can_be_retried() {
    let log = Log::default();
    let second = log.clone();
    let builder = starting(&log, 1).on_start(move |_| second.after(0, "second").map(Ok));
    let kernel = builder.build().unwrap();
    let error = kernel.start().await.unwrap_err();
    assert_eq!((error.code(), error.message()), (Some("start"), "the start failed: no luck"));
    assert_eq!(kernel.phase(), Phase::Stopped);
    assert_eq!(log.take(), ["started", "stopped"]);

    kernel.start().await.unwrap();
    assert_eq!(log.take(), ["started", "second"]);
    kernel.root().unwrap().ping().await.unwrap();
}

#[apply(paused_test)]
async fn g11_g12_a_start_that_panics_names_what_could_not_be_undone_and_the_next_retries_that() {
    let log = Log::default();
    let steps = log.clone();
    let builder = builder().on_start(move |root| {
        root.defer("stop", steps.step(0, "stopped", 1)).unwrap();
        if root.id().to_string() == "1" { blow_up() } else { steps.after(0, "started").map(Ok) }
    });
    let kernel = builder.build().unwrap();
    assert_eq!(
        kernel.start().await.unwrap_err().message(),
        "the start failed: a step panicked; \
         teardown is incomplete: scope 1 of host: clean-up `stop` failed: no luck"
    );
    kernel.start().await.unwrap();
    assert_eq!(log.take(), ["stopped", "stopped", "started"]);
}

#[apply(paused_test)]
async fn g07_g11_a_restart_revokes_all_then_drains_then_opens_a_new_root() {
    let log = Log::default();
    let kernel = starting(&log, 0).build().unwrap();
    kernel.start().await.unwrap();
    let old = kernel.root().unwrap();
    let request = old.park();
    request.cx.defer("slow", log.after(2, "drained")).unwrap();

    let restart = kernel.restart();
    assert_eq!((request.cx.revoked(), kernel.phase()), (Some(Reason::Restart), Phase::Starting));
    assert_eq!(timed(restart).await, (Ok(()), 3));
    assert_eq!(log.take(), ["started", "drained", "stopped", "started"]);

    assert_closed(&old.ping().await.unwrap_err(), Reason::Restart);
    old.close().await.unwrap();
    let new = kernel.root().unwrap();
    assert_ne!(new.id(), old.id());
    new.ping().await.unwrap();
}

#[apply(paused_test)]
async fn g11_a_restart_does_not_reopen_while_something_is_left() {
    let (kernel, root) = boot(builder());
    root.defer("stop", Log::default().step(0, "", 1)).unwrap();
    let error = kernel.restart().await.unwrap_err();
    assert_eq!((error.code(), kernel.phase()), (Some("unfinished"), Phase::Stopped));
    assert_eq!(
        error.message(),
        "the kernel did not start again: \
         teardown is incomplete: scope 1 of host: clean-up `stop` failed: no luck"
    );
    kernel.start().await.unwrap();
    kernel.root().unwrap().ping().await.unwrap();
}

#[apply(paused_test)]
async fn g08_g13_a_restart_brings_back_neither_a_withdrawn_grant_nor_a_lease() {
    let (kernel, root) = boot(builder());
    root.set_grant(grant(&["allow test.run"])).await.unwrap();
    let request = root.park();
    let lease = request.cx.lease(ScopeSpec::new()).unwrap();
    request.succeed().await.unwrap();

    kernel.restart().await.unwrap();
    assert_closed(&lease.ping().await.unwrap_err(), Reason::Restart);
    let root = kernel.root().unwrap();
    assert_eq!(root.ping().await.unwrap_err().kind(), ErrorKind::Denied);
    root.park().succeed().await.unwrap();
}

#[apply(paused_test)]
async fn g11_shutdown_closes_admission_and_registration_before_it_is_awaited_and_for_good() {
    let (kernel, root) = boot(builder());
    let shutdown = kernel.shutdown();
    assert_eq!(kernel.phase(), Phase::Terminal);
    assert_closed(&root.ping().await.unwrap_err(), Reason::Shutdown);
    assert_eq!(kernel.register(echo("test.new")).unwrap_err(), SetupError::ShutDown);

    shutdown.await.unwrap();
    assert_closed(&kernel.start().await.unwrap_err(), Reason::Shutdown);
    assert_closed(&kernel.restart().await.unwrap_err(), Reason::Shutdown);
    assert_closed(&kernel.root().unwrap_err(), Reason::Shutdown);
    assert_eq!((kernel.shutdown().await, kernel.phase()), (Ok(()), Phase::Terminal));
}

#[apply(paused_test)]
async fn g11_shutdown_beats_a_restart_at_any_point() {
    for (millis, expected) in [
        (0, &["drained", "stopped"][..]),
        (500, &["drained", "stopped"]),
        (1500, &["drained", "stopped", "stopped"]),
        (2500, &["drained", "stopped", "started", "stopped"]),
    ] {
        let log = Log::default();
        let kernel = starting(&log, 0).build().unwrap();
        kernel.start().await.unwrap();
        kernel.root().unwrap().defer("slow", log.step(1, "drained", 0)).unwrap();
        log.take();

        let restart = kernel.restart();
        if millis > 0 {
            sleep(Duration::from_millis(millis)).await;
        }
        kernel.shutdown().await.unwrap();
        assert_closed(&restart.await.unwrap_err(), Reason::Shutdown);
        sleep(secs(60)).await;
        assert_eq!(kernel.phase(), Phase::Terminal);
        assert_eq!(log.take(), expected);
    }
}

#[apply(paused_test)]
async fn g11_a_start_whose_last_step_meets_a_shutdown_does_not_reopen() {
    let slot = std::sync::Arc::new(std::sync::OnceLock::<Kernel>::new());
    let inner = slot.clone();
    let builder = builder().on_start(move |_| {
        drop(inner.get().unwrap().shutdown());
        async { Ok(()) }
    });
    let kernel = slot.get_or_init(|| builder.build().unwrap());
    assert_closed(&kernel.start().await.unwrap_err(), Reason::Shutdown);
    assert_eq!(kernel.phase(), Phase::Terminal);
}

#[apply(paused_test)]
async fn g12_concurrent_shutdowns_share_one_attempt_and_a_later_one_retries() {
    let (kernel, root) = boot(builder());
    let log = Log::default();
    root.defer("fine", log.step(1, "fine", 0)).unwrap();
    root.defer("fails", log.step(1, "fails", 1)).unwrap();
    let (first, second) = tokio::join!(kernel.shutdown(), kernel.shutdown());
    assert!(first.is_err() && first == second);
    kernel.shutdown().await.unwrap();
    assert_eq!(log.take(), ["fails", "fine", "fails"]);
}

#[apply(paused_test)]
async fn g05_g11_dropping_the_kernel_revokes_everything_and_clean_up_still_runs() {
    let (kernel, root) = boot(builder());
    let log = Log::default();
    root.defer("step", log.step(0, "cleaned", 0)).unwrap();
    let request = root.park();
    drop(kernel);
    assert_eq!(request.cx.revoked(), Some(Reason::Shutdown));
    assert_revoked(&request.error().await, Reason::Shutdown);
    idle().await;
    assert_eq!(log.take(), ["cleaned"]);
}

#[apply(paused_test)]
async fn a_kernel_that_admits_nothing_says_that_it_is_stopped_and_can_be_started() {
    let loses_the_first = std::sync::atomic::AtomicBool::new(true);
    let auditor = move |_: &Record<'_>| -> Result<(), BoxError> {
        let is_lost = loses_the_first.swap(false, std::sync::atomic::Ordering::Relaxed);
        if is_lost { Err("the disk is full".into()) } else { Ok(()) }
    };
    let (kernel, _) = boot(builder().auditor(auditor));
    let stops: [fn(&Scope); 2] = [|it| drop(it.ping()), |it| it.revoke(Reason::Budget)];
    for stop in stops {
        assert_eq!(kernel.phase(), Phase::Running);
        stop(&kernel.root().unwrap());
        assert_eq!(kernel.phase(), Phase::Stopped);
        kernel.start().await.unwrap();
        kernel.root().unwrap().ping().await.unwrap();
    }
}
