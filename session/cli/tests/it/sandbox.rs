//! What a guest can reach without asking. Everything that it tries is the test's own.

mod choosing;
mod explaining;
mod own_files;
pub mod stage;

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;

use stage::{GUESTS, PYTHON, as_each_user};

use crate::support::{Finished, Running};

#[test]
fn a_guest_can_use_the_system_its_script_a_temporary_folder_and_the_door() {
    as_each_user(|stage| {
        for guest in GUESTS {
            let script = format!("read={}", guest[1]);
            let possible = [
                "read=/etc/passwd",
                "list=/usr/bin/env",
                "run=true",
                &script,
                "scratch=",
                "ask=host.ping",
            ];
            stage.probe(&[], guest, &possible, &[]);
        }
        let left = fs::read_dir(stage.beside("tmp")).unwrap().flatten().map(|it| it.file_name());
        let left: Vec<_> = left.filter(|it| it.to_string_lossy().starts_with("tenure-")).collect();
        assert!(left.is_empty(), "{left:?}");
    });
}

#[test]
fn a_guest_cannot_touch_the_root_the_home_folder_or_its_scripts_neighbours() {
    as_each_user(|stage| {
        for guest in GUESTS {
            let script = format!("write={}", guest[1]);
            let root =
                ["read=secret.txt", "list=./secret.txt", "write=secret.txt", "write=new", &script];
            let home = ["read=../home/.netrc", "list=../home/.netrc", "write=../home/.profile"];
            let probes = [&root[..], &home, &["read=../tmp/other"]].concat();
            stage.only_the_sandbox_stops(guest, &probes);
        }
        // Rules say what it may ask for, not what it may do.
        stage.probe(&["--allow", "fs.*"], PYTHON, &[], &["read=secret.txt", "write=new"]);
    });
}

#[test]
fn only_the_first_file_among_the_arguments_is_readable_and_never_an_option() {
    as_each_user(|stage| {
        let run = stage.tenure(&["run", "--", "cat", "data/table.csv", "secret.txt"]);
        run.assert_fails(1, &format!("secret.txt: {}", stage.refusal()));
        assert_eq!(run.stdout, "1,2");

        std::os::unix::fs::symlink("secret.txt", stage.project.root().join("-u")).unwrap();
        stage.probe(&[], &["python3", "-u", "probe.py"], &["read=probe.py"], &["read=secret.txt"]);
    });
}

#[test]
fn a_file_that_a_rule_denies_is_never_taken_for_the_script() {
    as_each_user(|stage| {
        let root = stage.project.root();
        stage.project.write(".env", "secret").write("keys/a/b", "secret");
        std::os::unix::fs::symlink(".env", root.join("alias")).unwrap();
        std::os::unix::fs::symlink("../../home/.netrc", root.join("data/.env")).unwrap();
        let cat = |args: &[&str]| {
            let rules = ["run", "--deny", "fs.*:**/.env", "--deny", "fs.read:keys/*"];
            stage.tenure(&[&rules[..], args].concat())
        };
        let absolute = root.join(".env").display().to_string();
        for name in [".env", "data/../.env", &absolute, "alias", "data/.env", "keys/a/b"] {
            cat(&["cat", name]).assert_fails(1, stage.refusal());
        }
        assert_eq!(cat(&["cat", "secret.txt"]).success(), "secret");
        assert_eq!(cat(&["--expose", ".env", "cat", ".env"]).success(), "secret");
    });
}

#[test]
fn a_host_that_is_out_of_descriptors_is_busy_and_recovers() {
    let guest = "import tenure
ids = []
try:
    while True:
        ids.append(tenure.call('exec.start', {'argv': ['sleep', '300']})['id'])
except tenure.Error as error:
    print(error.kind, 'ulimit -n' in str(error))
for id in ids:
    tenure.call('exec.stop', {'id': id})
print(tenure.call('exec.run', {'argv': ['true']})['code'])";
    as_each_user(|stage| {
        // A command keeps four, so each of these limits is met at another step.
        for limit in 48..52 {
            let limited = format!(
                "import os, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, ({limit}, {limit}))
os.execv(sys.argv[1], sys.argv[1:])"
            );
            let args = ["run", "--allow", "exec.run", "--", "python3", "-c", guest];
            assert_eq!(stage.tenure_beneath(&limited, &args).success(), "busy True\n0\n");
        }
    });
}

#[test]
fn expose_lets_a_guest_read_that_path_and_no_more() {
    as_each_user(|stage| {
        let flags = ["--expose", "data", "--expose", "../home/.netrc"];
        let possible = ["list=data/table.csv", "read=data/table.csv", "read=../home/.netrc"];
        let impossible =
            ["write=data/table.csv", "write=data/new", "read=secret.txt", "list=../home/.cache"];
        for guest in GUESTS {
            stage.probe(&flags, guest, &possible, &impossible);
        }
    });
}

#[test]
fn a_guest_cannot_use_the_network() {
    as_each_user(|stage| {
        let (tcp, udp) = (TcpListener::bind("127.0.0.1:0"), UdpSocket::bind("127.0.0.1:0"));
        let (tcp, udp) = (tcp.unwrap(), udp.unwrap());
        let _unix = UnixListener::bind(stage.beside("server.sock")).unwrap();
        for guest in GUESTS {
            let port = tcp.local_addr().unwrap().port();
            stage.only_the_sandbox_stops(guest, &[&format!("tcp={port}")]);
        }
        let udp = format!("udp={}", udp.local_addr().unwrap().port());
        stage.only_the_sandbox_stops(PYTHON, &[&udp, "unix=../server.sock"]);
    });
}

#[test]
fn a_guest_cannot_signal_or_trace_another_process() {
    // It lets anyone trace it, which some systems otherwise forbid.
    let bystander = "import ctypes, sys
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(-1), 0, 0, 0)
import os; print(os.getpid(), flush=True); sys.stdin.read()";
    as_each_user(|stage| {
        let mut bystander = Running::start(stage.command("python3", &["-c", bystander]));
        let pid = bystander.line();
        let (signal, environment) = (format!("signal={pid}"), format!("read=/proc/{pid}/environ"));
        for guest in GUESTS {
            stage.only_the_sandbox_stops(guest, &[&signal, &environment]);
        }
        stage.only_the_sandbox_stops(PYTHON, &[&format!("trace={pid}")]);
    });
}

#[test]
fn a_guest_cannot_type_into_the_terminal() {
    let on_a_new_terminal = "import os, pty, sys
binary = os.dup(0)
os.set_inheritable(binary, True)
sys.stdin = None
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
sys.exit(os.waitstatus_to_exitcode(pty.spawn([f'/proc/self/fd/{binary}', *sys.argv[2:]])))";
    let guest = "import errno, fcntl, os, termios
try:
    fcntl.ioctl(0, termios.TIOCSTI, b'#')
    print('typed')
except OSError as error:
    print(os.isatty(0), errno.errorcode[error.errno])";
    as_each_user(|stage| {
        let run = |flags: &[&str]| {
            let args = [&["run"], flags, &["--", "python3", "-c", guest]].concat();
            stage.tenure_beneath(on_a_new_terminal, &args).success().trim().to_owned()
        };
        assert_eq!(run(&[]), "True EPERM");
        // Newer kernels can turn typing off for everybody, with another error.
        let unconfined = run(&["--no-sandbox"]);
        assert!(["#typed", "typed\r\n#", "True EIO"].contains(&&*unconfined), "{unconfined:?}");
    });
}

#[test]
fn a_guest_sees_a_short_list_of_variables_and_those_that_env_names() {
    as_each_user(|stage| {
        for guest in GUESTS {
            stage.only_the_sandbox_stops(guest, &["env=HOST_SECRET"]);
            let possible = ["env=HOST_SECRET", "env=PATH"];
            stage.probe(&["--env", "HOST_SECRET"], guest, &possible, &["env=XDG_STATE_HOME"]);
        }
        let known = "COLORTERM HOME LANG LANGUAGE LC_ALL LC_CTYPE NO_COLOR PATH PYTHONPATH \
            TENURE_FD TERM TMPDIR TZ";
        for line in stage.tenure(&["run", "--", "env"]).success().lines() {
            assert!(known.split(' ').any(|name| line.starts_with(&format!("{name}="))), "{line}");
            assert_ne!(line, format!("HOME={}", stage.beside("home")));
        }
    });
}

#[test]
fn a_virtual_environment_just_works_and_opens_nothing_around_it() {
    as_each_user(|stage| {
        for (folder, how) in [(".venv", "--symlinks"), ("../home/env", "--copies")] {
            let make = ["-m", "venv", "--without-pip", how, folder];
            Finished::of(&mut stage.command("python3", &make)).success();
            let lib = fs::read_dir(stage.project.root().join(folder).join("lib")).unwrap();
            let packages = lib.flatten().next().unwrap().path().join("site-packages");
            stage.project.write(packages.join("installed.py"), "print('imported')");

            let python = format!("{folder}/bin/python");
            let run = stage.tenure(&["run", "--", &python, "-c", "import installed, ssl, tenure"]);
            assert_eq!(run.success(), "imported\n");
            let planted = format!("write={}/planted.py", packages.display());
            let impossible = ["read=secret.txt", "read=../home/.netrc", &planted];
            stage.probe(&[], &[&python, "probe.py"], &["ask=host.ping"], &impossible);
        }
    });
}

#[test]
fn a_guest_that_fails_gets_no_guess_at_the_cause() {
    as_each_user(|stage| {
        let run = stage.tenure(&["run", "--", "false"]);
        assert_eq!((run.status, &*run.stderr), (1, ""));
    });
}

/// Makes one system call fail with one error, and then becomes `tenure`.
fn without_system_call(number: u32, errno: u32) -> String {
    format!(
        "import ctypes, os, struct, sys
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, {number}), (6, 0, 0, 0x50000 | {errno}), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in steps))
program = struct.pack('HP', len(steps), ctypes.addressof(code))
prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
assert prctl(38, word(1), word(0), word(0), word(0)) == 0 and prctl(22, word(2), program) == 0
os.execv(sys.argv[1], sys.argv[1:])"
    )
}

const LANDLOCK_CREATE_RULESET: u32 = 444;
const LANDLOCK_RESTRICT_SELF: u32 = 446;
const EPERM: u32 = 1;
const ENOSYS: u32 = 38;

#[test]
fn g10_where_the_sandbox_cannot_be_had_nothing_runs_until_no_sandbox_is_given() {
    as_each_user(|stage| {
        stage.project.write("main.js", "console.log('ran')");
        for (number, errno) in [(LANDLOCK_CREATE_RULESET, ENOSYS), (LANDLOCK_RESTRICT_SELF, EPERM)]
        {
            let machine = without_system_call(number, errno);
            for args in [&["run", "echo", "ran"][..], &["eval", "main.js"]] {
                let refused = stage.tenure_beneath(&machine, args);
                refused.assert_fails(125, "--no-sandbox");
                assert_eq!(refused.stdout, "");
                let args = [&[args[0], "--no-sandbox"], &args[1..]].concat();
                assert_eq!(stage.tenure_beneath(&machine, &args).success(), "ran\n");
            }
        }
        let machine = without_system_call(LANDLOCK_CREATE_RULESET, ENOSYS);
        let serve = stage.tenure_beneath(&machine, &["serve", "--stdio", "--allow", "exec.run"]);
        serve.assert_fails(125, "--no-sandbox");
    });
}

#[test]
fn doctor_says_what_this_machine_enforces() {
    as_each_user(|stage| {
        let report = stage.tenure(&["doctor"]);
        assert!(
            report.success().contains(&format!("{}, with Landlock ABI", stage.backend)),
            "{report:#?}"
        );
        assert_eq!(report.stdout.contains("ends its whole tree"), stage.backend == "namespaces");
        for (number, errno) in [(LANDLOCK_CREATE_RULESET, ENOSYS), (LANDLOCK_RESTRICT_SELF, EPERM)]
        {
            let doctor = stage.tenure_beneath(&without_system_call(number, errno), &["doctor"]);
            assert!(
                doctor.status == 1 && doctor.stdout.contains("cannot be enforced"),
                "{doctor:#?}"
            );
        }
    });
}

#[test]
fn check_shows_what_a_command_would_get() {
    as_each_user(|stage| {
        let rules = ["--allow", "exec.run:cat", "--allow", "fs.read:data/**"];
        let check = stage.tenure(&[&["check"], &rules[..], &["exec.run", "cat"]].concat());
        let in_root: Vec<_> =
            check.success().lines().filter(|line| line.contains("/app")).collect();
        let [line] = in_root[..] else { panic!("{check:#?}") };
        assert!(line.contains("read") && line.ends_with("/app/data"), "{check:#?}");

        let guest = "import tenure
print(tenure.call('exec.run', {'argv': ['cat', 'secret.txt', 'data/table.csv']})['stdout'])";
        let run = stage.tenure(&[&["run"], &rules[..], &["--", "python3", "-c", guest]].concat());
        assert_eq!(run.success(), "1,2\n");

        let check =
            stage.tenure(&[&["check", "--no-sandbox"], &rules[..], &["exec.run", "cat"]].concat());
        assert!(check.success().contains("would not be confined"));
    });
}
