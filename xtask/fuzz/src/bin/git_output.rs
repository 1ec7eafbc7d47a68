//! What background tasks read from Git: listings, blobs and patches. Git is never started.

#![no_main]
#![allow(dead_code, reason = "the included files have more than is fuzzed")]

#[path = "../../../../handlers/tasks/src/changes/flags.rs"]
mod flags;
#[path = "../../../../handlers/tasks/src/changes/patch.rs"]
mod patch;
#[path = "../../../../handlers/tasks/src/git/scratch.rs"]
mod scratch;

use std::cell::RefCell;
use std::path::Path;

use serde_json::json;
use tenure::Error;
use tenure_fuzz::SEPARATOR;
use tenure_process::Command;

use flags::{is_configuration, is_sensitive};
use scratch::Scratch;

/// Stands in for Git, with the output of each command to come.
struct Git(RefCell<Vec<Vec<u8>>>);

struct Output {
    code: Option<i32>,
    stdout: Vec<u8>,
}

impl Git {
    fn printing(outputs: &[&[u8]]) -> Self {
        Self(RefCell::new(outputs.iter().map(|output| output.to_vec()).collect()))
    }

    fn read(&self, _: Command, _: &[u8]) -> Result<Vec<u8>, Error> {
        Ok(self.0.borrow_mut().remove(0))
    }

    fn run(&self, command: Command, input: &[u8]) -> Result<Output, Error> {
        self.read(command, input).map(|stdout| Output { code: Some(0), stdout })
    }
}

fn command(_: &Path) -> Command {
    Command::new("git")
}

fn garbled(what: &str) -> Error {
    Error::failed("git", what)
}

mod git {
    pub(crate) use crate::{Git, Scratch, garbled};
}

mod store {
    pub fn random_id() -> u32 {
        0
    }
}

struct Changes {
    files: Vec<Change>,
}

#[derive(Default)]
struct Change {
    path: String,
    old: Option<Entry>,
    new: Option<Entry>,
}

struct Entry {
    content: Vec<u8>,
}

impl Entry {
    fn git_mode(&self) -> u32 {
        0o100_644
    }
}

thread_local! {
    static SCRATCH: (Scratch, tempfile::TempDir) = {
        let folder = tempfile::tempdir().unwrap();
        (Scratch::new(folder.path(), folder.path(), "0").unwrap(), folder)
    };
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let at = input.iter().position(|byte| *byte == SEPARATOR as u8).unwrap_or(input.len());
    let (first, second) = (&input[..at], input.get(at + 1..).unwrap_or_default());
    SCRATCH.with(|(scratch, _)| {
        check_any_output(scratch, first, second);
        if let Some(path) = str::from_utf8(first).ok().filter(|path| !path.contains('\0')) {
            check_sound_output(scratch, path, second);
        }
    });
});

fn render(
    scratch: &Scratch,
    [listing, text]: [&[u8]; 2],
    is_hidden: bool,
) -> Option<(serde_json::Value, Vec<u8>)> {
    let git = Git::printing(&[b"", listing, text]);
    let changes = Changes { files: vec![Change::default()] };
    let (files, patch) = patch::render(&git, scratch, &changes, |_| is_hidden).ok()?;
    Some((json!(files), patch))
}

fn check_any_output(scratch: &Scratch, listing: &[u8], text: &[u8]) {
    if let Ok(tracked) = scratch.tracked(&Git::printing(&[listing])) {
        assert!(tracked.keys().all(|path| memchr::memmem::find(listing, path).is_some()));
    }
    if let Ok(blobs) = scratch.blobs(&Git::printing(&[listing]), &["a", "b"]) {
        assert!(blobs.len() == 2 && blobs.concat().len() < listing.len());
    }
    if let Some((files, patch)) = render(scratch, [listing, text], false) {
        assert!(patch == text || files.as_array().unwrap().iter().any(|it| it["withheld"] == true));
    }
}

fn check_sound_output(scratch: &Scratch, path: &str, content: &[u8]) {
    let listing = format!("100644 blob ab      {}\t{path}\0", content.len());
    let tracked = scratch.tracked(&Git::printing(&[listing.as_bytes()])).unwrap();
    assert_eq!(tracked[path.as_bytes()].size, content.len() as u64);

    let blob = [format!("{}\n", content.len()).as_bytes(), content, b"\n"].concat();
    let blobs = scratch.blobs(&Git::printing(&[&blob.repeat(2)]), &["a", "b"]).unwrap();
    assert_eq!(blobs, [content, content]);

    let listing = format!(":100644 100644 ab cd M\0{path}\0");
    let header = format!("diff --git {path:?} {path:?}\n").into_bytes();
    let mut text = [&header[..], b"index ab..cd 100644\n@@ -1 +1 @@\n"].concat();
    content.split(|byte| *byte == b'\n').for_each(|it| text.extend([b"+", it, b"\n"].concat()));
    let (files, patch) = render(scratch, [listing.as_bytes(), &text], true).unwrap();
    assert_eq!(files[0]["path"], path);
    assert_eq!(patch, [&header[..], b"# The content is withheld.\n"].concat());
}
