use std::time::Duration;
use std::{process, thread};

use rustix::io::Errno;
use rustix::process::{WaitId, WaitIdOptions, getpid, set_child_subreaper, waitid};
use serde_json::json;
use tenure_exec::{Backend, SandboxSettings};
use tenure_kernel::{Grant, Kernel, ScopeSpec};
use tenure_process::{Command, Stdio};

/// Starts and stops commands, checks that nothing is left, and prints a reaper's command line.
pub async fn start_and_stop() {
    // Whatever survives becomes a child of this process.
    set_child_subreaper(Some(getpid())).unwrap();
    thread::spawn(|| {
        thread::sleep(Duration::from_secs(180));
        process::exit(99);
    });
    for backend in [Backend::Namespaces, Backend::Landlock] {
        let mut sandbox = SandboxSettings::default();
        sandbox.backend = Some(backend);
        let root = ScopeSpec::new().grant(Grant::new().allow("exec.*").unwrap());
        let root = root.data(tenure_fs::Root::open(".").unwrap()).data(sandbox);
        let kernel =
            Kernel::builder().handlers(tenure_exec::handlers()).root(root).build().unwrap();
        let scope = kernel.root().unwrap();
        for _ in 0..40 {
            let sleepers = json!({"argv": ["sh", "-c", "setsid sleep 300 & echo; exec sleep 300"]});
            let id = &scope.call("exec.start", sleepers).await.unwrap()["id"];
            scope.call("exec.read", json!({"id": id, "wait_ms": 60_000})).await.unwrap();
            let stopped = scope.call("exec.stop", json!({"id": id})).await.unwrap();
            assert!(stopped["signal"].is_number(), "{stopped}");
        }
        kernel.shutdown().await.unwrap();
    }
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    assert!(matches!(waitid(WaitId::All, peek), Err(Errno::CHILD)), "a process is left");

    let show = Command::new("sh").args(["-c", "cat /proc/$PPID/cmdline"]).stdout(Stdio::Inherit);
    show.spawn().await.unwrap().wait().await.unwrap();
}
