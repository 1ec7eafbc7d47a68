//! The host's own files, which no rule opens to `fs.*`.

use std::collections::{HashSet, VecDeque};
use std::ffi::CStr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use rustix::fs::Stat;

use crate::open;
use crate::resolve::{MAX_LINKS, ROOT};

/// How many entries of each protected folder are searched for hard links, shallowest first.
const MAX_LINK_SEARCH: usize = 4096;

#[derive(Clone, Debug, Default)]
pub(crate) struct Protected {
    /// The real path of each, wherever it lies.
    real: Vec<PathBuf>,
    /// Those in the root, relative to it.
    inside: Vec<String>,
    /// Every folder and link in the root on the way to one. Were it replaced, the host would find
    /// another file there next time.
    on_the_way: Vec<String>,
}

impl Protected {
    pub(crate) fn add(&mut self, root: &Path, path: &Path) -> io::Result<()> {
        let (mut real, mut passed) = (PathBuf::new(), Vec::new());
        trace(&std::path::absolute(path)?, &mut real, &mut passed, &mut 0)?;
        if root.starts_with(&real) {
            let (root, path) = (root.display(), path.display());
            let problem = format!("the root {root} lies within {path}, which must be out of reach");
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                problem + "; move one of them",
            ));
        }
        let relative =
            |path: &PathBuf| Some(path.strip_prefix(root).ok()?.to_string_lossy().into_owned());
        self.inside.extend(relative(&real));
        self.on_the_way.extend(passed.iter().filter_map(relative));
        self.real.push(real);
        Ok(())
    }

    pub(crate) fn paths(&self) -> &[PathBuf] {
        &self.real
    }

    /// Whether the resolved `path` is protected, or lies in a folder that is. Case is ignored, as
    /// some file systems ignore it.
    pub(crate) fn covers(&self, path: &str) -> bool {
        self.inside.iter().any(|own| {
            path.split_at_checked(own.len()).is_some_and(|(head, rest)| {
                head.eq_ignore_ascii_case(own) && (rest.is_empty() || rest.starts_with('/'))
            })
        })
    }

    /// Whether replacing or removing the resolved `path` would take a protected file with it.
    pub(crate) fn depends_on(&self, path: &str) -> bool {
        self.covers(path)
            || path != ROOT && self.on_the_way.iter().any(|own| own.eq_ignore_ascii_case(path))
    }

    /// The protected files that have a second name just now.
    pub(crate) fn hard_links(&self) -> HardLinks {
        let mut found = HashSet::new();
        for real in &self.real {
            let (mut queue, mut room) = (VecDeque::from([real.clone()]), MAX_LINK_SEARCH);
            while let Some(path) = queue.pop_front() {
                let Ok(metadata) = fs::symlink_metadata(&path) else { continue };
                if metadata.is_dir() {
                    for entry in fs::read_dir(&path).into_iter().flatten().flatten().take(room) {
                        queue.push_back(entry.path());
                        room -= 1;
                    }
                } else if metadata.nlink() > 1 {
                    found.insert((metadata.dev(), metadata.ino()));
                }
            }
        }
        HardLinks(found)
    }

    /// Whether `stat` is that of a protected file, under whatever name.
    pub(crate) fn is_linked_to(&self, stat: &Stat) -> bool {
        stat.st_nlink > 1 && !open::kind(stat).is_dir() && self.hard_links().contains(stat)
    }
}

/// Devices and inode numbers.
pub(crate) struct HardLinks(HashSet<(u64, u64)>);

impl HardLinks {
    /// Whether `name` in `folder` is one of them. With none, as is usual, it asks the system nothing.
    pub(crate) fn include(&self, folder: &OwnedFd, name: &CStr) -> bool {
        !self.0.is_empty() && open::stat_in(folder, name).is_ok_and(|stat| self.contains(&stat))
    }

    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
    pub(crate) fn contains(&self, stat: &Stat) -> bool {
        self.0.contains(&(stat.st_dev as u64, stat.st_ino as u64))
    }
}

/// Moves `real` along `path`, through links that may dangle, noting each name that it passes.
fn trace(
    path: &Path,
    real: &mut PathBuf,
    passed: &mut Vec<PathBuf>,
    links: &mut usize,
) -> io::Result<()> {
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(real.pop()),
            _ => {
                real.push(component);
                passed.push(real.clone());
                if let Ok(target) = fs::read_link(&real) {
                    *links += 1;
                    if *links > MAX_LINKS {
                        return Err(rustix::io::Errno::LOOP.into());
                    }
                    real.pop();
                    trace(&target, real, passed, links)?;
                }
            }
        }
    }
    Ok(())
}
