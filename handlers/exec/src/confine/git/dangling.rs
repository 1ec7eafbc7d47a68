//! Whether Git still has a denied file that was staged, stashed or committed, and then taken back.
//!
//! No ref leads to such an object. So each new object is looked at, once.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tenure_kernel::Error;

use super::cache::{Cache, History};
use super::checkpoint::Checkpoint;
use super::objects::{ObjectStamps, objects_in};
use super::on_disk::{Denied, denied_in, files_beneath};
use super::per_repository::PerRepository;
use super::query::{Stamp, stamp};
use super::search::Search;
use super::unnamed::Unnamed;

/// This bounds what a large denied folder adds to a start.
const MAX_DENIED_ENTRIES: usize = 1024;

#[derive(Default)]
pub(super) struct Dangling(PerRepository<Known>);

#[derive(Default)]
struct Known {
    answer: Option<(Question, History)>,
    /// What is denied in each worktree, as of a stamp of its own folder. Staging changes that, even
    /// if a hook then refuses.
    worktrees: HashMap<PathBuf, (Stamp, Denied)>,
    cleared: Option<Cleared>,
}

/// What an answer depends on.
#[derive(PartialEq)]
struct Question {
    objects: ObjectStamps,
    indexes: Vec<Stamp>,
    tips: BTreeSet<String>,
    denied: Denied,
}

/// What the last search that found nothing had before it.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
struct Cleared {
    /// See [`ObjectStamps::files`].
    files: BTreeSet<String>,
    /// The blobs in them that were judged by content, as no name was found for them.
    blobs: BTreeSet<String>,
    /// The denied files that those were compared with.
    originals: BTreeSet<Stamp>,
}

/// What one command knows of a repository's objects.
pub(super) struct Given<'a> {
    pub(super) objects: &'a ObjectStamps,
    /// What the rules found in the root at its start.
    pub(super) denied: &'a Denied,
    /// Whether it has made a file in `objects` itself, and so knows what is in that.
    pub(super) is_own: &'a dyn Fn(&Path) -> bool,
}

impl Dangling {
    /// For a judge who denies no more than this one's, and so can skip the same objects.
    pub(super) fn fork(&self, own: &Path) -> Self {
        Self(self.0.fork(own, |it| Known { cleared: it.cleared.clone(), ..Known::default() }))
    }

    /// For a repository whose indexes and commits `cache` has found harmless.
    pub(super) fn search(
        &self,
        search: &Search<'_>,
        cache: &Cache,
        given: &Given<'_>,
    ) -> Result<History, Error> {
        let known = self.0.of(&search.repository.own);
        let mut known = known.lock();
        let question = Question {
            objects: given.objects.clone(),
            indexes: search.worktrees.iter().map(|own| stamp(&own.join("index"))).collect(),
            tips: cache.past.harmless_tips(&search.repository.own),
            denied: given.denied.clone(),
        };
        if let Some((_, history)) = known.answer.as_ref().filter(|(then, _)| *then == question) {
            return Ok(history.clone());
        }
        let history = known.search(search, cache, given)?;
        // A repack may have been under way.
        known.answer = (history != History::Unknown).then(|| (question, history.clone()));
        Ok(history)
    }
}

impl Known {
    fn search(
        &mut self,
        search: &Search<'_>,
        cache: &Cache,
        given: &Given<'_>,
    ) -> Result<History, Error> {
        let (own, files) = (&search.repository.own, given.objects.files());
        let Some(originals) = self.denied_files(search, given.denied)? else {
            return Ok(History::unanswered(own));
        };
        let checkpoint = Checkpoint::of(search, "objects");
        let saved = || checkpoint.as_ref().and_then(Checkpoint::load).unwrap_or_default();
        let before = self.cleared.get_or_insert_with(saved);

        let stamps = originals.iter().map(|file| stamp(file)).collect();
        let mut now = Cleared { files, blobs: before.blobs.clone(), originals: stamps };
        let is_still_valid =
            now.originals.is_subset(&before.originals) && now.files.is_superset(&before.files);
        let mut ids = if is_still_valid { BTreeSet::new() } else { std::mem::take(&mut now.blobs) };
        let folder = search.repository.common.join("objects");
        for file in
            now.files.difference(&before.files).filter(|it| !(given.is_own)(&folder.join(it)))
        {
            let Some(objects) = objects_in(search, file)? else { return Ok(History::Unknown) };
            ids.extend(objects);
        }

        let history = Unnamed { search, cache, originals: &originals }.judge(&mut ids)?;
        now.blobs.append(&mut ids);
        if history == History::Harmless && now != *before {
            drop(checkpoint.map(|it| it.save(&now)));
            *before = now;
        }
        Ok(history)
    }

    /// Those of all worktrees. `None` if Git fails.
    fn denied_files(
        &mut self,
        search: &Search<'_>,
        in_root: &Denied,
    ) -> Result<Option<Vec<PathBuf>>, Error> {
        let Search { repository, judge, .. } = search;
        // At a start, the rules have just gone over the root. Secret files were sought only once.
        let is_root_known = search.is_start
            && (judge.secret_files.is_none() || self.cleared.is_none())
            && repository.top().starts_with(judge.root);
        let mut denied = in_root.clone();
        for own in search.worktrees.iter().filter(|own| **own != repository.own || !is_root_known) {
            let Some(top) = repository.top_of(own) else { continue };
            let now = stamp(own);
            if *own == repository.own || self.worktrees.get(own).is_none_or(|it| it.0 != now) {
                match denied_in(search, own, &top)? {
                    Some(found) => self.worktrees.insert(own.clone(), (now, found)),
                    None if repository.is_being_removed(own) => continue,
                    None => return Ok(None),
                };
            }
            denied.extend(self.worktrees.get(own).into_iter().flat_map(|it| it.1.clone()));
        }
        denied.sort();
        denied.dedup();
        Ok(Some(files_beneath(denied.into(), MAX_DENIED_ENTRIES)))
    }
}
