use std::time::Duration;

use serde_json::{Value, json};
use tenure_kernel::{Call, Limits, Reason, Request, ScopeSpec};

use crate::support::*;

/// Starts scattered sleepers under `exec.run`, has `end` revoke it, and finds none by the reply.
async fn nothing_survives(reason: Reason, end: impl AsyncFn(&Host, &Call)) {
    for sandbox in [true, false] {
        let host = Host::with(&["exec.run"], settings(|s| s.sandbox = sandbox));
        let sleepers = Sleepers::new();
        let (call, mut progress) = with_progress(&host.scope, sleepers.script(&sleepers.0), 4096);
        progress.recv().await.unwrap();
        assert!(sleepers.alive() >= 3);
        end(&host, &call).await;
        let error = call.await.unwrap_err();
        assert_eq!(sleepers.alive(), 0);
        assert_eq!((error.reason(), error.effect_started()), (Some(reason), Some(true)));
        assert!(error.unfinished().is_empty());
    }
}

#[tokio::test]
async fn nothing_survives_a_revocation_for_any_reason() {
    nothing_survives(Reason::Cancelled, async |_, call| call.cancel()).await;
    nothing_survives(Reason::Closed, async |host, _| host.scope.close().await.unwrap()).await;
    nothing_survives(Reason::Shutdown, async |host, _| host.kernel.shutdown().await.unwrap()).await;
    nothing_survives(Reason::GrantChanged, async |host, _| host.set_grant(&[]).await).await;
    let expire = async |_: &Host, _: &Call| {
        tokio::time::pause();
        tokio::time::advance(Limits::default().timeout + Duration::from_secs(1)).await;
        tokio::time::resume();
    };
    nothing_survives(Reason::Deadline, expire).await;
}

#[tokio::test]
async fn nothing_survives_settlement() {
    let (host, sleepers) = (Host::new(&["exec.run"]), Sleepers::new());
    let result = host.run(sleepers.script("exit 4")).await.unwrap();
    assert_eq!(sleepers.alive(), 0);
    assert_fields(&result, json!({"code": 4, "stdout": "ready\n"}));
}

#[tokio::test]
async fn a_time_out_gives_the_output_so_far_though_a_sleeper_holds_the_pipe() {
    let (host, sleepers) = (Host::new(&["exec.run"]), Sleepers::new());
    let mut params = sh(&format!("setsid {} & echo so far; wait", sleepers.0));
    params["timeout_ms"] = 100_000.into();
    let (call, mut progress) = with_progress(&host.scope, params, 4096);
    progress.recv().await.unwrap();
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(101)).await;
    tokio::time::resume();
    let expected = json!({"code": null, "signal": 15, "stdout": "so far\n", "stderr": "",
        "timed_out": true, "truncated": false, "blocked": []});
    assert_eq!(call.await.unwrap().into_value().unwrap(), expected);
    assert_eq!(sleepers.alive(), 0);
}

#[tokio::test]
async fn the_term_grace_is_cut_to_fit_the_kernels() {
    let mut limits = Limits::default();
    limits.grace = Duration::from_secs(3);
    let patient = settings(|s| s.grace = Duration::from_secs(300));
    let (host, sleepers) = (Host::with_limits(&["exec.run"], patient, limits), Sleepers::new());
    let script = sh(&format!("trap '' TERM; echo; {}", sleepers.0));
    let (call, mut progress) = with_progress(&host.scope, script, 4096);
    progress.recv().await.unwrap();
    call.cancel();
    assert!(call.await.unwrap_err().unfinished().is_empty());
    assert_eq!(sleepers.alive(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_revocation_at_any_moment_of_the_start_leaves_nothing() {
    let (host, sleepers) =
        (Host::with(&["exec.run"], settings(|s| s.max_running = 1)), Sleepers::new());
    let params = json!({"argv": Value::from_iter(sleepers.0.split(' '))});
    for step in 0..60 {
        let scope = host.scope.open(ScopeSpec::new()).unwrap();
        let method = ["exec.run", "exec.start"][step % 2];
        let call = scope.dispatch(Request::value(method, params.clone()));
        std::thread::sleep(Duration::from_micros(150 * step as u64));
        if step % 4 < 2 {
            call.cancel();
        } else {
            scope.revoke(Reason::Closed);
        }
        if let Err(error) = call.await {
            assert!(error.reason().is_some(), "{error}");
            assert_eq!(sleepers.alive(), 0, "{method} at step {step}");
        }
        scope.close().await.unwrap();
        assert_eq!(sleepers.alive(), 0);
    }
}
