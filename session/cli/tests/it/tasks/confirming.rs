//! A person's answer, on the terminal and in an MCP client.

use std::path::Path;

use super::*;
use crate::support::{TENURE, installed};

/// Runs one of the scripts here.
fn drive(python: &Path, script: &str, project: &Project, args: &[&str]) -> Finished {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/tasks").join(script);
    Finished::of(project.program(python).arg(script).args(args))
}

#[test]
fn g10_the_terminal_shows_what_would_happen_and_only_a_yes_does_it() {
    let project = project("");
    let id = complete(&project, "write('a.txt')");
    let answer = |verb, answer| {
        let args = [answer, TENURE, "task", verb, &id];
        drive("python3".as_ref(), "terminal.py", &project, &args)
    };
    for (verb, question, state) in [("apply", "a.txt", "applied"), ("clean", "remove", "cleaned")] {
        let before = the_task(&project).1;
        let declined = answer(verb, "n");
        assert!(declined.status == 1 && declined.stdout.contains(question), "{declined:#?}");
        assert!(!declined.stdout.contains("always"), "{declined:#?}");
        assert_eq!(the_task(&project).1, before);
        assert!(answer(verb, "y").success().contains(state));
    }
    assert_eq!(fs::read(project.root().join("a.txt")).unwrap(), b"new\n");
}

#[test]
fn g10_an_mcp_client_confirms_by_elicitation_on_both_revisions() {
    let python = installed("sdks/bin/python");
    for (mode, revision) in [("legacy", "2025-11-25"), ("auto", "2026-07-28")] {
        let (project, args) = (project(""), [TENURE, mode, revision]);
        drive(&python, "mcp_client.py", &project, &args).success();
    }
}
