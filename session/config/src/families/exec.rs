//! `[exec]`.

use tenure::{Guest, Handler, Verdict};
use tenure_exec::{Settings, Workspace};
use tenure_process::Support;

use crate::{Config, ConfigError};

impl Config {
    /// As [`guest_setup`](Self::guest_setup). If [`workspace`](Self::workspace) is set, it also gives
    /// the guest the root as a command gets it, with the paths and variables of `[exec]`.
    pub fn workspace_setup(&self) -> impl Fn(Guest) -> Guest + Clone + Send + Sync + use<> {
        self.setup_with_workspace_if(self.workspace)
    }

    pub(crate) fn setup_with_workspace_if(
        &self,
        is_given: bool,
    ) -> impl Fn(Guest) -> Guest + Clone + Send + Sync + use<> {
        let given = is_given.then(|| (Workspace::new(self.exec_settings()), self.exec.env.clone()));
        let setup = self.guest_setup();
        move |guest| match given.clone() {
            Some((workspace, variables)) => {
                setup(guest).workspace(workspace).inherit_env(variables)
            }
            None => setup(guest),
        }
    }

    fn exec_settings(&self) -> Settings {
        let mut settings = self.exec.clone();
        settings.cache = settings.cache.or_else(|| Some(self.state.as_ref()?.join("histories")));
        settings
    }
}

/// Refuses a start at which a guest with the workspace would get around a rule.
pub(crate) fn ensure_rules_bind(config: &Config) -> Result<(), ConfigError> {
    match (config.workspace, config.is_sandboxed) {
        (false, _) => Ok(()),
        (true, false) => Err(ConfigError::invalid("a workspace needs the sandbox")),
        (true, true) => {
            // One that is only the guest's own may never bind a guest with the workspace.
            let rules = config.rules.iter().map(|(rule, _)| rule).filter(|it| !it.is_own_only());
            Workspace::check_guest(rules, config.policy.is_some()).map_err(ConfigError::invalid)
        }
    }
}

pub(super) fn handlers(config: &Config) -> Vec<Handler> {
    let mut settings = config.exec_settings();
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
