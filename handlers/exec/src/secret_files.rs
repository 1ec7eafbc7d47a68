use std::fmt::Debug;
use std::path::Path;

use tenure_kernel::Rule;

/// Files whose names suggest a secret. In Git's index and commits their content decides: a version with a
/// secret closes the history though no rule denies it, and one without leaves it open.
///
/// Names start at the root, or else with `..` for the top of its repository. The `Debug` text must tell apart any two that judge differently, since
/// outcomes are [kept](crate::Settings::cache) under it.
pub trait SecretFiles: Debug + Send + Sync {
    /// Whether `name` is such a file. Any other is judged by the rules alone. One that a stash has
    /// swept up is not tracked.
    fn is_suspect(&self, name: &Path, is_tracked: bool) -> bool;

    /// Whether `rule` denies these files only in case they hold a secret. Any other rule binds
    /// whatever they hold.
    fn is_precaution(&self, rule: &Rule) -> bool;

    /// Whether this version of `file`, whose path starts at the top, seems to hold a secret.
    fn holds_secret(&self, file: &Path, content: &[u8]) -> bool;

    /// Whether `content`, which has no name and may be cut short, seems to be such a file with a
    /// secret in it.
    fn is_secret_file(&self, content: &[u8]) -> bool;
}
