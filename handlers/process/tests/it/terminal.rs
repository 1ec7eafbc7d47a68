use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use tenure_process::{Command, Job, Stdio, Terminal};
use tokio::sync::oneshot;

use crate::support::*;

/// The person's side and the program's.
fn new_terminal() -> (OwnedFd, OwnedFd) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let keyboard = openpt(flags).unwrap();
    unlockpt(&keyboard).unwrap();
    let terminal = ioctl_tiocgptpeer(&keyboard, flags).unwrap();
    (keyboard, terminal)
}

pub fn on_own_terminal(command: Command) -> (Command, File, oneshot::Receiver<Job>) {
    let (keyboard, device) = new_terminal();
    let command = command.stdin(Stdio::Fd(device.try_clone().unwrap()));
    let (terminal, job) = Terminal::new(device);
    (command.terminal(terminal), keyboard.into(), job)
}

/// Runs the calling test again, in the foreground of a new terminal whose other side is returned.
pub fn inner_host_on_a_terminal() -> (process::Child, File) {
    let (keyboard, terminal) = new_terminal();
    let mut host = inner_host();
    host.stdin(terminal.try_clone().unwrap()).stdout(terminal);
    // SAFETY: The closure makes only system calls, on a descriptor that was just set up.
    unsafe {
        host.pre_exec(|| {
            rustix::process::setsid()?;
            Ok(rustix::process::ioctl_tiocsctty(BorrowedFd::borrow_raw(0))?)
        })
    };
    (host.spawn().unwrap(), keyboard.into())
}

#[test]
fn only_a_command_that_shares_the_terminal_reads_it_and_gets_ctrl_c() {
    in_every_host(async {
        if is_inner_host() {
            // SAFETY: Ignoring a signal runs no code.
            unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
            let apart = ready(sh("(: </dev/tty) 2>/dev/null || echo; exec sleep 300"), 1).await;
            let guest = sh("read word; exec sh -c \"echo got $word; exec sleep 300\"");
            let guest = guest.share_terminal().stdin(Stdio::Inherit).stdout(Stdio::Inherit);
            let status = guest.spawn().await.unwrap().wait().await.unwrap();
            assert_eq!(status.signal(), Some(libc::SIGINT));
            apart.tree().terminate();
            return assert_eq!(apart.wait().await.unwrap().signal(), Some(libc::SIGTERM));
        }
        let (mut host, keyboard) = inner_host_on_a_terminal();
        (&keyboard).write_all(b"hello\n").unwrap();
        let mut screen = BufReader::new(&keyboard).lines();
        assert!(screen.any(|line| line.unwrap().contains("got hello")));
        (&keyboard).write_all(b"\x03").unwrap();
        assert!(host.wait().unwrap().success());
    });
}

#[test]
fn a_command_with_its_own_terminal_is_stopped_resumed_and_interrupted_as_a_job() {
    in_every_sandbox(async {
        let script = r#"echo named >"$(tty)" && echo && exec cat /dev/tty"#;
        let (command, keyboard, job) = on_own_terminal(sh(script).sandbox(sandbox()));
        let (child, mut job) = (ready(command, 1).await, job.await.unwrap());
        assert_eq!(BufReader::new(&keyboard).lines().next().unwrap().unwrap(), "named");
        (&keyboard).write_all(b"\x1a").unwrap();
        assert!(job.stopped().await);
        job.resume();
        job.suspend();
        assert!(job.stopped().await);
        assert!(status_field(child.id(), "State:").starts_with('T'));
        job.resume();
        job.interrupt();
        assert!(!job.stopped().await);
        assert_eq!(child.wait().await.unwrap().signal(), Some(libc::SIGINT));
    });
}
