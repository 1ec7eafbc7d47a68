//! Whether earlier commits hold a file that may not be read.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tenure_kernel::Error;

use super::cache::History;
use super::checkpoint::Checkpoint;
use super::locate::Repository;
use super::query::{Git, Stamp, stamp};
use super::versions::Judge;
use crate::EnsureLive;

/// A longer history would delay the first command by minutes, so it is closed unsearched.
pub(super) const MAX_COMMITS: usize = 200_000;
/// A search can be stopped, and taken up again, after so many commits.
pub(super) const BATCH: usize = 1000;
/// Fewer commits are searched again in a few milliseconds.
const WORTH_SAVING: usize = 100;

/// What is known of each repository, by its own folder.
#[derive(Default)]
pub(super) struct Past(Mutex<HashMap<PathBuf, Arc<Mutex<Known>>>>);

#[derive(Default)]
struct Known {
    /// The files that cut the history short. If they change, a commit may have new ancestors.
    cuts: Option<[Stamp; 2]>,
    /// Commits that are harmless, with all their ancestors.
    tips: BTreeSet<String>,
    /// Other harmless commits, from a search that ended early.
    passed: HashSet<String>,
    /// The last answer, and the refs that it is for.
    answer: Option<(Vec<Stamp>, History)>,
}

pub(super) struct Search<'a> {
    pub(super) git: &'a Git,
    pub(super) repository: &'a Repository,
    pub(super) judge: Judge<'a>,
    pub(super) checkpoints: Option<&'a Path>,
    pub(super) ensure_live: EnsureLive<'a>,
    /// Whether the command has yet to start.
    pub(super) is_start: bool,
}

impl Past {
    /// For a judge who denies no more than this one's, and so can skip the same commits.
    pub(super) fn fork(&self, own: &Path) -> Self {
        let known = self.0.lock().get(own).cloned().unwrap_or_default();
        let known = known.lock();
        let copy = Known { cuts: known.cuts, tips: known.tips.clone(), ..Known::default() };
        Self(Mutex::new([(own.into(), Arc::new(Mutex::new(copy)))].into()))
    }

    /// Judges every file in all that refs and reflogs reach.
    pub(super) fn search(&self, search: &Search<'_>) -> Result<History, Error> {
        let Repository { own, common, .. } = search.repository;
        let known = self.0.lock().entry(own.clone()).or_default().clone();
        let mut known = known.lock();
        let refs = stamp_refs(search.repository);
        let cuts = ["shallow", "info/grafts"].map(|name| stamp(&common.join(name)));
        let checkpoint = search.checkpoints.map(|folder| {
            Checkpoint::new(folder, &format!("{common:?} {cuts:?} {}", search.judge.criteria()))
        });
        if known.cuts != Some(cuts) {
            let tips = checkpoint.as_ref().map(Checkpoint::load).unwrap_or_default();
            *known = Known { cuts: Some(cuts), tips, ..Known::default() };
        }
        if let Some((_, history)) = known.answer.as_ref().filter(|(then, _)| *then == refs) {
            return Ok(history.clone());
        }
        let history = match search.run(&mut known, checkpoint.as_ref())? {
            History::Harmless => search.untracked_in_stashes()?,
            closed => closed,
        };
        known.answer = Some((refs, history.clone()));
        Ok(history)
    }
}

impl Search<'_> {
    fn run(&self, known: &mut Known, checkpoint: Option<&Checkpoint>) -> Result<History, Error> {
        let Some(list) = self.commits_beyond(&known.tips)? else {
            return Ok(History::unanswered(&self.repository.own));
        };
        let commits = Vec::from_iter(list.lines().filter_map(|line| line.split(' ').next()));
        if commits.len() > MAX_COMMITS {
            return Ok(History::TooLong);
        }
        let pending = commits.iter().copied().filter(|it| !known.passed.contains(*it));
        for batch in Vec::from_iter(pending).chunks(BATCH) {
            (self.ensure_live)()?;
            match self.judge.commits(self.git, &self.repository.own, batch)? {
                History::Harmless => known.passed.extend(batch.iter().map(|it| it.to_string())),
                closed => return Ok(closed),
            }
        }

        let parents: HashSet<_> = list.lines().flat_map(|line| line.split(' ').skip(1)).collect();
        known.tips.retain(|tip| !parents.contains(&**tip));
        let tips = commits.iter().filter(|it| !parents.contains(*it));
        known.tips.extend(tips.map(|it| it.to_string()));
        known.passed = HashSet::new();
        if let Some(checkpoint) = checkpoint
            && commits.len() >= WORTH_SAVING
        {
            // Without it, the next host only searches again.
            drop(checkpoint.save(&known.tips));
        }
        Ok(History::Harmless)
    }

    /// `git stash -u` keeps untracked files in a stash's third parent.
    fn untracked_in_stashes(&self) -> Result<History, Error> {
        let Repository { own, common, .. } = self.repository;
        let may_have_stashes =
            ["logs/refs/stash", "reftable"].iter().any(|it| common.join(it).exists());
        if self.judge.secret_files.is_none() || !may_have_stashes {
            return Ok(History::Harmless);
        }
        let command = ["rev-list", "--ignore-missing", "-g", "--parents", "refs/stash", "--"];
        let Some(list) = self.git.output_in(own, &command, &[])? else {
            return Ok(History::Unknown);
        };
        let list = String::from_utf8_lossy(&list);
        let commits = Vec::from_iter(list.lines().filter_map(|line| line.split(' ').nth(3)));
        if commits.is_empty() {
            return Ok(History::Harmless);
        }
        Judge { are_tracked: false, ..self.judge }.commits(self.git, own, &commits)
    }

    /// In each line a commit and its parents, the newest first.
    fn commits_beyond(&self, tips: &BTreeSet<String>) -> Result<Option<String>, Error> {
        let limit = format!("--max-count={}", MAX_COMMITS + 1);
        let command =
            ["rev-list", "--ignore-missing", "--all", "--reflog", "--parents", &limit, "--stdin"];
        let excluded = String::from_iter(tips.iter().map(|tip| format!("^{tip}\n")));
        let list = self.git.output_in(&self.repository.own, &command, excluded.as_bytes())?;
        Ok(list.and_then(|list| String::from_utf8(list).ok()))
    }
}

/// Changes whenever a ref or a `HEAD` does. Git renames a ref into place, which changes its folder.
fn stamp_refs(repository: &Repository) -> Vec<Stamp> {
    let folders_in = |folder: &Path| {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| it.path())
    };
    let mut stamps = Vec::new();
    for own in repository.worktrees() {
        let files = ["HEAD", "logs/HEAD", "packed-refs", "reftable"];
        stamps.extend(files.map(|name| stamp(&own.join(name))));
        let mut folders = vec![own.join("refs")];
        while let Some(folder) = folders.pop() {
            stamps.push(stamp(&folder));
            folders.extend(folders_in(&folder));
        }
    }
    stamps
}
