//! The paths that the settings name, and where paths really lead.

use std::env;
use std::path::{Component, Path, PathBuf};

use tenure_fs::Root;
use tenure_process::Access;
use tenure_support::disk::{Missing, Step, descend, follow_links};

use crate::Settings;

/// Where the `read` and `write` paths of the settings lead.
pub(super) struct ConfiguredPaths(Vec<(PathBuf, Access)>);

impl ConfiguredPaths {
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

    /// Whether the settings name `path` itself, for exactly this access.
    pub(super) fn names(&self, path: &Path, access: Access) -> bool {
        self.iter().any(|it| it == (path, access))
    }

    /// Whether the settings name `path` or a folder above it, for at least this access.
    pub(super) fn allow(&self, path: &Path, access: Access) -> bool {
        self.iter().any(|(configured, given)| path.starts_with(configured) && access <= given)
    }
}

/// Links are resolved only where no command could have planted them.
fn locate(setting: &Path, settings: &Settings, root: &Root) -> PathBuf {
    let is_writable = |folder: &Path| {
        let mut written = settings.write.iter().map(|path| expand(path, root));
        folder.starts_with(root.path()) || written.any(|path| folder.starts_with(path))
    };
    let mut located = PathBuf::new();
    for component in expand(setting, root).components() {
        let may_be_planted = component != Component::ParentDir && is_writable(&located);
        located.push(component);
        if !may_be_planted {
            located = located.canonicalize().unwrap_or(located);
        }
    }
    located
}

pub(super) fn expand(setting: &Path, root: &Root) -> PathBuf {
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

/// If this fails, the command will say what it could not write.
pub(crate) fn make_missing_folders(settings: &Settings, root: &Root) {
    let Ok(top) = root.folder(".") else { return };
    missing_folders(settings, root)
        .iter()
        .for_each(|path| drop(descend(&top, path, Missing::Create)));
}

/// Where an absolute `path` leads, or would but for a loop of links, and every name on the way.
pub(super) fn trace(path: &Path) -> (PathBuf, Vec<PathBuf>) {
    let mut passed = Vec::new();
    let real =
        follow_links(path, |step, at| passed.extend((step != Step::Leave).then(|| at.into())));
    (real.unwrap_or_else(|_| passed.last().cloned().unwrap_or_default()), passed)
}
