//! The permissions, and the resources that paths become under them.

use std::path::PathBuf;
use std::sync::Arc;

use tenure_kernel::{Authority, Decision, Handler, Permission, Resource, Rule, Verdict};
use tenure_support::disk::fold;

use crate::Screen;
use crate::open::MAX_DEPTH;
use crate::pattern::PathGlobs;

/// `fs.read`, whose rules also cover `fs.list`, `fs.stat`, `fs.glob` and `fs.grep`.
pub const READ: Permission = Permission::new("fs.read").matched_by(&PathGlobs);

/// `fs.write`, whose rules also cover `fs.edit` and `fs.remove`.
pub const WRITE: Permission = Permission::new("fs.write").matched_by(&PathGlobs);

/// The resource for a resolved `path`.
pub(crate) fn resource(permission: Permission, path: &str) -> Resource {
    let resource = permission.on(path);
    // Git runs what its hooks and config say, so a write there is as good as a command.
    if permission == WRITE && names_git(path) {
        return resource.only_by_rules_that(names_git);
    }
    resource
}

/// Whether `path` lies where Git keeps the contents of files.
fn is_in_history(path: &str) -> bool {
    let path = fold(path);
    let mut in_git = path.split('/').skip_while(|part| *part != ".git");
    in_git.any(|part| matches!(part, "objects" | "lfs" | "lost-found" | "rr-cache"))
}

pub(crate) fn names_git(path_or_glob: &str) -> bool {
    fold(path_or_glob).split('/').any(|part| part == ".git")
}

/// The grants, as they bear on one method.
#[derive(Clone)]
pub(crate) struct Rules {
    pub(crate) authority: Authority,
    pub(crate) handler: Handler,
    /// With the root that paths start at.
    pub(crate) screen: Option<(Arc<dyn Screen>, PathBuf)>,
}

/// What the grants say to a path.
#[derive(Clone)]
pub(crate) struct Judged {
    /// The path, or the folder above it that a deny rule matches.
    pub(crate) resource: Resource,
    pub(crate) decision: Decision,
}

impl Judged {
    /// Whether a deny rule matches, as opposed to no rule at all.
    pub(crate) fn is_forbidden(&self) -> bool {
        self.decision.verdict == Verdict::Deny && self.decision.rule.is_some()
    }
}

impl Rules {
    /// As [`resource`], and a history is sensitive if it may hold a file that a rule restricts. So
    /// is what the screen withholds.
    pub(crate) fn resource(&self, permission: Permission, path: &str) -> Resource {
        let restricts = |rule: &Rule| rule.verdict() != Verdict::Allow && rule.resource().is_some();
        let any_is_restricted = || self.authority.rules_for(READ).iter().flatten().any(restricts);
        match resource(permission, path) {
            it if permission == READ && is_in_history(path) && any_is_restricted() => {
                it.only_by_rules_that(names_git)
            }
            it if self.screened(path).is_some_and(|(by, file)| by.withholds(&file, permission)) => {
                it.only_by_rules_that(|glob| !glob.contains('*') && !glob.ends_with(".git"))
            }
            it => it,
        }
    }

    /// The screen and the absolute `path`, if it watches that.
    pub(crate) fn screened(&self, path: &str) -> Option<(&dyn Screen, PathBuf)> {
        let (screen, root) = self.screen.as_ref()?;
        Some((&**screen, root.join(path))).filter(|(_, file)| screen.watches(file))
    }

    /// How many folders down the method looks. Such a method may start above what is allowed.
    pub(crate) fn search_depth(&self) -> usize {
        match self.handler.name() {
            "fs.list" => 1,
            "fs.glob" | "fs.grep" => MAX_DEPTH,
            _ => 0,
        }
    }

    /// Judges the resolved `path` by itself, as a walk does that has judged the folders above.
    pub(crate) fn judge_alone(&self, permission: Permission, path: &str) -> Judged {
        let resource = self.resource(permission, path);
        Judged { decision: self.authority.check(&self.handler, Some(&resource)), resource }
    }

    /// Judges the resolved `path`. A deny that matches a folder holds for all beneath it, even if
    /// its glob ends in a wildcard, as `secrets/*` does.
    pub(crate) fn judge(&self, permission: Permission, path: &str) -> Judged {
        let own = self.judge_alone(permission, path);
        if own.is_forbidden() {
            return own;
        }
        let mut above = path.match_indices('/').map(|(end, _)| &path[..end]);
        above
            .find_map(|folder| {
                Some(self.judge_alone(permission, folder)).filter(Judged::is_forbidden)
            })
            .unwrap_or(own)
    }
}
