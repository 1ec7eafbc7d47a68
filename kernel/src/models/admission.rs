//! Admission against what should keep a request out.

use futures_util::FutureExt;

use super::{World, model, request, spawn};
use crate::{ErrorKind, Grant, Meter, Reason, ScopeSpec};

/// Runs `change` against a request, which must be refused as `refusal` or revoked for `reason`.
fn race(
    world: &World,
    method: &'static str,
    (refusal, reason): (ErrorKind, Reason),
    change: impl FnOnce(),
) {
    let root = world.root();
    let call = spawn(move || root.dispatch(request(method)));
    change();
    let call = call.join().unwrap();

    let cx = world.bodies.lock().unwrap().last().map(|body| body.cx.clone());
    assert!(cx.is_none_or(|cx| cx.revoked() == Some(reason)));
    let error = world.finish(call).unwrap_err();
    assert!(error.kind() == refusal || error.reason() == Some(reason), "{error}");
}

#[test]
fn g05_g11_a_request_that_races_shutdown_is_refused_or_revoked_and_waited_for() {
    model(|world| {
        let started = || world.bodies.lock().unwrap().len();
        let mut started_when_over = None;
        race(world, "test.wait", (ErrorKind::Closed, Reason::Shutdown), || {
            started_when_over = world.kernel.shutdown().now_or_never().map(|_| started());
        });
        assert!(started_when_over.is_none_or(|then| then == started()));
    });
}

#[test]
fn g03_g07_a_request_that_races_its_handlers_removal_is_refused_or_revoked() {
    model(|world| {
        let registration = world.kernel.registration("test.wait").unwrap();
        // Loom cannot see into the registry's map, so the request must have its route already.
        world.root().0.route("test.wait");
        let expected = (ErrorKind::UnknownMethod, Reason::Removed);
        race(world, "test.wait", expected, || drop(registration.remove()));

        let next = world.finish(world.root().dispatch(request("test.wait")));
        assert_eq!(next.unwrap_err().kind(), ErrorKind::UnknownMethod);
    });
}

fn race_a_new_grant(world: &World, method: &'static str) {
    let root = world.root();
    let expected = (ErrorKind::Denied, Reason::GrantChanged);
    race(world, method, expected, || drop(root.set_grant(Grant::new())));

    let next = world.finish(root.dispatch(request(method)));
    assert_eq!(next.unwrap_err().kind(), ErrorKind::Denied);
}

#[test]
fn g03_g08_a_request_that_races_a_new_grant_is_denied_or_revoked() {
    model(|world| race_a_new_grant(world, "test.wait"));
}

#[test]
fn g03_g08_a_resource_that_races_a_new_grant_is_denied_or_revoked() {
    model(|world| race_a_new_grant(world, "test.resolve"));
}

#[test]
fn g08_a_lease_that_races_a_new_grant_does_not_stand() {
    model(|world| {
        let root = world.root();
        let _call = root.dispatch(request("test.wait"));
        let body = world.body();

        let change = spawn(move || drop(root.set_grant(Grant::new())));
        let lease = body.cx.lease(ScopeSpec::new());
        body.finish.send(()).unwrap();
        world.run_tasks();
        change.join().unwrap();

        let reason = lease.map_or_else(|error| error.reason(), |lease| lease.revoked());
        assert_eq!(reason, Some(Reason::GrantChanged));
    });
}

#[test]
fn g08_of_two_reservations_that_race_for_a_budget_exactly_one_gets_it() {
    model(|world| {
        let spec = || ScopeSpec::new().budget(Meter::TOKENS, 10);
        let parent = world.root().open(spec()).unwrap();
        let [(_first, first), (_second, second)] = [(); 2].map(|()| {
            (parent.open(spec()).unwrap().dispatch(request("test.wait")), world.body().cx)
        });

        let first = spawn(move || first.reserve(Meter::TOKENS, 6).is_ok());
        let second = second.reserve(Meter::TOKENS, 6).is_ok();

        assert_ne!(first.join().unwrap(), second);
        assert_eq!(parent.remaining(Meter::TOKENS), Some(4));
    });
}
