//! `[extensions]`.

use std::path::PathBuf;

use tenure::SessionBuilder;
use tenure_js::extension::{Extensions, Settings};

use crate::section::{self, Section};
use crate::{Config, ConfigError};

#[derive(Default)]
pub(super) struct ExtensionsSection {
    folders: Vec<PathBuf>,
    settings: Settings,
}

pub(super) fn read(mut section: Section<'_>, config: &mut Config) -> section::Result<()> {
    let paths: Vec<PathBuf> = section.take("paths")?.unwrap_or_default();
    let mut settings = Settings::default();
    settings.disabled = section.take("disabled")?.unwrap_or_default();
    let has_watchdog = section.has("watchdog");
    settings.limits = section.rest()?;
    if !has_watchdog {
        let limits = &mut settings.limits;
        limits.watchdog = limits.watchdog.max(limits.turn.saturating_mul(3));
    }
    // Any extension can ask for a further permission.
    config.families.may_ask |= !paths.is_empty();
    let folders = paths.into_iter().map(super::expand_home).collect();
    config.families.extensions = ExtensionsSection { folders, settings };
    Ok(())
}

pub(super) fn install(
    config: &Config,
    builder: SessionBuilder,
) -> Result<SessionBuilder, ConfigError> {
    let ExtensionsSection { folders, settings } = &config.families.extensions;
    let (disabled, mut settings) = (&settings.disabled, settings.clone());
    // A host that has none need not have called `tenure_js::init`.
    if folders.is_empty() && disabled.is_empty() {
        return Ok(builder);
    }
    (settings.sandbox, settings.log) = (config.is_sandboxed, config.log.clone());
    let extensions = Extensions::load(folders, settings).map_err(ConfigError::invalid)?;
    let loaded = extensions.list();
    for id in disabled.iter().filter(|id| loaded.iter().all(|it| it.id != **id)) {
        (config.log)(&format!("[extensions] disabled has {id:?}, but no extension has that id"));
    }
    Ok(extensions.install(builder))
}
