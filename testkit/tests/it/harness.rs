use std::time::Duration;

use serde_json::json;
use tenure_kernel::{Context, ErrorKind, Handler, Reason};
use tenure_testkit::{Harness, REASONS, report_cases};

use crate::world::{World, pause};

fn counter() -> Handler {
    Handler::define("test.count").build(|cx: Context, up_to: u32| async move {
        for count in 0..up_to {
            cx.progress(json!(count)).await?;
            pause(1).await;
        }
        Ok(up_to)
    })
}

#[test]
fn a_step_polls_exactly_one_task() {
    let harness = Harness::new([]);
    let (cx, mut flight) = harness.context();
    flight.park();
    let world = World::default();
    harness.block_on(async {
        for word in ["a", "b"] {
            let world = world.clone();
            let chatter = async move {
                loop {
                    world.add(word);
                    tokio::task::yield_now().await;
                }
            };
            cx.spawn(chatter).map(|_: tenure_kernel::Task<()>| ()).unwrap();
        }
    });
    for steps in 1..=20 {
        assert!(flight.step());
        assert_eq!(world.words().len(), steps);
    }
}

#[test]
fn a_blocking_job_waits_for_a_step_of_its_own() {
    let world = World::default();
    let changed = world.clone();
    let harness = Harness::new([Handler::define("test.save").build(move |cx: Context, ()| {
        let world = changed.clone();
        async move { cx.blocking_effect(move || world.add("note")).await }
    })]);
    let mut flight = harness.start("test.save", json!(null));
    assert!(flight.step() && world.words().is_empty());
    assert!(flight.step() && world.words() == ["note"]);
    assert!(!flight.step());
}

#[test]
fn a_blocking_job_that_runs_until_it_is_revoked_neither_stops_the_steps_nor_lets_time_jump() {
    let harness =
        Harness::new([Handler::define("test.scan").build(|cx: Context, ()| async move {
            let watcher = cx.clone();
            let scan = move || {
                while watcher.revoked().is_none() {
                    std::thread::sleep(Duration::from_millis(10));
                }
            };
            cx.blocking(scan).await
        })]);
    let mut flight = harness.start("test.scan", json!(null));
    flight.park();
    flight.revoke(Reason::Cancelled);
    let error = flight.finish().unwrap_err();
    assert_eq!((error.reason(), error.unfinished()), (Some(Reason::Cancelled), &[][..]));
}

#[test]
fn parking_lets_no_time_pass_and_waiting_lets_just_enough() {
    let harness = Harness::new([counter()]);
    let mut flight = harness.start("test.count", json!(100));
    flight.park();
    assert_eq!(flight.progress(), [json!(0)]);
    harness.wait(Duration::from_millis(2500));
    assert_eq!(flight.progress().len(), 3);
    assert_eq!(flight.finish(), Ok(json!(100)));
    assert_eq!((flight.progress().len(), harness.live_tasks()), (100, 0));
}

#[test]
fn g03_every_reason_has_a_real_cause_that_kills_a_kept_context() {
    for &reason in REASONS {
        let harness = Harness::new([]);
        let (cx, mut flight) = harness.context();
        flight.revoke(reason);
        assert_eq!(flight.finish().unwrap_err().reason(), Some(reason));
        assert_eq!(harness.block_on(cx.effect(async {})).unwrap_err().reason(), Some(reason));
        let ends: Vec<_> =
            harness.audit().into_iter().map(|it| it.ending.unwrap().reason).collect();
        assert_eq!(ends, [Some(reason)]);
    }
    report_cases(REASONS.len());
}

#[test]
fn g11_reopening_mends_every_cause_but_a_shutdown() {
    for &reason in REASONS {
        let harness = Harness::new([counter()]);
        harness.start("test.count", json!(1)).revoke(reason);
        assert_eq!(harness.reopen().is_ok(), reason != Reason::Shutdown);
        let expected =
            if reason == Reason::Shutdown { Err(ErrorKind::Closed) } else { Ok(json!(1)) };
        assert_eq!(
            harness.call("test.count", json!(1)).map_err(|it| it.kind()),
            expected,
            "{reason}"
        );
    }
    report_cases(REASONS.len());
}

#[test]
#[should_panic(expected = "bad rule \"no such rule\"")]
fn a_bad_rule_is_named() {
    Harness::builder().allow("no such rule").build();
}

#[test]
#[should_panic(expected = "the future never finished")]
fn a_wait_that_cannot_end_fails_instead_of_hanging() {
    Harness::new([]).block_on(std::future::pending::<()>());
}

#[tokio::test]
#[should_panic(expected = "use it in a #[test]")]
async fn a_harness_inside_a_runtime_says_what_to_do() {
    Harness::new([]);
}
