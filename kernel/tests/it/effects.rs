//! Effects, long work, blocking code and tasks.

use std::sync::mpsc;

use crate::support::*;

/// Blocking code that says when it has started, and logs `finished` once it is let go.
fn held_thread(log: &Log) -> (impl FnOnce() + use<>, oneshot::Receiver<()>, mpsc::Sender<()>) {
    let (start, started) = oneshot::channel();
    let (release, released) = mpsc::channel();
    let log = log.clone();
    let code = move || {
        start.send(()).unwrap();
        released.recv().unwrap();
        log.push("finished");
    };
    (code, started, release)
}

/// As [`idle`], for when a blocking thread keeps paused time from moving.
async fn let_tasks_run() {
    for _ in 0..50 {
        tokio::task::yield_now().await;
    }
}

#[apply(paused_test)]
async fn each_kind_of_work_gives_its_output_and_only_some_count_as_effects() {
    let (_kernel, root) = boot(builder());
    for (kind, counts) in [true, true, true, false, false].into_iter().enumerate() {
        let request = root.park();
        let output = match kind {
            0 => request.cx.effect(async { 7 }).await,
            1 => request.cx.blocking_effect(|| 7).await,
            2 => request.cx.work(idle().map(|()| 7)).await,
            3 => request.cx.blocking(|| 7).await,
            _ => request.cx.spawn(async { 7 }).unwrap().await,
        };
        assert_eq!(output, Ok(7));
        assert_eq!(request.cancel().await.effect_started(), Some(counts), "kind {kind}");
    }
}

#[apply(paused_test)]
async fn g05_g06_a_running_effect_finishes_before_the_reply_and_nothing_follows_it() {
    let (_kernel, root) = boot(builder());
    let log = Log::default();
    let (effect, rest) = (log.after(2, "effect"), log.forever("rest dropped"));
    let second = log.after(0, "second effect");
    let call = root.start(|cx| async move {
        cx.effect(effect).await?;
        assert_revoked(&cx.effect(second).await.unwrap_err(), Reason::Cancelled);
        rest.await
    });
    call.cancel();

    let (outcome, took) = timed(call).await;
    let error = outcome.unwrap_err();
    assert_revoked(&error, Reason::Cancelled);
    assert_eq!((error.effect_started(), error.unfinished(), took), (Some(true), &[][..], 2));
    assert_eq!(log.take(), ["effect", "rest dropped"]);
}

#[apply(paused_test)]
async fn g05_an_effect_finishes_when_its_caller_is_dropped_and_a_close_waits_for_it() {
    let (_kernel, root) = boot(builder());
    let log = Log::default();
    let effect = log.after(3, "effect");
    drop(root.start(|cx| async move { cx.effect(effect).await.map(|()| json!(null)) }));
    assert_eq!(timed(root.close()).await, (Ok(()), 3));
    assert_eq!(log.take(), ["effect"]);
}

#[apply(paused_test)]
async fn g05_an_effect_that_outlasts_the_grace_is_named_and_left_to_finish() {
    let (_kernel, root) = boot(builder());
    let log = Log::default();
    let effect = log.after(60, "effect");
    let call = root.start(|cx| async move { cx.effect(effect).await.map(|()| json!(null)) });
    call.cancel();

    let left = [
        "request 1.1 for test.run: an effect is still running",
        "request 1.1 for test.run: its handler is still running",
    ];
    let (outcome, took) = timed(call).await;
    assert_eq!(outcome.unwrap_err().unfinished(), left);
    assert_eq!(took, 5);
    let (closed, took) = timed(root.close()).await;
    assert_eq!(closed.unwrap_err().items(), left);
    assert_eq!(took, 5);

    sleep(secs(60)).await;
    assert_eq!(log.take(), ["effect"]);
    assert_eq!(timed(root.close()).await, (Ok(()), 0));
}

#[apply(paused_test)]
async fn g05_an_effect_shields_only_the_future_that_it_is_in() {
    let (_kernel, root) = boot(builder());
    let log = Log::default();
    let (task, nested) = (log.forever::<()>("dropped"), log.forever("dropped"));
    let effect = log.after(2, "effect");
    let call = root.start(|cx| async move {
        let inside = async {
            let _started = (cx.spawn(task), cx.start(|_| nested));
            effect.await;
        };
        cx.effect(inside).await.map(|()| json!(null))
    });
    idle().await;
    call.cancel();
    idle().await;
    assert_eq!(log.take(), ["dropped", "dropped"]);
    assert!(call.await.unwrap_err().unfinished().is_empty());
    assert_eq!(log.take(), ["effect"]);
}

#[apply(paused_test)]
async fn g05_long_work_is_dropped_at_once_wherever_it_is_awaited() {
    let (_kernel, root) = boot(builder());
    let log = Log::default();
    let request = root.park();
    let (cx, work) = (request.cx.clone(), log.forever::<()>("dropped"));
    let outside = tokio::spawn(async move { cx.work(work).await });
    idle().await;
    root.revoke(Reason::Budget);

    let (error, took) = timed(request.error()).await;
    assert_eq!((error.effect_started(), took), (Some(true), 0));
    assert_revoked(&outside.await.unwrap().unwrap_err(), Reason::Budget);
    assert_eq!(log.take(), ["dropped"]);
}

#[apply(paused_test)]
async fn g05_tasks_are_gone_before_the_reply() {
    let (_kernel, root) = boot(builder());
    let log = Log::default();
    let request = root.park();
    let waiting = request.cx.spawn(log.forever::<()>("dropped")).unwrap();
    idle().await;
    drop(request.cx.spawn(log.forever::<()>("dropped")).unwrap());

    let (reply, took) = timed(request.succeed()).await;
    assert_eq!((reply.unwrap().unfinished(), took), (&[][..], 0));
    assert_eq!(log.take(), ["dropped", "dropped"]);
    assert_revoked(&waiting.await.unwrap_err(), Reason::Settled);
}

#[apply(paused_test)]
async fn g03_a_task_that_is_revoked_before_its_first_poll_never_runs() {
    let (_kernel, root) = boot(builder());
    let log = Log::default();
    let task = root.spawn(log.after(0, "ran")).unwrap();
    root.revoke(Reason::Restart);
    assert_revoked(&task.await.unwrap_err(), Reason::Restart);
    assert!(log.is_empty());
}

#[apply(paused_test)]
async fn g05_a_successful_reply_waits_for_a_tasks_effect_and_names_one_that_hangs() {
    let (_kernel, root) = boot(builder());
    let left = [
        "request 1.2 for test.run: a task is still running",
        "request 1.2 for test.run: an effect is still running",
    ];
    for (lasts, waits, left) in [(2, 2, &[][..]), (60, 5, &left)] {
        let request = root.park();
        let cx = request.cx.clone();
        request.cx.spawn(async move { cx.effect(sleep(secs(lasts))).await }).unwrap();
        let_tasks_run().await;
        let (reply, took) = timed(request.succeed()).await;
        assert_eq!(reply.unwrap().unfinished(), left);
        assert_eq!(took, waits);
    }
}

#[apply(paused_test)]
async fn g06_a_panic_in_a_task_or_on_a_thread_is_an_error_for_whoever_awaits_it() {
    let (_kernel, root) = boot(builder());
    let request = root.park();
    let error = request.cx.spawn(async { blow_up::<()>() }).unwrap().await.unwrap_err();
    assert_error(&error, ErrorKind::Internal, "the task panicked");
    let error = request.cx.blocking_effect(blow_up::<()>).await.unwrap_err();
    assert_error(&error, ErrorKind::Internal, "blocking work panicked");
    assert!(request.succeed().await.unwrap().unfinished().is_empty());
}

#[apply(paused_test)]
async fn g05_the_reply_waits_for_a_blocking_thread_and_only_an_effect_keeps_the_body() {
    for is_effect in [true, false] {
        let (_kernel, root) = boot(builder());
        let log = Log::default();
        let (code, started, release) = held_thread(&log);
        let guard = log.on_drop("body dropped");
        let mut call = root.start(move |cx| async move {
            let _guard = guard;
            if is_effect {
                cx.blocking_effect(code).await?
            } else {
                cx.blocking(code).await?
            }
            pending().await
        });
        started.await.unwrap();
        call.cancel();
        let_tasks_run().await;
        assert!((&mut call).now_or_never().is_none());

        release.send(()).unwrap();
        let error = call.await.unwrap_err();
        assert_eq!((error.effect_started(), error.unfinished()), (Some(is_effect), &[][..]));
        let order =
            if is_effect { ["finished", "body dropped"] } else { ["body dropped", "finished"] };
        assert_eq!(log.take(), order);
    }
}

#[test]
fn g03_blocking_code_that_is_revoked_while_it_waits_for_a_thread_never_runs() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).max_blocking_threads(1).build().unwrap();
    run_on(&runtime, async {
        let (_kernel, root) = boot(builder());
        let log = Log::default();
        let (code, started, release) = held_thread(&log);
        tokio::task::spawn_blocking(code);
        started.await.unwrap();
        let (first, second) = (log.clone(), log.clone());
        let call = root.start(|cx| async move {
            let effect = cx.blocking_effect(move || first.push("effect"));
            drop(tokio::join!(effect, cx.blocking(move || second.push("blocking"))));
            Ok(json!(null))
        });

        call.cancel();
        release.send(()).unwrap();
        assert_eq!(call.await.unwrap_err().effect_started(), Some(false));
        assert_eq!(log.take(), ["finished"]);
    });
}

#[apply(paused_test)]
async fn g05_an_effect_inside_long_work_finishes_and_the_rest_of_the_work_is_dropped() {
    for is_blocking in [false, true] {
        let (_kernel, root) = boot(builder());
        let (log, (finish, finished)) = (Log::default(), oneshot::channel::<()>());
        let (seen, (start, started)) = (log.clone(), oneshot::channel());
        let call = root.start(move |cx| async move {
            let (done, rest) = (seen.clone(), seen.forever::<()>("rest dropped"));
            let inner = async {
                if is_blocking {
                    let effect = move || (start.send(()), finished.blocking_recv());
                    drop(cx.blocking_effect(effect).await);
                } else {
                    drop(cx.effect(async { (start.send(()), finished.await) }).await);
                }
                done.push("committed");
                rest.await;
            };
            cx.work(cx.work(inner)).await?.map(|()| json!(null))
        });
        started.await.unwrap();
        call.cancel();
        tokio::task::yield_now().await;
        finish.send(()).expect("the effect is still there");
        assert_revoked(&call.await.unwrap_err(), Reason::Cancelled);
        assert_eq!(log.take(), ["committed", "rest dropped"]);
    }
}
