use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};
use tenure::{Context, ErrorKind, Handler, Permission, Probe, Resolved};

use crate::support::{Peer, builder, cancel, request, settle};

fn records(path: &Path) -> Vec<Value> {
    fs::read_to_string(path).unwrap().lines().filter_map(|line| line.parse().ok()).collect()
}

#[tokio::test(start_paused = true)]
async fn g06_a_request_cancelled_after_its_effect_says_so_in_the_reply_and_the_log() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("audit.jsonl");
    let session = builder().0.audit_log(&log).build().unwrap();
    let mut peer = Peer::connect(&session);
    peer.send(request(1, "test.effect", json!({"park": true, "private": "diary"}))).await;
    settle().await;
    assert_eq!(records(&log).len(), 1);
    assert_eq!(peer.ask(cancel(1)).await["error"]["data"]["effect_started"], true);

    let mut records = records(&log);
    for record in &mut records {
        let record = record.as_object_mut().unwrap();
        assert!(record.remove("time").unwrap().as_str().unwrap().ends_with('Z'));
        assert_eq!(record.remove("host").unwrap(), std::process::id());
    }
    let effect = json!({
        "v": 1, "event": "effect", "request": "2.1", "principal": "guest", "method": "test.effect",
        "resource": null, "decision": "allow", "rule": "test.*",
    });
    let end = json!({
        "v": 1, "event": "end", "request": "2.1", "principal": "guest", "method": "test.effect",
        "resource": null, "decision": "allow", "rule": "test.*",
        "outcome": "revoked", "reason": "cancelled", "effect_started": true, "duration_ms": 1000.0,
    });
    assert_eq!(records, [effect, end]);
    assert_eq!(log.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn g14_a_denied_command_is_recorded_masked_after_a_torn_line() {
    const RUN: Permission = Permission::new("shell.run").matched_exactly();
    let run = Handler::define("shell.run")
        .covered_by(RUN)
        .resolve(|_: Probe, line: String| async move { Ok(Resolved::new(()).using(RUN.on(line))) })
        .build(|_: Context, ()| async { Ok(()) });
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("audit.jsonl");
    fs::write(&log, r#"{"v":1,"eve"#).unwrap();
    let session = builder().0.handler(run).audit_log(&log).build().unwrap();
    session.call("shell.run", json!("push --token hunter2\n\u{1b}[2J")).await.unwrap_err();

    let [record] = &records(&log)[..] else { panic!("{:?}", fs::read_to_string(&log)) };
    assert_eq!(record["resource"], "push --token ***\n\u{1b}[2J");
    assert_eq!((&record["decision"], &record["outcome"]), (&json!("deny"), &json!("denied")));
}

#[tokio::test]
async fn g10_without_its_record_no_effect_starts() {
    let session = builder().0.audit_log("/dev/full").build().unwrap();
    let error = session.call("test.effect", json!({})).await.unwrap_err();
    assert_eq!((error.kind(), error.effect_started()), (ErrorKind::Internal, Some(false)));
    assert!(error.message().contains("No space left"), "{error}");
}

#[tokio::test]
async fn g10_without_its_last_record_an_outcome_stands_and_admission_closes() {
    let session = builder().0.audit_log("/dev/full").build().unwrap();
    assert_eq!(session.call("host.ping", json!({"a": 1})).await.unwrap(), json!({"a": 1}));
    assert_eq!(session.call("host.ping", json!({})).await.unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn the_log_is_beyond_the_reach_of_file_rules() {
    let folder = tempfile::tempdir().unwrap();
    let session = (builder().0.handlers(tenure_fs::handlers()).allow("fs.*"))
        .root(folder.path())
        .audit_log(folder.path().join("audit.jsonl"))
        .build()
        .unwrap();
    let error = session.call("fs.read", json!({"path": "audit.jsonl"})).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Denied);
}

#[tokio::test]
async fn an_attempt_to_leave_the_root_is_recorded_with_its_path() {
    let (root, folder) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let log = folder.path().join("audit.jsonl");
    let builder = builder().0.handlers(tenure_fs::handlers()).allow("fs.*");
    let session = builder.root(root.path()).audit_log(&log).build().unwrap();
    session.call("fs.read", json!({"path": "../x"})).await.unwrap_err();
    session.call("login --token abc", json!({})).await.unwrap_err();
    let [escape, unknown] = &records(&log)[..] else { panic!() };
    assert_eq!((&escape["resource"], &escape["decision"]), (&json!("../x"), &json!("deny")));
    assert_eq!(unknown["method"], "login --token ***");
}

#[tokio::test]
async fn the_reader_gives_back_how_a_request_ended() {
    let fail = Handler::define("app.fail").needs_no_rule().build(async |cx: Context, (): ()| {
        cx.audit_exit_code(3);
        Err::<(), _>(tenure::Error::failed("broken", "it broke"))
    });
    let log = tempfile::NamedTempFile::new().unwrap();
    let session = builder().0.handler(fail).audit_log(log.path()).build().unwrap();
    session.call("app.fail", Value::Null).await.unwrap_err();
    let entry = tenure::audit::Reader::new(log.as_file()).next().unwrap().unwrap();
    assert_eq!(
        (&*entry.outcome, entry.code.as_deref(), entry.exit_code),
        ("failed", Some("broken"), Some(3))
    );
}

#[tokio::test]
async fn g10_a_log_that_was_removed_and_cannot_be_made_again_closes_the_session_for_that_long() {
    let folder = tempfile::tempdir().unwrap();
    let (log, elsewhere) = (folder.path().join("audit.jsonl"), folder.path().join("elsewhere"));
    let session = builder().0.audit_log(&log).build().unwrap();
    fs::remove_file(&log).unwrap();
    // The name is what is protected, so a link in its place is not followed.
    std::os::unix::fs::symlink(&elsewhere, &log).unwrap();
    let until_closed = async {
        while session.call("host.ping", json!({})).await.is_ok() {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), until_closed).await.unwrap();
    fs::remove_file(&log).unwrap();
    session.call("host.ping", json!({})).await.unwrap();
    assert_eq!(records(&log)[0]["method"], "audit.gap");
    assert!(!elsewhere.exists());
}
