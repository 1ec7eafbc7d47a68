use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Finished, Project, Running};

const TOKEN: &str = "a-token-of-32-characters-1234567";
const SERVE: [&str; 5] = ["serve", "--http", "localhost:0", "--token-env", "SIDECAR"];

struct Sidecar {
    host: Running,
    address: String,
}

impl Sidecar {
    fn start(project: &Project, flags: &[&str]) -> Self {
        let mut command = project.command(&[&SERVE[..], flags].concat());
        command.env("SIDECAR", TOKEN).env("TENURE_LOG", "debug");
        let mut host = Running::start(command);
        let address = loop {
            if let Some(address) = host.error_line().strip_prefix("tenure: listening on http://") {
                break address.to_owned();
            }
        };
        Self { host, address }
    }

    fn send(&self, token: &str, path: &str, body: &Value) -> TcpStream {
        let (mut stream, body) = (TcpStream::connect(&self.address).unwrap(), body.to_string());
        let request = format!(
            "POST {path} HTTP/1.1\r\nHost: {}\r\nAuthorization: Bearer {token}\r\nConnection: close\
             \r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            self.address,
            body.len(),
        );
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    fn post(&self, path: &str, body: &Value) -> (u16, Value) {
        reply(self.send(TOKEN, path, body))
    }
}

fn reply(mut stream: TcpStream) -> (u16, Value) {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    (text[9..12].parse().unwrap(), text.split_once("\r\n\r\n").unwrap().1.parse().unwrap())
}

#[test]
fn g14_a_sidecar_serves_its_token_s_holder_and_logs_no_payload() {
    let project = Project::new();
    project.write("notes.txt", "private words");
    let mut sidecar = Sidecar::start(&project, &["--allow", "fs.read", "--allow", "llm.*"]);
    let (path, params) = ("/v1/call/fs.read", json!({"path": "notes.txt"}));
    let (status, result) = sidecar.post(path, &params);
    assert_eq!((status, &result["text"]), (200, &json!("private words")));
    assert_eq!(reply(sidecar.send("private-guess", path, &params)).0, 401);
    let chat = json!({"model": "x", "messages": [{"role": "user", "content": "private prompt"}]});
    let (status, body) = sidecar.post("/v1/chat/completions", &chat);
    assert_eq!((status, &body["error"]["code"]), (503, &json!("not_configured")));

    sidecar.host.signal(Signal::TERM);
    let mut log = String::new();
    sidecar.host.0.stderr.take().unwrap().read_to_string(&mut log).unwrap();
    assert_eq!(sidecar.host.status(), Some(143));
    assert!(log.contains("invalid_token") && log.contains("status=200"), "{log}");
    assert!(!log.contains("private") && !log.contains(TOKEN), "{log}");
}

#[test]
fn g05_g11_a_signal_answers_what_is_in_flight_and_leaves_no_process() {
    let project = Project::new();
    let fifo = project.root().join("pid");
    rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, 0o600.into()).unwrap();
    let mut sidecar = Sidecar::start(&project, &["--allow", "exec.run:sh", "--no-sandbox"]);
    let params = json!({"argv": ["sh", "-c", "echo $$ > pid; exec sleep 300"]});
    let waiting = sidecar.send(TOKEN, "/v1/call/exec.run", &params);
    let process = Path::new("/proc").join(std::fs::read_to_string(fifo).unwrap().trim());
    assert!(process.exists());

    sidecar.host.signal(Signal::TERM);
    let (status, body) = reply(waiting);
    assert_eq!((status, &body["error"]["data"]["reason"]), (401, &json!("shutdown")));
    assert!(!process.exists());
    assert_eq!(sidecar.host.status(), Some(143));
}

#[test]
fn g08_a_policy_check_says_what_the_real_call_then_gets() {
    let project = Project::new();
    for file in ["src/a.rs", "src/.env", "src/ask.rs", "private/key"] {
        project.write(file, "");
    }
    symlink("../private", project.root().join("src/link")).unwrap();
    let rules = [
        ["--allow", "fs.read:src/**"],
        ["--ask", "fs.read:src/ask.rs"],
        ["--deny", "fs.*:**/.env"],
        ["--allow", "exec.run:echo"],
        ["--ask", "exec.network:echo far"],
        ["--approver", "none"],
    ];
    let sidecar = Sidecar::start(&project, &rules.concat());
    for (method, resource, verdict) in [
        ("fs.read", "private/../src/a.rs", "allow"),
        ("fs.read", "src/ask.rs", "ask"),
        ("fs.read", "src/.env", "deny"),
        ("fs.read", "src/link/key", "deny"),
        ("fs.read", "../elsewhere", "deny"),
        ("fs.remove", "src/a.rs", "deny"),
        ("exec.run", "echo near", "allow"),
        ("exec.run", "echo far", "ask"),
        ("exec.run", "true", "deny"),
        ("exec.shell", "echo a | echo b", "allow"),
        ("exec.shell", "echo a && touch marker", "deny"),
    ] {
        let question = json!({"method": method, "resource": resource, "root": "/"});
        let (status, answer) = sidecar.post("/v1/policy/check", &question);
        assert_eq!((status, &answer["verdict"]), (200, &json!(verdict)), "{resource}");

        let params = match method {
            "exec.run" => json!({"argv": resource.split(' ').collect::<Vec<_>>()}),
            "exec.shell" => json!({"command": resource}),
            _ => json!({"path": resource}),
        };
        let real = match sidecar.post(&format!("/v1/call/{method}"), &params) {
            (200, _) => "allow",
            (403, body) if body.to_string().contains("approv") => "ask",
            (403, _) => "deny",
            other => panic!("{other:?}"),
        };
        assert_eq!(real, verdict, "{resource}");
    }
    let check = |question| sidecar.post("/v1/policy/check", &question);
    assert_eq!(check(json!({"method": "fs.read", "resource": ".env"})).1["rule"], "fs.*:**/.env");
    assert_eq!(check(json!({"method": "fs.raed"})).0, 404);
    assert_eq!(check(json!({"method": "exec.run", "resource": "echo 'x"})).0, 400);
}

#[test]
fn a_sidecar_needs_a_loopback_address_and_a_long_token() {
    let project = Project::new();
    let serve =
        |args: &[&str], token: &str| Finished::of(project.command(args).env("SIDECAR", token));
    serve(&SERVE, &TOKEN[1..]).assert_fails(2, "this one has 31");
    serve(&SERVE[..3], TOKEN).assert_fails(2, "--token-env");
    serve(&["serve", "--stdio", "--token-env", "SIDECAR"], TOKEN).assert_fails(2, "--token-env");
    for address in ["0.0.0.0:0", "[::]:0", "page.example:80", "127.0.0.1"] {
        serve(&["serve", "--http", address, "--token-env", "SIDECAR"], TOKEN)
            .assert_fails(2, "loopback");
    }
    let mistaken = serve(&["serve", "--http", "0", "--token-env", TOKEN], TOKEN);
    mistaken.assert_fails(2, "is not set");
    assert!(!mistaken.stderr.contains(TOKEN));

    let taken = Sidecar::start(&project, &[]);
    serve(&["serve", "--http", &taken.address, "--token-env", "SIDECAR"], TOKEN)
        .assert_fails(125, "cannot listen");
}

#[test]
fn the_config_file_sets_the_limits() {
    let project = Project::new();
    project.write("../größe.toml", "\u{feff}[bridge]  \r\nmax_body_bytes = 2000\r\n");
    let sidecar = Sidecar::start(&project, &["--config", "../größe.toml"]);
    let ping = |size| sidecar.post("/v1/call/host.ping", &json!({"a": "a".repeat(size)})).0;
    assert_eq!((ping(1900), ping(2000)), (200, 413));
}

#[test]
fn a_policy_check_knows_aliases_and_starts_no_server() {
    let project = Project::new();
    let model = "api = 'openai'\nurl = 'http://127.0.0.1:1/v1'\nmodel = 'never-called'";
    let server = format!("command = ['/usr/bin/touch', {:?}]", project.beside("started"));
    let config = format!(
        "[llm.models.default]\n{model}\n[llm.models.dear]\n{model}\n[mcp.servers.git]\n{server}"
    );
    project.write("../tenure.toml", config);
    let rules = ["--allow", "llm.*:default", "--allow", "mcp.git.status"];
    let sidecar = Sidecar::start(&project, &[&["--config", "../tenure.toml"], &rules[..]].concat());
    for (method, resource, verdict) in [
        ("llm.chat", Some("no-alias"), "allow"),
        ("llm.chat", Some("dear"), "deny"),
        ("mcp.git.status", None, "allow"),
        ("mcp.git.reset", None, "deny"),
    ] {
        let question = json!({"method": method, "resource": resource});
        assert_eq!(sidecar.post("/v1/policy/check", &question).1["verdict"], verdict, "{question}");
    }
    assert!(!project.beside("started").exists());
}

#[test]
fn g08_g10_a_policy_check_asks_the_policy_engine_about_what_the_real_call_would_show_it() {
    let engine = r#"
import json, sys
for request in map(json.loads, sys.stdin):
    result = {"protocolVersion": 1}
    if request["method"] == "policy/check":
        verdicts = {"key": "deny", "echo no": "deny", "doubted": "ask"}
        result = {"verdict": verdicts.get(request["params"]["resource"], "allow"), "reason": "mine"}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)"#;
    let project = Project::new();
    project.write("../engine.py", engine);
    let command = format!("['/usr/bin/env', 'python3', {:?}]", project.beside("engine.py"));
    let waits = "timeout = '1m'\nstart_timeout = '1m'";
    project.write("../tenure.toml", format!("[policy]\ncommand = {command}\n{waits}"));
    let flags = ["--config", "../tenure.toml", "--allow", "fs.read", "--allow", "exec.run:echo"];
    let sidecar = Sidecar::start(&project, &flags);
    for (method, resource, verdict, reason) in [
        ("fs.read", "note", "allow", "fs.read"),
        ("fs.read", "./key", "deny", "mine"),
        ("fs.read", "doubted", "ask", "approval"),
        ("exec.run", "echo  'no'", "deny", "mine"),
        ("exec.shell", "echo yes; echo no; echo yes", "deny", "mine"),
    ] {
        let question = json!({"method": method, "resource": resource});
        let (_, answer) = sidecar.post("/v1/policy/check", &question);
        assert_eq!(answer["verdict"], verdict, "{resource}: {answer}");
        assert!(answer["reason"].as_str().unwrap().contains(reason), "{answer}");
    }
}
