//! Changes as a patch in Git's own format.

use std::io::Write;

use schemars::JsonSchema;
use serde::Serialize;
use tenure_kernel::Error;

use super::{Changes, is_configuration, is_sensitive};
use crate::git::{Git, Scratch, malformed};

const HEADER: &[u8] = b"diff --git ";

#[derive(Default, Serialize, JsonSchema)]
pub(crate) struct File {
    /// From the top of the repository.
    path: String,
    /// `added`, `deleted`, `modified`, `renamed` or `type_changed`.
    change: &'static str,
    /// Where a renamed file was.
    from: Option<String>,
    /// As Git writes it: `100644`, `100755`, `120000` for a link, or `000000` once deleted.
    mode: String,
    binary: bool,
    /// Its name suggests secrets.
    sensitive: bool,
    /// Its name suggests that tools obey or run it.
    configuration: bool,
    /// The patch leaves its content out.
    withheld: bool,
}

/// The files and their patch, without the content of those that are sensitive or `is_hidden`.
pub(crate) fn render(
    git: &Git,
    scratch: &Scratch,
    changes: &Changes,
    is_hidden: impl Fn(&str) -> bool,
) -> Result<(Vec<File>, Vec<u8>), Error> {
    if changes.files.is_empty() {
        return Ok(Default::default());
    }
    let import =
        scratch.command().args(["-c", "fastimport.unpackLimit=0", "fast-import", "--quiet"]);
    git.read(import, &as_commits(changes)?)?;
    let diff = |form: &[&str]| {
        let diff = scratch.command().args(["-c", "core.quotePath=false", "diff-tree", "-r", "-M"]);
        git.read(diff.args(form).args(["refs/heads/old", "refs/heads/new", "--"]), b"")
    };
    parse(&diff(&["--raw", "-z"])?, &diff(&["--patch", "--binary"])?, is_hidden)
}

/// As [`render`], from Git's `listing` of the changes and its `text` of the patch.
pub(crate) fn parse(
    listing: &[u8],
    text: &[u8],
    is_hidden: impl Fn(&str) -> bool,
) -> Result<(Vec<File>, Vec<u8>), Error> {
    let (mut files, mut patch) = (Vec::new(), Vec::new());
    let listing = String::from_utf8_lossy(listing);
    let mut fields = listing.split_terminator('\0');
    let mut lines = text.split_inclusive(|byte| *byte == b'\n').peekable();
    while let Some(about) = fields.next() {
        let mut file = describe(about, &mut fields).ok_or_else(|| malformed("list of changes"))?;
        file.withheld =
            file.sensitive || file.from.iter().chain([&file.path]).any(|it| is_hidden(it));
        // Git writes a change of type as a removal and an addition.
        for _ in 0..if file.change == "type_changed" { 2 } else { 1 } {
            patch.extend(lines.next().ok_or_else(|| malformed("patch"))?);
            let mut is_cut = false;
            while let Some(line) = lines.next_if(|line| !line.starts_with(HEADER)) {
                file.binary |= line == b"GIT binary patch\n";
                // The cut comes before the hashes, against which guesses could be checked.
                is_cut |= file.withheld && line.starts_with(b"index ");
                patch.extend(if is_cut { &[][..] } else { line });
            }
            patch.extend(if is_cut { &b"# The content is withheld.\n"[..] } else { b"" });
        }
        files.push(file);
    }
    if lines.next().is_some() { Err(malformed("patch")) } else { Ok((files, patch)) }
}

fn describe<'a>(about: &str, paths: &mut impl Iterator<Item = &'a str>) -> Option<File> {
    let mut words = about.split(' ');
    let mode = words.nth(1)?.to_owned();
    let change = match words.next_back()?.chars().next()? {
        'A' => "added",
        'D' => "deleted",
        'R' => "renamed",
        'T' => "type_changed",
        _ => "modified",
    };
    let from = if change == "renamed" { Some(paths.next()?.to_owned()) } else { None };
    let path = paths.next()?.to_owned();
    let either = |holds: fn(&str) -> bool| holds(&path) || from.as_deref().is_some_and(holds);
    let (sensitive, configuration) = (either(is_sensitive), either(is_configuration));
    Some(File { path, change, from, mode, sensitive, configuration, ..File::default() })
}

/// Input for `git fast-import`: the branches `old` and `new`, with only the files that changed.
fn as_commits(changes: &Changes) -> std::io::Result<Vec<u8>> {
    let mut stream = Vec::new();
    for branch in ["old", "new"] {
        write!(stream, "commit refs/heads/{branch}\ncommitter Tenure <> 0 +0000\ndata 0\n")?;
        for change in &changes.files {
            let Some(entry) = (if branch == "old" { &change.old } else { &change.new }) else {
                continue;
            };
            write!(stream, "M {:o} inline \"", entry.git_mode())?;
            change.path.bytes().try_for_each(|byte| write!(stream, "\\{byte:03o}"))?;
            write!(stream, "\"\ndata {}\n", entry.content.len())?;
            stream.extend(&entry.content);
            stream.push(b'\n');
        }
    }
    Ok(stream)
}
