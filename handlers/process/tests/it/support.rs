use std::os::unix::process::CommandExt;
use std::time::Duration;
use std::{env, process, thread};

use rustix::io::Errno;
use rustix::process::{WaitId, WaitIdOptions, WaitOptions, geteuid, getpid, wait, waitid};
use tenure_process::{Backend, Child, Command, Sandbox, SandboxSettings, Stdio};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

/// Longer than any test may take, so a test that would wait for it fails.
pub const FOREVER: Duration = Duration::from_secs(300);
const PATIENCE: Duration = Duration::from_secs(90);
const NOBODY: u32 = 65534;

/// Runs the calling test in a process of its own for each kind of reaper and each user.
pub fn in_every_host(test: impl Future<Output = ()>) {
    with_backends(&[Backend::Namespaces], test);
}

/// As [`in_every_host`], and for each back end of [`sandbox`].
pub fn in_every_sandbox(test: impl Future<Output = ()>) {
    with_backends(&[Backend::Namespaces, Backend::Landlock], test);
}

fn with_backends(backends: &[Backend], test: impl Future<Output = ()>) {
    if env::var_os("TEST_BACKEND").is_some() {
        return run_here(test);
    }
    let users = if geteuid().is_root() { vec![None, Some(NOBODY)] } else { vec![None] };
    for (user, backend) in users.iter().flat_map(|user| backends.iter().map(move |it| (user, it))) {
        for reaper in ["re-run", "fork"] {
            let mut host = this_test();
            host.env("TENURE_REAPER", reaper).env("TEST_BACKEND", backend.to_string());
            if let Some(id) = *user {
                host.uid(id).gid(id);
            }
            assert_passes(host.current_dir("/"));
        }
    }
}

/// Runs the calling test again as `host`.
#[track_caller]
pub fn assert_passes(host: &mut process::Command) {
    let process::Output { status, stdout, stderr } = host.output().unwrap();
    let [out, err] = [&stdout, &stderr].map(|it| String::from_utf8_lossy(it));
    assert!(status.success() && out.contains("1 passed"), "{host:#?}:\n{err}\n{out}");
}

pub fn has_namespaces() -> bool {
    env::var("TEST_BACKEND").unwrap() == "namespaces"
}

/// A new sandbox, on the back end that is being tested.
pub fn sandbox() -> Sandbox {
    limited(|_| {})
}

pub fn limited(change: impl FnOnce(&mut SandboxSettings)) -> Sandbox {
    let mut settings = SandboxSettings::default();
    settings.backend = Some(if has_namespaces() { Backend::Namespaces } else { Backend::Landlock });
    change(&mut settings);
    Sandbox::new().settings(settings)
}

fn run_here(test: impl Future<Output = ()>) {
    // Whatever escapes a reaper becomes a child of this process, where it is easy to see.
    rustix::process::set_child_subreaper(Some(getpid())).unwrap();
    thread::spawn(|| {
        thread::sleep(PATIENCE);
        process::exit(99);
    });
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(2).enable_all().build().unwrap().block_on(test);
    assert_no_process_is_left();
}

/// Runs `test` in a process whose only other threads are blocking jobs.
pub fn in_a_lone_thread(test: impl Future<Output = ()>) {
    if !is_inner_host() {
        return assert_passes(inner_host().env("TENURE_REAPER", "re-run"));
    }
    // SAFETY: The one other thread is the harness's, which takes no lock that the test needs.
    if unsafe { libc::fork() } != 0 {
        return assert_eq!(wait(WaitOptions::empty()).unwrap().unwrap().1.exit_status(), Some(42));
    }
    // SAFETY: `alarm` has no preconditions.
    unsafe { libc::alarm(PATIENCE.as_secs() as u32) };
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().thread_keep_alive(Duration::ZERO).build().unwrap().block_on(test);
    // Not zero, which a panic that ends the only thread would give too.
    process::exit(42);
}

/// A command that runs the calling test again.
fn this_test() -> process::Command {
    let mut command = process::Command::new("/proc/self/exe");
    command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
    command
}

/// A command that runs the calling test again, with [`is_inner_host`] true.
pub fn inner_host() -> process::Command {
    let mut command = this_test();
    command.env("TEST_INNER", "1");
    command
}

pub fn is_inner_host() -> bool {
    env::var_os("TEST_INNER").is_some()
}

/// Zombies and reapers count.
#[track_caller]
pub fn assert_no_process_is_left() {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    assert!(matches!(waitid(WaitId::All, peek), Err(Errno::CHILD)), "a process is left");
}

/// Blocks until everything beneath this process has ended.
pub fn collect_all_orphans() {
    while !matches!(wait(WaitOptions::empty()), Err(Errno::CHILD)) {}
}

/// The value of a line in the process's `/proc/PID/status`.
pub fn status_field(pid: u32, name: &str) -> String {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().to_owned()
}

pub fn open_descriptors(process: &str) -> usize {
    std::fs::read_dir(format!("/proc/{process}/fd")).unwrap().count()
}

pub fn reapers_are_forks() -> bool {
    env::var("TENURE_REAPER").unwrap() == "fork"
}

pub fn sh(script: &str) -> Command {
    Command::new("sh").args(["-c", script]).inherit_env(["PATH"]).stderr(Stdio::Inherit)
}

/// Starts `command` and waits for its first `lines` lines.
pub async fn ready(command: Command, lines: usize) -> Child {
    let mut child = command.stdout(Stdio::Piped).spawn().await.unwrap();
    let mut reader = BufReader::with_capacity(1, child.stdout.as_mut().unwrap()).lines();
    for _ in 0..lines {
        reader.next_line().await.unwrap().expect("the command ended before it was ready");
    }
    child
}

pub async fn rest_of_output(child: &mut Child) -> String {
    let mut text = String::new();
    child.stdout.as_mut().unwrap().read_to_string(&mut text).await.unwrap();
    text
}

/// The output of a command that must succeed.
pub async fn output(command: Command) -> String {
    let mut child = ready(command, 0).await;
    let text = rest_of_output(&mut child).await;
    let status = child.wait().await.unwrap();
    assert!(status.success(), "{status}, after {text:?}");
    text
}
