use crate::support::*;

#[apply(paused_test)]
async fn handles_can_cross_threads_and_show_no_payload() {
    fn shared<T: Send + Sync + Unpin + std::fmt::Debug + 'static>() {}
    shared::<(Kernel, KernelBuilder, Scope, ScopeSpec, CloseOnDrop, Context, Probe, Handler)>();
    shared::<(Call, Revoker, Reply, Error, Closing, Unfinished, Task<()>, Registration)>();
    shared::<(Grant, Rule, Authority, Resource, Reservation, Outlet, Action, SetupError)>();
    shared::<(Definition, Resolving<(), ()>, Request<'static>, Registrar)>();

    fn sendable(_: impl Send) {}
    let (kernel, root) = boot(builder());
    let cx = root.park().cx;
    sendable((cx.effect(async {}), cx.work(async {}), cx.blocking(|| ()), cx.cancelled()));
    sendable((cx.blocking_effect(|| ()), cx.call("a", json!(1)), cx.authorize(NOTES.into())));
    sendable((cx.progress(json!(1)), cx.reserve_reply(1), root.call("a", json!(1))));
    sendable((cx.confirm(NOTES.into()), cx.discover(), root.discover(), root.revised(0)));
    sendable((kernel.start(), kernel.restart(), kernel.shutdown()));

    let shown = format!("{cx:?} {:?}", Request::text("test.echo", "hunter2"));
    let expected = "Context { id: 1.1, method: \"test.run\", revoked: Some(Cancelled) } \
                    Request { method: \"test.echo\", .. }";
    assert_eq!(shown, expected);
}
