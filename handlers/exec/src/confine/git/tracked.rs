//! Which files a repository shares with all who clone it.

use std::ffi::OsStr;
use std::path::Path;

use tenure_support::text;

use super::query::Git;

/// Git is asked once for each.
const MAX_FILES: usize = 64;
const MAX_BYTES: usize = 64 << 10;

/// The first few small text files in `root` that match one of `globs` and are just as Git's index has
/// them, each with its text. A name alone would not do: a command can add one without reading the file.
///
/// It runs nothing of the repository's, and gives none if Git cannot say. This blocks.
pub fn tracked_texts(root: &Path, globs: &[String]) -> Vec<(String, String)> {
    let git = Git { untrusted: vec![root.into()] };
    let ask = |args: &[&str]| {
        let args = ["-C".as_ref(), root.as_os_str()].into_iter().chain(args.iter().map(OsStr::new));
        String::from_utf8(git.output(&Vec::from_iter(args), &[]).ok()??).ok()
    };
    let specs = Vec::from_iter(globs.iter().map(|glob| format!(":(glob){glob}")));
    let listing = ["ls-files", "-z", "--"].into_iter().chain(specs.iter().map(String::as_str));
    let names = ask(&Vec::from_iter(listing)).unwrap_or_default();
    let with_text = |name: &str| {
        let file = Some(root.join(name))
            .filter(|it| it.symlink_metadata().is_ok_and(|it| it.is_file()))?;
        let text = text::read(file, MAX_BYTES).ok()?;
        let stored = ask(&["cat-file", "blob", &format!(":./{name}")])?;
        // A checkout may have changed the line ends.
        let stored = stored.trim_start_matches('\u{feff}');
        stored.lines().eq(text.lines()).then(|| (name.to_owned(), text.clone()))
    };
    names.split_terminator('\0').take(MAX_FILES).filter_map(with_text).collect()
}
