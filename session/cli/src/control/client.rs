//! The operator's end of the control socket.

use std::io;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;

use super::Folder;
use crate::Failure;

/// How long a host has to answer. One that is stopped, as by Ctrl-Z, never does.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct HostChoice {
    /// The process id of the host, if several are running
    #[arg(long, value_name = "PID")]
    host: Option<u32>,
}

impl HostChoice {
    /// The host that was named, or else all that run. There is at least one.
    pub(crate) async fn all(&self) -> Result<Vec<Client>, Failure> {
        let folder = Folder::locate();
        let place = folder.path().display();
        let hosts = match folder.hosts() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            hosts => hosts.map_err(|error| Failure::own(format!("cannot use {place}: {error}")))?,
        };
        let mut clients = Vec::new();
        for host in hosts {
            clients.extend(folder.connect(host).await.ok().map(|socket| Client::new(host, socket)));
        }
        folder.remove_if_empty();
        let running = ids(&clients);
        clients.retain(|client| self.host.is_none_or(|host| host == client.host));
        match (self.host, clients.is_empty()) {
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
        client.call_promptly::<bool>("ping").await?;
        Ok(client)
    }
}

fn ids(clients: &[Client]) -> String {
    Vec::from_iter(clients.iter().map(|client| client.host.to_string())).join(", ")
}

pub(crate) struct Client {
    pub(crate) host: u32,
    lines: Lines<BufReader<UnixStream>>,
    calls: u64,
    has_ended: bool,
}

#[derive(Deserialize)]
struct Reply {
    id: Option<u64>,
    #[serde(default)]
    result: Value,
    error: Option<Value>,
}

impl Client {
    fn new(host: u32, socket: UnixStream) -> Self {
        Self { host, lines: BufReader::new(socket).lines(), calls: 0, has_ended: false }
    }

    /// Whether a call has failed because the host has gone.
    pub(crate) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// As [`call`](Self::call), for a method that takes no params and waits for nothing.
    pub(crate) async fn call_promptly<T: DeserializeOwned>(
        &mut self,
        method: &str,
    ) -> Result<T, Failure> {
        let stopped = format!("host {} does not answer; is it stopped?", self.host);
        let answered = tokio::time::timeout(PATIENCE, self.call(method, json!({}))).await;
        answered.unwrap_or(Err(Failure::new(1, stopped)))
    }

    /// Calls `operator.METHOD`. If this is dropped, the reply is skipped when it comes.
    pub(crate) async fn call<T: DeserializeOwned>(
        &mut self,
        method: &str,
        params: Value,
    ) -> Result<T, Failure> {
        let host = self.host;
        let is_ending =
            |error: &Value| error["data"]["kind"] == "revoked" || error["data"]["kind"] == "closed";
        match self.exchange(method, params).await {
            Ok(Reply { result, error: None, .. }) => T::deserialize(result).map_err(|error| {
                Failure::own(format!("host {host} may be of another version: {error}"))
            }),
            Ok(Reply { error: Some(error), .. }) if !is_ending(&error) => {
                Err(Failure::new(1, error["message"].as_str().unwrap_or_default()))
            }
            _ => {
                self.has_ended = true;
                let why = "it has ended, or this command runs beneath it as a guest";
                Err(Failure::new(1, format!("host {host} hung up: {why}")))
            }
        }
    }

    async fn exchange(&mut self, method: &str, params: Value) -> io::Result<Reply> {
        self.calls += 1;
        let method = format!("operator.{method}");
        let request =
            json!({"jsonrpc": "2.0", "id": self.calls, "method": method, "params": params});
        self.lines.get_mut().write_all(format!("{request}\n").as_bytes()).await?;
        while let Some(line) = self.lines.next_line().await? {
            let reply: Reply = serde_json::from_str(&line)?;
            if reply.id == Some(self.calls) {
                return Ok(reply);
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}
