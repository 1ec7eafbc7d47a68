use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, future};

use futures_util::future::join_all;
use tenure_agents::{Assignment, Ended};
use tenure_kernel::{Rule, Verdict};

use crate::support::*;

fn named(name: &str) -> Value {
    json!({"prompt": "work", "name": name})
}

#[tokio::test]
async fn a_child_runs_in_a_folder_beneath_its_parents_and_gives_its_output() {
    let host = Host::new();
    let child = host.spawn(&host.root, "../é").await;
    let grandchild = host.spawn(&child.scope, "/etc").await;
    assert!(child.folder().starts_with(host.state.path().canonicalize().unwrap()));
    assert_eq!(grandchild.folder(), child.folder().join(&grandchild.id));
    assert_eq!(host.guests.files(&child.id), child.folder().join("files"));
    assert!(host.guests.files(&grandchild.id).is_dir());

    host.guests.end(&child.id, Ended::success("the answer"));
    let ending = host.root.ok("agent.wait", target("../é")).await;
    assert_fields(&ending, json!({"status": "completed", "output": "the answer"}));
    assert!(grandchild.scope.revoked().is_some() && host.guests.running().is_empty());
}

#[tokio::test]
async fn no_link_leads_a_childs_folder_or_its_removal_elsewhere() {
    let (host, outside) = (Host::new(), tempfile::tempdir().unwrap());
    fs::write(outside.path().join("precious"), "").unwrap();
    let (child, other) = (host.spawn(&host.root, "a").await, host.spawn(&host.root, "b").await);
    fs::remove_dir_all(child.folder()).unwrap();
    symlink(outside.path(), child.folder()).unwrap();
    symlink(outside.path(), other.folder().join("files/link")).unwrap();

    assert_eq!(child.scope.refusal("agent.spawn", named("c")).await, "storage");
    for name in ["a", "b"] {
        assert_eq!(host.root.ok("agent.delete", target(name)).await["closed"], true);
    }
    assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 1);
    assert_eq!(fs::read_dir(child.folder().parent().unwrap()).unwrap().count(), 0);
}

#[tokio::test(start_paused = true)]
async fn g05_a_spawn_that_does_not_succeed_leaves_no_child_guest_name_or_message() {
    let host = Host::new();
    let sibling = host.spawn(&host.root, "sibling").await;

    let refused = host.root.fails("agent.spawn", json!({"prompt": "refuse", "name": "w"})).await;
    assert_eq!(refused.code(), Some("start"));

    let params = json!({"prompt": "stall", "name": "w"});
    let call = host.root.dispatch(Request::value("agent.spawn", params));
    settle().await;
    assert_eq!(host.root.refusal("agent.spawn", named("w")).await, "name_taken");
    assert_eq!(host.root.names().await, ["sibling"]);
    let early = host.guests.running().into_iter().find(|id| *id != sibling.id).unwrap();
    host.guests.scope(&early).ok("agent.send", json!({"target": "all", "message": "hi"})).await;
    call.cancel();
    assert_eq!(call.await.unwrap_err().kind(), ErrorKind::Revoked);
    assert_eq!((host.root.inbox().await, sibling.scope.inbox().await), (json!([]), json!([])));
    assert_eq!(fs::read_dir(sibling.folder().parent().unwrap()).unwrap().count(), 1);

    assert_eq!(host.root.refusal("test.spawn_and_fail", named("w")).await, "late");
    assert_eq!(host.root.names().await, ["sibling"]);
    assert_eq!(host.guests.running(), [sibling.id]);
    assert_eq!(host.column("SELECT name FROM agents WHERE state = 'open'"), ["sibling"]);
    host.spawn(&host.root, "w").await;
}

#[tokio::test]
async fn g05_a_result_that_the_caller_cannot_take_undoes_the_spawn() {
    let host = Host::new();
    let (outlet, _progress) = tenure_kernel::Outlet::new(16, 1 << 20);
    let params = named("w").to_string();
    let call = host.root.dispatch(Request::text("agent.spawn", &params).outlet(&outlet, 1));
    assert_eq!(call.await.unwrap_err().kind(), ErrorKind::TooLarge);
    assert!(host.root.names().await.is_empty() && host.guests.running().is_empty());
    assert_eq!(host.column("SELECT state FROM agents"), ["deleted"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn names_are_unique_among_siblings_on_rename_too() {
    let host = Host::new();
    let racing = join_all((0..8).map(|_| host.root.call("agent.spawn", named("w")))).await;
    assert_eq!(racing.iter().flatten().count(), 1);
    let other = host.spawn(&host.root, "x").await;
    host.spawn(&other.scope, "w").await;
    host.spawn(&host.session(), "w").await;

    let rename = |from: &str, to: &str| json!({"target": from, "name": to});
    assert_eq!(host.root.refusal("agent.rename", rename("x", "w")).await, "name_taken");
    assert_eq!(other.scope.refusal("agent.rename", json!({"name": "w"})).await, "name_taken");
    let racing = ["w", "x"].map(|from| host.root.call("agent.rename", rename(from, "z")));
    assert_eq!(join_all(racing).await.iter().flatten().count(), 1);
    other.scope.ok("agent.rename", json!({"name": "own choice"})).await;
    host.spawn(&host.root, "x").await;
    assert_eq!(host.root.names().await[1..], ["own choice", "x"]);
}

#[tokio::test]
async fn bad_params_name_their_field_and_start_nothing() {
    let host = Host::new();
    for (params, path) in [
        (json!({"prompt": "x".repeat((64 << 10) + 1)}), "prompt"),
        (json!({"prompt": "a\0b"}), "prompt"),
        (named(""), "name"),
        (named("a\nb"), "name"),
        (named("parent"), "name"),
        (named(&"n".repeat(65)), "name"),
        (json!({"prompt": "", "allow": ["test.write", "not a rule"]}), "allow[1]"),
        (json!({"prompt": "", "allow": ["test.wirte"]}), "allow[0]"),
        (json!({"prompt": "", "allow": ["agent.send:parent"]}), "allow[0]"),
        (json!({"prompt": "", "budget": {"dollars": 1}}), "budget"),
    ] {
        let error = host.root.fails("agent.spawn", params).await;
        assert_eq!(error.kind(), ErrorKind::InvalidParams);
        assert_eq!(error.detail("path").unwrap(), path);
    }
    assert!(host.guests.running().is_empty());
    host.spawn_with(&host.root, json!({"prompt": "x".repeat(64 << 10)})).await;
}

#[tokio::test]
async fn g14_depth_children_and_running_agents_are_limited() {
    let host = Host::limited(|it| (it.max_depth, it.max_children, it.max_running) = (1, 2, 3));
    let limit = async |scope: &Scope| {
        scope.fails("agent.spawn", named("more")).await.detail("limit").cloned().unwrap()
    };
    let (first, _second) = (host.spawn(&host.root, "a").await, host.spawn(&host.root, "b").await);
    assert_eq!(limit(&first.scope).await, "max_depth");
    let worker = first.scope.open(ScopeSpec::new().principal("worker")).unwrap();
    assert_eq!(limit(&worker).await, "max_depth");
    assert!(worker.names().await.is_empty());
    assert_eq!(limit(&host.root).await, "max_children");

    let session = host.session();
    host.spawn(&session, "c").await;
    assert_eq!(limit(&session).await, "max_running");
    host.root.ok("agent.cancel", target("a")).await;
    host.spawn(&session, "d").await;
    assert_eq!(host.root.refusal("agent.retry", target("a")).await, "busy");
}

#[tokio::test]
async fn g08_allow_narrows_a_child_and_never_widens_it() {
    let host = Host::new();
    let narrow = host.spawn_with(&host.root, json!({"prompt": "", "allow": ["agent.*"]})).await;
    let greedy = host.spawn_with(&narrow.scope, json!({"prompt": "", "allow": ["test.*"]})).await;
    for scope in [&narrow.scope, &greedy.scope] {
        assert_eq!(scope.refusal("test.write", json!({})).await, "denied");
    }
    drop(host.root.set_grant(Grant::new().allow("agent.list").unwrap()));
    assert_eq!(greedy.scope.revoked(), Some(Reason::GrantChanged));
    assert!(host.root.names().await.is_empty());
}

#[tokio::test]
async fn g08_a_coordinator_that_may_not_write_hands_writing_to_a_worker() {
    let host = Host::new();
    let grant = everything().with(Rule::new(Verdict::Deny, "test.write").unwrap().own_only());
    let coordinator = host.root.open(ScopeSpec::new().grant(grant)).unwrap();
    let worker =
        host.spawn_with(&coordinator, json!({"prompt": "", "allow": ["test.write"]})).await;
    assert_eq!(worker.scope.ok("test.write", json!({})).await, "written");
    assert_eq!(coordinator.refusal("test.write", json!({})).await, "denied");
}

#[tokio::test]
async fn g03_g05_a_looping_child_ends_with_its_cancelled_parent() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let (scopes, mut started) = tokio::sync::mpsc::unbounded_channel();
    let runtime = move |scope: Scope, task: Assignment| {
        scopes.send(scope.clone()).unwrap();
        async move {
            if task.prompt == "delegate" {
                scope.call("agent.spawn", json!({"prompt": "loop"})).await?;
                return future::pending().await;
            }
            loop {
                drop(scope.call("test.write", json!({})).await);
                CALLS.fetch_add(1, Ordering::SeqCst);
                tokio::task::yield_now().await;
            }
        }
    };
    let mut limits = Limits::default();
    limits.max_depth = 2;
    let host =
        Host::on(tempfile::tempdir().unwrap().into(), |it| it.runtime(runtime).limits(limits));
    host.root.ok("agent.spawn", json!({"prompt": "delegate", "name": "lead"})).await;
    let (_parent, child) = (started.recv().await.unwrap(), started.recv().await.unwrap());
    while CALLS.load(Ordering::SeqCst) < 10 {
        tokio::task::yield_now().await;
    }

    assert_eq!(host.root.ok("agent.cancel", target("lead")).await["status"], "cancelled");
    let calls = CALLS.load(Ordering::SeqCst);
    assert_eq!(child.refusal("test.write", json!({})).await, "closed");
    host.kernel.shutdown().await.unwrap();
    assert_eq!(CALLS.load(Ordering::SeqCst), calls);
}

#[tokio::test]
async fn g08_three_children_cannot_each_have_40_of_100_and_the_parent_sees_the_spend() {
    let host = Host::new();
    let budgeted = || host.root.open(ScopeSpec::new().budget(Meter::TOKENS, 100)).unwrap();

    // Asked for at the spawn.
    let parent = budgeted();
    let params = json!({"prompt": "", "budget": {"tokens": 40}});
    let spawns = join_all((0..3).map(|_| parent.call("agent.spawn", params.clone()))).await;
    let refused: Vec<_> =
        spawns.iter().filter_map(|it| it.as_ref().err().map(Error::kind)).collect();
    assert_eq!(refused, [ErrorKind::OverBudget]);
    let child = host.guests.scope(spawns.iter().flatten().next().unwrap()["id"].as_str().unwrap());
    assert_eq!(child.refusal("test.spend", json!(41)).await, "over_budget");

    // Asked for as they spend.
    let parent = budgeted();
    let children = join_all(["a", "b", "c"].map(|name| host.spawn(&parent, name))).await;
    let spends = join_all(children.iter().map(|it| it.scope.call("test.spend", json!(40)))).await;
    assert_eq!(spends.iter().flatten().count(), 2);
    let listing = parent.ok("agent.list", json!({})).await;
    let used = listing["agents"].as_array().unwrap().iter().map(|it| it["tokens_used"].as_u64());
    assert_eq!(used.sum::<Option<u64>>(), Some(80));
    assert_eq!(listing["remaining"]["tokens"], 20);
}

#[tokio::test]
async fn g09_kernels_that_share_a_family_do_not_share_children() {
    let host = Host::new();
    let other = Kernel::builder().handlers(host.agents.handlers());
    let other = other.root(ScopeSpec::new().grant(everything())).build().unwrap();
    assert_eq!(other.root().unwrap().id().to_string(), host.root.id().to_string());
    host.spawn(&host.root, "mine").await;
    assert!(other.root().unwrap().names().await.is_empty());
}

#[tokio::test]
async fn without_a_runtime_a_spawn_says_what_to_configure_and_touches_no_disk() {
    let state = tempfile::tempdir().unwrap();
    let (agents, spec) = (Agents::builder().state(state.path()).build(), ScopeSpec::new());
    let kernel = Kernel::builder().handlers(agents.handlers());
    let kernel = kernel.root(spec.grant(grant(&["agent.*"]))).build().unwrap();
    let error = kernel.root().unwrap().fails("agent.spawn", named("w")).await;
    assert!(error.message().contains("[agents]"), "{error}");
    assert_eq!(fs::read_dir(state.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn g07_no_name_can_stand_in_for_an_id() {
    let host = Host::new();
    let (a, b) = (host.spawn(&host.root, "a").await, host.spawn(&host.root, "b").await);
    let root = host.root.ok("agent.list", json!({})).await["current"]["id"].take();
    for id in [&*a.id, root.as_str().unwrap()] {
        for (method, params) in [("agent.rename", json!({"name": id})), ("agent.spawn", named(id))]
        {
            assert_eq!(b.scope.fails(method, params).await.detail("path").unwrap(), "name");
        }
    }
    assert_eq!(host.root.ok("agent.cancel", target(&a.id)).await["status"], "cancelled");
}

#[tokio::test]
async fn agents_nest_to_the_greatest_depth_within_the_kernels_default_limits() {
    let depth = tenure_agents::Limits::MAX_DEPTH;
    let host = Host::limited(|it| (it.max_depth, it.max_running) = (depth, depth + 1));
    let (mut scope, mut line) = (host.root.clone(), Vec::new());
    for _ in 0..depth {
        let child = host.spawn(&scope, "w").await;
        // A real guest calls from its connection's scope.
        scope = child.scope.open(ScopeSpec::new()).unwrap();
        line.push(child);
    }
    let refusal = scope.fails("agent.spawn", named("more")).await;
    assert_eq!(refusal.detail("limit").unwrap(), "max_depth");
}
