use crate::support::*;

#[test]
fn g14_the_default_limits_are_the_documented_ones() {
    let limits = Limits::default();
    assert_eq!((limits.timeout, limits.grace), (secs(600), GRACE));
    assert_eq!((limits.max_in_flight, limits.max_call_depth), (1024, 16));
    assert_eq!((limits.max_child_scopes, limits.max_scope_depth), (16_384, 512));
}

#[apply(paused_test)]
async fn g14_a_request_is_revoked_at_its_scopes_timeout_or_at_its_own_if_that_is_shorter() {
    let (_kernel, root) = boot(limited(|limits| limits.timeout = secs(100)));
    let scope = root.open(ScopeSpec::new().timeout(secs(30))).unwrap();
    let beneath = scope.open(ScopeSpec::new()).unwrap();
    for (scope, own, expected) in
        [(&root, None, 100), (&beneath, None, 30), (&scope, Some(7), 7), (&scope, Some(99), 30)]
    {
        let mut request = Request::value("test.run", script(|_| pending()));
        if let Some(own) = own {
            request = request.timeout(secs(own));
        }
        let (outcome, took) = timed(scope.dispatch(request)).await;
        assert_revoked(&outcome.unwrap_err(), Reason::Deadline);
        assert_eq!(took, expected);
    }
}

#[apply(paused_test)]
async fn g14_the_longest_timeout_and_grace_do_not_overflow() {
    let (_kernel, root) = boot(limited(|limits| {
        (limits.timeout, limits.grace) = (Duration::MAX, Duration::MAX);
    }));
    let request = root.park();
    request.cx.defer("slow", async { sleep(secs(3600)).await }).unwrap();
    sleep(secs(3600)).await;
    assert_eq!(timed(root.close()).await, (Ok(()), 3600));
}

#[apply(paused_test)]
async fn g05_g14_a_deadline_lets_an_effect_run_for_the_grace_that_is_set() {
    let (_kernel, root) =
        boot(limited(|limits| (limits.timeout, limits.grace) = (secs(10), secs(2))));
    let call = root.start(|cx| async move { cx.effect(pending()).await? });
    let (outcome, took) = timed(call).await;
    let error = outcome.unwrap_err();
    assert_revoked(&error, Reason::Deadline);
    assert_eq!((error.unfinished().len(), took), (2, 12));
    assert_eq!(timed(root.close()).await.1, 2);
}

#[apply(paused_test)]
async fn g14_each_scope_admits_only_so_many_requests_at_once() {
    let (_kernel, root) = boot(limited(|limits| limits.max_in_flight = 2));
    let narrow = root.open(ScopeSpec::new().max_in_flight(1)).unwrap();
    let beneath = narrow.open(ScopeSpec::new()).unwrap();
    for (scope, limit) in [(&root, 2), (&narrow, 1), (&beneath, 1)] {
        for _ in 0..3 {
            let running: Vec<_> = (0..limit).map(|_| scope.park()).collect();
            scope.open(ScopeSpec::new()).unwrap().close().await.unwrap();
            let refusal = scope.ping().await.unwrap_err();
            let message =
                format!("{limit} requests are in flight, which is the limit; wait for one to end");
            assert_error(&refusal, ErrorKind::Busy, &message);
            for request in running {
                request.cx.defer("step", idle()).unwrap();
                request.cancel().await;
            }
        }
    }
}

#[apply(paused_test)]
async fn g14_a_request_keeps_its_place_for_as_long_as_any_of_it_runs() {
    let (_kernel, root) = boot(builder().root(allowing_all().max_in_flight(1)));
    let outer = root.park();
    let _nested =
        outer.cx.start(|cx| async move { cx.effect(sleep(secs(60))).await.map(|()| json!(null)) });
    outer.cancel().await;
    assert_eq!(root.ping().await.unwrap_err().kind(), ErrorKind::Busy);
    sleep(secs(60)).await;
    root.ping().await.unwrap();
}

#[apply(paused_test)]
async fn g14_a_request_has_only_so_many_nested_calls_at_once() {
    let builder = limited(|limits| limits.max_in_flight = 2);
    let (_kernel, root) = boot(builder.root(allowing_all().max_in_flight(1)));
    let outer = root.park();
    let (first, _second) = (outer.cx.park(), outer.cx.park());
    assert_eq!(outer.cx.ping().await.unwrap_err().kind(), ErrorKind::Busy);
    first.succeed().await.unwrap();
    outer.cx.ping().await.unwrap();
}

#[apply(paused_test)]
async fn g14_calls_nest_only_so_deep() {
    let dive = Handler::define("test.dive").build(|cx: Context, depth: u32| async move {
        match cx.call("test.dive", json!(depth + 1)).await {
            Ok(deepest) => Ok(deepest),
            Err(refusal) => Ok(json!([depth, refusal.kind().as_str(), refusal.message()])),
        }
    });
    let (_kernel, root) = boot(builder().handler(dive));
    let deepest = root.call("test.dive", json!(0)).await.unwrap();
    assert_eq!(deepest, json!([16, "busy", "calls nest 16 deep here, which is the limit"]));
}

#[test]
fn g14_scopes_nest_only_so_deep() {
    let (_kernel, mut scope) = boot(builder());
    for _ in 0..512 {
        scope = scope.open(ScopeSpec::new()).unwrap();
    }
    let refusal = scope.open(ScopeSpec::new()).unwrap_err();
    assert_error(&refusal, ErrorKind::Busy, "scopes nest 512 deep here, which is the limit");
}

#[apply(paused_test)]
async fn g14_a_scope_has_only_so_many_scopes_and_leases_beneath_it() {
    let (_kernel, root) = boot(limited(|limits| limits.max_child_scopes = 2));
    let request = root.park();
    let first = root.open(ScopeSpec::new()).unwrap();
    request.cx.lease(ScopeSpec::new()).unwrap();
    let message = "2 scopes or leases are open, which is the limit; wait for one to end";
    assert_error(&root.open(ScopeSpec::new()).unwrap_err(), ErrorKind::Busy, message);
    assert_error(&request.cx.lease(ScopeSpec::new()).unwrap_err(), ErrorKind::Busy, message);
    first.revoke(Reason::Closed);
    root.open(ScopeSpec::new()).unwrap();
}

#[apply(paused_test)]
async fn g14_a_callers_text_is_cut_at_300_characters_in_an_error() {
    let (_kernel, root) = boot(builder());
    let shown = "é".repeat(300);
    for (length, mark) in [(300, ""), (301, "…"), (100_000, "…")] {
        let refusal = root.call(&"é".repeat(length), json!(1)).await.unwrap_err();
        let message = format!("there is no method \"{shown}{mark}\"");
        assert_error(&refusal, ErrorKind::UnknownMethod, &message);
    }
    let scope = root.open(granting(&[])).unwrap();
    let denial = scope.save(&[&"x".repeat(100_000)]).await.unwrap_err();
    assert!(serde_json::to_string(&denial).unwrap().len() < 1100);
}

#[apply(paused_test)]
async fn a_handler_can_read_the_limits() {
    let (_kernel, root) = boot(limited(|limits| limits.grace = secs(2)));
    assert_eq!([root.limits().grace, root.park().cx.limits().grace], [secs(2); 2]);
}

#[tokio::test(start_paused = true)]
async fn g14_a_handler_can_renew_only_a_timeout_that_nobody_chose() {
    for (timeout, is_final, lasts) in [(600, false, 1500), (600, true, 600), (540, false, 540)] {
        let renew =
            Handler::define("test.renew").needs_no_rule().build(async |cx: Context, _: Value| {
                cx.renew_deadline(Duration::MAX);
                cx.renew_deadline(secs(900));
                std::future::pending::<Result<(), Error>>().await
            });
        let mut limits = Limits::default();
        (limits.timeout, limits.is_timeout_final) = (secs(timeout), is_final);
        let kernel = Kernel::builder().handler(renew).limits(limits).build().unwrap();
        let (scope, start) =
            (kernel.root().unwrap().open(ScopeSpec::new()).unwrap(), tokio::time::Instant::now());
        let error = scope.call("test.renew", json!({})).await.unwrap_err();
        assert_eq!((error.reason(), start.elapsed().as_secs()), (Some(Reason::Deadline), lasts));
    }
}
