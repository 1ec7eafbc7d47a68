//! `.gitignore` files, as Git reads them. They are read through the open folder: by path, a link
//! could lead out of the root.

use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use gix_ignore::glob::Pattern;
use gix_ignore::glob::pattern::Case;
use gix_ignore::glob::wildmatch::Mode;
use tenure_support::disk;

use crate::errors::is_shortage;
use crate::open;
use crate::protect::HardLinks;
use crate::resolve::{ROOT, join};

/// A larger ignore file is not used.
const MAX_BYTES: u64 = 1 << 20;

/// The ignore files that hold in one folder. Paths are relative to the top of the tree.
#[derive(Clone, Debug, Default)]
pub struct Ignores(Option<Arc<Level>>);

#[derive(Debug)]
struct Level {
    patterns: Vec<Pattern>,
    /// How many bytes of a path to drop to make it relative to the file's folder.
    prefix: usize,
    outer: Ignores,
}

impl Ignores {
    /// Those that hold in `folder`, given those of its parent. `holds` says if it has a name in it.
    /// `unused` is told of each ignore file that is too large or unreadable, and why.
    pub(super) fn enter(
        &self,
        folder: &OwnedFd,
        path: &str,
        hard_links: &HardLinks,
        holds: impl Fn(&str) -> bool,
        unused: impl Fn(String, &str),
    ) -> io::Result<Self> {
        // As in Git, a file that cannot be read has no say, unless it is the host that is at fault.
        let or_empty = |name: &str, file: io::Result<Vec<u8>>| match file {
            Err(error) if !is_shortage(&error) => {
                match error.kind() {
                    ErrorKind::FileTooLarge => unused(join(path, name), "it is over 1 MiB"),
                    ErrorKind::PermissionDenied => unused(join(path, name), "it cannot be read"),
                    _ => {}
                }
                Ok(Vec::new())
            }
            file => file,
        };
        let mut ignores = self.clone();
        if holds(".git") {
            // A repository takes no notice of the one around it.
            let info = disk::descend(folder, ".git/info", disk::Missing::Fail).map_err(Into::into);
            let exclude = info.and_then(|info| read(&info, "exclude", hard_links));
            ignores = Self::default().with(path.as_ref(), &or_empty(".git/info/exclude", exclude)?);
        }
        if holds(".gitignore") {
            let file = or_empty(".gitignore", read(folder, ".gitignore", hard_links))?;
            ignores = ignores.with(path.as_ref(), &file);
        }
        Ok(ignores)
    }

    /// These, and within them the ignore `file` of `folder`.
    #[must_use]
    pub fn with(self, folder: &Path, file: &[u8]) -> Self {
        // Git ends the last line too, and so drops a CR from it.
        let file = [file, b"\n"].concat();
        let patterns = Vec::from_iter(gix_ignore::parse(&file, false).map(|(pattern, ..)| pattern));
        if patterns.is_empty() {
            return self;
        }
        let folder = folder.as_os_str();
        let prefix = if folder == ROOT || folder.is_empty() { 0 } else { folder.len() + 1 };
        Self(Some(Arc::new(Level { patterns, prefix, outer: self })))
    }

    /// Whether `path`, an entry of the folder, is ignored. The last line that matches decides, in
    /// the innermost file that has one.
    pub fn leave_out(&self, path: impl AsRef<Path>, is_folder: bool) -> bool {
        let path = path.as_ref().as_os_str().as_bytes();
        let mut levels = std::iter::successors(self.0.as_deref(), |level| level.outer.0.as_deref());
        let deciding = levels.find_map(|level| {
            let path = path.get(level.prefix..)?;
            let name_at = memchr::memrchr(b'/', path).map(|slash| slash + 1);
            level.patterns.iter().rfind(|pattern| {
                let (case, mode) = (Case::Sensitive, Mode::NO_MATCH_SLASH_LITERAL);
                pattern.matches_repo_relative_path(
                    path.into(),
                    name_at,
                    Some(is_folder),
                    case,
                    mode,
                )
            })
        });
        deciding.is_some_and(|pattern| !pattern.is_negative())
    }
}

fn read(folder: &OwnedFd, name: &str, hard_links: &HardLinks) -> io::Result<Vec<u8>> {
    let stat = disk::stat_in(folder, name)?;
    let (size, mut bytes) = (open::size(&stat), Vec::new());
    if open::kind(&stat).is_file() && !hard_links.contains(&stat) {
        if size > MAX_BYTES {
            return Err(ErrorKind::FileTooLarge.into());
        }
        disk::open_file(folder, name)?.0.take(size).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}
