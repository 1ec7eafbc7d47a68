//! One module for each group of measures.

mod agents;
mod bridge;
mod commands;
mod growth;
mod in_process;
mod ipython;
mod network;
mod parked;
mod search;
mod socket;
mod wrap;

use std::path::PathBuf;

use crate::Result;
use crate::report::Measure;

/// What `cargo xtask bench` prepares.
#[derive(clap::Args)]
pub struct Inputs {
    /// The folder to search
    #[arg(long, env = "BENCH_SOURCES")]
    sources: Option<PathBuf>,
    /// The ripgrep to compare with
    #[arg(long, env = "BENCH_RIPGREP", default_value = "rg")]
    ripgrep: PathBuf,
    /// A Python that has ipykernel
    #[arg(long, env = "BENCH_PYTHON")]
    python: Option<PathBuf>,
    /// A release build of the `tenure` command
    #[arg(long, env = "BENCH_TENURE")]
    tenure: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Group {
    Dispatch,
    Text,
    Socket,
    Heap,
    Close,
    Exec,
    Deny,
    Net,
    Grep,
    Growth,
    Agents,
    Ipython,
    Bridge,
    Wrap,
}

impl Group {
    pub fn run(self, inputs: &Inputs) -> Result<Vec<Measure>> {
        match self {
            Self::Dispatch => in_process::dispatch(),
            Self::Text => in_process::text(),
            Self::Socket => socket::traffic(),
            Self::Heap => parked::heap(),
            Self::Close => parked::close(),
            Self::Exec => commands::starts(),
            Self::Deny => commands::under_a_deny(),
            Self::Net => network::connections(),
            Self::Grep => search::grep(inputs),
            Self::Growth => growth::all(),
            Self::Agents => agents::growth(),
            Self::Ipython => ipython::round_trip(inputs),
            Self::Bridge => bridge::first_event(),
            Self::Wrap => wrap::starts(inputs),
        }
    }
}
