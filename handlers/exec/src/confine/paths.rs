//! The paths that the settings name, and where paths really lead.

use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};
use std::{env, fs};

use rustix::fs::{Mode, OFlags, mkdirat, openat};
use tenure_fs::Root;
use tenure_process::Access;

use crate::Settings;

/// Where the `read` and `write` paths of the settings lead.
pub(super) struct SetPaths(Vec<(PathBuf, Access)>);

impl SetPaths {
    pub(super) fn new(settings: &Settings, root: &Root) -> Self {
        let read = settings.read.iter().map(|path| (path, Access::Read));
        let all = read.chain(settings.write.iter().map(|path| (path, Access::Write)));
        Self(all.map(|(path, access)| (locate(path, settings, root), access)).collect())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Path, Access)> {
        self.0.iter().map(|(path, access)| (path.as_path(), *access))
    }

    pub(super) fn written(&self) -> impl Iterator<Item = &Path> {
        self.iter().filter(|(_, access)| *access == Access::Write).map(|(path, _)| path)
    }

    /// Whether `path` itself is set for just this access.
    pub(super) fn names(&self, path: &Path, access: Access) -> bool {
        self.iter().any(|it| it == (path, access))
    }

    /// Whether `path`, or a folder above it, is set for at least this access.
    pub(super) fn allow(&self, path: &Path, access: Access) -> bool {
        self.iter().any(|(set, given)| path.starts_with(set) && access <= given)
    }
}

/// Links are resolved only where no command could have planted them.
fn locate(setting: &Path, settings: &Settings, root: &Root) -> PathBuf {
    let is_writable = |folder: &Path| {
        let mut written = settings.write.iter().map(|path| spell_out(path, root));
        folder.starts_with(root.path()) || written.any(|path| folder.starts_with(path))
    };
    let mut located = PathBuf::new();
    for component in spell_out(setting, root).components() {
        let may_be_planted = component != Component::ParentDir && is_writable(&located);
        located.push(component);
        if !may_be_planted {
            located = located.canonicalize().unwrap_or(located);
        }
    }
    located
}

pub(super) fn spell_out(setting: &Path, root: &Root) -> PathBuf {
    match (setting.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => root.path().join(setting),
    }
}

/// The files in which Cargo keeps the tokens of registries, if it has any.
pub(super) fn cargo_credentials() -> impl Iterator<Item = PathBuf> {
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let files = home
        .into_iter()
        .flat_map(|home| ["credentials.toml", "credentials"].map(|it| home.join(it)));
    files.filter_map(|file| file.canonicalize().ok())
}

/// Only what exists can be granted, and a command may not be able to make its own `target`.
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

/// Where an absolute `path` leads, through links that may dangle, and every name on the way.
pub(super) fn trace(path: &Path) -> (PathBuf, Vec<PathBuf>) {
    let (mut real, mut passed) = Default::default();
    walk(path, &mut real, &mut passed);
    (real, passed)
}

fn walk(path: &Path, real: &mut PathBuf, passed: &mut Vec<PathBuf>) {
    const MAX_STEPS: usize = 1024;
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = real.pop(),
            _ => {
                real.push(component);
                passed.push(real.clone());
                if let Some(target) = fs::read_link(&real).ok().filter(|_| passed.len() < MAX_STEPS)
                {
                    real.pop();
                    walk(&target, real, passed);
                }
            }
        }
    }
}
