use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use tenure_bench::measures::{Group, Inputs};
use tenure_bench::{Result, report, server};

/// Measures Tenure beside its alternatives, interleaved in one run.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// Run only these groups
    #[arg(long, value_delimiter = ',')]
    only: Vec<Group>,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    /// Exit with 1 if a target is missed
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    inputs: Inputs,
}

fn main() -> Result<ExitCode> {
    if server::run_if_asked(|| 0)? {
        return Ok(ExitCode::SUCCESS);
    }
    let options = Options::parse();
    let groups = if options.only.is_empty() { Group::value_variants() } else { &options.only };
    let mut measures = Vec::new();
    for group in groups {
        for measure in group.run(&options.inputs)? {
            if !options.json {
                println!("{measure}");
            }
            measures.push(measure);
        }
    }
    if options.json {
        println!("{}", serde_json::to_string_pretty(&measures)?);
    }
    let missed = report::missed(&measures);
    eprintln!("targets missed: {missed}");
    Ok(if options.check && missed > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
