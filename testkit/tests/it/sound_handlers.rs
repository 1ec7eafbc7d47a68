use std::future::pending;
use std::sync::{Arc, Mutex};

use serde_json::json;
use tenure_kernel::{Context, Error, ErrorKind, Handler, ScopeSpec};
use tenure_testkit::{Coverage, REASONS, Trial, check_handler, try_check_handler};

use crate::world::{LOCK, World, pause, trial};

#[track_caller]
fn passes(trial: impl FnMut() -> Trial) -> Coverage {
    let coverage = check_handler(trial);
    assert_eq!(coverage.reasons.len(), REASONS.len(), "{coverage:?}");
    coverage
}

async fn does_everything(cx: Context, world: World) -> Result<(), Error> {
    let (undo, blocking, task) = (world.clone(), world.clone(), world.clone());
    cx.defer("unlock", async move {
        pause(1).await;
        undo.remove(LOCK);
    })?;
    cx.effect(async {
        world.add(LOCK);
        pause(1).await;
        world.add("first");
    })
    .await?;
    cx.blocking_effect(move || blocking.add("second")).await?;
    cx.progress(json!(1)).await?;
    let inner = cx.clone();
    cx.spawn(async move { inner.effect(async { task.add("third") }).await })?.await??;
    cx.spawn(pending::<()>())?;
    cx.call("test.nap", json!(null)).await.map(drop)
}

fn nap() -> Handler {
    Handler::define("test.nap").build(|cx: Context, ()| async move { cx.work(pause(60)).await })
}

#[test]
fn g03_g05_g06_a_handler_that_uses_every_part_of_its_context_passes() {
    passes(|| trial(does_everything).beside([nap()]));
}

#[test]
fn the_check_covers_the_same_points_every_time() {
    let cover = || try_check_handler(|| trial(does_everything).beside([nap()])).unwrap();
    assert_eq!(cover(), cover());
}

#[test]
fn each_await_is_a_point_for_each_reason() {
    let reached = Arc::new(Mutex::new(Vec::new()));
    let coverage = passes(|| {
        let reached = reached.clone();
        reached.lock().unwrap().push(0);
        trial(move |_, _| {
            let reached = reached.clone();
            async move {
                for _ in 0..5 {
                    *reached.lock().unwrap().last_mut().unwrap() += 1;
                    pause(1).await;
                }
                Ok(())
            }
        })
    });
    // One more than the awaits: the first point is at the gate.
    assert_eq!(coverage.points, 6);
    assert_eq!((coverage.after_gate, coverage.after_effect), (5 * REASONS.len(), 0));
    let reached = reached.lock().unwrap();
    for awaits in 1..=5 {
        let runs = reached.iter().filter(|reached| **reached == awaits).count();
        assert!(runs >= REASONS.len(), "{runs} runs stopped at await {awaits}: {reached:?}");
    }
}

#[test]
fn a_handler_that_never_waits_is_revoked_at_the_gate() {
    let coverage = passes(|| trial(|_, _| async { Ok(()) }));
    assert_eq!((coverage.points, coverage.after_gate), (1, 0));
}

#[test]
fn runs_that_are_revoked_after_an_effect_are_counted_apart() {
    let late = |cx: Context, _| async move {
        pause(1).await;
        cx.work(pause(1)).await
    };
    let coverage = passes(|| trial(late));
    assert_eq!((coverage.after_gate, coverage.after_effect), (2 * REASONS.len(), REASONS.len()));
}

#[test]
fn an_expected_error_passes() {
    let missing = |_, _| async { Err(Error::failed("not_found", "no such note")) };
    passes(|| trial(missing).fails_with(ErrorKind::Failed));
    passes(|| trial(|_, _| pending()).fails_with(ErrorKind::Revoked));
}

#[test]
fn g05_a_lease_passes_when_it_ends_with_its_scope_or_its_failed_request() {
    let serve = |cx: Context, world: World| async move {
        let (lease, undo) = (cx.lease(ScopeSpec::new())?, world.clone());
        lease.defer("unlock", move || {
            undo.remove(LOCK);
            async { Ok(()) }
        })?;
        cx.effect(async { world.add(LOCK) }).await?;
        lease.spawn(pending::<()>())?;
        pause(1).await;
        Ok(())
    };
    passes(|| trial(serve).leases());
}

#[test]
fn a_lease_made_in_preparation_is_not_taken_for_an_escape() {
    let start = Handler::define("test.start").build(|cx: Context, ()| async move {
        let lease = cx.lease(ScopeSpec::new())?;
        lease.defer("linger", || async {
            pause(2).await;
            Ok(())
        })?;
        lease.spawn(pending::<()>()).map(drop)
    });
    passes(|| {
        let prepare =
            |harness: &tenure_testkit::Harness| harness.call("test.start", json!(null)).unwrap();
        Trial::after(nap(), prepare).beside([start.clone(), nap()])
    });
}

#[test]
fn a_handler_that_waits_on_a_real_process_passes_in_real_time() {
    let run = |cx: Context, _| async move {
        let child = cx.effect(async { tokio::process::Command::new("true").spawn() }).await??;
        let child = Arc::new(tokio::sync::Mutex::new(child));
        let orphan = child.clone();
        cx.defer("collect it", async move { drop(orphan.lock().await.wait().await) })?;
        assert!(child.lock().await.wait().await?.success());
        Ok(())
    };
    passes(|| trial(run).real_time());
}
