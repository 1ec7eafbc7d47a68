//! `fs.grep`, beside ripgrep.

use std::process::Command;
use std::time::Instant;

use serde_json::json;
use tenure::Session;

use super::Inputs;
use crate::Result;
use crate::report::{Measure, Target};
use crate::rounds::{entry, interleave, millis, one_thread};

pub(super) fn grep(inputs: &Inputs) -> Result<Vec<Measure>> {
    let sources = inputs.sources.as_ref().ok_or("--sources must name a folder to search")?;
    let runtime = one_thread()?;
    let session = Session::builder()
        .handlers(tenure_fs::handlers())
        .root(sources)
        .allow("fs.read")
        .build()?;
    let version =
        String::from_utf8(Command::new(&inputs.ripgrep).arg("--version").output()?.stdout)?;
    let ripgrep = version.split_whitespace().take(2).collect::<Vec<_>>().join(" ");

    let measure = |pattern: &str| {
        let by_tenure = || -> Result<usize> {
            let found = runtime
                .block_on(session.call("fs.grep", json!({"pattern": pattern, "limit": 100_000})))?;
            Ok(found["matches"].as_array().ok_or("no matches")?.len())
        };
        // The same files as fs.grep searches.
        let by_ripgrep = || -> Result<usize> {
            let mut rg = Command::new(&inputs.ripgrep);
            rg.args([
                "--no-config",
                "--hidden",
                "--no-require-git",
                "--no-ignore-parent",
                "--no-ignore-dot",
            ]);
            let found = rg
                .args(["--no-ignore-global", "-n", pattern, "."])
                .current_dir(sources)
                .output()?;
            Ok(memchr::memchr_iter(b'\n', &found.stdout).count())
        };
        let lines = by_ripgrep()?;
        let timed = |search: &dyn Fn() -> Result<usize>| match (Instant::now(), search()?) {
            (start, found) if found == lines => Ok([millis(start)]),
            (_, found) => {
                Err(format!("{found} lines were found, where ripgrep finds {lines}").into())
            }
        };
        let entries =
            vec![entry("tenure", || timed(&by_tenure)), entry(&ripgrep, || timed(&by_ripgrep))];
        let [figures] = interleave(9, entries)?;
        let name = format!("fs.grep for `{pattern}` in our dependencies' sources, {lines} lines");
        Ok(Measure::new(name, "ms", figures).target(Target::Within(&[&ripgrep], 1.5)))
    };
    ["CancellationToken", r"unsafe impl<\w+> (Send|Sync)"].into_iter().map(measure).collect()
}
