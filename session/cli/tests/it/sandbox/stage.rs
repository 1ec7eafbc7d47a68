use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::geteuid;

use crate::support::{BACKENDS, Finished, Project};

pub const NOBODY: u32 = 65534;

pub const PYTHON: &[&str] = &["python3", "probe.py"];
pub const GUESTS: [&[&str]; 4] =
    [PYTHON, &["python3", "probe.py", "--asyncio"], &["node", "probe.js"], &["bash", "probe.sh"]];

/// A project with a home folder beside it, all owned by one user, so that only the sandbox stands
/// between that user's guest and any of it.
pub struct Stage {
    pub project: Project,
    pub user: Option<u32>,
    /// Run by its descriptor, since the user may not be able to reach its folder.
    pub binary: File,
    /// The value of `--sandbox`. With `auto` the flag is left out.
    pub backend: &'static str,
}

/// Runs `test` on each back end, as this user and, if that is root, as an ordinary one too.
pub fn as_each_user(test: impl Fn(&Stage)) {
    BACKENDS.into_iter().for_each(|backend| as_each_user_on(backend, &test));
}

#[expect(clippy::print_stdout, reason = "a failure must say which user it was")]
pub fn as_each_user_on(backend: &'static str, test: impl Fn(&Stage)) {
    for user in [None].into_iter().chain(geteuid().is_root().then_some(Some(NOBODY))) {
        println!("as user {user:?}, with {backend}");
        let project = Project::new();
        project
            .write("probe.py", include_str!("probe.py"))
            .write("probe.js", include_str!("probe.js"))
            .write("probe.sh", include_str!("probe.sh"))
            .write("secret.txt", "secret")
            .write("data/table.csv", "1,2")
            .write("../home/.netrc", "secret")
            .write("../home/.cache", "secret")
            .write("../tmp/other", "secret");
        let binary = File::open(env!("CARGO_BIN_EXE_tenure")).unwrap();
        test(&Stage { project, user, binary, backend });
    }
}

impl Stage {
    /// The absolute path of something beside the root.
    pub fn beside(&self, name: &str) -> String {
        self.project.beside(name).to_str().unwrap().to_owned()
    }

    /// A command of this user's, in the root, with nothing around it.
    pub fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        if let Some(id) = self.user {
            let mut chown = Command::new("chown");
            chown.args(["-hR", &format!("{id}:{id}"), &self.beside("")]);
            assert!(chown.status().unwrap().success());
            command.uid(id).gid(id).env("PATH", "/usr/local/bin:/usr/bin:/bin");
        }
        command.args(args).current_dir(self.project.root()).stdin(Stdio::null());
        for (name, folder) in [("HOME", "home"), ("TMPDIR", "tmp"), ("XDG_RUNTIME_DIR", "tmp")] {
            command.env(name, self.beside(folder));
        }
        command.env("XDG_STATE_HOME", self.beside("state")).env("HOST_SECRET", "secret");
        command
    }

    pub fn tenure_command(&self, args: &[&str]) -> Command {
        self.command(
            &format!("/proc/self/fd/{}", self.binary.as_raw_fd()),
            &self.with_backend(args),
        )
    }

    fn with_backend<'a>(&self, args: &[&'a str]) -> Vec<&'a str> {
        let mut args = args.to_vec();
        if self.backend != "auto" && !args.contains(&"--no-sandbox") {
            args.splice(1..1, ["--sandbox", self.backend]);
        }
        args
    }

    /// What a program says of a file that is not granted.
    pub fn refusal(&self) -> &'static str {
        if self.backend == "landlock" { "Permission denied" } else { "No such file" }
    }

    pub fn tenure(&self, args: &[&str]) -> Finished {
        Finished::of(&mut self.tenure_command(args))
    }

    /// Runs Python `code`, which gets the command line of `tenure` as its arguments.
    pub fn tenure_beneath(&self, code: &str, args: &[&str]) -> Finished {
        let args = [&["-c", code, "/proc/self/fd/0"][..], &self.with_backend(args)].concat();
        let mut python = self.command("python3", &args);
        Finished::of(python.stdin(self.binary.try_clone().unwrap()))
    }

    /// Asserts that `guest` can do all of `possible` and none of `impossible`.
    #[track_caller]
    pub fn probe(&self, flags: &[&str], guest: &[&str], possible: &[&str], impossible: &[&str]) {
        let run = self.tenure(&[&["run"], flags, &["--"], guest, possible, impossible].concat());
        let lines = |answer, probes: &[&str]| -> String {
            probes.iter().map(|probe| format!("{answer} {probe}\n")).collect()
        };
        assert_eq!(run.success(), lines("yes", possible) + &lines("no", impossible), "{guest:?}");
    }

    /// Asserts that `guest` can do each of `probes` without the sandbox, and none within it.
    #[track_caller]
    pub fn only_the_sandbox_stops(&self, guest: &[&str], probes: &[&str]) {
        self.probe(&[], guest, &[], probes);
        self.probe(&["--no-sandbox"], guest, probes, &[]);
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.project.root().join(path)).unwrap()
    }
}
