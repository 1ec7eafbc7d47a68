//! The checks before a release, which take too long to run on every change.

mod install;

use crate::shell::{Result, command, run};
use crate::tools::cargo_tool;
pub(crate) use install::check_installs;

/// Compares each library's public API with the one at `revision`.
pub(crate) fn check_semver(revision: &str) -> Result {
    let program = cargo_tool("cargo-semver-checks", "0.51")?;
    // Unless told, it would take a raised version number as leave to break things.
    let args = ["semver-checks", "--workspace", "--release-type", "minor", "--baseline-rev"];
    run(command(program, args).arg(revision))
}

/// Holds the dependencies to `deny.toml`.
pub(crate) fn check_dependencies() -> Result {
    let program = cargo_tool("cargo-deny", "0.19")?;
    run(&mut command(program, ["--workspace", "--locked", "check", "licenses", "bans"]))
}
