use crate::support::*;

/// Tries every way to start something, without letting any other task run first.
fn assert_starts_nothing(cx: &Context, reason: Reason) {
    fn refusal<T>(attempt: impl Future<Output = Result<T, Error>>) -> Option<Error> {
        attempt.now_or_never().expect("it is refused at once").err()
    }
    let log = Log::default();
    let blocking = || {
        let log = log.clone();
        move || log.push("blocking")
    };
    let refusals = [
        refusal(cx.effect(log.after(0, "effect"))),
        refusal(cx.work(log.after(0, "work"))),
        refusal(cx.blocking_effect(blocking())),
        refusal(cx.blocking(blocking())),
        refusal(cx.call("test.echo", json!(1))),
        refusal(cx.authorize(NOTES.on("diary"))),
        refusal(cx.progress(json!(1))),
        refusal(cx.reserve_reply(1)),
        cx.spawn(log.after(0, "task")).err(),
        cx.lease(ScopeSpec::new()).err(),
        cx.open_scope(ScopeSpec::new()).err(),
        cx.reserve(Meter::TOKENS, 1).err(),
        cx.ensure_live().err(),
    ];
    for (way, refusal) in refusals.iter().enumerate() {
        assert_revoked(refusal.as_ref().unwrap_or_else(|| panic!("way {way} is open")), reason);
    }
    assert_eq!(cx.revoked(), Some(reason));
    assert!(!cx.allows(&NOTES.on("diary")));
    assert!(cx.cancellation_token().is_cancelled());
    assert_eq!(cx.cancelled().now_or_never(), Some(reason));
    assert!(log.is_empty());
}

#[apply(paused_test)]
async fn g03_nothing_starts_beneath_a_request_once_its_revocation_has_returned() {
    type Revoke = fn(&Kernel, &Scope, &Parked);
    let ways: [(Reason, Revoke); 9] = [
        (Reason::Cancelled, |_, _, request| request.call.cancel()),
        (Reason::Deadline, |_, _, request| request.call.revoker().revoke(Reason::Deadline)),
        (Reason::Closed, |_, scope, _| drop(scope.close())),
        (Reason::Closed, |_, scope, _| drop(scope.clone().close_on_drop())),
        (Reason::Restart, |kernel, _, _| drop(kernel.restart())),
        (Reason::Shutdown, |kernel, _, _| drop(kernel.shutdown())),
        (Reason::Budget, |_, _, request| request.cx.reserve(Meter::TOKENS, 1).unwrap().settle(11)),
        (Reason::GrantChanged, |_, scope, _| drop(scope.set_grant(Grant::new()))),
        (Reason::Removed, |kernel, _, _| drop(kernel.registration("test.run").unwrap().remove())),
    ];
    println!("cases: {}", ways.len());
    for (reason, revoke) in ways {
        let (kernel, root) = boot(builder());
        let scope = root.open(ScopeSpec::new().budget(Meter::TOKENS, 10)).unwrap();
        let outer = scope.open(ScopeSpec::new()).unwrap().park();
        let nested = outer.cx.park();
        let in_own_scope = nested.cx.open_scope(ScopeSpec::new()).unwrap().park();
        let in_lease = nested.cx.lease(ScopeSpec::new()).unwrap().park();
        idle().await;

        revoke(&kernel, &scope, &outer);

        let requests = [outer, nested, in_own_scope, in_lease];
        requests.iter().for_each(|request| assert_starts_nothing(&request.cx, reason));
        for request in requests {
            let (error, took) = timed(request.error()).await;
            assert_revoked(&error, reason);
            assert_eq!(
                (error.effect_started(), error.unfinished(), took),
                (Some(false), &[][..], 0)
            );
        }
    }
}

#[apply(paused_test)]
async fn g03_the_first_reason_stays() {
    let (kernel, root) = boot(builder());
    let scope = root.open(ScopeSpec::new()).unwrap();
    let (first, second) = (scope.park(), scope.park());
    first.call.cancel();
    scope.revoke(Reason::Budget);
    second.call.cancel();
    kernel.shutdown().await.unwrap();

    assert_eq!(scope.revoked(), Some(Reason::Budget));
    assert_eq!(root.revoked(), Some(Reason::Shutdown));
    assert_revoked(&first.error().await, Reason::Cancelled);
    assert_revoked(&second.error().await, Reason::Budget);
}

#[apply(paused_test)]
async fn g03_a_closed_scope_starts_nothing() {
    let (_kernel, root) = boot(builder());
    let scope = root.open(ScopeSpec::new()).unwrap();
    let beneath = scope.open(ScopeSpec::new()).unwrap();
    drop(scope.close());

    for scope in [&scope, &beneath] {
        let refusal = scope.ping().try_outcome().unwrap().unwrap_err();
        assert_closed(&refusal, Reason::Closed);
        assert_eq!(refusal.effect_started(), None);
        assert_closed(&scope.call("no.such", json!(1)).await.unwrap_err(), Reason::Closed);
        assert_closed(&scope.open(ScopeSpec::new()).unwrap_err(), Reason::Closed);
        assert_closed(&scope.spawn(async {}).unwrap_err(), Reason::Closed);
        assert_closed(&scope.defer("late", || async { Ok(()) }).unwrap_err(), Reason::Closed);
    }
    root.ping().await.unwrap();
}

#[apply(paused_test)]
async fn g03_revocation_reaches_neither_up_nor_sideways() {
    let (_kernel, root) = boot(builder());
    let (outer, neighbour) = (root.park(), root.park());
    let (nested, sibling) = (outer.cx.park(), outer.cx.park());
    nested.cancel().await;
    assert_eq!([&outer, &neighbour, &sibling].map(|request| request.cx.revoked()), [None; 3]);
}

#[apply(paused_test)]
async fn g04_a_context_and_its_clones_are_dead_before_the_reply_is_seen() {
    let (_kernel, root) = boot(builder());
    for result in [Ok(json!(1)), Err(Error::failed("broken", "it broke"))] {
        let request = root.park();
        let kept = request.cx.clone();
        assert_eq!(request.end_with(result.clone()).await.is_ok(), result.is_ok());
        assert_starts_nothing(&kept, Reason::Settled);

        let (keep, mut kept) = oneshot::channel();
        let call = root.start(|cx| async move {
            keep.send(cx).unwrap();
            result
        });
        assert_starts_nothing(&kept.try_recv().unwrap(), Reason::Settled);
        assert!(call.try_outcome().is_ok());
    }
}

#[apply(paused_test)]
async fn g04_tokens_are_cancelled_with_their_owner_and_cancel_nothing_themselves() {
    let (_kernel, root) = boot(builder());
    let request = root.park();
    request.cx.cancellation_token().cancel();
    root.cancellation_token().cancel();
    let (of_request, of_scope) = (request.cx.cancellation_token(), root.cancellation_token());
    let cx = request.cx.clone();
    let watcher = tokio::spawn(async move { cx.cancelled().await });
    idle().await;
    assert!(!of_request.is_cancelled() && !of_scope.is_cancelled() && !watcher.is_finished());

    request.succeed().await.unwrap();
    assert!(of_request.is_cancelled() && !of_scope.is_cancelled());
    assert_eq!(watcher.await.unwrap(), Reason::Settled);
    root.revoke(Reason::Closed);
    assert!(of_scope.is_cancelled());
}

#[apply(paused_test)]
async fn g07_an_old_revoker_does_not_touch_the_request_that_took_its_place() {
    let (_kernel, root) = boot(builder().root(allowing_all().max_in_flight(1)));
    let old = root.park();
    let (revoker, old_id) = (old.call.revoker(), old.cx.id());
    old.succeed().await.unwrap();
    let never_waited = root.ping().revoker();
    let new = root.park();

    revoker.revoke(Reason::Cancelled);
    never_waited.revoke(Reason::Cancelled);

    assert_ne!(new.cx.id(), old_id);
    assert_eq!(root.ping().await.unwrap_err().kind(), ErrorKind::Busy);
    root.revoke(Reason::Closed);
    assert_revoked(&new.error().await, Reason::Closed);
}

#[apply(paused_test)]
async fn g07_an_old_scope_handle_does_not_touch_the_scope_that_took_its_place() {
    let (_kernel, root) = boot(builder());
    let old = root.open(ScopeSpec::new()).unwrap();
    old.close().await.unwrap();
    let new = root.open(ScopeSpec::new()).unwrap();

    old.close().await.unwrap();
    old.set_grant(Grant::new()).await.unwrap();

    assert_ne!(new.id(), old.id());
    new.ping().await.unwrap();
    root.close().await.unwrap();
    assert_eq!(new.revoked(), Some(Reason::Closed));
}

#[apply(paused_test)]
async fn g01_a_context_is_bound_to_its_own_request_method_and_kernel() {
    let (first, first_root) = boot(builder());
    let (_second, second_root) = boot(builder().handler(echo("test.only-here")));
    let (ours, theirs) = (first_root.park(), second_root.park_on(&["diary"]));
    assert_eq!((ours.cx.method(), theirs.cx.method()), ("test.run", "notes.save"));

    let refusal = ours.cx.call("test.only-here", json!(1)).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::UnknownMethod);
    first.shutdown().await.unwrap();
    assert_eq!(theirs.cx.call("test.only-here", json!(1)).await, Ok(json!(1)));
}
