use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use serde_json::json;
use tenure::approval::visible;
use tenure::operator::ClientError;

use crate::operator::HostChoice;
use crate::{Failure, terminal};

const REFRESH: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Show each change, until the hosts have ended
    #[arg(long)]
    watch: bool,
    /// Print one JSON object a line for each host
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    hosts: HostChoice,
}

pub(crate) async fn execute(args: Args) -> Result<u8, Failure> {
    let mut clients = args.hosts.all().await?;
    let (mut shown, mut status) = (Vec::new(), 0);
    while !clients.is_empty() {
        let (mut views, mut living) = (Vec::new(), Vec::new());
        for mut client in clients {
            match client.snapshot().await {
                Ok(snapshot) if args.json => {
                    views.push(visible(&json!(snapshot).to_string()).into())
                }
                Ok(snapshot) => views.push(snapshot.to_string()),
                Err(ClientError::Ended(_)) if !shown.is_empty() => continue,
                Err(error) => {
                    status = terminal::report(error.into());
                    continue;
                }
            }
            living.push(client);
        }
        if views != shown && !views.is_empty() {
            let redraws = args.watch && !args.json && io::stdout().is_terminal();
            let clear = if redraws { "\x1b[H\x1b[J" } else { "" };
            match writeln!(io::stdout(), "{clear}{}", views.join("\n")) {
                Ok(()) => shown = views,
                Err(error) => return terminal::unless_reader_left(&error).map(|()| status),
            }
        }
        if !args.watch {
            break;
        }
        clients = living;
        tokio::time::sleep(REFRESH).await;
    }
    Ok(status)
}
