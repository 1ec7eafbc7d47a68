//! The shipped handlers, beside the programs that they stand for.

use std::process::Command;
use std::time::Instant;

use serde_json::json;
use tenure::Session;

use super::Inputs;
use crate::Result;
use crate::report::{Measure, Target};
use crate::rounds::{ROUNDS, entry, interleave, millis, one_thread, percentiles};

pub(super) fn exec() -> Result<Vec<Measure>> {
    let (runtime, root) = (one_thread()?, tempfile::tempdir()?);
    let session = |sandbox| {
        let mut settings = tenure_exec::Settings::default();
        settings.sandbox = sandbox;
        let builder = Session::builder().handlers(tenure_fs::handlers()).root(root.path());
        builder
            .handlers(tenure_exec::handlers_with(settings))
            .allow("exec.run:true")
            .allow("fs.read")
            .build()
    };
    let (unconfined, confined) = (session(false)?, session(true)?);
    let run = |session: &Session| {
        Ok(runtime.block_on(session.call("exec.run", json!({"argv": ["true"]})))?["code"] == 0)
    };
    // By its full path, or the standard library forks, which is slower than it need be.
    let path = std::env::var_os("PATH").unwrap_or_default();
    let program =
        std::env::split_paths(&path).map(|folder| folder.join("true")).find(|it| it.is_file());
    let program = program.ok_or("there is no `true` on PATH")?;
    let spawn = || Ok(Command::new(&program).env_clear().output()?.status.success());
    let first_command = || {
        let (fresh, start) = (session(true)?, Instant::now());
        let elapsed = run(&fresh)?.then(|| millis(start)).ok_or("`true` failed")?;
        runtime.block_on(fresh.close())?;
        Ok([elapsed])
    };
    let [figures] = interleave(
        ROUNDS,
        vec![
            entry("tenure, with tree kill", || median_millis(|| run(&unconfined))),
            entry("tenure, with tree kill and the sandbox", || median_millis(|| run(&confined))),
            entry("the same, as a session's first command", first_command),
            entry("plain spawn", || median_millis(spawn)),
        ],
    )?;
    runtime.block_on(unconfined.close())?;
    runtime.block_on(confined.close())?;
    let measure = |name, figures| {
        Measure::new(name, "ms", figures).target(Target::Within(&["plain spawn"], 3.0))
    };
    let unconfined = figures.iter().step_by(3).cloned().collect();
    Ok(vec![
        measure("exec.run of `true`, back to back", unconfined),
        measure("the same, confined", figures[1..].to_vec()),
    ])
}

fn median_millis(succeeds: impl Fn() -> Result<bool>) -> Result<[f64; 1]> {
    let time = |_| match (Instant::now(), succeeds()?) {
        (start, true) => Ok(millis(start)),
        _ => Err("`true` failed".into()),
    };
    Ok(percentiles(&mut (0..21).map(time).collect::<Result<Vec<_>>>()?, [50]))
}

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
