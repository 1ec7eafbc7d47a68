//! A scope's `fs` rules, as they bear on the files and folders of a root.
//!
//! Paths here are relative to the root, which is the empty path. Nobody can be asked about a
//! command's every `open`, so an ask rule counts as a deny.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use tenure_fs::{READ, Root, WRITE};
use tenure_kernel::{Authority, Permission, Resource, Rule, Verdict};
use tenure_process::Access;

use super::glob::Shape;
use super::paths::SetPaths;

const BOTH: [Access; 2] = [Access::Read, Access::Write];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Rights {
    pub(super) read: bool,
    pub(super) write: bool,
}

impl Rights {
    pub(super) fn allow(self, access: Access) -> bool {
        if access == Access::Read { self.read } else { self.write }
    }

    fn from_fn(has: impl Fn(Access) -> bool) -> Self {
        Self { read: has(Access::Read), write: has(Access::Write) }
    }

    /// What must be granted to get from `above` to these.
    pub(super) fn gained(self, above: Self) -> impl Iterator<Item = Access> {
        BOTH.into_iter().filter(move |access| self.allow(*access) && !above.allow(*access))
    }

    /// What must be withheld to get from `above` to these. Reading takes writing with it.
    pub(super) fn lost(self, above: Self) -> Option<Access> {
        above.gained(self).next()
    }
}

/// What the rules say to a file, or to a folder and whatever is made in it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Standing {
    pub(super) rights: Rights,
    /// What nothing beneath it can have either.
    pub(super) closed: Rights,
}

/// All that tells one set of rules from another.
#[derive(Clone, PartialEq)]
pub(super) struct Source {
    /// For reading and for writing, each grant's rules.
    rules: [Vec<Vec<Rule>>; 2],
    own_files: Vec<PathBuf>,
    /// What the settings let commands write, whatever the rules say.
    written: Vec<PathBuf>,
}

impl Source {
    pub(super) fn new(root: &Root, authority: &Authority, set: &SetPaths) -> Self {
        let in_root = |path: &Path| Some(path.strip_prefix(root.path()).ok()?.into());
        Self {
            rules: [READ, WRITE].map(|it| authority.rules_for(it)),
            own_files: root.protected_paths().iter().filter_map(|it| in_root(it)).collect(),
            written: set.written().filter_map(in_root).collect(),
        }
    }
}

struct Shaped {
    rule: Rule,
    shape: Shape,
    permission: Permission,
}

impl Shaped {
    fn matches(&self, path: &Path) -> bool {
        self.shape.may_match(path) && self.rule.covers(&resource(self.permission, path))
    }

    fn spells(&self, name: &OsStr) -> bool {
        let mut parts = self.rule.resource().unwrap_or_default().split('/');
        parts.any(|part| name.eq_ignore_ascii_case(part))
    }
}

/// The rules for one kind of access.
struct Side {
    /// For each grant, its allow rules.
    allows: Vec<Vec<Shaped>>,
    /// The deny and ask rules of all grants.
    limits: Vec<Shaped>,
}

pub(super) struct FileRules {
    pub(super) source: Source,
    read: Side,
    write: Side,
}

impl FileRules {
    pub(super) fn new(source: Source) -> Self {
        let shaped = |rules: &[Rule], permission, is_allow: bool| -> Vec<_> {
            let rules = rules.iter().filter(|rule| (rule.verdict() == Verdict::Allow) == is_allow);
            rules
                .map(|rule| Shaped { rule: rule.clone(), shape: Shape::of(rule), permission })
                .collect()
        };
        let side = |grants: &[Vec<Rule>], permission| Side {
            allows: grants.iter().map(|rules| shaped(rules, permission, true)).collect(),
            limits: shaped(&grants.concat(), permission, false),
        };
        let [reading, writing] = &source.rules;
        let (read, mut write) = (side(reading, READ), side(writing, WRITE));
        // A file that may not be read could be freed by renaming it.
        let by_name = shaped(&reading.concat(), READ, false).into_iter();
        let is_new = |limit: &Shaped| !write.limits.iter().any(|it| it.rule == limit.rule);
        let by_name: Vec<_> =
            by_name.filter(|it| it.rule.resource().is_some() && is_new(it)).collect();
        write.limits.extend(by_name);
        Self { source, read, write }
    }

    fn side(&self, access: Access) -> &Side {
        if access == Access::Read { &self.read } else { &self.write }
    }

    /// Judges `path`, given what was said to the folder that it lies in.
    pub(super) fn judge(&self, path: &Path, is_folder: bool, above: Standing) -> Standing {
        let is_own = self.source.own_files.iter().any(|own| own == path);
        let closed = Rights::from_fn(|access| {
            let closes = |limit: &Shaped| {
                is_folder && limit.shape.covers(path)
                    || limit.rule.verdict() == Verdict::Deny && limit.matches(path)
            };
            is_own || above.closed.allow(access) || self.side(access).limits.iter().any(closes)
        });
        let rights = Rights::from_fn(|access| {
            let Side { allows, limits } = self.side(access);
            let takes =
                |it: &Shaped| if is_folder { it.shape.covers(path) } else { it.matches(path) };
            let asks = |it: &Shaped| it.rule.verdict() == Verdict::Ask && it.matches(path);
            !closed.allow(access)
                && (above.rights.allow(access) || allows.iter().all(|it| it.iter().any(takes)))
                && !limits.iter().any(asks)
        });
        Standing { rights, closed }
    }

    /// As [`judge`](Self::judge), from the root down.
    pub(super) fn standing(&self, path: &Path, is_folder: bool) -> Standing {
        let above = path.parent().map(|folder| self.standing(folder, true));
        self.judge(path, is_folder, above.unwrap_or_default())
    }

    /// Whether something in `folder` could have other rights than the folder.
    pub(super) fn may_differ_in(&self, folder: &Path, standing: Standing) -> bool {
        let reaches = |rules: &Vec<Shaped>| rules.iter().any(|it| it.shape.may_reach(folder));
        let holds_own_files = self.source.own_files.iter().any(|own| own.starts_with(folder));
        BOTH.into_iter().filter(|access| !standing.closed.allow(*access)).any(|access| {
            let Side { allows, limits } = self.side(access);
            match standing.rights.allow(access) {
                true => holds_own_files || reaches(limits),
                false => allows.iter().all(reaches),
            }
        })
    }

    /// The deny or ask rule that holds `path` back, by its own name or by a folder's above it.
    pub(super) fn limit_on(&self, path: &Path, access: Access) -> Option<&Rule> {
        let holds = |limit: &&Shaped| {
            let is_deny = limit.rule.verdict() == Verdict::Deny;
            path.ancestors().take(if is_deny { usize::MAX } else { 1 }).any(|it| limit.matches(it))
        };
        self.side(access).limits.iter().find(holds).map(|limit| &limit.rule)
    }

    /// Whether a file could come under a deny or ask rule by being moved to `folder`. With
    /// `is_name_allowed`, no rule holds back its name alone.
    pub(super) fn may_limit_in(&self, folder: &Path, is_name_allowed: bool) -> bool {
        let mut shapes = self.write.limits.iter().map(|limit| &limit.shape);
        shapes.any(|it| it.may_reach(folder) && !(is_name_allowed && it.is_one_name))
    }

    /// Whether the settings let commands write anything in `folder`.
    pub(super) fn is_written_in(&self, folder: &Path) -> bool {
        self.source.written.iter().any(|it| it.starts_with(folder) || folder.starts_with(it))
    }

    pub(super) fn is_own_file(&self, path: &Path) -> bool {
        self.source.own_files.iter().any(|own| path.starts_with(own))
    }

    /// Whether a deny or ask rule holds anything back from reading.
    pub(super) fn limits_reading(&self) -> bool {
        !self.read.limits.is_empty()
    }

    /// The paths that deny and ask rules spell out, which may not exist yet.
    pub(super) fn spelled_limits(&self) -> impl Iterator<Item = &Path> {
        let limits = self.read.limits.iter().chain(&self.write.limits);
        limits.filter_map(|limit| limit.shape.spelled())
    }

    /// The paths that allow rules for writing spell out.
    pub(super) fn spelled_for_writing(&self) -> impl Iterator<Item = &Path> {
        self.write.allows.iter().flatten().filter_map(|allow| allow.shape.spelled())
    }

    /// Whether every grant allows `path` by a rule that has `name` in its glob, and none limits it.
    pub(super) fn allows_by_name(&self, path: &Path, access: Access, name: &OsStr) -> bool {
        let names_it = |allow: &Shaped| allow.spells(name) && allow.matches(path);
        self.side(access).allows.iter().all(|allows| allows.iter().any(names_it))
            && self.limit_on(path, access).is_none()
    }

    /// Whether each of the `earlier` rules for writing that has `name` in its glob is still there.
    pub(super) fn still_name(&self, earlier: &Self, name: &OsStr) -> bool {
        let is_kept = |then: &Shaped, now: &[Shaped]| {
            now.iter().any(|it| it.rule.resource() == then.rule.resource())
        };
        let mut grants = earlier.write.allows.iter().zip(&self.write.allows);
        grants.all(|(then, now)| then.iter().all(|it| !it.spells(name) || is_kept(it, now)))
    }

    /// Whether these rules still give all that the `earlier` ones gave by granting `path`.
    pub(super) fn still_grant(
        &self,
        earlier: &Self,
        path: &Path,
        is_folder: bool,
        access: Access,
    ) -> bool {
        let is_new = |limit: &&Shaped| {
            let is_as_strict = |it: &Shaped| {
                it.rule.resource() == limit.rule.resource()
                    && [Verdict::Deny, limit.rule.verdict()].contains(&it.rule.verdict())
            };
            !earlier.side(access).limits.iter().any(is_as_strict)
        };
        let mut new_limits = self.side(access).limits.iter().filter(is_new);
        self.standing(path, is_folder).rights.allow(access)
            && !(is_folder && new_limits.any(|limit| limit.shape.may_reach(path)))
    }

    /// The rules of `authority`, if they differ from these.
    pub(super) fn changed_to(&self, authority: &Authority) -> Option<Self> {
        let rules = [READ, WRITE].map(|it| authority.rules_for(it));
        (rules != self.source.rules).then(|| Self::new(Source { rules, ..self.source.clone() }))
    }
}

pub(super) fn resource(permission: Permission, path: &Path) -> Resource {
    permission.on(if path.as_os_str().is_empty() { ".".into() } else { path.to_string_lossy() })
}
