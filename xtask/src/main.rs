//! Tenure's development tasks: `cargo xtask --help`.

#![allow(clippy::print_stdout, clippy::print_stderr, reason = "printing is this program's job")]

mod bench;
mod lifecycle;
mod lint;
mod shell;
mod tools;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

use shell::{Result, cargo, run};

/// Tenure's development tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Set up what the tests need, in the build folder, and run them all
    Test {
        /// Arguments for `cargo test`, such as a filter
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Run the formatters' checks, the linters and the type checker
    Lint,
    /// Run every check of the guarantees, and print a row for each guarantee
    Lifecycle(lifecycle::Options),
    /// Measure Tenure beside its alternatives
    #[command(disable_help_flag = true)]
    Bench {
        /// The benchmark's own flags: --check, --json, --only, --help
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
}

fn main() -> ExitCode {
    let done = match Task::parse() {
        Task::Test { args } => test(&args).map(|()| ExitCode::SUCCESS),
        Task::Lint => lint::run_all().map(|()| ExitCode::SUCCESS),
        Task::Lifecycle(options) => lifecycle::run(&options),
        Task::Bench { args } => bench::run_with(&args),
    };
    done.unwrap_or_else(|error| {
        eprintln!("xtask: {error}");
        ExitCode::FAILURE
    })
}

fn test(args: &[OsString]) -> Result {
    let variables = tools::for_tests()?;
    run(cargo(["test", "--workspace", "--locked", "--no-fail-fast"]).args(args).envs(variables))
}
