//! `tenure ps` and `tenure revoke`, and the control socket behind them.

#![cfg(target_os = "linux")]

mod audit;
mod crash;
mod embedded;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, WaitOptions, waitpid};
use serde_json::{Value, json};

use crate::support::{Finished, Project, Running, TENURE, until};

/// Runs `tenure ps` until `find` finds something in what the one host says.
#[track_caller]
pub fn in_ps<T>(project: &Project, find: impl Fn(&Value) -> Option<T>) -> T {
    let mut found = None;
    until("`tenure ps` showed it", || {
        found = project.tenure(&["ps", "--json"]).stdout.parse().ok().and_then(|host| find(&host));
        found.is_some()
    });
    found.unwrap()
}

/// The id of the oldest approval, once there is one.
pub fn approval(project: &Project) -> String {
    in_ps(project, |host| Some(host["approvals"][0]["id"].as_str()?.to_owned()))
}

/// A node of this kind that owns something, once there is one.
pub fn node(project: &Project, kind: &str) -> Value {
    let is_running = |node: &&Value| node["kind"] == kind && node["labels"] != json!([]);
    in_ps(project, |host| host["tree"].as_array()?.iter().find(is_running).cloned())
}

fn socket_of(host: &Running, folder: &Path) -> PathBuf {
    folder.join(format!("{}.sock", host.pid()))
}

/// Whether the process that a node's label names still exists.
fn is_alive(node: &Value) -> bool {
    let label = node["labels"][0].as_str().unwrap();
    let id = label.split(|c: char| !c.is_ascii_digit()).find(|it| !it.is_empty()).unwrap();
    Path::new("/proc").join(id).exists()
}

#[test]
fn g05_revoke_cuts_a_request_or_a_lease_and_reports_once_it_is_quiet() {
    let project = Project::new();
    let mut server = project.serve(&["--allow", "exec.run:sleep"]);
    server.call("exec.start", json!({"argv": ["sleep", "300"]}));
    server.send("exec.run", json!({"argv": ["sleep", "301"]}));
    let (request, lease) = (node(&project, "request"), node(&project, "lease"));
    assert_eq!(request["resources"], json!(["exec.run:sleep 301"]));
    assert_eq!(request["parent"], lease["parent"]);

    for branch in [&request, &lease] {
        let id = branch["id"].as_str().unwrap();
        assert!(is_alive(branch));
        assert_eq!(
            project.tenure(&["revoke", id]).success(),
            format!("{id} is revoked and quiet\n")
        );
        assert!(!is_alive(branch));
    }
    assert_eq!(server.reply()["error"]["data"]["reason"], "cancelled");
    assert_eq!(server.call("host.ping", json!({}))["result"], json!({}));
    project.tenure(&["revoke", "2.999"]).assert_fails(1, "no scope or request \"2.999\"");
}

#[test]
fn g05_revoking_the_top_scope_ends_the_host_and_is_still_answered() {
    let project = Project::new();
    let mut host = project.start(&["run", "sleep", "300"]);
    let guest = node(&project, "scope");
    project.tenure(&["revoke", "1"]).success();
    assert!(!is_alive(&guest));
    assert_eq!(host.status(), Some(128 + 15));
    assert!(!project.beside("tenure").exists());
}

#[test]
fn g14_ps_masks_secrets_and_keeps_a_guests_text_as_text() {
    let project = Project::new();
    project.write("../tenure.toml", "budget.calls = 10");
    let flags = ["--ask", "exec.run", "--approver", "operator", "--config", "../tenure.toml"];
    let server = project.serve(&flags);
    server.send(
        "exec.run",
        json!({"argv": ["login", "--password", "hunter2", "\x1b[2J\nhost 1\u{9b}"]}),
    );
    approval(&project);
    let (text, json) = (project.tenure(&["ps"]), project.tenure(&["ps", "--json"]));
    let action = r"exec.run  exec.run:login --password *** '\u001b[2J\u000ahost 1\u009b'";
    let expected = format!(
        "host {}, 8 calls left\n  scope 1  guest\n    scope 2  guest\n      \
         request 2.2  {action}  (waits for approval a1)\n  approval a1  guest  {action}  (",
        server.pid()
    );
    assert!(text.success().starts_with(&expected), "{}", text.stdout);
    assert!(json.success().is_ascii() && !json.stdout.contains("hunter2"), "{json:?}");
}

#[test]
fn watch_prints_each_change_and_ends_with_the_host() {
    let project = Project::new();
    let server = project.serve(&["--allow", "exec.run:sleep"]);
    let mut watch = project.start(&["ps", "--watch", "--json"]);
    assert!(!watch.line().contains("sleep 300"));
    server.send("exec.run", json!({"argv": ["sleep", "300"]}));
    while !watch.line().contains("sleep 300") {}
    server.signal(Signal::TERM);
    assert_eq!(watch.status(), Some(0));
}

#[test]
fn several_hosts_are_told_apart_and_stale_sockets_are_cleared() {
    let project = Project::new();
    let folder = project.beside("tenure");
    project.tenure(&["ps"]).assert_fails(1, "no host is running");
    let (one, other) = (project.serve(&[]), project.serve(&[]));
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&folder), mode(&socket_of(&one, &folder))), (0o700, 0o600));
    assert_eq!(project.tenure(&["ps", "--json"]).json_lines().len(), 2);
    let picked = project.tenure(&["ps", "--json", "--host", &other.pid()]).json_lines();
    assert_eq!(Vec::from_iter(picked.iter().map(|it| it["host"].to_string())), [other.pid()]);
    project.tenure(&["revoke", "1"]).assert_fails(2, "pick one with --host");
    project.tenure(&["ps", "--host", "1"]).assert_fails(1, &one.pid());

    let stale = socket_of(&one, &folder);
    drop(one);
    assert!(stale.exists());
    project.tenure(&["run", "true"]).success();
    assert!(!stale.exists());
    drop(other);
    project.tenure(&["ps"]).assert_fails(1, "no host is running");
    assert!(!folder.exists());
}

#[test]
fn without_a_runtime_folder_a_private_temporary_one_is_used_and_removed() {
    let project = Project::new();
    let temp = project.beside("tmp");
    fs::create_dir(&temp).unwrap();
    let command = |args: &[&str]| {
        let mut command = project.command(args);
        command.env_remove("XDG_RUNTIME_DIR").env("TMPDIR", &temp);
        command
    };
    let mut server = Running::start(command(&["serve", "--stdio"])).once_it_answers();
    let folder = temp.join(format!("tenure-{}", rustix::process::geteuid().as_raw()));
    assert!(socket_of(&server, &folder).exists());
    assert!(Finished::of(&mut command(&["ps"])).success().contains(&server.pid()));
    drop(server.0.stdin.take());
    assert_eq!((server.status(), temp.read_dir().unwrap().count()), (Some(0), 0));
}

#[test]
fn g10_a_folder_that_is_not_private_is_not_used_and_the_host_runs_on() {
    let project = Project::new();
    let folder = project.beside("tenure");
    fs::create_dir(&folder).unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
    let run = project.tenure(&["run", "echo", "ran"]);
    assert!(run.success() == "ran\n" && run.stderr.contains("mode 700"), "{run:?}");
    project.tenure(&["ps"]).assert_fails(125, "mode 700");
}

#[test]
fn g09_no_guest_command_or_file_method_reaches_the_control_socket() {
    control_socket_is_out_of_reach("namespaces", "FileNotFoundError");
    control_socket_is_out_of_reach("landlock", "PermissionError");
}

fn control_socket_is_out_of_reach(backend: &str, error: &str) {
    let project = Project::new();
    let ps = format!("XDG_RUNTIME_DIR='{}' '{TENURE}' ps", project.beside("").display());
    let unconfined = project.tenure(&["run", "--no-sandbox", "sh", "-c", &ps]);
    unconfined.assert_fails(1, "runs beneath it as a guest");

    let connect = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])";
    let mut command = project.command(&["serve", "--stdio", "--allow=fs.*", "--allow=exec.run"]);
    command.args(["--sandbox", backend]);
    command.env("XDG_RUNTIME_DIR", project.root());
    let mut server = Running::start(command).once_it_answers();
    let socket = socket_of(&server, Path::new("tenure"));
    for method in ["fs.stat", "fs.remove"] {
        assert_eq!(server.call(method, json!({"path": socket}))["error"]["data"]["kind"], "denied");
    }
    let refused = server.call("exec.run", json!({"argv": ["python3", "-c", connect, socket]}));
    assert!(refused["result"]["stderr"].as_str().unwrap().contains(error), "{refused}");
    assert_eq!(server.call("exec.run", json!({"argv": ["rm", socket]}))["result"]["code"], 1);
    assert_eq!(
        server.call("operator.snapshot", json!({}))["error"]["data"]["kind"],
        "unknown_method"
    );
    let guest = ["run", "--sandbox", backend, "python3", "-c", connect, socket.to_str().unwrap()];
    project.tenure(&guest).assert_fails(1, error);
    assert!(project.root().join(socket).exists());
}

#[test]
fn g11_a_hang_up_shuts_down_in_order_unless_it_was_ignored_at_the_start() {
    for (disposition, status) in [("SIG_DFL", 129), ("SIG_IGN", 143)] {
        let project = Project::new();
        let launch = format!(
            "import os, signal, sys; signal.signal(signal.SIGHUP, signal.{disposition}); \
             os.execv(sys.argv[1], sys.argv[1:])"
        );
        let mut command = project.program("python3");
        command.args(["-c", &launch, TENURE, "serve", "--socket", "../door.sock"]);
        let mut host = Running::start(command);
        host.error_line();
        let sockets = [project.beside("door.sock"), project.beside("tenure")];
        assert!(sockets.iter().all(|path| path.exists()));

        host.signal(Signal::HUP);
        if disposition == "SIG_IGN" {
            project.tenure(&["call", "--socket", "../door.sock", "host.ping"]).success();
            host.signal(Signal::TERM);
        }
        assert_eq!(host.status(), Some(status));
        assert!(!sockets.iter().any(|path| path.exists()));
    }
}

#[test]
fn no_command_waits_for_ever_on_a_host_that_is_stopped() {
    let project = Project::new();
    // In a group of its own, since Linux hangs up on an orphaned group that has a stopped member.
    let mut serve = project.command(&["serve", "--stdio", "--ask", "fs.write"]);
    serve.process_group(0);
    let mut server = Running::start(serve).once_it_answers();
    server.signal(Signal::STOP);
    waitpid(Some(Pid::from_child(&server.0)), WaitOptions::UNTRACED).unwrap();
    let commands = [&["ps"][..], &["revoke", "1"], &["approve", "a1"]];
    for mut command in commands.map(|args| Running::start(project.command(args))) {
        assert!(command.error_line().contains("is it stopped?"));
        assert_eq!(command.status(), Some(1));
    }
    server.signal(Signal::CONT);
    assert_eq!(server.call("host.ping", json!({}))["result"], json!({}));
}
