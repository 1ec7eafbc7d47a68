//! A host that is short of descriptors, threads, memory or disk, or whose helpers are stuck.

#![cfg(target_os = "linux")]

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::sandbox::stage::as_each_user_on;
use crate::support::{BACKENDS, Finished, Project, Running, TENURE, request, until};

fn under_file_limit(project: &Project, limit: &str, words: &str) -> Running {
    let mut command = project.program("prlimit");
    command.args([&format!("--nofile={limit}"), TENURE]).args(words.split(' '));
    Running::start(command)
}

/// Runs `script` where `folder`, beside the root, is a disk of its own. `$0` is the command.
pub fn with_disk(project: &Project, folder: &str, options: &str, script: &str) -> Command {
    let mut command = project.program("unshare");
    let mount = format!("mkdir -p ../{folder}; mount -t tmpfs -o {options} disk ../{folder}");
    command.args([
        "--map-root-user",
        "--mount",
        "sh",
        "-ec",
        &format!("{mount}\n{script}"),
        TENURE,
    ]);
    command
}

fn connect(project: &Project) -> BufReader<UnixStream> {
    let mut socket = None;
    until("the host listened", || {
        socket = UnixStream::connect(project.beside("socket")).ok();
        socket.is_some()
    });
    BufReader::new(socket.unwrap())
}

fn reply(client: &mut BufReader<UnixStream>) -> Value {
    client.lines().next().unwrap().unwrap().parse().unwrap()
}

fn call(client: &mut BufReader<UnixStream>, method: &str, params: Value) -> Value {
    writeln!(client.get_ref(), "{}", request(method, params)).unwrap();
    reply(client)
}

fn descendants(pid: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok());
    let children = lists.flat_map(|it| Vec::from_iter(it.split_whitespace().map(str::to_owned)));
    children.flat_map(|child| [descendants(&child), vec![child]].concat()).collect()
}

fn is_named(pid: &str, name: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|it| it == name)
}

fn send(pid: &str, signal: Signal) {
    _ = kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), signal);
}

#[test]
fn the_host_raises_its_limit_on_open_files_for_itself_alone() {
    let project = Project::new();
    let mut host = under_file_limit(&project, "200:1000", "serve --stdio --allow exec.run");
    let limits = host.result("exec.run", json!({"argv": ["sh", "-c", "ulimit -Sn; ulimit -Hn"]}));
    assert_eq!(limits["stdout"], "200\n1000\n");
    let own = fs::read_to_string(format!("/proc/{}/limits", host.pid())).unwrap();
    let own = own.lines().find(|it| it.starts_with("Max open files")).unwrap();
    assert_eq!(own.split_whitespace().nth(3), Some("1000"));
}

#[test]
fn g14_idle_connections_and_commands_leave_descriptors_for_the_operator_and_a_search() {
    let project = Project::new();
    (0..200).for_each(|number| _ = project.write(format!("{}/{number}", number % 20), "needle"));
    let words = "serve --socket ../socket --allow fs.read --allow exec.run";
    for floods_commands in [false, true] {
        let host = under_file_limit(&project, "128:128", words);
        let (mut client, mut idle) = (connect(&project), Vec::new());
        let mut start = || call(&mut client, "exec.start", json!({"argv": ["sleep", "300"]}));
        if floods_commands {
            while start()["error"].is_null() {}
        } else {
            idle.extend((0..130).map(|_| connect(&project)));
            call(&mut idle[40], "host.ping", json!({}));
        }
        assert!(project.tenure(&["ps"]).success().contains(&host.pid()));
        let found = call(&mut client, "fs.grep", json!({"pattern": "needle"}));
        let matches = found["result"]["matches"].as_array().map(Vec::len);
        assert!(matches == Some(200) || found["error"]["data"]["kind"] == "busy", "{found}");
    }
}

#[test]
fn g14_commands_that_wait_for_approval_hold_up_neither_another_client_nor_the_operator() {
    let project = Project::new();
    let words = "serve --socket ../socket --ask exec.shell --allow fs.read --approver operator";
    let host = under_file_limit(project.write("file", ""), "256:256", words);
    let (mut client, mut other) = (connect(&project), connect(&project));
    call(&mut other, "host.ping", json!({}));
    let params = json!({"command": "echo a | cat; ".repeat(100)});
    let line = |id| json!({"jsonrpc": "2.0", "id": id, "method": "exec.shell", "params": params});
    let flood = String::from_iter((0..300).map(|id| format!("{}\n", line(id))));
    let mut writer = client.get_ref().try_clone().unwrap();
    let writing = std::thread::spawn(move || writer.write_all(flood.as_bytes()).unwrap());
    let is_refused = |reply: Value| reply["error"]["message"].to_string().contains("ulimit -n");
    while !is_refused(reply(&mut client)) {}
    writing.join().unwrap();
    assert!(project.tenure(&["ps"]).success().contains(&host.pid()));
    let found = call(&mut other, "fs.glob", json!({"pattern": "*"}));
    assert_eq!(found["result"]["paths"], json!(["file"]), "{found}");
}

#[test]
fn g14_a_host_that_can_start_no_thread_still_answers_a_read_and_a_cancel() {
    as_each_user_on("landlock", |stage| {
        let words = ["serve", "--stdio", "--allow", "fs.read", "--allow", "exec.run"];
        let mut host = Running::start(stage.tenure_command(&words));
        let id = host.result("exec.start", json!({"argv": ["sleep", "300"]}))["id"].take();
        Finished::of(&mut stage.command("prlimit", &["--nproc=1", "--pid", &host.pid()])).success();

        assert!(host.result("fs.read", json!({"path": "secret.txt"}))["text"].is_string());
        host.send("exec.read", json!({"id": id, "wait_ms": 600_000}));
        host.write_line(
            json!({"jsonrpc": "2.0", "method": "$/cancelRequest", "params": {"id": 1}}),
        );
        assert_eq!(host.reply()["error"]["data"]["reason"], "cancelled");
        host.result("exec.stop", json!({"id": id}));
    });
}

#[test]
fn g14_a_full_standard_error_holds_up_no_reply_and_no_shutdown() {
    let (project, (_unread, mut full)) = (Project::new(), std::io::pipe().unwrap());
    rustix::io::ioctl_fionbio(&full, true).unwrap();
    while full.write(b".").is_ok() {}
    rustix::io::ioctl_fionbio(&full, false).unwrap();
    let mut command = project.command(&["serve", "--socket", "../socket"]);
    let mut host = Running(command.stdout(Stdio::null()).stderr(full).spawn().unwrap());
    assert_eq!(call(&mut connect(&project), "host.ping", json!({}))["result"], json!({}));
    host.signal(Signal::TERM);
    assert_eq!(host.status(), Some(143));
}

#[test]
fn g14_the_lines_that_all_connections_are_sending_share_one_bound() {
    let project = Project::new();
    project.write("../small.toml", "[limits]\nmax_total_held_bytes = 16_000_000");
    let _host = project.start(&["serve", "--socket", "../socket", "--config", "../small.toml"]);
    let line = request("host.ping", json!({"text": "x".repeat(3_000_000)})).to_string();
    let mut clients = Vec::from_iter((0..10).map(|_| connect(&project)));
    clients.iter().for_each(|it| it.get_ref().write_all(line.as_bytes()).unwrap());
    assert_eq!(call(&mut connect(&project), "host.ping", json!({}))["result"], json!({}));

    let mut is_busy = Vec::new();
    for client in &mut clients {
        writeln!(client.get_ref()).unwrap();
        is_busy.push(reply(client)["error"]["data"]["kind"] == "busy");
    }
    assert!((5..10).contains(&is_busy.iter().filter(|it| **it).count()), "{is_busy:?}");
    for client in &mut clients {
        writeln!(client.get_ref(), "{line}").unwrap();
        assert!(reply(client)["result"]["text"].is_string());
    }
}

#[test]
fn g05_a_stopped_reaper_holds_up_no_command_and_outlives_no_host() {
    for flags in BACKENDS
        .map(|it| ["--sandbox", it])
        .into_iter()
        .chain([["--no-sandbox", "--allow=fs.read"]])
    {
        let project = Project::new();
        let mut host = project.serve(&[&flags[..], &["--allow", "exec.run"]].concat());
        let stop_reapers = |host: &Running| {
            let all = descendants(&host.pid());
            all.iter()
                .filter(|it| is_named(it, "tree-reaper\n"))
                .for_each(|it| send(it, Signal::STOP));
            all.into_iter().find(|it| is_named(it, "sleep\n"))
        };
        host.result("exec.run", json!({"argv": ["true"]}));
        stop_reapers(&host);
        let slow = host.result("exec.run", json!({"argv": ["sleep", "300"], "timeout_ms": 50}));
        assert_eq!(slow["timed_out"], true);

        let id = host.result("exec.start", json!({"argv": ["sleep", "300"]}))["id"].take();
        stop_reapers(&host).unwrap();
        host.result("exec.stop", json!({"id": id}));

        host.send("exec.run", json!({"argv": ["sleep", "300"]}));
        let mut sleeper = None;
        until("the command ran", || {
            sleeper = descendants(&host.pid()).into_iter().find(|it| is_named(it, "sleep\n"));
            sleeper.is_some()
        });
        stop_reapers(&host);
        send(&sleeper.unwrap(), Signal::KILL);
        assert_eq!(host.reply()["result"]["timed_out"], false);

        host.result("exec.start", json!({"argv": ["sleep", "300"]}));
        let sleeper = stop_reapers(&host).unwrap();
        host.kill();
        until("the command was gone", || !fs::exists(format!("/proc/{sleeper}")).unwrap());
    }
}

#[test]
fn g10_a_disk_that_was_full_closes_the_host_for_that_long_and_leaves_a_record_of_the_gap() {
    let project = Project::new();
    let script = "exec $0 serve --stdio --audit ../disk/log";
    let mut host =
        Running::start(with_disk(&project, "disk", "size=64k", script)).once_it_answers();
    let disk = format!("/proc/{}/root{}", host.pid(), project.beside("disk").display());
    fs::write(format!("{disk}/filler"), vec![0; 1 << 20]).unwrap_err();
    while host.call("host.ping", json!({}))["error"].is_null() {}
    assert_eq!(host.call("host.ping", json!({}))["error"]["data"]["kind"], "closed");

    fs::remove_file(format!("{disk}/filler")).unwrap();
    host.result("host.ping", json!({}));
    let report = project.tenure(&["audit", &format!("{disk}/log")]);
    assert!(report.success().contains("; 3 more could not be recorded"), "{report:#?}");
}

#[test]
fn a_root_of_over_a_million_entries_is_served_under_a_wildcard_deny() {
    let script = r#"cd ../large; touch file .env
        python3 -c 'import os
for n in range(1_000_100): os.link("file", str(n))'
        exec $0 serve --stdio --allow 'fs.*' --allow exec.run --deny 'fs.*:**/.env' --audit ../log"#;
    let project = Project::new();
    let mut host = Running::start(with_disk(&project, "large", "nr_inodes=2m", script));
    let run = host.result("exec.run", json!({"argv": ["cat", "1000000", ".env"]}));
    assert_eq!(run["stderr"], "cat: .env: Permission denied\n");
}
