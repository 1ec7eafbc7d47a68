//! Secret files in earlier commits.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use tenure::Rule;
use tenure_exec::SecretFiles;

use super::forms::is_secret_file;
use super::signs::{has_secret_name, holds_secret, is_likely_a_tests, is_suspect};

/// Judges a file in an earlier commit as if it were in the root, just as Git has it.
#[derive(Debug)]
pub(super) struct InHistory {
    /// The pattern that denies the secret names.
    pub(super) names: String,
    /// What an allow rule opens, and what is denied now: an earlier version may be much the same.
    pub(super) left_to_rules: BTreeSet<PathBuf>,
}

impl SecretFiles for InHistory {
    fn is_suspect(&self, name: &Path, is_tracked: bool) -> bool {
        let is_a_tests =
            || is_tracked && is_likely_a_tests(name.strip_prefix("..").unwrap_or(name));
        (has_secret_name(name) || is_suspect(name) && !is_a_tests())
            && !self.left_to_rules.contains(name)
    }

    fn is_precaution(&self, rule: &Rule) -> bool {
        rule.resource() == Some(&self.names)
    }

    fn holds_secret(&self, file: &Path, content: &[u8]) -> bool {
        holds_secret(file, content)
    }

    fn is_secret_file(&self, content: &[u8]) -> bool {
        is_secret_file(content)
    }
}
