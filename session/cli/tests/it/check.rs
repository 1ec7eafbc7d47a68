use std::os::unix::fs::symlink;

use crate::support::Project;

#[test]
fn check_prints_the_verdict_and_the_deciding_rule() {
    let project = Project::new();
    project.write("src/.env", "").write("private/key", "");
    symlink("../private", project.root().join("src/link")).unwrap();
    let rules = [
        ["--allow", "fs.read:src/**"],
        ["--deny", "fs.*:**/.env"],
        ["--deny", "fs.read:src/keys/*"],
        ["--allow", "exec.*:git"],
        ["--ask", "exec.run:git push"],
        ["--allow", "exec.env:CI"],
    ];
    for (action, answer) in [
        (&["fs.read", "src/a.rs"][..], "allow fs.read:src/**"),
        (&["fs.grep", "./src/../src/a.rs"], "allow fs.read:src/**"),
        (&["fs.read", "src/.env"], "deny fs.*:**/.env"),
        (&["fs.read", "src/keys/a/b"], "deny fs.read:src/keys/*"),
        (
            &["fs.read", "src/link/key"],
            "deny (no rule matches; the allow rule `fs.read:private/key` would)",
        ),
        (&["fs.read"], "deny (no rule matches; the allow rule `fs.read` would)"),
        (&["exec.run", "git  log -3"], "allow exec.*:git"),
        (&["exec.start", "git 'push' -f"], "ask exec.run:git push"),
        (&["exec.env", "CI"], "allow exec.env:CI"),
        (
            &["exec.network", "git"],
            "deny (no rule matches; the allow rule `exec.network:git` would)",
        ),
        (&["host.ping"], "allow (it needs no rule)"),
    ] {
        let check = project.tenure(&[&["check"], &rules.concat()[..], action].concat());
        assert_eq!(check.stdout.lines().next(), Some(answer), "{check:#?}");
        assert_eq!(check.status, i32::from(!answer.starts_with("allow")));
    }
}

#[test]
fn check_denies_what_no_rule_can_allow_and_refuses_what_it_cannot_judge() {
    let project = Project::new();
    for action in
        [["fs.read", "../elsewhere"], ["fs.read", "audit.jsonl"], ["fs.write", ".git/config"]]
    {
        let check = project.tenure(&[
            "check",
            "--allow",
            "fs.*",
            "--audit",
            "audit.jsonl",
            action[0],
            action[1],
        ]);
        assert!(check.status == 1 && check.stdout.starts_with("deny ("), "{check:#?}");
    }
    assert!(!project.has("audit.jsonl"));
    project.tenure(&["check", "fs.raed"]).assert_fails(2, "no method");
    project.tenure(&["check", "host.ping", "x"]).assert_fails(2, "takes no resource");
    project.tenure(&["check", "exec.run", "echo 'x"]).assert_fails(2, "quote");
}

#[test]
fn check_refuses_the_configs_that_run_refuses() {
    let project = Project::new();
    project.write("folder/file", "").write("../sockets.toml", "exec.write = ['../tenure']");
    for (flags, complaint) in [
        ("--audit log --allow fs.* --allow exec.run", "where commands may write"),
        ("--config ../sockets.toml --allow exec.run", "which XDG_RUNTIME_DIR sets"),
        ("--workspace --deny exec.run:rm", "would not bind it"),
        ("--audit missing/log", "No such file"),
        ("--audit folder", "Is a directory"),
        ("--expose missing", "cannot expose"),
    ] {
        for line in [format!("run {flags} true"), format!("check {flags} host.ping")] {
            project.tenure(&Vec::from_iter(line.split(' '))).assert_fails(2, complaint);
        }
    }
}
