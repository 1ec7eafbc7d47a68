use std::cell::OnceCell;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

pub use serde_json::{Value, json};
use tempfile::TempDir;
use tenure_kernel::{Call, Kernel, Limits, Outlet, Progress, Request};
pub use tenure_kernel::{Error, ErrorKind, Grant, Reason, Scope, ScopeSpec};
pub use tenure_mcp_proxy::{Local, Remote, Secret, Server, Settings, Transport};
use tokio::sync::mpsc;

/// Only a test that has failed waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);
pub const OLD: &str = "2025-11-25";
pub const NEW: &str = "2026-07-28";

pub fn server_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/servers").join(name)
}

/// The scripted server, and its log.
pub struct Puppet {
    listening: OnceCell<Listening>,
    folder: TempDir,
    script: Value,
}

impl Puppet {
    pub fn new(script: Value) -> Self {
        Self { listening: OnceCell::new(), folder: tempfile::tempdir().unwrap(), script }
    }

    fn args(&self, script: &Value) -> [PathBuf; 5] {
        let log = self.folder.path().join("log");
        ["-I".into(), "-S".into(), server_file("puppet.py"), log, script.to_string().into()]
    }

    pub fn program(&self) -> Local {
        Local::new(sdk_python()).args(self.args(&self.script))
    }

    /// Its URL with `path`. It listens from the first call on.
    pub fn at(&self, path: &str) -> Remote {
        self.listening().at(path)
    }

    pub fn listening(&self) -> &Listening {
        self.listening.get_or_init(|| {
            let mut script = self.script.clone();
            script["http"] = true.into();
            Listening::start(Command::new(sdk_python()).args(self.args(&script)))
        })
    }

    pub fn transport(&self, is_http: bool) -> Transport {
        if is_http { self.at("/mcp").into() } else { self.program().into() }
    }

    pub fn log(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
        let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines.map(|line| line.parse().unwrap()).collect()
    }

    /// The member `key` of each event that has one.
    pub fn noted(&self, key: &str) -> Vec<Value> {
        self.log().iter().filter_map(|event| event.get(key).cloned()).collect()
    }

    pub fn received(&self, method: &str) -> Vec<Value> {
        self.log().into_iter().filter(|event| event["method"] == method).collect()
    }

    pub fn cancelled_ids(&self) -> Vec<Value> {
        let notices = self.received("notifications/cancelled");
        notices.iter().map(|notice| notice["params"]["requestId"].clone()).collect()
    }

    pub fn survivors(&self) -> Vec<Value> {
        let started = [self.noted("start"), self.noted("child")].concat().into_iter();
        started.filter(|id| Path::new("/proc").join(id.to_string()).exists()).collect()
    }
}

pub fn sdk_python() -> PathBuf {
    let python = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("tools/sdks/bin/python");
    assert!(python.exists(), "{python:?} is missing; run `cargo xtask test`, which installs it");
    python
}

/// An HTTP server that has printed its port. Dropping it kills it.
pub struct Listening(Child, String);

impl Listening {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let port = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self(child, port)
    }

    pub fn by_name(&self) -> Remote {
        Remote::new(&format!("http://localhost:{}/mcp", self.1)).unwrap()
    }

    pub fn at(&self, path: &str) -> Remote {
        Remote::new(&format!("http://127.0.0.1:{}{path}", self.1)).unwrap()
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        drop((self.0.kill(), self.0.wait()));
    }
}

/// A kernel that allows all of one server, `mcp.s`.
pub struct Host {
    pub kernel: Kernel,
    pub server: Server,
}

impl Host {
    pub fn new(transport: impl Into<Transport>) -> Self {
        Self::with(transport, |_| {})
    }

    pub fn with(transport: impl Into<Transport>, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::new(transport);
        settings.start_timeout = PATIENCE;
        settings.restart.first_delay = Duration::from_millis(1);
        change(&mut settings);
        let server = Server::new("s", settings).unwrap();
        let mut limits = Limits::default();
        (limits.timeout, limits.grace) = (PATIENCE, PATIENCE);
        let root = ScopeSpec::new().grant(Grant::new().allow("mcp.s.*").unwrap());
        let kernel = Kernel::builder().provider(server.clone()).root(root).limits(limits);
        Self { kernel: kernel.build().unwrap(), server }
    }

    pub fn root(&self) -> Scope {
        self.kernel.root().unwrap()
    }

    pub async fn call(&self, tool: &str, params: Value) -> Result<Value, Error> {
        self.root().call(&format!("mcp.s.{tool}"), params).await
    }

    /// Gives the puppet an order.
    pub async fn act(&self, order: Value) -> Result<Value, Error> {
        self.call("act", order).await
    }

    pub fn start(&self, tool: &str, params: Value) -> (Call, mpsc::Receiver<Progress>) {
        let (method, (outlet, progress)) = (format!("mcp.s.{tool}"), Outlet::new(1 << 30, 1 << 30));
        (self.root().dispatch(Request::value(&method, params).outlet(&outlet, 0)), progress)
    }

    /// A call that the puppet has received, and does not answer until it is told to release it.
    pub async fn hold(&self, tool: &str) -> Call {
        let (call, mut progress) = self.start(tool, json!({"steps": 1, "hold": true}));
        progress.recv().await.unwrap();
        call
    }

    /// The tools that are registered now.
    pub fn tools(&self) -> Vec<String> {
        self.root().capabilities().iter().map(|it| it.name()["mcp.s.".len()..].into()).collect()
    }

    pub async fn list(&self) -> Vec<String> {
        self.root().discover().await.unwrap();
        self.tools()
    }

    pub async fn close(self) {
        self.kernel.shutdown().await.unwrap();
    }
}

/// A puppet on stdio that follows `script`, and its host.
pub fn on_stdio(script: Value) -> (Puppet, Host) {
    let puppet = Puppet::new(script);
    let host = Host::new(puppet.program());
    (puppet, host)
}

pub fn tool(name: &str) -> Value {
    json!({"name": name, "inputSchema": {"type": "object"}})
}

pub fn text(words: &str) -> Value {
    json!({"content": [{"type": "text", "text": words}]})
}

#[track_caller]
pub fn assert_failed<T: std::fmt::Debug>(
    outcome: Result<T, Error>,
    code: &str,
    words: &str,
) -> Error {
    let error = outcome.unwrap_err();
    assert!(error.code() == Some(code) && error.message().contains(words), "{error:?}");
    error
}
