//! The JSON-RPC door in the suite that every door must pass.

use std::io::ErrorKind::ConnectionReset;

use serde_json::{Value, json};
use tenure::{BoxError, DoorLimits, Scope};
use tenure_testkit::door::{Door, Guest, Message, check_door};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;

#[derive(Clone, Copy)]
enum Transport {
    Socket,
    /// Two one-way streams, as standard input and output are.
    Pipes,
}

struct JsonRpcGuest {
    requests: Box<dyn AsyncWrite + Unpin>,
    replies: Lines<BufReader<Box<dyn AsyncRead + Unpin>>>,
}

impl Door for Transport {
    type Guest = JsonRpcGuest;

    async fn connect(&self, scope: &Scope) -> Result<JsonRpcGuest, BoxError> {
        let door = tenure::Door::new(scope.clone(), DoorLimits::default());
        Ok(match self {
            Self::Socket => {
                let (ours, theirs) = UnixStream::pair()?;
                tokio::spawn(async move { door.serve_socket(theirs).await });
                let (replies, requests) = tokio::io::split(ours);
                JsonRpcGuest::new(requests, replies)
            }
            Self::Pipes => {
                let ((requests, input), (output, replies)) =
                    (tokio::io::duplex(1 << 16), tokio::io::duplex(1 << 16));
                tokio::spawn(async move { door.serve(input, output).await });
                JsonRpcGuest::new(requests, replies)
            }
        })
    }
}

impl JsonRpcGuest {
    fn new(
        requests: impl AsyncWrite + Unpin + 'static,
        replies: impl AsyncRead + Unpin + 'static,
    ) -> Self {
        let replies: Box<dyn AsyncRead + Unpin> = Box::new(replies);
        Self { requests: Box::new(requests), replies: BufReader::new(replies).lines() }
    }

    async fn write(&mut self, message: Value) -> Result<(), BoxError> {
        Ok(self.requests.write_all(format!("{message}\n").as_bytes()).await?)
    }
}

impl Guest for JsonRpcGuest {
    async fn send(&mut self, id: u64, method: &str, params: Value) -> Result<(), BoxError> {
        self.write(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})).await
    }

    async fn cancel(&mut self, id: u64) -> Result<(), BoxError> {
        self.write(json!({"jsonrpc": "2.0", "method": "$/cancelRequest", "params": {"id": id}}))
            .await
    }

    async fn receive(&mut self) -> Result<Option<Message>, BoxError> {
        let line = match self.replies.next_line().await {
            Err(error) if error.kind() == ConnectionReset => None,
            line => line?,
        };
        let Some(line) = line else { return Ok(None) };
        let mut message: Value = line.parse()?;
        let id = |holder: &Value| holder["id"].as_u64().ok_or_else(|| format!("no id in {line}"));
        Ok(Some(if message["method"] == "$/progress" {
            Message::Progress(id(&message["params"])?, message["params"]["value"].take())
        } else if message.get("error").is_some() {
            Message::Error(id(&message)?, message["error"]["data"].take())
        } else {
            Message::Result(id(&message)?, message["result"].take())
        }))
    }

    async fn disconnect(self) {}
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn g03_g04_g05_g06_g07_g09_the_door_conforms_over_a_socket() {
    assert_eq!(check_door(&Transport::Socket).await.left_out, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn g03_g04_g05_g06_g07_g09_the_door_conforms_over_pipes() {
    assert_eq!(check_door(&Transport::Pipes).await.left_out, [""; 0]);
}
