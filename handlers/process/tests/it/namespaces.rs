//! What a tree has only with namespaces.

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tenure_process::{Command, ReaperPool, Sandbox, SandboxGroup, Stdio};

use crate::ending::SCATTERED;
use crate::sandbox::python;
use crate::support::*;

fn parent(pid: u32) -> u32 {
    status_field(pid, "PPid:").parse().unwrap()
}

#[test]
fn a_tree_has_its_own_processes_shared_memory_terminals_and_sockets() {
    in_every_host(async {
        let code = "
import multiprocessing, pty, signal, subprocess
assert [name for name in os.listdir('/proc') if name.isdigit()] == [str(os.getpid())]
with multiprocessing.Pool(2) as pool: assert pool.map(abs, [-1, -2]) == [1, 2]
keyboard, terminal = pty.openpty()
assert os.ttyname(terminal) == '/dev/pts/0'
assert subprocess.run(['timeout', '0.01', 'sleep', '300']).returncode == 124
assert subprocess.run([sys.executable, '-c', 'import os; os.abort()']).returncode == -signal.SIGABRT
server = socket.create_server(('127.0.0.1', 0)); socket.create_connection(server.getsockname())
for folder in os.environ['TMPDIR'], os.environ['HOME'], '/dev/shm':
    server = socket.create_server(folder + '/socket', family=socket.AF_UNIX)
    socket.socket(socket.AF_UNIX).connect(folder + '/socket')
with denied(): open('/proc/self/comm', 'w')";
        output(python(sandbox(), code)).await;
        // A granted folder under `/tmp` takes the other way to those sockets.
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        output(python(sandbox().write(folder.path()), code)).await;
    });
}

#[test]
fn what_is_not_granted_is_not_there() {
    in_every_host(async {
        let top = tempfile::tempdir().unwrap();
        for name in ["granted", "secret"] {
            fs::write(top.path().join(name), name).unwrap();
        }
        let list = sh("ls -A; ! stat secret /etc/shadow /var 2>/dev/null").current_dir(top.path());
        let sandbox = sandbox().read(top.path().join("granted"));
        assert_eq!(output(list.sandbox(sandbox)).await, "granted\n");
    });
}

#[test]
fn a_group_shares_its_tmp_and_loopback_and_nobody_else_does() {
    in_every_host(async {
        let (group, name) = (SandboxGroup::new(), format!("/tmp/note-{}", std::process::id()));
        let serve = format!(
            "open('{name}', 'w').write('left'); open(os.path.expanduser('~/own'), 'w')
server = socket.create_server(('127.0.0.1', 8000)); print(flush=True); server.accept()[0].send(b'served')"
        );
        let server = ready(python(sandbox().group(&group), &serve), 1).await;
        let stranger = format!(
            "assert not os.path.exists('{name}')
with denied(): socket.create_connection(('127.0.0.1', 8000))"
        );
        output(python(sandbox().group(&SandboxGroup::new()), &stranger)).await;
        assert!(!fs::exists(&name).unwrap());
        let visit = format!(
            "assert not os.listdir(os.environ['HOME'])
print(open('{name}').read(), socket.create_connection(('127.0.0.1', 8000)).recv(6).decode())"
        );
        assert_eq!(output(python(sandbox().group(&group), &visit)).await, "left served\n");
        assert!(server.wait().await.unwrap().success());
    });
}

#[test]
fn a_reaper_serves_again_only_while_the_same_files_are_granted() {
    in_every_host(async {
        let (pool, group, top) =
            (ReaperPool::new(), SandboxGroup::new(), tempfile::tempdir().unwrap());
        let (open, secret) = (top.path().join("open"), top.path().join("open/secret"));
        let run = async |sandbox: Sandbox, script: &str| {
            let command =
                sh(&format!("{script} 2>/dev/null; ls ~; touch ~/left")).stderr(Stdio::Null);
            output(command.current_dir(top.path()).sandbox(sandbox.group(&group)).pool(&pool)).await
        };
        for round in ["first", "second"] {
            let _ = fs::remove_dir_all(&open);
            fs::create_dir(&open).unwrap();
            fs::write(open.join("file"), round).unwrap();
            for _ in 0..2 {
                let _ = fs::remove_file(&secret);
                fs::write(&secret, "secret").unwrap();
                let withholding =
                    sandbox().read(&open).withhold(&secret, tenure_process::Access::Read);
                assert_eq!(run(withholding.clone(), "cat open/*").await, round);
                assert_eq!(run(withholding, "cat open/*").await, round);
                let whole = run(sandbox().read(&open), "cat open/*").await;
                assert_eq!(whole, format!("{round}secret"));
                assert_eq!(run(sandbox(), "cat open/*").await, "");
            }
        }
        drop(group);
        assert_no_process_is_left();
    });
}

#[test]
fn a_childs_id_is_the_hosts_own_for_it() {
    in_every_host(async {
        let child = Command::new("sleep").arg("300").sandbox(sandbox()).spawn().await.unwrap();
        assert_eq!(status_field(child.id(), "NSpid:").rsplit('\t').next(), Some("2"));
        assert_eq!(parent(parent(parent(child.id()))), std::process::id());
        child.tree().kill();
        child.wait().await.unwrap();
    });
}

#[test]
fn g05_a_killed_reaper_leaves_no_survivor() {
    in_every_host(async {
        for is_outer in [false, true] {
            let stubborn = sh(&format!("trap '' TERM; {SCATTERED}")).grace(Duration::ZERO);
            let mut child = ready(stubborn.sandbox(sandbox()), 4).await;
            let reaper = if is_outer { parent(parent(child.id())) } else { parent(child.id()) };
            kill_process(Pid::from_raw(reaper.cast_signed()).unwrap(), Signal::KILL).unwrap();
            assert!(child.wait().await.unwrap_err().to_string().contains("the command with it"));
            // Each of them holds the pipe for as long as it lives.
            assert_eq!(rest_of_output(&mut child).await, "");
            collect_all_orphans();
        }
    });
}
