//! `[extensions]`.

use std::path::PathBuf;

use tenure::SessionBuilder;
use tenure_js::extension::{Extensions, Settings};

use crate::config::Family;
use crate::section::{self, Section};
use crate::{Config, ConfigError};

struct ExtensionsSection {
    folders: Vec<PathBuf>,
    settings: Settings,
}

pub(super) fn read(mut section: Section<'_>) -> section::Result<impl Family + use<>> {
    let paths: Vec<PathBuf> = section.take("paths")?.unwrap_or_default();
    let mut settings = Settings::default();
    settings.disabled = section.take("disabled")?.unwrap_or_default();
    let has_watchdog = section.has("watchdog");
    settings.limits = section.rest()?;
    if !has_watchdog {
        let limits = &mut settings.limits;
        limits.watchdog = limits.watchdog.max(limits.turn.saturating_mul(3));
    }
    Ok(ExtensionsSection { folders: paths.into_iter().map(super::expand_home).collect(), settings })
}

impl Family for ExtensionsSection {
    fn install(
        &self,
        config: &Config,
        builder: SessionBuilder,
    ) -> Result<SessionBuilder, ConfigError> {
        // A host that has none need not have called `tenure_js::init`.
        if self.folders.is_empty() && self.settings.disabled.is_empty() {
            return Ok(builder);
        }
        let mut settings = self.settings.clone();
        (settings.sandbox, settings.log) = (config.is_sandboxed, config.log.clone());
        let extensions = Extensions::load(&self.folders, settings).map_err(ConfigError::invalid)?;
        let loaded = extensions.list();
        for id in self.settings.disabled.iter().filter(|id| loaded.iter().all(|it| it.id != **id)) {
            (config.log)(&format!(
                "[extensions] disabled has {id:?}, but no extension has that id"
            ));
        }
        Ok(extensions.install(builder))
    }

    /// Any extension can ask for a further permission.
    fn may_ask(&self) -> bool {
        !self.folders.is_empty()
    }
}
