//! One search of a repository for files that may not be read, and what it asks Git.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use tenure_kernel::Error;

use super::locate::Repository;
use super::query::Git;
use super::versions::Judge;
use crate::EnsureLive;

/// A longer history would delay the first command by minutes, so it is closed unsearched.
pub(super) const MAX_COMMITS: usize = 200_000;
/// A search can be stopped, and taken up again, after so many commits.
pub(super) const BATCH: usize = 1000;

pub(super) struct Search<'a> {
    pub(super) git: &'a Git,
    pub(super) repository: &'a Repository,
    /// The own folder of each of its worktrees.
    pub(super) worktrees: &'a [PathBuf],
    pub(super) judge: Judge<'a>,
    pub(super) checkpoints: Option<&'a Path>,
    pub(super) ensure_live: EnsureLive<'a>,
    /// Whether the command has yet to start.
    pub(super) is_start: bool,
}

impl Search<'_> {
    /// Gives Git one line for each of `input`. `None` if it fails.
    pub(super) fn ask(
        &self,
        command: &[&str],
        input: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Option<Vec<u8>>, Error> {
        (self.ensure_live)()?;
        let input = String::from_iter(input.into_iter().map(|it| format!("{}\n", it.as_ref())));
        self.git.output_in(&self.repository.own, command, input.as_bytes())
    }

    /// As [`ask`](Self::ask), for an answer that has no names or content.
    pub(super) fn list(
        &self,
        command: &[&str],
        input: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Option<String>, Error> {
        Ok(self.ask(command, input)?.and_then(|list| String::from_utf8(list).ok()))
    }

    /// In each line a commit and its parents, the newest first.
    pub(super) fn commits_beyond(&self, tips: &BTreeSet<String>) -> Result<Option<String>, Error> {
        let limit = format!("--max-count={}", MAX_COMMITS + 1);
        let command =
            ["rev-list", "--ignore-missing", "--all", "--reflog", "--parents", &limit, "--stdin"];
        self.list(&command, tips.iter().map(|tip| format!("^{tip}")))
    }
}

/// The first word of each line.
pub(super) fn ids_in(list: &str) -> impl Iterator<Item = &str> {
    list.lines().filter_map(|line| line.split(' ').next())
}
