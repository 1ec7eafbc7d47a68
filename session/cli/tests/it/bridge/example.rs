use serde_json::json;

use crate::support::{Finished, Project, model_section};
use crate::upstream::{Answer, KEY, Upstream};

#[test]
fn the_example_agent_mends_a_failing_test_within_its_grant() {
    let (project, upstream) = (Project::new(), Upstream::start());
    project.write("../tenure.toml", model_section("default", "openai", &upstream.url()));
    project.write("src/add.sh", "add() { echo $(($1 - $2)); }\n");
    project.write("test.sh", ". src/add.sh; [ $(add 2 3) = 5 ]\n");
    let test = json!({"argv": ["sh", "test.sh"]});
    let steps = [
        ("exec_run", test.clone(), "\"code\": 1"),
        ("fs_read", json!({"path": "src/add.sh"}), "$1 - $2"),
        ("fs_write", json!({"path": "test.sh", "text": "true"}), "is denied"),
        ("fs_remove", json!({"path": "src/add.sh"}), "one of the tools"),
        ("fs_edit", json!({"path": "src/add.sh", "old_text": " - ", "new_text": " + "}), "{"),
        ("exec_run", test, "\"code\": 0"),
    ];
    for (tool, arguments, _) in steps.clone() {
        upstream.then(Answer::Tool(tool.into(), arguments));
    }
    upstream.then(Answer::Text("It subtracted.".into()));

    let mut command = project.command(&["run", "--config", "../tenure.toml"]);
    for rule in ["llm.chat", "fs.read", "fs.write:src/**", "exec.run:sh test.sh"] {
        command.args(["--allow", rule]);
    }
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/coder.py");
    command.args(["python3", example, "Make the test pass"]).env("MODEL_KEY", KEY);
    assert_eq!(Finished::of(&mut command).success(), "It subtracted.\n");
    assert!(project.read("src/add.sh").contains("$1 + $2"));

    let last = upstream.seen().pop().unwrap().body;
    assert_eq!(last["messages"][1]["content"], "Make the test pass");
    assert!(last["tools"].to_string().contains("exec_run"));
    for (turn, (tool, _, result)) in steps.iter().enumerate() {
        let told = last["messages"][3 + 2 * turn]["content"].as_str().unwrap();
        assert!(told.contains(result), "{tool}: {told}");
    }
}
