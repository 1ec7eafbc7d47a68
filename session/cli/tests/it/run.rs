use std::io::Read;

use rustix::process::Signal;

use crate::support::{Finished, Project, TENURE};

#[test]
fn a_python_agent_reads_and_runs_git_log_in_a_real_repository_and_no_more() {
    let agent = r#"
import tenure
print(tenure.call("fs.read", {"path": "notes.txt"})["text"], end="")
print(tenure.call("exec.run", {"argv": ["git", "log", "--format=%s"]})["stdout"], end="")
for method, params in [("exec.run", {"argv": ["git", "push"]}), ("fs.write", {"path": "a b", "text": ""})]:
    try:
        tenure.call(method, params)
    except tenure.Error as error:
        print(error.kind, error.data["rule"], error.data["rule"] in str(error))
"#;
    let project = Project::new();
    project.write("notes.txt", "héllo\n").write("some_agent.py", agent);
    project.commit("First");
    let rules = ["--allow", "fs.read", "--allow", "exec.run:git log"];
    let run = project.tenure(&[&["run"], &rules[..], &["--", "python3", "some_agent.py"]].concat());
    let expected = "héllo\nFirst\ndenied exec.run:git push True\ndenied fs.write:a b True\n";
    assert_eq!((run.success(), run.stderr.as_str()), (expected, ""));
}

#[test]
fn a_shell_guest_speaks_on_its_descriptor_and_keeps_its_own_streams() {
    let script =
        r#"read -r line; echo "$line" >&$TENURE_FD; head -n 1 <&$TENURE_FD; echo aside >&2"#;
    let project = Project::new();
    let mut host = project.start(&["run", "--", "sh", "-c", script]);
    host.write_line(r#"{"jsonrpc":"2.0","id":1,"method":"host.ping"}"#);
    assert_eq!(host.line(), r#"{"jsonrpc":"2.0","id":1,"result":{}}"#);
    assert_eq!((host.error_line().as_str(), host.status()), ("aside", Some(0)));
}

#[test]
fn the_exit_status_is_the_guests_or_says_what_went_wrong() {
    let project = Project::new();
    project.write("data.txt", "not a program");
    project.tenure(&["run", "--", "sh", "-c", "exit 7"]).assert_fails(7, "");
    project.tenure(&["run", "--", "sh", "-c", "kill -9 $$"]).assert_fails(137, "");
    project.tenure(&["run", "--", "no-such-program-anywhere"]).assert_fails(127, "not found");
    project.tenure(&["run", "--", "./data.txt"]).assert_fails(126, "cannot be run");
    for (flags, complaint) in [
        (["--allow", "fs.raed"], "--allow: bad rule \"fs.raed\""),
        (["--deny", "exec.run:'git"], "quote"),
        (["--timeout", "5"], "500ms, 30s or 10m"),
        (["--grace", "0s"], "more than zero"),
        (["--root", "missing"], "root folder"),
        (["--audit", "missing/log"], "audit log"),
        (["--expose", "missing"], "cannot expose"),
        (["--env", "A=b"], "name alone"),
    ] {
        project.tenure(&["run", flags[0], flags[1], "--", "true"]).assert_fails(2, complaint);
    }
}

#[test]
fn g11_a_signal_shuts_down_in_order() {
    let guest = r#"
import signal, tenure
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
try:
    argv = ["sh", "-c", "echo up; sleep 300"]
    tenure.call("exec.run", {"argv": argv}, on_progress=lambda _: print("running", flush=True))
except tenure.Error as error:
    print(error.data["reason"], error.data["effect_started"], flush=True)
print(signal.sigwait([signal.SIGTERM]).name)
"#;
    let project = Project::new();
    for (signal, status) in [(Signal::TERM, 143), (Signal::INT, 130)] {
        let args = ["run", "--allow", "exec.run:sh", "--", "python3", "-c", guest];
        let mut host = project.start(&args);
        assert_eq!(host.line(), "running");
        host.signal(signal);
        assert_eq!([host.line(), host.line()], ["shutdown True", "SIGTERM"]);
        assert_eq!(host.status(), Some(status));
    }
}

#[test]
fn a_second_signal_does_not_wait() {
    // A reply that is never read keeps an orderly shutdown waiting for twice the grace.
    let project = Project::new();
    let mut host = project.start(&["serve", "--stdio", "--grace", "1h"]);
    host.send("host.ping", serde_json::json!({"a": "x".repeat(4 << 20)}));
    host.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    host.signal(Signal::TERM);
    host.signal(Signal::INT);
    assert!(matches!(host.status(), Some(130 | 143)));
}

#[test]
fn under_a_daemon_a_guests_exit_hangs_up_on_nobody() {
    let daemon = r#"
import os, signal, subprocess, sys
os.setsid()
stopped = subprocess.Popen(["sleep", "300"])
try:
    stopped.send_signal(signal.SIGSTOP)
    os.waitpid(stopped.pid, os.WUNTRACED)
    signal.signal(signal.SIGHUP, lambda *_: print("hung up"))
    subprocess.run([sys.argv[1], "run", "--", "true"], check=True)
finally:
    stopped.kill()
print(signal.Signals(-stopped.wait()).name)
"#;
    let project = Project::new();
    let mut python = project.program("python3");
    assert_eq!(Finished::of(python.args(["-c", daemon, TENURE])).success(), "SIGKILL\n");
}
