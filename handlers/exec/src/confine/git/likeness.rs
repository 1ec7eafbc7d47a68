//! Telling a version of a denied file by its content.
//!
//! What follows a `=` or `:` is left out of the comparison. So a rotated key is found, and a command
//! that may commit cannot have its guess of such a value confirmed.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::on_disk::read_start;

/// Unrelated files of JSON have these in common.
const GENERIC_LABELS: [&[u8]; 4] = [b"\"id\"", b"\"name\"", b"\"type\"", b"\"version\""];

/// Files, by the labels of their lines.
pub(super) struct Originals<'a>(HashMap<Vec<u8>, Vec<&'a Path>>);

impl<'a> Originals<'a> {
    pub(super) fn read(files: &'a [PathBuf]) -> Self {
        let mut by_label = HashMap::<_, Vec<_>>::new();
        for file in files {
            for label in labels(&read_start(file).unwrap_or_default()) {
                by_label.entry(label.to_vec()).or_default().push(&**file);
            }
        }
        Self(by_label)
    }

    /// The file that has the most of the labels in `content`, if that is half of them or more.
    pub(super) fn nearest(&self, content: &[u8]) -> Option<&'a Path> {
        let (labels, mut shared) = (labels(content), HashMap::<_, usize>::new());
        for file in labels.iter().filter_map(|label| self.0.get(*label)).flatten() {
            *shared.entry(*file).or_default() += 1;
        }
        let (count, file) = shared.into_iter().map(|(file, count)| (count, file)).max()?;
        (count * 2 >= labels.len()).then_some(file)
    }
}

/// The settings and comments of open files such as `.env.example`, which a denied file begins as.
#[derive(Default)]
pub(super) struct Templates(HashSet<Vec<u8>>);

impl Templates {
    pub(super) fn add(&mut self, content: &[u8]) {
        let is_kept = |line: &&[u8]| line.starts_with(b"#") || line.iter().any(ends_label);
        self.0.extend(lines(content).filter(is_kept).map(Vec::from));
    }

    /// The lines of `content` that they lack, but for variables that are yet to be filled in.
    pub(super) fn subtract_from(&self, content: &[u8]) -> Vec<u8> {
        let is_name =
            |it: &[u8]| it.iter().all(|it| matches!(it, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
        let is_blank = |line: &[u8]| line.strip_suffix(b"=").is_some_and(is_name);
        let kept = lines(content).filter(|line| !self.0.contains(*line) && !is_blank(line));
        Vec::from_iter(kept).join(&b'\n')
    }
}

/// Each line up to its first `=` or `:`, unless that is mere punctuation.
fn labels(content: &[u8]) -> HashSet<&[u8]> {
    let says_something =
        |text: &&[u8]| text.iter().any(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii());
    let label = |line| <[u8]>::split(line, ends_label).find(says_something);
    let labels = lines(content).filter_map(label).map(<[u8]>::trim_ascii);
    labels.filter(|it| !GENERIC_LABELS.contains(it)).collect()
}

fn ends_label(byte: &u8) -> bool {
    matches!(byte, b'=' | b':')
}

fn lines(content: &[u8]) -> impl Iterator<Item = &[u8]> {
    let content = content.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(content);
    content.split(|byte| matches!(byte, b'\n' | b'\r')).map(<[u8]>::trim_ascii)
}
