use std::borrow::Cow;
use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use rustix::fs::FileType;
use tenure_kernel::{Context, Error};
use tenure_support::disk::{self, Missing};

use super::ignores::Ignores;
use super::queue;
use super::results::{Capacity, Results};
use super::{Candidate, Found, Hits, Query, Skipped, Visitor};
use crate::READ;
use crate::errors::{At, failed};
use crate::open::{self, MAX_DEPTH};
use crate::protect::HardLinks;
use crate::resolve::{MAX_PATH_BYTES, ROOT, join};
use crate::target::Target;

/// Few enough that a large folder is shared among threads.
const FILES_IN_A_JOB: usize = 16;

/// An open folder.
struct OpenFolder {
    folder: OwnedFd,
    ignores: Ignores,
    depth: usize,
}

/// Work in an open folder, under the first path that it can find.
type Job = (String, (Arc<OpenFolder>, Work));

enum Work {
    /// Enter this folder, whose path is the job's without its last slash.
    Enter(CString),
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
}

impl<'a> Walk<'a> {
    pub(super) fn new(cx: &'a Context, target: &'a Target, query: &'a Query, bytes: usize) -> Self {
        let spare_bytes = bytes / 16;
        Self {
            cx,
            target,
            query,
            capacity: Capacity { hits: query.limit as usize, bytes: bytes - spare_bytes },
            spare_bytes,
            hard_links: target.root.protected().hard_links(),
            results: Mutex::default(),
            // That the root exists is no secret.
            saw_something: AtomicBool::new(target.path == ROOT),
        }
    }

    /// `None` if it met nothing that the caller may see, and the start is not allowed either.
    pub(super) fn run<V: Visitor>(
        self,
        is_start_allowed: bool,
        mut visitor: V,
    ) -> Result<Option<Found>, Error> {
        let path = &self.target.path;
        let start = self.target.look()?;
        if open::kind(&start.stat).is_dir() {
            let (folder, mut jobs) =
                (disk::open_dir(&start.folder, start.name).at(path)?, Vec::new());
            self.list::<V>(folder, path, &self.ignores_above(), 0, &mut jobs).at(path)?;
            let (walk, visitor) = (&self, Mutex::new(visitor));
            queue::run(jobs, || {
                let mut visitor = visitor.lock().clone();
                move |job, added: &mut Vec<Job>| walk.work(job, &mut visitor, added)
            });
        } else if !V::READS_FILES {
            return Err(failed("not_a_directory", path, "is not a folder; name one to search"));
        } else if is_start_allowed {
            open::ensure_regular(path, &start.stat)?;
            let name = CString::new(start.name).at(path)?;
            self.visit(&start.folder, &name, path, &mut visitor);
        }
        let may_tell = is_start_allowed || self.saw_something.into_inner();
        Ok(may_tell.then(|| self.results.into_inner().finish(self.spare_bytes)))
    }

    /// The ignore files from the root down to the start's parent.
    fn ignores_above(&self) -> Ignores {
        let start = &self.target.path;
        if start == ROOT || self.query.include_ignored {
            return Ignores::default();
        }
        let above = start.match_indices('/').map(|(end, _)| &start[..end]);
        [ROOT].into_iter().chain(above).fold(Ignores::default(), |outer, path| {
            let Ok(folder) = disk::descend(self.target.root.dir(), path, Missing::Fail) else {
                return outer;
            };
            outer
                .enter(&folder, path, &self.hard_links, |name| disk::stat_in(&folder, name).is_ok())
        })
    }

    fn work<V: Visitor>(&self, job: Job, visitor: &mut V, added: &mut Vec<Job>) {
        let (first, (parent, work)) = job;
        if self.cx.revoked().is_some() || self.results.lock().is_past(&first) {
            return;
        }
        match work {
            Work::Enter(name) => {
                let path = first.trim_end_matches('/');
                let listed = disk::open_dir(&parent.folder, &name).and_then(|folder| {
                    self.list::<V>(folder, path, &parent.ignores, parent.depth + 1, added)
                });
                if let Err(errno) = listed {
                    self.skip_folder(path, errno.into());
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

    /// Makes the jobs for what `folder` holds.
    fn list<V: Visitor>(
        &self,
        folder: OwnedFd,
        path: &str,
        outer: &Ignores,
        depth: usize,
        jobs: &mut Vec<Job>,
    ) -> rustix::io::Result<()> {
        let entries = open::entries(self.cx, &folder)?;
        let holds = |wanted: &str| {
            !self.query.include_ignored
                && entries
                    .binary_search_by(|(name, _)| name.to_bytes().cmp(wanted.as_bytes()))
                    .is_ok()
        };
        let ignores = outer.enter(&folder, path, &self.hard_links, holds);
        let parent = Arc::new(OpenFolder { folder, ignores, depth });

        let mut files = Vec::new();
        for (name, kind) in entries {
            if self.cx.revoked().is_some() {
                return Ok(());
            }
            let shown = name.to_string_lossy();
            let path = join(path, &shown);
            if shown == ".git" || !self.takes::<V>(&parent, &name, &path, kind) {
                continue;
            }
            let obstacle = match shown {
                Cow::Owned(_) => Some("its name is not UTF-8"),
                _ if path.len() > MAX_PATH_BYTES => Some("its path is over 4096 bytes"),
                _ if kind.is_dir() && depth == MAX_DEPTH => Some("it is over 128 folders deep"),
                _ => None,
            };
            match obstacle {
                Some(why) if kind.is_dir() => self.skip_folder(&path, io::Error::other(why)),
                Some(why) => self.skip(path, &io::Error::other(why)),
                None if kind.is_dir() => {
                    jobs.push((path + "/", (parent.clone(), Work::Enter(name))));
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

    /// Whether to enter a folder, or to visit anything else.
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
                && !parent.ignores.leave_out(path, true)
                && !root.protected().covers(path)
                && !rules.judge_alone(READ, path).is_forbidden();
        }
        if !self.target.shows(self.cx, path) || self.hard_links.include(&parent.folder, name) {
            return false;
        }
        if !self.saw_something.load(Relaxed) {
            self.saw_something.store(true, Relaxed);
        }
        (kind.is_file() || !V::READS_FILES)
            && filter.is_none_or(|filter| filter.matches(relative))
            && !parent.ignores.leave_out(path, false)
    }

    /// Says whether files after this one could still matter.
    fn visit(&self, folder: &OwnedFd, name: &CStr, path: &str, visitor: &mut impl Visitor) -> bool {
        let is_named = path == self.target.path;
        let file = Candidate { folder, name, is_named, hard_links: &self.hard_links };
        let mut hits = Hits::new(path, self.capacity);
        if let Err(error) = visitor.visit(self.cx, &file, &mut hits) {
            self.skip(path.to_owned(), &error);
        }
        if hits.is_empty() {
            return self.cx.revoked().is_none();
        }
        let mut results = self.results.lock();
        results.add(hits);
        !results.is_past(path)
    }

    fn skip_folder(&self, path: &str, why: io::Error) {
        if self.target.shows(self.cx, path) {
            self.skip(format!("{path}/"), &why);
        }
    }

    fn skip(&self, path: String, why: &io::Error) {
        // A file that was removed after the listing is not reported.
        if why.kind() != io::ErrorKind::NotFound {
            self.results.lock().skip(Skipped { path, reason: why.to_string() });
        }
    }
}
