//! Every `exec.*` handler, revoked at every await point for every reason, on real processes.

use std::fs;

use serde_json::{Value, json};
use tenure_fs::Root;
use tenure_kernel::{Handler, ScopeSpec};
use tenure_testkit::{Harness, REASONS, Trial, report_cases, try_check_handler};

use crate::support::Sleepers;

/// Starts a tree that copies its input, and returns its id once the whole tree runs.
fn started(harness: &Harness, script: Value) -> Value {
    let id = harness.call("exec.start", script).unwrap()["id"].take();
    let news = harness.call("exec.read", json!({"id": id, "wait_ms": 60_000})).unwrap();
    assert_eq!(news["stdout"], "ready\n");
    id
}

fn trial(method: &str) -> Trial {
    let family = tenure_exec::handlers();
    let handler = family.iter().find(|handler| handler.name() == method).unwrap().clone();
    let (folder, sleepers) = (tempfile::tempdir().unwrap(), Sleepers::new());
    let (marker, copying) = (folder.path().join("marker"), sleepers.script("exec cat"));
    let (brief, lasting) = (sleepers.script(": >marker"), sleepers.script(": >marker; cat"));
    let survivors = move || (0..sleepers.alive()).map(|_| "a process");
    let trial = match method {
        "exec.run" => Trial::new(handler, brief).leftovers(survivors),
        "exec.shell" => {
            Trial::new(handler, json!({"command": brief["argv"][2]})).leftovers(survivors)
        }
        "exec.start" => Trial::new(handler, lasting).leases().leftovers(survivors),
        "exec.read" => Trial::after(handler, |harness| {
            let id = started(harness, copying);
            harness.call("exec.write", json!({"id": id, "text": "more"})).unwrap();
            json!({"id": id, "wait_ms": 60_000})
        }),
        "exec.write" => Trial::after(handler, |harness| {
            // More than a pipe holds, so that the write has to wait.
            json!({"id": started(harness, copying), "text": "x".repeat(100_000)})
        }),
        "exec.stop" => Trial::after(handler, |harness| json!({"id": started(harness, copying)})),
        _ => panic!("`{method}` has no trial; add one here"),
    };
    trial
        .beside(family)
        .allow("fs.*")
        .scope(ScopeSpec::new().data(Root::open(folder.path()).unwrap()))
        .watch(move || fs::exists(&marker).unwrap())
        .real_time()
        .keep(folder)
}

#[test]
fn g03_g05_g06_every_exec_handler_passes_the_handler_check() {
    let mut runs = 0;
    for method in tenure_exec::handlers().iter().map(Handler::name) {
        let coverage = try_check_handler(|| trial(method)).unwrap();
        assert_eq!(coverage.reasons.len(), REASONS.len(), "{method}: {coverage:?}");
        runs += coverage.runs;
    }
    report_cases(runs);
}
