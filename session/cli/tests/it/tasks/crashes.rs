//! A real SIGKILL at each stage.

use std::env;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use super::*;

const FILES: usize = 400;
const MANY: &str = "write('a.txt'); [write(f'many/{n}') for n in range(400)]";

fn kill(mut host: Running) {
    host.signal(Signal::KILL);
    host.status();
}

/// A `tenure` whose Git has done `step`, and does not return.
fn stuck_after(project: &Project, args: &[&str], step: &str) -> Running {
    let (git, reached) = (project.beside("bin/git"), project.beside("reached"));
    let path = env::var("PATH").unwrap();
    let script = format!(
        "#!/bin/sh\nPATH='{path}'; git \"$@\"; status=$?\n\
         case \" $* \" in *' {step} '*) : >{reached:?}; exec sleep 300;; esac; exit $status\n"
    );
    fs::create_dir_all(project.beside("bin")).unwrap();
    fs::write(&git, script).unwrap();
    fs::set_permissions(&git, fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = project.command(args);
    command.env("PATH", format!("{}:{path}", project.beside("bin").display()));
    let host = Running::start(command);
    until("Git got there", || reached.exists());
    host
}

fn assert_cleans(project: &Project, id: &str, flags: &[&str]) {
    project.tenure(&[&["task", "clean", "--yes", id], flags].concat()).success();
    assert!(!worktree(project, id).exists() && !project.has(".git/worktrees"));
}

#[test]
fn g13_a_kill_during_set_up_leaves_a_task_that_cleans() {
    for step in ["worktree", "read-tree", "status"] {
        let project = project("");
        kill(stuck_after(&project, &starting(HANG, &[]), step));
        let (id, task) = the_task(&project);
        assert_eq!(task["status"], "interrupted");
        assert_eq!(project.tenure(&["task", "diff", &id]).success(), "");
        assert_cleans(&project, &id, &[]);
    }
}

#[test]
fn g13_a_kill_interrupts_running_and_queued_tasks_and_diff_still_works() {
    let project = project("max_running = 1");
    let guest = format!(
        "import tenure, time\nfor _ in 'ab': print(tenure.call('task.start', {{'task': {HANG:?}}})['id'], flush=True)\ntime.sleep(300)"
    );
    let args = ["run", "--config", "../tenure.toml", "python3", "-c", &guest];
    let mut host = project.start(&args);
    let (running, queued) = (host.line(), host.line());
    until("the worker wrote", || {
        fs::read(worktree(&project, &running).join("a.txt")).unwrap() == b"new\n"
    });
    kill(host);
    assert_eq!(project.tenure(&["task", "status"]).success().matches("interrupted").count(), 2);
    assert_eq!(the_task(&project).1["commands_complete"], false);
    kill(stuck_after(&project, &["task", "diff", &running], "fast-import"));
    assert!(project.tenure(&["task", "diff", &running]).success().ends_with("-a\n+new\n"));
    project.tenure(&["task", "apply", "--yes", &running]).assert_fails(1, "interrupted");
    project.tenure(&["task", "clean", "--yes", &running]).assert_fails(1, "not applied");
    project.tenure(&["task", "clean", "--yes", &queued]).success();
    assert_cleans(&project, &running, &["--discard"]);
}

#[test]
fn g13_a_kill_during_apply_leaves_all_or_nothing_and_one_during_clean_is_taken_up() {
    // On a loaded machine the kill may come too late, which shows nothing.
    let attempt = || {
        let project = project("");
        let id = complete(&project, MANY);
        let count = |root: PathBuf| root.join("many").read_dir().map_or(0, Iterator::count);
        let mut command = project.command(&["task", "apply", "--yes", &id]);
        let host = Running::start(command);
        until("the apply began", || count(project.root()) > 1);
        kill(host);
        let apply_was_cut = count(project.root()) < FILES;

        let is_applied = the_task(&project).1["status"] == "applied";
        let state = || (project.read("a.txt"), count(project.root()));
        if !is_applied {
            assert_eq!(state(), ("a\n".into(), 0));
            assert_eq!(project.root().read_dir().unwrap().count(), 2);
            project.tenure(&["task", "apply", "--yes", &id]).success();
        }
        assert_eq!(state(), ("new\n".into(), FILES));

        // Empty folders are no change, and take a while to remove.
        let padding = worktree(&project, &id).join("padding");
        (0..3000).for_each(|n| fs::create_dir_all(padding.join(n.to_string())).unwrap());
        command = project.command(&["task", "clean", "--yes", &id]);
        let host = Running::start(command);
        until("the clean began", || padding.read_dir().map_or(0, Iterator::count) < 3000);
        kill(host);
        let clean_was_cut = worktree(&project, &id).exists();
        if clean_was_cut {
            assert_cleans(&project, &id, &[]);
        }
        [apply_was_cut, clean_was_cut]
    };
    let mut cut = [false; 2];
    for _ in 0..20 {
        let [apply, clean] = attempt();
        cut = [cut[0] || apply, cut[1] || clean];
        if cut == [true; 2] {
            return;
        }
    }
    panic!("no kill came in time: {cut:?}");
}

#[test]
fn g05_a_task_that_is_stopped_during_set_up_leaves_nothing() {
    for step in ["worktree", "read-tree", "status"] {
        let project = project("");
        let mut host = stuck_after(&project, &starting(HANG, &[]), step);
        host.signal(Signal::TERM);
        assert_eq!(host.status(), Some(143));
        assert!(project.tenure(&["task", "status"]).success().contains("no tasks"));
        assert_eq!(worktree(&project, "").read_dir().unwrap().count(), 0);
        assert!(!project.has(".git/worktrees"));
    }
}
