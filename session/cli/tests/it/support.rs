use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const TENURE: &str = env!("CARGO_BIN_EXE_tenure");
pub const BACKENDS: [&str; 2] = ["namespaces", "landlock"];

/// A root folder to run `tenure` in, and a place beside it for the host's own files.
pub struct Project(TempDir);

impl Project {
    pub fn new() -> Self {
        let project = Self(tempfile::Builder::new().prefix("tenure-test-").tempdir().unwrap());
        fs::create_dir(project.root()).unwrap();
        project
    }

    pub fn root(&self) -> PathBuf {
        self.beside("app")
    }

    /// A path outside the root.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    /// Writes a file, at a path relative to the root.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    /// Reads a file, at a path relative to the root.
    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root().join(path)).unwrap()
    }

    pub fn has(&self, path: &str) -> bool {
        self.root().join(path).exists()
    }

    /// Makes the root a repository, with one commit of all that it holds.
    pub fn commit(&self, message: &str) {
        for args in [&["init", "-q"][..], &["add", "-A"], &["commit", "-qm", message]] {
            self.git(args);
        }
    }

    /// Runs Git in the root, with nobody's settings.
    pub fn git(&self, args: &[&str]) {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=Test", "-c", "user.email=test@example.com"]).args(args);
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(self.root());
        assert!(git.output().unwrap().status.success(), "git {args:?}");
    }

    /// Any program, in the folder and with the variables that `tenure` gets.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.root()).stdin(Stdio::null());
        command.env("XDG_STATE_HOME", self.beside("state")).env("XDG_RUNTIME_DIR", self.0.path());
        // A bridge would take these for its providers.
        for (name, _) in std::env::vars_os() {
            if ["OPENAI_", "ANTHROPIC_"].iter().any(|it| name.to_string_lossy().starts_with(it)) {
                command.env_remove(name);
            }
        }
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(TENURE);
        command.args(args);
        command
    }

    /// Runs `tenure` to its end.
    pub fn tenure(&self, args: &[&str]) -> Finished {
        Finished::of(&mut self.command(args))
    }

    pub fn start(&self, args: &[&str]) -> Running {
        Running::start(self.command(args))
    }

    /// A `tenure serve --stdio` that has answered a ping.
    pub fn serve(&self, flags: &[&str]) -> Running {
        self.start(&[&["serve", "--stdio"], flags].concat()).once_it_answers()
    }

    /// Makes a certificate for `subject`, such as `DNS:localhost`, and its key, beside the root.
    pub fn certificate(&self, name: &str, subject: &str) -> [PathBuf; 2] {
        let [certificate, key] = ["crt", "key"].map(|it| self.beside(&format!("{name}.{it}")));
        let options = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
             -addext subjectAltName={subject} -addext basicConstraints=critical,CA:FALSE"
        );
        let mut openssl = Command::new("openssl");
        openssl.args(options.split(' ')).arg("-out").arg(&certificate).arg("-keyout").arg(&key);
        Finished::of(&mut openssl).success();
        [certificate, key]
    }
}

/// A file or folder among the test tools.
#[track_caller]
pub fn installed(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("tools").join(name);
    assert!(path.exists(), "{path:?} is missing; run `cargo xtask test`, which installs it");
    path
}

/// Waits for what another process does, where nothing can tell us of it.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(120), "it never happened that {what}");
        // Often at first, for the tests that must kill a host in the middle of a short step.
        std::thread::sleep((began.elapsed() / 1000).max(Duration::from_micros(200)));
    }
}

/// The config file's section for a model, whose key is in `MODEL_KEY`.
pub fn model_section(alias: &str, api: &str, url: &str) -> String {
    format!(
        "[llm.models.{alias}]\napi = '{api}'\nurl = '{url}'\nmodel = 'real-{alias}'\n\
         key_env = 'MODEL_KEY'\n"
    )
}

pub fn request(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

/// The request of an MCP client that has no session and no elicitation.
pub fn tool_call(tool: &str, arguments: Value) -> Value {
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    request("tools/call", json!({"name": tool, "arguments": arguments, "_meta": meta}))
}

#[derive(Debug)]
pub struct Finished {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let status = output.status.code().expect("tenure was killed by a signal");
        Self { status, stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    /// The output of a run that must have succeeded.
    #[track_caller]
    pub fn success(&self) -> &str {
        assert_eq!(self.status, 0, "{self:#?}");
        &self.stdout
    }

    #[track_caller]
    pub fn assert_fails(&self, status: i32, complaint: &str) {
        assert!(self.status == status && self.stderr.contains(complaint), "{self:#?}");
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.success().lines().map(|line| line.parse().unwrap()).collect()
    }
}

/// A `tenure` that is still running, with all three streams piped. Dropping it kills it.
pub struct Running(pub Child);

impl Running {
    pub fn start(mut command: Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self(command.spawn().unwrap())
    }

    pub fn once_it_answers(mut self) -> Self {
        self.result("host.ping", json!({}));
        self
    }

    pub fn write_line(&self, line: impl ToString) {
        self.0.stdin.as_ref().unwrap().write_all((line.to_string() + "\n").as_bytes()).unwrap();
    }

    pub fn send(&self, method: &str, params: Value) {
        self.write_line(request(method, params));
    }

    /// The next line that is no notification.
    pub fn reply(&mut self) -> Value {
        let mut lines = std::iter::repeat_with(|| self.line().parse::<Value>().unwrap());
        lines.find(|line| line.get("id").is_some()).unwrap()
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.send(method, params);
        self.reply()
    }

    /// The result of a call that must succeed.
    #[track_caller]
    pub fn result(&mut self, method: &str, params: Value) -> Value {
        let mut reply = self.call(method, params);
        assert!(reply.get("result").is_some(), "{method}: {reply}");
        reply["result"].take()
    }

    pub fn pid(&self) -> String {
        self.0.id().to_string()
    }

    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        assert_eq!(self.status(), None);
    }

    pub fn line(&mut self) -> String {
        read_line(self.0.stdout.as_mut().unwrap())
    }

    pub fn error_line(&mut self) -> String {
        read_line(self.0.stderr.as_mut().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn status(&mut self) -> Option<i32> {
        self.0.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        drop((self.0.kill(), self.0.wait()));
    }
}

/// Reads no further than the line's end.
fn read_line(stream: impl Read) -> String {
    BufReader::with_capacity(1, stream).lines().next().expect("the stream ended").unwrap()
}
