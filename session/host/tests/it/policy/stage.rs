//! A session whose policy engine is a puppet that the test's requests steer.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use tenure::policy::{Engine, Settings};
use tenure::{
    Context, Error, ErrorKind, Handler, Permission, Probe, Resolved, Session, SessionBuilder,
};
use tokio::sync::broadcast::Receiver;
use tokio::task::JoinHandle;
use tokio::time;

pub const PUPPET: &str = include_str!("puppet.py");
pub const MINUTE: Duration = Duration::from_secs(60);

/// The interpreter itself, since a shim may not work in an empty environment.
pub static PYTHON: LazyLock<String> = LazyLock::new(|| {
    let asked = Command::new("python3").args(["-c", "import sys; print(sys.executable)"]).output();
    String::from_utf8(asked.unwrap().stdout).unwrap().trim().to_owned()
});

pub struct Stage {
    pub session: Session,
    pub engine: Engine,
    pub events: Receiver<Value>,
    pub folder: TempDir,
}

impl Stage {
    pub fn new() -> Self {
        Self::with(|_| {}, |builder| builder)
    }

    /// Time-outs are a minute, which only [`skipping_time`] reaches; restarts are quick.
    pub fn with(
        change: impl FnOnce(&mut Settings),
        build: impl FnOnce(SessionBuilder) -> SessionBuilder,
    ) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut settings = Settings::new(&*PYTHON);
        settings.args = ["-IS", "-c", PUPPET].map(Into::into).into();
        settings.args.push(folder.path().into());
        (settings.timeout, settings.start_timeout) = (MINUTE, MINUTE);
        settings.restart.max_delay = Duration::from_millis(1);
        settings.restart.max_restarts = u32::MAX;
        change(&mut settings);
        let engine = Engine::new(settings).unwrap();

        const USE: Permission = Permission::new("test.use").matched_exactly();
        let handler = Handler::define("test.use")
            .covered_by(USE)
            .resolve(|_: Probe, names: Vec<String>| async move {
                Ok(names.iter().map(|name| USE.on(name)).fold(Resolved::new(()), Resolved::using))
            })
            .build(|cx: Context, ()| async move { cx.effect(async {}).await });
        let builder = Session::builder().handler(handler).allow("test.use").policy(engine.clone());
        Self {
            session: build(builder).build().unwrap(),
            events: engine.subscribe(),
            engine,
            folder,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub async fn ask(&self, order: &str) -> Result<Value, Error> {
        self.session.call("test.use", json!([order])).await
    }

    pub fn start(&self, order: &str) -> JoinHandle<Result<Value, Error>> {
        let (scope, params) = (self.session.scope().unwrap(), json!([order]));
        tokio::spawn(async move { scope.call("test.use", params).await })
    }

    /// Starts a request that the engine has got, and does not answer.
    pub async fn hold(&mut self) -> JoinHandle<Result<Value, Error>> {
        let call = self.start("hold");
        assert_eq!(self.events.recv().await.unwrap(), "held");
        call
    }

    /// The engine's process, once it has allowed a request.
    pub async fn working_process(&self) -> u32 {
        self.ask("allow").await.unwrap();
        self.engine.status().process.unwrap()
    }

    /// The params of each `method` that any of its processes got.
    pub fn heard(&self, method: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.path("heard")).unwrap_or_default();
        let lines = text.lines().map(|line| line.parse::<Value>().unwrap());
        lines
            .filter(|line| line["method"] == method)
            .map(|mut line| line["params"].take())
            .collect()
    }
}

#[track_caller]
pub fn assert_denied(outcome: Result<Value, Error>, cause: &str) {
    let error = outcome.expect_err(cause);
    assert_eq!(error.kind(), ErrorKind::Denied, "{error}");
    assert!(error.message().contains(cause), "{cause:?} is not in: {error}");
}

/// Awaits `future` on a clock that jumps to each timer.
pub async fn skipping_time<T>(future: impl Future<Output = T>) -> T {
    time::pause();
    let output = future.await;
    time::resume();
    output
}

pub fn is_alive(process: u32) -> bool {
    Path::new(&format!("/proc/{process}")).exists()
}
