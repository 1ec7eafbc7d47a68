use tenure::Network;
use tenure_process::Support;

use crate::{Failure, terminal};

/// Exits with 0 only if guests can be confined.
pub(crate) fn execute() -> Result<u8, Failure> {
    let support = Support::detect();
    terminal::print(support)?;
    Ok(u8::from(support.check(Network::None).is_err()))
}
