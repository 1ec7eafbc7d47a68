//! What a file rule can say about a whole folder. Whether it matches one path is for the grants to
//! answer; in doubt, a folder is searched or the sandbox is narrower.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use tenure_kernel::Rule;

/// Paths here are relative to the root, which is the empty path.
pub(crate) struct Shape {
    /// The leading names that have no wildcard. Every match lies at or beneath them.
    anchor: PathBuf,
    /// How many names a match has at most, if that is bounded.
    max_depth: Option<usize>,
    folders: WholeFolders,
    /// It is `**/NAME`, to which the folders above a file make no difference.
    pub(crate) is_one_name: bool,
}

/// The folders of which a rule matches everything.
enum WholeFolders {
    None,
    Anchor,
    Matching(GlobMatcher),
}

impl Shape {
    pub(crate) fn of(rule: &Rule) -> Self {
        let glob = rule.resource().unwrap_or("**");
        let is_plain = |part: &&str| !part.contains(['*', '?', '[', ']', '{', '}', '\\']);
        let mut parts: Vec<_> = glob.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        let takes_contents =
            glob.ends_with('/') || parts.last().is_none_or(|last| *last == "**" || is_plain(last));
        while parts.pop_if(|last| *last == "**").is_some() {}

        let folders = if parts.iter().all(is_plain) {
            WholeFolders::Anchor
        } else if takes_contents {
            let stem = parts.join("/");
            let stem =
                GlobBuilder::new(&stem).literal_separator(true).empty_alternates(true).build();
            stem.map_or(WholeFolders::None, |stem| WholeFolders::Matching(stem.compile_matcher()))
        } else {
            WholeFolders::None
        };
        // A class such as `[!a]` can match a slash.
        let is_bounded = !takes_contents && !glob.contains("**") && !glob.contains('[');
        Self {
            is_one_name: matches!(parts[..], ["**", name] if !name.contains('[')),
            max_depth: is_bounded.then_some(parts.len()),
            anchor: parts.into_iter().take_while(is_plain).collect(),
            folders,
        }
    }

    /// Whether it matches everything in `folder`, whatever is made there.
    pub(crate) fn covers(&self, folder: &Path) -> bool {
        match &self.folders {
            WholeFolders::None => false,
            WholeFolders::Anchor => folder.starts_with(&self.anchor),
            WholeFolders::Matching(stem) => {
                folder.ancestors().any(|path| !path.as_os_str().is_empty() && stem.is_match(path))
            }
        }
    }

    /// Whether it might match something in `folder`.
    pub(crate) fn may_reach(&self, folder: &Path) -> bool {
        (folder.starts_with(&self.anchor) || self.anchor.starts_with(folder))
            && self.max_depth.is_none_or(|depth| folder.iter().count() < depth)
    }

    /// Whether it might match `path`.
    pub(crate) fn may_match(&self, path: &Path) -> bool {
        path.starts_with(&self.anchor)
    }

    /// The one file or folder that it names, if it has no wildcard.
    pub(crate) fn literal(&self) -> Option<&Path> {
        let is_plain = matches!(self.folders, WholeFolders::Anchor);
        Some(self.anchor.as_path()).filter(|path| is_plain && !path.as_os_str().is_empty())
    }
}
