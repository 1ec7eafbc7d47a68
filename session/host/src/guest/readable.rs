//! Which of the host's files a guest's sandbox lets it read, and which it hides.

use std::env;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tenure_fs::{READ, Root};
use tenure_kernel::{Decision, Scope, Verdict};

/// The file that a guest may read because its arguments name it, unless it is the host's `own`.
pub(super) fn script<'a>(args: &'a [OsString], own: &[PathBuf]) -> Option<&'a Path> {
    // Or a link called `-u`, left by an earlier guest, would open its target to `python3 -u`.
    let operands = args.iter().filter(|arg| !arg.as_encoded_bytes().starts_with(b"-"));
    let script = operands.map(Path::new).find(|path| path.is_file())?;
    let identity = |path: &Path| path.metadata().ok().map(|meta| (meta.dev(), meta.ino()));
    let real = script.canonicalize().ok()?;
    let is_own = own.iter().any(|own| real.starts_with(own) || identity(own) == identity(&real));
    (!is_own).then_some(script)
}

/// Whether a deny rule for reading matches `path`, by its own name or where its link leads.
pub(super) fn is_denied(root: &Root, scope: &Scope, path: &Path) -> bool {
    let authority = scope.authority();
    let by_rule = |it: Decision| it.verdict == Verdict::Deny && it.rule.is_some();
    let by_name = || {
        let folder = Path::new(".").join(path).parent()?.canonicalize().ok()?;
        let name = folder.strip_prefix(root.path()).ok()?.join(path.file_name()?);
        Some(authority.check_resource(&READ.on(&*name.to_string_lossy())))
    };
    let by_target = || {
        let read = tenure_fs::handlers().into_iter().find(|it| it.name() == READ.name())?;
        let real = path.canonicalize().ok()?;
        Some(root.decide(&authority, &read, &real.to_string_lossy()).ok()?.1)
    };
    by_name().is_some_and(by_rule) || by_target().is_some_and(by_rule)
}

/// What must not be readable just because it lies among the system's files, as in `/usr/local/etc`.
pub(super) fn private_paths(root: &Root) -> impl Iterator<Item = &Path> {
    // The home folder is hidden as a whole, but for the installations in it.
    let home = env::home_dir().and_then(|home| home.canonicalize().ok());
    let own = root.protected_paths().iter().map(PathBuf::as_path);
    own.filter(move |own| home.as_ref().is_none_or(|home| !own.starts_with(home)))
        .chain([root.path()])
}
