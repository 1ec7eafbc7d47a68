//! Every `exec.*` handler, revoked at every await point for every reason, on real processes.

use std::fs;

use serde_json::{Value, json};
use tenure_fs::Root;
use tenure_kernel::{Handler, ScopeSpec};
use tenure_testkit::{Harness, REASONS, Trial, report_cases, try_check_handler};

use crate::support::Sleepers;

/// Starts a tree whose leader goes on to `last`, and returns its id once the whole tree runs.
fn started(harness: &Harness, sleepers: &Sleepers, last: &str) -> Value {
    let id = harness.call("exec.start", sleepers.script(last)).unwrap()["id"].take();
    let news = harness.call("exec.read", json!({"id": id, "wait_ms": 60_000})).unwrap();
    assert_eq!(news["stdout"], "ready\n");
    assert!(sleepers.alive() > 0, "the probe does not see the tree");
    id
}

fn trial(method: &str) -> Trial {
    let family = tenure_exec::handlers();
    let handler = family.iter().find(|handler| handler.name() == method).unwrap().clone();
    let (folder, sleepers) = (tempfile::tempdir().unwrap(), Sleepers::new());
    let (marker, counted) = (folder.path().join("marker"), Sleepers(sleepers.0.clone()));
    let (brief, lasting) = (sleepers.script(": >marker"), sleepers.script(": >marker; cat"));
    let marked = move || fs::exists(&marker).unwrap();
    let alive = move || (0..counted.alive()).map(|_| "a process");
    let trial = match method {
        "exec.run" => Trial::new(handler, brief).watch(marked).leftovers(alive),
        "exec.shell" => {
            Trial::new(handler, json!({"command": brief["argv"][2]})).watch(marked).leftovers(alive)
        }
        "exec.start" => Trial::new(handler, lasting).leases().watch(marked).leftovers(alive),
        // The rest act on a leased tree, which rightly runs on after a revoked request. So there is
        // no world to hold still, and the tree has only to end with its scope.
        "exec.read" => Trial::after(handler, move |harness| {
            // The answer comes late, so that the read has to wait.
            let id = started(harness, &sleepers, "read line; sleep 0.05; echo $line; exec cat");
            harness.call("exec.write", json!({"id": id, "text": "more\n"})).unwrap();
            json!({"id": id, "wait_ms": 60_000})
        })
        .survivors(alive),
        "exec.write" => Trial::after(handler, move |harness| {
            // More than a pipe holds, so that the write has to wait.
            json!({"id": started(harness, &sleepers, "exec cat"), "text": "x".repeat(100_000)})
        })
        .survivors(alive),
        "exec.stop" => {
            let prepare =
                move |harness: &Harness| json!({"id": started(harness, &sleepers, "exec cat")});
            Trial::after(handler, prepare).survivors(alive)
        }
        _ => panic!("`{method}` has no trial; add one here"),
    };
    trial
        .beside(family)
        .allow("fs.*")
        .scope(ScopeSpec::new().data(Root::open(folder.path()).unwrap()))
        .real_time()
        .keep(folder)
}

#[test]
fn g03_g05_g06_every_exec_handler_passes_the_handler_check() {
    let mut runs = 0;
    for method in tenure_exec::handlers().iter().map(Handler::name) {
        let coverage = try_check_handler(|| trial(method)).unwrap();
        assert_eq!(coverage.reasons.len(), REASONS.len(), "{method}: {coverage:?}");
        // A read's effect is the last thing that it does.
        let deepest =
            if method == "exec.read" { coverage.after_gate } else { coverage.after_effect };
        assert!(deepest > 0, "{method}: {coverage:?}");
        runs += coverage.runs;
    }
    report_cases(runs);
}
