use std::path::PathBuf;

use tenure::Listener;
use tokio::io::{stdin, stdout};

use crate::Failure;
use crate::flags::HostFlags;
use crate::host::Plan;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("door").required(true))]
pub(crate) struct Args {
    /// Serve one connection on standard input and output
    #[arg(long, group = "door")]
    stdio: bool,
    /// Listen on a Unix socket that only you can use
    #[arg(long, value_name = "PATH", group = "door")]
    socket: Option<PathBuf>,
    #[command(flatten)]
    flags: HostFlags,
}

pub(crate) async fn execute(args: Args) -> Result<u8, Failure> {
    let plan = Plan::new(&args.flags)?;
    match args.socket {
        Some(path) => on_socket(plan, path).await,
        None => on_stdio(plan).await,
    }
}

async fn on_stdio(plan: Plan<'_>) -> Result<u8, Failure> {
    plan.start()?
        .supervise(async |session| {
            let served = session.door()?.serve(stdin(), stdout()).await;
            served
                .map(|()| 0)
                .map_err(|error| Failure::own(format!("the connection failed: {error}")))
        })
        .await
}

async fn on_socket(plan: Plan<'_>, path: PathBuf) -> Result<u8, Failure> {
    plan.own_file(path.clone(), "--socket")
        .start()?
        .supervise(async |session| {
            let unusable =
                |error| Failure::own(format!("cannot listen on {}: {error}", path.display()));
            let listener = Listener::bind(&path).await.map_err(unusable)?;
            crate::terminal::say(format!("listening on {}", path.display()));
            listener.serve(&session.door()?).await;
            Ok(0)
        })
        .await
}
