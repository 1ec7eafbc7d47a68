//! From a scope's rules and the settings to a command's sandbox.

mod git;
mod glob;
mod inspect;
mod walk;

use std::env;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags, mkdirat, openat};
use tenure_fs::Root;
use tenure_kernel::{Authority, Error};
use tenure_process::{Access, Network, Sandbox};

use crate::Settings;
use crate::rules::{command_resource, names_program};
pub use inspect::Preview;
use walk::Walk;

/// Scripts and shells reach for these, and they are often installed in the home folder. Wherever
/// the host's `PATH` finds them, they count as a part of the system.
const INTERPRETERS: [&str; 2] = ["python3", "node"];

/// Its methods block.
pub(crate) struct Confiner<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) root: &'a Root,
    pub(crate) authority: &'a Authority,
    /// Fails once the work is no longer wanted.
    pub(crate) go_on: &'a dyn Fn() -> Result<(), Error>,
}

impl Confiner<'_> {
    pub(crate) fn sandbox(
        &self,
        argv: &[String],
        cwd: &Path,
        has_network: bool,
    ) -> Result<Sandbox, Error> {
        let network = if has_network { Network::Open } else { Network::None };
        let mut sandbox = Sandbox::new().network(network).hide(self.root.path());
        for path in self.root.protected_paths() {
            sandbox = sandbox.hide(path);
        }
        let program = argv.first().filter(|_| self.host_chose_program(argv));
        for program in program.map(String::as_str).into_iter().chain(INTERPRETERS) {
            sandbox = sandbox.program(program, cwd);
        }

        let own_files = self.root.protected_paths();
        let readable = Walk::reading(self, own_files).run()?;
        let git = readable.rules_allow_everything.then(|| git::enclosing(self.root.path()));
        let mut paths = readable.paths;
        paths.extend(git.flatten().map(|folder| (folder, Access::Read)));
        paths.extend(Walk::writing(self, own_files).run()?.paths);
        let Settings { read, write, .. } = self.settings;
        paths.extend(read.iter().chain(write).map(|path| (self.locate(path), Access::Read)));
        paths.extend(write.iter().map(|path| (self.locate(path), Access::Write)));
        let grant = |sandbox: Sandbox, (path, access)| sandbox.allow_unless_linked(path, access);
        Ok(paths.into_iter().fold(sandbox, grant))
    }

    /// Lets a shell run the programs of `commands`, as far as each would get to run alone.
    pub(crate) fn add_programs(
        &self,
        sandbox: Sandbox,
        commands: &[Vec<String>],
        cwd: &Path,
    ) -> Sandbox {
        let chosen = commands.iter().filter(|argv| self.host_chose_program(argv));
        chosen.fold(sandbox, |sandbox, argv| sandbox.program(&argv[0], cwd))
    }

    /// A program is given what its links and its `#!` line lead to, so it must not be a file that
    /// a guest made or picked.
    fn host_chose_program(&self, argv: &[String]) -> bool {
        let Some(program) = argv.first() else { return false };
        !program.contains('/')
            || program.starts_with('/')
                && !Path::new(program).starts_with(self.root.path())
                && names_program(self.authority, command_resource(argv).as_str())
    }

    /// A path of the settings. Links are resolved only where no command could have planted them.
    fn locate(&self, setting: &Path) -> PathBuf {
        let is_writable = |folder: &Path| {
            let mut written = self.settings.write.iter().map(|path| self.spell_out(path));
            folder.starts_with(self.root.path()) || written.any(|path| folder.starts_with(path))
        };
        let mut located = PathBuf::new();
        for component in self.spell_out(setting).components() {
            let may_be_planted = component != Component::ParentDir && is_writable(&located);
            located.push(component);
            if !may_be_planted {
                located = located.canonicalize().unwrap_or(located);
            }
        }
        located
    }

    fn spell_out(&self, setting: &Path) -> PathBuf {
        match (setting.strip_prefix("~"), env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.root.path().join(setting),
        }
    }
}

/// Landlock can grant only what exists, and a command may not be able to make its own `target`.
pub(crate) fn missing_folders(settings: &Settings, root: &Root) -> Vec<PathBuf> {
    let is_missing_folder = |path: &&PathBuf| {
        let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        let is_special = path.starts_with("~") || path.starts_with(".git");
        path.extension().is_none()
            && !is_special
            && path.components().all(is_plain)
            && root.path().join(path).symlink_metadata().is_err()
    };
    settings.write.iter().filter(is_missing_folder).cloned().collect()
}

pub(crate) fn make_folder(root: &Root, path: &Path) -> Option<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    path.iter().try_fold(root.folder(".").ok()?.into(), |folder: OwnedFd, name| {
        let _ = mkdirat(&folder, name, Mode::from_raw_mode(0o777));
        openat(&folder, name, flags, Mode::empty()).ok()
    })
}
