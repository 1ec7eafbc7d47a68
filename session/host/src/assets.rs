//! Keeps the session's files and secrets from everything that runs beneath it.
//!
//! They become data of the session's scope, which handlers and guests read. A scope beneath may
//! bring a [`Root`] or [`Assets`] of its own, so the session's are added to each of those too.

use std::path::Path;
use std::{env, io};

use tenure_fs::{HostFiles, Root};
use tenure_kernel::{Assets, FileKind, HostFile, Scope, ScopeSpec};
use tenure_process::TempDir;

use crate::BuildError;

/// A shorter value is a placeholder for a server that wants no key, and may be part of anything.
const MIN_KEY_BYTES: usize = 16;

/// The session's files, for the guests of a scope that has no [`Root`].
pub(crate) struct SessionFiles(pub(crate) HostFiles);

pub(crate) fn protect(
    mut scope: ScopeSpec,
    root: Option<&Path>,
    assets: Assets,
) -> Result<ScopeSpec, BuildError> {
    let open = |folder| Root::open(folder).map_err(BuildError::path(folder, "the root folder"));
    let root = root.map(open).transpose()?;
    let mut files = HostFiles::default();
    let top = root.as_ref().map(Root::path);
    for HostFile { path, kind, purpose, .. } in assets.files() {
        if *kind != FileKind::SearchPath {
            files.add(path, *kind, top).map_err(BuildError::path(path, purpose))?;
        } else if !top.is_some_and(|top| leads_into(path, top)) {
            // No program is found in a folder that cannot be followed.
            drop(files.add(path, FileKind::Program, None));
        }
    }
    if let Some(root) = root {
        scope = scope.data(root);
    }
    let assets = with_copies_of_secrets(assets);
    Ok(scope
        .data(SessionFiles(files.clone()))
        .data(assets.clone())
        .map_data(move |root: &Root| root.protect_all(&files))
        .map_data(move |own: &Assets| own.clone().merge(&assets)))
}

fn leads_into(path: &Path, root: &Path) -> bool {
    path.ancestors().any(|step| step.canonicalize().is_ok_and(|step| step.starts_with(root)))
}

/// Refuses files that lie where the session's commands may write. A sandbox covers a file, not its
/// name, so an editor that saves by renaming would uncover it to a command that is running.
pub(crate) fn ensure_out_of_reach(session: &Scope, assets: &Assets) -> Result<(), BuildError> {
    let is_settled_by_its_folder = |path: &Path| {
        !path.is_symlink() && assets.files().iter().any(|it| path.parent() == Some(&it.path))
    };
    for HostFile { path, kind, purpose, .. } in assets.files() {
        if *kind == FileKind::SearchPath || is_settled_by_its_folder(path) {
            continue;
        }
        let problem = "it lies where commands may write; move it, deny fs.write on it, or narrow \
                       the fs.write rules and the [exec] write paths";
        let cause = match commands_may_write(session, assets, path) {
            Ok(false) => continue,
            Ok(true) => io::Error::new(io::ErrorKind::PermissionDenied, problem),
            Err(cause) => cause,
        };
        return Err(BuildError::path(path, purpose)(cause));
    }
    Ok(())
}

fn commands_may_write(session: &Scope, assets: &Assets, path: &Path) -> io::Result<bool> {
    let ask = |scope: &Scope| assets.commands_may_write(scope, path).map_err(io::Error::other);
    if session.data::<Root>().is_some() || session.handler("exec.run").is_none() {
        return ask(session);
    }
    // The write paths hold under whichever root a tenant brings, so an empty one stands in.
    let empty = TempDir::new()?;
    let tenant = session.open(ScopeSpec::new().data(Root::open(empty.path())?));
    ask(&tenant.map_err(io::Error::other)?.close_on_drop())
}

/// Adds the variables whose values contain that of a secret one, such as a URL with a key in it.
fn with_copies_of_secrets(assets: Assets) -> Assets {
    let values = assets.secret_variables().iter().filter_map(|name| env::var(name).ok());
    let keys: Vec<_> = values.filter(|key| key.trim().len() >= MIN_KEY_BYTES).collect();
    env::vars_os()
        .filter(|(_, value)| keys.iter().any(|key| value.to_string_lossy().contains(key.trim())))
        .filter_map(|(name, _)| name.into_string().ok())
        .fold(assets, Assets::secret_variable)
}
