//! The config file's `[extensions]` section.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use serde::Deserialize;
use tenure::SessionBuilder;
use tenure_js::ScriptLimits;
use tenure_js::extension::{Extensions, Limits, Settings};

use crate::config::{PositiveDuration, Within};
use crate::host::Plan;
use crate::{Failure, terminal};

type StackBytes =
    Within<{ *ScriptLimits::STACK_BYTES.start() }, { *ScriptLimits::STACK_BYTES.end() }>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    paths: Vec<PathBuf>,
    disabled: Vec<String>,
    turn: Option<PositiveDuration>,
    watchdog: Option<PositiveDuration>,
    max_memory_bytes: Option<Within<{ ScriptLimits::MIN_MEMORY_BYTES }, { isize::MAX as usize }>>,
    max_stack_bytes: Option<StackBytes>,
    max_frame_bytes: Option<Within<{ 64 << 10 }, { 1 << 30 }>>,
    max_in_flight: Option<NonZeroUsize>,
    /// Shared by the dry run and the real one, so that each folder is read, and faulted, once.
    #[serde(skip)]
    loaded: OnceLock<Extensions>,
}

impl Section {
    pub(crate) fn folders(&self) -> impl Iterator<Item = PathBuf> {
        self.paths.iter().map(|path| match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => path.clone(),
        })
    }

    /// Any extension can ask for a further permission.
    pub(crate) fn may_ask(&self) -> bool {
        !self.paths.is_empty()
    }

    fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.turn = self.turn.map_or(limits.turn, |it| it.0);
        let after_a_turn = limits.watchdog.max(limits.turn.saturating_mul(3));
        limits.watchdog = self.watchdog.map_or(after_a_turn, |it| it.0);
        limits.max_memory_bytes = self.max_memory_bytes.map_or(limits.max_memory_bytes, |it| it.0);
        limits.max_stack_bytes = self.max_stack_bytes.map_or(limits.max_stack_bytes, |it| it.0);
        limits.max_frame_bytes = self.max_frame_bytes.map_or(limits.max_frame_bytes, |it| it.0);
        limits.max_in_flight = self.max_in_flight.map_or(limits.max_in_flight, usize::from);
        limits
    }

    fn load(&self, sandbox: bool) -> Result<Extensions, Failure> {
        let mut settings = Settings::default();
        settings.disabled.clone_from(&self.disabled);
        (settings.limits, settings.sandbox) = (self.limits(), sandbox);
        settings.log = Arc::new(|line| terminal::say(line));
        let extensions = Extensions::load(self.folders(), settings).map_err(Failure::usage)?;
        let listed = extensions.list();
        for id in self.disabled.iter().filter(|id| listed.iter().all(|it| it.id != **id)) {
            terminal::say(format!(
                "[extensions] disabled has {id:?}, but no extension has that id"
            ));
        }
        Ok(extensions)
    }
}

pub(super) fn add(plan: &Plan<'_>, builder: SessionBuilder) -> Result<SessionBuilder, Failure> {
    let section = &plan.config.extensions;
    if let Some(extensions) = section.loaded.get() {
        return Ok(extensions.install(builder));
    }
    let extensions = section.load(!plan.flags.no_sandbox)?;
    Ok(section.loaded.get_or_init(|| extensions).install(builder))
}
