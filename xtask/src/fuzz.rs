//! Runs the fuzz targets in `xtask/fuzz`.

use std::fs;

use crate::shell::{Result, command, run, target, workspace};
use crate::tools::cargo_tool;

const FOLDER: &str = "xtask/fuzz";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Run only this target
    #[arg(value_name = "TARGET")]
    only: Option<String>,
    /// How long each target runs
    #[arg(long, value_name = "N", default_value_t = 120)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

/// Runs one target after another, so that one failure does not hide the next.
pub(crate) fn run_targets(Options { only, seconds }: &Options) -> Result {
    let names = chosen(only.as_deref())?;
    let (tool, mut failed) = (cargo_tool("cargo-fuzz", "0.13")?, Vec::new());
    for name in names {
        let corpus = target().join("fuzz/corpus").join(&name);
        fs::create_dir_all(&corpus)?;
        // Sanitizers need a nightly compiler, and the parsers are safe code.
        let mut fuzz = command(&tool, ["fuzz", "run", "--dev", "--sanitizer", "none"]);
        fuzz.args(["--features", "link"]).env("CARGO_PROFILE_DEV_OPT_LEVEL", "1");
        fuzz.args(["--fuzz-dir", FOLDER, "--target-dir"]).arg(target().join("fuzz")).arg(&name);
        // New inputs go to the first folder.
        fuzz.arg(corpus).arg(format!("{FOLDER}/seeds/{name}"));
        fuzz.args(["--", "-max_len=1000", "-len_control=10", "-timeout=20"]);
        fuzz.arg(format!("-dict={FOLDER}/words/{name}.dict"));
        if let Err(error) = run(fuzz.arg(format!("-max_total_time={seconds}"))) {
            eprintln!("xtask: {error}");
            failed.push(name);
        }
    }
    if failed.is_empty() { Ok(()) } else { Err(format!("failed: {}", failed.join(", ")).into()) }
}

/// Each target has a folder of seeds.
fn chosen(only: Option<&str>) -> Result<Vec<String>> {
    let folders = fs::read_dir(workspace().join(FOLDER).join("seeds"))?;
    let names = folders.map(|folder| Ok(folder?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<Result<Vec<_>>>()?;
    names.sort();
    match only {
        None => Ok(names),
        Some(name) if names.iter().any(|known| known == name) => Ok(vec![name.to_owned()]),
        Some(name) => {
            Err(format!("there is no target {name:?}; choose from {}", names.join(", ")).into())
        }
    }
}
