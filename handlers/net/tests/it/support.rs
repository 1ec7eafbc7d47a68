use std::cell::Cell;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tenure_kernel::{
    Call, Context, Error, Handler, Kernel, Outlet, Progress, Record, Request, Scope, ScopeSpec,
};
use tenure_net::{Router, Settings};
use tenure_process::{Backend, Command, Sandbox, SandboxSettings, Stdio, Watch};
pub use tenure_testkit::grant;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::sync::mpsc::Receiver;

const PRELUDE: &str = r"
import os, select, socket, threading
class raises:
    def __init__(self, kind): self.kind = kind
    def __enter__(self): return self
    def __exit__(self, kind, exception, _):
        self.exception = exception
        assert kind, 'nothing was raised'
        return issubclass(kind, self.kind)
proxy = ('127.0.0.1', int(os.environ['https_proxy'].rsplit(':', 1)[1]))
def direct(port, host='127.0.0.1'):
    return socket.create_connection((host, port))
def head(link):
    text = b''
    while not text.endswith(b'\r\n\r\n') and (byte := link.recv(1)):
        text += byte
    return text.decode()
def ask(request):
    link = socket.create_connection(proxy)
    link.sendall(request.encode())
    return link, head(link)
def tunnel(to):
    link, answer = ask(f'CONNECT {to} HTTP/1.1\r\n\r\n')
    if not answer.startswith('HTTP/1.1 200'):
        raise PermissionError(answer)
    return link
def echoes(link):
    link.sendall(b'x')
    return link.recv(1) == b'x'
";

/// The interpreter itself, since a version manager's shim takes longer than all the rest.
static PYTHON: LazyLock<String> = LazyLock::new(|| {
    let code = "import sys; print(sys.executable, end='')";
    String::from_utf8(
        std::process::Command::new("python3").args(["-c", code]).output().unwrap().stdout,
    )
    .unwrap()
});

thread_local! {
    static BACKEND: Cell<Option<Backend>> = const { Cell::new(None) };
}

/// Runs `test` once for each back end, which every [`Host`] that it makes then has.
#[expect(clippy::print_stdout, reason = "a failure must say which back end it was")]
pub fn on_each_backend(test: impl AsyncFn()) {
    for backend in [Backend::Namespaces, Backend::Landlock] {
        println!("with {backend}");
        BACKEND.set(Some(backend));
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(test());
    }
}

pub fn settings(change: impl FnOnce(&mut Settings)) -> Settings {
    let mut settings = Settings::default();
    change(&mut settings);
    settings
}

/// `test.python` runs code in a sandbox with a router, and reports each line as progress.
pub fn python_handler() -> Handler {
    let mut limits = SandboxSettings::default();
    limits.backend = BACKEND.get();
    Handler::define("test.python").needs_no_rule().build(
        move |cx: Context, code: String| async move {
            let mut sandbox =
                Sandbox::new().settings(limits).watch(Watch::Writes).program(&*PYTHON, "/");
            let request = cx.clone();
            let router =
                Router::attach(&mut sandbox, move || request.authority()).unwrap().unwrap();
            let command = Command::new(&*PYTHON)
                .args(["-uISc", &format!("{PRELUDE}{code}")])
                .current_dir("/");
            let command = command.inherit_env(["PATH"]).envs(router.variables()).sandbox(sandbox);
            let start = async {
                let child =
                    command.stdout(Stdio::Piped).stderr(Stdio::Piped).spawn().await.unwrap();
                let tree = child.tree().clone();
                cx.defer("ending Python", async move { tree.gone().await }).map(|()| child)
            };
            let mut child = cx.effect(start).await??;
            let (mut lines, mut stderr) =
                (BufReader::new(child.stdout.take().unwrap()).lines(), String::new());
            let report = async {
                while let Some(line) = lines.next_line().await.unwrap() {
                    _ = cx.progress(line.into()).await;
                }
            };
            let (mut errors, tree) = (child.stderr.take().unwrap(), child.tree().clone());
            let refused = router.refusals();
            let serving = router.serve(&tree, |spec| cx.open_scope(spec));
            _ = tokio::join!(serving, report, errors.read_to_string(&mut stderr));
            let refused = refused.to_vec().into_iter().map(|it| {
                format!("{}: {}", it.action, it.rule.or(it.denied_by).or(it.reason).unwrap())
            });
            Ok(json!({"stderr": stderr, "refused": Vec::from_iter(refused)}))
        },
    )
}

pub struct Host {
    _kernel: Kernel,
    pub scope: Scope,
    records: Arc<Mutex<Vec<String>>>,
}

impl Host {
    pub fn new(rules: &[&str]) -> Self {
        Self::with(ScopeSpec::new().grant(grant(rules)), Settings::default())
    }

    pub fn with(spec: ScopeSpec, settings: Settings) -> Self {
        let records = Arc::<Mutex<Vec<String>>>::default();
        let kept = records.clone();
        let auditor = move |record: &Record<'_>| {
            if let Some(ending) = record.ending.filter(|_| record.method.starts_with("net.")) {
                let resources = Vec::from_iter(record.resources.iter().map(ToString::to_string));
                let outcome = ending.error.map_or("ok", |kind| kind.as_str());
                kept.lock().push(format!("{} {outcome}", resources.join(" ")));
            }
            Ok(())
        };
        let kernel = Kernel::builder()
            .handlers(tenure_net::handlers_with(settings))
            .handler(python_handler());
        let kernel = kernel.auditor(auditor).root(spec).build().unwrap();
        Self { scope: kernel.root().unwrap(), _kernel: kernel, records }
    }

    /// The resources and the outcome of each `net` request that has ended.
    pub fn records(&self) -> Vec<String> {
        self.records.lock().clone()
    }

    pub fn start(&self, code: &str) -> Python {
        let (outlet, lines) = Outlet::new(usize::MAX, usize::MAX);
        let call =
            self.scope.dispatch(Request::value("test.python", code.into()).outlet(&outlet, 0));
        Python { call, lines }
    }

    /// Runs code that must raise nothing, and returns what it was refused.
    pub async fn python(&self, code: &str) -> Vec<String> {
        self.start(code).finish().await
    }

    pub async fn fetch(&self, params: Value) -> Result<Value, Error> {
        self.scope.call("net.fetch", params).await
    }
}

pub struct Python {
    pub call: Call,
    lines: Receiver<Progress>,
}

impl Python {
    pub async fn line(&mut self) -> String {
        tokio::select! {
            biased;
            Some(line) = self.lines.recv() => line.value.as_str().unwrap().to_owned(),
            ended = &mut self.call => panic!("it printed no more: {ended:?}"),
        }
    }

    pub async fn finish(self) -> Vec<String> {
        drop(self.lines);
        let mut result = self.call.await.unwrap().into_value().unwrap();
        assert_eq!(result["stderr"], "", "{}", result["stderr"].as_str().unwrap());
        serde_json::from_value(result["refused"].take()).unwrap()
    }
}
