//! Builds and runs the benchmark, which is a workspace of its own in `xtask/bench`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use crate::shell::{Result, cargo, command, run, target};
use crate::tools;

/// A cargo command for the benchmark's workspace.
pub(crate) fn cargo_for_bench(subcommand: &str) -> Command {
    let mut cargo = cargo([subcommand, "--manifest-path", "xtask/bench/Cargo.toml"]);
    cargo.env("CARGO_TARGET_DIR", target().join("bench"));
    cargo
}

pub(crate) fn run_with(args: &[OsString]) -> Result<ExitCode> {
    run(cargo_for_bench("build").arg("--release"))?;
    run(&mut cargo(["build", "--release", "--locked", "--package", "tenure-cli"]))?;
    let (mut bench, ripgrep) =
        (command(target().join("bench/release/tenure-bench"), args), ripgrep()?);
    bench.env("PATH", tools::for_benchmarks(&ripgrep)?).env("BENCH_SOURCES", sources()?);
    bench.env("BENCH_RIPGREP", ripgrep).env("BENCH_TENURE", target().join("release/tenure"));
    bench.env("BENCH_PYTHON", tools::ipykernel_7()?.join("python"));
    Ok(if bench.status()?.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The unpacked sources of the workspace's dependencies.
fn sources() -> Result<PathBuf> {
    let folder = target().join("bench/sources");
    run(cargo(["vendor", "--locked", "--quiet", "--respect-source-config"])
        .arg(&folder)
        .stdout(Stdio::null()))?;
    Ok(folder)
}

fn ripgrep() -> Result<PathBuf> {
    if command("rg", ["--version"]).output().is_ok() {
        return Ok("rg".into());
    }
    let folder = target().join("tools/ripgrep");
    run(cargo(["install", "ripgrep", "--locked", "--quiet", "--root"]).arg(&folder))?;
    Ok(folder.join("bin/rg"))
}
