use std::path::Path;

use tenure_kernel::Permission;

/// Withholds files for what they hold, where a rule can only go by their names. A rule that names
/// such a file still opens it.
///
/// Give a scope an `Arc<dyn Screen>` as its [data](tenure_kernel::ScopeSpec::data), and it binds `fs.*`.
/// It binds commands too, if they have a deny or ask rule for reading. Paths are absolute and real.
pub trait Screen: Send + Sync {
    /// Whether `file` could be withheld. This is asked often, and must not block.
    fn watches(&self, file: &Path) -> bool;

    /// Whether [`READ`](crate::READ) or [`WRITE`](crate::WRITE) is withheld for `file` as it is now.
    /// It may block for a file that it [watches](Self::watches).
    fn withholds(&self, file: &Path, permission: Permission) -> bool;

    /// Whether `file` stays open whatever it holds, as when a guest has written it.
    fn exempts(&self, file: &Path) -> bool;

    /// What a command reads in place of `file`, if that is withheld or denied.
    fn stand_in(&self, file: &Path) -> Option<String>;

    /// A guest is about to write `file`.
    fn note_write(&self, file: &Path);

    /// Whether a command may move the folder `from`, which it is then about to do. This blocks.
    fn admit_move(&self, from: &Path, to: &Path) -> bool;
}
