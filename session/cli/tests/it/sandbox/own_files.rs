//! The config file, the audit log, the state folder and `.git`.

use std::fs;
use std::os::unix::fs::symlink;

use super::stage::{Stage, as_each_user};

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

/// Runs each of `lines` as a command that may write the root, and gives those that succeeded.
fn succeeding(stage: &Stage, own: &[&str], lines: &[&str]) -> Vec<String> {
    let guest = "import sys, tenure
for line in sys.argv[1:]:
    if tenure.call('exec.run', {'argv': ['sh', '-c', line]})['code'] == 0: print(line)";
    let rest = ["--allow", "fs.*", "--allow", "exec.run", "--", "python3", "-c", guest];
    let run = stage.tenure(&[&["run"], own, &rest, lines].concat());
    run.success().lines().map(String::from).collect()
}

#[test]
fn g10_commands_cannot_change_tenures_own_files_in_a_root_that_they_may_write() {
    as_each_user(|stage| {
        stage.project.write("tenure.toml", "# ours");
        let lines = [
            "echo >tenure.toml",
            "cat tenure.toml",
            "mv tenure.toml old",
            "echo >audit.jsonl",
            "rm audit.jsonl",
            "mkdir -p state && echo >state/db",
            "rm -rf state && ln -s data state",
            "echo >other",
        ];
        assert_eq!(succeeding(stage, &OWN, &lines), ["echo >other"]);
        assert_eq!(stage.read("tenure.toml"), "# ours");
    });
}

#[test]
fn g10_commands_cannot_redirect_the_way_to_tenures_own_files() {
    as_each_user(|stage| {
        stage.project.write("../etc/tenure.toml", "").write("logs/old", "");
        symlink("../etc", stage.project.root().join("etc")).unwrap();
        let own = ["--config", "etc/tenure.toml", "--audit", "logs/../../audit.jsonl"];
        let lines = ["rm etc", "mv etc old", "ln -sfT data etc", "mv logs old", "echo >other"];
        assert_eq!(succeeding(stage, &own, &lines), ["echo >other"]);
    });
}

#[test]
fn g10_no_write_path_opens_tenures_own_files_or_the_programs_that_it_runs() {
    as_each_user(|stage| {
        let (state, script) = (stage.beside("state/tenure/tasks"), stage.beside("tmp/server.sh"));
        let config = format!(
            "exec.write = ['../tmp', '{state}']\nmcp.servers.s.command = ['sh', '{script}']"
        );
        stage
            .project
            .write("../host.toml", config)
            .write(&script, "")
            .write(format!("{state}/a"), "");
        let (record, socket) = (format!("echo >{state}/a"), "rm ../tmp/tenure/*.sock");
        let possible = ["cat ../tmp/server.sh", "echo >../tmp/other"];
        let lines = [&[&record, socket, "echo >../tmp/server.sh"], &possible[..]].concat();
        assert_eq!(succeeding(stage, &["--config", "../host.toml"], &lines), possible);
    });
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
