use crate::support::*;

const PANICKED: &str = "the handler panicked; this is a fault in the host";

#[apply(paused_test)]
async fn a_request_that_never_waits_has_its_outcome_at_once() {
    let (_kernel, root) = boot(builder());
    let reply = root.ping().try_outcome().unwrap().unwrap();
    assert!(reply.unfinished().is_empty() && !reply.holds_room());
    assert_eq!(reply.into_value(), Ok(json!("ping")));

    let with_token = root.start(|cx| async move {
        cx.effect(async {}).await?;
        Ok(json!(cx.cancellation_token().is_cancelled()))
    });
    assert_eq!(with_token.try_outcome().unwrap().unwrap().into_value(), Ok(json!(false)));
}

#[apply(paused_test)]
async fn a_request_runs_whether_or_not_its_call_is_polled() {
    let (_kernel, root) = boot(builder());
    let log = Log::default();
    let work = log.after(1, "ran");
    let call = root.start(|_| work.map(|()| Ok(json!(7)))).try_outcome().unwrap_err();
    sleep(secs(2)).await;
    assert_eq!(log.take(), ["ran"]);
    assert_eq!(call.await.unwrap().into_value(), Ok(json!(7)));
}

#[apply(paused_test)]
async fn g05_g06_a_handler_that_ignores_cancellation_has_one_outcome_and_does_no_more() {
    let (_kernel, root) = boot(builder());
    let log = Log::default();
    let (guard, late) = (log.on_drop("dropped"), log.after(60, "returned"));
    let mut call = root.start(|_| async move {
        let _guard = guard;
        late.await;
        Ok(json!("late"))
    });
    idle().await;
    call.cancel();

    let (outcome, took) = timed(&mut call).await;
    assert_revoked(&outcome.unwrap_err(), Reason::Cancelled);
    assert_eq!((log.take(), took), (vec!["dropped".to_owned()], 0));
    sleep(secs(120)).await;
    assert!(log.is_empty());
    let again = call.await.unwrap_err();
    assert_error(&again, ErrorKind::Internal, "this call has already given its outcome");
}

#[apply(paused_test)]
async fn g05_g06_dropping_the_caller_cancels_the_request() {
    let (_kernel, root) = boot(builder());
    let Parked { cx, call, .. } = root.park();
    drop(call);
    assert_eq!(cx.revoked(), Some(Reason::Cancelled));

    let log = Log::default();
    let body = log.forever("dropped");
    assert!(root.call("test.run", script(|_| body)).now_or_never().is_none());
    idle().await;
    assert_eq!(log.take(), ["dropped"]);
}

#[apply(paused_test)]
async fn g06_a_revocation_that_comes_first_beats_the_result() {
    let (_kernel, root) = boot(builder());
    let scope = root.clone();
    let call = root.start(|_| async move {
        scope.revoke(Reason::Budget);
        Ok(json!("too late"))
    });
    assert_revoked(&call.await.unwrap_err(), Reason::Budget);
}

#[apply(paused_test)]
async fn g05_a_handler_that_revokes_itself_is_dropped_at_its_next_wait() {
    let (_kernel, root) = boot(builder());
    let scope = root.clone();
    let call = root.start(|_| async move {
        scope.revoke(Reason::Closed);
        pending().await
    });
    assert_revoked(&call.try_outcome().unwrap().unwrap_err(), Reason::Closed);
}

#[apply(paused_test)]
async fn g06_a_cancel_after_settlement_changes_nothing() {
    let (_kernel, root) = boot(builder());
    let call = root.start(|cx| async move {
        cx.defer("slow", sleep(secs(2)))?;
        Ok(json!("kept"))
    });
    sleep(secs(1)).await;
    call.cancel();
    assert_eq!(call.await.unwrap().into_value(), Ok(json!("kept")));
}

#[apply(paused_test)]
async fn g06_a_panic_anywhere_in_a_handler_costs_one_request() {
    let eager = Handler::define("test.eager")
        .build(|_: Context, (): ()| blow_up::<std::future::Ready<Result<(), Error>>>());
    let resolving = Handler::define("test.resolving")
        .resolve(|_: Probe, (): ()| async { blow_up::<Result<Resolved<()>, Error>>() })
        .build(|_: Context, ()| async { Ok(()) });
    let (_kernel, root) = boot(builder().handlers([eager, resolving]));
    let calls = [
        (root.dispatch(Request::text("test.eager", "null")), false),
        (root.dispatch(Request::text("test.resolving", "null")), false),
        (root.start(|_| async { blow_up() }), false),
        (root.start(|_| idle().map(|()| blow_up())), false),
        (root.start(|cx| async move { cx.effect(idle().map(|()| blow_up())).await }), true),
        (root.start(|_| async { std::panic::resume_unwind(Box::new(Bomb)) }), false),
    ];
    for (call, effect_started) in calls {
        let error = call.await.unwrap_err();
        assert_error(&error, ErrorKind::Internal, PANICKED);
        assert_eq!(error.effect_started(), Some(effect_started));
    }
    root.ping().await.unwrap();
    root.close().await.unwrap();
}

#[apply(paused_test)]
async fn g06_a_handler_that_panics_as_it_is_dropped_still_has_its_outcome() {
    let (_kernel, root) = boot(builder());
    let call = root.start(|_| async {
        let _bomb = Bomb;
        pending().await
    });
    call.cancel();
    assert_revoked(&call.await.unwrap_err(), Reason::Cancelled);
    root.close().await.unwrap();
}

#[test]
fn g06_a_task_that_cannot_start_and_panics_as_it_is_dropped_is_only_an_error() {
    let (_kernel, root) = boot(builder());
    let bomb = Bomb;
    let refusal = root.spawn(async move { drop(bomb) }).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Internal);
}

#[apply(paused_test)]
async fn g06_a_handlers_own_error_reaches_the_caller_and_says_whether_an_effect_began() {
    let (_kernel, root) = boot(builder());
    for effect_started in [false, true] {
        let request = root.park();
        if effect_started {
            request.cx.effect(async {}).await.unwrap();
        }
        let error = request.fail().await;
        assert_error(&error, ErrorKind::Failed, "it broke");
        assert_eq!((error.code(), error.effect_started()), (Some("broken"), Some(effect_started)));
    }
}
