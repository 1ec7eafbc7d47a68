use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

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

    /// Runs Git in the root, with nobody's settings.
    pub fn git(&self, args: &[&str]) {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=Test", "-c", "user.email=test@example.com"]).args(args);
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(self.root());
        assert!(git.output().unwrap().status.success(), "git {args:?}");
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tenure"));
        command.args(args).current_dir(self.root()).stdin(Stdio::null());
        command.env("XDG_STATE_HOME", self.beside("state")).env("XDG_RUNTIME_DIR", self.0.path());
        command
    }

    /// Runs `tenure` to its end.
    pub fn tenure(&self, args: &[&str]) -> Finished {
        Finished::of(&mut self.command(args))
    }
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
        Self(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        )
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
