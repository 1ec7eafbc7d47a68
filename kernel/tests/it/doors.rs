//! What a door needs to keep a listing, and to put a question to its own guest.

use std::future::ready;

use futures_util::FutureExt;

use crate::support::*;

#[test]
fn the_revision_grows_with_each_change_of_handlers_or_grants() {
    run(async {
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
            revised.await;
            assert_eq!(scope.method_names().contains(&"late.echo".to_owned()), is_named);
        }
    });
}

#[test]
fn an_approver_learns_whose_request_asks_and_can_pass_the_question_up() {
    run(async {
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
    });
}
