//! A throwaway Git folder that borrows a repository's objects, and has none of its config. No
//! attribute can name a filter or a driver there, and what is written goes with it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use tenure_kernel::Error;
use tenure_process::Command;

use super::{Git, command, malformed};
use crate::store::random_id;

/// It overrides every `.gitattributes`: bytes stay as they are, and content alone says what is
/// binary.
const NO_CONVERSION: &str = "* -text -filter -ident !eol !working-tree-encoding !diff\n";

pub(crate) struct Scratch(PathBuf);

/// A file, link or submodule in a commit.
pub(crate) struct Tracked {
    pub(crate) mode: u32,
    pub(crate) object: String,
    pub(crate) size: u64,
}

impl Scratch {
    /// Makes one in `parent`, whose `HEAD` is `commit` of the repository at `common`.
    pub(crate) fn new(parent: &Path, common: &Path, commit: &str) -> Result<Self, Error> {
        let path = parent.join(format!("scratch-{}", random_id()));
        fs::create_dir(&path)?;
        let scratch = Self(path);
        for folder in ["info", "objects", "objects/info", "objects/pack", "refs"] {
            fs::create_dir(scratch.0.join(folder))?;
        }
        let sha256 = "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n";
        fs::write(scratch.0.join("config"), if commit.len() == 64 { sha256 } else { "" })?;
        fs::write(scratch.0.join("HEAD"), format!("{commit}\n"))?;
        let objects = format!("{}/objects\n", common.display());
        fs::write(scratch.0.join("objects/info/alternates"), objects)?;
        Ok(scratch)
    }

    pub(crate) fn without_conversion(self) -> Result<Self, Error> {
        fs::write(self.0.join("info/attributes"), NO_CONVERSION)?;
        Ok(self)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn command(&self) -> Command {
        command(&self.0)
            .env("GIT_DIR", &self.0)
            .envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_CONFIG_GLOBAL", "/dev/null")])
    }

    pub(crate) fn command_in(&self, tree: &Path, index: &Path) -> Command {
        self.command().current_dir(tree).env("GIT_WORK_TREE", tree).env("GIT_INDEX_FILE", index)
    }

    /// All that the commit holds, by path.
    pub(crate) fn tracked(&self, git: &Git) -> Result<BTreeMap<Vec<u8>, Tracked>, Error> {
        let listing = git.read(self.command().args(["ls-tree", "-r", "-l", "-z", "HEAD"]), b"")?;
        parse_tracked(&listing)
    }

    /// The content of each of `objects`.
    pub(crate) fn blobs(&self, git: &Git, objects: &[&str]) -> Result<Vec<Vec<u8>>, Error> {
        if objects.is_empty() {
            return Ok(Vec::new());
        }
        let ask = self.command().args(["cat-file", "--batch=%(objectsize)"]);
        let output = git.read(ask, (objects.join("\n") + "\n").as_bytes())?;
        parse_blobs(&output, objects.len())
    }

    /// Both sides' changes to `base`, unless they conflict or the content is binary.
    pub(crate) fn merge(
        &self,
        git: &Git,
        [ours, base, theirs]: [&[u8]; 3],
    ) -> Result<Option<Vec<u8>>, Error> {
        let mut merge = self.command().args(["merge-file", "--stdout", "--quiet"]);
        for (name, content) in [("ours", ours), ("base", base), ("theirs", theirs)] {
            fs::write(self.0.join(name), content)?;
            merge = merge.arg(name);
        }
        let output = git.run(merge, b"")?;
        Ok((output.code == Some(0)).then_some(output.stdout))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        drop(fs::remove_dir_all(&self.0));
    }
}

pub(crate) fn parse_tracked(listing: &[u8]) -> Result<BTreeMap<Vec<u8>, Tracked>, Error> {
    let parse = |line: &[u8]| {
        let (about, path) = line.split_at(line.iter().position(|byte| *byte == b'\t')?);
        let mut words = str::from_utf8(about).ok()?.split_whitespace();
        let mode = u32::from_str_radix(words.next()?, 8).ok()?;
        let (object, size) = (words.nth(1)?.to_owned(), words.next()?.parse().unwrap_or(0));
        Some((path[1..].to_vec(), Tracked { mode, object, size }))
    };
    let lines = listing.split(|byte| *byte == 0).filter(|line| !line.is_empty());
    lines.map(|line| parse(line).ok_or_else(|| malformed("list of files"))).collect()
}

pub(crate) fn parse_blobs(mut rest: &[u8], count: usize) -> Result<Vec<Vec<u8>>, Error> {
    let mut next = || {
        let (size, after) = rest.split_at(rest.iter().position(|byte| *byte == b'\n')?);
        let size = str::from_utf8(size).ok()?.parse().ok()?;
        let (blob, after) = after[1..].split_at_checked(size)?;
        rest = after.get(1..)?;
        Some(blob.to_vec())
    };
    (0..count).map(|_| next().ok_or_else(|| malformed("copy of a file"))).collect()
}
