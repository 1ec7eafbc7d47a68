//! A request that never waits, and so gets no task, against its scope's close.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::{World, model, model_with, request, spawn};
use crate::{BoxError, ErrorKind, Reason, Record, ScopeSpec};

/// Races a request against a close. `records` counts those of an auditor.
fn race(world: &World, knows_route: bool, records: Option<&'static AtomicUsize>) {
    let scope = world.root().open(ScopeSpec::new()).unwrap();
    if knows_route {
        scope.0.route("test.instant");
    }
    let bodies = world.bodies.clone();
    let look = move || (bodies.lock().unwrap().len(), records.map(|it| it.load(Ordering::Relaxed)));

    let caller = scope.clone();
    let call = spawn(move || caller.dispatch(request("test.instant")));
    let (closing, look_then) = (scope.close(), look.clone());
    let closed = tokio::spawn(async move { closing.await.map(|()| look_then()) });
    world.run_tasks();
    let outcome = world.finish(call.join().unwrap());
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
