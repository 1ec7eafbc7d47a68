//! `exec.run`, beside a plain spawn and beside itself under other rules.

use std::path::Path;
use std::process::Command;
use std::time::{Instant, SystemTime};
use std::{env, fs};

use serde_json::json;
use tenure::{Backend, SandboxSettings, Session};
use tokio::runtime::Runtime;

use crate::Result;
use crate::report::{Measure, Target};
use crate::rounds::{ROUNDS, entry, interleave, millis, one_thread, percentiles};

const BACKENDS: [Backend; 2] = [Backend::Namespaces, Backend::Landlock];
const DENY: &str = "fs.*:**/.env";

struct Host<'a> {
    runtime: &'a Runtime,
    session: Session,
}

impl<'a> Host<'a> {
    /// Without a back end it has no sandbox.
    fn new(
        runtime: &'a Runtime,
        root: &Path,
        backend: Option<Backend>,
        allow: &str,
        deny: Option<&str>,
    ) -> Result<Self> {
        let (mut settings, mut sandbox) =
            (tenure_exec::Settings::default(), SandboxSettings::default());
        (settings.sandbox, sandbox.backend) = (backend.is_some(), backend);
        let builder = Session::builder().handlers(tenure_fs::handlers()).root(root).data(sandbox);
        let builder = builder.handlers(tenure_net::handlers());
        let builder =
            builder.handlers(tenure_exec::handlers_with(settings)).allow("exec.run").allow(allow);
        Ok(Self {
            runtime,
            session: deny.into_iter().fold(builder, |it, rule| it.deny(rule)).build()?,
        })
    }

    /// The milliseconds that `argv` takes, which must succeed.
    fn time(&self, argv: &[&str]) -> Result<f64> {
        let start = Instant::now();
        let result = self.runtime.block_on(self.session.call("exec.run", json!({"argv": argv})))?;
        if result["code"] == 0 {
            Ok(millis(start))
        } else {
            Err(format!("{argv:?} failed: {result}").into())
        }
    }
}

impl Drop for Host<'_> {
    fn drop(&mut self) {
        let _ = self.runtime.block_on(self.session.close());
    }
}

fn median(time: impl Fn() -> Result<f64>) -> Result<[f64; 1]> {
    Ok(percentiles(&mut (0..21).map(|_| time()).collect::<Result<Vec<_>>>()?, [50]))
}

pub(super) fn starts() -> Result<Vec<Measure>> {
    let (runtime, root) = (one_thread()?, tempfile::tempdir()?);
    let host = |backend| Host::new(&runtime, root.path(), backend, "fs.read", None);
    // By its full path, or the standard library forks, which is slower than it need be.
    let path = env::var_os("PATH").unwrap_or_default();
    let program = env::split_paths(&path).map(|folder| folder.join("true")).find(|it| it.is_file());
    let program = program.ok_or("there is no `true` on PATH")?;
    let spawn =
        || match (Instant::now(), Command::new(&program).env_clear().output()?.status.success()) {
            (start, true) => Ok(millis(start)),
            _ => Err("`true` failed".into()),
        };
    let measure = |backend: Option<Backend>| {
        let (warm, name) =
            (host(backend)?, backend.map_or("no sandbox".into(), |it| it.to_string()));
        let entries = vec![
            entry("tenure, back to back", || median(|| warm.time(&["true"]))),
            entry("as a session's first command", || Ok([host(backend)?.time(&["true"])?])),
            entry("plain spawn", || median(spawn)),
        ];
        let ([figures], within) =
            (interleave(ROUNDS, entries)?, if backend.is_some() { 4.0 } else { 3.0 });
        let measure = Measure::new(format!("exec.run of `true`, with {name}"), "ms", figures);
        Ok(measure.target(Target::Within(&["plain spawn"], within)))
    };
    [None].into_iter().chain(BACKENDS.map(Some)).map(measure).collect()
}

/// A Git repository of 100,000 files in 2,000 folders, with a `.env` that it does not track.
fn large_repository() -> Result<tempfile::TempDir> {
    let root = tempfile::tempdir()?;
    for folder in 0..2000 {
        let folder = root.path().join(format!("package-{}/module-{folder}", folder / 50));
        fs::create_dir_all(&folder)?;
        (0..50).try_for_each(|file| fs::write(folder.join(format!("{file}.txt")), ""))?;
    }
    let identity = ["-c", "user.name=Bench", "-c", "user.email=bench@example.com"];
    for args in [&["init", "-q"][..], &["add", "."], &["commit", "-qm", "first"]] {
        let mut git = Command::new("git");
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").args(identity).args(args).current_dir(&root);
        git.status()?.success().then_some(()).ok_or("git failed")?;
    }
    fs::write(root.path().join(".env"), "")?;
    Ok(root)
}

pub(super) fn under_a_deny() -> Result<Vec<Measure>> {
    const WITHOUT: &str = "without the deny";
    let (runtime, root) = (one_thread()?, large_repository()?);
    let host = |backend, deny| Host::new(&runtime, root.path(), backend, "fs.*", deny);
    let (mut measures, unconfined) = (Vec::new(), host(None, None)?);
    for backend in BACKENDS {
        let (denying, allowing) = (host(Some(backend), Some(DENY))?, host(Some(backend), None)?);
        let entries = vec![
            entry("under a deny of `**/.env`", || median(|| denying.time(&["true"]))),
            entry(WITHOUT, || median(|| allowing.time(&["true"]))),
            entry("as a session's first command, under it", || {
                Ok([host(Some(backend), Some(DENY))?.time(&["true"])?])
            }),
        ];
        let [figures] = interleave(5, entries)?;
        let name = format!("exec.run of `true` among 100,000 files, with {backend}");
        measures.push(Measure::new(name, "ms", figures).target(Target::Within(&[WITHOUT], 3.0)));

        let after_a_change = |host: &Host<'_>| {
            fs::File::open(root.path().join(".git/index"))?.set_modified(SystemTime::now())?;
            Ok([host.time(&["true"])?])
        };
        let entries = vec![
            entry("under a deny of `**/.env`", || after_a_change(&denying)),
            entry(WITHOUT, || after_a_change(&allowing)),
        ];
        let [figures] = interleave(5, entries)?;
        let name = format!("the same just after Git's index has changed, with {backend}");
        measures.push(Measure::new(name, "ms", figures).target(Target::Within(&[WITHOUT], 3.0)));

        let copy = ["sh", "-c", "mkdir copy && cp -r package-0 package-1 copy && rm -r copy"];
        let entries = vec![
            entry("under a deny of `**/.env`", || Ok([denying.time(&copy)?])),
            entry(WITHOUT, || Ok([allowing.time(&copy)?])),
            entry("with no sandbox", || Ok([unconfined.time(&copy)?])),
        ];
        let [figures] = interleave(5, entries)?;
        measures.push(Measure::new(
            format!("copying and removing 5,000 empty files, with {backend}"),
            "ms",
            figures,
        ));
    }
    Ok(measures)
}
