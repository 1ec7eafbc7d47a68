//! Requests that never wait, on a route that their scope already knows.

use crate::support::*;

/// Has the scope learn its route.
async fn warm_up(scope: &Scope) {
    for _ in 0..3 {
        scope.start(|_| async { Ok(json!(null)) }).await.unwrap();
    }
}

#[apply(paused_test)]
async fn g01_g07_each_request_has_its_own_id_and_only_its_own_outlet() {
    let (_kernel, root) = boot(builder());
    let (outlet, mut progress) = Outlet::new(1000, 1000);
    let look = |cx: Context| async move { Ok(json!([cx.id().to_string(), cx.wants_progress()])) };
    for (number, listens) in (1..).zip([false, true, false, true, true]) {
        let request = Request::value("test.run", script(look));
        let request = if listens { request.outlet(&outlet, 0) } else { request };
        let seen = root.dispatch(request).await.unwrap().into_value().unwrap();
        assert_eq!(seen, json!([format!("{}.{number}", root.id()), listens]));
    }
    drop(outlet);
    assert!(progress.is_closed() && progress.try_recv().is_err());
}

#[apply(paused_test)]
async fn g04_g07_a_context_or_a_token_that_was_kept_is_dead_and_stays_dead() {
    let (_kernel, root) = boot(builder());
    warm_up(&root).await;
    let (keep_context, context) = oneshot::channel();
    root.start(|cx| async { Ok(json!(keep_context.send(cx).is_ok())) }).await.unwrap();
    let (keep_token, token) = oneshot::channel();
    let keep = |cx: Context| keep_token.send(cx.cancellation_token());
    root.start(|cx| async { Ok(json!(keep(cx).is_ok())) }).await.unwrap();

    let next = root.park();
    assert_eq!(context.await.unwrap().revoked(), Some(Reason::Settled));
    assert!(token.await.unwrap().is_cancelled());
    next.succeed().await.unwrap();
}

#[apply(paused_test)]
async fn g06_an_effect_of_one_request_is_not_reported_of_the_next() {
    let (_kernel, root) = boot(builder());
    warm_up(&root).await;
    root.start(|cx| async move { cx.effect(async { json!(null) }).await }).await.unwrap();
    assert_eq!(root.park().cancel().await.effect_started(), Some(false));
}

#[apply(paused_test)]
async fn g03_a_request_that_is_revoked_as_it_runs_does_not_succeed_or_pass_its_reason_on() {
    let (_kernel, root) = boot(builder());
    warm_up(&root).await;
    let scope = root.clone();
    let revoke_itself = move |cx| async move {
        drop::<Context>(cx);
        drop(scope.inspect().children[0].revoke(Reason::Budget));
        Ok(json!(null))
    };
    assert_revoked(&root.start(revoke_itself).await.unwrap_err(), Reason::Budget);
    warm_up(&root).await;
}

#[apply(paused_test)]
async fn g14_a_request_counts_against_the_limit_while_it_is_in_flight_and_no_longer() {
    let (_kernel, root) = boot(builder());
    let scope = root.open(ScopeSpec::new().max_in_flight(1)).unwrap();
    warm_up(&scope).await;
    let parked = scope.park();
    assert_eq!(scope.ping().await.unwrap_err().kind(), ErrorKind::Busy);
    assert_eq!(scope.inspect().children.len(), 1);
    parked.succeed().await.unwrap();
    warm_up(&scope).await;
    assert!(scope.inspect().children.is_empty());
}

#[apply(paused_test)]
async fn g08_a_route_that_is_outdated_during_a_request_never_leads_a_later_one_astray() {
    let (_kernel, root) = boot(builder());
    let scope = root.open(ScopeSpec::new()).unwrap();
    let changer = scope.clone();
    let relearn = move |_| async move {
        drop(changer.set_grant(grant(&["allow test.*"])));
        changer.call("test.echo", json!(null)).await?;
        let refused = Request::text("test.echo", "not JSON");
        changer.dispatch(refused).await.unwrap_err();
        Ok(json!(null))
    };
    scope.start(relearn).await.unwrap();
    for _ in 0..3 {
        assert_eq!(scope.ping().await.unwrap().into_value(), Ok(json!("ping")));
    }
    warm_up(&scope).await;
}

#[apply(paused_test)]
async fn g05_g08_a_known_route_spares_no_request_its_caller_its_charge_or_its_record() {
    let (_kernel, root) = boot(builder());
    warm_up(&root).await;
    let outer = root.park();
    outer.cx.ping().await.unwrap();
    outer.cx.ping().await.unwrap();
    let nested = outer.cx.park();
    assert_eq!(root.inspect().children[0].children.len(), 1);
    assert!(outer.cancel().await.unfinished().is_empty());
    assert_revoked(&nested.error().await, Reason::Cancelled);

    let budgeted = root.open(ScopeSpec::new().budget(Meter::CALLS, 3)).unwrap();
    warm_up(&budgeted).await;
    let refusal = budgeted.start(|_| pending()).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::OverBudget);

    let log = Log::default();
    let (_kernel, audited) = boot(builder().auditor(crate::audit::auditor(&log)));
    warm_up(&audited).await;
    assert_eq!(log.take().len(), 3);
}

#[apply(paused_test)]
async fn g03_g08_a_known_route_lets_no_request_past_a_close_a_new_grant_or_a_removal() {
    let (kernel, root) = boot(builder());
    let [closed, narrowed, other] = [(); 3].map(|()| root.open(ScopeSpec::new()).unwrap());
    let refusal = async |scope: &Scope| scope.start(|_| pending()).await.unwrap_err().kind();
    warm_up(&closed).await;
    closed.revoke(Reason::Closed);
    assert_eq!(refusal(&closed).await, ErrorKind::Closed);
    warm_up(&narrowed).await;
    drop(narrowed.set_grant(grant(&[])));
    assert_eq!(refusal(&narrowed).await, ErrorKind::Denied);
    warm_up(&other).await;
    drop(kernel.registration("test.run").unwrap().remove());
    assert_eq!(refusal(&other).await, ErrorKind::UnknownMethod);
}

#[apply(paused_test)]
async fn g14_a_request_that_never_waits_keeps_its_room_for_as_long_as_its_reply_exists() {
    let (_kernel, root) = boot(builder());
    let (outlet, _) = Outlet::new(1000, 1000);
    warm_up(&root).await;
    let reserve = script(|cx| async move { cx.reserve_reply(10).await.map(|()| json!(1)) });
    let large = json!("x".repeat(100 << 10));
    let (roomy, _) = Outlet::new(1 << 20, 1 << 20);
    for (method, params, outlet) in [("test.run", reserve, outlet), ("test.echo", large, roomy)] {
        let reply = root.dispatch(Request::value(method, params).outlet(&outlet, 0)).await;
        assert!(reply.unwrap().holds_room(), "{method}");
    }
}
