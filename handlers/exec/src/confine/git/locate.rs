//! From a `.git` to the folders that Git would use.

use std::fs;
use std::path::{Path, PathBuf};

const MAX_POINTER_BYTES: u64 = 8192;

/// All paths are absolute.
#[derive(Clone, Debug)]
pub(super) struct Repository {
    /// The `.git` at the top of its files: a folder, a link, or a file that names a folder.
    pub(super) marker: PathBuf,
    /// The folder with its `HEAD` and index.
    pub(super) own: PathBuf,
    /// The folder with its history and config. It differs in a linked worktree.
    pub(super) common: PathBuf,
    /// Whether the folders are known to belong to the marker, which a command may have written.
    pub(super) is_trusted: bool,
}

impl Repository {
    pub(super) fn at(marker: PathBuf) -> Option<Self> {
        if marker.symlink_metadata().ok()?.is_dir() {
            let (own, common) = (marker.clone(), marker.clone());
            return Some(Self { marker, own, common, is_trusted: true });
        }
        let own = follow(&marker, "gitdir: ").or_else(|| marker.canonicalize().ok())?;
        let parent = own.parent().filter(|_| own.is_dir())?;
        if parent.ends_with("worktrees") && marker_of_worktree(&own).as_ref() == Some(&marker) {
            return Some(Self { common: parent.parent()?.into(), own, marker, is_trusted: true });
        }
        let is_its_module =
            |outer: Self| outer.is_trusted && own.starts_with(outer.own.join("modules"));
        let is_trusted =
            marker.ancestors().nth(2).and_then(Self::around).is_some_and(is_its_module);
        Some(Self { common: own.clone(), own, marker, is_trusted })
    }

    /// The repository that `root` belongs to.
    pub(super) fn around(root: &Path) -> Option<Self> {
        let mut markers = root.ancestors().map(|folder| folder.join(".git"));
        Self::at(markers.find(|marker| marker.symlink_metadata().is_ok())?)
    }

    /// The folder of its files.
    pub(super) fn top(&self) -> &Path {
        self.marker.parent().unwrap_or(&self.marker)
    }

    /// The own folder of each of its worktrees.
    pub(super) fn worktrees(&self) -> impl Iterator<Item = PathBuf> {
        let linked = fs::read_dir(self.common.join("worktrees")).into_iter().flatten().flatten();
        linked.map(|it| it.path()).chain([self.common.clone()])
    }

    /// Whether another of its [worktrees](Self::worktrees) is no longer whole, so Git may fail there.
    pub(super) fn is_being_removed(&self, own: &Path) -> bool {
        let is_whole = || ["HEAD", "commondir", "gitdir"].iter().all(|it| own.join(it).exists());
        !self.folders().any(|it| it == own) && !is_whole()
    }

    /// The own folder of each submodule that any of its worktrees has had. A name may have slashes.
    pub(super) fn submodules(&self) -> Vec<PathBuf> {
        let mut pending = Vec::from_iter(self.worktrees().map(|own| own.join("modules")));
        let mut found = Vec::new();
        while let Some(folder) = pending.pop() {
            if folder.join("HEAD").is_file() {
                found.push(folder);
            } else if !folder.is_symlink() {
                pending.extend(
                    fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()),
                );
            }
        }
        found
    }

    /// Whether `folder` lies where its worktrees keep their [submodules](Self::submodules).
    pub(super) fn may_have_submodule_at(&self, folder: &Path) -> bool {
        let Ok(inner) = folder.strip_prefix(&self.common) else { return false };
        let mut parts = inner.iter().skip(if inner.starts_with("worktrees") { 2 } else { 0 });
        parts.next().is_some_and(|it| it == "modules") && parts.next().is_some()
    }

    /// The folder of the files of one of its [worktrees](Self::worktrees), if that points back.
    pub(super) fn top_of(&self, own: &Path) -> Option<PathBuf> {
        if own == self.own {
            return Some(self.top().into());
        }
        let marker = if own.ends_with(".git") { own.into() } else { marker_of_worktree(own)? };
        Some(Self::at(marker).filter(|it| it.own == own)?.top().into())
    }

    pub(super) fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.common].into_iter().chain((self.own != self.common).then_some(&self.own))
    }
}

/// Whether `folder` holds a history, whatever its name.
pub fn is_git_folder(folder: &Path) -> bool {
    folder.join("HEAD").is_file() && folder.join("objects").is_dir()
}

/// The `.git` that a linked worktree's folder says it belongs to.
pub(super) fn marker_of_worktree(own: &Path) -> Option<PathBuf> {
    follow(&own.join("gitdir"), "")
}

/// The real path that `file` names after `prefix`.
fn follow(file: &Path, prefix: &str) -> Option<PathBuf> {
    file.symlink_metadata().ok().filter(|meta| meta.is_file() && meta.len() < MAX_POINTER_BYTES)?;
    let text = fs::read_to_string(file).ok()?;
    file.parent()?.join(text.strip_prefix(prefix)?.trim_end()).canonicalize().ok()
}
