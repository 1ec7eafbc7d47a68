use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::geteuid;
use serde_json::json;

use crate::sandbox::stage::{NOBODY, Stage};
use crate::support::{Finished, Project};

const GRANT: [&str; 6] = ["--allow", "fs.*", "--allow", "exec.*", "--deny", "fs.*:**/.env"];

/// Every secret file holds this.
pub const PASSWORD: &str = "not-for-commands";

/// An ordinary user with a home folder, and a Git repository that has an untracked `.env`.
pub struct User {
    stage: Stage,
    /// The `bin` folder of the toolchain, if it is not the system's.
    bin: Option<PathBuf>,
    secrets: Vec<String>,
}

impl User {
    /// The project starts with `fixtures`, which lie beside this file.
    pub fn with(fixtures: &[&str]) -> Self {
        let project = Project::new();
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/toolchains");
        for fixture in fixtures {
            copy(&folder.join(fixture), &project.root());
        }
        project.git(&["init"]);
        project.git(&["add", "."]);
        project.git(&["commit", "--allow-empty", "--message", "Start"]);
        for folder in ["home", "tmp"] {
            fs::create_dir(project.beside(folder)).unwrap();
        }
        let binary = File::open(env!("CARGO_BIN_EXE_tenure")).unwrap();
        let stage =
            Stage { project, user: geteuid().is_root().then_some(NOBODY), binary, backend: "auto" };
        let mut user = Self { stage, bin: None, secrets: Vec::new() };
        user.keep_secret(Path::new(".env"), &format!("PASSWORD={PASSWORD}\n"));
        user
    }

    pub fn root(&self) -> PathBuf {
        self.stage.project.root()
    }

    pub fn home(&self) -> PathBuf {
        self.stage.project.beside("home")
    }

    pub fn write(&self, path: impl AsRef<Path>, content: &str) {
        self.stage.project.write(path, content);
    }

    /// Writes a secret file. A fixture learns from `secrets.txt` which ones to try.
    pub fn keep_secret(&mut self, path: &Path, content: &str) {
        self.write(path, content);
        self.secrets.push(path.to_str().unwrap().to_owned());
        self.write("secrets.txt", &self.secrets.join("\n"));
    }

    pub fn put_on_path(&mut self, bin: PathBuf) {
        self.bin = Some(bin);
    }

    /// Runs a step of the set-up as this user, without Tenure, and gives its output.
    #[track_caller]
    pub fn prepare(&self, program: &str, args: &[&str]) -> String {
        output_of(&mut self.stage.command(program, args))
    }

    /// Has Tenure run `argv` for an `exec.run` request.
    #[track_caller]
    pub fn run(&self, argv: &[&str]) -> Finished {
        let params = json!({"argv": argv, "timeout_ms": 180_000});
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "exec.run", "params": params});
        let requests = self.stage.project.beside("requests.jsonl");
        fs::write(&requests, format!("{request}\n")).unwrap();
        let args = [&["serve", "--stdio", "--drain", "1h"], &GRANT[..]].concat();
        let mut tenure = self.stage.tenure_command(&args);
        self.set_variables(&mut tenure);
        let served = Finished::of(tenure.stdin(File::open(requests).unwrap()));
        let replies = served.json_lines();
        let reply = replies.iter().find(|it| it["id"] == 1).expect("no reply");
        let result = &reply["result"];
        let code = result["code"].as_i64().unwrap_or_else(|| panic!("no exit code: {reply:#}"));
        let text = |stream: &str| result[stream].as_str().unwrap().to_owned();
        Finished {
            status: code.try_into().unwrap(),
            stdout: text("stdout"),
            stderr: text("stderr"),
        }
    }

    /// Leaves only what a login has, since Cargo gives a test variables that lead to its own files.
    fn set_variables(&self, command: &mut Command) {
        let staged: Vec<_> = command
            .get_envs()
            .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())))
            .collect();
        let staged_path = staged.iter().find(|(name, _)| name == "PATH").map(|it| it.1.clone());
        let rest = staged_path.or_else(|| env::var_os("PATH")).unwrap();
        let path = env::join_paths(self.bin.iter().cloned().chain(env::split_paths(&rest)));
        command.env_clear().envs(staged).env("PATH", path.unwrap()).env("LANG", "C.UTF-8");
    }

    /// Asserts that the tool tried to read each secret and got none. It comes last in a test, so
    /// that a failure here means that the tool itself works.
    #[track_caller]
    pub fn assert_secrets_kept(&self, run: &Finished) {
        for path in &self.secrets {
            assert_says(&run.stdout, &format!("tried {path}: "));
            assert!(fs::read_to_string(self.root().join(path)).unwrap().contains(PASSWORD));
        }
        let is_leaked = run.stdout.contains(PASSWORD) || run.stderr.contains(PASSWORD);
        assert!(!is_leaked, "a secret was read: {run:#?}");
    }
}

#[track_caller]
pub fn assert_says(output: &str, words: &str) {
    assert!(output.contains(words), "no {words:?} in:\n{output}");
}

/// Copies `from` into the folder `to`, or only its entries if it ends in `/.`. A hard link would
/// not do, since the stage would hand the original to its user too.
#[track_caller]
pub fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    output_of(Command::new("cp").args(["-RP", "--reflink=auto"]).args([from, to]));
}

#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    Finished::of(command).success().trim().to_owned()
}
