use serde_json::json;

use crate::control::HostChoice;
use crate::control::view::Revoked;
use crate::{Failure, terminal};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A scope, such as 3, or a request, such as 3.1, as `tenure ps` lists them
    id: String,
    #[command(flatten)]
    host: HostChoice,
}

pub(crate) async fn execute(Args { id, host }: Args) -> Result<u8, Failure> {
    let Revoked { unfinished } = host.one().await?.call("revoke", json!({"id": id})).await?;
    if !unfinished.is_empty() {
        let left = unfinished.join("; ");
        return Err(Failure::new(1, format!("{id} is revoked, but after the grace: {left}")));
    }
    terminal::print(format!("{id} is revoked and quiet")).map(|()| 0)
}
