//! What the kernel is given, it lets go of.

use std::sync::{Arc, OnceLock};

use crate::support::*;

/// `test.held` logs `released` when it is dropped, and holds the scope that is put in the cell.
fn holding(log: &Log) -> (Handler, Arc<OnceLock<Scope>>) {
    let cell = Arc::new(OnceLock::new());
    let held = (log.on_drop("released"), cell.clone());
    let handler = Handler::define("test.held").build(move |_: Context, (): ()| {
        let _held = &held;
        async { Ok(()) }
    });
    (handler, cell)
}

/// A kernel whose `test.held` has been called, and holds the root scope.
async fn entangled(log: &Log) -> (Kernel, Scope) {
    let (handler, cell) = holding(log);
    let (kernel, root) = boot(builder().handler(handler));
    cell.set(root.clone()).unwrap();
    root.call("test.held", json!(null)).await.unwrap();
    (kernel, root)
}

#[apply(paused_test)]
async fn g12_handlers_are_kept_until_a_shutdown_has_succeeded_and_no_longer() {
    let log = Log::default();
    let (kernel, root) = entangled(&log).await;
    root.defer("fails", Log::default().step(0, "", 1)).unwrap();
    kernel.shutdown().await.unwrap_err();
    root.call("test.held", json!(null)).await.unwrap_err();
    assert!(log.is_empty());
    kernel.shutdown().await.unwrap();
    assert_eq!(log.take(), ["released"]);
}

#[apply(paused_test)]
async fn g05_a_dropped_kernel_lets_go_of_a_handler_that_holds_one_of_its_scopes() {
    let log = Log::default();
    drop(entangled(&log).await);
    assert_eq!(log.take(), ["released"]);
}

#[apply(paused_test)]
async fn g05_a_removed_handler_is_released_though_scopes_have_called_it() {
    let log = Log::default();
    let (kernel, root) = entangled(&log).await;
    let closed = root.open(ScopeSpec::new()).unwrap();
    closed.call("test.held", json!(null)).await.unwrap();
    closed.close().await.unwrap();
    closed.call("test.held", json!(null)).await.unwrap_err();

    let closing = kernel.registration("test.held").unwrap().remove();
    closing.await.unwrap();
    assert_eq!(log.take(), ["released"]);
}

#[apply(paused_test)]
async fn g05_a_closed_scope_is_freed_with_all_that_ran_in_it() {
    let log = Log::default();
    let (_kernel, root) = boot(builder().auditor(|_: &Record<'_>| Ok(())));
    let scope = root.open(ScopeSpec::new().data(log.on_drop("freed"))).unwrap();
    let outer = scope.park();
    let nested = outer.cx.park_on(&["diary"]);
    let (in_step, in_task) = (nested.cx.clone(), nested.cx.clone());
    nested.cx.defer("step", async move { drop(in_step) }).unwrap();
    nested.cx.spawn(async move { in_task.cancelled().await }).unwrap();
    nested.cx.open_scope(ScopeSpec::new()).unwrap().ping().await.unwrap();
    nested.cx.lease(ScopeSpec::new()).unwrap().ping().await.unwrap();

    scope.close().await.unwrap();
    drop((scope, outer, nested));
    idle().await;
    assert_eq!(log.take(), ["freed"]);
}

#[apply(paused_test)]
async fn g05_a_rolled_back_lease_is_freed_though_it_holds_the_context_that_made_it() {
    let log = Log::default();
    let (_kernel, root) = boot(builder());
    let request = root.park();
    let spec = ScopeSpec::new().data((request.cx.clone(), log.on_drop("freed")));
    request.cx.lease(spec).unwrap();
    request.fail().await;
    assert_eq!(log.take(), ["freed"]);
}

#[apply(paused_test)]
async fn g12_a_step_keeps_what_it_holds_until_it_has_succeeded() {
    let log = Log::default();
    let (_kernel, root) = boot(builder());
    let (held, mut step) = (log.on_drop("released"), log.step(0, "ran", 1));
    let step = move || {
        let _held = &held;
        step()
    };
    root.defer("step", step).unwrap();
    root.close().await.unwrap_err();
    assert_eq!(log.take(), ["ran"]);
    root.close().await.unwrap();
    assert_eq!(log.take(), ["ran", "released"]);
}

#[apply(paused_test)]
async fn g05_a_retired_handler_is_released_though_scopes_have_called_it() {
    let log = Log::default();
    let (kernel, root) = entangled(&log).await;
    let request = root.park();
    let beneath = request.cx.open_scope(ScopeSpec::new()).unwrap();
    beneath.call("test.held", json!(null)).await.unwrap();

    kernel.registration("test.held").unwrap().retire();
    assert_eq!(log.take(), ["released"]);
    beneath.ping().await.unwrap();
    request.succeed().await.unwrap();
}
