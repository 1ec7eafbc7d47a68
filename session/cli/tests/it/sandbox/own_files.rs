//! The config file, the audit log, the state folder and `.git`.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use serde_json::json;

use super::stage::{Stage, as_each_user};
use crate::support::{Running, until};

const OWN: [&str; 6] = ["--config", "tenure.toml", "--audit", "audit.jsonl", "--state", "state"];

/// For each path among its arguments, prints how a read, a write and a removal end.
const ASKER: &str = "import sys, tenure
for path in sys.argv[1:]:
    for method, more in [('fs.read', {}), ('fs.write', {'text': 'changed'}), ('fs.remove', {})]:
        try:
            tenure.call(method, {'path': path, **more})
            print('done', end=' ')
        except tenure.Error as error:
            print(error.kind, end=' ')";

fn furnish(stage: &Stage) {
    stage.project.write("tenure.toml", "# ours").write("audit.jsonl", "").write("state/db", "ours");
    stage.project.write("asker.py", ASKER).write(".git/config", "ours");
    let root = stage.project.root();
    symlink("tenure.toml", root.join("soft")).unwrap();
    fs::hard_link(root.join("tenure.toml"), root.join("hard")).unwrap();
}

const NAMES: [&str; 6] =
    ["tenure.toml", "audit.jsonl", "state/db", "data/../state/db", "soft", "hard"];

#[test]
fn no_rule_opens_tenures_own_files_to_fs() {
    as_each_user(|stage| {
        furnish(stage);
        let ask = |paths: &[&str]| {
            let guest = ["--allow", "fs.*", "--", "python3", "asker.py"];
            stage.tenure(&[&["run"], &OWN[..], &guest, paths].concat()).success().to_owned()
        };
        assert_eq!(ask(&NAMES[..4]), "denied ".repeat(12));
        for link in ["soft", "hard"] {
            assert!(ask(&[link]).starts_with("denied denied "), "{link}");
        }
        assert_eq!(ask(&["secret.txt"]), "done ".repeat(3));
        assert_eq!([stage.read("tenure.toml"), stage.read("state/db")], ["# ours", "ours"]);
    });
}

#[test]
fn naming_one_of_them_as_an_argument_does_not_make_it_the_script() {
    as_each_user(|stage| {
        furnish(stage);
        let cat = |path| stage.tenure(&[&["run"], &OWN[..], &["--", "cat", path]].concat());
        for name in NAMES {
            cat(name).assert_fails(1, stage.refusal());
        }
        assert_eq!(cat("secret.txt").success(), "secret");
    });
}

#[test]
fn fs_writes_under_git_only_by_a_rule_that_names_it() {
    as_each_user(|stage| {
        furnish(stage);
        let ask = |rule| {
            let guest = ["--", "python3", "asker.py", ".git/config"];
            stage.tenure(&[&["run", "--allow", "fs.*", "--allow", rule], &guest[..]].concat())
        };
        assert_eq!(ask("fs.write:**").success(), "done denied denied ");
        assert_eq!(ask("fs.write:.git/**").success(), "done done done ");
    });
}

/// For each line of input, makes one request, and prints how that and opening its argument end.
const OPENER: &str = "import json, sys, tenure
def outcome(action):
    try: action(); return 'done'
    except (OSError, tenure.Error): return 'refused'
for _ in sys.stdin:
    actions = [lambda: tenure.call('fs.read', {'path': 'logs/audit'}), lambda: open(sys.argv[1])]
    print(json.dumps([outcome(it) for it in actions]), flush=True)";

#[test]
fn a_renamed_audit_log_loses_nothing_and_goes_on_in_a_new_file_that_a_running_guest_cannot_read() {
    as_each_user(|stage| {
        stage.project.write("opener.py", OPENER).write("logs/audit", "");
        let log = stage.project.root().join("logs/audit");
        let run = ["run", "--audit", "logs/audit", "--allow", "fs.read", "--expose", "logs", "--"];
        let guest = ["python3", "opener.py", log.to_str().unwrap()];
        let mut host = Running::start(stage.tenure_command(&[&run[..], &guest].concat()));
        let mut requests = 0;
        let mut ask = || {
            requests += 1;
            host.write_line(json!(0));
            assert_eq!(host.line().trim_end(), r#"["refused", "refused"]"#);
        };
        ask();
        for old in ["../first", "../second"] {
            fs::rename(&log, stage.project.root().join(old)).unwrap();
            until("there was a new log", || {
                ask();
                log.exists()
            });
        }
        let logs = ["../first", "../second", "logs/audit"].map(|it| stage.read(it));
        assert_eq!(logs.concat().lines().count(), requests);
        assert_eq!(log.metadata().unwrap().mode() & 0o777, 0o600);
    });
}

#[test]
fn a_running_command_cannot_read_the_new_audit_log() {
    for log in ["audit", "../logs/audit"] {
        as_each_user(|stage| {
            let logs = stage.project.beside("logs");
            stage.project.write("../logs/other", "").write(log, "");
            stage.project.write("../read.toml", format!("[exec]\nread = [{logs:?}]"));
            let serve = ["serve", "--stdio", "--config=../read.toml", "--audit", log];
            let rules = ["--allow=fs.read", "--allow=exec.run"];
            let mut host = Running::start(stage.tenure_command(&[&serve[..], &rules].concat()));
            let argv = ["sh", "-c", "until test -e data/cue; do :; done; cat $0", log];
            let id = host.result("exec.start", json!({"argv": argv}))["id"].take();
            fs::rename(stage.project.root().join(log), stage.project.beside("old")).unwrap();
            until("there was a new log", || {
                host.result("host.ping", json!({}));
                stage.project.has(log)
            });
            stage.project.write("data/cue", "");
            let read = host.result("exec.read", json!({"id": id, "wait_ms": 600_000}));
            assert!(read["stdout"] == "" && read["stderr"] != "", "{read}");
        });
    }
}

const IN_REACH: &str = "it lies where commands may write";

#[test]
fn g10_tenure_refuses_to_start_with_its_own_files_where_commands_may_write() {
    as_each_user(|stage| {
        stage.project.write("tenure.toml", "").write("../etc/tenure.toml", "");
        symlink("../etc", stage.project.root().join("etc")).unwrap();
        let run = |own: &[&str], writable| {
            let rules = ["--allow", "exec.run", "--allow", "fs.read", "--allow", writable];
            stage.tenure(&[&["explain"], own, &rules, &["--", "cat", "tenure.toml"]].concat())
        };
        for own in OWN.chunks(2).chain([&["--config", "etc/tenure.toml"][..]]) {
            let refused = run(own, "fs.write");
            refused.assert_fails(2, IN_REACH);
            refused.assert_fails(2, own[1]);
        }
        assert!(!stage.project.has("audit.jsonl"));
        run(&OWN, "fs.write:data/**").assert_fails(1, "refused to read tenure.toml");
        run(&["--audit", "../audit.jsonl"], "fs.write").success();
        let check = ["--allow", "fs.*", "--allow", "exec.run", "fs.read", "data"];
        stage.tenure(&[&["check"], &OWN[..], &check].concat()).assert_fails(2, IN_REACH);
    });
}

#[test]
fn g10_no_write_path_may_hold_tenures_own_files_or_the_programs_that_it_runs() {
    let project = crate::support::Project::new();
    let script = project.write("../bin/script", "").beside("bin/script");
    let server = format!("mcp.servers.s.command = ['/bin/sh', {script:?}]");
    let engine = format!("policy.command = ['/bin/sh', {script:?}]");
    for (writable, section, what) in [
        ("../etc", "", "the config file"),
        ("../state/tenure/tasks", "", "the state folder"),
        ("../tenure", "", "which XDG_RUNTIME_DIR sets"),
        ("../bin", &server, "the MCP server `s`"),
        ("../bin", &engine, "the policy engine"),
    ] {
        let run = |writable| {
            project.write("../etc/host.toml", format!("exec.write = ['{writable}']\n{section}"));
            project.tenure(&["run", "--config", "../etc/host.toml", "--allow", "exec.run", "true"])
        };
        run(writable).assert_fails(2, &format!("{what}: {IN_REACH}"));
        run("../cache").success();
    }
}

#[test]
fn a_refused_start_leaves_no_file() {
    let project = crate::support::Project::new();
    for (flags, complaint) in
        [(["--allow", "fs.raed"], "bad rule"), (["--state", ".."], "move one of them")]
    {
        let run = [&["run", "--audit", "audit.jsonl"], &flags[..], &["true"]].concat();
        project.tenure(&run).assert_fails(2, complaint);
    }
    assert_eq!(project.root().read_dir().unwrap().count(), 0);
    assert_eq!(project.beside("").read_dir().unwrap().count(), 1);
}
