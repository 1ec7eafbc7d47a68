//! The policy engine, as a real process. Here it behaves; in `failing` it does not.

#![cfg(target_os = "linux")]

mod failing;
mod pinning;
mod stage;

use std::fs;
use std::sync::{Arc, Mutex};

use serde_json::json;
use tenure::policy::{Engine, Settings};
use tenure::{Action, BoxError, ErrorKind, Record, Ruling, ScopeSpec, Session};
use tokio::task::yield_now;

use stage::{MINUTE, PYTHON, Stage, assert_denied, is_alive, skipping_time};

#[tokio::test]
async fn g08_the_engine_can_only_narrow_the_grant() {
    let stage = Stage::with(|_| {}, |it| it.deny("test.use:allow 1").ask("test.use:allow 2"));
    stage.ask("allow").await.unwrap();
    assert_denied(
        stage.ask("deny not \u{1b}now").await,
        "the policy engine says no: not \u{fffd}now",
    );
    assert_denied(stage.ask("ask").await, "no approver");
    assert_denied(stage.ask("allow 1").await, "deny rule");
    assert_denied(stage.ask("allow 2").await, "needs approval");

    let agreeing = Stage::with(|_| {}, |it| it.approver(|_: Action| async { Ruling::Allow }));
    agreeing.ask("ask").await.unwrap();
    assert_denied(agreeing.ask("deny").await, "says no");
}

#[tokio::test]
async fn it_is_started_by_the_first_check_with_an_empty_environment() {
    let stage = Stage::with(|_| {}, |it| it.deny("test.use:secret"));
    assert_denied(stage.ask("secret").await, "deny rule");
    stage.session.close().await.unwrap();
    assert!(!stage.path("heard").exists());

    let stage = Stage::new();
    assert_denied(stage.ask("surroundings").await, "[] in /");
    let client = json!({"name": "tenure", "version": env!("CARGO_PKG_VERSION")});
    assert_eq!(stage.heard("initialize"), [json!({"protocolVersion": 1, "client": client})]);
    let relative = Engine::new(Settings::new("python3")).unwrap_err();
    assert!(relative.to_string().contains("absolute path"));
}

#[tokio::test]
async fn each_resource_is_checked_and_the_strictest_answer_holds() {
    let stage = Stage::with(|_| {}, |it| it.principal("ada"));
    let call = |orders| stage.session.call("test.use", orders);
    assert_denied(call(json!(["allow", "ask", "allow"])).await, "no approver");
    assert_denied(call(json!(["ask", "deny", "allow"])).await, "says no");
    stage.session.call("host.ping", json!({})).await.unwrap();

    let checks = stage.heard("policy/check");
    let resources: Vec<_> = checks.iter().map(|check| &check["resource"]).collect();
    assert_eq!(json!(resources), json!(["allow", "ask", "allow", "ask", "deny", null]));
    let fields = ["method", "principal", "permission"].map(|field| &checks[0][field]);
    assert_eq!(fields, ["test.use", "ada", "test.use"]);
}

#[tokio::test]
async fn it_hears_every_outcome_up_to_the_last() {
    let mut stage = Stage::with(|_| {}, |it| it.deny("test.use:secret"));
    stage.ask("secret").await.unwrap_err();
    stage.ask("allow").await.unwrap();
    let _held = stage.hold().await;
    stage.session.close().await.unwrap();

    let outcomes = stage.heard("policy/observe");
    let fields =
        |it: &serde_json::Value| json!([it["resource"], it["outcome"], it["effect_started"]]);
    let expected =
        json!([["secret", "denied", false], ["allow", "ok", true], ["hold", "revoked", false]]);
    assert_eq!(json!(outcomes.iter().map(fields).collect::<Vec<_>>()), expected);
    assert_eq!(outcomes[1]["request"], stage.heard("policy/check")[0]["request"]);
}

#[tokio::test]
async fn g10_the_audit_log_gets_each_record_and_any_auditor_can_hold_back_an_effect() {
    let folder = tempfile::tempdir().unwrap();
    let (log, seen) = (folder.path().join("log"), Arc::new(Mutex::new(0)));
    let counter = seen.clone();
    let failing = |record: &Record<'_>| -> Result<(), BoxError> {
        record.ending.map(drop).ok_or_else(|| "full".into())
    };
    let counting = move |_: &Record<'_>| {
        *counter.lock().unwrap() += 1;
        Ok(())
    };
    let stage = Stage::with(|_| {}, |it| it.auditor(failing).audit_log(&log).auditor(counting));
    assert_eq!(stage.ask("allow").await.unwrap_err().effect_started(), Some(false));
    assert_eq!((fs::read_to_string(&log).unwrap().lines().count(), *seen.lock().unwrap()), (2, 2));
}

#[tokio::test]
async fn g14_checks_in_flight_and_the_queue_are_bounded() {
    let mut stage = Stage::with(|it| (it.max_in_flight, it.max_queued) = (2, 64), |it| it);
    let held = [stage.hold().await, stage.hold().await];
    let mut queued: Vec<_> = (0..64).map(|_| stage.start("allow")).collect();
    while stage.engine.status().queued < 64 {
        yield_now().await;
    }
    let refusal = stage.ask("allow").await.unwrap_err();
    assert!(refusal.kind() == ErrorKind::Busy && refusal.message().contains("full queue of 64"));
    assert_eq!(stage.heard("policy/check").len(), 2);

    // A cancelled request gives its place back.
    let cancelled = queued.pop().unwrap();
    cancelled.abort();
    assert!(cancelled.await.unwrap_err().is_cancelled());
    assert_eq!(stage.engine.status().queued, 63);

    let process = stage.engine.status().process.unwrap();
    stage.session.close().await.unwrap();
    assert!(!is_alive(process));
    for call in queued.into_iter().chain(held) {
        assert_eq!(call.await.unwrap().unwrap_err().kind(), ErrorKind::Revoked);
    }
}

#[tokio::test]
async fn a_thousand_parallel_requests_wait_for_a_healthy_engine() {
    let stage = Stage::new();
    for call in Vec::from_iter((0..1000).map(|_| stage.start("allow"))) {
        call.await.unwrap().unwrap();
    }
    assert_eq!(stage.heard("initialize").len(), 1);
}

#[tokio::test]
async fn the_wait_behind_other_checks_is_not_held_against_the_engine() {
    let mut stage = Stage::with(|_| {}, |it| it.timeout(60 * MINUTE));
    let held = [stage.hold().await, stage.hold().await, stage.hold().await];
    // The first check of a process has the id 1.
    for (id, call) in (1..).zip(held) {
        skipping_time(tokio::time::sleep(MINUTE / 2)).await;
        let allow =
            |id: &str| format!("{{\"id\": {id}, \"result\": {{\"verdict\": \"allow\"}}}}\n");
        stage.ask(&format!("say {}{}", allow(&id.to_string()), allow("ID"))).await.unwrap();
        call.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn g05_g11_a_restart_ends_the_engine_and_the_next_check_starts_another() {
    let mut stage = Stage::with(|it| it.restart.max_restarts = 0, |it| it);
    let (process, _held) = (stage.working_process().await, stage.hold().await);
    stage.session.kernel().restart().await.unwrap();
    assert!(!is_alive(process));
    assert_eq!(stage.heard("policy/observe").last().unwrap()["outcome"], "revoked");
    assert_ne!(stage.working_process().await, process);
}

#[tokio::test]
async fn g05_an_engine_that_gates_one_scope_ends_with_its_last_handle() {
    let Stage { session: other, engine, mut events, folder: _folder } = Stage::new();
    drop(other);
    let session = Session::builder().build().unwrap();
    let tenant = session.scope().unwrap().open(ScopeSpec::new().gate(engine.clone())).unwrap();
    tenant.call("host.ping", json!({})).await.unwrap();
    let process = engine.status().process.unwrap();
    tenant.close().await.unwrap();
    drop((tenant, engine));
    events.recv().await.unwrap_err();
    assert!(!is_alive(process));
}

#[tokio::test]
async fn answers_may_come_in_any_order_and_a_burst_passes_through_the_queue() {
    let mut stage = Stage::new();
    let held = [stage.hold().await, stage.hold().await];
    assert_denied(stage.ask("deny").await, "says no");
    stage.ask("release").await.unwrap();
    let burst: Vec<_> = (0..128).map(|_| stage.start("allow")).collect();
    for call in burst.into_iter().chain(held) {
        call.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn g14_a_check_that_would_not_fit_a_frame_is_denied_and_costs_no_restart() {
    let stage = Stage::with(|it| it.max_frame_bytes = 1024, |it| it);
    let process = stage.working_process().await;
    assert_denied(stage.ask(&format!("allow {}", "x".repeat(1024))).await, "over 1024 bytes");
    assert_eq!(stage.working_process().await, process);
}

#[tokio::test]
async fn g05_the_engine_ends_with_the_session_even_if_it_ignores_its_input_and_term() {
    let stage = Stage::new();
    let process = stage.working_process().await;
    stage.ask("freeze").await.unwrap();
    stage.session.close().await.unwrap();
    assert!(!is_alive(process));

    let mut stage = Stage::new();
    stage.working_process().await;
    drop(stage.session);
    assert_eq!(stage.engine.status().process, None);
    // The channel closes when the task that owns the process has seen it go.
    drop(stage.engine);
    stage.events.recv().await.unwrap_err();
}

#[tokio::test]
async fn the_example_engine_works_and_a_guest_cannot_rewrite_it() {
    let root = tempfile::tempdir().unwrap();
    let script = root.path().join("engine.py");
    fs::write(&script, include_str!("../../examples/policy_engine.py")).unwrap();
    let mut settings = Settings::new(&*PYTHON);
    settings.args.push(script.into());
    (settings.timeout, settings.start_timeout) = (MINUTE, MINUTE);
    let engine = Engine::new(settings).unwrap();
    let mut events = engine.subscribe();
    let builder = Session::builder().handlers(tenure_fs::handlers()).root(root.path());
    let session = builder.allow("fs.*").policy(engine).build().unwrap();

    let write = |path| session.call("fs.write", json!({"path": path, "text": ""}));
    write("notes.txt").await.unwrap();
    assert_denied(write("a/../tls.pem").await, "that file holds secrets");
    assert_eq!(events.recv().await.unwrap(), json!({"denied": "fs.write"}));
    assert_eq!(write("engine.py").await.unwrap_err().kind(), ErrorKind::Denied);
    session.close().await.unwrap();
}
