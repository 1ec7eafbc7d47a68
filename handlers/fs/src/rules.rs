//! The permissions, and the resources that paths become under them.

use tenure_kernel::{Permission, Resource};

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

fn names_git(path_or_glob: &str) -> bool {
    path_or_glob.split('/').any(|part| part.eq_ignore_ascii_case(".git"))
}
