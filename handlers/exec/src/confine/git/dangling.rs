//! Whether Git still has a denied file that was staged or stashed, and then taken back.
//!
//! Nothing refers to such an object, so it has no name to judge. It is found by its content.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;

use parking_lot::Mutex;
use tenure_kernel::Error;

use super::cache::History;
use super::objects::ObjectStamps;
use super::on_disk::{Denied, by_object_id, denied_in};
use super::past::{BATCH, Search};
use super::query::{Stamp, stamp};
use super::versions::{changes_in, new_versions};

/// What is known of each repository, by its own folder.
#[derive(Default)]
pub(super) struct Dangling(Mutex<HashMap<PathBuf, Known>>);

#[derive(Default)]
struct Known {
    /// What the last search that found nothing was given.
    harmless: Option<(ObjectStamps, Vec<Stamp>, Denied)>,
    /// Each worktree's own folder at that time. Staging changes it, even if a hook then refuses.
    worktrees: HashMap<PathBuf, Stamp>,
    /// Whether a commit has an object, which can take long to learn.
    committed: HashMap<String, bool>,
}

impl Dangling {
    /// For a repository whose indexes and commits are harmless. `denied` is what the rules found in
    /// the root at a command's start.
    pub(super) fn search(
        &self,
        search: &Search<'_>,
        objects: &ObjectStamps,
        denied: &Denied,
    ) -> Result<History, Error> {
        let Search { git, repository, judge, .. } = search;
        let mut all = self.0.lock();
        // At a start, the rules have just gone over the root. Secret files were sought only once.
        let is_root_known =
            search.is_start && (judge.secret_files.is_none() || !all.contains_key(&repository.own));
        let known = all.entry(repository.own.clone()).or_default();
        let indexes = repository.worktrees().map(|own| stamp(&own.join("index"))).collect();
        let given = Some((objects.clone(), indexes, denied.clone()));
        if given == known.harmless {
            return Ok(History::Harmless);
        }

        let worktrees =
            HashMap::from_iter(repository.worktrees().map(|own| (own.clone(), stamp(&own))));
        let mut files = denied.clone();
        for (own, now) in &worktrees {
            let Some(top) = repository.top_of(own) else { continue };
            let needs_a_look = match *own == repository.own {
                true => !is_root_known || !top.starts_with(judge.root),
                false => known.worktrees.get(own) != Some(now),
            };
            if needs_a_look {
                files.extend(denied_in(git, own, &top, judge)?);
            }
        }
        let history = known.search(search, &by_object_id(files))?;
        if history == History::Harmless {
            (known.harmless, known.worktrees) = (given, worktrees);
        }
        Ok(history)
    }
}

impl Known {
    fn search(
        &mut self,
        search: &Search<'_>,
        files: &BTreeMap<String, PathBuf>,
    ) -> Result<History, Error> {
        let own = &search.repository.own;
        if files.is_empty() {
            return Ok(History::Harmless);
        }
        let list = |option: &str, input: &str| {
            let command = ["rev-list", "--objects", "--no-object-names", "--ignore-missing"];
            let command = [&command[..], &["--missing=allow-any", option]].concat();
            let list = search.git.output_in(own, &command, input.as_bytes())?;
            Ok::<_, Error>(list.and_then(|list| String::from_utf8(list).ok()))
        };
        let asked = String::from_iter(files.keys().map(|id| format!("{id}\n")));
        let Some(stored) = list("--stdin", &asked)? else {
            return Ok(History::unanswered(own));
        };
        if stored.is_empty() {
            return Ok(History::Harmless);
        }

        // Content that Git also has under an open name is no secret, as in a copy of a template.
        let staged = list("--indexed-objects", "")?.unwrap_or_default();
        let staged: HashSet<_> = staged.lines().collect();
        let unstaged = Vec::from_iter(stored.lines().filter(|id| !staged.contains(id)));
        let new = unstaged.iter().copied().filter(|id| !self.committed.contains_key(*id));
        let uncommitted = uncommitted(search, new.clone().map(str::as_bytes).collect())?;
        let answers = new.map(|id| (id.to_owned(), !uncommitted.contains(id.as_bytes())));
        self.committed.extend(Vec::from_iter(answers));
        let mut dangling = unstaged.into_iter().filter(|id| self.committed.get(*id) != Some(&true));
        let file = dangling.find_map(|id| files.get(id));
        Ok(file.map_or(History::Harmless, |file| History::Dangling(file.clone())))
    }
}

/// Those of `ids` that no commit has.
fn uncommitted<'a>(
    search: &Search<'_>,
    mut ids: HashSet<&'a [u8]>,
) -> Result<HashSet<&'a [u8]>, Error> {
    if ids.is_empty() {
        return Ok(ids);
    }
    let (git, own) = (search.git, &search.repository.own);
    let list = git.output_in(own, &["rev-list", "--all", "--reflog"], &[])?.unwrap_or_default();
    for batch in Vec::from_iter(String::from_utf8_lossy(&list).lines()).chunks(BATCH) {
        (search.ensure_live)()?;
        for (id, _) in new_versions(&changes_in(git, own, batch)?.unwrap_or_default()) {
            ids.remove(id);
        }
        if ids.is_empty() {
            break;
        }
    }
    Ok(ids)
}
