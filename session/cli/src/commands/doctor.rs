use tenure::{Network, SpawnError};
use tenure_process::{Command, Sandbox, Support, tracking};

use crate::{Failure, terminal};

/// Exits with 0 only if guests can be confined.
pub(crate) async fn execute() -> Result<u8, Failure> {
    // A container may let the kernel answer for Landlock, and still keep a process from using it.
    match Command::new("/bin/sh").sandbox(Sandbox::new()).spawn().await {
        Ok(trial) => drop(trial.wait().await),
        Err(refusal @ SpawnError::Sandbox(_)) => {
            terminal::print(format!("processes     {}\nsandbox       {refusal}", tracking()))?;
            return Ok(1);
        }
        Err(error) => terminal::say(format!("a trial of the sandbox failed: {error}")),
    }
    let support = Support::detect();
    terminal::print(support)?;
    Ok(u8::from(support.check(Network::None).is_err()))
}
