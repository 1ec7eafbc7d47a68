use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use tenure::{Branch, Call, Context, Error, Handler, Request, Scope, Session, SessionBuilder};
use tenure_js::extension::{Extensions, Limits, Settings};
use tokio::sync::{Mutex, mpsc, oneshot, watch};

/// Only a test that has failed waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Runs the code that it is sent, so that each test shows its own.
pub const RUNNER: &str = r#"
    globalThis.served = 0;
    const AsyncFunction = (async () => {}).constructor;
    export const run = ({ code }, context) => (served++, new AsyncFunction("context", "code", code)(context, code));
"#;

pub async fn within<T>(future: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("a caller was left waiting")
}

pub fn in_crate(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Folders and settings, before a session has them.
pub struct Bench {
    home: TempDir,
    pub folders: Vec<PathBuf>,
    pub settings: Settings,
}

impl Bench {
    pub fn new() -> Self {
        let mut settings = Settings::default();
        settings.engine = Some(env!("CARGO_BIN_EXE_tenure-js-engine").into());
        settings.limits.watchdog = PATIENCE;
        settings.restart.first_delay = Duration::from_millis(1);
        let bench = Self { home: TempDir::new().unwrap(), folders: Vec::new(), settings };
        bench.write("app/docs/a.txt", "one two\nthree\n");
        bench.write("app/docs/b.txt", "four");
        bench.write("app/secret.txt", "hush");
        bench
    }

    /// A path beside the root, which is `app`.
    pub fn path(&self, path: &str) -> PathBuf {
        self.home.path().join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    pub fn with(mut self, folder: &str, manifest: impl ToString, main: &str) -> Self {
        self.write(&format!("{folder}/extension.json"), manifest.to_string());
        self.write(&format!("{folder}/main.js"), main);
        self.folders.push(self.path(folder));
        self
    }

    pub fn limits(mut self, change: impl FnOnce(&mut Limits)) -> Self {
        change(&mut self.settings.limits);
        self
    }

    /// An extension whose one tool is `run`.
    pub fn runner(self, id: &str, rules: &[&str]) -> Self {
        self.with(id, manifest(id, rules), RUNNER)
    }

    /// A session that allows everything.
    pub fn open(self) -> Lab {
        self.open_with(|it| it.allow("ext.*").allow("fs.*"))
    }

    pub fn open_with(self, grant: impl FnOnce(SessionBuilder) -> SessionBuilder) -> Lab {
        self.try_open(grant).unwrap()
    }

    pub fn try_open(
        mut self,
        grant: impl FnOnce(SessionBuilder) -> SessionBuilder,
    ) -> Result<Lab, tenure::BuildError> {
        let (lines, log) = watch::channel(Vec::new());
        self.settings.log = Arc::new(move |line| lines.send_modify(|it| it.push(line.to_owned())));
        let extensions = Extensions::load(&self.folders, self.settings.clone()).unwrap();
        let (arrivals, waiters) = mpsc::unbounded_channel();
        let wait = Handler::define("test.wait").build(move |cx: Context, params: Value| {
            let (release, released) = oneshot::channel();
            drop(arrivals.send(Waiter { cx, release }));
            async move {
                _ = released.await;
                Ok(params)
            }
        });
        let builder = Session::builder().handlers(tenure_fs::handlers()).root(self.path("app"));
        let session =
            grant(extensions.install(builder.handler(wait).allow("test.wait"))).build()?;
        Ok(Lab { session, extensions, log, waiters: Mutex::new(waiters), bench: self })
    }
}

pub fn manifest(id: &str, rules: &[&str]) -> Value {
    json!({"id": id, "entry": "main.js", "rules": rules, "tools": [{"name": "run"}]})
}

/// A request to `test.wait`, which returns its params once this is dropped.
pub struct Waiter {
    pub cx: Context,
    #[allow(dead_code, reason = "it acts when it is dropped")]
    release: oneshot::Sender<()>,
}

pub struct Lab {
    pub session: Session,
    pub extensions: Extensions,
    pub bench: Bench,
    log: watch::Receiver<Vec<String>>,
    waiters: Mutex<mpsc::UnboundedReceiver<Waiter>>,
}

impl Lab {
    pub fn scope(&self) -> Scope {
        self.session.scope().unwrap()
    }

    pub async fn call(&self, method: &str, params: Value) -> Result<Value, Error> {
        within(self.session.call(method, params)).await
    }

    /// Has a [runner](Bench::runner) run `code`.
    pub async fn run(&self, id: &str, code: &str) -> Result<Value, Error> {
        within(self.start(id, code)).await?.into_value()
    }

    pub fn start(&self, id: &str, code: &str) -> Call {
        let method = format!("ext.{id}.run");
        self.scope().dispatch(Request::value(&method, json!({"code": code})))
    }

    pub async fn waiter(&self) -> Waiter {
        within(self.waiters.lock().await.recv()).await.unwrap()
    }

    pub fn log(&self) -> Vec<String> {
        self.log.borrow().clone()
    }

    pub async fn logged(&self, text: &str) {
        let mut log = self.log.clone();
        within(log.wait_for(|lines| lines.iter().any(|it| it.contains(text)))).await.unwrap();
    }

    /// The ids of the extensions' processes.
    pub fn processes(&self) -> Vec<i32> {
        fn labels(branch: Branch) -> Vec<String> {
            branch.labels.into_iter().chain(branch.children.into_iter().flat_map(labels)).collect()
        }
        let live = self.scope().inspect().children;
        let all = live.into_iter().filter(|it| it.revoked.is_none()).flat_map(labels);
        all.filter_map(|label| label.strip_prefix("guest process ")?.parse().ok()).collect()
    }
}

pub fn is_alive(process: i32) -> bool {
    rustix::process::test_kill_process(rustix::process::Pid::from_raw(process).unwrap()).is_ok()
}

#[track_caller]
pub fn assert_failed(outcome: Result<impl Debug, Error>, code: &str, complaint: &str) -> Error {
    let error = outcome.unwrap_err();
    assert!(error.code() == Some(code) && error.message().contains(complaint), "{error:?}");
    error
}
