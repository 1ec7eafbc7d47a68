use crate::support::*;

#[apply(paused_test)]
async fn g08_g09_a_nested_call_has_its_callers_scope_and_authority() {
    let (_kernel, root) = boot(builder());
    let scope = root.open(granting(&["allow test.*"]).principal("job")).unwrap();
    let outer = scope.park();
    let nested = outer.cx.park();
    assert_eq!((nested.cx.principal(), nested.cx.id().scope()), ("job", scope.id()));
    assert_eq!(outer.cx.call("test.echo", json!(3)).await, Ok(json!(3)));
    assert_eq!(outer.cx.save(&["diary"]).await.unwrap_err().kind(), ErrorKind::Denied);
}

#[apply(paused_test)]
async fn g04_g05_nested_calls_end_before_their_callers_reply() {
    let (_kernel, root) = boot(builder());
    let log = Log::default();
    let outer = root.park();
    let nested = outer.cx.park();
    nested.cx.defer("slow", log.after(2, "cleaned")).unwrap();
    outer.succeed().await.unwrap();
    assert_eq!(log.take(), ["cleaned"]);
    assert_revoked(&nested.error().await, Reason::Settled);
}

#[apply(paused_test)]
async fn g05_a_reply_names_what_a_nested_call_left_running() {
    let (_kernel, root) = boot(builder());
    let outer = root.park();
    let _nested = outer.cx.start(|cx| async move { cx.effect(pending()).await? });
    let left = [
        "request 1.2 for test.run: an effect is still running",
        "request 1.2 for test.run: its handler is still running",
    ];
    assert_eq!(outer.cancel().await.unfinished(), left);
}

#[apply(paused_test)]
async fn g06_an_effect_counts_for_every_request_above_it_and_for_no_other() {
    let (_kernel, root) = boot(builder());
    let outer = root.park();
    let (middle, sibling) = (outer.cx.park(), outer.cx.park());
    let inner = middle.cx.open_scope(ScopeSpec::new()).unwrap().park();
    let beneath = inner.cx.park();
    inner.cx.effect(async {}).await.unwrap();
    outer.call.cancel();

    let requests = [outer, middle, inner, beneath, sibling];
    for (request, expected) in requests.into_iter().zip([true, true, true, false, false]) {
        assert_eq!(request.error().await.effect_started(), Some(expected));
    }
}

#[apply(paused_test)]
async fn g05_a_scope_that_a_request_opens_closes_with_it_leases_and_all() {
    let (_kernel, root) = boot(builder());
    let log = Log::default();
    let outer = root.park();
    let scope = outer.cx.open_scope(granting(&["allow test.run"])).unwrap();
    scope.defer("step", log.step(1, "cleaned", 0)).unwrap();
    assert_eq!(scope.ping().await.unwrap_err().kind(), ErrorKind::Denied);
    let (leasing, running) = (scope.park(), scope.park());
    let lease = leasing.cx.lease(ScopeSpec::new()).unwrap();
    leasing.succeed().await.unwrap();
    assert_eq!(lease.revoked(), None);

    outer.succeed().await.unwrap();
    assert_eq!(log.take(), ["cleaned"]);
    assert_eq!([scope.revoked(), lease.revoked()], [Some(Reason::Closed); 2]);
    assert_revoked(&running.error().await, Reason::Closed);
}
