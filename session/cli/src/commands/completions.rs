use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Cli, Failure, terminal};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell to write the script for
    shell: Shell,
}

pub(crate) fn execute(Args { shell }: &Args) -> Result<u8, Failure> {
    let mut script = Vec::new();
    clap_complete::generate(*shell, &mut Cli::command(), "tenure", &mut script);
    terminal::print(String::from_utf8_lossy(&script).trim_end()).map(|()| 0)
}
