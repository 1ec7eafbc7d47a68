use std::borrow::Cow;
use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustix::fs::FileType;
use tenure_kernel::{Context, Error};
use tenure_support::disk::{self, Missing};

use super::ignores::Ignores;
use super::queue;
use super::results::{Capacity, Results};
use super::tracked::Tracked;
use super::{Candidate, Found, Hits, Ignored, Query, Skipped, Visitor};
use crate::READ;
use crate::errors::{At, failed, is_shortage};
use crate::open::{self, MAX_DEPTH};
use crate::protect::HardLinks;
use crate::resolve::{MAX_PATH_BYTES, ROOT, join};
use crate::target::Target;

/// Few enough that a large folder is shared among threads.
const FILES_IN_A_JOB: usize = 16;

/// What a look at ignored files may cost, as it is only for a note: one for each file, and one more
/// for each 8 KiB that is read.
const IGNORED_BUDGET: u64 = 4096;

/// The same for every cause, so that it does not tell what exists outside the root.
const MAY_BE_TRACKED: &str = "an ignore rule matches it, and Git's index is unreadable, over 64 \
                              MiB or outside the root; set `include_ignored`";

/// An open folder.
struct OpenFolder {
    folder: OwnedFd,
    place: Place,
}

/// What a folder takes over from those above it.
#[derive(Clone, Default)]
struct Place {
    ignores: Ignores,
    /// Those of the nearest repository. `None` if the ignore files have no say.
    tracked: Option<Arc<Tracked>>,
    /// All in it is ignored, except what is tracked.
    is_ignored: bool,
    depth: usize,
}

pub(super) struct Outcome {
    pub(super) found: Found,
    /// It passed over something because Git ignores it.
    pub(super) left_out_ignored: bool,
}

/// Work in an open folder, under the first path that it can find.
type Job = (String, (Arc<OpenFolder>, Work));

enum Work {
    /// Enter this folder, whose path is the job's without its last slash.
    Enter(CString, Place),
    Visit(Vec<(CString, String)>),
}

pub(super) struct Walk<'a> {
    cx: &'a Context,
    target: &'a Target,
    query: &'a Query,
    capacity: Capacity,
    spare_bytes: usize,
    hard_links: HardLinks,
    results: Mutex<Results>,
    saw_something: AtomicBool,
    left_out_ignored: AtomicBool,
    ignored_budget: AtomicU64,
    /// It ends the search, since any number of files could be missed.
    shortage: OnceLock<io::Error>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(
        cx: &'a Context,
        target: &'a Target,
        query: &'a Query,
        bytes: usize,
    ) -> Result<Self, Error> {
        let spare_bytes = bytes / 16;
        Ok(Self {
            cx,
            target,
            query,
            capacity: Capacity { hits: query.limit as usize, bytes: bytes - spare_bytes },
            spare_bytes,
            hard_links: target.root.protected().hard_links().at(&target.path)?,
            results: Mutex::default(),
            // That the root exists is no secret.
            saw_something: AtomicBool::new(target.path == ROOT),
            left_out_ignored: AtomicBool::new(false),
            ignored_budget: AtomicU64::new(IGNORED_BUDGET),
            shortage: OnceLock::new(),
        })
    }

    /// `None` if it met nothing that the caller may see, and the start is not allowed either.
    pub(super) fn run<V: Visitor>(
        self,
        is_start_allowed: bool,
        mut visitor: V,
    ) -> Result<Option<Outcome>, Error> {
        let path = &self.target.path;
        let start = self.target.look()?;
        if open::kind(&start.stat).is_dir() {
            let place = self.above_start().at(path)?;
            let mut jobs = Vec::new();
            self.list::<V>(&start.folder, start.name, path, place, &mut jobs).at(path)?;
            let (walk, visitor) = (&self, Mutex::new(visitor));
            queue::run(jobs, || {
                let mut visitor = visitor.lock().clone();
                move |job, added: &mut Vec<Job>| walk.work(job, &mut visitor, added)
            });
        } else if !V::READS_FILES {
            return Err(failed("not_a_directory", path, "is not a folder; name one to search"));
        } else if is_start_allowed && !self.query.is_before(path, false) {
            open::ensure_regular(path, &start.stat)?;
            let name = CString::new(start.name).at(path)?;
            self.visit(&start.folder, &name, path, &mut visitor);
        }
        self.shortage.into_inner().map_or(Ok(()), Err).at(path)?;
        let may_tell = is_start_allowed || self.saw_something.into_inner();
        Ok(may_tell.then(|| Outcome {
            found: self.results.into_inner().finish(self.capacity, self.spare_bytes),
            left_out_ignored: self.left_out_ignored.into_inner(),
        }))
    }

    /// What holds from the root down to the start's parent.
    fn above_start(&self) -> io::Result<Place> {
        let (start, mut place) = (&self.target.path, Place::default());
        if start == ROOT || self.query.ignored == Ignored::Included {
            return Ok(place);
        }
        let above = start.match_indices('/').map(|(end, _)| &start[..end]);
        for path in [ROOT].into_iter().chain(above) {
            let folder = disk::descend(self.target.root.dir(), path, Missing::Fail)?;
            self.enter(&mut place, &folder, path, |it| disk::stat_in(&folder, it).is_ok())?;
        }
        Ok(place)
    }

    /// Adds what Git's files in `folder` say. `holds` says if it has a name in it.
    fn enter(
        &self,
        place: &mut Place,
        folder: &OwnedFd,
        path: &str,
        holds: impl Fn(&str) -> bool,
    ) -> io::Result<()> {
        if path == ROOT || holds(".git") {
            place.tracked = Some(Arc::new(Tracked::beneath(self.target.root.path(), path)));
        } else if let (Some(tracked), Some(_)) = (&place.tracked, self.target.root.original())
            && tracked.holds(path)?
        {
            // In a copy, a submodule has no `.git`. The outer ignore files still end there.
            place.ignores = Ignores::default();
        }
        let unused = |file: String, why: &str| {
            if self.target.shows(self.cx, &file) {
                self.skip(file, io::Error::other(format!("its ignore rules are not used: {why}")));
            }
        };
        place.ignores = place.ignores.enter(folder, path, &self.hard_links, holds, unused)?;
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.cx.revoked().is_some() || self.shortage.get().is_some()
    }

    fn work<V: Visitor>(&self, job: Job, visitor: &mut V, added: &mut Vec<Job>) {
        let (first, (parent, work)) = job;
        if self.is_over() || self.results.lock().is_past(&first) {
            return;
        }
        match work {
            Work::Enter(..) if self.has_given_up() => {}
            Work::Enter(name, place) => {
                let path = first.trim_end_matches('/');
                if let Err(error) = self.list::<V>(&parent.folder, &*name, path, place, added) {
                    self.skip_folder(path, error);
                }
            }
            Work::Visit(files) => {
                for (name, path) in files {
                    if !self.visit(&parent.folder, &name, &path, visitor) {
                        return;
                    }
                }
            }
        }
    }

    /// Makes the jobs for what the folder `name` holds.
    fn list<V: Visitor>(
        &self,
        outer: &OwnedFd,
        name: impl rustix::path::Arg,
        path: &str,
        mut place: Place,
        jobs: &mut Vec<Job>,
    ) -> io::Result<()> {
        let folder = disk::open_dir(outer, name)?;
        let entries = open::entries(self.cx, &folder)?;
        if self.query.ignored != Ignored::Included && !place.is_ignored {
            let holds = |wanted: &str| {
                entries.binary_search_by(|(name, _)| name.to_bytes().cmp(wanted.as_bytes())).is_ok()
            };
            self.enter(&mut place, &folder, path, holds)?;
        }
        let parent = Arc::new(OpenFolder { folder, place });
        let Place { ignores, tracked, depth, .. } = &parent.place;

        let mut files = Vec::new();
        for (name, kind) in entries {
            if self.is_over() {
                return Ok(());
            }
            let shown = name.to_string_lossy();
            let path = join(path, &shown);
            if shown == ".git" || !self.takes::<V>(&parent, &name, &path, kind) {
                continue;
            }
            let matches = parent.place.is_ignored || ignores.leave_out(&path, kind.is_dir());
            let (is_ignored, leads_to_tracked) = match tracked {
                Some(tracked) if matches => {
                    (!tracked.holds(&path)?, kind.is_dir() && tracked.holds_any_in(&path)?)
                }
                _ => (matches, false),
            };
            let is_left_out =
                !leads_to_tracked && !self.admits::<V>(is_ignored, &parent, &name, kind);
            let may_be_tracked =
                || is_ignored && tracked.as_ref().is_some_and(|it| it.is_unknown());
            let obstacle = match shown {
                _ if is_left_out && may_be_tracked() => Some(MAY_BE_TRACKED),
                _ if is_left_out => continue,
                Cow::Owned(_) => Some("its name is not UTF-8"),
                _ if path.len() > MAX_PATH_BYTES => Some("its path is over 4096 bytes"),
                _ if kind.is_dir() && *depth == MAX_DEPTH => Some("it is over 128 folders deep"),
                _ => None,
            };
            match obstacle {
                Some(why) if kind.is_dir() => self.skip_folder(&path, io::Error::other(why)),
                Some(why) => self.skip(path, io::Error::other(why)),
                None if kind.is_dir() => {
                    let place = Place { is_ignored, depth: depth + 1, ..parent.place.clone() };
                    jobs.push((path + "/", (parent.clone(), Work::Enter(name, place))));
                }
                None => files.push((name, path)),
            }
        }
        let mut files = files.into_iter().peekable();
        while let Some(first) = files.peek().map(|(_, path)| path.clone()) {
            let work = Work::Visit(files.by_ref().take(FILES_IN_A_JOB).collect());
            jobs.push((first, (parent.clone(), work)));
        }
        Ok(())
    }

    /// Whether the rules and the query let it enter a folder, or visit anything else.
    fn takes<V: Visitor>(
        &self,
        parent: &OpenFolder,
        name: &CStr,
        path: &str,
        kind: FileType,
    ) -> bool {
        let Target { root, path: start, rules, .. } = self.target;
        let relative = if start == ROOT { path } else { &path[start.len() + 1..] };
        let filter = self.query.filter.as_ref();
        if kind.is_dir() {
            // A folder that no rule matches may still hold something that one does.
            return filter.is_none_or(|filter| filter.could_match_beneath(relative))
                && !self.query.is_before(path, true)
                && !root.protected().covers(path)
                && !rules.judge_alone(READ, path).is_forbidden();
        }
        if !self.target.shows(self.cx, path) || self.hard_links.include(&parent.folder, name) {
            return false;
        }
        if !self.saw_something.load(Relaxed) {
            self.saw_something.store(true, Relaxed);
        }
        (self.query.ignored != Ignored::Only || !parent.place.is_ignored || self.spend(1))
            && (kind.is_file() || !V::READS_FILES)
            && !self.query.is_before(path, false)
            && filter.is_none_or(|filter| filter.matches(relative))
    }

    /// Whether the query wants an entry, given whether Git ignores it.
    fn admits<V: Visitor>(
        &self,
        is_ignored: bool,
        parent: &OpenFolder,
        name: &CStr,
        kind: FileType,
    ) -> bool {
        if self.query.ignored != Ignored::Only {
            if is_ignored {
                self.left_out_ignored.store(true, Relaxed);
            }
            return !is_ignored;
        }
        let size = || disk::stat_in(&parent.folder, name).map_or(0, |stat| open::size(&stat));
        kind.is_dir() || is_ignored && (!V::READS_FILES || self.spend(size().div_ceil(8 << 10)))
    }

    /// Only files that the caller may see are paid for, so giving up tells nothing of the others.
    fn spend(&self, cost: u64) -> bool {
        let paid = self.ignored_budget.fetch_update(Relaxed, Relaxed, |it| it.checked_sub(cost));
        paid.inspect_err(|_| self.left_out_ignored.store(true, Relaxed)).is_ok()
    }

    fn has_given_up(&self) -> bool {
        self.query.ignored == Ignored::Only && self.left_out_ignored.load(Relaxed)
    }

    /// Says whether files after this one could still matter.
    fn visit(&self, folder: &OwnedFd, name: &CStr, path: &str, visitor: &mut impl Visitor) -> bool {
        let is_named = path == self.target.path;
        let file = Candidate { folder, name, is_named, hard_links: &self.hard_links };
        let mut hits = Hits::new(path, self.query.after_line_in(path), self.capacity);
        if let Err(error) = visitor.visit(self.cx, &file, &mut hits) {
            self.skip(path.to_owned(), error);
        }
        if hits.is_empty() {
            return !self.is_over();
        }
        let mut results = self.results.lock();
        results.add(hits);
        !results.is_past(path)
    }

    fn skip_folder(&self, path: &str, why: io::Error) {
        if is_shortage(&why) || self.target.shows(self.cx, path) {
            self.skip(format!("{path}/"), why);
        }
    }

    fn skip(&self, path: String, why: io::Error) {
        if is_shortage(&why) {
            drop(self.shortage.set(why));
        // A file that was removed after the listing is not reported.
        } else if why.kind() != io::ErrorKind::NotFound {
            self.results.lock().skip(Skipped { path, reason: why.to_string() });
        }
    }
}
