//! `.gitignore` files. They are read through the open folder, since the `ignore` crate's own walk
//! goes by path: it would follow a link out of the root, and wait for ever on a FIFO.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::open;
use crate::protect::HardLinks;
use crate::resolve::ROOT;

/// A larger ignore file is not used.
const MAX_BYTES: u64 = 1 << 20;

/// The ignore files that hold in one folder, innermost first.
#[derive(Clone, Default)]
pub(super) struct Ignores(Option<Arc<Level>>);

struct Level {
    rules: Gitignore,
    /// How much of a path to drop to make it relative to the file's folder.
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
            let info = open::folder_in(folder, ".git").and_then(|git| open::folder_in(git, "info"));
            let exclude = info.ok().and_then(|info| read(&info, "exclude", hard_links));
            ignores = Self::default().with(exclude, path);
        }
        if holds(".gitignore") {
            ignores = ignores.with(read(folder, ".gitignore", hard_links), path);
        }
        ignores
    }

    fn with(self, rules: Option<Gitignore>, folder: &str) -> Self {
        let Some(rules) = rules else { return self };
        let prefix = if folder == ROOT { 0 } else { folder.len() + 1 };
        Self(Some(Arc::new(Level { rules, prefix, outer: self })))
    }

    pub(super) fn leave_out(&self, path: &str, is_folder: bool) -> bool {
        let mut levels = std::iter::successors(self.0.as_deref(), |level| level.outer.0.as_deref());
        let answer = levels.find_map(|level| {
            let answer = level.rules.matched(path.get(level.prefix..)?, is_folder);
            (!answer.is_none()).then(|| answer.is_ignore())
        });
        answer.unwrap_or(false)
    }
}

fn read(folder: &OwnedFd, name: &str, hard_links: &HardLinks) -> Option<Gitignore> {
    let stat = open::stat_in(folder, name).ok()?;
    let size = open::size(&stat);
    if !open::kind(&stat).is_file() || size > MAX_BYTES || hard_links.contains(&stat) {
        return None;
    }
    let mut bytes = Vec::with_capacity(size as usize);
    open::file_in(folder, name).ok()?.0.take(size).read_to_end(&mut bytes).ok()?;
    let mut rules = GitignoreBuilder::new(ROOT);
    for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
        // As in Git, a bad line costs only itself.
        let _ = rules.add_line(None, line);
    }
    rules.build().ok().filter(|rules| !rules.is_empty())
}
