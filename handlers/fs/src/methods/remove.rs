use std::ffi::{CStr, CString};
use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, FileType};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenure_kernel::{Context, Error, Handler, Matcher, Probe, Verdict};
use tenure_support::disk;

use crate::errors::{self, At, failed, quoted};
use crate::open::{self, MAX_DEPTH};
use crate::pattern::PathGlobs;
use crate::protect::HardLinks;
use crate::resolve::join;
use crate::rules::{Rules, names_git};
use crate::target::Target;
use crate::{WRITE, replace};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Params {
    /// The file, link or folder, relative to the root. A link is removed, not what it leads to.
    path: String,
    /// Remove a folder with all that it holds. Without this, a folder must be empty.
    #[serde(default)]
    recursive: bool,
}

#[derive(Serialize, JsonSchema)]
struct Removed {
    /// How many files, links and folders were removed.
    removed: u64,
}

pub(super) fn handler() -> Handler {
    super::define("fs.remove")
        .describe("Delete a file, a link or a folder for good")
        .covered_by(WRITE)
        .destructive()
        .resolve(|probe: Probe, Params { path, recursive }| async move {
            Ok(Target::find(&probe, path).await?.claim(recursive))
        })
        .build(|cx: Context, (target, recursive): (Target, bool)| async move {
            let lock = replace::lock_path(&cx, &target.root, &target.path).await?;
            let mut removal = Removal { cx: cx.clone(), target, recursive, is_check_only: true };
            // A pass that only checks comes first, so that a refusal leaves everything in place.
            removal = cx.blocking(move || removal.run().map(|_| removal)).await??;
            removal.is_check_only = false;
            cx.blocking_effect(move || {
                let _lock = lock;
                removal.run()
            })
            .await?
        })
}

struct Removal {
    cx: Context,
    target: Target,
    recursive: bool,
    is_check_only: bool,
}

impl Removal {
    fn run(&self) -> Result<Removed, Error> {
        let Target { root, path, .. } = &self.target;
        let found = self.target.look()?;
        let (name, kind) = (CString::new(found.name).at(path)?, open::kind(&found.stat));
        let is_racing_edits = !self.is_check_only && kind.is_file();
        let _locked = is_racing_edits.then(|| replace::lock_folder(&found.folder));
        let hard_links = root.protected().hard_links().at(path)?;
        let removed =
            self.remove(&Entry { folder: &found.folder, name: &name, kind, path }, 0, &hard_links)?;
        Ok(Removed { removed })
    }

    fn remove(
        &self,
        entry: &Entry<'_>,
        depth: usize,
        hard_links: &HardLinks,
    ) -> Result<u64, Error> {
        // Errors name only the path that was asked for: the caller may have no right to list it.
        let asked = &self.target.path;
        let mut removed = 1;
        if entry.kind.is_dir() {
            if depth == MAX_DEPTH {
                let problem = "holds folders more than 128 deep; remove the deeper ones first";
                return Err(failed("too_deep", asked, problem));
            }
            let folder = &disk::open_dir(entry.folder, entry.name).at(asked)?;
            for (name, kind) in &open::entries(&self.cx, folder).at(asked)? {
                let path = &join(entry.path, &name.to_string_lossy());
                let held = Entry { folder, name, kind: *kind, path };
                self.ensure_removable(&held, hard_links)?;
                removed += self.remove(&held, depth + 1, hard_links)?;
            }
        }
        if !self.is_check_only {
            let flags = if entry.kind.is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
            match rustix::fs::unlinkat(entry.folder, entry.name, flags) {
                Err(rustix::io::Errno::NOENT) if depth > 0 => removed -= 1,
                unlinked => unlinked.at(asked)?,
            }
        }
        Ok(removed)
    }

    /// Judges something that the folder holds, as if it had been named itself.
    fn ensure_removable(&self, entry: &Entry<'_>, hard_links: &HardLinks) -> Result<(), Error> {
        let Target { root, path: asked, rules, judged, .. } = &self.target;
        self.cx.ensure_live()?;
        if !self.recursive {
            let problem = "is not empty; set `recursive` to remove it all";
            return Err(failed("not_empty", asked, problem));
        }
        if root.protected().depends_on(entry.path) || hard_links.include(entry.folder, entry.name) {
            return Err(errors::protected(asked));
        }
        let rules = Rules { authority: self.cx.authority(), ..rules.clone() };
        let decision = rules.judge_alone(WRITE, entry.path).decision;
        // The approver has said yes to the whole folder under the same ask rule.
        let is_approved = decision.verdict == Verdict::Ask && decision == judged.decision;
        if decision.verdict == Verdict::Allow || is_approved {
            return Ok(());
        }
        let refusal = |why| Error::denied(format!("{} holds something {why}", quoted(asked)));
        let never = rules.authority.why_never(&rules.resource(WRITE, entry.path));
        Err(match decision.rule {
            _ if let Some(reason) = never => refusal(format!("that is denied: {reason}")),
            Some(rule) => {
                let verdict = rule.verdict();
                refusal(format!("under the {verdict} rule `{rule}`; remove the rest one by one"))
                    .with("denied_by", rule.to_string())
            }
            None => {
                let tail = if names_git(entry.path) { "**/.git" } else { "**" };
                let rule = format!("{}:{}/{tail}", WRITE.name(), PathGlobs.pattern_for(asked));
                refusal(format!("that no rule allows; the rule {} would", quoted(&rule)))
                    .with("rule", rule)
            }
        })
    }
}

struct Entry<'a> {
    folder: &'a OwnedFd,
    name: &'a CStr,
    kind: FileType,
    path: &'a str,
}
