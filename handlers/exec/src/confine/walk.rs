//! From glob rules to Landlock's whole files and folders.
//!
//! A folder is granted whole if the allow rules cover it and nothing in it is held back. Otherwise
//! it is *split*: its present entries are looked at one by one, and nothing can be added to it.

use std::fs;
use std::path::{Path, PathBuf};

use tenure_fs::{READ, WRITE};
use tenure_kernel::{Error, Permission, Rule, Verdict};
use tenure_process::Access;

use super::Confiner;
use super::glob::Shape;

const MAX_ENTRIES: usize = 1_000_000;
/// A deeper folder that needs a look is left out.
const MAX_DEPTH: usize = 128;

pub(super) struct Granted {
    pub(super) paths: Vec<(PathBuf, Access)>,
    /// Nothing in the root is held back, unless it is one of the host's own files.
    pub(super) rules_allow_everything: bool,
}

/// How much of a file or folder is granted, from most to least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Extent {
    Whole,
    AllButOwnFiles,
    /// Some files are held back, but every folder in it may be listed.
    AllFolders,
    Less,
}

pub(super) struct Walk<'a> {
    confiner: &'a Confiner<'a>,
    permission: Permission,
    /// For each grant, its allow rules.
    allows: Vec<Vec<Shape>>,
    /// The deny and ask rules of all grants. Nobody can be asked about a command's every `open`.
    limits: Vec<Shape>,
    /// Deny and ask rules for reading, which a command could get around by renaming a file.
    read_limits: Vec<Shape>,
    own_files: Vec<&'a Path>,
    granted: Vec<(PathBuf, Access)>,
    entries_seen: usize,
}

impl<'a> Walk<'a> {
    pub(super) fn reading(confiner: &'a Confiner<'a>, own_files: &'a [PathBuf]) -> Self {
        Self::new(confiner, READ, own_files)
    }

    pub(super) fn writing(confiner: &'a Confiner<'a>, own_files: &'a [PathBuf]) -> Self {
        let rules = confiner.authority.rules_for(READ).concat();
        let by_name = rules.iter().filter(|rule| !allows(rule) && rule.resource().is_some());
        Self {
            read_limits: by_name.map(Shape::of).collect(),
            ..Self::new(confiner, WRITE, own_files)
        }
    }

    fn new(confiner: &'a Confiner<'a>, permission: Permission, own_files: &'a [PathBuf]) -> Self {
        let grants = confiner.authority.rules_for(permission);
        let allowed =
            |rules: &Vec<Rule>| rules.iter().filter(|r| allows(r)).map(Shape::of).collect();
        let in_root = |path: &'a PathBuf| path.strip_prefix(confiner.root.path()).ok();
        Self {
            confiner,
            permission,
            allows: grants.iter().map(allowed).collect(),
            limits: grants.iter().flatten().filter(|r| !allows(r)).map(Shape::of).collect(),
            read_limits: Vec::new(),
            own_files: own_files.iter().filter_map(in_root).collect(),
            granted: Vec::new(),
            entries_seen: 0,
        }
    }

    pub(super) fn run(mut self) -> Result<Granted, Error> {
        let extent = self.folder(Path::new(""))?;
        if extent == Extent::Whole {
            self.grant(PathBuf::new());
        }
        let root = self.confiner.root.path();
        let absolute = |path: &Path| root.iter().chain(path).collect();
        let paths = self.granted.iter().map(|(path, access)| (absolute(path), *access)).collect();
        Ok(Granted { paths, rules_allow_everything: extent <= Extent::AllButOwnFiles })
    }

    /// Grants the allowed parts of `folder`, unless all of it is: that is left to the caller.
    fn folder(&mut self, folder: &Path) -> Result<Extent, Error> {
        let in_every_grant = |holds: fn(&Shape, &Path) -> bool| {
            self.allows.iter().all(|shapes| shapes.iter().any(|shape| holds(shape, folder)))
        };
        let any_limit = |holds: fn(&Shape, &Path) -> bool| {
            self.limits.iter().chain(&self.read_limits).any(|shape| holds(shape, folder))
        };
        if !in_every_grant(Shape::may_reach) || any_limit(Shape::covers) {
            return Ok(Extent::Less);
        }
        let holds_own_files = self.own_files.iter().any(|file| file.starts_with(folder));
        let is_root = folder.as_os_str().is_empty();
        let mut extent = if !in_every_grant(Shape::covers) || !is_root && !self.is_allowed(folder) {
            Extent::Less
        } else if any_limit(Shape::points_into) {
            Extent::AllFolders
        } else if holds_own_files {
            Extent::AllButOwnFiles
        } else if any_limit(Shape::may_reach) {
            Extent::Whole
        } else {
            return Ok(Extent::Whole);
        };

        let Some(entries) = self.entries(folder)? else { return Ok(Extent::Less) };
        let mut whole_entries = Vec::new();
        for (path, is_folder) in entries {
            let of_entry = match is_folder {
                _ if self.own_files.contains(&path.as_path()) => Extent::AllButOwnFiles,
                true => self.folder(&path)?,
                false if self.is_allowed(&path) => Extent::Whole,
                false => Extent::AllFolders,
            };
            extent = extent.max(of_entry);
            whole_entries.extend((of_entry == Extent::Whole).then_some(path));
        }
        if extent != Extent::Whole {
            if extent != Extent::Less && self.permission == READ {
                self.granted.push((folder.into(), Access::List));
            }
            whole_entries.into_iter().for_each(|path| self.grant(path));
        }
        Ok(extent)
    }

    /// Links are left out: what they lead to is judged where it lies.
    fn entries(&mut self, folder: &Path) -> Result<Option<Vec<(PathBuf, bool)>>, Error> {
        (self.confiner.go_on)()?;
        let listing = fs::read_dir(self.confiner.root.path().join(folder));
        let Some(listing) = listing.ok().filter(|_| folder.iter().count() < MAX_DEPTH) else {
            return Ok(None);
        };
        let mut entries = Vec::new();
        for entry in listing {
            let Ok(entry) = entry else { return Ok(None) };
            if let Some(kind) = entry.file_type().ok().filter(|kind| !kind.is_symlink()) {
                entries.push((folder.join(entry.file_name()), kind.is_dir()));
            }
            self.entries_seen += 1;
            if self.entries_seen > MAX_ENTRIES {
                let message = "the `fs` rules would have to be tried on over a million files to \
                               confine this command; start their globs with a folder's name";
                return Err(Error::failed("too_many_files", message));
            }
        }
        entries.sort();
        Ok(Some(entries))
    }

    fn is_allowed(&self, path: &Path) -> bool {
        let (authority, path) = (self.confiner.authority, path.to_string_lossy());
        let is_kept_from_reading = || {
            let reading = authority.check_resource(&READ.on(&*path));
            reading.rule.is_some_and(|rule| !allows(&rule) && rule.resource().is_some())
        };
        authority.check_resource(&self.permission.on(&*path)).verdict == Verdict::Allow
            && (self.read_limits.is_empty() || !is_kept_from_reading())
    }

    fn grant(&mut self, path: PathBuf) {
        if self.permission == READ {
            return self.granted.push((path, Access::Read));
        }
        // Where `.git` can be left out, it needs a rule that names it, as it does for `fs.write`.
        let is_git = path.iter().any(|name| name.eq_ignore_ascii_case(".git"));
        let is_named = || {
            let resource = self.confiner.root.resource(WRITE, &path.to_string_lossy());
            let decision = resource.map(|git| self.confiner.authority.check_resource(&git));
            decision.is_ok_and(|decision| decision.verdict == Verdict::Allow)
        };
        if !is_git || is_named() {
            self.granted.push((path, Access::Write));
        }
    }
}

fn allows(rule: &Rule) -> bool {
    rule.verdict() == Verdict::Allow
}
