//! Credentials in a repository's own files, such as a token in a remote's URL.
//!
//! Git does not run without those files. So one that is denied gets a stand-in.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::signs::{MASK, is_among};
use super::within;

/// The folders of a `.git` that are large, and hold neither settings nor logs.
const DATA: [&str; 2] = ["lfs", "objects"];

/// What `git init` and `git clone` write. These spare most starts the time to compile the mask.
const PLAIN_KEYS: &str = "bare email fetch filemode ignorecase logallrefupdates merge name remote \
    repositoryformatversion url";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum GitFile {
    Settings,
    /// `git pull URL` notes its URL there.
    Log,
}

impl GitFile {
    /// The text of `file` less its credentials, if it has any.
    pub(super) fn without_credentials(self, file: &Path) -> Option<String> {
        let clean =
            if self == Self::Log { log_without_credentials } else { setting_without_credentials };
        let bytes = file.is_file().then(|| fs::read(file))?.ok()?;
        cleaned(&String::from_utf8_lossy(&bytes), clean)
    }
}

/// The folders of the repository around a root and of those in it. They hold those of their
/// submodules and worktrees.
pub(super) struct GitFolders {
    root: PathBuf,
    folders: Vec<PathBuf>,
}

impl GitFolders {
    /// `tops` are the folders in `root` that have a `.git`.
    pub(super) fn new(root: &Path, tops: &[PathBuf]) -> Self {
        let own = tenure_exec::git_folder(root);
        let nested = tops.iter().filter_map(|top| tenure_exec::git_folder(top));
        let all = BTreeSet::from_iter(nested.filter(|it| it.starts_with(root)).chain(own));
        let outermost = all.iter().filter(|it| !it.ancestors().skip(1).any(|it| all.contains(it)));
        Self { root: root.into(), folders: outermost.cloned().collect() }
    }

    /// What `file` is to Git, also in a repository that was cloned later.
    pub(super) fn kind_of(&self, file: &Path) -> Option<GitFile> {
        let is_settings = is_among(&["config", "config.worktree"], file.file_name()?);
        let is_folder =
            |it: &&Path| it.ends_with(".git") || self.folders.iter().any(|own| own == it);
        let has_logs = |path: &Path| path.iter().any(|part| part == "logs");
        let folder =
            (is_settings || has_logs(file)).then(|| file.ancestors().find(is_folder))??;
        let is_log = has_logs(file.strip_prefix(folder).ok()?);
        if is_settings { Some(GitFile::Settings) } else { is_log.then_some(GitFile::Log) }
    }

    /// Rules know a folder outside the root as `.git`. This is where such a `name` leads.
    pub(super) fn path_of(&self, name: &str) -> Option<PathBuf> {
        let outside = self.folders.iter().find(|it| !it.starts_with(&self.root))?;
        Some(outside.join(name.strip_prefix(".git/")?))
    }

    /// By the names that rules know them by.
    pub(super) fn files_with_credentials(&self) -> Vec<String> {
        // A submodule may be called `objects` too.
        let is_data = |entry: &DirEntry| {
            is_among(&DATA, entry.file_name()) && entry.path().with_file_name("HEAD").exists()
        };
        let mut files = Vec::new();
        for folder in &self.folders {
            let name = within(&self.root, folder).unwrap_or_else(|| ".git".to_owned());
            let entries =
                WalkDir::new(folder).into_iter().filter_entry(|it| !is_data(it)).flatten();
            files.extend(entries.filter(|it| it.file_type().is_file()).filter_map(|entry| {
                self.kind_of(entry.path())?.without_credentials(entry.path())?;
                Some(format!("{name}/{}", within(folder, entry.path())?))
            }));
        }
        files
    }
}

/// `None` if no line changes.
fn cleaned(text: &str, clean: fn(&str) -> String) -> Option<String> {
    // A value may go on in the next line.
    let text = text.replace("\\\r\n", "").replace("\\\n", "");
    let lines = Vec::from_iter(text.lines().map(clean));
    lines.iter().ne(text.lines()).then(|| lines.join("\n") + "\n")
}

/// A line that may hold one is left out whole, since a part of it might not be a valid line.
fn setting_without_credentials(line: &str) -> String {
    let line = without_users(line);
    let key = line.split('=').next().unwrap_or_default().trim().to_lowercase();
    let is_plain = key.starts_with('[') && key.ends_with(']')
        || PLAIN_KEYS.split(' ').any(|it| it == key) && !line.contains('?');
    let is_secret = key.ends_with("extraheader")
        || key.ends_with("pass")
        || key.ends_with("proxy") && line.contains('@')
        || !is_plain && MASK.apply(&line) != line;
    match is_secret {
        true if key.starts_with('[') => "[hidden]".to_owned(),
        true => String::new(),
        false => line,
    }
}

/// What quotes a commit's subject is left alone: the history shows that anyway.
fn log_without_credentials(line: &str) -> String {
    let action = line.split_once('\t').and_then(|(_, message)| message.split([' ', ':']).next());
    match action {
        Some("am" | "cherry-pick" | "commit" | "rebase" | "revert") => line.to_owned(),
        _ => without_users(line),
    }
}

/// A token stands in a URL as the user's name as often as it does as the password.
fn without_users(line: &str) -> String {
    let mut parts = Vec::from_iter(line.split("://"));
    for at in 1..parts.len() {
        let authority = parts[at].split(['/', '"']).next().unwrap_or_default();
        if let Some(end) = authority.rfind('@').filter(|_| !parts[at - 1].ends_with("ssh")) {
            parts[at] = &parts[at][end + 1..];
        }
    }
    parts.join("://")
}
