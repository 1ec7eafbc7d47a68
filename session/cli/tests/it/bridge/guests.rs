use std::collections::HashSet;
use std::net::TcpListener;

use crate::support::{Finished, Project};

#[test]
fn g13_no_guest_or_command_inherits_a_real_key() {
    let project = Project::new();
    let config = r#"
        [exec]
        env = ["MODEL_KEY", "HARMLESS"]
        [llm.models.default]
        api = "openai"
        url = "http://127.0.0.1:1/v1"
        model = "never-called"
        key_env = "MODEL_KEY"
    "#;
    project.write("../tenure.toml", config);
    let variables = [
        ("MODEL_KEY", "real-0123456789abcdef"),
        ("A_COPY", "Bearer real-0123456789abcdef"),
        ("OPENAI_API_KEY", "real-openai"),
        ("ANTHROPIC_AUTH_TOKEN", "real-anthropic"),
        ("HARMLESS", "kept"),
    ];
    let code = r#"
import os, tenure
for name, value in os.environ.items():
    print(f"{name}={value}")
print(tenure.call("exec.run", {"argv": ["env"]})["stdout"])"#;
    let by_name = variables.map(|(name, _)| ["--env", name]).concat();
    for flags in [&by_name[..], &["--no-sandbox"]] {
        let run = ["run", "--bridge", "--config", "../tenure.toml", "--allow", "exec.run:env"];
        let mut command = project.command(&[&run[..], flags, &["python3", "-c", code]].concat());
        let finished = Finished::of(command.envs(variables));
        let seen = finished.success();
        assert!(!seen.contains("=real-") && !seen.contains(" real-"), "a key is inherited");
        assert_eq!(seen.matches("HARMLESS=kept").count(), 2);

        let value = |name: &str| {
            seen.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap()
        };
        let (token, url) = (value("TENURE_TOKEN"), value("TENURE_URL"));
        assert_eq!([value("OPENAI_API_KEY"), value("ANTHROPIC_API_KEY")], [token; 2]);
        assert_eq!(
            [value("OPENAI_BASE_URL"), value("ANTHROPIC_BASE_URL")],
            [&format!("{url}/v1"), url]
        );
        assert!(token.len() == 64 && url.starts_with("http://127.0.0.1:"));
    }
}

#[test]
fn a_guest_reaches_the_bridge_s_port_and_no_other() {
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let code = r#"
import os, socket, sys
for port in os.environ["TENURE_URL"].split(":")[-1], sys.argv[1]:
    try:
        socket.socket().connect(("127.0.0.1", int(port)))
        print("connected")
    except PermissionError:
        print("refused")"#;
    let port = other.local_addr().unwrap().port().to_string();
    let run = Project::new().tenure(&["run", "--bridge", "python3", "-c", code, &port]);
    assert_eq!(run.success(), "connected\nrefused\n");
}

#[test]
fn g13_a_supervised_guest_is_restarted_three_times_each_with_a_fresh_token() {
    let script = "echo $TENURE_TOKEN; exit 7";
    let run = Project::new().tenure(&["run", "--bridge", "--supervise", "sh", "-c", script]);
    run.assert_fails(7, "given up");
    assert_eq!(run.stdout.lines().collect::<HashSet<_>>().len(), 4);

    let run = Project::new().tenure(&["run", "--bridge", "sh", "-c", script]);
    assert_eq!((run.status, run.stdout.lines().count()), (7, 1));
}

#[test]
fn the_config_file_sets_how_a_guest_is_supervised() {
    let project = Project::new();
    let run = |keys: &str, guest: &[&str]| {
        project.write("../tenure.toml", format!("[bridge.supervision]\nmax_restarts = 0\n{keys}"));
        project.tenure(&[&["run", "--bridge", "--config", "../tenure.toml"], guest].concat())
    };
    run("start_deadline = '50ms'", &["sleep", "300"]).assert_fails(143, "start deadline");
    let hog = "import time; held = b'x' * (80 << 20); time.sleep(300)";
    run("memory_mib = 50", &["python3", "-c", hog]).assert_fails(137, "over its cap");
    let polite = r#"
import os, signal, time, urllib.request as http
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
headers = {"x-api-key": os.environ["TENURE_TOKEN"]}
http.urlopen(http.Request(os.environ["TENURE_URL"] + "/v1/health", None, headers))
time.sleep(300)"#;
    run("probe_interval = '20ms'", &["python3", "-c", polite]).assert_fails(125, "health probes");
    run("health_url = 'http://127.0.0.1:1/'", &["true"]).assert_fails(2, "cannot listen");
    project.tenure(&["run", "--supervise", "true"]).assert_fails(2, "--bridge");
}
