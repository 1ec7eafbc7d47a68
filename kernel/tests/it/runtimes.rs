//! No runtime, a runtime that stops, and threads.

use crate::audit::auditor;
use crate::support::*;

const NO_RUNTIME: &str = "this must run inside a Tokio runtime";

#[test]
fn g06_without_a_runtime_only_a_request_that_must_wait_fails() {
    let (kernel, root) = boot(builder());
    root.ping().try_outcome().unwrap().unwrap();

    let log = Log::default();
    let body = log.forever("dropped");
    let error = root.start(|_| body).try_outcome().unwrap().unwrap_err();
    assert_error(&error, ErrorKind::Internal, NO_RUNTIME);
    assert_eq!(log.take(), ["dropped"]);

    assert_eq!(root.spawn(async {}).unwrap_err().message(), NO_RUNTIME);
    assert_eq!(root.defer("step", || async { Ok(()) }).unwrap_err().message(), NO_RUNTIME);
    assert_eq!(kernel.restart().now_or_never().unwrap().unwrap_err().message(), NO_RUNTIME);
    assert_eq!(run(async { root.close().await }), Ok(()));
}

#[test]
fn g05_g06_a_runtime_that_stops_ends_each_request_with_one_outcome_and_one_record() {
    let (records, log) = (Log::default(), Log::default());
    let (_kernel, root) = boot(builder().auditor(auditor(&records)));
    let runtime = paused_runtime();
    let (task, calls) = run_on(&runtime, async {
        let body = log.forever("dropped");
        let waiting = root.start(|_| body);
        let cancelled = root.start(|cx| async move { cx.effect(pending()).await? });
        cancelled.cancel();
        let settled =
            root.start(|cx| async move { cx.defer("hangs", pending()).map(|()| json!(1)) });
        let task = root.spawn(log.forever::<()>("dropped")).unwrap();
        idle().await;
        (task, [waiting, cancelled, settled])
    });
    records.take();
    drop(runtime);

    assert_eq!(log.take(), ["dropped", "dropped"]);
    assert_revoked(&task.now_or_never().unwrap().unwrap_err(), Reason::Shutdown);
    let expected =
        [(Reason::Shutdown, false), (Reason::Cancelled, true), (Reason::Shutdown, false)];
    for (call, (reason, effect_started)) in calls.into_iter().zip(expected) {
        let error = call.now_or_never().unwrap().unwrap_err();
        assert_revoked(&error, reason);
        assert_eq!(error.effect_started(), Some(effect_started));
    }
    let mut records = records.take();
    records.sort();
    let expected = [
        "1.1 host test.run allow by test.* => revoked shutdown 0s",
        "1.2 host test.run allow by test.* => revoked cancelled effect left 0s",
        "1.3 host test.run allow by test.* => revoked shutdown left 0s",
    ];
    let untimed = |record: &str| record.rsplit_once(' ').unwrap().0.to_owned();
    assert!(records.iter().map(|record| untimed(record)).eq(expected.map(untimed)), "{records:#?}");
}

#[test]
fn g12_a_close_names_the_steps_that_a_stopped_runtime_never_ran() {
    let (_kernel, root) = boot(builder());
    run(async { root.defer("step", || async { Ok(()) }).unwrap() });
    let left = run(async { root.close().await }).unwrap_err();
    assert_eq!(left.items(), ["scope 1 of host: clean-up `step` has not run"]);
}

#[test]
fn g12_a_close_names_the_step_that_a_stopping_runtime_cut_short() {
    let (_kernel, root) = boot(builder());
    let mut closing = None;
    run(async {
        root.defer("step", pending).unwrap();
        closing = Some(root.close());
        idle().await;
    });
    let left = run(closing.unwrap()).unwrap_err();
    assert_eq!(left.items(), ["scope 1 of host: clean-up `step` was cut short"]);
}

#[apply(paused_test)]
async fn g03_g05_a_thread_outside_the_runtime_can_revoke() {
    let (_kernel, root) = boot(builder());
    let log = Log::default();
    let request = root.park();
    request.cx.defer("step", log.after(0, "cleaned")).unwrap();
    idle().await;
    std::thread::spawn(move || root.revoke(Reason::Closed)).join().unwrap();
    assert_revoked(&request.error().await, Reason::Closed);
    assert_eq!(log.take(), ["cleaned"]);
}

#[test]
fn g05_g06_g12_a_shutdown_among_real_threads_leaves_nothing_and_runs_each_step_once() {
    const ROUNDS: usize = 200;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(3).enable_time().build();
    runtime.unwrap().block_on(async {
        for _ in 0..ROUNDS {
            let (log, records) = (Log::default(), Log::default());
            let builder = limited(|limits| limits.grace = secs(600)).auditor(auditor(&records));
            let (kernel, root) = boot(builder);
            root.defer("fails", log.step(0, "failed", 1)).unwrap();
            let requests = [(); 4].map(|()| root.park());
            for request in &requests {
                request.cx.spawn(log.forever::<()>("dropped")).unwrap();
                request.cx.defer("step", log.after(0, "cleaned")).unwrap();
            }
            let endings = requests.map(|request| tokio::spawn(request.succeed()));

            assert_eq!(kernel.shutdown().await.unwrap_err().items().len(), 1);
            let log = log.take();
            assert_eq!((log.len(), log.last().unwrap().as_str()), (9, "failed"), "{log:?}");
            assert_eq!(records.take().len(), 4);
            for ending in endings {
                match ending.await.unwrap() {
                    Ok(reply) => assert!(reply.unfinished().is_empty()),
                    Err(error) => assert_revoked(&error, Reason::Shutdown),
                }
            }
        }
    });
    println!("cases: {ROUNDS}");
}
