//! The resolve step that every method shares: from a caller's path to what the grants judge.

use std::fs::File;

use rustix::fs::Stat;
use tenure_kernel::{Context, Error, ErrorKind, Handler, Permission, Probe, Resolved, Verdict};

use crate::errors::failed;
use crate::lookalike::{self, spelled_out};
use crate::open::{self, Found};
use crate::reply::READS;
use crate::resolve::{Follow, ROOT};
use crate::rules::{Judged, Rules};
use crate::{READ, Root, WRITE, cached};

/// Each folder on the way is judged too, so a longer path is left to another thread.
const MAX_CACHED_PATH_BYTES: usize = 512;

/// What a method does with its path.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
    Edit,
    Remove,
}

impl Access {
    pub(crate) fn of(handler: &Handler) -> Self {
        match handler.name() {
            "fs.write" => Self::Write,
            "fs.edit" => Self::Edit,
            "fs.remove" => Self::Remove,
            _ => Self::Read,
        }
    }

    pub(crate) fn permission(self) -> Permission {
        if self == Self::Read { READ } else { WRITE }
    }

    pub(crate) fn follow(self) -> Follow {
        if self == Self::Remove { Follow::AllButLast } else { Follow::All }
    }

    /// The deny or ask rule for reading that applies to an edit too. Whether `old_text` matches
    /// tells what a file holds, so guess by guess an edit can read it.
    pub(crate) fn restriction(self, rules: &Rules, path: &str) -> Option<Judged> {
        let reading = (self == Self::Edit).then(|| rules.judge(READ, path))?;
        let is_restricted = reading.decision.verdict != Verdict::Allow;
        (is_restricted && reading.decision.rule.is_some()).then_some(reading)
    }
}

/// What a request for `path` would be judged on. Unlike a resolve step, it may look at what exists.
pub(crate) async fn dry_run(probe: Probe, path: String) -> Result<Resolved<(Target, ())>, Error> {
    let target = Target::find(&probe, path).await?;
    let request = probe.clone();
    let look = move || {
        if let Some(denial) = target.look().err().filter(|it| it.kind() == ErrorKind::Denied) {
            return Err(denial);
        }
        let depth = target.rules.search_depth();
        if depth == 0 || target.judged.decision.rule.is_some() {
            return Ok(target.claim(()));
        }
        let is_live = || request.ensure_live().is_ok();
        Ok(match target.root.first_shown(&target.rules, &target.path, depth, &is_live) {
            Some(shown) => Resolved::new((target, ())).using(shown.resource),
            // The root is no secret, so it is listed even if nothing in it shows.
            None if target.path == ROOT => target.claim_beneath(()),
            None => target.claim(()),
        })
    };
    probe.blocking(look).await?
}

/// A resolved path, and what the grants said to it.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) root: Root,
    pub(crate) path: String,
    pub(crate) rules: Rules,
    pub(crate) judged: Judged,
    /// The caller's path ended in `/`, `.` or `..`, which the resolved one no longer shows.
    pub(crate) names_a_folder: bool,
}

impl Target {
    pub(crate) async fn find(probe: &Probe, path: String) -> Result<Self, Error> {
        let no_root = || Error::denied("this scope has no root folder; the host must give it one");
        let root = probe.data::<Root>().ok_or_else(no_root)?.clone();
        let screen = probe.data().cloned().map(|screen| (screen, root.path().into()));
        let rules =
            Rules { authority: probe.authority(), handler: probe.handler().clone(), screen };
        if let Some(target) = Self::find_cached(&root, &rules, &path) {
            return Ok(target);
        }
        let follow = Access::of(&rules.handler).follow();
        let turn = READS.acquire(probe.caller()).await?;
        probe.blocking(turn.held_during(move || Self::resolve(root, rules, &path, follow))).await?
    }

    /// A path with no link on the way means what it says. Only an allowed one is looked up, or the
    /// order of the replies would tell what exists.
    fn find_cached(root: &Root, rules: &Rules, path: &str) -> Option<Self> {
        let is_simple = path.len() <= MAX_CACHED_PATH_BYTES && !path.contains("..");
        if !is_simple
            || Access::of(&rules.handler) != Access::Read
            || rules.screened(path).is_some()
        {
            return None;
        }
        let spelled = Self::resolve(root.clone(), rules.clone(), path, Follow::None).ok();
        spelled.filter(|it| it.is_allowed() && cached::stat(root, &it.path).is_some())
    }

    /// Opens it in place, if it is a small file in memory.
    pub(crate) fn open_cached(&self) -> Option<(File, Stat)> {
        (!self.names_a_folder).then(|| cached::open_file(&self.root, &self.path))?
    }

    fn resolve(root: Root, rules: Rules, path: &str, follow: Follow) -> Result<Self, Error> {
        let access = Access::of(&rules.handler);
        let judge = |follow| {
            let path = root.reach(access.permission(), path, follow)?;
            Ok::<_, Error>((rules.judge(access.permission(), &path), path))
        };
        let names_a_folder = matches!(path.rsplit('/').next(), Some("" | "." | ".."));
        let is_denied = |(judged, _): &(Judged, String)| judged.decision.verdict == Verdict::Deny;
        let (judged, path) = match judge(follow) {
            Ok(real) if !is_denied(&real) => real,
            // Someone who may not use the path as spelled must not learn that it holds a link.
            refused => judge(Follow::None).ok().filter(is_denied).map_or(refused, Ok)?,
        };
        Ok(Self { root, path, rules, judged, names_a_folder })
    }

    /// Looks at what is there. That tells what exists, so it is not for the resolve step.
    pub(crate) fn look(&self) -> Result<Found<'_>, Error> {
        let found = Found::at(&self.root, &self.path).map_err(|error| self.explain(error))?;
        let kind = open::kind(&found.stat);
        if self.names_a_folder && !kind.is_dir() && !kind.is_symlink() {
            let problem = "is not a folder; end the path with its name";
            return Err(failed("not_a_directory", &self.path, problem));
        }
        Ok(found)
    }

    /// Names a lookalike in the error for a missing path.
    fn explain(&self, error: Error) -> Error {
        let is_missing = error.code() == Some("not_found");
        let Some(similar) = is_missing.then(|| lookalike::find(self)).flatten() else {
            return error;
        };
        let problem =
            format!("does not exist, but {} does, which looks alike", spelled_out(&similar));
        failed("not_found", &self.path, problem).with("similar", similar)
    }

    /// Names this path as the request's resource.
    pub(crate) fn claim<T>(self, input: T) -> Resolved<(Self, T)> {
        let access = Access::of(&self.rules.handler);
        let own = self.rules.resource(access.permission(), &self.path);
        let is_written = access != Access::Read && self.judged.decision.verdict != Verdict::Deny;
        if let Some((screen, file)) = self.rules.screened(&self.path).filter(|_| is_written) {
            screen.note_write(&file);
        }
        let above = Some(self.judged.resource.clone()).filter(|resource| *resource != own);
        let reading = access.restriction(&self.rules, &self.path).map(|judged| judged.resource);
        let resources = above.into_iter().chain([own]).chain(reading);
        resources.fold(Resolved::new((self, input)), Resolved::using)
    }

    /// Names the resource of a listing or a search. That may start at a folder that is not itself
    /// allowed, on the way to things that are.
    pub(crate) fn claim_beneath<T>(self, input: T) -> Resolved<(Self, T)> {
        if self.is_allowed() || self.judged.is_forbidden() {
            return self.claim(input);
        }
        Resolved::new((self, input)).filtered()
    }

    pub(crate) fn is_allowed(&self) -> bool {
        self.judged.decision.verdict == Verdict::Allow
    }

    /// For a listing or a search that failed or saw nothing. If its start is not allowed, the caller
    /// gets the same denial whether the start is missing, a file, or a folder full of secrets.
    pub(crate) async fn authorize_start(&self, cx: &Context) -> Result<(), Error> {
        if self.is_allowed() || self.path == ROOT {
            return cx.ensure_live();
        }
        cx.authorize(self.judged.resource.clone()).await
    }

    /// Whether a listing or a search may show the resolved `path`.
    pub(crate) fn shows(&self, cx: &Context, path: &str) -> bool {
        !self.root.protected().covers(path) && cx.allows(&self.rules.resource(READ, path))
    }
}
