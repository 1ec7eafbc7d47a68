//! `tenure mcp`, with the official Python SDK as its client.

#[expect(dead_code, reason = "only the tests of tenure-mcp use them all")]
#[path = "../../../mcp/tests/it/support.rs"]
mod clients;
mod code;

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Finished, Project, Running};

/// Runs a scene of mcp/client.py on each transport and each revision.
fn perform(scene: &str) {
    let build_folder = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let python = build_folder.join("tools/sdks/bin/python");
    assert!(python.exists(), "{python:?} is missing; run `cargo xtask test`, which installs it");
    for transport in ["stdio", "http"] {
        for mode in ["legacy", "auto"] {
            let (project, mut client) = (Project::new(), Command::new(&python));
            let tenure = project.command(&[]);
            client.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/mcp/client.py"));
            client.arg(tenure.get_program()).args([transport, mode, scene]);
            client.envs(tenure.get_envs().filter_map(|(name, value)| Some((name, value?))));
            client.env("NO_PROXY", "*").env("no_proxy", "*").current_dir(project.root());
            let finished = Finished::of(&mut client);
            assert_eq!(finished.status, 0, "{transport}, {mode}: {}", finished.stderr);
        }
    }
}

#[test]
fn the_sdk_lists_and_calls_tools_and_hears_their_progress() {
    perform("lists_and_calls");
}

#[test]
fn g05_the_sdk_cancels_a_process_tree_with_no_survivor() {
    perform("cancels");
}

#[test]
fn g10_the_sdk_approves_and_declines_by_elicitation() {
    perform("elicits");
}

#[test]
fn the_sdk_reaches_a_published_server_through_the_door_and_the_proxy() {
    perform("proxies");
}

/// The lines of a client that has no elicitation, and makes one call.
fn calling(tool: &str, arguments: Value) -> String {
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let params = json!({"name": tool, "arguments": arguments, "_meta": meta});
    format!("{}\n", json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}))
}

#[test]
fn requests_from_a_file_are_answered_and_code_run_can_be_denied() {
    let project = Project::new();
    project.write("in.jsonl", format!("\u{feff}{}", calling("code_run", json!({"code": ""}))));
    for (flags, is_denied) in
        [(&["mcp", "--drain", "5m"][..], false), (&["mcp", "--deny", "code.run"], true)]
    {
        let input = fs::File::open(project.root().join("in.jsonl")).unwrap();
        let finished = Finished::of(project.command(flags).stdin(input));
        assert_eq!(finished.json_lines()[0]["result"]["isError"], is_denied, "{finished:?}");
        assert_eq!(finished.stderr, "");
    }
}

#[test]
fn g05_a_client_that_stops_reading_ends_its_requests_without_the_drain() {
    let project = Project::new();
    let mut host =
        Running::start(project.command(&["mcp", "--allow", "exec.run", "--drain", "1h"]));
    let call = calling("exec_run", json!({"argv": ["sh", "-c", "echo on; sleep 3600"]}));
    let call = call.replace(r#""_meta":{"#, r#""_meta":{"progressToken":1,"#);
    host.0.stdin.take().unwrap().write_all(call.as_bytes()).unwrap();
    assert!(host.line().contains("notifications/progress"));
    drop(host.0.stdout.take());
    assert_eq!(host.status(), Some(0));
}

#[test]
fn the_operator_answers_for_a_client_without_elicitation() {
    let project = Project::new();
    let mut host =
        Running::start(project.command(&["mcp", "--ask", "fs.write", "--approver", "operator"]));
    let call = calling("fs_write", json!({"path": "a.txt", "text": "new"}));
    host.0.stdin.as_mut().unwrap().write_all(call.as_bytes()).unwrap();
    assert!(host.error_line().contains("tenure approve"));
    project.tenure(&["approve", "a1"]).success();
    assert_eq!(host.line().parse::<Value>().unwrap()["result"]["isError"], false);
    assert_eq!(fs::read_to_string(project.root().join("a.txt")).unwrap(), "new");
}

#[test]
fn http_wants_a_loopback_address_and_a_token() {
    let project = Project::new();
    project.tenure(&["mcp", "--http", "127.0.0.1:0"]).assert_fails(2, "--token-env");
    project.tenure(&["mcp", "--token-env", "UNSET"]).assert_fails(2, "--http");
    for (address, complaint) in [("127.0.0.1:0", "is not set"), ("0.0.0.0:0", "loopback")] {
        project
            .tenure(&["mcp", "--http", address, "--token-env", "UNSET"])
            .assert_fails(2, complaint);
    }
}

#[test]
fn a_config_that_names_code_run_suits_every_command() {
    let project = Project::new();
    let checked = |flags: &[&str]| project.tenure(&[&["check", "code.run"], flags].concat());
    assert!(checked(&[]).stdout.starts_with("allow"));
    assert!(checked(&["--deny", "code.run"]).stdout.starts_with("deny"));

    let script = "const {capabilities} = await host.call('host.capabilities', {})
        console.log(capabilities.some(it => it.name == 'code.run'))
        await host.call('code.run', {code: ''}).catch(error => console.log(error.message))";
    project.write("a.js", script);
    for (rules, expected) in [
        ("", "false\n"),
        ("[grant]\ndeny = ['code.run']", "false\n"),
        ("[grant]\nallow = ['code.run']", "true\nfailed: only `tenure mcp`"),
    ] {
        project.write("tenure.toml", rules);
        let finished = project.tenure(&["eval", "--config", "tenure.toml", "a.js"]);
        assert!(finished.stdout.starts_with(expected), "{finished:?}");
    }
}
