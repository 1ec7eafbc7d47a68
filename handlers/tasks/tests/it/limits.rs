use serde_json::{Value, json};
use tenure_kernel::Scope;
use tenure_tasks::{Assignment, Ended};
use tokio::task::JoinSet;

use crate::support::*;

#[tokio::test]
async fn g14_starts_at_once_keep_to_the_limit_and_none_trips_over_another() {
    let host = Host::limited("", |it| it.max_tasks = 5);
    let mut starts = JoinSet::new();
    for scope in vec![host.scope.clone(); 16] {
        starts.spawn(async move { scope.call("task.start", json!({"task": "[]"})).await });
    }
    let refusals = Vec::from_iter(starts.join_all().await.into_iter().filter_map(Result::err));
    assert_eq!(Vec::from_iter(refusals.iter().map(|it| it.kind().as_str())), ["busy"; 11]);
    assert_eq!(sh(&host.repo, "git worktree list | wc -l"), "6\n");
}

#[tokio::test]
async fn g14_a_change_past_a_limit_is_refused_whole() {
    let host = Host::new("");
    for (script, limit) in [
        ("seq 10001 | xargs touch", "10,000 files"),
        ("seq 9 | xargs truncate -s 16M", "128 MiB"),
        ("truncate -s 16777217 big", "16 MiB"),
    ] {
        let task = host.worked(&format!("echo b >a.txt; {script}")).await;
        let error = host.call("task.apply", &task).await.unwrap_err();
        assert!(error.message().contains(limit), "{error}");
        assert_eq!(sh(&host.repo, "git status --porcelain"), "");
    }
}

#[tokio::test]
async fn a_long_patch_is_cut_at_a_line_and_still_applied_whole() {
    let host = Host::new("");
    let task = host.worked("yes $(seq 200) | head -n 7000 >long").await;
    let diff = host.call("task.diff", &task).await.unwrap();
    let patch = diff["patch"].as_str().unwrap();
    assert!(diff["truncated"] == true && patch.len() <= 4 << 20 && patch.ends_with(" 200\n"));
    let params = json!({"id": task["id"], "digest": diff["digest"]});
    host.scope.call("task.apply", params).await.unwrap();
    assert_eq!(sh(&host.repo, "wc -l <long"), "7000\n");
}

#[tokio::test]
async fn a_long_report_keeps_both_ends_and_counts_all_that_is_left_out() {
    let worker = async |_: Scope, Assignment { prompt, transcript, .. }| {
        let output = format!("first{}answer", "é".repeat(1_500_000));
        transcript.push_output(output.as_bytes());
        Ok(if prompt == "\"own\"" { Ended::success(output) } else { transcript.ended(0) })
    };
    let host = Host::with("", |it| it.runtime(worker));
    for source in ["own", "transcript"] {
        let report = host.run(json!(source), Value::Null).await["report"].take();
        let (start, rest) = report["text"].as_str().unwrap().split_once("\n[… ").unwrap();
        let (left_out, end) = rest.split_once(" bytes left out …]\n").unwrap();
        assert!(
            start.starts_with("first") && end.ends_with("answer") && report["truncated"] == true
        );
        assert!(start.len() + end.len() < 65 << 10);
        assert_eq!(start.len() + left_out.parse::<usize>().unwrap() + end.len(), 3_000_011);
    }
}

// Elsewhere the file system refuses such names.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_name_that_is_not_utf8_is_in_the_way_only_if_it_changed() {
    let host = Host::new(r"echo x >$(printf 'caf\351')");
    let task = host.worked("echo y | tee caf*").await;
    let diff = host.call("task.diff", &task).await.unwrap();
    assert_eq!(column(&diff["left_out"], "path"), ["caf\u{fffd}"]);
    assert_eq!(host.refusal("task.apply", &task).await, "not_applicable");
    let error = host.call("task.clean", &task).await.unwrap_err();
    assert!(error.message().contains("copy what you need"), "{error}");

    let task = host.run(json!([write("a.txt")]), Value::Null).await;
    host.call("task.apply", &task).await.unwrap();
    host.call("task.clean", &task).await.unwrap();
}
