//! Which of the host's files a guest's sandbox lets it use, and which it hides.

use std::env;
use std::ffi::OsString;
use std::fmt::Display;
use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tenure_fs::{HostFiles, READ, Root};
use tenure_kernel::{Decision, Scope, Verdict};
use tenure_process::{Access, NameRules, Sandbox, SpawnError, Watch};
use tenure_support::disk::{Step, follow_links};

use crate::assets::SessionFiles;

/// A sandbox with the guest's script and the paths that it was given, less the host's own files.
pub(super) fn sandbox(
    scope: &Scope,
    args: &[OsString],
    exposed: &[PathBuf],
    writable: &[PathBuf],
) -> Result<Sandbox, SpawnError> {
    let (root, own) = (scope.data::<Root>(), host_files(scope));
    let script = script(args, own.private());
    let script = script.filter(|path| !root.is_some_and(|root| is_denied(root, scope, path)));
    let mut named = exposed.iter().chain(writable).map(PathBuf::as_path).chain(script);
    named.try_for_each(|path| root.map_or(Ok(()), |root| ensure_no_escape(root, path)))?;
    let sandbox =
        exposed.iter().map(PathBuf::as_path).chain(script).fold(Sandbox::new(), Sandbox::read);
    let mut sandbox = writable.iter().fold(sandbox, Sandbox::write);

    let is_granted = |path: &Path| lies_in(exposed, path) || lies_in(writable, path);
    own.create_directories(is_granted);
    for path in own.read_only(|path| lies_in(writable, path)) {
        sandbox = sandbox.withhold(path, Access::Write);
    }
    // Hidden too, or one that lies among the system's files, as in `/usr/local/etc`, would be
    // readable. The home folder is hidden already, except for the installations in it.
    let home = env::home_dir().and_then(|home| home.canonicalize().ok());
    for path in own.private() {
        sandbox = sandbox.withhold(path, Access::Read);
        if home.as_ref().is_none_or(|home| !path.starts_with(home)) {
            sandbox = sandbox.hide(path);
        }
    }
    // A sandbox covers a file, not its name, and a rotation makes a new audit log under that name.
    let files = own.private().iter().filter(|path| is_granted(path) && !path.is_dir());
    let files = OwnFiles(files.cloned().collect());
    if !files.0.is_empty() {
        sandbox = sandbox.watch(Watch::ReadsAndWrites).withhold_by_name(Arc::new(files));
    }
    Ok(root.map(Root::path).into_iter().fold(sandbox, Sandbox::hide))
}

/// The host's files in the folders that a guest was given.
struct OwnFiles(Vec<PathBuf>);

impl NameRules for OwnFiles {
    fn withholds(&self, path: &Path, _: Access) -> bool {
        self.0.iter().any(|own| own == path)
    }
}

/// Whoever could write the root in an earlier run could have pointed a link there at anything.
fn ensure_no_escape(root: &Root, path: &Path) -> Result<(), SpawnError> {
    let mut planted = None;
    let real = follow_links(path, |step, at| {
        if step == Step::Follow && at.starts_with(root.path()) {
            planted.get_or_insert_with(|| at.to_owned());
        }
    })?;
    match planted.filter(|_| !real.starts_with(root.path())) {
        Some(link) => Err(SpawnError::Invalid(format!(
            "the link {link:?} leads out of the root, and a guest could have made it; remove it, \
             or name {real:?} if you mean that"
        ))),
        None => Ok(()),
    }
}

fn host_files(scope: &Scope) -> HostFiles {
    let of_session = || scope.data().map(|it: &SessionFiles| &it.0);
    scope.data().map(Root::host_files).or_else(of_session).cloned().unwrap_or_default()
}

pub(super) fn without_the_hosts(scope: &Scope, mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    let own = host_files(scope);
    paths.retain(|path| path.canonicalize().is_ok_and(|real| !lies_in(own.private(), &real)));
    paths
}

/// Gives its real path. A home is opened whatever the rules say, so it must lie apart from the root.
pub(super) fn make_home(scope: &Scope, home: &Path) -> Result<PathBuf, SpawnError> {
    let unusable = |problem: &dyn Display| {
        SpawnError::Invalid(format!("{home:?} cannot be the home: {problem}"))
    };
    let real = follow_links(home, |_, _| ()).map_err(|error| unusable(&error))?;
    let root = scope.data::<Root>();
    let users = env::home_dir().and_then(|it| it.canonicalize().ok());
    let overlap = match root.map(Root::path) {
        Some(root) if root.starts_with(&real) => Some("holds the root"),
        Some(root) if real.starts_with(root) => Some("lies in the root"),
        _ => users.filter(|it| it.starts_with(&real)).map(|_| "holds your own home"),
    };
    if let Some(overlap) = overlap {
        return Err(unusable(&format!("it {overlap}; give the guest a folder of its own")));
    }
    root.map_or(Ok(()), |root| ensure_no_escape(root, home))?;
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&real);
    made.map(|()| real).map_err(|error| unusable(&error))
}

/// An earlier guest may have left links in `home`, so only a new file right in it is written.
pub(super) fn seed(home: &Path, files: &[(String, String)]) -> Result<(), SpawnError> {
    for (name, text) in files {
        if name.contains('/') {
            return Err(SpawnError::Invalid(format!("{name:?} is not a file right in the home")));
        }
        match File::create_new(home.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            file => file?.write_all(text.as_bytes())?,
        }
    }
    Ok(())
}

fn lies_in(granted: &[PathBuf], path: &Path) -> bool {
    granted.iter().any(|folder| folder.canonicalize().is_ok_and(|folder| path.starts_with(folder)))
}

/// The file that a guest may read because its arguments name it, unless it is the host's `own`.
fn script<'a>(args: &'a [OsString], own: &[PathBuf]) -> Option<&'a Path> {
    // Options are skipped: an earlier guest could have left a link called `-u` for `python3 -u`.
    let operands = args.iter().filter(|arg| !arg.as_encoded_bytes().starts_with(b"-"));
    let script = operands.map(Path::new).find(|path| path.is_file())?;
    let identity = |path: &Path| path.metadata().ok().map(|meta| (meta.dev(), meta.ino()));
    let real = script.canonicalize().ok()?;
    let is_own = own.iter().any(|own| real.starts_with(own) || identity(own) == identity(&real));
    (!is_own).then_some(script)
}

/// Whether a deny rule for reading matches `path`, by its own name or where its link leads.
fn is_denied(root: &Root, scope: &Scope, path: &Path) -> bool {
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
