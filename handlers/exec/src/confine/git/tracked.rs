//! Which files a repository shares with all who clone it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use tenure_fs::Root;

use super::locate::Repository;
use super::query::{Git, next_object};
use crate::Settings;
use crate::confine::paths::ConfiguredPaths;

const MAX_BYTES: u64 = 1 << 20;

/// The folder with the history and the settings of the repository that `root` lies in.
pub fn git_folder(root: &Path) -> Option<PathBuf> {
    Repository::around(root).map(|it| it.common)
}

impl Settings {
    /// Those of `names` that are small files in `root`, and just as Git's index has them. A name
    /// alone would not do: a command can add one without reading the file.
    ///
    /// It runs no program that a command could have written, and gives none if Git cannot say. This
    /// blocks.
    pub fn tracked_unchanged<'a>(&self, root: &Root, names: &[&'a str]) -> Vec<&'a str> {
        let is_small = |name: &&str| {
            let metadata = root.path().join(name).symlink_metadata();
            !name.contains('\n') && metadata.is_ok_and(|it| it.is_file() && it.len() <= MAX_BYTES)
        };
        let mut by_repository = BTreeMap::<PathBuf, Vec<&str>>::new();
        for name in names.iter().copied().filter(is_small) {
            if let Some(repository) = root.path().join(name).parent().and_then(Repository::around) {
                by_repository.entry(repository.top().into()).or_default().push(name);
            }
        }
        let configured = ConfiguredPaths::new(self, root);
        let git =
            Git { untrusted: configured.written().chain([root.path()]).map(Into::into).collect() };
        let ask = |(top, names): (PathBuf, _)| unchanged_in(&git, &top, root.path(), names);
        by_repository.into_iter().flat_map(ask).collect()
    }
}

/// Those of `names` in `root` that are as the repository at `top` has them.
fn unchanged_in<'a>(git: &Git, top: &Path, root: &Path, names: Vec<&'a str>) -> Vec<&'a str> {
    let args = [OsStr::new("-C"), top.as_ref(), "cat-file".as_ref(), "--batch".as_ref()];
    let line =
        |file: PathBuf| format!(":./{}\n", file.strip_prefix(top).unwrap_or(&file).display());
    let asked = String::from_iter(names.iter().map(|name| line(root.join(name))));
    let output = git.output(&args, asked.as_bytes()).ok().flatten().unwrap_or_default();

    // A checkout may have changed the line ends.
    let without_returns =
        |bytes: &[u8]| Vec::from_iter(bytes.iter().copied().filter(|it| *it != b'\r'));
    let mut rest = &output[..];
    let is_unchanged = |name: &&str| {
        let both = next_object(&mut rest).zip(fs::read(root.join(name)).ok());
        both.is_some_and(|(stored, file)| without_returns(stored) == without_returns(&file))
    };
    names.into_iter().filter(is_unchanged).collect()
}
