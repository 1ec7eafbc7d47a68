use tenure::approval::visible;

use crate::operator::HostChoice;
use crate::{Failure, terminal};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A scope, such as 3, a request, such as 3.1, or an "always", such as r1, as `tenure ps` lists them
    id: String,
    #[command(flatten)]
    host: HostChoice,
}

pub(crate) async fn execute(Args { id, host }: Args) -> Result<u8, Failure> {
    let mut host = host.one().await?;
    if id.starts_with('r') {
        let withdrawn = host.withdraw(&id).await?;
        return terminal::print(format!("{id} is withdrawn: {}", visible(&withdrawn.rule)))
            .map(|()| 0);
    }
    let unfinished = host.revoke(&id).await?;
    if !unfinished.is_empty() {
        let left = unfinished.join("; ");
        return Err(Failure::new(1, format!("{id} is revoked, but after the grace: {left}")));
    }
    terminal::print(format!("{id} is revoked and quiet")).map(|()| 0)
}
