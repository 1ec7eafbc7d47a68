//! The bridge in the suite that every door must pass. A job stands for a connection, and each of
//! its requests has a socket, whose closing is the cancel.

use std::collections::HashMap;
use std::net::SocketAddr;

use http_body_util::{BodyExt, Full};
use serde_json::Value;
use tenure::{BoxError, Scope, ScopeSpec};
use tenure_http::http::Request;
use tenure_http::{Bridge, Bytes, Job, Jobs, Limits};
use tenure_testkit::door::{Door, Feature, Guest, Message, check_door};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

use crate::support::{Reply, post, send, serve};

struct Http {
    jobs: Jobs,
    address: SocketAddr,
    streams: bool,
}

struct HttpGuest {
    job: Job,
    address: SocketAddr,
    streams: bool,
    requests: JoinSet<()>,
    by_id: HashMap<u64, AbortHandle>,
    arrivals: mpsc::UnboundedSender<Result<Message, BoxError>>,
    messages: mpsc::UnboundedReceiver<Result<Message, BoxError>>,
}

impl Door for Http {
    type Guest = HttpGuest;

    async fn connect(&self, scope: &Scope) -> Result<HttpGuest, BoxError> {
        let job = self.jobs.start(scope, ScopeSpec::new())?;
        let (arrivals, messages) = mpsc::unbounded_channel();
        let (requests, by_id) = Default::default();
        let Self { address, streams, .. } = *self;
        Ok(HttpGuest { job, address, streams, requests, by_id, arrivals, messages })
    }

    fn lacks(&self) -> &[Feature] {
        &[Feature::Progress, Feature::ReplyToCancelled, Feature::GuestIds][self.streams.into()..]
    }
}

impl Guest for HttpGuest {
    async fn send(&mut self, id: u64, method: &str, params: Value) -> Result<(), BoxError> {
        let mut request = post(self.job.token().expose(), &format!("/v1/call/{method}"), params);
        if self.streams {
            request.headers_mut().insert("accept", "text/event-stream".parse()?);
        }
        let (address, arrivals) = (self.address, self.arrivals.clone());
        let task = self.requests.spawn(async move {
            let deliver = |message| drop(arrivals.send(Ok(message)));
            if let Err(error) = exchange(address, id, request, deliver).await {
                drop(arrivals.send(Err(error)));
            }
        });
        self.by_id.insert(id, task);
        Ok(())
    }

    async fn cancel(&mut self, id: u64) -> Result<(), BoxError> {
        self.by_id.get(&id).inspect(|request| request.abort());
        Ok(())
    }

    async fn receive(&mut self) -> Result<Option<Message>, BoxError> {
        self.messages.recv().await.transpose()
    }

    async fn disconnect(self) {}
}

async fn exchange(
    address: SocketAddr,
    id: u64,
    request: Request<Full<Bytes>>,
    deliver: impl Fn(Message),
) -> Result<(), BoxError> {
    let error = |mut body: Value| Message::Error(id, body["error"]["data"].take());
    let mut response = send(address, request).await?;
    if response.headers()["content-type"] == "application/json" {
        let reply = Reply::of(response).await;
        let body = reply.json();
        deliver(if reply.status == 200 { Message::Result(id, body) } else { error(body) });
        return Ok(());
    }
    let mut unread = Vec::new();
    while let Some(frame) = response.frame().await {
        unread.extend(frame?.into_data().unwrap_or_default());
        while let Some(end) = unread.windows(2).position(|pair| pair == b"\n\n") {
            let event = String::from_utf8(unread.drain(..end + 2).collect())?;
            let (name, data) = event.split_once("\ndata: ").ok_or("an event has no data")?;
            deliver(match name {
                "event: progress" => Message::Progress(id, data.parse()?),
                "event: result" => Message::Result(id, data.parse()?),
                "event: error" => error(data.parse()?),
                _ => return Err(format!("unexpected {name}").into()),
            });
        }
    }
    Ok(())
}

async fn left_out(streams: bool) -> Vec<&'static str> {
    let jobs = Jobs::new();
    let address = serve(&jobs, Bridge::default(), Limits::default()).await;
    check_door(&Http { jobs, address, streams }).await.left_out
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn g03_g04_g05_g06_g09_the_door_conforms_with_events() {
    let need_ids = ["a_stale_cancel_spares_the_next_use_of_its_id", "an_id_in_flight_is_refused"];
    assert_eq!(left_out(true).await, need_ids);
}

#[tokio::test]
async fn g03_g04_g05_g06_g09_the_door_conforms_with_plain_replies() {
    assert_eq!(left_out(false).await.len(), 3);
}
