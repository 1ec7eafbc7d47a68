//! A scope's `fs` rules, as they bear on the files and folders of a root.
//!
//! Paths here are relative to the root, which is the empty path. Nobody can be asked about a
//! command's every `open`, so an ask rule counts as a deny.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use tenure_fs::{READ, Root, WRITE};
use tenure_kernel::{Authority, Permission, Resource, Rule, Verdict};
use tenure_process::{Access, Rights};

use super::git::is_in_git;
use super::glob::{Shape, folded};
use super::paths::ConfiguredPaths;

const BOTH: [Access; 2] = [Access::Read, Access::Write];

/// What the rules say to a file, or to a folder and whatever is made in it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PathRights {
    pub(super) rights: Rights,
    /// What nothing beneath it can have either.
    pub(super) closed: Rights,
}

/// A file or folder whose rights are not those of the folder that it lies in, or that is a `.git`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Finding {
    pub(super) rights: Rights,
    pub(super) above: Rights,
    pub(super) is_folder: bool,
    /// It is a folder that could not be looked into, which may have cost it rights.
    pub(super) is_unsearched: bool,
}

/// By paths relative to the root. Each folder comes before what is in it.
pub(super) type Findings = BTreeMap<PathBuf, Finding>;

/// The inputs of [`FileRules`], by which scans are cached.
#[derive(Clone, PartialEq)]
pub(super) struct RuleSource {
    /// For reading and for writing, each grant's rules.
    rules: [Vec<Vec<Rule>>; 2],
    /// As they are [folded].
    own_files: Vec<PathBuf>,
    /// What the settings let commands write, whatever the rules say.
    written: Vec<PathBuf>,
}

impl RuleSource {
    pub(super) fn new(root: &Root, authority: &Authority, configured: &ConfiguredPaths) -> Self {
        let in_root = |path: &Path| Some(path.strip_prefix(root.path()).ok()?.into());
        let top = folded(root.path());
        let own_file = |path: &PathBuf| Some(folded(path).strip_prefix(&top).ok()?.into());
        Self {
            rules: [READ, WRITE].map(|it| authority.rules_for(it)),
            own_files: root.protected_paths().iter().filter_map(own_file).collect(),
            written: configured.written().filter_map(in_root).collect(),
        }
    }
}

struct CompiledRule {
    rule: Rule,
    shape: Shape,
    permission: Permission,
}

impl CompiledRule {
    fn matches(&self, path: &Path) -> bool {
        self.shape.may_match(path) && self.rule.covers(&resource(self.permission, path))
    }

    fn spells(&self, name: &OsStr) -> bool {
        let mut parts = self.rule.resource().unwrap_or_default().split('/');
        parts.any(|part| name.eq_ignore_ascii_case(part))
    }
}

/// The rules for one kind of access.
struct AccessRules {
    /// For each grant, its allow rules.
    allows: Vec<Vec<CompiledRule>>,
    /// The deny and ask rules of all grants.
    limits: Vec<CompiledRule>,
}

pub(super) struct FileRules {
    pub(super) source: RuleSource,
    read: AccessRules,
    write: AccessRules,
}

impl FileRules {
    pub(super) fn new(source: RuleSource) -> Self {
        let compile = |rules: &[Rule], permission, is_allow: bool| -> Vec<_> {
            let rules = rules.iter().filter(|rule| (rule.verdict() == Verdict::Allow) == is_allow);
            rules
                .map(|rule| CompiledRule { rule: rule.clone(), shape: Shape::of(rule), permission })
                .collect()
        };
        let rules_for = |grants: &[Vec<Rule>], permission| AccessRules {
            allows: grants.iter().map(|rules| compile(rules, permission, true)).collect(),
            limits: compile(&grants.concat(), permission, false),
        };
        let [reading, writing] = &source.rules;
        let (read, mut write) = (rules_for(reading, READ), rules_for(writing, WRITE));
        // A file that may not be read could be freed by renaming it.
        let by_name = compile(&reading.concat(), READ, false).into_iter();
        let is_new = |limit: &CompiledRule| !write.limits.iter().any(|it| it.rule == limit.rule);
        let by_name: Vec<_> =
            by_name.filter(|it| it.rule.resource().is_some() && is_new(it)).collect();
        write.limits.extend(by_name);
        Self { source, read, write }
    }

    fn rules_for(&self, access: Access) -> &AccessRules {
        if access == Access::Read { &self.read } else { &self.write }
    }

    /// Judges `path`, given what was said to the folder that it lies in.
    pub(super) fn judge(&self, path: &Path, is_folder: bool, above: PathRights) -> PathRights {
        let is_own = self.source.own_files.iter().any(|own| *own == folded(path));
        let closed = Rights::from_fn(|access| {
            let closes = |limit: &CompiledRule| {
                is_folder && limit.shape.covers(path)
                    || limit.rule.verdict() == Verdict::Deny && limit.matches(path)
            };
            is_own || above.closed.allow(access) || self.rules_for(access).limits.iter().any(closes)
        });
        let rights = Rights::from_fn(|access| {
            let AccessRules { allows, limits } = self.rules_for(access);
            let takes = |it: &CompiledRule| {
                if is_folder { it.shape.covers(path) } else { it.matches(path) }
            };
            let asks = |it: &CompiledRule| it.rule.verdict() == Verdict::Ask && it.matches(path);
            !closed.allow(access)
                && (above.rights.allow(access) || allows.iter().all(|it| it.iter().any(takes)))
                && !limits.iter().any(asks)
        });
        PathRights { rights, closed }
    }

    /// As [`judge`](Self::judge), from the root down.
    pub(super) fn judge_from_root(&self, path: &Path, is_folder: bool) -> PathRights {
        let above = path.parent().map(|folder| self.judge_from_root(folder, true));
        self.judge(path, is_folder, above.unwrap_or_default())
    }

    /// Whether something in `folder` could have other rights than the folder.
    pub(super) fn may_differ_in(&self, folder: &Path, judged: PathRights) -> bool {
        let reaches = |rules: &Vec<CompiledRule>| rules.iter().any(|it| it.shape.may_reach(folder));
        let holds_own_files =
            self.source.own_files.iter().any(|own| own.starts_with(folded(folder)));
        BOTH.into_iter().filter(|access| !judged.closed.allow(*access)).any(|access| {
            let AccessRules { allows, limits } = self.rules_for(access);
            match judged.rights.allow(access) {
                true => holds_own_files || reaches(limits),
                false => allows.iter().all(reaches),
            }
        })
    }

    /// Whether the rules might let something be written in `folder`, at any depth.
    pub(super) fn may_write_in(&self, folder: &Path) -> bool {
        let reaches = |rules: &Vec<CompiledRule>| rules.iter().any(|it| it.shape.may_reach(folder));
        self.write.allows.iter().all(reaches)
            && !is_in_git(folder)
            && !self.judge_from_root(folder, true).closed.write
    }

    /// The first of the [limits on](Self::limits_on) `path`.
    pub(super) fn limit_on(&self, path: &Path, access: Access) -> Option<&Rule> {
        self.limits_on(path, access).next()
    }

    /// The deny and ask rules that match `path`, and the deny rules that match a folder above it.
    pub(super) fn limits_on(&self, path: &Path, access: Access) -> impl Iterator<Item = &Rule> {
        let holds = |limit: &&CompiledRule| {
            let is_deny = limit.rule.verdict() == Verdict::Deny;
            path.ancestors().take(if is_deny { usize::MAX } else { 1 }).any(|it| limit.matches(it))
        };
        self.rules_for(access).limits.iter().filter(holds).map(|limit| &limit.rule)
    }

    /// The deny and ask rules for reading.
    pub(super) fn read_limits(&self) -> impl Iterator<Item = &Rule> {
        self.read.limits.iter().map(|limit| &limit.rule)
    }

    /// Whether a file could come under a deny or ask rule by being moved to `folder`. With
    /// `is_name_allowed`, no rule matches its name alone.
    pub(super) fn may_limit_in(&self, folder: &Path, is_name_allowed: bool) -> bool {
        let mut shapes = self.write.limits.iter().map(|limit| &limit.shape);
        shapes.any(|it| it.may_reach(folder) && !(is_name_allowed && it.is_one_name))
    }

    /// Whether the settings let commands write anything in `folder`.
    pub(super) fn is_written_in(&self, folder: &Path) -> bool {
        self.source.written.iter().any(|it| it.starts_with(folder) || folder.starts_with(it))
    }

    pub(super) fn is_own_file(&self, path: &Path) -> bool {
        self.source.own_files.iter().any(|own| folded(path).starts_with(own))
    }

    /// Whether there is any deny or ask rule for reading.
    pub(super) fn limits_reading(&self) -> bool {
        !self.read.limits.is_empty()
    }

    /// The paths that deny and ask rules name without a wildcard, which may not exist yet.
    pub(super) fn literal_limits(&self) -> impl Iterator<Item = &Path> {
        let limits = self.read.limits.iter().chain(&self.write.limits);
        limits.filter_map(|limit| limit.shape.literal())
    }

    /// The paths that allow rules for writing name without a wildcard.
    pub(super) fn literal_writes(&self) -> impl Iterator<Item = &Path> {
        self.write.allows.iter().flatten().filter_map(|allow| allow.shape.literal())
    }

    /// Whether every grant allows `path` by a rule that has `name` in its glob, and none limits it.
    pub(super) fn allows_by_name(&self, path: &Path, access: Access, name: &OsStr) -> bool {
        let names_it = |allow: &CompiledRule| allow.spells(name) && allow.matches(path);
        self.rules_for(access).allows.iter().all(|allows| allows.iter().any(names_it))
            && self.limit_on(path, access).is_none()
    }

    /// Whether each of the `earlier` rules for writing that has `name` in its glob is still there.
    pub(super) fn still_name(&self, earlier: &Self, name: &OsStr) -> bool {
        let is_kept = |then: &CompiledRule, now: &[CompiledRule]| {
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
        let is_new = |limit: &&CompiledRule| {
            let is_as_strict = |it: &CompiledRule| {
                it.rule.resource() == limit.rule.resource()
                    && [Verdict::Deny, limit.rule.verdict()].contains(&it.rule.verdict())
            };
            !earlier.rules_for(access).limits.iter().any(is_as_strict)
        };
        let mut new_limits = self.rules_for(access).limits.iter().filter(is_new);
        self.judge_from_root(path, is_folder).rights.allow(access)
            && !(is_folder && new_limits.any(|limit| limit.shape.may_reach(path)))
    }

    /// The rules of `authority`, if they differ from these.
    pub(super) fn changed_to(&self, authority: &Authority) -> Option<Self> {
        let rules = [READ, WRITE].map(|it| authority.rules_for(it));
        (rules != self.source.rules).then(|| Self::new(RuleSource { rules, ..self.source.clone() }))
    }
}

pub(super) fn resource(permission: Permission, path: &Path) -> Resource {
    permission.on(if path.as_os_str().is_empty() { ".".into() } else { path.to_string_lossy() })
}
