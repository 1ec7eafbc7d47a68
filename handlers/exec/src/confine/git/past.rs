//! Whether earlier commits hold a file that may not be read.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use tenure_kernel::Error;

use super::cache::History;
use super::checkpoint::Checkpoint;
use super::locate::Repository;
use super::per_repository::PerRepository;
use super::query::{Stamp, stamp};
use super::search::{BATCH, MAX_COMMITS, Search, ids_in};
use super::versions::Judge;

/// Fewer commits are searched again in a few milliseconds.
const WORTH_SAVING: usize = 100;

#[derive(Default)]
pub(super) struct Past(PerRepository<Known>);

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

impl Past {
    /// For a judge who denies no more than this one's, and so can skip the same commits.
    pub(super) fn fork(&self, own: &Path) -> Self {
        let keep = |it: &Known| Known { cuts: it.cuts, tips: it.tips.clone(), ..Known::default() };
        Self(self.0.fork(own, keep))
    }

    /// Commits that are harmless, with all their ancestors.
    pub(super) fn harmless_tips(&self, own: &Path) -> BTreeSet<String> {
        self.0.of(own).lock().tips.clone()
    }

    /// Judges every file in all that refs and reflogs reach.
    pub(super) fn search(&self, search: &Search<'_>) -> Result<History, Error> {
        let Repository { own, common, .. } = search.repository;
        let known = self.0.of(own);
        let mut known = known.lock();
        let refs = stamp_refs(search.worktrees);
        let cuts = ["shallow", "info/grafts"].map(|name| stamp(&common.join(name)));
        let checkpoint = Checkpoint::of(search, &format!("commits {cuts:?}"));
        if known.cuts != Some(cuts) {
            let tips = checkpoint.as_ref().and_then(Checkpoint::load).unwrap_or_default();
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
        let commits = Vec::from_iter(ids_in(&list));
        if commits.len() > MAX_COMMITS {
            return Ok(History::TooLong);
        }
        let pending = commits.iter().copied().filter(|it| !known.passed.contains(*it));
        for batch in Vec::from_iter(pending).chunks(BATCH) {
            match self.judge.commits(self, batch)? {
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
            drop(checkpoint.save(&known.tips));
        }
        Ok(History::Harmless)
    }

    /// `git stash -u` keeps untracked files in a stash's third parent.
    fn untracked_in_stashes(&self) -> Result<History, Error> {
        let common = &self.repository.common;
        let may_have_stashes =
            ["logs/refs/stash", "reftable"].iter().any(|it| common.join(it).exists());
        if self.judge.secret_files.is_none() || !may_have_stashes {
            return Ok(History::Harmless);
        }
        let command = ["rev-list", "--ignore-missing", "-g", "--parents", "refs/stash", "--"];
        let Some(list) = self.list(&command, [""; 0])? else { return Ok(History::Unknown) };
        let commits = Vec::from_iter(list.lines().filter_map(|line| line.split(' ').nth(3)));
        if commits.is_empty() {
            return Ok(History::Harmless);
        }
        Judge { are_tracked: false, ..self.judge }.commits(self, &commits)
    }
}

/// Changes whenever a ref or a `HEAD` does. Git renames a ref into place, which changes its folder.
fn stamp_refs(worktrees: &[PathBuf]) -> Vec<Stamp> {
    let folders_in = |folder: &Path| {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| it.path())
    };
    let mut stamps = Vec::new();
    for own in worktrees {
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
