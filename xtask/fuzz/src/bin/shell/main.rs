//! The judging of a shell line, against a second reading of it. No line is run.

#![no_main]

mod posix;

use std::path::Path;
use std::sync::LazyLock;

use tenure::{Authority, ErrorKind, Grant, Kernel, Root, ScopeSpec};
use tenure_exec::{ENV, Settings, command_resource};
use tenure_fs::{READ, WRITE};

use posix::Deed;

/// Paths are only looked up in it.
static ROOT: LazyLock<Root> =
    LazyLock::new(|| Root::open(Path::new(env!("CARGO_MANIFEST_DIR")).join("words")).unwrap());

/// It allows every part, and no line as a whole.
static AUTHORITY: LazyLock<Authority> = LazyLock::new(|| {
    let grant = ["exec.run", "exec.env", "fs.*"].into_iter().try_fold(Grant::new(), Grant::allow);
    let kernel = Kernel::builder().root(ScopeSpec::new().grant(grant.unwrap())).build().unwrap();
    kernel.root().unwrap().authority()
});

libfuzzer_sys::fuzz_target!(|line: &str| {
    let judged = match Settings::default().judge_line(&ROOT, &AUTHORITY, line) {
        Ok(judged) => Vec::from_iter(judged.into_iter().map(|(resource, _)| resource)),
        Err(error) => {
            return assert!(matches!(error.kind(), ErrorKind::Denied | ErrorKind::InvalidParams));
        }
    };
    for deed in posix::deeds(line) {
        let is_judged = match &deed {
            Deed::Run { words, is_open } => {
                let is_judged_open = |count| {
                    let start = format!("{} …", command_resource(&words[..count]));
                    judged.iter().any(|resource| resource.to_string() == start)
                };
                !is_open && judged.contains(&command_resource(words))
                    || (1..=words.len()).any(is_judged_open)
            }
            Deed::Set(name) => judged.contains(&ENV.on(name)),
            Deed::Read(path) | Deed::Write(path) if path == "/dev/null" => true,
            Deed::Read(path) => ROOT.resource(READ, path).is_ok_and(|it| judged.contains(&it)),
            Deed::Write(path) => ROOT.resource(WRITE, path).is_ok_and(|it| judged.contains(&it)),
            Deed::Unknown => false,
        };
        assert!(is_judged, "{line:?} may do {deed:?}, but judged was {judged:?}");
    }
});
