//! The official Python SDKs, unchanged and sandboxed.

use serde_json::{Value, json};

use crate::support::{Project, Running, installed, model_section};
use crate::upstream::{Answer, GREETING, KEY, Upstream};

/// A secret that the host knows only by its format. It is in two pieces for the sake of scanners.
const STRAY_KEY: &str = concat!("ghp_", "0123456789abcdefghijABCDEFGHIJ012345");

struct Agent {
    host: Running,
    _project: Project,
}

impl Agent {
    fn start(api: &str, upstream: &Upstream, settings: &str) -> Self {
        let project = Project::new();
        project.write("../tenure.toml", model_section("default", api, &upstream.url()) + settings);
        project.write("../agent.py", include_str!("sdk_agent.py"));
        project.write("notes.txt", format!("from the file: {KEY} {STRAY_KEY}"));

        let mut command = project.command(&["run", "--bridge", "--config", "../tenure.toml"]);
        command.args(["--allow", "llm.*:default", "--allow", "fs.read", "--"]);
        command.arg(installed("sdks/bin/python")).args(["../agent.py", api]).env("MODEL_KEY", KEY);
        let mut host = Running::start(command);
        assert_eq!(host.line(), "\"ready\"");
        Self { host, _project: project }
    }

    fn perform(&mut self, step: &str) -> Value {
        self.host.write_line(step);
        self.host.line().parse().unwrap()
    }
}

fn raised(class: &str, code: &str) -> Value {
    json!({"raised": class, "code": code})
}

fn exercise(api: &str) {
    let upstream = Upstream::start();
    let supervision = "[bridge.supervision]";
    let mut agent = Agent::start(api, &upstream, supervision);
    let token = agent.perform("key").as_str().unwrap().to_owned();
    assert_ne!(token, KEY);
    assert_eq!(agent.perform("peek notes.txt")["raised"], "FileNotFoundError");
    assert_eq!(agent.perform("models"), json!(["default"]));

    let text = format!("héllo {KEY} {STRAY_KEY}");
    assert_eq!(agent.perform(&format!("plain {text}")), GREETING);
    upstream.then(Answer::Text("Héllo\nthere\n".into()));
    assert_eq!(agent.perform(&format!("streamed {text}")), json!(["Héllo\n", "there\n"]));
    upstream.then(Answer::Tool("read".into(), json!({"path": "notes.txt"})));
    assert_eq!(agent.perform(&format!("with_tool {text}")), GREETING);
    let seen = upstream.seen();
    assert!(seen.iter().all(|seen| seen.body["messages"].to_string().contains("héllo")));
    assert!(seen[3].body["messages"][2].to_string().contains("from the file"));

    // The SDK tries three times by itself.
    upstream.then(Answer::Status(500, "no".into()));
    upstream.then(Answer::RateLimited(0)).then(Answer::RateLimited(0));
    assert_eq!(agent.perform("plain hi"), json!({"raised": "RateLimitError", "code": null}));
    upstream.then(Answer::Status(400, "no".into())).then(Answer::Cut(3));
    assert_eq!(agent.perform("streamed hi"), json!({"raised": "BadRequestError", "code": null}));
    assert_eq!(agent.perform("streamed hi")["raised"], "APIConnectionError");

    upstream.then(Answer::Stall(3)).then(Answer::Stall(3));
    assert_eq!([agent.perform("open hi"), agent.perform("close")], [Value::Null, Value::Null]);
    upstream.wait_for_drops(1);
    assert_eq!([agent.perform("open hi"), agent.perform("crash")], [Value::Null, json!("ready")]);
    upstream.wait_for_drops(2);
    assert_ne!(agent.perform(&format!("key {token}")), token);
    assert_eq!(agent.perform("plain hi"), raised("AuthenticationError", "invalid_token"));
    agent.host.0.stdin = None;
    assert_eq!(agent.host.status(), Some(0));

    assert_eq!(upstream.seen().len(), 11);
    for seen in upstream.seen() {
        let headers = format!("{:?}", seen.headers);
        assert!(
            headers.contains(KEY) && !headers.contains(&token) && !headers.contains("stainless")
        );
        assert!(!seen.text.contains(KEY) && !seen.text.contains(STRAY_KEY), "{}", seen.text);
        assert_eq!(seen.body["model"], "real-default");
    }
}

#[test]
fn g05_g13_g14_the_openai_sdk_works_unchanged_and_never_holds_the_key() {
    exercise("openai");
}

#[test]
fn g05_g13_g14_the_anthropic_sdk_works_unchanged_and_never_holds_the_key() {
    exercise("anthropic");
}

#[test]
fn g08_a_call_over_the_budget_is_refused_and_never_goes_upstream() {
    let upstream = Upstream::start();
    let mut agent = Agent::start("anthropic", &upstream, "[budget]\ntokens = 5");
    assert_eq!(agent.perform("plain hi")["code"], "over_budget");
    assert!(upstream.seen().is_empty());
}
