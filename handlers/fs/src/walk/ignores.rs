//! `.gitignore` files. They are read through the open folder, since the `ignore` crate's own walk
//! goes by path: it would follow a link out of the root, and wait for ever on a FIFO.

use std::ffi::OsStr;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use tenure_support::{disk, text};

use crate::open;
use crate::protect::HardLinks;
use crate::resolve::ROOT;

/// A larger ignore file is not used.
const MAX_BYTES: u64 = 1 << 20;

/// The ignore files that hold in one folder. Paths are relative to the top of the tree.
#[derive(Clone, Debug, Default)]
pub struct Ignores(Option<Arc<Level>>);

#[derive(Debug)]
struct Level {
    rules: Gitignore,
    /// How many bytes of a path to drop to make it relative to the file's folder.
    prefix: usize,
    outer: Ignores,
}

impl Ignores {
    /// Those that hold in `folder`, given those of its parent. `holds` says if it has a name in it.
    pub(super) fn enter(
        &self,
        folder: &OwnedFd,
        path: &str,
        hard_links: &HardLinks,
        holds: impl Fn(&str) -> bool,
    ) -> Self {
        let mut ignores = self.clone();
        if holds(".git") {
            // A repository takes no notice of the one around it.
            let info = disk::open_dir(folder, ".git").and_then(|git| disk::open_dir(git, "info"));
            let exclude = info.ok().and_then(|info| read(&info, "exclude", hard_links));
            ignores = Self::default().with(path.as_ref(), &exclude.unwrap_or_default());
        }
        if holds(".gitignore") {
            let file = read(folder, ".gitignore", hard_links);
            ignores = ignores.with(path.as_ref(), &file.unwrap_or_default());
        }
        ignores
    }

    /// These, and within them the ignore `file` of `folder`.
    #[must_use]
    pub fn with(self, folder: &Path, file: &[u8]) -> Self {
        let mut rules = GitignoreBuilder::new(ROOT);
        for line in text::lossy(file).lines() {
            // As in Git, a bad line costs only itself.
            let _ = rules.add_line(None, line);
        }
        let Some(rules) = rules.build().ok().filter(|rules| !rules.is_empty()) else { return self };
        let folder = folder.as_os_str();
        let prefix = if folder == ROOT || folder.is_empty() { 0 } else { folder.len() + 1 };
        Self(Some(Arc::new(Level { rules, prefix, outer: self })))
    }

    /// Whether `path`, an entry of the folder, is ignored. The innermost file that matches decides.
    pub fn leave_out(&self, path: impl AsRef<Path>, is_folder: bool) -> bool {
        let path = path.as_ref().as_os_str().as_bytes();
        let mut levels = std::iter::successors(self.0.as_deref(), |level| level.outer.0.as_deref());
        let answer = levels.find_map(|level| {
            let answer =
                level.rules.matched(OsStr::from_bytes(path.get(level.prefix..)?), is_folder);
            (!answer.is_none()).then(|| answer.is_ignore())
        });
        answer.unwrap_or(false)
    }
}

fn read(folder: &OwnedFd, name: &str, hard_links: &HardLinks) -> Option<Vec<u8>> {
    let stat = disk::stat_in(folder, name).ok()?;
    let size = open::size(&stat);
    if !open::kind(&stat).is_file() || size > MAX_BYTES || hard_links.contains(&stat) {
        return None;
    }
    let mut bytes = Vec::with_capacity(size as usize);
    disk::open_file(folder, name).ok()?.0.take(size).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
