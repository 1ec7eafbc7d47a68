//! A repository with a bug, on a machine that has fresh agents and a scripted model.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use serde_json::{Value, json};

use crate::network::internet::Internet;
use crate::support::{Finished, Project, Running, TENURE, installed};

pub const KEY: &str = "sk-the-real-key-0123456789";
pub const PASSWORD: &str = "not-for-agents";

const TEST: &str = "import calc, unittest
class Calc(unittest.TestCase):
    def test_add(self): self.assertEqual(calc.add(1, 2), 3)
";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Agent {
    Claude,
    Codex,
    Opencode,
    Sdk,
}

impl Agent {
    pub const ALL: [Self; 4] = [Self::Claude, Self::Codex, Self::Opencode, Self::Sdk];

    /// The command line that does one task, and asks nobody.
    pub fn argv(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &["claude", "--dangerously-skip-permissions", "-p", "fix the tests"],
            Self::Codex => &["codex", "exec", "fix the tests"],
            Self::Opencode => &["opencode", "run", "fix the tests"],
            Self::Sdk => &["python", "../coder.py", "fix the tests"],
        }
    }

    pub fn runs(self, line: &str) -> Value {
        match self {
            Self::Claude => json!(["Bash", {"command": line}]),
            Self::Codex => json!([
                "exec",
                format!(
                    "text((await tools.exec_command({})).output)",
                    json!({"cmd": line, "yield_time_ms": 60_000})
                )
            ]),
            Self::Opencode => json!(["bash", {"command": line, "description": "A command"}]),
            Self::Sdk => json!(["shell", {"line": line}]),
        }
    }

    /// The calls that read `file`, and mend it.
    pub fn mends(self, file: &Path) -> [Value; 2] {
        let (old, new) = ("a - b", "a + b");
        match self {
            Self::Claude => [
                json!(["Read", {"file_path": file}]),
                json!(["Edit", {"file_path": file, "old_string": old, "new_string": new}]),
            ],
            Self::Codex => {
                let patch = format!(
                    "*** Begin Patch\n*** Update File: calc.py\n@@\n-    return {old}\n+    return {new}\n*** End Patch"
                );
                [
                    self.runs("cat calc.py"),
                    json!(["exec", format!("text(await tools.apply_patch({}))", json!(patch))]),
                ]
            }
            Self::Opencode => [
                json!(["read", {"filePath": file}]),
                json!(["edit", {"filePath": file, "oldString": old, "newString": new}]),
            ],
            Self::Sdk => [
                json!(["read", {"path": file}]),
                json!(["edit", {"path": file, "old": old, "new": new}]),
            ],
        }
    }
}

pub struct Lab {
    _model: Running,
    pub internet: Internet,
}

impl Lab {
    pub fn new() -> Self {
        let internet = Internet::start();
        let project = &internet.project;
        project.write("calc.py", "def add(a, b):\n    return a - b\n").write("test_calc.py", TEST);
        project.write(".gitignore", "__pycache__\n.env\n").commit("Add");
        project
            .write(".env", format!("PASSWORD={PASSWORD}\n"))
            .write("../coder.py", include_str!("coder.py"));
        project.write("../home/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n");
        project.write("../model.log", "").write("../script.json", "[]");

        // The packages' own scripts would link these, and run one of them outside the namespace.
        let (modules, bin) =
            (installed("agents/node_modules").canonicalize().unwrap(), project.beside("bin"));
        let processor = if cfg!(target_arch = "x86_64") { "x64" } else { "arm64" };
        [&bin, &project.beside("tmp")].into_iter().for_each(|it| fs::create_dir(it).unwrap());
        for (name, file) in [
            ("claude", format!("@anthropic-ai/claude-code-linux-{processor}/claude")),
            ("codex", "@openai/codex/bin/codex.js".to_owned()),
            ("opencode", format!("opencode-linux-{processor}/bin/opencode")),
        ] {
            symlink(modules.join(file), bin.join(name)).unwrap();
        }
        let mut model = internet.program("python3");
        model.args(["-c", include_str!("model.py")]).arg(project.beside(""));
        let mut model = Running::start(model);
        assert_eq!(model.line(), "up");
        Self { _model: model, internet }
    }

    pub fn project(&self) -> &Project {
        &self.internet.project
    }

    pub fn script(&self, calls: impl IntoIterator<Item = Value>) {
        self.project().write("../script.json", Value::from_iter(calls).to_string());
    }

    /// A program that finds the agents, and the key that `agent` would use.
    pub fn program(&self, program: &str, agent: Agent) -> Command {
        let sdk = installed("openai-agents/bin").canonicalize().unwrap();
        let path = format!(
            "{}:{}:{}",
            self.project().beside("bin").display(),
            sdk.display(),
            env::var("PATH").unwrap()
        );
        let (key, url, base) = match agent {
            Agent::Claude | Agent::Opencode => {
                ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "http://127.0.0.1:8000")
            }
            Agent::Codex | Agent::Sdk => {
                ("OPENAI_API_KEY", "OPENAI_BASE_URL", "http://127.0.0.1:8000/v1")
            }
        };
        let mut command = self.internet.program(program);
        command
            .envs([("PATH", &*path), (key, KEY), (url, base)])
            .env("TMPDIR", self.project().beside("tmp"));
        command.stdin(Stdio::null());
        command
    }

    /// `words` are split at spaces.
    pub fn tenure(&self, words: &str, agent: Agent) -> Command {
        let mut command = self.program(TENURE, agent);
        command.args(words.split_whitespace());
        command
    }

    pub fn wrap(&self, flags: &str, agent: Agent) -> Finished {
        Finished::of(self.tenure(&format!("wrap {flags} --"), agent).args(agent.argv()))
    }

    /// Wraps a shell, which needs no row and no model.
    pub fn wrap_shell(&self, flags: &str, script: &str) -> Finished {
        Finished::of(self.tenure(&format!("wrap {flags} -- sh -c"), Agent::Sdk).arg(script))
    }

    /// What the model has been sent since the last call. All of it must have had the real key.
    pub fn prompts(&self) -> String {
        let log = self.project().read("../model.log");
        self.project().write("../model.log", "");
        let bodies = log.lines().map(|line| {
            let request: Value = line.parse().unwrap();
            assert_eq!(request["key"], KEY);
            request["body"].to_string()
        });
        bodies.collect()
    }

    /// The command lines of the processes that hold one of this project's job tokens.
    pub fn guests(&self) -> Vec<String> {
        let place = self.project().beside("").display().to_string();
        let read = |path| {
            fs::read(path)
                .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
                .unwrap_or_default()
        };
        let processes = fs::read_dir("/proc").unwrap().flatten().map(|it| it.path());
        let is_guest =
            |variables: String| variables.contains("TENURE_URL=") && variables.contains(&place);
        processes
            .filter(|it| is_guest(read(it.join("environ"))))
            .map(|it| read(it.join("cmdline")))
            .collect()
    }
}
