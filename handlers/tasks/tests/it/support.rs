use std::fs;
use std::future::{pending, ready};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tenure_fs::Root;
use tenure_kernel::{Action, Error, Kernel, Ruling, Scope, ScopeSpec};
use tenure_tasks::{Assignment, Ended, Limits, Operator, Tasks, TasksBuilder};
pub use tenure_testkit::{assert_fields, column, grant};

/// Runs a script of the test's own, with nobody's Git settings.
#[track_caller]
pub fn sh(folder: &Path, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(folder).env("GIT_CONFIG_GLOBAL", "/dev/null");
    for role in ["AUTHOR", "COMMITTER"] {
        shell.env(format!("GIT_{role}_NAME"), "Test");
        shell.env(format!("GIT_{role}_EMAIL"), "test@example.com");
    }
    let output = shell.output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Every name, mode, link and content beneath `folder`, but for Git's own.
pub fn snapshot(folder: &Path) -> String {
    let find = "find . -name .git -prune -o";
    sh(folder, &format!("({find} -printf '%p %M %l\\n'; {find} -type f -exec cksum {{}} +) | sort"))
}

/// Its task is a JSON list of `[method, params]`, or `"hang"`. It reports how each call ended.
async fn worker(scope: Scope, assignment: Assignment) -> Result<Ended, Error> {
    let Ok(steps) = serde_json::from_str::<Vec<Value>>(&assignment.prompt) else {
        return Ok(Ended::failure(assignment.prompt));
    };
    let mut outcomes = Vec::new();
    for step in steps {
        let Some(method) = step[0].as_str() else { return pending().await };
        let outcome = scope.call(method, step[1].clone()).await;
        outcomes.push(outcome.map_or_else(|error| error.kind().as_str(), |_| "ok"));
    }
    Ok(Ended::success(outcomes.join(" ")))
}

pub fn write(path: &str) -> Value {
    json!(["fs.write", {"path": path, "text": "new\n"}])
}

pub fn builder(top: &Path) -> TasksBuilder {
    Tasks::builder().runtime(worker).state(top.join("state"))
}

pub struct Host {
    pub kernel: Kernel,
    pub tasks: Tasks,
    /// Its approver says yes.
    pub scope: Scope,
    pub asked: Arc<Mutex<Vec<String>>>,
    pub top: PathBuf,
    pub repo: PathBuf,
    _folder: tempfile::TempDir,
}

impl Host {
    /// A repository whose one commit has `a.txt` and what `script` makes.
    pub fn new(script: &str) -> Self {
        Self::with(script, |it| it)
    }

    pub fn limited(script: &str, change: impl FnOnce(&mut Limits)) -> Self {
        let mut limits = Limits::default();
        change(&mut limits);
        Self::with(script, |it| it.limits(limits))
    }

    pub fn with(script: &str, change: impl FnOnce(TasksBuilder) -> TasksBuilder) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        let repo = top.join("my répo");
        fs::create_dir(&repo).unwrap();
        sh(&repo, &format!("git init -q\necho a >a.txt\n{script}\ngit add -A; git commit -qm one"));
        let (tasks, asked) = (change(builder(&top)).build(), Arc::new(Mutex::new(Vec::new())));
        let log = asked.clone();
        let approver = move |action: Action| {
            log.lock().unwrap().extend(action.resources.iter().map(ToString::to_string));
            ready(Ruling::Allow)
        };
        let root = ScopeSpec::new().grant(grant(&["task.*", "fs.*", "exec.*", "llm.*"]));
        let kernel = Kernel::builder()
            .handlers(tasks.handlers())
            .handlers(tenure_fs::handlers())
            .handlers(tenure_exec::handlers())
            .root(root.data(Root::open(&repo).unwrap()).approver(approver))
            .build()
            .unwrap();
        let scope = kernel.root().unwrap().open(ScopeSpec::new()).unwrap();
        Self { kernel, tasks, scope, asked, top, repo, _folder: folder }
    }

    pub fn open(&self, spec: ScopeSpec) -> Scope {
        self.kernel.root().unwrap().open(spec).unwrap()
    }

    pub fn within(mut self, spec: ScopeSpec) -> Self {
        self.scope = self.open(spec);
        self
    }

    pub fn operator(&self, discard: bool) -> Scope {
        let mut operator = Operator::default();
        operator.discard = discard;
        self.open(ScopeSpec::new().principal("operator").data(operator))
    }

    pub async fn call(&self, method: &str, task: &Value) -> Result<Value, Error> {
        self.scope.call(method, json!({"id": task["id"]})).await
    }

    /// The code of a call that must fail.
    pub async fn refusal(&self, method: &str, task: &Value) -> String {
        let error = self.call(method, task).await.unwrap_err();
        error.code().unwrap_or(error.kind().as_str()).to_owned()
    }

    pub async fn start(&self, steps: Value, paths: Value) -> Value {
        let params = json!({"task": steps.to_string(), "paths": paths});
        self.scope.call("task.start", params).await.unwrap()
    }

    pub async fn run(&self, steps: Value, paths: Value) -> Value {
        self.call("task.wait", &self.start(steps, paths).await).await.unwrap()
    }

    /// A completed task, whose worktree is as a worker that ran `script` would leave it.
    pub async fn worked(&self, script: &str) -> Value {
        let task = self.run(json!([]), Value::Null).await;
        assert_eq!(task["status"], "completed", "{task}");
        sh(worktree(&task), script);
        task
    }

    /// The folder of the repository's records.
    pub fn store(&self) -> PathBuf {
        self.top.join("state/tasks").read_dir().unwrap().next().unwrap().unwrap().path()
    }
}

pub fn worktree(task: &Value) -> &Path {
    task["worktree"].as_str().unwrap().as_ref()
}
