//! Judging objects by their ids alone.
//!
//! A commit names its files, and a blob is judged by its content. What Git also has under an open
//! name is no secret. Learning that can take a walk through the whole history, so it is asked only
//! of many objects at once, or of one that would close the history.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use tenure_kernel::Error;
use tenure_support::secrets::is_template;

use super::cache::{Cache, History, names_in};
use super::likeness::{Originals, Templates};
use super::on_disk::START_BYTES;
use super::query::next_object;
use super::search::{BATCH, Search, ids_in};
use super::versions::{
    Judge, LIST_OBJECTS, Standing, by_presence, changes_in, new_versions, version_in,
};

/// Up to so many objects, or bytes, are sooner read than sought in the history.
const FEW_OBJECTS: usize = 1000;
const FEW_BYTES: usize = 8 << 20;
/// A larger blob is not read.
const MAX_BYTES: usize = 64 << 20;
const MAX_TEMPLATES: usize = 256;

type Ids = BTreeSet<String>;

pub(super) struct Unnamed<'a> {
    pub(super) search: &'a Search<'a>,
    /// It has found the indexes and the commits harmless.
    pub(super) cache: &'a Cache,
    /// The denied files.
    pub(super) originals: &'a [PathBuf],
}

impl Unnamed<'_> {
    /// Leaves in `ids` the blobs whose content decides.
    pub(super) fn judge(&self, ids: &mut Ids) -> Result<History, Error> {
        self.remove_named(ids, FEW_OBJECTS)?;
        let Some(objects) = self.describe(ids)? else { return Ok(History::Unknown) };
        ids.retain(|id| objects.blobs.contains_key(id));
        for batch in objects.commits.chunks(BATCH) {
            if let History::Committed(file) = self.judge_commits(batch, ids)? {
                return Ok(History::Dangling(Some(file)));
            }
        }
        if ids.is_empty() || self.originals.is_empty() && self.search.judge.secret_files.is_none() {
            return Ok(History::Harmless);
        }
        if ids.iter().filter_map(|id| objects.blobs.get(id)).sum::<usize>() > FEW_BYTES {
            self.remove_named(ids, 0)?;
        }
        self.judge_blobs(ids, &objects.blobs)
    }

    /// Removes from `blobs` what `commits` have under open names. Git fails on a commit that has
    /// been pruned in part, which leaves its blobs to be judged by content.
    fn judge_commits(&self, commits: &[String], blobs: &mut Ids) -> Result<History, Error> {
        let Search { git, repository, judge, .. } = self.search;
        let changes = changes_in(self.search, commits)?.unwrap_or_default();
        // One may be a stash's, with files that were never tracked.
        let strict = Judge { are_tracked: false, ..*judge };
        let (open, others): (Vec<_>, Vec<_>) =
            new_versions(&changes).partition(|(_, file)| strict.standing(file) == Standing::Open);
        for (id, _) in open {
            blobs.remove(&*String::from_utf8_lossy(id));
        }
        if others.is_empty() {
            return Ok(History::Harmless);
        }
        // A partial clone never prunes a commit, and so must not be closed for what it lacks.
        let [present, _] = by_presence(git, &repository.own, others)?.unwrap_or_default();
        judge.versions(git, &repository.own, present.into_iter(), History::Committed)
    }

    fn judge_blobs(&self, ids: &mut Ids, sizes: &Sizes) -> Result<History, Error> {
        let originals = Originals::read(self.originals);
        let verdict = |content: &[u8]| match originals.nearest(content) {
            Some(file) => Some(History::Dangling(Some(file.into()))),
            None => (self.search.judge.secret_files)
                .filter(|it| it.is_secret_file(content))
                .map(|_| History::Dangling(None)),
        };
        let (mut templates, mut found) = (None, BTreeMap::new());
        for batch in batches(ids, sizes) {
            let Some(output) = self.search.ask(&["cat-file", "--batch"], &batch)? else {
                return Ok(History::Unknown);
            };
            let mut rest = &output[..];
            for id in batch {
                let content = start_of(next_object(&mut rest).unwrap_or_default());
                if verdict(content).is_none() {
                    continue;
                }
                let templates = match &templates {
                    Some(known) => known,
                    None => templates.insert(self.templates()?),
                };
                found.extend(verdict(&templates.subtract_from(content)).map(|it| (id.clone(), it)));
            }
        }

        let mut dangling = found.keys().cloned().collect();
        self.remove_named(&mut dangling, 0)?;
        ids.retain(|id| !found.contains_key(id));
        Ok(dangling.first().and_then(|id| found.remove(id)).unwrap_or(History::Harmless))
    }

    /// Removes what a harmless index or commit has, until `enough` are left.
    fn remove_named(&self, ids: &mut Ids, enough: usize) -> Result<(), Error> {
        let Self { search, cache, .. } = self;
        if ids.len() > enough {
            let entries = cache.harmless_entries(search);
            for (id, _) in names_in(&entries).filter_map(version_in) {
                ids.remove(&*String::from_utf8_lossy(id));
            }
        }
        if ids.len() <= enough {
            return Ok(());
        }
        // A commit that has come since is not judged, and a stash that has gone is so no longer.
        let all = search.commits_beyond(&Ids::new())?;
        let new = search.commits_beyond(&cache.past.harmless_tips(&search.repository.own))?;
        let Some((all, new)) = all.zip(new) else { return Ok(()) };
        let new: HashSet<_> = ids_in(&new).collect();
        for batch in Vec::from_iter(ids_in(&all).filter(|it| !new.contains(it))).chunks(BATCH) {
            for id in ids_in(&search.list(&LIST_OBJECTS, batch)?.unwrap_or_default()) {
                ids.remove(id);
            }
            if ids.len() <= enough {
                break;
            }
        }
        Ok(())
    }

    /// The tracked files that look like secret ones, and are open.
    fn templates(&self) -> Result<Templates, Error> {
        let Self { search, cache, .. } = self;
        let entries = cache.harmless_entries(search);
        let ids = (names_in(&entries).filter_map(version_in))
            .filter(|(_, it)| is_template(it) || search.judge.standing(it) == Standing::Suspect)
            .map(|(id, _)| String::from_utf8_lossy(id).into_owned());
        let blobs = self.describe(&ids.take(MAX_TEMPLATES).collect())?.unwrap_or_default().blobs;
        let small = blobs.iter().filter(|(_, size)| **size < START_BYTES).map(|(id, _)| id);
        let output = search.ask(&["cat-file", "--batch"], small)?.unwrap_or_default();
        let (mut rest, mut templates) = (&output[..], Templates::default());
        std::iter::from_fn(|| next_object(&mut rest)).for_each(|content| templates.add(content));
        Ok(templates)
    }

    /// `None` if Git fails.
    fn describe(&self, ids: &Ids) -> Result<Option<Objects>, Error> {
        let mut objects = Objects::default();
        if ids.is_empty() {
            return Ok(Some(objects));
        }
        let Some(list) = self.search.list(&["cat-file", "--batch-check"], ids)? else {
            return Ok(None);
        };
        for line in list.lines() {
            match Vec::from_iter(line.split(' '))[..] {
                [id, "commit", _] => objects.commits.push(id.into()),
                [id, "blob", size] => {
                    let size = size.parse().ok().filter(|size| *size <= MAX_BYTES);
                    objects.blobs.extend(size.map(|size| (id.into(), size)));
                }
                _ => {}
            }
        }
        Ok(Some(objects))
    }
}

#[derive(Default)]
struct Objects {
    commits: Vec<String>,
    blobs: Sizes,
}

/// By id.
type Sizes = BTreeMap<String, usize>;

/// Groups `ids` so that none holds much memory.
fn batches<'a>(ids: &'a Ids, sizes: &Sizes) -> Vec<Vec<&'a String>> {
    let (mut batches, mut bytes) = (BTreeMap::<_, Vec<_>>::new(), 0);
    for id in ids {
        batches.entry(bytes / FEW_BYTES).or_default().push(id);
        bytes += sizes.get(id).unwrap_or(&0);
    }
    batches.into_values().collect()
}

fn start_of(content: &[u8]) -> &[u8] {
    content.get(..START_BYTES).unwrap_or(content)
}
