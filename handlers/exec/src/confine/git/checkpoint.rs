//! How far a history has been searched, kept from one host to the next.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::search::Search;

/// A file of JSON. Without it, the next host only searches again.
pub(super) struct Checkpoint<'a> {
    folder: &'a Path,
    name: String,
}

impl<'a> Checkpoint<'a> {
    /// `subject` is what is searched, with all else that the outcome depends on.
    pub(super) fn of(search: &Search<'a>, subject: &str) -> Option<Self> {
        let folder = search.checkpoints?;
        let key = format!("{:?} {subject} {}", search.repository.common, search.judge.criteria());
        let digest = Sha256::new_with_prefix(env!("CARGO_PKG_VERSION")).chain_update(key);
        let name = digest.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
        Some(Self { folder, name })
    }

    pub(super) fn load<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&fs::read(self.folder.join(&self.name)).ok()?).ok()
    }

    pub(super) fn save(&self, progress: &impl Serialize) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.folder)?;
        let mut draft = NamedTempFile::new_in(self.folder)?;
        draft.write_all(&serde_json::to_vec(progress)?)?;
        draft.persist(self.folder.join(&self.name))?;
        Ok(())
    }
}
