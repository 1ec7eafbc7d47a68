//! `tenure audit`, on logs that a real host wrote.

use serde_json::{Value, json};

use crate::support::Project;

fn requests() -> Vec<(&'static str, Value)> {
    vec![
        ("fs.write", json!({"path": "out/a*[1] \"q\".txt ", "text": "x"})),
        ("fs.write", json!({"path": "out/keys/token=abc.txt", "text": "x"})),
        ("fs.read", json!({"path": "src/main.rs"})),
        ("fs.list", json!({"path": "src"})),
        ("fs.grep", json!({"pattern": "main"})),
        ("exec.run", json!({"argv": ["echo", "a b"]})),
        ("exec.run", json!({"argv": ["echo", "a b", "c"], "env": {"LANG": "C"}})),
        ("exec.run", json!({"argv": ["true", "it's", "DB_PASSWORD=two words", "x"]})),
        ("exec.run", json!({"argv": ["test", "-n", "x".repeat(3000)]})),
        ("exec.shell", json!({"command": "printf hi > out/said"})),
    ]
}

/// A project with a log of those requests, and of one that was denied.
fn logged() -> Project {
    let project = Project::new();
    project.write("src/main.rs", "fn main() {}").write("src/lib.rs", "").write("out/kept", "");
    let rules = ["fs.read:src/**", "fs.write:out/**", "exec.run", "exec.env:LANG"];
    let mut flags = vec!["--audit", "../log"];
    flags.extend(rules.iter().flat_map(|rule| ["--allow", rule]));
    let mut server = project.serve(&flags);
    for (method, params) in requests() {
        server.result(method, params);
    }
    server.call("fs.read", json!({"path": "secret\x1b[2J"}));
    project
}

fn report(project: &Project) -> Value {
    project.tenure(&["audit", "--json", "../log"]).json_lines().remove(0)
}

#[test]
fn the_least_grant_covers_the_log_when_fed_back_and_little_else() {
    let project = logged();
    let grant = project.tenure(&["audit", "--grant", "../log"]);
    assert!(!grant.success().contains("two words") && !grant.stdout.contains("secret"));
    project.write("../least.toml", &grant.stdout);
    let mut server = project.serve(&["--config", "../least.toml"]);
    for (method, params) in requests() {
        let reply = server.call(method, params);
        assert!(reply.get("result").is_some(), "{reply}\n{}", grant.stdout);
    }
    for (method, params) in [
        ("fs.read", json!({"path": "src/lib.rs"})),
        ("fs.remove", json!({"path": "out/kept"})),
        ("exec.run", json!({"argv": ["echo", "a"]})),
        ("exec.run", json!({"argv": ["true"]})),
    ] {
        let reply = server.call(method, params);
        assert_eq!(reply["error"]["data"]["kind"], "denied", "{}", grant.stdout);
    }
    assert_eq!(grant.stdout.matches("exec.run:echo").count(), 1);
}

#[test]
fn the_summary_counts_requests_however_the_log_was_saved() {
    let project = logged();
    let text = project.tenure(&["audit", "../log"]);
    assert!(text.success().starts_with("12 requests, 7 with effects, from 2"), "{}", text.stdout);
    assert!(
        text.stdout.contains("Denied\n        1  fs.read secret\\u001b[2J\n"),
        "{}",
        text.stdout
    );
    let expected = report(&project);
    assert_eq!(expected["outcomes"], json!({"ok": 11, "denied": 1}));

    let log = project.read("../log");
    for saved in [format!("\u{feff}{}\r\n", log.replace('\n', "\r\n")), log.trim_end().to_owned()] {
        project.write("../log", saved);
        assert_eq!(report(&project), expected);
    }
    let utf16 =
        format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    assert_eq!(report(project.write("../log", utf16)), expected);
    project.write("../log", "");
    assert_eq!(report(&project)["requests"], 0);
    project.write("../log", "time,method\n1,fs.read\n");
    project.tenure(&["audit", "../log"]).assert_fails(2, "give a file that --audit wrote");
    project.write("../log", log.replace('Z', "+05:30"));
    project.tenure(&["audit", "../log"]).assert_fails(2, "must be in UTC");
    project.write("../log", log.replace(r#"{"v":1"#, r#"{"v":2"#));
    project.tenure(&["audit", "../log"]).assert_fails(2, "line 1: it has format 2");
}

#[test]
fn g06_a_torn_line_is_skipped_and_an_effect_with_no_end_is_reported() {
    let project = logged();
    let log = project.read("../log");
    let lines: Vec<_> = log.lines().collect();
    let torn = format!("{}\n{}\n{}", lines[0], lines[1], &lines[2][..40]);
    for (log, requests) in [(torn.clone(), 2), (format!("{torn}\n{}\n", lines[0]), 3)] {
        project.write("../log", log);
        let run = project.tenure(&["audit", "--json", "../log"]);
        assert!(run.stderr.contains("skipped line 3: it is torn"), "{run:?}");
        let report = run.json_lines().remove(0);
        assert_eq!(
            (&report["requests"], &report["outcomes"]["unknown"]),
            (&json!(requests), &json!(1))
        );
        assert_eq!(report["interrupted"].as_object().unwrap().len(), 1);
    }
}

#[test]
fn the_timeline_has_a_slice_for_each_request_and_none_overlap_in_a_track() {
    let project = logged();
    // As if each had begun well before the one ahead of it ended.
    let log = project.read("../log");
    project.write("../log", log.replace(r#""duration_ms":"#, r#""duration_ms":900"#));
    project.tenure(&["audit", "../log", "--timeline", "../trace.json"]).success();
    let trace: Value = project.read("../trace.json").parse().unwrap();
    let slices = trace["traceEvents"].as_array().unwrap();
    assert_eq!((slices.len(), &slices[3]["name"]), (12, &json!("fs.read src/main.rs")));
    let number = |slice: &Value, key| slice[key].as_u64().unwrap();
    for (at, slice) in slices.iter().enumerate() {
        assert!(slice["ph"] == "X" && number(slice, "dur") >= 9_000_000);
        for earlier in slices[..at].iter().filter(|it| it["tid"] == slice["tid"]) {
            assert!(number(earlier, "ts") + number(earlier, "dur") <= number(slice, "ts"));
        }
    }
    project.tenure(&["audit", "../log", "--timeline", "../log"]).assert_fails(2, "the log itself");
}

#[test]
fn g14_a_log_with_endless_names_gives_a_bounded_report_and_a_usable_grant() {
    let project = logged();
    let log = project.read("../log");
    let read = log.lines().find(|line| line.contains("src/main.rs")).unwrap();
    let name = |number| format!("src/{number:0200}");
    let lines = (0..4000).map(|number| {
        read.replace("src/main.rs", &name(number)).replace("guest", &number.to_string()) + "\n"
    });
    project.write("../log", lines.collect::<String>());
    assert_eq!(report(&project)["principals"]["(others)"], 3000);
    project.write("../least.toml", project.tenure(&["audit", "--grant", "../log"]).success());
    for number in [0, 3999] {
        project.tenure(&["check", "--config", "../least.toml", "fs.read", &name(number)]).success();
    }
}

#[test]
fn the_least_grant_covers_what_lies_beneath_a_folder_whose_name_needs_escapes() {
    let project = logged();
    let log = project.read("../log");
    let read = log.lines().find(|line| line.contains("src/main.rs")).unwrap();
    let paths = ["app/[id]", "app/[id]/page.tsx", "keys/{a}/***", "old ", "old /b"];
    project.write("../log", paths.map(|path| read.replace("src/main.rs", path) + "\n").concat());
    project.write("../least.toml", project.tenure(&["audit", "--grant", "../log"]).success());
    for path in ["app/[id]/page.tsx", "keys/{a}/masked", "old /b"] {
        project.tenure(&["check", "--config", "../least.toml", "fs.read", path]).success();
    }
}

#[test]
fn a_denied_line_is_listed_with_all_its_parts() {
    let project = Project::new();
    let mut server = project.serve(&["--audit", "../log", "--allow", "exec.run:echo"]);
    server.call("exec.shell", json!({"command": "echo a && touch b"}));
    assert_eq!(report(&project)["denied"], json!({"exec.shell echo a, exec.run:touch b": 1}));
}
