use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn changes_that_were_not_applied_go_only_with_the_operators_discard() {
    let host = Host::new("echo out >.gitignore");
    for script in [
        "echo b >a.txt; echo x >untracked",
        "echo x >out",
        "mkfifo x",
        "git rm -q a.txt; git commit -qm x",
    ] {
        let task = host.worked(script).await;
        let (id, before) = (json!({"id": task["id"]}), snapshot(worktree(&task)));
        assert_eq!(host.refusal("task.clean", &task).await, "unapplied_changes");
        host.operator(false).call("task.clean", id.clone()).await.unwrap_err();
        assert_eq!(snapshot(worktree(&task)), before);
        sh(worktree(&task), "mkdir -p shut/in; chmod 0 shut; ln -s ../../my* link");
        host.operator(true).call("task.clean", id).await.unwrap();
        assert!(!worktree(&task).exists() && host.repo.join("a.txt").exists());
    }
    let task = host.worked("echo b >a.txt").await;
    host.call("task.apply", &task).await.unwrap();
    sh(worktree(&task), "echo later >a.txt");
    assert_eq!(host.refusal("task.clean", &task).await, "unapplied_changes");
}

#[tokio::test]
async fn g05_cleaning_stops_the_worker_and_ends_its_lease() {
    let host = Host::new("");
    let task = host.start(json!(["hang"]), json!(null)).await;
    assert_eq!(host.call("task.clean", &task).await.unwrap()["status"], "cleaned");
    assert!(host.asked.lock().unwrap()[0].contains("stop its worker"));
    assert!(host.scope.inspect().children.is_empty());
}

#[tokio::test]
async fn g07_what_is_not_provably_the_tasks_worktree_is_left_alone() {
    let host = Host::new("");
    for script in [
        r#"w=$PWD; cd ..; rm -rf "$w"; mkdir "$w"; echo mine >"$w/a.txt""#,
        r#"w=$PWD; cd ..; mv "$w" moved; ln -s moved "$w""#,
        "rm .git; git init -q",
        "git worktree lock .",
    ] {
        let task = host.worked(script).await;
        let refusal = host.operator(true).call("task.clean", json!({"id": task["id"]})).await;
        assert_eq!(refusal.unwrap_err().code(), Some("not_ours"), "{script}");
        assert!(worktree(&task).join("a.txt").exists());
    }
    let task = host.worked(r#"git worktree move "$PWD" ../kept"#).await;
    host.call("task.clean", &task).await.unwrap();
    sh(&host.top, "git -C state-worktrees/kept status");
}
