use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use rustix::process::{Pid, WaitId, WaitIdOptions, geteuid, kill_process, waitid};
use tenure_process::{Command, ReaperPool, Signal, Stdio};

use crate::ending::SCATTERED;
use crate::support::*;

fn pooled(pool: &ReaperPool, script: &str) -> Command {
    sh(script).stderr(Stdio::Null).current_dir("/").pool(pool)
}

async fn reaper_of(command: Command) -> Pid {
    Pid::from_raw(output(command).await.trim().parse().unwrap()).unwrap()
}

/// Runs commands until a reaper has served twice. A busy machine can let one grow old before that.
async fn waiting_reaper(pool: &ReaperPool) -> Pid {
    let mut last = None;
    loop {
        let reaper = reaper_of(pooled(pool, "echo $PPID")).await;
        if last.replace(reaper) == Some(reaper) || reapers_are_forks() {
            return reaper;
        }
    }
}

/// Blocks until `reaper` has exited, and leaves it for its owner to collect.
fn await_exit(reaper: Pid) {
    let _ = waitid(WaitId::Pid(reaper), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
}

#[test]
fn a_reaper_serves_again_and_goes_with_its_pool() {
    in_every_host(async {
        let pool = ReaperPool::new();
        waiting_reaper(&pool).await;
        if reapers_are_forks() {
            assert_no_process_is_left();
        }
        let mut running = ready(pooled(&pool, "cat").stdin(Stdio::Piped), 0).await;
        waiting_reaper(&pool).await;
        drop(pool);
        running.stdin = None;
        assert!(running.wait().await.unwrap().success());
        assert_no_process_is_left();
    });
}

#[test]
fn nothing_of_one_command_is_left_for_the_next() {
    in_every_sandbox(async {
        let pool = ReaperPool::new();
        waiting_reaper(&pool).await;
        let (mut ours, theirs) = UnixStream::pair().unwrap();
        let first = pooled(&pool, "touch ~/file; echo $HOME >&5; ! ls /var").sandbox(sandbox());
        output(first.current_dir("/usr").env("FIRST", "1").pass_fd(5, theirs)).await;
        let mut home = String::new();
        ours.read_to_string(&mut home).unwrap();
        assert!(home.contains("/tenure") && !fs::exists(home.trim()).unwrap(), "{home}");

        let second = pooled(&pool, "echo $FIRST$HOME; pwd; ls /proc/self/fd; exit 3");
        let mut second = ready(second, 0).await;
        assert_eq!(rest_of_output(&mut second).await, "\n/\n0\n1\n2\n3\n");
        assert_eq!(second.wait().await.unwrap().code(), Some(3));
        output(pooled(&pool, "! ls /var").sandbox(sandbox())).await;
    });
}

#[test]
fn every_descriptor_reaches_a_waiting_reaper_under_its_number() {
    in_every_sandbox(async {
        let (pool, folder) = (ReaperPool::new(), tempfile::tempdir().unwrap());
        waiting_reaper(&pool).await;
        let mut command = pooled(&pool, "for n in 3 4 5 6 7 8 9; do cat <&$n; done");
        for number in 3..=9 {
            let path = folder.path().join(number.to_string());
            fs::write(&path, number.to_string()).unwrap();
            command = command.pass_fd(number, File::open(path).unwrap());
        }
        assert_eq!(output(command.sandbox(sandbox())).await, "3456789");
    });
}

#[test]
fn g07_an_order_for_an_ended_tree_never_reaches_the_reapers_next() {
    in_every_host(async {
        let pool = ReaperPool::new();
        for _ in 0..10 {
            let first = pooled(&pool, "true").spawn().await.unwrap();
            first.tree().leader_exit().await.unwrap();
            first.tree().signal(Signal::Hangup);
            first.wait().await.unwrap();
            let second = pooled(&pool, "echo; read line; exit 5").stdin(Stdio::Piped);
            let mut second = ready(second, 1).await;
            first.tree().kill();
            drop(first);
            second.stdin = None;
            assert_eq!(second.wait().await.unwrap().code(), Some(5));
        }
    });
}

#[test]
fn g05_a_tree_that_is_ended_takes_its_pooled_reaper_along() {
    in_every_host(async {
        let pool = ReaperPool::new();
        waiting_reaper(&pool).await;
        let child = ready(pooled(&pool, SCATTERED).grace(FOREVER), 4).await;
        child.tree().terminate();
        assert_eq!(child.wait().await.unwrap().signal(), Some(libc::SIGTERM));
        assert_no_process_is_left();

        waiting_reaper(&pool).await;
        output(pooled(&pool, "setsid sleep 300 &")).await;
        assert_no_process_is_left();
    });
}

#[test]
fn a_killed_waiting_reaper_costs_no_command() {
    in_every_host(async {
        let pool = ReaperPool::new();
        let reaper = waiting_reaper(&pool).await;
        if !reapers_are_forks() {
            kill_process(reaper, rustix::process::Signal::KILL).unwrap();
            await_exit(reaper);
        }
        assert_ne!(waiting_reaper(&pool).await, reaper);
    });
}

#[test]
fn a_waiting_reaper_goes_by_itself() {
    in_every_host(async {
        let (pool, before) = (ReaperPool::new(), open_descriptors("self"));
        let reaper = waiting_reaper(&pool).await;
        await_exit(reaper);
        while open_descriptors("self") != before {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        assert_no_process_is_left();
    });
}

#[test]
fn a_command_that_inherits_from_the_host_gets_the_present_state() {
    in_every_host(async {
        let pool = ReaperPool::new();
        let waiting = waiting_reaper(&pool).await;
        std::env::set_current_dir("/usr").unwrap();
        assert_eq!(output(sh("pwd -P").stderr(Stdio::Null).pool(&pool)).await, "/usr\n");
        let command = || pooled(&pool, "echo $PPID");
        assert_ne!(reaper_of(command().stdin(Stdio::Inherit)).await, waiting);
        assert_ne!(reaper_of(command().share_terminal()).await, waiting);
    });
}

/// Entering a user namespace changes a process's user without any privilege.
#[test]
fn a_command_runs_as_the_hosts_present_user() {
    in_a_lone_thread(async {
        let (pool, old) = (ReaperPool::new(), geteuid().as_raw());
        waiting_reaper(&pool).await;
        // SAFETY: `unshare` has no preconditions.
        while unsafe { libc::unshare(libc::CLONE_NEWUSER) } != 0 {
            // The last blocking thread has yet to exit.
            assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::EINVAL));
            std::thread::yield_now();
        }
        fs::write("/proc/self/uid_map", format!("{} {old} 1", old + 1)).unwrap();
        assert_eq!(output(pooled(&pool, "id -u")).await.trim(), (old + 1).to_string());
    });
}

#[test]
fn g05_a_sigkill_of_the_host_ends_pooled_reapers_and_their_trees() {
    in_every_host(async {
        if is_inner_host() {
            let pool = ReaperPool::new();
            waiting_reaper(&pool).await;
            let stubborn = pooled(&pool, &format!("trap '' TERM; {SCATTERED}"));
            let _child = ready(stubborn.grace(Duration::from_millis(50)), 4).await;
            waiting_reaper(&pool).await;
            std::io::Write::write_all(&mut std::io::stderr(), b"ready\n").unwrap();
            return std::future::pending().await;
        }
        let mut host = inner_host().stderr(std::process::Stdio::piped()).spawn().unwrap();
        let said = BufReader::new(host.stderr.take().unwrap()).lines().next();
        assert_eq!(said.unwrap().unwrap(), "ready");
        host.kill().unwrap();
        host.wait().unwrap();
        collect_all_orphans();
    });
}
