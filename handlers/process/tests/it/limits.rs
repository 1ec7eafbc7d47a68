use std::os::unix::process::ExitStatusExt;

use rustix::process::geteuid;
use tenure_process::Refusal;

use crate::sandbox::python;
use crate::support::*;

#[test]
fn a_tree_cannot_keep_more_processes_than_its_limit() {
    in_every_sandbox(async {
        let code = "
import signal
for count in range(1, 64):
    try: os.fork() or signal.pause()
    except BlockingIOError: print(count); break
else: signal.pause()";
        let mut child = ready(python(limited(|it| it.max_processes = 16), code), 0).await;
        let (said, status) = (rest_of_output(&mut child).await, child.wait().await.unwrap());
        if has_namespaces() && !geteuid().is_root() {
            assert_eq!(said, "16\n");
        } else {
            assert_eq!(status.signal(), Some(libc::SIGKILL));
            assert_eq!(child.tree().refusals(), [Refusal::Processes]);
        }
    });
}

#[test]
fn the_memory_of_a_whole_tree_is_limited() {
    in_every_sandbox(async {
        let sandbox = limited(|it| it.max_memory_bytes = Some(96 << 20));
        // Each process is within the limit, and much address space costs nothing.
        let hoard = "
import mmap, signal
space = mmap.mmap(-1, 1 << 36, flags=mmap.MAP_PRIVATE, prot=0)
os.fork(); os.fork(); kept = b'x' * (40 << 20); signal.pause()";
        let child = ready(python(sandbox.clone(), hoard), 0).await;
        assert_eq!(child.wait().await.unwrap().signal(), Some(libc::SIGKILL));
        assert_eq!(child.tree().refusals(), [Refusal::Memory]);
        output(python(sandbox, "kept = b'x' * (40 << 20)")).await;
    });
}

#[test]
fn the_private_folders_are_bounded() {
    in_every_host(async {
        let code = "
for folder in '/tmp', '/dev/shm', os.environ['HOME']:
    with open(folder + '/file', 'wb', 0) as file:
        assert file.write(bytes(512 << 10)) == 512 << 10
        with fails(errno.ENOSPC): [file.write(bytes(1 << 20)) for _ in range(2)]
        file.truncate(0)";
        output(python(limited(|it| it.max_temp_bytes = Some(1 << 20)), code)).await;
    });
}

#[test]
fn under_memory_pressure_a_tree_dies_before_the_host() {
    in_every_sandbox(async {
        let score = |process: &str| {
            std::fs::read_to_string(format!("/proc/{process}/oom_score_adj")).unwrap()
        };
        let before = score("self");
        let script = "(echo 0 >/proc/$$/oom_score_adj) 2>/dev/null; echo; exec sleep 300";
        let child = ready(sh(script).sandbox(sandbox()), 1).await;
        assert_eq!((score(&child.id().to_string()), score("self")), ("1000\n".into(), before));
        child.tree().kill();
        child.wait().await.unwrap();
    });
}
