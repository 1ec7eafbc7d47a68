use crate::support::*;

#[apply(paused_test)]
async fn g05_clean_up_runs_newest_first_before_the_reply_however_the_request_ends() {
    let (_kernel, root) = boot(builder());
    for ending in 0..3 {
        let log = Log::default();
        let request = root.park();
        request.cx.defer("first", log.after(1, "first")).unwrap();
        request.cx.defer("second", log.after(2, "second")).unwrap();
        request.cx.spawn(log.forever::<()>("task dropped")).unwrap();
        sleep(secs(60)).await;
        assert!(log.is_empty());
        let left = match ending {
            0 => request.succeed().await.unwrap().unfinished().len(),
            1 => request.fail().await.unfinished().len(),
            _ => request.cancel().await.unfinished().len(),
        };
        assert_eq!(log.take(), ["task dropped", "second", "first"]);
        assert_eq!(left, 0);
    }
}

#[apply(paused_test)]
async fn g05_an_effect_can_defer_its_undoing_after_revocation_but_an_ended_request_cannot() {
    let (_kernel, root) = boot(builder());
    let log = Log::default();
    let (undo, rest) = (log.after(0, "undone"), log.after(1, "effect ended"));
    let (keep, kept) = oneshot::channel();
    let call = root.start(|cx| async move {
        keep.send(cx.clone()).unwrap();
        let effect = async {
            sleep(secs(1)).await;
            cx.defer("undo", undo).unwrap();
            rest.await;
        };
        cx.effect(effect).await.map(|()| json!(null))
    });
    call.cancel();
    assert!(call.await.unwrap_err().unfinished().is_empty());
    assert_eq!(log.take(), ["effect ended", "undone"]);

    let refusal = kept.await.unwrap().defer("late", log.after(0, "late")).unwrap_err();
    assert_revoked(&refusal, Reason::Cancelled);
}

#[apply(paused_test)]
async fn g12_a_requests_step_that_panics_or_hangs_is_named_and_the_rest_still_run() {
    let (_kernel, root) = boot(builder());
    let log = Log::default();
    let request = root.park();
    request.cx.defer("fine", log.after(0, "fine")).unwrap();
    request.cx.defer("hangs", sleep(secs(60))).unwrap();
    request.cx.defer("panics", async { blow_up() }).unwrap();

    let (reply, took) = timed(request.succeed()).await;
    let left = [
        "request 1.1 for test.run: clean-up `hangs` is still running",
        "request 1.1 for test.run: clean-up `panics` panicked",
    ];
    assert_eq!(reply.unwrap().unfinished(), left);
    assert_eq!((log.take(), took), (vec!["fine".to_owned()], 5));
    sleep(secs(60)).await;
    assert_eq!(root.close().await, Ok(()));
}

#[apply(paused_test)]
async fn g12_a_step_that_panicked_before_the_body_ended_is_still_named() {
    let (_kernel, root) = boot(builder());
    let request = root.park();
    request.cx.defer("panics", async { blow_up() }).unwrap();
    let closed = root.close().await.unwrap_err();
    let left = ["request 1.1 for test.run: clean-up `panics` panicked"];
    assert_eq!(closed.items(), left);
    assert_eq!(request.error().await.unfinished(), left);
}

#[apply(paused_test)]
async fn g05_g12_a_scope_is_cleaned_up_after_all_beneath_it() {
    let (_kernel, root) = boot(builder());
    let log = Log::default();
    root.defer("root", log.step(0, "root", 0)).unwrap();
    let scope = root.open(ScopeSpec::new()).unwrap();
    scope.defer("scope", log.step(3, "scope", 0)).unwrap();
    let request = scope.park();
    request.cx.defer("request", log.after(4, "request")).unwrap();
    let task = root.spawn(log.forever::<()>("task dropped")).unwrap();

    assert_eq!(timed(root.close()).await, (Ok(()), 7));
    assert_eq!(log.take(), ["task dropped", "request", "scope", "root"]);
    assert_revoked(&task.await.unwrap_err(), Reason::Closed);
}

#[apply(paused_test)]
async fn g12_failures_are_reported_together_and_a_retry_reruns_exactly_those() {
    let (_kernel, root) = boot(builder());
    let log = Log::default();
    root.defer("a", log.step(0, "a", 1)).unwrap();
    root.defer("b", log.step(0, "b", 0)).unwrap();
    root.defer("c", log.step(0, "c", 2)).unwrap();
    let child = root.open(ScopeSpec::new().principal("job")).unwrap();
    child.defer("d", log.step(1, "d", 1)).unwrap();

    let left = root.close().await.unwrap_err();
    assert_eq!(log.take(), ["d", "c", "b", "a"]);
    assert_eq!(
        left.to_string(),
        "teardown is incomplete: scope 1 of host: clean-up `a` failed: no luck; \
         scope 1 of host: clean-up `c` failed: no luck; \
         scope 2 of job: clean-up `d` failed: no luck"
    );

    let left = root.close().await.unwrap_err();
    assert_eq!(log.take(), ["d", "c", "a"]);
    assert_eq!(left.items(), ["scope 1 of host: clean-up `c` failed: no luck"]);

    assert_eq!(root.close().await, Ok(()));
    assert_eq!(root.close().await, Ok(()));
    assert_eq!(log.take(), ["c"]);
}

#[apply(paused_test)]
async fn g12_a_scopes_step_that_panics_is_retried_too() {
    let (_kernel, root) = boot(builder());
    let mut runs = 0;
    let step = move || {
        runs += 1;
        if runs == 1 {
            blow_up::<()>();
        }
        async move { if runs == 2 { blow_up() } else { Ok(()) } }
    };
    root.defer("shaky", step).unwrap();
    for _ in 0..2 {
        let left = root.close().await.unwrap_err();
        assert_eq!(left.items(), ["scope 1 of host: clean-up `shaky` panicked"]);
    }
    assert_eq!(root.close().await, Ok(()));
}

#[apply(paused_test)]
async fn g12_concurrent_closes_share_one_attempt() {
    let (_kernel, root) = boot(builder());
    let log = Log::default();
    root.defer("slow", log.step(2, "slow", 0)).unwrap();
    root.defer("fails", log.step(0, "fails", 1)).unwrap();

    let first = root.close();
    let waiter = tokio::spawn(first.clone());
    sleep(secs(1)).await;
    let second = root.close().await;
    assert_eq!(second.as_ref().unwrap_err().items().len(), 1);
    assert_eq!(waiter.await.unwrap(), second);
    assert_eq!(log.take(), ["fails", "slow"]);

    // A finished attempt is not joined, even though `first` still holds it.
    assert_eq!(root.close().await, Ok(()));
    assert_eq!(first.await, second);
    assert_eq!(log.take(), ["fails"]);
}

#[apply(paused_test)]
async fn g12_a_close_that_joins_another_shares_its_grace() {
    let (_kernel, root) = boot(builder());
    let _call = root.start(|cx| async move { cx.effect(pending()).await? });
    let first = tokio::spawn(root.close());
    sleep(secs(3)).await;
    let (second, took) = timed(root.close()).await;
    assert_eq!((first.await.unwrap(), took), (second, 2));
}

#[apply(paused_test)]
async fn g12_clean_up_goes_on_when_nobody_waits_and_is_not_restarted_midway() {
    let (_kernel, root) = boot(builder());
    let log = Log::default();
    root.defer("slow", log.step(2, "slow", 0)).unwrap();
    root.defer("fails", log.step(0, "fails", 1)).unwrap();
    drop(root.close());
    sleep(secs(1)).await;
    assert_eq!(log.take(), ["fails"]);

    assert_eq!(root.close().await.unwrap_err().items().len(), 1);
    assert_eq!(log.take(), ["slow"]);
}

#[apply(paused_test)]
async fn g05_g12_clean_up_runs_even_when_work_beneath_it_never_ends() {
    let (_kernel, root) = boot(builder());
    let log = Log::default();
    root.defer("step", log.step(1, "step", 0)).unwrap();
    let _call = root.start(|cx| async move { cx.effect(pending()).await? });
    let (closed, took) = timed(root.close()).await;
    assert_eq!((closed.unwrap_err().items().len(), took), (2, 6));
    assert_eq!(log.take(), ["step"]);
}

#[apply(paused_test)]
async fn g05_several_waiters_each_hear_of_the_end() {
    let (_kernel, root) = boot(builder());
    let scope = root.open(ScopeSpec::new()).unwrap();
    let call = scope.start(|cx| async move { cx.effect(sleep(secs(2))).await.map(|()| json!(1)) });
    let waiters = [scope.close(), root.close()].map(|closing| tokio::spawn(timed(closing)));
    assert_eq!(timed(call).await.1, 2);
    for waiter in waiters {
        assert_eq!(waiter.await.unwrap(), (Ok(()), 2));
    }
}

#[apply(paused_test)]
async fn g14_a_report_names_64_things_and_counts_the_rest() {
    for (steps, lines, last) in [
        (64, 64, "scope 1 of host: clean-up `63` failed: no luck"),
        (65, 65, "and 1 more"),
        (70, 65, "and 6 more"),
    ] {
        let (_kernel, root) = boot(builder());
        for step in 0..steps {
            root.defer(format!("{step:02}"), Log::default().step(0, "", 1)).unwrap();
        }
        let left = root.close().await.unwrap_err();
        assert_eq!((left.items().len(), left.items().last().unwrap().as_str()), (lines, last));
    }
}

#[apply(paused_test)]
async fn g05_g12_a_graceful_task_is_told_to_stop_after_all_beneath_its_scope_and_is_then_awaited() {
    let (_kernel, root) = boot(builder());
    let (scope, log) = (root.open(ScopeSpec::new()).unwrap(), Log::default());
    scope.open(ScopeSpec::new()).unwrap().defer("child", log.step(1, "child", 0)).unwrap();
    let (told, stopped) = (log.after(0, "told"), log.after(2, "stopped"));
    let task = scope.spawn_graceful("service", |stop| async move {
        stop.cancelled().await;
        told.await;
        stopped.await;
        7
    });
    assert_eq!(timed(scope.close()).await, (Ok(()), 3));
    assert_eq!(log.take(), ["child", "told", "stopped"]);
    assert_eq!(task.unwrap().await, Ok(7));
    assert_closed(&scope.spawn_graceful("late", |_| async {}).unwrap_err(), Reason::Closed);
}

#[test]
fn g12_g14_a_graceful_task_that_hangs_is_named_and_one_that_has_ended_is_forgotten() {
    let runtime = paused_runtime();
    let (_kernel, root) = boot(builder());
    let [hung, other] = [(); 2].map(|()| root.open(ScopeSpec::new()).unwrap());
    run_on(&runtime, async {
        hung.spawn_graceful("deaf", |_| pending::<()>()).unwrap();
        let left = hung.close().await.unwrap_err();
        assert_eq!(left.items(), ["scope 2 of host: clean-up `deaf` is still running"]);
        other.spawn_graceful("first", |_| async {}).unwrap().await.unwrap();
        other.spawn_graceful("second", |_| pending::<()>()).unwrap();
    });
    // With their runtime gone, the steps that are still kept get named.
    drop(runtime);
    let left = run(async { other.close().await }).unwrap_err();
    assert_eq!(left.items(), ["scope 3 of host: clean-up `second` has not run"]);
}
