//! The paths that a command is granted, those that are withheld from it, and why.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use tenure_kernel::Resource;
use tenure_process::{Access, Sandbox};

/// Why a path is withheld, where that is not for a deny or ask rule.
#[derive(Clone, Debug)]
pub(super) struct Reason {
    pub(super) why: String,
    /// What a rule would have to allow.
    pub(super) needs: Option<Resource>,
    /// It is a withheld Git folder. Git finds that out without opening it, so no refusal is
    /// recorded.
    pub(super) is_history: bool,
}

impl Reason {
    pub(super) fn new(why: impl Into<String>, needs: Option<Resource>) -> Self {
        Self { why: why.into(), needs, is_history: false }
    }
}

/// Paths are absolute. As in a [`Sandbox`], the deepest one decides, and at one path withholding
/// does.
#[derive(Default)]
pub(super) struct Files {
    granted: BTreeSet<(PathBuf, Access)>,
    withheld: BTreeMap<PathBuf, (Access, Option<Reason>)>,
}

impl Files {
    pub(super) fn grant(&mut self, path: &Path, access: Access) {
        self.granted.insert((path.into(), access));
    }

    pub(super) fn withhold(
        &mut self,
        path: &Path,
        access: Access,
        reason: impl Into<Option<Reason>>,
    ) {
        // Withholding reads also withholds writes. For the same access the first reason is kept.
        if self.withheld.get(path).is_none_or(|(known, _)| access < *known) {
            self.withheld.insert(path.into(), (access, reason.into()));
        }
    }

    /// As [`withhold`](Self::withhold), but this reason replaces an earlier one.
    pub(super) fn withhold_for(&mut self, path: &Path, access: Access, reason: Reason) {
        let access = self.withheld.get(path).map_or(access, |(known, _)| access.min(*known));
        self.withheld.insert(path.into(), (access, Some(reason)));
    }

    /// Whatever has been said of `path` so far.
    pub(super) fn make_read_only(&mut self, path: &Path) {
        self.grant(path, Access::Read);
        self.withheld.insert(path.into(), (Access::Write, None));
    }

    /// Takes back the grants for which `is_taken` holds, and returns their paths.
    pub(super) fn take_grants(&mut self, is_taken: impl Fn(&Path, Access) -> bool) -> Vec<PathBuf> {
        let taken = self.granted.extract_if(.., |(path, access)| is_taken(path, *access));
        taken.map(|(path, _)| path).collect()
    }

    pub(super) fn allows(&self, path: &Path, access: Access) -> bool {
        let decide = |path: &Path| match self.withheld.get(path) {
            Some((withheld, _)) if *withheld <= access => Some(false),
            _ => self.granted.contains(&(path.into(), access)).then_some(true),
        };
        path.ancestors().find_map(decide).unwrap_or(false)
    }

    pub(super) fn writable(&self) -> impl Iterator<Item = &Path> {
        self.granted.iter().filter(|(_, it)| *it == Access::Write).map(|(path, _)| path.as_path())
    }

    pub(super) fn writes_anything(&self) -> bool {
        self.writable().next().is_some()
    }

    pub(super) fn withheld(&self) -> impl Iterator<Item = (&Path, Access, Option<&Reason>)> {
        self.withheld.iter().map(|(path, (access, why))| (path.as_path(), *access, why.as_ref()))
    }

    /// The withheld path that decides about `path`, if it has a reason of its own.
    pub(super) fn reason_for<'a>(
        &self,
        path: &'a Path,
        access: Access,
    ) -> Option<(&'a Path, Access, &Reason)> {
        let applies = |path: &'a Path| {
            let (withheld, reason) = self.withheld.get(path).filter(|(it, _)| *it <= access)?;
            Some((path, *withheld, reason.as_ref()))
        };
        let (path, access, reason) = path.ancestors().find_map(applies)?;
        Some((path, access, reason?))
    }

    pub(super) fn add_to(&self, sandbox: Sandbox) -> Sandbox {
        let grant =
            |it: Sandbox, (path, access): &(PathBuf, Access)| it.allow_unless_linked(path, *access);
        let sandbox = self.granted.iter().fold(sandbox, grant);
        self.withheld().fold(sandbox, |it, (path, access, _)| it.withhold(path, access))
    }
}
