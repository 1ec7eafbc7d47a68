//! Questions about the sandbox that can be answered without running anything.

use std::fmt;
use std::path::{self, Path, PathBuf};

use tenure_fs::Root;
use tenure_kernel::{Authority, Error, Rule, Verdict};
use tenure_process::{Access, Network, PathRule, Sandbox};

use super::file_rules::RuleSource;
use super::paths::ConfiguredPaths;
use super::scan::Scan;
use super::{Confiner, Programs, paths};
use crate::Settings;
use crate::rules::{command_resource, network_verdict};

/// What a confined command would get, beyond the system's files and its private folder. It displays
/// with one line for each path, and one for the network.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Preview {
    /// The files and folders that it could reach.
    pub paths: Vec<PathRule>,
    /// What it could not read or write within those. The deepest path decides.
    pub withheld: Vec<PathRule>,
    /// Whether it could use the whole network.
    pub network: Verdict,
    /// The rules that would judge its connections otherwise.
    pub connections: Vec<Rule>,
}

impl fmt::Display for Preview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let granted = self.paths.iter().map(|rule| (rule.access.to_string(), rule));
        let withheld = self.withheld.iter().map(|rule| (format!("no {}", rule.access), rule));
        for (access, rule) in granted.chain(withheld) {
            // A guest may have named the file, and this goes to a terminal.
            let path = rule.path.to_string_lossy();
            let path =
                if path.contains(char::is_control) { format!("{path:?}").into() } else { path };
            writeln!(f, "{access:8} {path}")?;
        }
        if self.network != Verdict::Deny || self.connections.is_empty() {
            return write!(f, "network  {}", self.network);
        }
        let rules = self.connections.iter().map(|rule| format!("{} {rule}", rule.verdict()));
        write!(f, "network  {}", Vec::from_iter(rules).join(", "))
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
        let confiner = self.confiner_for_questions(root, authority);
        let sockets = if network == Verdict::Deny { Network::None } else { Network::Open };
        let programs = Programs { argv, inner: &[], cwd: root.path(), readable: &[] };
        let (sandbox, _) = confiner.confine(Sandbox::new().network(sockets), &programs)?;
        let connections = authority.rules_for(tenure_net::CONNECT).concat();
        let paths = sandbox.paths();
        let takes_something = |withheld: &&PathRule| {
            paths
                .iter()
                .any(|it| withheld.path.starts_with(&it.path) && withheld.access <= it.access)
        };
        let withheld = sandbox.withheld().iter().filter(takes_something).cloned().collect();
        Ok(Some(Preview { paths, withheld, network, connections }))
    }

    fn confiner_for_questions<'a>(
        &'a self,
        root: &'a Root,
        authority: &'a Authority,
    ) -> Confiner<'a> {
        let ensure_live = &|| Ok(());
        Confiner {
            settings: self,
            root,
            authority,
            scans: None,
            changes: None,
            screen: None,
            ensure_live,
        }
    }

    /// Lets a session ask where commands may write.
    pub(crate) fn into_assets(self) -> tenure_kernel::Assets {
        tenure_kernel::Assets::new().runs_commands(move |scope, path| {
            let may_run = scope.capabilities().iter().any(|it| it.permission() == Some(crate::RUN));
            match scope.data().filter(|_| may_run) {
                Some(root) => self.commands_may_write(root, &scope.authority(), path),
                None => Ok(false),
            }
        })
    }

    /// Whether `path`, which need not exist, lies where the `fs.write` rules or these settings let
    /// commands write, or is reached through a folder or link there. This blocks.
    ///
    /// A session refuses to keep its own files in such a place. The answer is false if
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
        let confiner = self.confiner_for_questions(root, authority);
        // Opened anew, so that the rules alone are asked, and not what the root protects.
        let (bare, configured) = (Root::open(root.path())?, ConfiguredPaths::new(self, root));
        let scan = Scan::once(&bare, RuleSource::new(&bare, authority, &configured));
        let (real, passed) = paths::trace(&path::absolute(path)?);
        // Rules say nothing of what lies apart from the root, which may be too large to search at a start.
        let is_near = root.path().starts_with(&real)
            || passed.iter().chain([&real]).any(|it| it.starts_with(root.path()));
        let findings = is_near.then(|| scan.findings_now(confiner.ensure_live)).transpose()?;
        let findings = findings.map(|(findings, _)| findings).unwrap_or_default();
        let files = confiner.by_rules_and_settings(&scan, &findings, &configured);

        // A folder on the way to something withheld cannot be renamed or removed.
        let can_be_replaced = |step: &PathBuf| {
            step.parent().is_some_and(|folder| files.allows(folder, Access::Write))
                && !files.withheld().any(|(withheld, ..)| withheld.starts_with(step))
        };
        Ok(files.allows(&real, Access::Write)
            || files.writable().any(|place| place.starts_with(&real))
            || passed.iter().any(can_be_replaced))
    }
}
