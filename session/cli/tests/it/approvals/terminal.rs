//! A guest's own terminal, byte by byte.

use std::fs::File;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use super::screen::Screen;
use super::{PRELUDE, guest, on_terminal};
use crate::operator::{in_ps, node};
use crate::support::{Project, TENURE, until};

pub const CONFINEMENTS: [&str; 3] = ["--sandbox=namespaces", "--sandbox=landlock", "--no-sandbox"];

/// Takes the screen, the mouse and the keyboard, as an agent does.
const TAKES_ALL: &str = r#"
import tty
tty.setraw(0)
print("\x1b[?1049h\x1b[?25l\x1b[?1003h\x1b[>1uready", flush=True)
"#;
const GIVES_BACK: &str = "\x1b[?1003l\x1b[?25h\x1b[<u\x1b[?1049l";

fn is_cooked(terminal: &File) -> bool {
    let cooked = LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
    tcgetattr(terminal).unwrap().local_modes.contains(cooked)
}

pub fn signal_host(project: &Project, signal: Signal) {
    let pid = in_ps(project, |host| Pid::from_raw(host["host"].as_i64()? as i32));
    kill_process(pid, signal).unwrap();
}

/// A shell `line` in which `"$@"` runs Python `code` as a guest.
fn in_shell(project: &Project, line: &str, code: &str) -> Command {
    let (tenure, mut shell) = (guest(project, &[], code), project.program("bash"));
    shell.args(["-c", line, "bash", TENURE]).args(tenure.get_args());
    shell
}

#[test]
fn the_guest_has_a_terminal_of_its_own_with_prompts_or_without() {
    let code = r#"
import os, signal, subprocess, sys
name = subprocess.check_output("tty", text=True).strip()
print("named", file=open(name, "w"), flush=True)
print("controls", os.tcgetpgrp(os.open("/dev/tty", os.O_RDWR)) == os.getpgrp(), os.fstat(0).st_rdev, "end")
print("read", input(), repr(sys.stdin.read()))
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
print(*os.get_terminal_size()); signal.sigwait([signal.SIGWINCH]); print(*os.get_terminal_size())
"#;
    for (confinement, rule) in CONFINEMENTS.iter().flat_map(|it| [(it, "--ask"), (it, "--allow")]) {
        let project = Project::new();
        let run = ["run", confinement, rule, "fs.write", "python3", "-c", code];
        let mut screen = Screen::start(project.command(&run));
        screen.until("named\r\ncontrols True ");
        let real = rustix::pty::ptsname(&screen.keyboard, Vec::new()).unwrap();
        assert_ne!(
            screen.until(" end"),
            format!("{} end", rustix::fs::stat(real).unwrap().st_rdev)
        );
        screen.press("one\ntwx\x7fo\n\x04");
        screen.until("read one 'two\\n'\r\n80 24");
        let size = Winsize { ws_row: 30, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 };
        tcsetwinsize(&screen.keyboard, size).unwrap();
        screen.until("100 30");
        assert_eq!(screen.finish().0, Some(0));
    }
}

#[test]
fn ctrl_c_is_the_guests_and_ends_the_host_only_if_the_guest_dies_of_it() {
    let code = &format!(
        "{PRELUDE}try: print('ready'); idle()\nexcept KeyboardInterrupt: print('caught'); idle()"
    );
    let supervised = ["--bridge", "--supervise"];
    for flags in [&[][..], &["--ask", "fs.write"], &["--no-sandbox"], &supervised] {
        let project = Project::new();
        let run = [&["run"], flags, &["python3", "-c", code]].concat();
        let mut screen = Screen::start(project.command(&run));
        screen.until("ready");
        screen.press("\x03");
        screen.until("caught");
        screen.press("\x03");
        assert_eq!(screen.finish().0, Some(130), "{flags:?}");
    }
}

#[test]
fn ctrl_c_at_a_prompt_says_no_and_reaches_the_guest() {
    let code = "try: ask('a'); idle()\nexcept KeyboardInterrupt: print('caught', outcome())";
    let (_project, mut screen) = on_terminal(code);
    screen.prompt();
    screen.press("\x03");
    screen.until("caught denied");
    assert_eq!(screen.finish().0, Some(0));
}

#[test]
fn the_terminal_is_put_back_however_the_guest_ends() {
    for ending in ["exit", "crash", "revoke", "terminate", "kill"] {
        let code = format!("{TAKES_ALL}if os.read(0, 1) == b'c': os.abort()");
        let project = Project::new();
        // Unlike an interactive shell, this one mends nothing, and it keeps the terminal open.
        let mut screen =
            Screen::start(in_shell(&project, r#""$@"; echo gone; exec sleep 300"#, &code));
        screen.until("ready");
        assert!(!is_cooked(&screen.keyboard));
        let scope = node(&project, "scope")["id"].take();
        match ending {
            "revoke" => _ = project.tenure(&["revoke", scope.as_str().unwrap()]).success(),
            "terminate" => signal_host(&project, Signal::TERM),
            "kill" => signal_host(&project, Signal::KILL),
            _ => screen.press(&ending[..1]),
        }
        screen.until(GIVES_BACK);
        if ending != "kill" {
            screen.until("gone");
        }
        assert!(is_cooked(&screen.keyboard), "{ending}");
    }
}

#[test]
fn what_the_host_says_last_comes_after_the_screen_is_given_back() {
    let project = Project::new();
    let code = format!("{PRELUDE}{TAKES_ALL}sys.exit(1)");
    let run = ["run", "--bridge", "--supervise", "python3", "-c", &code];
    let mut screen = Screen::start(project.command(&run));
    for _ in 0..2 {
        screen.until("ready");
        assert!(screen.until("tenure: the guest").contains(GIVES_BACK));
    }
}

#[test]
fn a_reply_that_comes_during_a_prompt_is_no_answer_and_reaches_the_guest() {
    let code = "import tty; tty.setraw(0); print('\\x1b]11;?\\x07', flush=True); write('a')\n\
                print(sys.stdin.buffer.read(14))";
    let (_project, mut screen) = on_terminal(code);
    assert!(screen.prompt().starts_with("\x1b]11;?\x07"));
    screen.press("\x1b]11;rgb:a/a\x1b\\");
    // On a screen of its own, a bare Enter is no answer either.
    screen.press("\r");
    screen.prompt();
    screen.press("y\r");
    screen.until("got ok");
    screen.until(r"b'\x1b]11;rgb:a/a\x1b\\'");
}

#[test]
fn a_guest_does_not_reach_the_clipboard() {
    let copy = r#"-- sh -c 'printf "a\033]52;c;eQo=\007b" >/dev/tty'"#;
    for (rule, streams, seen) in [
        ("--ask", "", "ab"),
        ("--allow", "", "ab"),
        ("--allow", "</dev/null", "ab"),
        ("--allow", "</dev/null 2>/dev/null", "ab"),
        ("--allow", "</dev/null &>/dev/null; true", ""),
    ] {
        let (project, line) = (Project::new(), format!("$0 run {rule} fs.write {copy} {streams}"));
        let mut shell = project.program("bash");
        shell.args(["-c", &line, TENURE]);
        assert_eq!(Screen::start(shell).finish().1, seen, "{line}");
    }
}

#[test]
fn a_guest_in_the_background_reaches_neither_the_clipboard_nor_the_input_until_fg() {
    let guest = r#"stty -echo; printf "a\033]52;c;eQo=\007b"; read line; echo "guest $line""#;
    let script = r#"set -m; $0 run -- sh -c "$1" & read line; echo "shell $line"; fg >/dev/null"#;
    let project = Project::new();
    let mut shell = project.program("bash");
    shell.args(["-c", script, TENURE, guest]);
    let mut screen = Screen::start(shell);
    assert_eq!(screen.until("b"), "ab");
    assert!(is_cooked(&screen.keyboard));
    screen.press("first\r");
    screen.until("shell first");
    screen.press("second\r");
    screen.until("guest second");
    assert_eq!(screen.finish().0, Some(0));
}

#[test]
fn in_a_pipeline_the_terminal_keeps_its_modes_until_the_guest_changes_its_own() {
    let code = r#"
import getpass
print("ready", flush=True); print("read", input(), flush=True); write("a")
print("secret", len(getpass.getpass("word?")), flush=True)
try: print("waiting", file=sys.stderr); idle()
except KeyboardInterrupt: print("caught", repr(sys.stdin.read()), file=sys.stderr)
"#;
    let project = Project::new();
    let mut screen =
        Screen::start(in_shell(&project, r#"trap : INT; "$@" | (trap "" INT; cat)"#, code));
    screen.until("ready");
    assert!(is_cooked(&screen.keyboard));
    screen.press("one\n");
    assert_eq!(screen.prompt().matches("one").count(), 2, "one echo, and the guest's line");
    screen.press("y\n");
    screen.until("word?");
    screen.press("hidden\n");
    assert!(!screen.until("waiting").contains("hidden"));
    assert!(is_cooked(&screen.keyboard));
    screen.press("\x03");
    screen.until("^C");
    screen.press("two\n\x04");
    screen.until(r"caught 'two\n'");
    assert!(screen.finish().0 == Some(0) && project.has("a"));
}

#[test]
fn redirected_streams_are_left_alone() {
    let project = Project::new();
    let code = "print(input(), os.isatty(0), os.isatty(1), os.isatty(2)); write('a')";
    let mut screen = Screen::start(in_shell(&project, r#"echo y | "$@" >out"#, code));
    screen.prompt();
    screen.press("n\n");
    assert_eq!(screen.finish().0, Some(0));
    assert_eq!(project.read("out"), "y False False True\ngot denied\n");
}

#[test]
fn a_guest_that_stops_while_nobody_types_does_not_stop_its_host() {
    let project = Project::new();
    let code = r#"
import signal
if os.fork(): os.kill(os.getpid(), signal.SIGSTOP); sys.exit()
while ") T " not in open(f"/proc/{os.getppid()}/stat").read(): time.sleep(0.01)
write("a"); os.kill(os.getppid(), signal.SIGCONT)
"#;
    let mut screen = Screen::start(in_shell(&project, r#"set -m; "$@"; echo "ended $?""#, code));
    screen.prompt();
    screen.press("y\n");
    screen.until("ended 0");
}

#[test]
fn a_host_that_is_killed_at_a_prompt_gives_the_screen_back() {
    for setup in ["", TAKES_ALL] {
        let (project, code) = (Project::new(), format!("{setup}write('a')"));
        let mut screen = Screen::start(in_shell(&project, r#""$@" | cat; exec sleep 300"#, &code));
        screen.prompt();
        assert!(!is_cooked(&screen.keyboard));
        signal_host(&project, Signal::KILL);
        until("the modes were put back", || is_cooked(&screen.keyboard));
        if !setup.is_empty() {
            screen.until("\x1b[?1049l");
        }
    }
}
