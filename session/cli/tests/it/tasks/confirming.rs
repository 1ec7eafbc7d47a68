//! A person's answer, on the terminal and in an MCP client.

use std::path::Path;
use std::process::Command;

use super::*;

/// Runs one of the scripts here in `tenure`'s folder and environment.
fn drive(python: &Path, script: &str, tenure: &Command, args: &[&str]) -> Finished {
    let mut command = Command::new(python);
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/tasks").join(script));
    command.envs(tenure.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Finished::of(command.args(args).current_dir(tenure.get_current_dir().unwrap()))
}

#[test]
fn g10_the_terminal_shows_what_would_happen_and_only_a_yes_does_it() {
    let project = project("");
    let id = complete(&project, "write('a.txt')");
    let answer = |verb, answer| {
        let args = [answer, env!("CARGO_BIN_EXE_tenure"), "task", verb, &id];
        drive("python3".as_ref(), "terminal.py", &project.command(&[]), &args)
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
    let build_folder = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let python = build_folder.join("tools/sdks/bin/python");
    assert!(python.exists(), "{python:?} is missing; run `cargo xtask test`, which installs it");
    for (mode, revision) in [("legacy", "2025-11-25"), ("auto", "2026-07-28")] {
        let (project, args) = (project(""), [env!("CARGO_BIN_EXE_tenure"), mode, revision]);
        drive(&python, "mcp_client.py", &project.command(&[]), &args).success();
    }
}
