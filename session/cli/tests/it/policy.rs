//! The config file's `[policy]` section.

use std::fs;
use std::path::Path;

use crate::support::{Finished, Project};

const ENGINE: &str = r#"
read -r line; echo '{"id": 0, "result": {"protocolVersion": 1}}'; echo $$ >"$0.pid"
id=0
while read -r line; do
    case $line in
    *policy/observe*) ;;
    *'"crash"'*) echo 'out of rules' >&2; exit 3 ;;
    *'"key"'*) echo "{\"id\": $((id += 1)), \"result\": {\"verdict\": \"deny\", \"reason\": \"mine\"}}" ;;
    *) echo "{\"id\": $((id += 1)), \"result\": {\"verdict\": \"allow\"}}" ;;
    esac
done
"#;

const GUEST: &str = "
import sys, tenure
for path in sys.argv[1:]:
    try:
        print(tenure.call('fs.read', {'path': path})['text'])
    except Exception as error:
        print(error.kind, error)";

fn run(project: &Project, section: &str, flags: &[&str], paths: &[&str]) -> Finished {
    project.write("../config.toml", format!("[policy]\n{section}\n"));
    let command = ["run", "--config", "../config.toml", "--allow", "fs.read"];
    project.tenure(&[&command, flags, &["--", "python3", "-c", GUEST], paths].concat())
}

fn section_for(engine: &Path) -> String {
    fs::write(engine, ENGINE).unwrap();
    format!("command = [\"/bin/sh\", {engine:?}]\ntimeout = \"1m\"\nstart_timeout = \"1m\"")
}

#[test]
fn g05_g10_the_configured_engine_rules_beside_the_audit_log_and_ends_with_tenure() {
    let project = Project::new();
    project.write("note", "hello").write("key", "secret");
    let section = section_for(&project.beside("engine"));
    let ran = run(&project, &section, &["--audit", "../audit"], &["note", "key"]);
    let lines: Vec<_> = ran.success().lines().collect();
    assert!(
        lines[0] == "hello" && lines[1].ends_with("the policy engine says no: mine"),
        "{ran:?}"
    );
    assert_eq!(project.read("../audit").lines().count(), 2);
    let process = project.read("../engine.pid");
    assert!(!Path::new("/proc").join(process.trim()).exists());

    let crashed = run(&project, &section, &[], &["crash"]);
    assert!(crashed.success().starts_with("denied") && crashed.stderr.contains("out of rules"));
    let pinned = run(&project, &format!("{section}\nsha256 = \"{:064}\"", 0), &[], &["note"]);
    assert!(pinned.success().contains("wrong hash"), "{pinned:?}");
}

#[test]
fn a_crashed_engine_is_restarted_though_nobody_reads_the_warning() {
    let project = Project::new();
    let section = section_for(&project.beside("engine"));
    // This engine counts ids for itself, so the second one must start where the first left off.
    let engine = ENGINE.replace("id=0", r#"id=0; [ -e "$0.ran" ] && id=1; : >"$0.ran""#);
    project.write("../engine", engine).write("note", "hello");
    project.write("../config.toml", format!("[policy]\n{section}"));
    let flags = ["run", "--config", "../config.toml", "--allow", "fs.read"];
    let guest = ["--", "python3", "-c", GUEST, "crash", "note"];
    let (_, unread) = std::io::pipe().unwrap();
    let ran = Finished::of(project.command(&[&flags[..], &guest].concat()).stderr(unread));
    assert!(ran.success().ends_with("exited (exit status: 3)\nhello\n"), "{ran:?}");
}
