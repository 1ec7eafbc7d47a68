//! From what a sandbox refused to what would allow it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{env, fmt};

use schemars::JsonSchema;
use serde::Serialize;
use tenure_fs::{READ, WRITE};
use tenure_kernel::{Authority, Resource};
use tenure_net::Refused;
use tenure_process::{Access, Refusal};

use super::Confined;
use super::file_rules::resource;
use super::files::Reason;
use super::git::{
    GIT, NOT_RUNNING_GIT, OBEYED, is_git, marker_around, not_running_git, read_only_in_copy,
};
use crate::NETWORK;

const NAMESPACES: &str = "--sandbox namespaces";

/// Something that a command was refused. It displays as one sentence.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, JsonSchema)]
#[non_exhaustive]
#[schemars(description = "Something that the sandbox refused, and what would allow it.")]
pub struct Blocked {
    /// What it tried, such as `read .env`.
    pub action: String,
    /// Why it was refused, if not just for a rule or the lack of one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The allow rule that would let it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// The deny or ask rule that stands in the way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub denied_by: Option<String>,
    /// The host's flag or setting that would let it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setting: Option<String>,
}

impl Blocked {
    fn new(action: impl Into<String>) -> Self {
        Self { action: action.into(), ..Self::default() }
    }

    /// As it is told of a program that is no command, where running `git` makes no difference.
    pub(crate) fn of_program(self) -> Self {
        Self { reason: self.reason.filter(|it| it != NOT_RUNNING_GIT), ..self }
    }

    /// Git goes on after such a refusal, as in a checkout that should have changed a hook.
    pub(crate) fn matters_after_success(&self) -> bool {
        self.reason.as_deref() == Some(OBEYED)
    }

    fn with_setting(self, setting: impl Into<String>) -> Self {
        Self { setting: Some(setting.into()), ..self }
    }

    /// `existing` is as much of `path` as there is.
    fn outside_the_root(mut self, path: &Path, existing: &Path, access: Access) -> Self {
        let mut depth = existing.iter().count();
        if existing.starts_with("/sys") {
            // Runtimes look at many of the kernel's files, which one setting can name together.
            depth = depth.min(4);
        } else if existing != path && env::home_dir().is_some_and(|it| it.starts_with(existing)) {
            // One new file is no reason to open a whole home folder.
            (depth, self.reason) = (depth + 1, Some("make it first".into()));
        }
        let granted = PathBuf::from_iter(path.iter().take(depth));
        self.with_setting(format!("[exec] {access} = [{:?}]", granted.to_string_lossy()))
    }

    fn because(self, reason: &Reason, authority: &Authority) -> Self {
        let explained = Self { reason: Some(reason.why.clone()), ..self };
        reason.needs.iter().fold(explained, |it, resource| it.needing(resource, authority))
    }

    /// Names the rule that would allow `resource`, or says why none could.
    fn needing(self, resource: &Resource, authority: &Authority) -> Self {
        match authority.why_never(resource) {
            Some(why) => Self { reason: self.reason.or_else(|| Some(why.into())), ..self },
            None => Self { rule: Some(resource.suggested_rule()), ..self },
        }
    }
}

impl From<Refused> for Blocked {
    fn from(Refused { action, reason, rule, denied_by, .. }: Refused) -> Self {
        Self { action, reason, rule, denied_by, setting: None }
    }
}

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.action)?;
        self.reason.iter().try_for_each(|reason| write!(f, " ({reason})"))?;
        match (&self.denied_by, &self.rule, &self.setting) {
            (Some(rule), ..) => write!(f, ": the rule `{rule}` denies it"),
            (_, Some(rule), _) => {
                write!(f, ": --allow {} would allow it", shell_words::quote(rule))
            }
            (_, _, Some(setting)) => write!(f, ": `{setting}` would allow it"),
            // It may be a limit or a cut, which another try would not meet.
            _ if self.reason.is_some() => Ok(()),
            _ => f.write_str(": nothing allows it"),
        }
    }
}

impl Confined {
    /// A guest is told of nothing outside the root, where it may not even know what exists. With
    /// `for_operator`, the reader is the operator.
    pub(crate) fn explain(&self, refusals: &[Refusal], for_operator: bool) -> Vec<Blocked> {
        let own_history = self.closed_history().filter(|_| self.runs_git);
        let explained = own_history
            .into_iter()
            .chain(refusals.iter().cloned())
            .filter_map(|it| self.explain_one(it, for_operator));
        // A rule is named once, however many files it is about.
        let mut seen = HashSet::new();
        let is_new = |it: &Blocked| {
            let remedy = [&it.rule, &it.denied_by, &it.setting].into_iter().flatten().next();
            seen.insert(remedy.filter(|it| *it != NAMESPACES).unwrap_or(&it.action).clone())
        };
        explained.filter(is_new).collect()
    }

    fn closed_history(&self) -> Option<Refusal> {
        let mut withheld = self.files.withheld();
        let (path, ..) = withheld.find(|(.., why)| why.is_some_and(|it| it.is_history))?;
        Some(Refusal::Read(path.into()))
    }

    pub(crate) fn explain_closed_history(&self) -> Option<Blocked> {
        self.explain_one(self.closed_history()?, false)
    }

    /// For the files that a [sweep](Self::sweep) has set aside.
    pub(crate) fn explain_set_aside(&self, files: &[PathBuf]) -> Vec<Blocked> {
        let explain = |file: &PathBuf| {
            let name = self.name_of(file).filter(|path| !path.file_name().is_some_and(is_git));
            let why = "Git would run or obey it, so it was renamed to end in .refused";
            let reason = Reason::new(why, name.map(|path| resource(WRITE, &path)));
            self.action(Access::Write, file).because(&reason, &self.authority)
        };
        files.iter().map(explain).collect()
    }

    fn explain_one(&self, refusal: Refusal, for_operator: bool) -> Option<Blocked> {
        Some(match refusal {
            Refusal::Read(path) => self.explain_path(&path, Access::Read, for_operator)?,
            Refusal::Write(path) => self.explain_path(&path, Access::Write, for_operator)?,
            Refusal::Network => {
                let why = "first try `net.connect:HOST`, which is enough for a program that obeys \
                           https_proxy, such as Node from 22.21 or 24";
                let needs = Resource::from(NETWORK);
                let why = self.authority.why_never(&needs).unwrap_or(why);
                Blocked::new("use the network without the proxy")
                    .because(&Reason::new(why, Some(needs)), &self.authority)
            }
            Refusal::Listen => Blocked::new("listen on a port").with_setting(NAMESPACES),
            Refusal::Memory => {
                Blocked::new("use more memory").with_setting("[exec] max_memory_bytes")
            }
            Refusal::Processes => {
                Blocked::new("have more processes").with_setting("[exec] max_processes")
            }
            Refusal::NeedsNamespaces(path) => {
                Blocked::new(format!("use {}", self.shown(&path))).with_setting(NAMESPACES)
            }
            Refusal::Move(path) => {
                let reason = Reason::new("something in it is withheld, or would be", None);
                Blocked::new(format!("move or remove {}", self.shown(&path)))
                    .because(&reason, &self.authority)
            }
            Refusal::Socket(path) => {
                let reason = Reason::new("only sockets in /tmp and HOME can be reached", None);
                Blocked::new(format!("connect to {}", self.shown(&path)))
                    .because(&reason, &self.authority)
            }
            _ => return None,
        })
    }

    fn explain_path(&self, path: &Path, access: Access, for_operator: bool) -> Option<Blocked> {
        let name = self.name_of(path);
        if let Some((withheld, access, reason)) = self.files.reason_for(path, access) {
            let is_told = for_operator || name.is_some() || reason.needs.is_some();
            return is_told.then(|| self.action(access, withheld).because(reason, &self.authority));
        }
        if let Some(why) = self.why_history_closed(path) {
            let marker = name.iter().find_map(|it| marker_around(it)).unwrap_or(GIT.as_ref());
            let reason = Reason::new(why, Some(resource(READ, marker)));
            let blocked = Blocked::new(format!("read {}", marker.display()));
            return Some(blocked.because(&reason, &self.authority));
        }
        // Only what exists can be granted.
        let existing =
            path.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(path);
        let blocked = self.action(access, path);
        let permission = if access == Access::Read { READ } else { WRITE };
        let wanted = name.as_ref().map(|name| resource(permission, name));
        if let Some(why) = wanted.and_then(|it| self.authority.why_never(&it)) {
            return Some(Blocked { reason: Some(why.into()), ..blocked });
        }
        if let Some(rule) = name.as_ref().and_then(|it| self.scan.rules.limit_on(it, access)) {
            return Some(Blocked { denied_by: Some(rule.to_string()), ..blocked });
        }
        if let Some(name) = name.filter(|name| self.is_screened(path, name, access)) {
            let reason = Reason::new("it seems to hold a secret", Some(resource(READ, &name)));
            return Some(blocked.because(&reason, &self.authority));
        }
        let Ok(relative) = path.strip_prefix(&self.root) else {
            return for_operator.then(|| blocked.outside_the_root(path, existing, access));
        };
        if access == Access::Write && self.is_closed_git_folder(path, relative) {
            let marker =
                relative.ancestors().filter(|it| it.file_name().is_some_and(is_git)).last()?;
            let action = self.action(access, &self.root.join(marker));
            let reason = if self.is_copy { read_only_in_copy() } else { not_running_git(marker) };
            return Some(action.because(&reason, &self.authority));
        }
        let needs = resource(permission, existing.strip_prefix(&self.root).ok()?);
        // Where new names are judged one by one, the rule need not open the whole folder.
        let needs = if self.is_copy { resource(permission, relative) } else { needs };
        Some(blocked.needing(&needs, &self.authority))
    }

    fn action(&self, access: Access, path: &Path) -> Blocked {
        Blocked::new(format!("{access} {}", self.shown(path)))
    }

    fn shown(&self, path: &Path) -> String {
        match self.name_of(path) {
            Some(name) if name.as_os_str().is_empty() => ".".to_owned(),
            name => name.as_deref().unwrap_or(path).to_string_lossy().into_owned(),
        }
    }
}
