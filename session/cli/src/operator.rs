//! `--host`: which running hosts an operator's command is for.

use tenure::operator::{Client, socket_folder};

use crate::Failure;

#[derive(clap::Args)]
pub(crate) struct HostChoice {
    /// The process id of the host, if several are running
    #[arg(long, value_name = "PID")]
    host: Option<String>,
}

impl HostChoice {
    /// The host that was named, or else all that run. There is at least one.
    pub(crate) async fn all(&self) -> Result<Vec<Client>, Failure> {
        let place = socket_folder().display().to_string();
        let unusable = |error| Failure::own(format!("cannot use {place}: {error}"));
        let mut clients = Client::connect_to_all().await.map_err(unusable)?;
        let running = ids(&clients);
        clients.retain(|client| self.host.as_ref().is_none_or(|host| host == client.host()));
        match (&self.host, clients.is_empty()) {
            (_, false) => Ok(clients),
            (Some(host), true) if !running.is_empty() => {
                Err(Failure::new(1, format!("no host {host} is running; these are: {running}")))
            }
            _ => Err(Failure::new(1, format!("no host is running: {place} has no live socket"))),
        }
    }

    /// The host that was named, or else the only one, once it has answered.
    pub(crate) async fn one(&self) -> Result<Client, Failure> {
        let [mut client] = <[_; 1]>::try_from(self.all().await?).map_err(|several| {
            Failure::usage(format!("several hosts run; pick one with --host: {}", ids(&several)))
        })?;
        client.ping().await?;
        Ok(client)
    }
}

fn ids(clients: &[Client]) -> String {
    Vec::from_iter(clients.iter().map(Client::host)).join(", ")
}
