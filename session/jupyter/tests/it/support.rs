use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value, json};
use tenure::{Branch, Context, Handler, Scope, ScopeSpec, Session, SessionBuilder};
use tenure_jupyter::{Cell, Finished, IPython, IPythonBuilder, Output, RunningCell};
use tokio::sync::{Mutex, Notify, mpsc};

/// Only a test that has failed waits this long.
const PATIENCE: Duration = Duration::from_secs(300);

/// The interpreter that has this major version of ipykernel.
pub fn python(version: u8) -> PathBuf {
    let build_folder = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let python = build_folder.join(format!("tools/ipykernel-{version}/bin/python"));
    assert!(python.exists(), "{python:?} is missing; run `cargo xtask test`, which installs it");
    python
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/python").join(name)
}

pub async fn within<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("a caller was left waiting")
}

/// Runs `test` with a started guest of each version.
pub async fn with_each_version(test: impl AsyncFn(&Lab)) {
    with_each_version_of(|it| it, |it| it, test).await;
}

#[allow(clippy::print_stdout, reason = "a failure must say which version it had")]
pub async fn with_each_version_of(
    session: fn(SessionBuilder) -> SessionBuilder,
    ipython: fn(IPythonBuilder) -> IPythonBuilder,
    test: impl AsyncFn(&Lab),
) {
    for version in [6, 7] {
        println!("with ipykernel {version}");
        let lab = Lab::new(session, |it| ipython(it.python(python(version))));
        within(async {
            lab.ipython.start().await.unwrap();
            lab.output(include_str!("python/prelude.py")).await;
            assert_eq!(
                lab.output("print(ipykernel.version_info[0])").await,
                format!("{version}\n")
            );
            test(&lab).await;
            lab.session.close().await.unwrap();
        })
        .await;
    }
}

/// A request to `test.wait`, which returns its params once it is released.
pub struct Waiter {
    pub cx: Context,
    pub release: Arc<Notify>,
}

pub struct Lab {
    pub session: Session,
    pub ipython: IPython,
    waiters: Mutex<mpsc::UnboundedReceiver<Waiter>>,
    pub leases: Arc<std::sync::Mutex<Vec<Scope>>>,
}

type Object = Map<String, Value>;

impl Lab {
    pub fn new(
        session: impl FnOnce(SessionBuilder) -> SessionBuilder,
        ipython: impl FnOnce(IPythonBuilder) -> IPythonBuilder,
    ) -> Self {
        let (arrivals, waiters) = mpsc::unbounded_channel();
        let leases = Arc::<std::sync::Mutex<Vec<Scope>>>::default();
        let wait = move |cx: Context, params: Object| {
            let release = Arc::new(Notify::new());
            drop(arrivals.send(Waiter { cx, release: release.clone() }));
            async move {
                release.notified().await;
                Ok(params)
            }
        };
        let lease = {
            let leases = leases.clone();
            move |cx: Context, _: Object| {
                let lease = cx.lease(ScopeSpec::new()).map(|it| leases.lock().unwrap().push(it));
                async { lease.map(|()| json!({})) }
            }
        };
        let builder = Session::builder().allow("test.*").handlers([
            Handler::define("test.wait").build(wait),
            Handler::define("test.lease").build(lease),
            Handler::define("test.value").build(|_: Context, mut params: Object| async move {
                tokio::task::yield_now().await;
                Ok(params.remove("value"))
            }),
            Handler::define("test.wide").build(|_: Context, _: Object| async { Ok(u128::MAX) }),
            Handler::define("test.large")
                .build(|_: Context, _: Object| async { Ok("x".repeat(1 << 20)) }),
            Handler::define("test.count").build(|cx: Context, _: Object| async move {
                for count in 0..3 {
                    cx.progress(json!(count)).await?;
                }
                Ok(json!({}))
            }),
            Handler::define("test.source").build(|cx: Context, _: Object| async move {
                Ok(cx.data::<RunningCell>().unwrap().source().map(|code| code.to_string()))
            }),
        ]);
        let session = session(builder).build().unwrap();
        let ipython = ipython(IPython::builder(session.door().unwrap())).build();
        Self { session, ipython, waiters: waiters.into(), leases }
    }

    pub async fn waiter(&self) -> Waiter {
        self.waiters.lock().await.recv().await.unwrap()
    }

    pub async fn has_waiter(&self) -> bool {
        !self.waiters.lock().await.is_empty()
    }

    /// Starts a cell, and returns once it has printed something.
    pub async fn begin(&self, code: &str) -> Cell {
        let mut cell = self.ipython.run(code);
        let output = cell.next_output().await;
        assert!(matches!(output, Some(Output::Stdout(_))), "{output:?}");
        cell
    }

    pub async fn finish(&self, code: &str) -> Finished {
        self.ipython.run(code).finish().await.unwrap()
    }

    /// What a cell prints. It must succeed, and write nothing to standard error.
    pub async fn output(&self, code: &str) -> String {
        stdout(&self.finish(code).await)
    }

    /// The guest's process. It may have its own namespace, so the id that it prints is not ours.
    pub async fn pid(&self) -> u32 {
        fn labelled(branch: &Branch) -> Option<u32> {
            let own = branch.labels.iter().find_map(|it| it.strip_prefix("guest process "));
            let mut live = branch.children.iter().filter(|it| it.revoked.is_none());
            own.map(|id| id.parse().unwrap()).or_else(|| live.find_map(labelled))
        }
        let printed = self.output("import os; print(os.getpid())").await.trim().parse().unwrap();
        let pid = labelled(&self.session.scope().unwrap().inspect()).unwrap();
        assert_eq!(status(pid, "NSpid:"), Some(printed));
        pid
    }

    /// Has the guest start a process in a new session, and returns our id for that.
    pub async fn start_a_daemon(&self) -> u32 {
        let code = "import subprocess
print(subprocess.Popen(['sleep', '600'], start_new_session=True).pid)";
        let printed = self.output(code).await.trim().parse().unwrap();
        let guest = self.pid().await;
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let mut pids = entries.filter_map(|it| it.file_name().to_str()?.parse().ok());
        let is_daemon = |pid: &u32| {
            status(*pid, "PPid:") == Some(guest) && status(*pid, "NSpid:") == Some(printed)
        };
        pids.find(is_daemon).expect("the daemon is not running")
    }
}

/// The last number in a `field` of a process's status. In `NSpid:` that is its id for itself.
fn status(pid: u32, field: &str) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let values = status.lines().find_map(|line| line.strip_prefix(field))?;
    values.split_whitespace().last()?.parse().ok()
}

pub fn stdout(finished: &Finished) -> String {
    if let Some(exception) = &finished.exception {
        panic!("{}: {}\n{}", exception.name, exception.value, exception.traceback);
    }
    let text = |output: &Output| match output {
        Output::Stdout(text) => text.clone(),
        Output::Result(_) => String::new(),
        other => panic!("unexpected output: {other:?}"),
    };
    finished.outputs.iter().map(text).collect()
}

pub fn is_alive(pid: u32) -> bool {
    Path::new(&format!("/proc/{pid}")).exists()
}
