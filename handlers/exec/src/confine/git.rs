//! The Git folder that a root belongs to, where that lies outside the root.

use std::fs;
use std::path::{Path, PathBuf};

const MAX_POINTER_BYTES: u64 = 8192;

/// The folder of an enclosing repository, of a worktree's main repository, or of a submodule.
pub(super) fn enclosing(root: &Path) -> Option<PathBuf> {
    let mut candidates = root.ancestors().map(|folder| folder.join(".git"));
    let (marker, kind) = candidates.find_map(|path| {
        let kind = path.symlink_metadata().ok()?.file_type();
        Some((path, kind))
    })?;
    let folder = if kind.is_dir() { marker } else { pointed_to(&marker, root)? };
    (!folder.starts_with(root) && folder.join("HEAD").is_file()).then_some(folder)
}

/// A command may have written the `.git` file, so it is believed only if the other side agrees.
fn pointed_to(marker: &Path, root: &Path) -> Option<PathBuf> {
    let target = follow(marker, "gitdir: ").filter(|target| !target.starts_with(root))?;
    let parent = target.parent()?;
    if parent.ends_with("worktrees") && follow(&target.join("gitdir"), "")? == marker {
        return parent.parent().map(Path::to_owned);
    }
    let mut outer_folders = marker.ancestors().skip(2);
    outer_folders.any(|outer| target.starts_with(outer.join(".git/modules"))).then_some(target)
}

/// The real path that `file` names after `prefix`.
fn follow(file: &Path, prefix: &str) -> Option<PathBuf> {
    file.symlink_metadata().ok().filter(|meta| meta.is_file() && meta.len() < MAX_POINTER_BYTES)?;
    let text = fs::read_to_string(file).ok()?;
    file.parent()?.join(text.strip_prefix(prefix)?.trim_end()).canonicalize().ok()
}
