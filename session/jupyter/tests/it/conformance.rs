//! The IPython door in the suite that every door must pass.

use serde_json::{Value, json};
use tenure::{BoxError, DoorLimits, Scope};
use tenure_jupyter::IPython;
use tenure_testkit::door::{Door, Feature, Guest, Message, check_door};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::support::{python, stdout};

#[derive(Clone, Copy)]
struct Wire {
    version: u8,
    is_wrapped: bool,
}

struct Relay {
    socket: BufReader<UnixStream>,
    is_wrapped: bool,
    _ipython: IPython,
}

impl Door for Wire {
    type Guest = Relay;

    async fn connect(&self, scope: &Scope) -> Result<Relay, BoxError> {
        let door = tenure::Door::new(scope.clone(), DoorLimits::default());
        let ipython = IPython::builder(door).python(python(self.version)).build();
        ipython.start().await?;
        let path = stdout(&ipython.run(include_str!("python/relay.py")).finish().await?);
        let socket = BufReader::new(UnixStream::connect(path).await?);
        Ok(Relay { socket, is_wrapped: self.is_wrapped, _ipython: ipython })
    }

    fn lacks(&self) -> &[Feature] {
        if self.is_wrapped { &[] } else { &[Feature::ReplyToCancelled, Feature::Progress] }
    }
}

impl Relay {
    async fn publish(&mut self, kind: &str, id: u64, data: Value) -> Result<(), BoxError> {
        let content =
            json!({"comm_id": id.to_string(), "target_name": "host.request", "data": data});
        Ok(self.socket.write_all(format!("{}\n", json!([kind, content])).as_bytes()).await?)
    }
}

impl Guest for Relay {
    async fn send(&mut self, id: u64, method: &str, params: Value) -> Result<(), BoxError> {
        let mut data = if self.is_wrapped { json!({"$params": params}) } else { params };
        data["type"] = method.into();
        self.publish("comm_open", id, data).await
    }

    async fn cancel(&mut self, id: u64) -> Result<(), BoxError> {
        match self.is_wrapped {
            true => self.publish("comm_msg", id, json!({"$cancel": true})).await,
            false => self.publish("comm_close", id, json!({})).await,
        }
    }

    async fn receive(&mut self) -> Result<Option<Message>, BoxError> {
        let mut line = String::new();
        if self.socket.read_line(&mut line).await.is_err() || !line.ends_with('\n') {
            return Ok(None);
        }
        let mut content: Value = line.parse()?;
        let id = content["comm_id"].as_str().ok_or("no id")?.parse()?;
        let mut data = content["data"].take();
        let status =
            data.as_object_mut().and_then(|data| data.remove("status")).ok_or("no status")?;
        Ok(Some(match status.as_str() {
            Some("progress") => Message::Progress(id, data["$progress"].take()),
            Some("error") => Message::Error(id, data["$error"]["data"].take()),
            Some("ok") if self.is_wrapped => Message::Result(id, data["$result"].take()),
            Some("ok") => Message::Result(id, data),
            _ => return Err(format!("the status is {status}").into()),
        }))
    }

    /// The guest exits at the end of its input, while the host still wants it.
    async fn disconnect(mut self) {
        self.socket.shutdown().await.unwrap();
        while let Ok(Some(_)) = self.receive().await {}
        tokio::spawn(async move {
            let _kept = self;
            std::future::pending::<()>().await;
        });
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn g03_g04_g05_g06_g07_g09_the_door_conforms_with_wrapped_requests_on_ipykernel_7() {
    assert_eq!(check_door(&Wire { version: 7, is_wrapped: true }).await.left_out, [""; 0]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn g03_g04_g05_g06_g07_g09_the_door_conforms_with_flat_requests_on_ipykernel_6() {
    let conformance = check_door(&Wire { version: 6, is_wrapped: false }).await;
    assert_eq!(conformance.left_out, ["progress_arrives_in_order_before_the_reply"]);
}
