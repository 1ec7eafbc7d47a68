//! The checks that keep a host from starting with its own files in reach.

use tenure::{Grant, Root, Session};
use tenure_process::{Support, Tracking};

use super::Plan;
use crate::{Failure, families, terminal};

impl Plan<'_> {
    /// Refuses a start after which commands could not be confined, or could change our own files.
    pub(super) fn ensure_safe(&self, session: &Session) -> Result<(), Failure> {
        if tenure_process::tracking() != Tracking::Subreaper {
            terminal::say(format!("on this system {}", tenure_process::tracking()));
        }
        let scope = session.scope()?;
        let runs_commands =
            scope.capabilities().iter().any(|it| it.permission() == Some(tenure_exec::RUN));
        let Some(root) = scope.data::<Root>().filter(|_| runs_commands && self.exec.sandbox) else {
            return Ok(());
        };
        Support::detect().choose(self.flags.sandbox.into())?;
        for (path, flag) in &self.own_files {
            if self.exec.commands_may_write(root, &scope.authority(), path)? {
                return Err(Failure::usage(format!(
                    "{} lies where commands may write; give {flag} a path outside {} and the \
                     [exec] write paths, or narrow the fs.write rules",
                    path.display(),
                    root.path().display(),
                )));
            }
        }
        // What the rules grant leaves the socket out. Only the settings' paths are granted whole.
        let no_files = Grant::new().allow("exec.*").map_err(Failure::own)?;
        let no_files = scope.open(tenure::ScopeSpec::new().grant(no_files))?.authority();
        if self.exec.commands_may_write(root, &no_files, self.control.path())? {
            return Err(Failure::usage(format!(
                "the control socket's folder {} lies where commands may write; set \
                 XDG_RUNTIME_DIR to a folder outside the [exec] write paths",
                self.control.path().display(),
            )));
        }
        for (server, file) in families::mcp::files(self) {
            if self.exec.commands_may_write(root, &scope.authority(), &file)? {
                return Err(Failure::usage(format!(
                    "{}, which the MCP server `{server}` would run, lies where commands may \
                     write; give it an absolute path elsewhere, or narrow the fs.write rules",
                    file.display(),
                )));
            }
        }
        for file in self.config.policy.iter().flat_map(|policy| policy.engine.files()) {
            if self.exec.commands_may_write(root, &scope.authority(), file)? {
                return Err(Failure::usage(format!(
                    "the policy engine's file {} lies where commands may write; move it, or \
                     narrow the fs.write rules",
                    file.display(),
                )));
            }
        }
        Ok(())
    }
}
