//! Judging the versions of files that an index or a commit holds.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tenure_kernel::Error;
use tenure_process::Access;

use super::cache::{History, names_in};
use super::exemptions::Exemptions;
use super::query::{Git, next_object};
use super::search::Search;
use crate::SecretFiles;
use crate::confine::file_rules::FileRules;

/// Lists those of the objects on its input that are there, and what each commit among them holds.
pub(super) const LIST_OBJECTS: [&str; 7] = [
    "rev-list",
    "--objects",
    "--no-object-names",
    "--no-walk",
    "--ignore-missing",
    "--missing=allow-any",
    "--stdin",
];

/// An object's id, and the file's path from the repository's top.
pub(super) type Version<'a> = (&'a [u8], &'a Path);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Open,
    /// Its content decides.
    Suspect,
    Denied,
}

#[derive(Clone, Copy)]
pub(super) struct Judge<'a> {
    pub(super) rules: &'a FileRules,
    pub(super) secret_files: Option<&'a dyn SecretFiles>,
    pub(super) root: &'a Path,
    pub(super) top: &'a Path,
    /// Whether the files were given to Git to track, unlike those that a stash has swept up.
    pub(super) are_tracked: bool,
    pub(super) exemptions: Option<&'a Exemptions<'a>>,
}

impl Judge<'_> {
    /// Two judges with the same criteria say the same of every commit.
    pub(super) fn criteria(&self) -> String {
        let place = (self.root.strip_prefix(self.top).ok(), self.top.strip_prefix(self.root).ok());
        let limits = Vec::from_iter(self.rules.read_limits());
        format!("{place:?} {limits:?} {:?}", self.secret_files)
    }

    pub(super) fn in_root(&self, file: &Path) -> Option<PathBuf> {
        Some(self.top.join(file).strip_prefix(self.root).ok()?.to_owned())
    }

    pub(super) fn is_denied(&self, file: &Path) -> bool {
        self.rules.limit_on(&self.name_for_rules(file), Access::Read).is_some()
    }

    /// From a subfolder, `git show` reaches the files outside too. Rules such as `**/.env` bind those.
    fn name_for_rules(&self, file: &Path) -> PathBuf {
        self.in_root(file).unwrap_or_else(|| Path::new("outside the root").join(file))
    }

    pub(super) fn standing(&self, file: &Path) -> Standing {
        let is_suspect = |secret_files: &&dyn SecretFiles| {
            let name = self.in_root(file).unwrap_or_else(|| Path::new("..").join(file));
            secret_files.is_suspect(&name, self.are_tracked)
        };
        let name = self.name_for_rules(file);
        let mut limits = self.rules.limits_on(&name, Access::Read);
        let standing = match self.secret_files.filter(is_suspect) {
            Some(it) if limits.all(|rule| it.is_precaution(rule)) => Standing::Suspect,
            None if limits.next().is_none() => return Standing::Open,
            _ => Standing::Denied,
        };
        let is_exempt = self.exemptions.is_some_and(|it| it.cover_all_of(file));
        if is_exempt { Standing::Open } else { standing }
    }

    /// Judges entries of an index.
    pub(super) fn entries(
        &self,
        git: &Git,
        folder: &Path,
        entries: &[&[u8]],
    ) -> Result<History, Error> {
        self.versions(git, folder, entries.iter().copied().filter_map(version_in), History::Tracked)
    }

    /// Judges what each of `commits` has and none of its parents has.
    pub(super) fn commits(&self, search: &Search<'_>, commits: &[&str]) -> Result<History, Error> {
        let Some(changes) = changes_in(search, commits)? else { return Ok(History::Unknown) };
        let own = &search.repository.own;
        self.versions(search.git, own, new_versions(&changes), History::Committed)
    }

    pub(super) fn versions<'a>(
        &self,
        git: &Git,
        folder: &Path,
        versions: impl Iterator<Item = Version<'a>>,
        found: fn(PathBuf) -> History,
    ) -> Result<History, Error> {
        let (mut standings, mut suspects) = (HashMap::new(), Vec::new());
        for (id, file) in versions {
            match standings.entry(file.as_os_str()).or_insert_with(|| self.standing(file)) {
                Standing::Open => {}
                Standing::Suspect => suspects.push((id, file)),
                Standing::Denied => return Ok(found(file.into())),
            }
        }
        let Some(secret_files) = self.secret_files.filter(|_| !suspects.is_empty()) else {
            return Ok(History::Harmless);
        };

        // `cat-file` would fail on those that are missing.
        let Some([present, missing]) = by_presence(git, folder, suspects)? else {
            return Ok(History::Unknown);
        };
        let Some(output) = git.output_in(folder, &["cat-file", "--batch"], &ids_of(&present))?
        else {
            return Ok(History::Unknown);
        };
        let mut rest = &output[..];
        let secret = present.into_iter().find(|(id, file)| {
            next_object(&mut rest).is_none_or(|content| {
                secret_files.holds_secret(file, content)
                    && !self.exemptions.is_some_and(|it| it.cover_version(file, id, content))
            })
        });
        // What is missing may be fetched later, so the rules decide.
        let closing = secret.or_else(|| missing.into_iter().find(|(_, file)| self.is_denied(file)));
        Ok(closing.map_or(History::Harmless, |(_, file)| found(file.into())))
    }
}

/// What each of `commits` changes against all its parents. Unlike `git log`, this obeys no setting
/// that runs a program.
pub(super) fn changes_in(
    search: &Search<'_>,
    commits: &[impl AsRef<str>],
) -> Result<Option<Vec<u8>>, Error> {
    let command =
        ["diff-tree", "--stdin", "-r", "-c", "--root", "--no-renames", "--no-commit-id", "-z"];
    search.ask(&command, commits)
}

/// Parts `versions` into those that Git has and those that it lacks, as a partial clone may.
pub(super) fn by_presence<'a>(
    git: &Git,
    folder: &Path,
    versions: Vec<Version<'a>>,
) -> Result<Option<[Vec<Version<'a>>; 2]>, Error> {
    let listed = git.output_in(folder, &LIST_OBJECTS, &ids_of(&versions))?;
    Ok(listed.map(|listed| {
        let listed: HashSet<_> = listed.split(|byte| *byte == b'\n').collect();
        let (present, missing) = versions.into_iter().partition(|(id, _)| listed.contains(id));
        [present, missing]
    }))
}

/// An index's entry is `MODE ID STAGE\tPATH`.
pub(super) fn version_in(entry: &[u8]) -> Option<Version<'_>> {
    let (fields, file) = entry.split_at(entry.iter().position(|byte| *byte == b'\t')?);
    Some((last_id(fields)?, as_path(&file[1..])))
}

/// The versions that the [`changes_in`] some commits bring.
pub(super) fn new_versions(changes: &[u8]) -> impl Iterator<Item = Version<'_>> {
    // Each is `:MODE… ID… STATUS` and a path. The last id is the new one, or zeros for a removal.
    let mut fields = names_in(changes);
    let change = move || Some((last_id(fields.next()?)?, as_path(fields.next()?)));
    std::iter::from_fn(change).filter(|(id, _)| id.iter().any(|it| *it != b'0'))
}

/// The last but one of `fields`.
fn last_id(fields: &[u8]) -> Option<&[u8]> {
    fields.rsplit(|byte| *byte == b' ').nth(1)
}

pub(super) fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// One in each line.
fn ids_of(versions: &[Version<'_>]) -> Vec<u8> {
    Vec::from_iter(versions.iter().flat_map(|(id, _)| [*id, b"\n"])).concat()
}
