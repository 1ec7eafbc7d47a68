use std::future::pending;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use tenure::{Context, DoorLimits, Error, Handler, Session, SessionBuilder};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, Lines};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

/// A session with the `test.*` handlers, and how many of their bodies have started.
pub fn builder() -> (SessionBuilder, Starts) {
    let starts = Starts::default();
    let counted = |name: &str, body: fn(Context, Value) -> Body| {
        let starts = starts.clone();
        Handler::define(name).build(move |cx: Context, params: Value| {
            starts.0.fetch_add(1, Ordering::SeqCst);
            body(cx, params)
        })
    };
    let handlers = [
        counted("test.park", |cx, _| {
            Box::pin(async move {
                cx.progress(json!("parked")).await?;
                pending().await
            })
        }),
        counted("test.hang", |_, _| Box::pin(pending())),
        counted("test.nap", |_, params| {
            Box::pin(async move {
                sleep(Duration::from_millis(params["ms"].as_u64().unwrap())).await;
                Ok(json!("rested"))
            })
        }),
        counted("test.big", |cx, params| {
            Box::pin(async move {
                let bytes = params["bytes"].as_u64().unwrap() as usize;
                if params["wait"] == true {
                    sleep(Duration::from_millis(1)).await;
                }
                if params["reserve"] == true {
                    cx.reserve_reply(bytes).await?;
                }
                Ok(json!("x".repeat(bytes)))
            })
        }),
        counted("test.count", |cx, params| {
            Box::pin(async move {
                for step in 0..params["to"].as_u64().unwrap() {
                    cx.progress(json!(step)).await?;
                }
                Ok(json!("counted"))
            })
        }),
        counted("test.effect", |cx, params| {
            Box::pin(async move {
                let millis = params["ms"].as_u64().unwrap_or(0);
                cx.effect(sleep(Duration::from_millis(millis))).await?;
                if params["park"] == true { pending().await } else { Ok(json!("done")) }
            })
        }),
    ];
    (Session::builder().handlers(handlers).allow("test.*"), starts)
}

type Body = futures_util::future::BoxFuture<'static, Result<Value, Error>>;

#[derive(Clone, Default)]
pub struct Starts(Arc<AtomicUsize>);

impl Starts {
    pub fn count(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }
}

pub fn session() -> Session {
    builder().0.build().unwrap()
}

pub fn door_limits(change: impl FnOnce(&mut DoorLimits)) -> DoorLimits {
    let mut limits = DoorLimits::default();
    change(&mut limits);
    limits
}

pub fn request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params})
}

pub fn cancel(id: impl Into<Value>) -> Value {
    json!({"jsonrpc": "2.0", "method": "$/cancelRequest", "params": {"id": id.into()}})
}

/// The id and the kind of an error reply.
pub fn failure(reply: &Value) -> (Value, &str) {
    (
        reply["id"].clone(),
        reply["error"]["data"]["kind"].as_str().unwrap_or_else(|| panic!("{reply}")),
    )
}

/// Every line that the door sends for `input`.
pub async fn replies_to(session: &Session, input: impl AsRef<[u8]>) -> Vec<Value> {
    let mut output = Vec::new();
    session.door().unwrap().serve(input.as_ref(), &mut output).await.unwrap();
    let output = String::from_utf8(output).unwrap();
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// On paused time, returns once every task has gone as far as it can.
pub async fn settle() {
    sleep(Duration::from_secs(1)).await;
}

/// The guest's end of a connection over two small pipes.
pub struct Peer {
    pub requests: DuplexStream,
    pub replies: Lines<BufReader<DuplexStream>>,
    pub served: JoinHandle<io::Result<()>>,
}

impl Peer {
    pub fn connect(session: &Session) -> Self {
        let ((requests, input), (output, replies)) =
            (tokio::io::duplex(4096), tokio::io::duplex(4096));
        let door = session.door().unwrap();
        let served = tokio::spawn(async move { door.serve(input, output).await });
        Self { requests, replies: BufReader::new(replies).lines(), served }
    }

    pub async fn send(&mut self, message: Value) {
        self.requests.write_all(format!("{message}\n").as_bytes()).await.unwrap();
    }

    pub async fn receive(&mut self) -> Value {
        let line = timeout(Duration::from_secs(60), self.replies.next_line()).await;
        serde_json::from_str(&line.expect("no reply came").unwrap().expect("the door closed"))
            .unwrap()
    }

    pub async fn ask(&mut self, message: Value) -> Value {
        self.send(message).await;
        self.receive().await
    }

    /// Ends the input, and checks that the door closes without another word.
    pub async fn finish(mut self) {
        drop(self.requests);
        assert_eq!(self.replies.next_line().await.unwrap(), None);
        self.served.await.unwrap().unwrap();
    }
}
