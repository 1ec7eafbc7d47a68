use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;

use tenure_process::{Command, SpawnError, Stdio, TempDir, Tracking};
use tokio::io::AsyncWriteExt;

use crate::support::*;

#[test]
fn the_status_is_the_leaders_own() {
    in_every_host(async {
        assert_eq!(tenure_process::tracking(), Tracking::Subreaper);
        let status = async |script| sh(script).spawn().await.unwrap().wait().await.unwrap();
        assert_eq!(status("exit 0").await.code(), Some(0));
        assert_eq!(status("exit 127").await.code(), Some(127));
        assert_eq!(status("kill -USR1 $$").await.signal(), Some(libc::SIGUSR1));
    });
}

#[test]
fn the_reaper_is_a_fork_only_on_request() {
    in_every_host(async {
        let command_line = output(sh("cat /proc/$PPID/cmdline")).await;
        assert_eq!(command_line != "tree-reaper\0", reapers_are_forks(), "{command_line}");
    });
}

#[test]
fn a_program_that_inherits_a_reapers_variable_is_no_reaper() {
    let marker = concat!("serve-", env!("CARGO_PKG_VERSION"));
    let host = inner_host().arg("--list").env("TENURE_REAPER", marker).output().unwrap();
    assert!(String::from_utf8_lossy(&host.stdout).contains("1 test"), "{host:?}");
}

#[test]
fn arguments_and_variables_arrive_exactly() {
    in_every_host(async {
        let long = "x".repeat(100_000);
        let printf = Command::new("printf").args(["[%s]", "", "a b", "é\n", &long]);
        assert_eq!(output(printf).await, format!("[][a b][é\n][{long}]"));
        let env = Command::new("env").env("A", "old").env("A", "1=2").env("B", "");
        assert_eq!(output(env).await, "A=1=2\nB=\n");
    });
}

#[test]
fn the_commands_variables_never_reach_the_reaper() {
    in_every_host(async {
        let script = sh("cat /proc/$PPID/environ /proc/$PPID/cmdline").env("ONLY_MINE", "1");
        assert!(!output(script).await.contains("ONLY_MINE=1"));
    });
}

#[test]
fn input_is_piped_or_empty() {
    in_every_host(async {
        assert_eq!(output(Command::new("cat")).await, "");
        let mut cat = ready(Command::new("cat").stdin(Stdio::Piped), 0).await;
        cat.stdin.take().unwrap().write_all(b"hello").await.unwrap();
        assert_eq!(rest_of_output(&mut cat).await, "hello");
        cat.wait().await.unwrap();
    });
}

#[test]
fn the_working_folder_is_set_by_path_or_by_descriptor() {
    in_every_host(async {
        let top = tempfile::tempdir().unwrap();
        let (old, new) = (top.path().join("old"), top.path().join("new"));
        fs::create_dir(&old).unwrap();
        fs::write(old.join("run"), "#!/bin/sh\npwd -P").unwrap();
        fs::set_permissions(old.join("run"), Permissions::from_mode(0o755)).unwrap();
        assert!(output(Command::new("./run").current_dir(&old)).await.ends_with("/old\n"));
        let folder = File::open(&old).unwrap();
        fs::rename(&old, &new).unwrap();
        assert!(output(Command::new("./run").current_dir_fd(folder)).await.ends_with("/new\n"));
        let error = Command::new("true").current_dir(&old).spawn().await.unwrap_err();
        assert!(matches!(error, SpawnError::WorkingDir { path, .. } if path == old));
    });
}

#[test]
fn a_passed_descriptor_has_its_number_and_no_other_holder() {
    in_every_host(async {
        let (mut ours, theirs) = UnixStream::pair().unwrap();
        let script = sh("echo hello >&7; exec 7>&-; sleep 300").pass_fd(7, theirs);
        let child = script.spawn().await.unwrap();
        let mut text = String::new();
        ours.read_to_string(&mut text).unwrap();
        assert_eq!(text, "hello\n");
        child.tree().kill();
        child.wait().await.unwrap();
    });
}

#[test]
fn neither_command_nor_reaper_keeps_the_hosts_descriptors() {
    in_every_host(async {
        // Duplicates are inherited, unlike everything that the standard library opens.
        let null = File::open("/dev/null").unwrap();
        let _careless: Vec<_> = (0..20).map(|_| rustix::io::dup(&null).unwrap()).collect();
        let child = ready(sh("echo; exec sleep 300").stderr(Stdio::Null), 1).await;
        assert_eq!(open_descriptors(&status_field(child.id(), "PPid:")), 1);
        child.tree().kill();
        child.wait().await.unwrap();
        // The fourth is the folder that is being listed.
        assert_eq!(output(Command::new("ls").arg("/proc/self/fd")).await, "0\n1\n2\n3\n");
    });
}

#[test]
fn no_signal_is_blocked_or_ignored() {
    in_every_host(async {
        // SAFETY: Ignoring a signal runs no code.
        unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
        let status = output(Command::new("cat").arg("/proc/self/status")).await;
        let mask = |name| {
            let digits = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            u64::from_str_radix(digits.trim(), 16).unwrap()
        };
        const KEPT_BY_LIBC: u64 = 0b11 << 31;
        assert_eq!((mask("SigBlk:"), mask("SigIgn:") & !KEPT_BY_LIBC), (0, 0));
    });
}

#[test]
fn a_host_that_ignores_sigchld_still_gets_the_status() {
    in_every_host(async {
        // SAFETY: Ignoring a signal runs no code.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
        assert_eq!(sh("exit 4").spawn().await.unwrap().wait().await.unwrap().code(), Some(4));
    });
}

#[test]
fn errors_tell_missing_from_not_executable() {
    in_every_host(async {
        let folder = tempfile::tempdir().unwrap();
        let file = |name, text, mode| {
            let path = folder.path().join(name);
            fs::write(&path, text).unwrap();
            fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
            path
        };
        for (program, code, words) in [
            ("no-such-program".into(), 127, "was not found"),
            ("".into(), 127, "was not found"),
            (folder.path().join("missing"), 127, "was not found"),
            (file("orphan", "#!/no/such/shell\n", 0o755), 127, "needs an interpreter"),
            (file("plain", "#!/bin/sh\n", 0o644), 126, "Permission denied"),
            (file("prose", "not a program\n", 0o755), 126, "Exec format error"),
            (folder.path().into(), 126, "cannot be run"),
        ] {
            let temp = TempDir::new().unwrap();
            let temp_path = temp.path().to_owned();
            let error = Command::new(&program).temp_dir(temp).spawn().await.unwrap_err();
            assert_eq!(error.exit_code(), code, "{program:?}");
            assert!(error.to_string().contains(words), "{error}");
            assert!(!temp_path.exists());
            assert_no_process_is_left();
        }
    });
}

#[test]
fn what_no_process_can_be_given_is_refused() {
    in_every_host(async {
        for command in [
            sh("true").arg("a\0b"),
            sh("true").env("A=B", "c"),
            sh("true").env("", "c"),
            sh("true").env("A", "b\0"),
            sh("true").arg("x".repeat(4 << 20)),
            sh("true").pass_fd(10, File::open("/dev/null").unwrap()),
        ] {
            assert!(matches!(command.spawn().await, Err(SpawnError::Invalid(_))));
        }
    });
}

#[test]
fn a_relative_path_entry_finds_nothing() {
    in_every_host(async {
        if is_inner_host() {
            return assert!(tenure_process::find_program("sh").is_err());
        }
        assert_passes(inner_host().env("PATH", ":.:../bin").current_dir("/bin"));
    });
}

#[test]
fn many_commands_at_once_leak_no_descriptor() {
    in_every_host(async {
        let before = open_descriptors("self");
        let mut commands = tokio::task::JoinSet::new();
        for number in 0..40 {
            commands.spawn(async move {
                assert_eq!(output(sh(&format!("echo {number}"))).await, format!("{number}\n"));
            });
        }
        commands.join_all().await;
        assert_eq!(open_descriptors("self"), before);
    });
}

#[test]
fn the_temporary_folder_goes_whatever_is_in_it() {
    in_every_host(async {
        let outside = tempfile::tempdir().unwrap();
        fs::write(outside.path().join("keep"), "").unwrap();
        let temp = TempDir::new().unwrap();
        let path = temp.path().to_owned();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o700);
        let script = r#"set -e; cd "$TMPDIR"; ln -s "$OUTSIDE" link; mkfifo fifo
            mkdir -p locked/inner read-only $(seq -s / 200); touch read-only/file $(seq -f f%g 500)
            chmod 0 locked/inner locked; chmod 500 read-only ."#;
        output(sh(script).env("OUTSIDE", outside.path()).temp_dir(temp)).await;
        assert!(!path.exists());
        assert!(outside.path().join("keep").exists());
    });
}
