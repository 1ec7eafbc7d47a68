//! When a server starts, starts again, and ends.

use std::fs::OpenOptions;
use std::process::Command;
use std::time::Duration;

use futures_util::future::join_all;
use tenure_kernel::{Action, Kernel, Ruling};

use crate::support::*;

#[tokio::test]
async fn g10_nothing_starts_for_a_call_that_is_denied_or_a_scope_that_could_make_none() {
    let (puppet, host) = on_stdio(json!({}));
    let barred = host.root().open(ScopeSpec::new().grant(Grant::new())).unwrap();
    let gate = async |_: Action| Ruling::Deny("no".into());
    let gated = host.root().open(ScopeSpec::new().gate(gate)).unwrap();
    for scope in [&barred, &gated] {
        assert_eq!(scope.call("mcp.s.act", json!({})).await.unwrap_err().kind(), ErrorKind::Denied);
    }
    barred.discover().await.unwrap();
    assert_eq!(host.root().inspect().children.len(), 2, "the server has a scope");
    assert!(puppet.log().is_empty());

    assert_eq!(host.list().await, ["act"]);
    assert_eq!(host.root().inspect().children.len(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_start_serves_all_who_race_and_outlives_the_caller_who_caused_it() {
    let folder = tempfile::tempdir().unwrap();
    let fifo = folder.path().join("fifo");
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    let (puppet, host) = on_stdio(json!({"wait_for": fifo}));
    let (first, _) = host.start("act", json!({}));
    first.cancel();
    assert_eq!(first.await.unwrap_err().effect_started(), Some(false));

    // More than the server is sent at a time.
    let racers: Vec<_> = (0..300).map(|_| host.start("act", json!({})).0).collect();
    OpenOptions::new().write(true).open(fifo).unwrap();
    assert!(join_all(racers).await.iter().all(Result::is_ok));
    assert_eq!((puppet.noted("start").len(), puppet.received("tools/call").len()), (1, 300));
    assert_eq!(puppet.received("tools/list").len(), 1);
}

#[tokio::test]
async fn g05_g06_a_crash_fails_its_calls_with_the_cause_and_only_the_next_call_restarts() {
    let (puppet, host) = on_stdio(json!({}));
    let bystander = host.hold("act").await;
    let stderr = format!("{}\nout of \u{1b}[31mluck\n", "early ".repeat(10_000));
    let crashed = host.act(json!({"spawn": true, "stderr": stderr, "exit": 3})).await;
    for outcome in [crashed.map(drop), bystander.await.map(drop)] {
        let error = assert_failed(outcome, "server_failed", "early \\nout of \\u{1b}[31mluck");
        assert!(error.message().contains("exit status: 3") && error.message().len() < 2500);
        assert_eq!(error.effect_started(), Some(true));
    }
    assert_eq!((puppet.survivors(), puppet.noted("start").len()), (vec![], 1));

    assert_eq!(host.act(json!({})).await, Ok(text("act")));
    assert_eq!((puppet.noted("start").len(), puppet.received("tools/call").len()), (2, 3));
}

#[tokio::test]
async fn g10_a_server_that_keeps_failing_is_given_up_for_a_while() {
    let puppet = Puppet::new(json!({"die": "no database"}));
    let host = Host::with(puppet.program(), |it| {
        (it.restart.max_restarts, it.restart.cool_down) = (2, Duration::from_secs(3600));
    });
    for attempt in 1..=5 {
        let error = assert_failed(host.act(json!({})).await, "server_failed", "no database");
        assert_eq!(error.message().contains("keeps failing"), attempt > 3, "{error}");
        assert_eq!(error.effect_started(), Some(false));
    }
    assert_eq!((host.list().await.len(), puppet.noted("start").len()), (0, 3));
}

#[tokio::test]
async fn g14_a_program_that_is_missing_or_silent_is_reported() {
    let host = Host::new(Local::new("no-such-mcp-server"));
    assert_failed(host.act(json!({})).await, "server_failed", "was not found");
    let silent = Local::new("sleep").args(["300"]);
    let host = Host::with(silent, |it| it.start_timeout = Duration::from_millis(50));
    assert_failed(host.act(json!({})).await, "server_failed", "start timeout of 50ms");
    host.close().await;
}

#[tokio::test]
async fn g05_g12_shutdown_sends_notices_then_ends_the_input_then_term_then_kill() {
    let (puppet, host) = on_stdio(json!({"stubborn": true}));
    host.act(json!({"spawn": true})).await.unwrap();
    let call = host.hold("act").await;
    assert_eq!(puppet.survivors().len(), 2);
    host.close().await;
    assert_eq!(call.await.unwrap_err().reason(), Some(Reason::Shutdown));
    assert!(puppet.survivors().is_empty());
    let log = puppet.log();
    assert_eq!(log[log.len() - 3]["method"], "notifications/cancelled");
    assert_eq!(log[log.len() - 2..], ["end of input", "term"]);
}

#[tokio::test]
async fn g05_g12_a_server_that_reads_nothing_is_ended_within_the_default_grace() {
    let puppet = Puppet::new(json!({"stubborn": true}));
    let mut settings = Settings::new(puppet.program());
    settings.start_timeout = PATIENCE;
    let server = Server::new("s", settings).unwrap();
    let root = ScopeSpec::new().grant(Grant::new().allow("mcp.*").unwrap());
    let kernel = Kernel::builder().provider(server.clone()).root(root).build().unwrap();
    let host = Host { kernel, server };
    let (_deafening, mut progress) = host.start("act", json!({"steps": 1, "deaf": true}));
    progress.recv().await.unwrap();
    let (_stuck, _) = host.start("act", json!({"ballast": "x".repeat(1 << 20)}));
    host.close().await;
    assert!(puppet.survivors().is_empty());
}

#[tokio::test]
async fn g05_g11_a_restart_ends_the_server_and_the_next_call_starts_another() {
    let puppet = Puppet::new(json!({}));
    let host = Host::with(puppet.program(), |it| it.restart.max_restarts = 0);
    host.act(json!({"spawn": true})).await.unwrap();
    host.kernel.restart().await.unwrap();
    assert!(puppet.survivors().is_empty());
    assert_eq!(puppet.log().last().unwrap(), "end of input");

    assert_eq!(host.act(json!({})).await, Ok(text("act")));
    assert_eq!(puppet.survivors().len(), 1);
    host.close().await;
    assert!(puppet.survivors().is_empty());
}

#[tokio::test]
async fn g05_the_server_belongs_to_the_session_and_not_to_the_scope_that_first_called() {
    let (puppet, host) = on_stdio(json!({}));
    let job = host.root().open(ScopeSpec::new()).unwrap();
    job.call("mcp.s.act", json!({})).await.unwrap();
    job.close().await.unwrap();
    host.act(json!({})).await.unwrap();
    assert_eq!(puppet.noted("start").len(), 1);

    // An operator can end it, and the next call does not mind.
    let branch = host.root().inspect().children.remove(0);
    assert_eq!(branch.labels, [format!("process {}", puppet.noted("start")[0])]);
    drop(branch.revoke(Reason::Closed));
    host.act(json!({})).await.unwrap();
    assert_eq!(puppet.survivors(), puppet.noted("start")[1..]);
}

#[tokio::test]
async fn g05_g11_a_shutdown_during_the_start_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let fifo = folder.path().join("fifo");
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    let program = Local::new("sh").args(["-c", "echo $$ >fifo; exec sleep 300"]);
    let host = Host::new(program.current_dir(folder.path()));
    let (call, _) = host.start("act", json!({}));
    let id = tokio::task::spawn_blocking(|| std::fs::read_to_string(fifo)).await.unwrap().unwrap();
    host.close().await;
    assert_eq!(call.await.unwrap_err().reason(), Some(Reason::Shutdown));
    assert!(!std::path::Path::new("/proc").join(id.trim()).exists());
}
