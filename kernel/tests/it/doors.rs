//! What a door needs to keep a listing, and to put a question to its own guest.

use std::future::ready;

use futures_util::FutureExt;

use crate::support::*;

#[apply(paused_test)]
async fn the_revision_grows_with_each_change_of_handlers_or_grants() {
    let (kernel, root) = boot(builder());
    let scope = root.open(granting(&[])).unwrap();
    let changes: [&dyn Fn(); 3] = [
        &|| drop(kernel.register(echo("late.echo"))),
        &|| drop(scope.set_grant(grant(&["deny late.echo"]))),
        &|| drop(kernel.registration("late.echo").unwrap().remove()),
    ];
    for (change, is_named) in changes.into_iter().zip([true, true, false]) {
        let mut revised = Box::pin(scope.revised(scope.revision()));
        assert!((&mut revised).now_or_never().is_none());
        change();
        revised.await.unwrap();
        assert_eq!(scope.method_names().contains(&"late.echo".to_owned()), is_named);
    }

    let mut revised = Box::pin(scope.revised(scope.revision()));
    assert!((&mut revised).now_or_never().is_none());
    scope.revoke(Reason::Closed);
    assert_eq!(revised.await.unwrap_err().reason(), Some(Reason::Closed));
}

#[apply(paused_test)]
async fn an_approver_learns_whose_request_asks_and_can_pass_the_question_up() {
    let outer = Handler::define("deep.outer").build(|cx: Context, (): ()| async move {
        let inner = cx.open_scope(ScopeSpec::new())?;
        inner.call("deep.inner", json!(1)).await?;
        cx.effect(ready(())).await?;
        inner.call("deep.inner", json!(2)).await
    });
    let kernel = Kernel::builder()
        .handlers([outer, echo("deep.inner")])
        .root(granting(&["allow deep.*", "ask deep.inner"]))
        .build()
        .unwrap();
    let root = kernel.root().unwrap();
    assert!(root.approver().is_none());
    let above = root.open(ScopeSpec::new().approver(|_: Action| ready(Ruling::Allow))).unwrap();

    let (outlet, _) = Outlet::new(1024, 1024);
    let (ours, stranger, log) = (outlet.clone(), Outlet::new(1024, 1024).0, Log::default());
    let (seen, operator) = (log.clone(), std::sync::Arc::new(above.approver().unwrap()));
    let approver = move |action: Action| {
        let tags = (action.tag_at(&ours), action.tag_at(&stranger));
        seen.push(format!("{tags:?} {}", action.follows_an_effect()));
        let operator = operator.clone();
        async move { operator.check(action).await }
    };
    let scope = above.open(ScopeSpec::new().approver(approver)).unwrap();
    let request = Request::value("deep.outer", json!(null)).outlet(&outlet.fork().0, 7);
    assert_eq!(scope.dispatch(request).await.unwrap().into_value().unwrap(), 2);
    assert_eq!(log.take(), ["(Some(7), None) false", "(Some(7), None) true"]);
}

#[apply(paused_test)]
async fn a_scope_finds_the_handler_that_has_a_name_now_whatever_its_grant() {
    let (kernel, root) = boot(builder());
    let scope = root.open(granting(&[])).unwrap();
    assert_eq!(scope.handler("test.echo").unwrap().name(), "test.echo");
    kernel.registration("test.echo").unwrap().retire();
    assert!(scope.handler("test.echo").is_none());
}

#[apply(paused_test)]
async fn g09_a_context_shows_its_own_request_as_an_action_for_as_long_as_it_lives() {
    let (_kernel, root) = boot(builder());
    let job = root.open(ScopeSpec::new().principal("job")).unwrap();
    let (outlet, _) = Outlet::new(1024, 1024);
    let outer = Parked::by(|it| job.dispatch(Request::value("test.run", it).outlet(&outlet, 7)));
    let nested = outer.cx.park_on(&["diary"]);
    let leased = outer.cx.lease(ScopeSpec::new()).unwrap().park();

    let action = nested.cx.action();
    assert_eq!((&*action.principal, &*action.method), ("job", "notes.save"));
    assert_eq!((action.request, &action.resources[..]), (nested.cx.id(), &[NOTES.on("diary")][..]));
    assert_eq!((action.tag_at(&outlet), leased.cx.action().tag_at(&outlet)), (Some(7), None));
    assert!(action.is_wanted());
    outer.cancel().await;
    assert!(!action.is_wanted());
}
