//! Engines that hang, crash, lie and flood.

use std::collections::HashSet;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tenure::ErrorKind;
use tenure::{RestartPolicy, Standing};
use tenure_testkit::report_cases;
use tokio::sync::mpsc;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep};

use super::stage::{MINUTE, Stage, assert_denied, is_alive, skipping_time};

const ALLOW: &str = r#"{"id": ID, "result": {"verdict": "allow"}}"#;

#[tokio::test]
async fn g10_each_violation_denies_all_in_flight_with_its_cause_and_restarts_the_engine() {
    let mut stage = Stage::new();
    let twice = r#"{"id": ID, "result": {"verdict": "deny"}, "result": {"verdict": "allow"}}"#;
    for (order, cause) in [
        (format!("say \n{ALLOW}\n"), "a blank line"),
        ("say allow\n".into(), "not a JSON object"),
        (format!("say [{ALLOW}]\n"), "not a JSON object"),
        (r#"say [ID, null, null, {"verdict": "allow"}, null]"#.to_owned() + "\n", "not a JSON"),
        (format!("say {ALLOW}{ALLOW}\n"), "not a JSON object"),
        (format!("say {twice}\n"), "not a JSON object"),
        ("say {\"method\": \"\u{ff}\"}\n".into(), "not a JSON object"),
        ("flood xxxxxxxx".into(), "a line of over 1048576 bytes"),
        ("exit".into(), "the policy engine exited"),
        (format!("exit {ALLOW}"), "the policy engine exited"),
    ] {
        let (process, held) = (stage.working_process().await, stage.hold().await);
        let outcome = stage.ask(&order).await;
        // On a busy machine the end of its output can come long before its status.
        let left = outcome.as_ref().is_err_and(|it| it.message().ends_with("closed its output"));
        let cause = if left && order.starts_with("exit") { "closed its output" } else { cause };
        assert_denied(outcome, cause);
        assert_denied(held.await.unwrap(), cause);
        assert_ne!(stage.working_process().await, process, "{order}");
        assert!(!is_alive(process), "{order}");
    }
}

#[tokio::test]
async fn g10_malformed_results_deny_and_three_within_a_minute_restart_the_engine() {
    let stage = Stage::new();
    let answer = async |body: &str| {
        assert_denied(stage.ask(&format!("say {{\"id\": ID{body}}}\n")).await, "malformed");
    };
    let process = stage.working_process().await;
    answer(r#", "result": {"verdict": "ALLOW"}"#).await;
    answer(r#", "result": ["allow", null]"#).await;
    skipping_time(sleep(MINUTE)).await;
    answer(r#", "result": {"verdict": "allow"}, "error": {"message": "x"}"#).await;
    answer(r#", "result": {"verdict": "deny", "verdict": "allow"}"#).await;
    // An error is a proper answer.
    let error = "say {\"id\": ID, \"error\": {\"code\": 1, \"message\": \"no rules\"}}\n";
    assert_denied(stage.ask(error).await, "failed to check it: no rules");
    assert_eq!(stage.working_process().await, process);
    answer("").await;
    assert_ne!(stage.working_process().await, process);
}

#[tokio::test]
async fn g07_late_and_unknown_ids_and_unknown_notifications_are_ignored() {
    let mut stage = Stage::new();
    let process = stage.working_process().await;
    let allow = |id: &str| ALLOW.replace("ID", id);
    let mut lines = ["0", "1", "3", "999", "-2", "\"ID\"", "ID.5", "null"].map(allow).to_vec();
    lines.push(r#"{"method": "engine/mood", "params": 1}"#.into());
    lines.push(r#"{"id": ID, "method": "a/request", "result": {"verdict": "allow"}}"#.into());
    lines.extend([ALLOW.replace("allow", "deny"), ALLOW.into()]);
    assert_denied(stage.ask(&format!("say {}\r\n", lines.join("\n"))).await, "says no");

    let cancelled = stage.hold().await;
    cancelled.abort();
    assert!(cancelled.await.unwrap_err().is_cancelled());
    stage.ask("release").await.unwrap();
    assert_eq!(stage.working_process().await, process);
}

#[tokio::test]
async fn g10_a_check_times_out_and_those_that_waited_go_to_the_next_process() {
    let mut stage = Stage::with(|it| it.max_in_flight = 1, |it| it);
    let process = stage.working_process().await;
    let held = stage.hold().await;
    let queued = [stage.start("allow"), stage.start("allow")];
    while stage.engine.status().queued < 2 {
        yield_now().await;
    }
    assert_denied(skipping_time(held).await.unwrap(), "no answer within 1m");
    for call in queued {
        call.await.unwrap().unwrap();
    }
    assert_ne!(stage.working_process().await, process);
}

#[tokio::test]
async fn g10_g14_a_queue_waits_for_no_third_process_of_an_engine_that_hangs() {
    let mut stage = Stage::with(|it| it.max_in_flight = 1, |it| it);
    let first = stage.hold().await;
    let queued = [(); 8].map(|()| stage.start("hold"));
    while stage.engine.status().queued < queued.len() {
        yield_now().await;
    }
    skipping_time(first).await.unwrap().unwrap_err();
    assert_eq!(stage.events.recv().await.unwrap(), "held");
    for call in queued {
        assert_denied(skipping_time(call).await.unwrap(), "no answer within 1m");
    }
    assert_eq!(stage.heard("initialize").len(), 2);
}

#[tokio::test]
async fn g10_a_flood_of_notifications_holds_up_neither_the_deadline_nor_the_close() {
    let stage = Stage::with(|it| it.timeout = Duration::from_secs(3), |it| it);
    while stage.ask("allow").await.is_err() {}
    assert_denied(stage.ask("flood {\"method\": \"audit/event\"}\n").await, "no answer within 3s");
    stage.session.close().await.unwrap();
}

#[tokio::test]
async fn observing_fails_no_request_while_the_engine_does_not_read() {
    let stage = Stage::with(|_| {}, |it| it.deny("host.ping"));
    stage.ask("freeze").await.unwrap();
    // Far more outcomes than its pipe and our buffer hold. A lost audit record would close admission.
    for _ in 0..3000 {
        assert_denied(stage.session.call("host.ping", serde_json::json!({})).await, "deny rule");
        yield_now().await;
    }
    assert_eq!(stage.engine.status().last_failure, None);
    stage.session.close().await.unwrap();
}

#[tokio::test]
async fn g10_the_handshake_must_name_the_exact_version_in_time() {
    let mut stage = Stage::with(|it| it.timeout = 2 * MINUTE, |it| it);
    for (greeting, cause) in [
        (r#""result": {"protocolVersion": 2}"#, "version 2, not 1"),
        (r#""result": {"protocolVersion": "1"}"#, "version \"1\", not 1"),
        (r#""result": {}"#, "version null, not 1"),
        (r#""error": {"message": "busy"}"#, "refused the handshake: busy"),
        ("exit", "the policy engine"),
    ] {
        fs::write(stage.path("greeting"), greeting).unwrap();
        assert_denied(stage.ask("allow").await, cause);
    }
    fs::write(stage.path("greeting"), "hang").unwrap();
    let call = stage.start("allow");
    assert_eq!(stage.events.recv().await.unwrap(), "hanging");
    assert_denied(skipping_time(call).await.unwrap(), "the handshake within 1m");
    assert_eq!(stage.heard("policy/check").len(), 0);

    fs::remove_file(stage.path("greeting")).unwrap();
    stage.working_process().await;
    assert!(stage.engine.status().stderr.contains("no rules file"));
}

#[tokio::test]
async fn g10_an_engine_that_cannot_be_started_denies() {
    let stage = Stage::with(|it| it.program = "/nowhere/policyd".into(), |it| it);
    assert_denied(stage.ask("allow").await, "did not start: \"/nowhere/policyd\" was not found");
}

#[tokio::test]
async fn restarts_back_off_and_too_many_make_it_unhealthy_for_a_cool_down() {
    let mut restart = RestartPolicy::default();
    restart.max_restarts = 2;
    let stage = Stage::with(|it| it.restart = restart, |it| it);
    let began = Instant::now();
    for _ in 0..3 {
        stage.ask("exit").await.unwrap_err();
    }
    assert!(began.elapsed() >= Duration::from_millis(250 + 500));
    assert_denied(stage.ask("allow").await, "is unhealthy for another");
    assert_eq!(stage.heard("initialize").len(), 3);
    skipping_time(sleep(MINUTE)).await;
    stage.working_process().await;
}

#[tokio::test]
async fn g10_a_fatal_error_makes_it_unhealthy_for_15_minutes_and_then_it_recovers() {
    let stage = Stage::new();
    let fatal = r#"say {"id": ID, "error": {"message": "lost", "data": {"fatal": true}}}"#;
    assert_denied(stage.ask(&format!("{fatal}\n")).await, "fatal error: lost");
    skipping_time(sleep(14 * MINUTE)).await;
    assert_denied(stage.ask("allow").await, "; it reported a fatal error: lost");
    assert!(matches!(stage.engine.status().standing, Standing::Unhealthy(_)));
    skipping_time(sleep(MINUTE)).await;
    stage.working_process().await;
}

#[tokio::test]
async fn g14_the_last_8_kib_of_its_stderr_are_kept_for_the_host_alone() {
    let stage = Stage::new();
    assert!(!stage.ask("shout").await.unwrap_err().message().contains("the end"));
    stage.working_process().await;
    let stderr = stage.engine.status().stderr;
    assert!(stderr.len() == 8192 && stderr.ends_with("xthe end\n"), "{stderr}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn g10_an_engine_killed_over_and_over_under_load_yields_no_allow_that_it_did_not_give() {
    const KILLS: usize = 20;
    let (stage, is_over) = (Arc::new(Stage::new()), Arc::new(AtomicBool::new(false)));
    let (report, mut outcomes) = mpsc::channel(1);
    for caller in 0..32 {
        let (stage, is_over, report) = (stage.clone(), is_over.clone(), report.clone());
        tokio::spawn(async move {
            for turn in (0..).take_while(|_| !is_over.load(Ordering::SeqCst)) {
                let order = format!("toss {caller}.{turn}");
                let outcome = stage.ask(&order).await;
                report.send((order, outcome)).await.unwrap();
            }
        });
    }
    drop(report);

    let (mut allowed, mut killed, mut cut_off, mut cases) = (Vec::new(), HashSet::new(), 0, 0);
    while let Some((order, outcome)) = outcomes.recv().await {
        cases += 1;
        match outcome {
            Ok(_) => allowed.push(order),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Denied, "{error}");
                cut_off += usize::from(!error.message().contains("says no"));
                continue;
            }
        }
        if allowed.len() % 37 == 0
            && let Some(process) = stage.engine.status().process
            && killed.insert(process)
        {
            kill_process(Pid::from_raw(process.cast_signed()).unwrap(), Signal::KILL).unwrap();
        }
        is_over.store(killed.len() >= KILLS && cut_off > 0, Ordering::SeqCst);
    }
    stage.session.close().await.unwrap();

    let given = fs::read_to_string(stage.path("given")).unwrap();
    let given: HashSet<_> = given.lines().collect();
    for order in &allowed {
        assert!(given.contains(&*format!("{order} allow")), "{order} was not allowed");
    }
    assert!(!killed.into_iter().any(is_alive));
    report_cases(cases);
}
