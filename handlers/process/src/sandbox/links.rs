//! The links and folders on the way to a granted file, which a private file system must have as
//! well.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs;
use std::path::{self, Component, Path, PathBuf};

/// Linux follows no more in one path.
const MAX_LINKS: usize = 40;

#[derive(Clone, Debug, Default)]
pub(super) struct Links {
    /// Each link's text, by its own real path.
    pub(super) texts: BTreeMap<PathBuf, PathBuf>,
    /// The folders that a path enters and leaves again by `..`.
    pub(super) detours: BTreeSet<PathBuf>,
    /// The paths that were read already. Most paths share their first names.
    asked: HashSet<OsString>,
}

impl Links {
    /// The real path that `path` leads to, whether or not it exists. Notes each link on the way.
    pub(super) fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let (mut real, mut budget) = (PathBuf::new(), MAX_LINKS);
        self.walk(&path::absolute(path).ok()?, &mut real, &mut budget)?;
        Some(real)
    }

    /// The text of the link at `path`, whose folder must be real.
    pub(super) fn text_of(&mut self, path: &Path) -> Option<PathBuf> {
        if self.asked.insert(path.into()) {
            match fs::read_link(path) {
                Ok(text) => self.texts.insert(path.into(), text),
                Err(_) => self.texts.remove(path),
            };
        }
        self.texts.get(path).cloned()
    }

    /// Makes later calls read each link again.
    pub(super) fn clear_cache(&mut self) {
        self.asked.clear();
    }

    fn walk(&mut self, path: &Path, real: &mut PathBuf, budget: &mut usize) -> Option<()> {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => {
                    self.detours.insert(real.clone());
                    real.pop();
                }
                Component::RootDir | Component::Prefix(_) => real.push(component),
                Component::Normal(name) => {
                    real.push(name);
                    if let Some(text) = self.text_of(real) {
                        *budget = budget.checked_sub(1)?;
                        real.pop();
                        self.walk(&text, real, budget)?;
                    }
                }
            }
        }
        Some(())
    }
}
