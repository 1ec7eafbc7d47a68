//! Judging the versions of files that commits bring.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tenure_kernel::Error;
use tenure_process::Access;

use super::cache::{History, names_in};
use super::query::{Git, next_object};
use crate::SecretFiles;
use crate::confine::file_rules::FileRules;

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Open,
    /// Its content decides.
    Suspect,
    Denied,
}

/// Files here go by their paths from the repository's top.
pub(super) struct Judge<'a> {
    rules: &'a FileRules,
    secret_files: Option<&'a dyn SecretFiles>,
    root: &'a Path,
    top: &'a Path,
    standings: HashMap<PathBuf, Standing>,
}

impl<'a> Judge<'a> {
    pub(super) fn new(
        rules: &'a FileRules,
        secret_files: Option<&'a dyn SecretFiles>,
        root: &'a Path,
        top: &'a Path,
    ) -> Self {
        Self { rules, secret_files, root, top, standings: HashMap::new() }
    }

    /// Two judges with the same criteria say the same of every commit.
    pub(super) fn criteria(&self) -> String {
        let place = (self.root.strip_prefix(self.top).ok(), self.top.strip_prefix(self.root).ok());
        let limits = Vec::from_iter(self.rules.read_limits());
        format!("{place:?} {limits:?} {:?}", self.secret_files)
    }

    pub(super) fn names_seen(&self) -> usize {
        self.standings.len()
    }

    pub(super) fn in_root(&self, file: &Path) -> Option<PathBuf> {
        Some(self.top.join(file).strip_prefix(self.root).ok()?.to_owned())
    }

    /// From a subfolder, `git show` reaches the files outside too. Rules such as `**/.env` bind those.
    fn name_of(&self, file: &Path) -> PathBuf {
        self.in_root(file).unwrap_or_else(|| Path::new("outside the root").join(file))
    }

    pub(super) fn is_denied(&self, file: &Path) -> bool {
        self.rules.limit_on(&self.name_of(file), Access::Read).is_some()
    }

    fn standing(&mut self, file: &Path) -> Standing {
        if let Some(known) = self.standings.get(file) {
            return *known;
        }
        let name = self.name_of(file);
        let suspicion = self.secret_files.filter(|it| it.is_suspect(&name));
        let mut limits = self.rules.limits_on(&name, Access::Read);
        let standing = match suspicion {
            Some(it) if limits.all(|rule| it.is_precaution(rule)) => Standing::Suspect,
            None if limits.next().is_none() => Standing::Open,
            _ => Standing::Denied,
        };
        self.standings.insert(file.into(), standing);
        standing
    }

    /// Judges what each of `commits` has and none of its parents has.
    pub(super) fn commits(
        &mut self,
        git: &Git,
        folder: &Path,
        commits: &[&str],
    ) -> Result<History, Error> {
        let command =
            ["diff-tree", "--stdin", "-r", "-c", "--root", "--no-renames", "--no-commit-id", "-z"];
        let asked = commits.join("\n") + "\n";
        let Some(changes) = git.output_in(folder, &command, asked.as_bytes())? else {
            return Ok(History::Unknown);
        };
        let mut suspects = Vec::new();
        for (object, file) in versions_in(&changes) {
            match self.standing(file) {
                Standing::Open => {}
                Standing::Suspect => suspects.push((object, file)),
                Standing::Denied => return Ok(History::Held(file.into())),
            }
        }
        self.contents(git, folder, &suspects)
    }

    fn contents(
        &self,
        git: &Git,
        folder: &Path,
        suspects: &[(&[u8], &Path)],
    ) -> Result<History, Error> {
        let Some(secret_files) = self.secret_files.filter(|_| !suspects.is_empty()) else {
            return Ok(History::Harmless);
        };
        let asked = Vec::from_iter(suspects.iter().flat_map(|(id, _)| [*id, b"\n"])).concat();
        let Some(output) = git.output_in(folder, &["cat-file", "--batch"], &asked)? else {
            return Ok(History::Unknown);
        };
        let mut rest = &output[..];
        let is_secret = |file: &&Path| match next_object(&mut rest) {
            Some(content) => secret_files.holds_secret(&self.name_of(file), content),
            // A partial clone may fetch it later.
            None => self.is_denied(file),
        };
        let secret = suspects.iter().map(|(_, file)| *file).find(is_secret);
        Ok(secret.map_or(History::Harmless, |file| History::Held(file.into())))
    }
}

/// The object and the path of each change in Git's raw format, `:MODE… ID… STATUS\0PATH\0`, where the
/// last id is the new one. That of a removal is all zeros.
fn versions_in(changes: &[u8]) -> impl Iterator<Item = (&[u8], &Path)> {
    let mut fields = names_in(changes);
    let change = move || {
        let object = fields.next()?.rsplit(|byte| *byte == b' ').nth(1)?;
        Some((object, Path::new(OsStr::from_bytes(fields.next()?))))
    };
    std::iter::from_fn(change).filter(|(object, _)| object.iter().any(|digit| *digit != b'0'))
}
