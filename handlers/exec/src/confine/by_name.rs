//! Judging a running command's calls by their paths, for the files that were not there at its start.

use std::path::Path;
use std::{fs, io};

use tenure_process::{Access, NameRules};

use super::Confined;
use super::git::{self, GIT, is_in_git};
use super::survey::{Findings, lock};

impl NameRules for Confined {
    fn withholds(&self, path: &Path, access: Access) -> bool {
        let (Some(name), rules) = (self.name_of(path), &self.survey.rules) else { return false };
        rules.is_own_file(&name)
            || !self.set.allow(path, access) && rules.limit_on(&name, access).is_some()
            || access == Access::Write
                && (self.is_closed_git_folder(path, &name) || self.is_obeyed_by_newcomer(path))
    }

    fn forbids_move(&self, from: &Path, to: &Path) -> bool {
        let is_judged =
            from.starts_with(&self.root) && !self.set.written().any(|it| from.starts_with(it));
        let may_be_limited = |to| self.survey.rules.may_limit_in(to, is_judged);
        self.holds_denied(from)
            || to.strip_prefix(&self.root).is_ok_and(may_be_limited)
                && self.would_be_denied(from, to)
    }

    fn note_new(&self, path: &Path) {
        lock(&self.made).add(path);
    }
}

impl Confined {
    pub(super) fn is_closed_git_folder(&self, path: &Path, relative: &Path) -> bool {
        is_in_git(relative)
            && !self.runs_git
            && !self.git.writable.iter().any(|folder| path.starts_with(folder))
            && !self.set.written().any(|set| path.starts_with(set) && is_in_git(set))
            && !self.survey.rules.allows_by_name(relative, Access::Write, GIT.as_ref())
    }

    /// A repository that somebody else has made since the start is neither covered nor swept.
    fn is_obeyed_by_newcomer(&self, path: &Path) -> bool {
        let Ok(relative) = path.strip_prefix(&self.root) else { return false };
        git::obeyed_at(relative).is_some_and(|(marker, name)| {
            !self.findings.contains_key(marker)
                && !lock(&self.made).may_hold(&self.root.join(marker))
                && !self.survey.rules.allows_by_name(relative, Access::Write, name)
        })
    }

    fn is_denied(&self, path: &Path) -> bool {
        let is_limited = |name| self.survey.rules.limit_on(name, Access::Write).is_some();
        path.strip_prefix(&self.root).is_ok_and(is_limited) && !self.set.allow(path, Access::Write)
    }

    fn holds_denied(&self, folder: &Path) -> bool {
        let rules = &self.survey.rules;
        let Ok(folder) = folder.strip_prefix(&self.root) else { return false };
        let holds_one = |found: Findings| {
            found.iter().any(|(path, it)| it.is_unsearched || self.is_denied(&self.root.join(path)))
        };
        rules.may_differ_in(folder, rules.standing(folder, true))
            && self.survey.look_at(folder).map_or(true, holds_one)
    }

    /// Whether anything in the folder `from` would have a denied path in `to`.
    fn would_be_denied(&self, from: &Path, to: &Path) -> bool {
        let mut folders = vec![(from.to_owned(), to.to_owned())];
        while let Some((from, to)) = folders.pop() {
            let entries = match fs::read_dir(from) {
                Ok(entries) => entries,
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(_) => return true,
            };
            for entry in entries.flatten() {
                let moved = to.join(entry.file_name());
                if self.is_denied(&moved) {
                    return true;
                }
                folders.extend(
                    entry.file_type().is_ok_and(|it| it.is_dir()).then(|| (entry.path(), moved)),
                );
            }
        }
        false
    }
}
