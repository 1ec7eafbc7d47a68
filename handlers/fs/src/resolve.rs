//! From a caller's path to the one that it really names: relative, with no `..` and no link.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use tenure_kernel::Error;

use crate::Root;
use crate::errors::{self, failed};

/// How the root itself is spelled, in resources and results.
pub(crate) const ROOT: &str = ".";

/// The longest path, in bytes, before and after it is resolved.
pub(crate) const MAX_PATH_BYTES: usize = 4096;

/// As many links as Linux follows for one path.
const MAX_LINKS: usize = 40;

/// Which links a resolution follows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Follow {
    All,
    /// A link at the end is itself what is meant, as for a removal.
    AllButLast,
    /// The path as it is spelled, whatever exists.
    None,
}

pub(crate) fn join(folder: &str, name: &str) -> String {
    if folder == ROOT { name.to_owned() } else { [folder, name].join("/") }
}

/// A resolved path's folder and name. The root is `.` in itself.
pub(crate) fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or((ROOT, path))
}

/// Refuses what cannot be a path, whatever exists.
pub(crate) fn validate(path: &str) -> Result<(), Error> {
    let problem = if path.is_empty() {
        "it is empty; the root is `.`"
    } else if path.len() > MAX_PATH_BYTES {
        "a path may be at most 4096 bytes long"
    } else if path.contains('\0') {
        "a path cannot contain a NUL character"
    } else {
        return Ok(());
    };
    Err(Error::invalid_params("path", problem))
}

/// Resolves `path`. A part that does not exist, or cannot be examined, counts as a plain name, so
/// the answer depends only on the links along the way. Nothing outside the root is looked at.
pub(crate) fn resolve(root: &Root, path: &str, follow: Follow) -> Result<String, Error> {
    validate(path)?;
    let mut cursor = Cursor { root, asked: path, above: 0, beneath: PathBuf::new(), links: 0 };
    cursor.walk(Path::new(path), follow)?;
    if cursor.above > 0 {
        return Err(errors::outside(path));
    }
    match cursor.beneath.into_os_string().into_string() {
        Ok(resolved) if resolved.is_empty() => Ok(ROOT.to_owned()),
        Ok(resolved) => Ok(resolved),
        Err(_) => {
            Err(failed("name_not_utf8", path, "leads to a name that is not UTF-8; rename it"))
        }
    }
}

/// Where a resolution has got to: `above` folders over the root, or at `beneath` under it.
struct Cursor<'a> {
    root: &'a Root,
    asked: &'a str,
    above: usize,
    beneath: PathBuf,
    links: usize,
}

impl Cursor<'_> {
    fn walk(&mut self, mut path: &Path, follow: Follow) -> Result<(), Error> {
        let root_depth = self.root.path().components().count() - 1;
        if let Some(rest) = self.root.alias().and_then(|alias| path.strip_prefix(alias).ok()) {
            (self.above, self.beneath, path) = (0, PathBuf::new(), rest);
        }
        let mut components = path.components().peekable();
        while let Some(component) = components.next() {
            match component {
                Component::RootDir => (self.above, self.beneath) = (root_depth, PathBuf::new()),
                Component::ParentDir if !self.beneath.pop() => {
                    self.above = root_depth.min(self.above + 1);
                }
                Component::Normal(name) => {
                    let is_last = components.peek().is_none();
                    self.enter(name, follow == Follow::All || follow != Follow::None && !is_last)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn enter(&mut self, name: &OsStr, follow: bool) -> Result<(), Error> {
        if self.above > 0 {
            self.above -= 1;
            let leads_back = self.root.path().iter().nth_back(self.above) == Some(name);
            return if leads_back { Ok(()) } else { Err(errors::outside(self.asked)) };
        }
        self.beneath.push(name);
        if self.beneath.as_os_str().len() > MAX_PATH_BYTES {
            return Err(failed("name_too_long", self.asked, "leads to a path over 4096 bytes"));
        }
        if !follow {
            return Ok(());
        }
        if self.root.protected().covers(&self.beneath.to_string_lossy()) {
            // Following a link in a protected folder would reveal its target.
            return Ok(());
        }
        let Ok(target) = self.root.dir().read_link_contents(&self.beneath) else { return Ok(()) };
        self.links += 1;
        if self.links > MAX_LINKS {
            return Err(failed("link_loop", self.asked, "leads through more than 40 links"));
        }
        self.beneath.pop();
        self.walk(&target, Follow::All)
    }
}
