//! Whether Git still has a denied file that was staged or stashed, and then taken back.
//!
//! Nothing refers to such an object, so it has no name to judge. It is found by its content.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use sha2::Digest;
use tenure_kernel::Error;

use super::cache::History;
use super::query::{Git, Stamp, stamp};

/// These bound what a deny of a large folder adds to a start.
const MAX_ENTRIES: usize = 1024;
const MAX_BYTES: u64 = 64 << 10;

/// Files and folders that may not be read, by their absolute paths.
pub(super) type Denied = Vec<PathBuf>;

/// What is known of each repository, by its own folder.
#[derive(Default)]
pub(super) struct Dangling(Mutex<HashMap<PathBuf, Known>>);

#[derive(Default)]
struct Known {
    /// The index and the files of the last search, if it found nothing. Staging changes the index.
    harmless: Option<(Stamp, Denied)>,
    /// Whether a commit has an object, which can take long to learn.
    committed: HashMap<String, bool>,
}

impl Dangling {
    /// For a repository whose index and commits are harmless.
    pub(super) fn search(&self, git: &Git, own: &Path, denied: &Denied) -> Result<History, Error> {
        let mut all = self.0.lock();
        let known = all.entry(own.into()).or_default();
        let index = stamp(&own.join("index"));
        let is_known = known.harmless.as_ref().is_some_and(|it| (it.0, &it.1) == (index, denied));
        if is_known || index.is_none() {
            return Ok(History::Harmless);
        }
        let history = known.search(git, own, &by_object_id(denied))?;
        known.harmless = (history == History::Harmless).then(|| (index, denied.clone()));
        Ok(history)
    }
}

impl Known {
    fn search(
        &mut self,
        git: &Git,
        own: &Path,
        files: &BTreeMap<String, PathBuf>,
    ) -> Result<History, Error> {
        if files.is_empty() {
            return Ok(History::Harmless);
        }
        let list = |option: &str, input: &str| {
            let command = ["rev-list", "--objects", "--no-object-names", "--ignore-missing"];
            let command = [&command[..], &["--missing=allow-any", option]].concat();
            let list = git.output_in(own, &command, input.as_bytes())?;
            Ok::<_, Error>(list.and_then(|list| String::from_utf8(list).ok()))
        };
        let asked = String::from_iter(files.keys().map(|id| format!("{id}\n")));
        let Some(stored) = list("--stdin", &asked)? else { return Ok(History::Unknown) };
        if stored.is_empty() {
            return Ok(History::Harmless);
        }

        // Content that Git also has under an open name is no secret, as in a copy of a template.
        let staged = list("--indexed-objects", "")?.unwrap_or_default();
        let staged: HashSet<_> = staged.lines().collect();
        let unstaged = stored.lines().filter(|id| !staged.contains(id));
        for (id, file) in unstaged.filter_map(|id| files.get_key_value(id)) {
            let is_committed = || is_committed(git, own, id);
            if !*self.committed.entry(id.clone()).or_insert_with(is_committed) {
                return Ok(History::Dangling(file.clone()));
            }
        }
        Ok(History::Harmless)
    }
}

/// False also if the history is too long to tell in time.
fn is_committed(git: &Git, own: &Path, id: &str) -> bool {
    // Unlike `git log`, these obey no setting that runs a program.
    let Ok(Some(commits)) = git.output_in(own, &["rev-list", "--all", "--reflog"], &[]) else {
        return false;
    };
    let wanted = format!("--find-object={id}");
    let command = ["diff-tree", "--stdin", "-r", "--root", "--no-commit-id", &wanted];
    git.output_in(own, &command, &commits).ok().flatten().is_some_and(|it| !it.is_empty())
}

/// The small files at and beneath `denied`, by each id that Git could have given them.
fn by_object_id(denied: &Denied) -> BTreeMap<String, PathBuf> {
    let (mut files, mut pending) = (BTreeMap::new(), VecDeque::from(denied.clone()));
    for _ in 0..MAX_ENTRIES {
        let Some(path) = pending.pop_front() else { break };
        let Ok(metadata) = path.symlink_metadata() else { continue };
        if metadata.is_dir() {
            let entries = fs::read_dir(&path).into_iter().flatten().flatten();
            pending.extend(entries.map(|it| it.path()).take(MAX_ENTRIES));
        } else if metadata.is_file()
            && metadata.len() <= MAX_BYTES
            && let Ok(content) = read(&path)
            && !content.trim_ascii().is_empty()
        {
            // Git may have stored it with other line ends.
            let plain = Vec::from_iter(content.iter().copied().filter(|byte| *byte != b'\r'));
            for content in [content, plain] {
                let ids = [object_id::<sha1::Sha1>(&content), object_id::<sha2::Sha256>(&content)];
                files.extend(ids.map(|id| (id, path.clone())));
            }
        }
    }
    files
}

/// It may have become a link or a FIFO meanwhile.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let (file, mut content) = (rustix::fs::open(path, flags, Mode::empty())?, Vec::new());
    fs::File::from(file).take(MAX_BYTES).read_to_end(&mut content)?;
    Ok(content)
}

fn object_id<D: Digest>(content: &[u8]) -> String {
    let digest = D::new_with_prefix(format!("blob {}\0", content.len())).chain_update(content);
    digest.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}
