//! The judging of a shell line, against a second reading of it. No line is run.

#![no_main]

mod posix;

use std::sync::LazyLock;

use tenure::{DryRun, ErrorKind, Root, Session, Verdict};
use tenure_exec::{ENV, command_resource};
use tenure_fs::{READ, WRITE};
use tokio::runtime::{Builder, Runtime};

use posix::Deed;

/// It allows every part, and no line as a whole. Paths are only looked up in its root.
static HOST: LazyLock<(Runtime, Session)> = LazyLock::new(|| {
    let session = Session::builder().root(concat!(env!("CARGO_MANIFEST_DIR"), "/words"));
    let session = session.handlers(tenure_exec::handlers()).allow("exec.run").allow("exec.env");
    let runtime = Builder::new_current_thread().enable_time().build().unwrap();
    (runtime, session.allow("fs.*").build().unwrap())
});

libfuzzer_sys::fuzz_target!(|line: &str| {
    let (runtime, scope) = (&HOST.0, HOST.1.scope().unwrap());
    let root: &Root = scope.data().unwrap();
    let judged = match runtime.block_on(scope.dry_run("exec.shell", Some(line))) {
        Ok(DryRun { resources, decision, .. })
            if resources.is_empty() && decision.verdict == Verdict::Deny =>
        {
            return;
        }
        Ok(answer) => Vec::from_iter(answer.resources.into_iter().map(|(resource, _)| resource)),
        Err(error) => return assert_eq!(error.kind(), ErrorKind::InvalidParams),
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
            Deed::Read(path) => root.resource(READ, path).is_ok_and(|it| judged.contains(&it)),
            Deed::Write(path) => root.resource(WRITE, path).is_ok_and(|it| judged.contains(&it)),
            Deed::Unknown => false,
        };
        assert!(is_judged, "{line:?} may do {deed:?}, but judged was {judged:?}");
    }
});
