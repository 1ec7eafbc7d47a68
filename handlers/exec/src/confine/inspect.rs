//! Questions about the sandbox that can be answered without running anything.

use std::path::{self, Component, Path, PathBuf};
use std::{fmt, fs};

use tenure_fs::Root;
use tenure_kernel::{Authority, Error, Verdict};
use tenure_process::PathRule;

use super::{Confiner, Walk};
use crate::Settings;
use crate::rules::{command_resource, network_verdict};

/// What a confined command would get, beyond the system's files and its private folder. It displays
/// with one line for each path, and one for the network.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Preview {
    /// The files and folders that it could reach.
    pub paths: Vec<PathRule>,
    /// Whether it could use the network.
    pub network: Verdict,
}

impl fmt::Display for Preview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for rule in &self.paths {
            // A guest may have named the file, and this goes to a terminal.
            let path = rule.path.to_string_lossy();
            let path =
                if path.contains(char::is_control) { format!("{path:?}").into() } else { path };
            writeln!(f, "{:8} {path}", rule.access)?;
        }
        write!(f, "network  {}", self.network)
    }
}

impl Settings {
    /// What `argv` would get if it were started in `root` now, or `None` if commands are not
    /// confined. Whether it may run at all is not considered. This blocks, and changes nothing.
    pub fn preview(
        &self,
        root: &Root,
        authority: &Authority,
        argv: &[String],
    ) -> Result<Option<Preview>, Error> {
        if !self.sandbox {
            return Ok(None);
        }
        let network = network_verdict(authority, command_resource(argv).as_str());
        let confiner = Confiner { settings: self, root, authority, go_on: &|| Ok(()) };
        let sandbox = confiner.sandbox(argv, root.path(), network != Verdict::Deny)?;
        Ok(Some(Preview { paths: sandbox.paths(), network }))
    }

    /// Whether `path`, which need not exist, lies where the `fs.write` rules or these settings let
    /// commands write, or is reached through a folder or link there. This blocks.
    ///
    /// A host should refuse to keep its own files in such a place. The answer is false if
    /// `authority` lets no command run, and if commands are not confined: then no place is safer
    /// than another.
    pub fn commands_may_write(
        &self,
        root: &Root,
        authority: &Authority,
        path: &Path,
    ) -> Result<bool, Error> {
        let can_start = crate::handlers().iter().any(|handler| {
            matches!(handler.name(), "exec.run" | "exec.shell" | "exec.start")
                && authority.could_allow(handler)
        });
        if !self.sandbox || !can_start {
            return Ok(false);
        }
        let confiner = Confiner { settings: self, root, authority, go_on: &|| Ok(()) };
        let by_rules = Walk::writing(&confiner, &[]).run()?.paths.into_iter().map(|(path, _)| path);
        let writable: Vec<_> =
            by_rules.chain(self.write.iter().map(|p| confiner.locate(p))).collect();

        let path = path::absolute(path).map_err(|error| Error::failed("io", error.to_string()))?;
        let (mut real, mut passed) = (PathBuf::new(), Vec::new());
        trace(&path, &mut real, &mut passed);
        Ok(writable.iter().any(|place| {
            real.starts_with(place)
                || place.starts_with(&real)
                || passed.iter().any(|step| step != place && step.starts_with(place))
        }))
    }
}

/// Moves `real` along `path`, through links that may dangle, and notes every name on the way.
fn trace(path: &Path, real: &mut PathBuf, passed: &mut Vec<PathBuf>) {
    const MAX_STEPS: usize = 1024;
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = real.pop(),
            _ => {
                real.push(component);
                passed.push(real.clone());
                if let Some(target) = fs::read_link(&real).ok().filter(|_| passed.len() < MAX_STEPS)
                {
                    real.pop();
                    trace(&target, real, passed);
                }
            }
        }
    }
}
