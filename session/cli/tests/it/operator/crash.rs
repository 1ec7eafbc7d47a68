//! What a killed host leaves to the next one.

use serde_json::json;

use super::{approval, in_ps, node};
use crate::support::Project;

#[test]
fn g13_records_survive_a_killed_host_and_approvals_do_not() {
    let project = Project::new();
    let flags = ["--ask", "exec.run", "--approver", "operator", "--audit", "../log"];
    let brief = json!({"argv": ["sleep", "0"]});
    let mut first = project.serve(&flags);
    first.send("exec.run", brief.clone());
    project.tenure(&["approve", &approval(&project), "--always"]).success();
    assert_eq!(first.reply()["result"]["code"], 0);
    // Nobody approves this one: it runs on the stored rule.
    first.send("exec.run", json!({"argv": ["sleep", "0", "300"]}));
    node(&project, "request");
    first.kill();

    let log = project.read("../log");
    let report = project.tenure(&["audit", "--json", "../log"]).json_lines().remove(0);
    assert_eq!(report["outcomes"], json!({"ok": 2, "unknown": 1}), "{log}");
    assert!(report["interrupted"].to_string().contains("sleep 0 300"), "{report}");

    let second = project.serve(&flags);
    second.send("exec.run", brief);
    let asked = in_ps(&project, |host| host["approvals"].get(0).cloned());
    assert_eq!(asked["resources"], json!(["exec.run:sleep 0"]));
    let longer = project.read("../log");
    assert!(longer.len() > log.len() && longer.starts_with(&log), "{longer}");
}
