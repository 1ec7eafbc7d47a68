//! `[exec]`.

use tenure::{Handler, Verdict};
use tenure_process::Support;

use crate::{Config, ConfigError};

pub(super) fn handlers(config: &Config) -> Vec<Handler> {
    let mut settings = config.exec.clone();
    settings.sandbox &= config.is_sandboxed;
    tenure_exec::handlers_with(settings)
}

/// Refuses a start after which every command would be refused.
pub(crate) fn ensure_confinable(config: &Config) -> Result<(), ConfigError> {
    let mut opening = config.rules.iter().filter(|(rule, _)| rule.verdict() != Verdict::Deny);
    let methods = ["exec.run", "exec.shell", "exec.start"];
    let runs_commands = opening.any(|(rule, _)| methods.iter().any(|method| rule.names(method)));
    if runs_commands && config.is_sandboxed && config.exec.sandbox {
        Support::detect().choose(config.sandbox.backend)?;
    }
    Ok(())
}
