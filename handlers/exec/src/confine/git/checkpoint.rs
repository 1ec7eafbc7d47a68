//! How far a history has been searched, kept from one host to the next.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

/// A file of commit ids, one in each line, which are harmless with all their ancestors.
pub(super) struct Checkpoint<'a> {
    folder: &'a Path,
    name: String,
}

impl<'a> Checkpoint<'a> {
    /// `search` is all that the outcome depends on, besides the commits.
    pub(super) fn new(folder: &'a Path, search: &str) -> Self {
        let digest = Sha256::new_with_prefix(env!("CARGO_PKG_VERSION")).chain_update(search);
        Self { folder, name: digest.finalize().iter().map(|byte| format!("{byte:02x}")).collect() }
    }

    pub(super) fn load(&self) -> BTreeSet<String> {
        let text = fs::read_to_string(self.folder.join(&self.name)).unwrap_or_default();
        // Git would take a shorter id for a branch's name.
        let is_id = |line: &&str| {
            matches!(line.len(), 40 | 64) && line.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        text.lines().filter(is_id).map(Into::into).collect()
    }

    pub(super) fn save(&self, tips: &BTreeSet<String>) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.folder)?;
        let mut draft = NamedTempFile::new_in(self.folder)?;
        draft.write_all(String::from_iter(tips.iter().map(|tip| format!("{tip}\n"))).as_bytes())?;
        draft.persist(self.folder.join(&self.name))?;
        Ok(())
    }
}
