//! Which back end a machine gets, and the limits of the config file.

use super::stage::as_each_user_on;

/// Becomes `tenure` in a user namespace of its own, in which `then` has been run.
fn in_a_container(then: &str) -> String {
    format!(
        "import ctypes, os, sys
libc, user, group = ctypes.CDLL(None), os.geteuid(), os.getegid()
assert libc.unshare(0x10000000 | 0x20000) == 0
def write(path, text):
    with open(path, 'w') as file: file.write(text)
write('/proc/self/setgroups', 'deny')
write('/proc/self/uid_map', f'{{user}} {{user}} 1'); write('/proc/self/gid_map', f'{{group}} {{group}} 1')
{then}
os.execv(sys.argv[1], sys.argv[1:])"
    )
}

const NO_NAMESPACES: &str = "write('/proc/sys/user/max_user_namespaces', '0')";
const MASKED_PROC: &str =
    "assert libc.mount(b'/dev/null', b'/proc/version', None, 0x1000, None) == 0";

#[test]
fn auto_picks_by_a_trial_and_doctor_says_why_and_what_would_help() {
    as_each_user_on("auto", |stage| {
        let parent = ["run", "--", "sh", "-c", "[ $PPID = 1 ] && echo namespaces || echo landlock"];
        assert_eq!(stage.tenure(&parent).success(), "namespaces\n");
        assert_eq!(stage.tenure_beneath(&in_a_container(""), &parent).success(), "namespaces\n");
        for (machine, cause, remedy) in [
            (NO_NAMESPACES, "user namespaces cannot be made", "sysctl user.max_user_namespaces"),
            (MASKED_PROC, "a new /proc cannot be mounted", "systempaths=unconfined"),
        ] {
            let machine = in_a_container(machine);
            assert_eq!(stage.tenure_beneath(&machine, &parent).success(), "landlock\n");
            let doctor = stage.tenure_beneath(&machine, &["doctor"]);
            for words in ["landlock, with", cause, remedy, "ends only the first process"] {
                assert!(doctor.success().contains(words), "{doctor:#?}");
            }
            let insisting =
                stage.tenure_beneath(&machine, &["run", "--sandbox", "namespaces", "echo", "ran"]);
            insisting.assert_fails(125, cause);
            assert_eq!(insisting.stdout, "");
        }
    });
}

#[test]
fn the_apparmor_profile_names_this_executable() {
    let profile = crate::support::Project::new().tenure(&["doctor", "--apparmor"]);
    let executable = std::fs::canonicalize(env!("CARGO_BIN_EXE_tenure")).unwrap();
    let head = format!("profile tenure {executable:?} flags=(unconfined) {{\n  userns,");
    assert!(profile.success().contains(&head), "{profile:#?}");
}

#[test]
fn the_limits_of_the_config_file_bind_guests_and_commands() {
    super::stage::as_each_user(|stage| {
        stage
            .project
            .write("../limits.toml", "[exec]\nmax_memory_bytes = 67108864\nmax_processes = 12");
        let run = |command: &str, code: &str| {
            stage.tenure(&[
                command,
                "--config",
                "../limits.toml",
                "--allow",
                "exec.run",
                "--",
                "python3",
                "-c",
                code,
            ])
        };
        let hoard = "import signal; kept = b'x' * (128 << 20); signal.pause()";
        run("run", hoard).assert_fails(128 + 9, "[exec] max_memory_bytes");
        run("explain", hoard).assert_fails(128 + 9, "[exec] max_memory_bytes");
        let multiply =
            "import os, signal\nfor _ in range(40): os.fork() or signal.pause()\nsignal.pause()";
        for command in ["run", "explain"] {
            let run = run(command, multiply);
            let is_stopped =
                ["BlockingIOError", "max_processes"].iter().any(|it| run.stderr.contains(it));
            assert!(run.status != 0 && is_stopped, "{run:#?}");
        }
    });
}
