//! Every `task.*` handler, revoked at every await point for every reason, on real repositories.

use std::fs;
use std::future::ready;

use serde_json::json;
use tenure_fs::Root;
use tenure_kernel::{Action, Ruling, ScopeSpec};
use tenure_tasks::Tasks;
use tenure_testkit::{Harness, Trial, report_cases, try_check_handler};

use crate::support::{builder, sh, write};

fn trial(method: &str, repo: &std::path::Path) -> Trial {
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    let family = builder(&top).build().handlers();
    let handler = family.iter().find(|handler| handler.name() == method).unwrap().clone();
    let file = repo.join("a.txt");
    fs::write(&file, "a\n").unwrap();
    drop(fs::remove_dir_all(repo.join(".git/worktrees")));
    let count = |path: std::path::PathBuf| path.read_dir().map_or(0, Iterator::count);
    let (registered, worktrees) = (repo.join(".git/worktrees"), top.join("state-worktrees"));
    let world = move || (fs::read_to_string(&file).unwrap(), count(worktrees.clone()));
    let trial = if method == "task.start" {
        // A task that did start is kept, so this looks for halves of one.
        let left = move || {
            let stores = top.join("state/tasks").read_dir().into_iter().flatten().flatten();
            let entries = stores.flat_map(|store| store.path().read_dir().unwrap().flatten());
            let kept = entries.filter(|entry| entry.file_name() != "roll.lock").count();
            let made = [count(registered.clone()), count(top.join("state-worktrees"))];
            (made != [kept; 2]).then_some((kept, made))
        };
        Trial::new(handler, json!({"task": r#"["hang"]"#})).leases().leftovers(left)
    } else {
        let (steps, waits) = match method {
            "task.cancel" => (json!(["hang"]), false),
            "task.wait" | "task.clean" => (json!([]), false),
            _ => (json!([write("a.txt")]), true),
        };
        let is_list = method == "task.list";
        Trial::after(handler, move |harness: &Harness| {
            let task = harness.call("task.start", json!({"task": steps.to_string()})).unwrap();
            let id = json!({"id": task["id"]});
            if waits {
                harness.call("task.wait", id.clone()).unwrap();
            }
            if is_list { json!({}) } else { id }
        })
    };
    let yes = |_: Action| ready(Ruling::Allow);
    trial
        .watch(world)
        .beside(family)
        .beside(tenure_fs::handlers())
        .scope(ScopeSpec::new().data(Root::open(repo).unwrap()).approver(yes))
        .real_time()
        .keep(folder)
}

fn check(method: &str) -> usize {
    let repo = tempfile::tempdir().unwrap();
    sh(repo.path(), "git init -q; echo a >a.txt; git add -A; git commit -qm one");
    let coverage = try_check_handler(|| trial(method, repo.path()));
    let coverage = coverage.unwrap_or_else(|counterexample| panic!("{counterexample}"));
    let changes = ["task.start", "task.cancel", "task.apply", "task.clean"].contains(&method);
    assert!(coverage.after_gate > 0, "{method}: {coverage:?}");
    assert_eq!(coverage.after_effect > 0, changes, "{method}: {coverage:?}");
    coverage.runs
}

#[test]
fn g03_g05_g06_every_task_handler_passes_the_handler_check() {
    let family = Tasks::builder().build().handlers();
    // Side by side, since each spends most of its time waiting.
    let runs = std::thread::scope(|threads| {
        let checks = Vec::from_iter(family.iter().map(|it| threads.spawn(|| check(it.name()))));
        checks.into_iter().map(|check| check.join().unwrap()).sum()
    });
    report_cases(runs);
}
