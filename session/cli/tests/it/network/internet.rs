//! A project on a machine whose whole network is one script's.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};

use crate::support::{Finished, Project, Running, TENURE};

/// By these the tools are told to trust the one certificate.
const TRUST: [&str; 6] = [
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "SSL_CERT_FILE",
];

pub struct Internet {
    pub project: Project,
    script: Running,
}

impl Internet {
    pub fn start() -> Self {
        let project = Project::new();
        let names = "pypi files npm crates git api far intranet"
            .split(' ')
            .map(|it| format!("DNS:{it}.test"));
        let [certificate, key] = project.certificate("internet", &Vec::from_iter(names).join(","));
        let mut python = project.program("unshare");
        python.args([
            "--user",
            "--map-root-user",
            "--net",
            "--mount",
            "python3",
            "-c",
            include_str!("internet.py"),
        ]);
        python.args([&project.beside(""), &certificate, &key]);
        let mut script = Running::start(python);
        assert_eq!(script.line(), "up");
        fs::create_dir(project.beside("home")).unwrap();
        let internet = Self { project, script };
        internet.configure("");
        internet
    }

    /// Sets what the config file has besides the certificate.
    pub fn configure(&self, sections: &str) {
        let exec = format!(
            "[exec]\nread = [{:?}]\nenv = {TRUST:?}\n",
            self.project.beside("internet.crt")
        );
        self.project.write("../config.toml", exec + sections);
    }

    /// A program on that machine, run by an ordinary user with only what a login has.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        let root = format!("--wd={}", self.project.root().display());
        command.args([
            "--user",
            "--net",
            "--mount",
            "--preserve-credentials",
            "--target",
            &self.script.pid(),
        ]);
        command
            .args(["unshare", "--map-user=1000", "--map-group=1000", &root, program])
            .env_clear();
        let home = env::home_dir().unwrap();
        command
            .env("RUSTUP_HOME", env::var_os("RUSTUP_HOME").unwrap_or(home.join(".rustup").into()));
        command.env("PYENV_ROOT", env::var_os("PYENV_ROOT").unwrap_or(home.join(".pyenv").into()));
        command.env("PATH", env::var_os("PATH").unwrap()).env("HOME", self.project.beside("home"));
        command.env("XDG_RUNTIME_DIR", self.project.beside(""));
        command.envs(TRUST.map(|name| (name, self.project.beside("internet.crt"))));
        command
    }

    /// `flags` are split at spaces. Files and commands are allowed.
    pub fn command(&self, subcommand: &str, flags: &str) -> Command {
        let mut command = self.program(TENURE);
        command.args(subcommand.split(' ')).args([
            "--config",
            "../config.toml",
            "--audit",
            "../audit",
        ]);
        command.args(["--allow", "fs.*", "--allow", "exec.*"]).args(flags.split_whitespace());
        command
    }

    pub fn serve(&self, flags: &str) -> Running {
        Running::start(self.command("serve --stdio", flags)).once_it_answers()
    }

    pub fn explain(&self, flags: &str, argv: &str) -> Finished {
        Finished::of(self.command("explain", flags).arg("--").args(argv.split(' ')))
    }

    /// Publishes a file.
    pub fn put(&self, url: &str, content: impl AsRef<[u8]>) {
        self.project.write(Path::new("../www").join(url), content);
    }

    /// Runs a script of the test's own beside the root, unconfined, and gives its output.
    pub fn set_up(&self, script: &str) -> String {
        let mut shell = self.project.program("sh");
        shell
            .args(["-ec", script])
            .current_dir(self.project.beside(""))
            .env("GIT_CONFIG_GLOBAL", "/dev/null");
        Finished::of(&mut shell).success().trim().to_owned()
    }

    /// What has reached the servers since the last call.
    pub fn log(&self) -> Vec<String> {
        let log = self.project.beside("internet.log");
        let lines =
            fs::read_to_string(&log).unwrap_or_default().lines().map(str::to_owned).collect();
        fs::write(log, "").unwrap();
        lines
    }
}

/// The result of a shell line.
pub fn shell(host: &mut Running, line: &str) -> Value {
    host.result("exec.shell", json!({"command": line, "timeout_ms": 180_000}))
}

/// The output of a shell line that must succeed, and be refused nothing.
#[track_caller]
pub fn output(host: &mut Running, line: &str) -> String {
    let result = shell(host, line);
    assert!(result["code"] == 0 && result["blocked"].is_null(), "{line}: {result:#}");
    result["stdout"].as_str().unwrap().trim().to_owned()
}
