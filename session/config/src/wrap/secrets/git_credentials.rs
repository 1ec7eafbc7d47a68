//! Credentials in a repository's own files, such as a token in a remote's URL.
//!
//! Git does not run without those files. So one that is denied gets a stand-in.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::secret_files::{MASK, is_among, within};

/// The folders of a `.git` that are large, and hold neither settings nor logs.
const DATA: [&str; 2] = ["lfs", "objects"];

/// What `git init` and `git clone` write. These spare most starts the time to compile the mask.
const PLAIN_KEYS: &str = "bare email fetch filemode ignorecase logallrefupdates merge name remote \
    repositoryformatversion url";

pub(super) struct GitFile {
    /// What rules call it.
    pub(super) name: String,
    pub(super) path: PathBuf,
    /// Its text, less the credentials.
    pub(super) stand_in: String,
}

/// Searches the repository around `root` and those at the `tops` in it, with their submodules and
/// worktrees.
pub(super) fn with_credentials(root: &Path, tops: &[PathBuf]) -> Vec<GitFile> {
    let own = tenure_exec::git_folder(root);
    let nested = tops.iter().filter_map(|top| tenure_exec::git_folder(top));
    let folders = BTreeSet::from_iter(nested.filter(|it| it.starts_with(root)).chain(own));
    let mut files = Vec::new();
    for folder in folders.iter().filter(|it| !it.ancestors().skip(1).any(|it| folders.contains(it)))
    {
        // Rules know a folder outside the root as `.git`.
        let name = within(root, folder).unwrap_or_else(|| ".git".to_owned());
        // A submodule may be called `objects` too.
        let is_data = |entry: &DirEntry| {
            is_among(&DATA, entry.file_name()) && entry.path().with_file_name("HEAD").exists()
        };
        let entries = WalkDir::new(folder).into_iter().filter_entry(|it| !is_data(it)).flatten();
        files.extend(entries.filter(|it| it.file_type().is_file()).filter_map(|entry| {
            let inner = within(folder, entry.path())?;
            let clean = match is_among(&["config", "config.worktree"], entry.file_name()) {
                true => setting_without_credentials,
                // `git pull URL` notes its URL there.
                false => inner.split('/').any(|part| part == "logs").then_some(without_users)?,
            };
            let stand_in = cleaned(&String::from_utf8_lossy(&fs::read(entry.path()).ok()?), clean)?;
            Some(GitFile { name: format!("{name}/{inner}"), path: entry.into_path(), stand_in })
        }));
    }
    files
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
