//! What a person sees of prompts and job control, with programs that draw.

use std::fs::File;

use rustix::process::Signal;

use super::PRELUDE;
use super::terminal::{CONFINEMENTS, signal_host};
use super::tmux::Tmux;
use crate::support::{Project, TENURE, until};

const RUN: &str = "tenure run --ask fs.write --expose cues";

/// A project whose `guest.py` is `code`.
fn project(code: &str) -> Project {
    let project = Project::new();
    project.write("guest.py", format!("{PRELUDE}{code}")).write("cues/none", "");
    project
}

#[test]
fn a_prompt_takes_the_screen_and_hands_it_back_as_it_was() {
    for screen in ["", r"\x1b[?1049h"] {
        let project = project(&format!(
            r#"
import tty
tty.setraw(0)
print("{screen}\x1b[1;44mtitle\x1b[0;2m dim\x1b[0;1;91m bold\x1b[0;38;5;200;48;2;1;2;3m 日本\x1b[m\r\n\x1b(0lqqk\x1b(B\x1b[5;9r\x1b[7;3Hdrawn\x1b[?25l\x1b[?7l\x1b[4h"
      "\x1b[?1h\x1b=\x1b[?1002;1006;1004;2004h\x1b[>1u\x1b[30;40m\x1b[3", end="", flush=True)
wait_for("go"); ask("a"); outcome(); wait_for("on")
print("1mred", end="", flush=True); os.read(0, 1)
"#
        ));
        let tmux = Tmux::start(&project);
        let usual = tmux.modes();
        tmux.enter(&format!("{RUN} python3 guest.py; echo ended $?"));
        assert!(tmux.until("drawn").contains("┌──┐"));
        let before = tmux.state();
        project.write("cues/go", "");
        let prompt = tmux.until("[n] no:");
        assert!(prompt.starts_with(" tenure  guest asks for fs.write"), "{prompt}");
        assert!(!prompt.contains("drawn") && !tmux.state().contains("\x1b[30m"), "{prompt}");
        assert_eq!(tmux.modes(), usual.replace("alternate 0", "alternate 1"));
        tmux.enter("y");
        tmux.until_state(&before);
        project.write("cues/on", "");
        tmux.until("drawnred");
        assert!(tmux.state().contains("\x1b[31m\x1b[40mred") && project.has("a"));
        tmux.press("q");
        tmux.until("ended 0");
        assert_eq!(tmux.modes(), usual);
    }
}

#[test]
fn a_long_prompt_is_read_page_by_page_and_follows_the_size() {
    let project = project(
        "import tty; tty.setraw(0); send('fs.write', {'path': 'a', 'text': '#' * 2000}, id=1)\n\
         print('got', outcome())",
    );
    let tmux = Tmux::start(&project);
    tmux.enter(&format!("{RUN} python3 guest.py"));
    assert!(tmux.until("1/2; Enter").contains("action  fs.write:a"));
    tmux.enter("y");
    assert!(tmux.until("[n] no:").contains("would allow") && !project.has("a"));
    tmux.run(&["resize-window", "-x120", "-y40"]);
    tmux.until("action  fs.write:a");
    assert_eq!(tmux.until("[n] no:").matches('#').count(), 2000);
    tmux.enter("y");
    tmux.until("got ok");
}

#[test]
fn vim_edits_through_a_prompt_a_resize_and_ctrl_z() {
    for confinement in CONFINEMENTS {
        // For a user whose shell is `nologin`, Vim would refuse to be suspended.
        let project = project(
            "os.environ['SHELL'] = '/bin/sh'\n\
             if os.fork(): os.execlp('vim', 'vim', '--clean', '-n', '+set laststatus=2 statusline=%{&columns}wide')\n\
             wait_for('go'); ask('a'); outcome()",
        );
        let tmux = Tmux::start(&project);
        tmux.enter(&format!("{RUN} {confinement} python3 guest.py"));
        tmux.until("80wide");
        tmux.enter("ifirst line");
        tmux.press("x");
        tmux.until("first line\nx\n");
        let before = tmux.state();
        project.write("cues/go", "");
        tmux.until("[n] no:");
        tmux.enter("y");
        tmux.until_state(&before);
        tmux.run(&["resize-window", "-x100"]);
        tmux.until("100wide\n-- INSERT");
        tmux.press("C-c");
        // Vim drops the keys that come with that one.
        tmux.until_gone("INSERT");
        tmux.press("C-z");
        tmux.until("Stopped");
        tmux.enter("fg; echo ended $?");
        tmux.until("first line\nx\n");
        tmux.enter(":q!");
        tmux.until("ended 0");
        assert!(project.has("a"));
    }
}

#[test]
fn ctrl_z_stops_the_whole_job_also_at_a_prompt_which_waits_for_the_foreground() {
    for (rest, stops_at_prompt) in [("", false), ("", true), ("| cat", false)] {
        let project = project(
            "print('ready', os.getpid(), flush=True); wait_for('go'); print('on', 'again', flush=True)\n\
             write('a'); print('read', input())",
        );
        let tmux = Tmux::start(&project);
        tmux.enter(&format!("{RUN} --no-sandbox python3 guest.py {rest}"));
        let shown = tmux.until("ready ");
        let pid = shown.split_once("ready ").unwrap().1.lines().next().unwrap();
        if stops_at_prompt {
            project.write("cues/go", "");
            tmux.until("[n] no:");
        }
        tmux.press("C-z");
        tmux.until("Stopped");
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        assert!(stat.contains(") T "), "{stat}");
        if stops_at_prompt {
            tmux.enter("clear; bg");
        } else {
            tmux.enter("bg");
            project.write("cues/go", "");
            tmux.until("on again");
        }
        crate::operator::approval(&project);
        tmux.enter("echo the $((1 + 1))nd line is mine");
        assert!(!tmux.until("the 2nd line").contains("Allow?"));
        tmux.enter("fg");
        tmux.until("[n] no:");
        tmux.enter("y");
        tmux.until("got ok");
        tmux.enter("more");
        tmux.until("read more");
    }
}

#[test]
fn ctrl_z_stops_a_host_whose_guest_has_no_terminal() {
    let project = Project::new();
    project.write(
        "a.js",
        r#"await host.call("fs.write", {path: "a", text: ""}); console.log("done")"#,
    );
    let tmux = Tmux::start(&project);
    tmux.enter("tenure eval --ask fs.write a.js");
    tmux.until("[n] no:");
    tmux.press("C-z");
    tmux.until("Stopped");
    tmux.enter("clear; echo $((1 + 1))nd; fg");
    tmux.until("2nd");
    tmux.until("[n] no:");
    tmux.enter("y");
    tmux.until("done");
}

#[test]
fn a_guest_that_started_in_the_background_draws_once_it_has_the_terminal_and_survives_sigstop() {
    let project = project(
        "import tty; tty.setraw(0); print('\\x1b[?1049hdrawn\\r', flush=True); ask('a'); outcome()\n\
         while True: print('key', os.read(0, 1), end='\\r\\n')",
    );
    let tmux = Tmux::start(&project);
    tmux.enter(&format!("{RUN} --approver terminal python3 guest.py &"));
    let approval = crate::operator::approval(&project);
    project.tenure(&["approve", &approval]).success();
    tmux.enter("echo the $((1 + 1))nd line is mine");
    assert!(!tmux.until("the 2nd line").contains("drawn"));
    tmux.enter("fg");
    tmux.until("drawn");
    signal_host(&project, Signal::STOP);
    tmux.until("Stopped");
    tmux.enter("echo $((1 + 2))rd; fg");
    tmux.until("3rd");
    tmux.press("k");
    tmux.until("key b'k'");
}

#[test]
fn a_host_whose_terminal_hangs_up_ends_whatever_it_was_doing() {
    for (code, pipe, shown) in [
        ("print('up', flush=True)", "", "up\n"),
        ("print('up', flush=True)", "| cat", "up\n"),
        ("ask('a')", "", "[n] no:"),
        ("ask('a')", "| cat", "[n] no:"),
    ] {
        let project = project(&format!("{code}; wait_for('never')"));
        let tmux = Tmux::start(&project);
        let run = RUN.replacen("tenure", TENURE, 1);
        tmux.enter(&format!("flock ../lock {run} python3 guest.py {pipe}"));
        tmux.until(shown);
        drop(tmux);
        let lock = File::open(project.beside("lock")).unwrap();
        until("the host ended", || lock.try_lock().is_ok());
    }
}
