//! A request that never waits, and so takes the kernel's short cuts, against its scope's close.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::{World, model, model_with, request, spawn};
use crate::{BoxError, ErrorKind, Grant, Reason, Record, Scope, ScopeSpec};

/// Races a request against a close. `records` counts those of an auditor.
fn race(world: &World, knows_route: bool, records: Option<&'static AtomicUsize>) {
    let scope = world.root().open(ScopeSpec::new()).unwrap();
    if knows_route {
        scope.0.learn_route("test.instant");
    }
    let bodies = world.bodies.clone();
    let look = move || (bodies.lock().unwrap().len(), records.map(|it| it.load(Ordering::Relaxed)));

    let caller = scope.clone();
    let call = spawn(move || caller.dispatch(request("test.instant")));
    let (closing, look_then) = (scope.close(), look.clone());
    let closed = tokio::spawn(async move { closing.await.map(|()| look_then()) });
    world.run_tasks();
    let outcome = world.outcome(call.join().unwrap());
    let when_closed = world.finish(closed).unwrap().unwrap();

    let cx = world.bodies.lock().unwrap().last().map(|body| body.cx.clone());
    match (&outcome, cx.map(|cx| cx.revoked())) {
        (Ok(_), reason) => assert_eq!(reason, Some(Some(Reason::Settled))),
        (Err(error), reason) => {
            assert_eq!(error.reason(), Some(Reason::Closed), "{error}");
            assert!(reason.is_none_or(|reason| reason == Some(Reason::Closed)));
        }
    }
    assert_eq!(look().1, records.map(|_| 1), "a request has one record");
    if outcome.is_err_and(|error| error.kind() == ErrorKind::Closed) {
        assert_eq!(look().0, 0, "a refused request ran");
    } else {
        assert_eq!(when_closed, look(), "the close did not wait for the request");
    }
}

#[test]
fn g04_g05_g06_an_instant_request_that_races_a_close_has_one_outcome_and_is_waited_for() {
    model(|world| race(world, true, None));
}

#[test]
fn g05_g06_an_instant_request_that_races_a_close_is_audited_once_before_the_close_ends() {
    static RECORDS: AtomicUsize = AtomicUsize::new(0);
    fn count(_: &Record<'_>) -> Result<(), BoxError> {
        RECORDS.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
    model_with(
        |builder| builder.auditor(count),
        |world| {
            RECORDS.store(0, Ordering::Relaxed);
            race(world, true, Some(&RECORDS));
        },
    );
}

/// Every model ends by seeing that the kernel is freed.
#[test]
fn g05_a_route_that_is_learnt_during_a_close_does_not_keep_its_scope_alive() {
    model(|world| race(world, false, None));
}

/// A scope that has kept the node of a request for the next.
fn scope_with_a_spare(world: &World) -> Scope {
    let scope = world.root().open(ScopeSpec::new().max_in_flight(2)).unwrap();
    for _ in 0..2 {
        world.outcome(scope.dispatch(request("test.traceless"))).unwrap();
    }
    scope
}

#[test]
fn g05_g06_a_request_in_a_reused_node_that_races_a_close_has_one_outcome_and_holds_nothing_up() {
    model(|world| {
        let scope = scope_with_a_spare(world);
        let caller = scope.clone();
        let call = spawn(move || caller.dispatch(request("test.traceless")));
        let closed = tokio::spawn(scope.close());
        world.run_tasks();

        let outcome = world.outcome(call.join().unwrap());
        assert_eq!(
            outcome.err().and_then(|error| error.reason()).unwrap_or(Reason::Closed),
            Reason::Closed
        );
        assert_eq!(world.finish(closed).unwrap(), Ok(()));
    });
}

#[test]
fn g07_two_requests_that_race_for_a_spare_node_each_get_an_id_and_free_their_place() {
    model(|world| {
        let scope = scope_with_a_spare(world);
        let caller = scope.clone();
        let other = spawn(move || caller.dispatch(request("test.traceless")));
        let calls = [scope.dispatch(request("test.traceless")), other.join().unwrap()];

        let [first, second] = calls.map(|call| world.outcome(call).unwrap().take_text());
        assert_ne!(first, second);
        assert!(scope.inspect().children.is_empty());
    });
}

#[test]
fn g07_a_revocation_that_races_the_handing_on_of_a_node_never_reaches_the_next_request() {
    model(|world| {
        let scope = scope_with_a_spare(world);
        let caller = scope.clone();
        let call = spawn(move || caller.dispatch(request("test.traceless")));
        let found = scope.inspect().children;
        let revoke = || found.iter().for_each(|branch| drop(branch.revoke(Reason::Budget)));
        revoke();
        let first = world.outcome(call.join().unwrap());
        assert!(first.err().is_none_or(|error| error.reason() == Some(Reason::Budget)));

        revoke();
        world.outcome(scope.dispatch(request("test.traceless"))).unwrap();
        assert!(scope.inspect().children.is_empty());
    });
}

#[test]
fn g08_a_spare_node_that_is_handed_on_as_the_grant_narrows_takes_no_later_request() {
    model(|world| {
        let scope = scope_with_a_spare(world);
        let caller = scope.clone();
        let call = spawn(move || caller.dispatch(request("test.traceless")));
        let closing = scope.set_grant(Grant::new());
        drop(world.outcome(call.join().unwrap()));
        assert_eq!(world.finish(closing), Ok(()));

        let refusal = world.outcome(scope.dispatch(request("test.traceless"))).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Denied);
    });
}
