//! Judging a running command's calls by their paths, for the files that were not there at its start.

use std::path::Path;
use std::{fs, io};

use tenure_fs::{READ, WRITE};
use tenure_process::{Access, NameRules};

use super::Confined;
use super::file_rules::Findings;
use super::git::{self, GIT, Reader, is_in_git};

impl NameRules for Confined {
    fn withholds(&self, path: &Path, access: Access) -> bool {
        let (Some(name), rules) = (self.name_of(path), &self.scan.rules) else {
            // A rotation makes a new audit log, which no mount covers.
            return self.own_files.iter().any(|own| own == path);
        };
        if self.readable.iter().any(|file| file == path) {
            return access == Access::Write;
        }
        let is_withheld = rules.is_own_file(&name)
            || !self.configured.allow(path, access)
                && (rules.limit_on(&name, access).is_some()
                    || self.is_screened(path, &name, access))
            || access == Access::Read && self.why_history_closed(path).is_some()
            || access == Access::Write
                && (self.is_closed_git_folder(path, &name)
                    || self.controls_new_repository(path)
                    || self.lacks_rule(path, false));
        // The write goes ahead next, and nothing else is told of it.
        if access == Access::Write && !is_withheld {
            self.screen.iter().for_each(|screen| screen.note_write(path));
            self.changes.iter().filter(|_| !is_in_git(&name)).for_each(|it| it.note(path));
        }
        is_withheld
    }

    fn allows_folder(&self, path: &Path) -> bool {
        let leads_on = |folder| self.scan.rules.may_write_in(folder);
        self.has_open_folders && path.strip_prefix(&self.root).is_ok_and(leads_on)
    }

    fn allows_listing(&self, path: &Path) -> bool {
        // Git looks for new files from the top down.
        self.root.starts_with(path)
            && self.git.index.as_ref().is_some_and(|it| path.starts_with(&it.top))
    }

    fn stand_in(&self, path: &Path) -> Option<Vec<u8>> {
        let is_withheld = || self.withholds(path, Access::Read);
        if let Some(text) = self.screen.as_ref().and_then(|screen| screen.stand_in(path)) {
            return is_withheld().then(|| text.into_bytes());
        }
        self.git.index.as_ref()?.stand_in(path).filter(|_| !is_withheld())
    }

    fn forbids_move(&self, from: &Path, to: &Path) -> bool {
        let is_judged = from.starts_with(&self.root)
            && !self.configured.written().any(|it| from.starts_with(it));
        let may_be_limited = |to| self.scan.rules.may_limit_in(to, is_judged);
        // Under another name, a history would not be judged.
        let is_closed = |marker: &Path| self.why_history_closed(&marker.join("HEAD")).is_some();
        self.holds_denied(from)
            || git::marker_around(from).is_some_and(is_closed)
            || self.lacks_rule(to, true)
            || to.strip_prefix(&self.root).is_ok_and(may_be_limited)
                && self.would_be_denied(from, to)
            || self.screen.as_ref().is_some_and(|screen| !screen.admit_move(from, to))
    }

    fn note_new(&self, path: &Path) {
        self.created.lock().add(path);
    }
}

impl Confined {
    /// If `path` lies in a repository that has come to hold a denied file since the start.
    pub(super) fn why_history_closed(&self, path: &Path) -> Option<String> {
        let rules = &*self.scan.rules;
        let is_named = |marker: &Path| {
            let is_allowed = |name: &Path| rules.allows_by_name(name, Access::Read, GIT.as_ref());
            self.configured.names(marker, Access::Read)
                || marker.strip_prefix(&self.root).is_ok_and(is_allowed)
        };
        let reader = Reader {
            rules,
            cache: &self.scan.git,
            is_allowed: &|file| self.is_allowed_by_name(file),
            has_written: &|file| self.has_written(file),
            is_own: &|file| self.created.lock().has(file),
            is_named: &is_named,
        };
        self.git.histories.as_ref()?.why_closed(path, &reader)
    }

    fn is_allowed_by_name(&self, file: &Path) -> bool {
        let Ok(name) = file.strip_prefix(&self.root) else { return false };
        let is_named = |last| self.scan.rules.allows_by_name(name, Access::Read, last);
        self.configured.allow(file, Access::Read) || name.file_name().is_some_and(is_named)
    }

    fn has_written(&self, file: &Path) -> bool {
        let is_unlimited = |name| self.scan.rules.limit_on(name, Access::Read).is_none();
        file.strip_prefix(&self.root).is_ok_and(is_unlimited)
            && self.screen.as_ref().is_some_and(|screen| screen.exempts(file))
    }

    /// `name` is what rules call the file at `path`.
    pub(super) fn is_screened(&self, path: &Path, name: &Path, access: Access) -> bool {
        let permission = if access == Access::Read { READ } else { WRITE };
        let is_named = |last| self.scan.rules.allows_by_name(name, access, last);
        self.screen.as_ref().is_some_and(|screen| screen.withholds(path, permission))
            && !name.file_name().is_some_and(is_named)
    }

    /// Whether nothing allows writing `path`, although it may lie in a folder that was granted.
    fn lacks_rule(&self, path: &Path, is_folder: bool) -> bool {
        let lacks_one = |name| !self.scan.rules.judge_from_root(name, is_folder).rights.write;
        self.has_open_folders
            && path.strip_prefix(&self.root).is_ok_and(lacks_one)
            && !self.configured.allow(path, Access::Write)
    }

    pub(super) fn is_closed_git_folder(&self, path: &Path, relative: &Path) -> bool {
        if self.is_copy {
            return is_in_git(relative);
        }
        is_in_git(relative)
            && !self.runs_git
            && !self.git.writable.iter().any(|folder| path.starts_with(folder))
            && !self.configured.written().any(|top| path.starts_with(top) && is_in_git(top))
            && !self.scan.rules.allows_by_name(relative, Access::Write, GIT.as_ref())
    }

    /// Whether `path` controls a repository that somebody else has made since the start. No mount
    /// covers such a file, and no sweep checks it.
    fn controls_new_repository(&self, path: &Path) -> bool {
        let Ok(relative) = path.strip_prefix(&self.root) else { return false };
        git::control_file_at(relative).is_some_and(|(marker, name)| {
            !self.findings.contains_key(marker)
                && !self.created.lock().may_hold(&self.root.join(marker))
                && !self.scan.rules.allows_by_name(relative, Access::Write, name)
        })
    }

    fn is_denied(&self, path: &Path) -> bool {
        let is_limited = |name| self.scan.rules.limit_on(name, Access::Write).is_some();
        path.strip_prefix(&self.root).is_ok_and(is_limited)
            && !self.configured.allow(path, Access::Write)
    }

    fn holds_denied(&self, folder: &Path) -> bool {
        let rules = &self.scan.rules;
        let Ok(folder) = folder.strip_prefix(&self.root) else { return false };
        let holds_one = |found: Findings| {
            found.iter().any(|(path, it)| it.is_unsearched || self.is_denied(&self.root.join(path)))
        };
        rules.may_differ_in(folder, rules.judge_from_root(folder, true))
            && self.scan.findings_at(folder).map_or(true, holds_one)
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
