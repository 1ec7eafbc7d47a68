use std::fmt;
use std::path::Path;

use super::Access;

/// Narrows a [`Sandbox`](crate::Sandbox) by the real paths in a tree's calls. The tree waits while
/// these run. They bind only where the host has a [broker](crate::Support::has_broker).
///
/// The host makes every new entry of a granted folder for the tree, so none gets past them. Other
/// calls go on to the kernel once they are judged, and a tree that races the check can get past it.
pub trait NameRules: Send + Sync + 'static {
    /// Whether to refuse `access` to `path`.
    fn withholds(&self, path: &Path, access: Access) -> bool;

    /// Whether a folder may be made at `path`, although writing there is withheld.
    fn allows_folder(&self, _path: &Path) -> bool {
        false
    }

    /// Whether the folder at `path`, which is not granted, may be listed. With namespaces there is no
    /// need, as a folder on the way to a granted one shows that alone.
    fn allows_listing(&self, _path: &Path) -> bool {
        false
    }

    /// What the tree reads in place of the file at `path`, which is granted or withheld.
    fn stand_in(&self, _path: &Path) -> Option<Vec<u8>> {
        None
    }

    /// Whether to refuse renaming a folder, for what is in it under the old name or the new one.
    fn forbids_move(&self, _from: &Path, _to: &Path) -> bool {
        false
    }

    /// Called when the tree is about to make `path`, or to rename something to it.
    fn note_new(&self, _path: &Path) {}
}

impl fmt::Debug for dyn NameRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NameRules").finish_non_exhaustive()
    }
}
