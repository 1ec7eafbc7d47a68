//! Keeps the session's files and secrets from everything that runs beneath it.
//!
//! They become data of the session's scope, which handlers and guests read. A scope beneath may
//! bring a [`Root`] or [`Assets`] of its own, so the session's are added to each of those too.

use std::env;
use std::path::Path;

use tenure_fs::{HostFiles, Root};
use tenure_kernel::{Assets, ScopeSpec};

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
    for file in assets.files() {
        let added = files.add(&file.path, file.kind, root.as_ref().map(Root::path));
        added.map_err(BuildError::path(&file.path, &file.purpose))?;
    }
    if let Some(root) = root {
        scope = scope.data(root);
    }
    let assets = with_copies_of_secrets(assets);
    Ok(scope
        .data(SessionFiles(files.clone()))
        .data(Assets::new())
        .map_data(move |root: &Root| root.protect_all(&files))
        .map_data(move |own: &Assets| own.clone().merge(&assets)))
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
