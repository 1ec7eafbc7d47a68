use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use tenure_process::{Signal, Stdio};

use crate::support::*;
use crate::terminal::on_own_terminal;

/// Prints four lines once it has a plain child, one in a new session, an orphan, and both.
pub const SCATTERED: &str = "
    sh -c 'echo; exec sleep 300' &
    setsid sh -c 'echo; exec sleep 301' &
    (sh -c 'echo; exec sleep 302' &)
    (setsid sh -c 'echo; exec sleep 303' &)
    wait";

#[test]
fn term_reaches_every_process_wherever_it_went() {
    in_every_host(async {
        let (seated, _keyboard, _) = on_own_terminal(sh(SCATTERED));
        for command in [sh(SCATTERED), sh(SCATTERED).share_terminal(), seated] {
            let child = ready(command.grace(FOREVER), 4).await;
            assert!(!child.tree().is_gone());
            child.tree().terminate();
            assert_eq!(child.wait().await.unwrap().signal(), Some(libc::SIGTERM));
            assert!(child.tree().is_gone());
            assert_no_process_is_left();
        }
    });
}

#[test]
fn the_processes_that_had_to_be_ended_are_counted() {
    in_every_sandbox(async {
        let counted = |script| sh(script).sandbox(sandbox()).count_ended_processes();
        for (script, count) in [("true", 0), ("sleep 300 & sleep 300 &", 2)] {
            let child = counted(script).spawn().await.unwrap();
            child.wait().await.unwrap();
            assert_eq!(child.tree().ended_processes(), count);
        }
        let child = ready(counted("sleep 300 & echo; wait"), 1).await;
        child.tree().terminate();
        child.wait().await.unwrap();
        assert_eq!(child.tree().ended_processes(), 2);
    });
}

#[test]
fn term_reaches_a_process_whose_parent_ignores_it() {
    in_every_host(async {
        let script = "setsid sh -c 'echo; exec sleep 300' & trap '' TERM; echo; wait; exit 5";
        let child = ready(sh(script).grace(FOREVER), 2).await;
        child.tree().terminate();
        assert_eq!(child.wait().await.unwrap().code(), Some(5));
    });
}

#[test]
fn a_term_handler_gets_to_clean_up() {
    in_every_host(async {
        let script =
            "trap 'sleep 0.1 && echo tidy; exit 7' TERM; sh -c 'echo; exec sleep 300' & wait";
        for command in [sh(script), sh(script).share_terminal()] {
            let mut child = ready(command.grace(FOREVER), 1).await;
            child.tree().terminate();
            child.tree().terminate();
            assert_eq!(rest_of_output(&mut child).await, "tidy\n");
            assert_eq!(child.wait().await.unwrap().code(), Some(7));
        }
    });
}

#[test]
fn the_search_for_stragglers_spares_the_clean_up_of_the_leaders_group() {
    in_every_host(async {
        // The leader dies at once. The clean-up outlasts it, and waits for the straggler's end.
        let script = r#"exec 3>&1; setsid sh -c 'echo >&3; exec sleep 300' |
            sh -c 'trap "cat && sleep 0.2 && echo tidy; exit" TERM; sh -c "echo; exec sleep 300" & wait'"#;
        let mut child = ready(sh(script).grace(FOREVER), 2).await;
        child.tree().terminate();
        assert_eq!(rest_of_output(&mut child).await, "tidy\n");
        assert_eq!(child.wait().await.unwrap().signal(), Some(libc::SIGTERM));
        assert_no_process_is_left();
    });
}

#[test]
fn what_ignores_term_is_killed_after_the_grace() {
    in_every_host(async {
        let script = format!("trap '' TERM; {SCATTERED}");
        for command in [sh(&script), sh(&script).share_terminal()] {
            let child = ready(command.grace(Duration::from_millis(50)), 4).await;
            child.tree().terminate();
            assert_eq!(child.wait().await.unwrap().signal(), Some(libc::SIGKILL));
            assert_no_process_is_left();
        }
    });
}

#[test]
fn kill_cuts_the_grace_short() {
    in_every_host(async {
        let child = ready(sh(&format!("trap '' TERM; {SCATTERED}")).grace(Duration::MAX), 4).await;
        let tree = child.tree().clone();
        drop(child);
        tree.kill();
        assert_eq!(tree.wait().await.unwrap().signal(), Some(libc::SIGKILL));
    });
}

#[test]
fn dropping_the_child_ends_the_tree() {
    in_every_host(async {
        let tree = ready(sh(SCATTERED).grace(FOREVER), 4).await.tree().clone();
        tree.gone().await;
        tree.kill();
    });
}

#[test]
fn the_leaders_exit_ends_the_rest() {
    in_every_host(async {
        let script = "setsid sh -c 'trap \"\" TERM; echo; exec sleep 300' & read line; exit 3";
        let mut child = ready(sh(script).stdin(Stdio::Piped).grace(FOREVER), 1).await;
        child.stdin = None;
        assert_eq!(child.tree().leader_exit().await.unwrap().code(), Some(3));
        assert!(!child.tree().is_gone());
        child.tree().kill();
        assert_eq!(child.wait().await.unwrap().code(), Some(3));

        let child = sh("setsid sleep 300 & (sleep 301 &); exit 4").spawn().await.unwrap();
        assert_eq!(child.wait().await.unwrap().code(), Some(4));
    });
}

#[test]
fn a_stopped_process_is_woken_for_term() {
    in_every_host(async {
        let script = r#"setsid sh -c 'trap "echo woken; exit" TERM; kill -STOP $$' &
            until grep -q stopped /proc/$!/status; do sleep 0.01; done; echo; wait"#;
        let mut child = ready(sh(script).grace(FOREVER), 1).await;
        child.tree().terminate();
        assert_eq!(rest_of_output(&mut child).await, "woken\n");
        child.wait().await.unwrap();
    });
}

#[test]
fn a_signal_goes_to_the_leader_alone() {
    in_every_host(async {
        let script = r#"trap 'kill -KILL $!; wait $!; exit $?' HUP; sleep 300 & echo; wait"#;
        let child = ready(sh(script).stderr(Stdio::Null), 1).await;
        child.tree().signal(Signal::Hangup);
        assert_eq!(child.wait().await.unwrap().code(), Some(128 + libc::SIGKILL));

        let child = ready(sh("echo; exec sleep 300"), 1).await;
        child.tree().signal(Signal::Interrupt);
        assert_eq!(child.wait().await.unwrap().signal(), Some(libc::SIGINT));
    });
}

#[test]
fn processes_that_keep_forking_are_caught() {
    in_every_host(async {
        // Each hopper would stop by itself after many hops, and say so.
        let hop = r#"[ $1 = 0 ] && echo outran || $2 sh -c "$0" "$0" $(($1 - 1)) $2 &"#;
        let script = r#"sh -c "$HOP" "$HOP" 20000; sh -c "$HOP" "$HOP" 20000 setsid
            for i in $(seq 200); do setsid sleep 300 & [ $i = 20 ] && echo; done; wait"#;
        let (seated, _keyboard, _) = on_own_terminal(sh(script));
        for command in [sh(script), sh(script).share_terminal(), seated] {
            let mut child = ready(command.env("HOP", hop), 1).await;
            child.tree().kill();
            child.wait().await.unwrap();
            assert_no_process_is_left();
            assert_eq!(rest_of_output(&mut child).await, "");
        }
    });
}

#[test]
fn ending_one_tree_touches_no_other_process() {
    in_every_host(async {
        let mut bystander = std::process::Command::new("sleep").arg("300").spawn().unwrap();
        let other = ready(sh(SCATTERED).share_terminal(), 4).await;
        let script = format!("trap '' TERM; {SCATTERED}");
        let child = ready(sh(&script).share_terminal().grace(Duration::ZERO), 4).await;
        child.tree().terminate();
        child.wait().await.unwrap();

        other.tree().signal(Signal::Hangup);
        assert_eq!(other.wait().await.unwrap().signal(), Some(libc::SIGHUP));
        assert!(bystander.try_wait().unwrap().is_none());
        bystander.kill().unwrap();
        bystander.wait().unwrap();
    });
}

#[test]
fn a_tree_outlives_the_thread_that_started_it() {
    in_every_host(async {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let (stopped, thread_stopped) = std::sync::mpsc::channel();
        runtime.worker_threads(1).thread_keep_alive(Duration::ZERO).enable_all();
        let runtime = runtime.on_thread_stop(move || _ = stopped.send(())).build().unwrap();
        let script = sh("read line; exit 6").stdin(Stdio::Piped);
        let mut child = runtime.spawn(script.spawn()).await.unwrap().unwrap();
        thread_stopped.recv().unwrap();
        child.stdin = None;
        assert_eq!(child.wait().await.unwrap().code(), Some(6));
        runtime.shutdown_background();
    });
}

#[test]
fn a_tree_ends_with_its_runtime() {
    in_every_host(async {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let child = runtime.spawn(ready(sh(SCATTERED), 4)).await.unwrap();
        runtime.shutdown_background();
        child.tree().gone().await;
        collect_all_orphans();
    });
}

#[test]
fn a_killed_reaper_is_reported_and_takes_the_leader_along() {
    in_every_host(async {
        let script = sh("read line; kill -KILL $PPID; exec sleep 300").stdin(Stdio::Piped);
        let mut child = script.spawn().await.unwrap();
        child.stdin = None;
        assert!(child.wait().await.unwrap_err().to_string().contains("reaper was killed"));
        collect_all_orphans();
    });
}

#[test]
fn the_reaper_shrugs_off_other_signals() {
    in_every_host(async {
        output(sh("for name in INT TERM HUP QUIT TSTP PIPE; do kill -$name $PPID; done")).await;
    });
}
