use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use tenure::Guest;

use crate::flags::HostFlags;
use crate::host::Plan;
use crate::signals::status_after;
use crate::{Failure, terminal};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The guest's program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    flags: HostFlags,
}

pub(crate) async fn execute(Args { command, flags }: Args) -> Result<u8, Failure> {
    let guest = flags.confine(Guest::new(command))?;
    let host = Plan::new(&flags)?.start()?;
    host.supervise(async |session| {
        let status = guest.start(&session.door()?).await?.wait().await?;
        if !status.success() && !flags.no_sandbox && session.scope().is_ok() {
            terminal::say(
                "the guest failed in its sandbox; if it needs to read more than its script, \
                 pass --expose PATH",
            );
        }
        Ok(exit_status(status))
    })
    .await
}

/// The status that a shell would give for `status`.
pub(crate) fn exit_status(status: ExitStatus) -> u8 {
    let code = status.code().and_then(|code| u8::try_from(code).ok());
    code.or(status.signal().map(status_after)).unwrap_or(125)
}
