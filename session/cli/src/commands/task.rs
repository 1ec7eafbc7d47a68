use crate::Failure;

#[derive(clap::Args)]
pub(crate) struct Args {}

pub(crate) async fn execute(Args {}: Args) -> Result<u8, Failure> {
    Err(Failure::own("not built"))
}
