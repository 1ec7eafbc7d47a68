//! The JavaScript engine as a program of its own, for a host whose `main` cannot call `init`.

use std::io::{self, Write};
use std::process::ExitCode;

fn main() -> ExitCode {
    tenure_js::init();
    drop(writeln!(io::stderr(), "this is Tenure's JavaScript engine; only a host can start it"));
    ExitCode::from(2)
}
