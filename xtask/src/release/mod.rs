//! The checks before a release, which take too long to run on every change.

mod install;

use crate::shell::{Result, command, run, target};
use crate::tools::cargo_tool;
pub(crate) use install::check_installs;

/// Compares each library's public API with the one at `revision`.
pub(crate) fn check_semver(revision: &str) -> Result {
    let program = cargo_tool("cargo-semver-checks", "0.51")?;
    // Unless told, it would take a raised version number as leave to break things.
    let args = ["semver-checks", "--workspace", "--release-type", "minor", "--baseline-rev"];
    let mut check = command(program, args);
    // It resolves without our lockfile, and would pick dependencies that need a newer compiler.
    check.env("CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS", "fallback");
    // Otherwise it builds the dependencies twice for each crate.
    check.env("CARGO_BUILD_BUILD_DIR", target().join("semver-build"));
    run(check.arg(revision))
}

/// Holds the dependencies to `deny.toml`.
pub(crate) fn check_dependencies() -> Result {
    let program = cargo_tool("cargo-deny", "0.19")?;
    run(&mut command(program, ["--workspace", "--locked", "check", "licenses", "bans"]))
}
