//! Clients that speak the protocol byte by byte, and hide nothing.
//!
//! The tests of `code_run` use these too. They are in tenure-cli, whose program is an engine.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Map, Value, json};
use tenure::{Context, Handler, Scope};
use tenure_http::{Job, Jobs, Limits, Listener};
use tenure_mcp::{Door, Endpoint, Settings};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream, Lines};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

pub type Object = Map<String, Value>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Revision {
    /// It begins with `initialize`.
    Of2025,
    /// Each request stands alone.
    Of2026,
}
pub use Revision::{Of2025, Of2026};

impl Revision {
    pub fn name(self) -> &'static str {
        if self == Of2025 { "2025-11-25" } else { "2026-07-28" }
    }

    pub fn request(self, id: u64, method: &str, mut params: Value, capabilities: &Value) -> Value {
        if self == Of2026 {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = self.name().into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = capabilities.clone();
        }
        json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
    }
}

pub fn initialize(version: &str, capabilities: &Value) -> Value {
    let info = json!({"name": "test", "version": "1"});
    let params =
        json!({"protocolVersion": version, "capabilities": capabilities, "clientInfo": info});
    json!({"jsonrpc": "2.0", "id": "first", "method": "initialize", "params": params})
}

pub fn notice(name: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": format!("notifications/{name}"), "params": params})
}

pub fn call(name: &str, arguments: Value) -> Value {
    json!({"name": name, "arguments": arguments})
}

pub fn text(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {result}"))
}

/// The `data` of a tool error.
#[track_caller]
pub fn failure(result: &Value) -> &Value {
    assert_eq!(result["isError"], true, "{result}");
    &result["_meta"]["tenure/error"]
}

/// Only a test that has failed waits this long.
pub async fn within<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(3600), future).await.expect("nothing came")
}

pub fn echo(name: &str) -> Handler {
    Handler::define(name).build(|_: Context, params: Object| async { Ok(params) })
}

/// `test.wait`, which never ends, and the contexts of its requests.
pub fn wait() -> (Handler, mpsc::UnboundedReceiver<Context>) {
    let (arrive, arrivals) = mpsc::unbounded_channel();
    let handler = Handler::define("test.wait").build(move |cx: Context, _: Object| {
        arrive.send(cx).unwrap();
        std::future::pending::<Result<Object, _>>()
    });
    (handler, arrivals)
}

/// The effects that have happened.
#[derive(Clone, Default)]
pub struct Deeds(Arc<Mutex<Vec<String>>>);

impl Deeds {
    pub async fn commit(&self, cx: &Context, deed: &str) -> Result<(), tenure::Error> {
        cx.effect(async { self.0.lock().unwrap().push(deed.to_owned()) }).await
    }

    /// A handler whose effect is its own name.
    pub fn handler(&self, name: &str) -> Handler {
        let deeds = self.clone();
        Handler::define(name).build(move |cx: Context, _: Object| {
            let deeds = deeds.clone();
            async move { deeds.commit(&cx, cx.method()).await.map(|()| Object::new()) }
        })
    }

    pub fn all(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

/// The call that answers the question in `asked`.
#[track_caller]
pub fn answering(asked: &Value, name: &str, arguments: Value, action: &str) -> Value {
    assert_eq!(asked["resultType"], "input_required", "{asked}");
    let (key, _) = asked["inputRequests"].as_object().unwrap().iter().next().unwrap();
    let mut call = call(name, arguments);
    call["requestState"] = asked["requestState"].clone();
    call["inputResponses"] = json!({ key: {"action": action} });
    call
}

/// A client on a pair of pipes.
pub struct Piped {
    pub requests: DuplexStream,
    replies: Lines<BufReader<DuplexStream>>,
    revision: Revision,
    capabilities: Value,
    last_id: u64,
}

impl Piped {
    pub async fn connect(scope: Scope, revision: Revision) -> Self {
        Self::with(&Door::new(scope, Settings::default()), revision, json!({})).await
    }

    pub async fn with(door: &Door, revision: Revision, capabilities: Value) -> Self {
        let ((requests, input), (output, replies)) =
            (tokio::io::duplex(1 << 16), tokio::io::duplex(1 << 16));
        let door = door.clone();
        tokio::spawn(async move { door.serve(input, output).await });
        let replies = BufReader::new(replies).lines();
        let mut client = Self { requests, replies, revision, capabilities, last_id: 1000 };
        if revision == Of2025 {
            client.write(&initialize(revision.name(), &client.capabilities)).await.unwrap();
            assert_eq!(client.next().await["result"]["protocolVersion"], revision.name());
            client.write(&notice("initialized", json!({}))).await.unwrap();
        }
        client
    }

    pub async fn write(&mut self, message: &Value) -> std::io::Result<()> {
        self.requests.write_all(format!("{message}\n").as_bytes()).await
    }

    pub async fn send(&mut self, id: u64, method: &str, params: Value) -> std::io::Result<()> {
        self.write(&self.revision.request(id, method, params, &self.capabilities)).await
    }

    pub async fn read(&mut self) -> Option<Value> {
        self.read_text().await.map(|line| line.parse().unwrap())
    }

    pub async fn read_text(&mut self) -> Option<String> {
        within(self.replies.next_line()).await.unwrap()
    }

    pub async fn next(&mut self) -> Value {
        self.read().await.expect("the door hung up")
    }

    /// A round trip, whose reply must be the next message.
    pub async fn ask(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        self.send(self.last_id, method, params).await.unwrap();
        let reply = self.next().await;
        assert_eq!(reply["id"], self.last_id, "{reply}");
        reply
    }

    pub async fn call(&mut self, name: &str, arguments: Value) -> Value {
        let mut reply = self.ask("tools/call", call(name, arguments)).await;
        assert!(reply["result"].is_object(), "{reply}");
        reply["result"].take()
    }

    /// The tools, by title, which is the method.
    pub async fn tools(&mut self) -> Object {
        let reply = self.ask("tools/list", json!({})).await;
        let tools = reply["result"]["tools"].as_array().unwrap().iter();
        tools.map(|tool| (tool["title"].as_str().unwrap().to_owned(), tool.clone())).collect()
    }
}

/// An endpoint on loopback.
pub struct Site {
    pub address: SocketAddr,
    pub jobs: Jobs,
}

impl Site {
    pub async fn start(settings: Settings) -> Self {
        let listener = Listener::bind(([127, 0, 0, 1], 0).into(), Limits::default()).await.unwrap();
        let site = Self { address: listener.address(), jobs: Jobs::new() };
        let endpoint = Endpoint::new(settings);
        tokio::spawn(listener.serve(site.jobs.clone(), endpoint, std::future::pending()));
        site
    }

    pub async fn connect(&self, job: &Job, revision: Revision, capabilities: Value) -> Remote {
        let token = job.token().expose().to_owned();
        let mut client =
            Remote { address: self.address, token, session: None, revision, capabilities };
        if revision == Of2025 {
            let mut reply = client.post(&initialize(revision.name(), &client.capabilities)).await;
            assert!(reply.next().await.unwrap()["result"].is_object());
            client.session = reply.session;
            assert_eq!(client.post(&notice("initialized", json!({}))).await.status, 202);
        }
        client
    }
}

/// A client over HTTP, with a connection for each message.
#[derive(Clone)]
pub struct Remote {
    address: SocketAddr,
    pub token: String,
    pub session: Option<String>,
    pub revision: Revision,
    capabilities: Value,
}

impl Remote {
    pub async fn send(&self, id: u64, method: &str, params: Value) -> TcpStream {
        self.write(&self.revision.request(id, method, params, &self.capabilities)).await
    }

    pub async fn ask(&self, id: u64, method: &str, params: Value) -> Answer {
        Answer::read(self.send(id, method, params).await).await
    }

    pub async fn post(&self, message: &Value) -> Answer {
        Answer::read(self.write(message).await).await
    }

    pub async fn exchange(&self, start: &str, body: &str) -> Answer {
        Answer::read(self.open(start, "", body).await).await
    }

    async fn write(&self, message: &Value) -> TcpStream {
        let named = [("method", &message["method"]), ("name", &message["params"]["name"])];
        let headers =
            named.map(|(name, value)| Some(format!("mcp-{name}: {}\r\n", value.as_str()?)));
        let headers = String::from_iter(headers.into_iter().flatten());
        self.open("POST /mcp", &headers, &message.to_string()).await
    }

    /// In HTTP/1.0, whose replies are not cut into chunks.
    async fn open(&self, start: &str, headers: &str, body: &str) -> TcpStream {
        let Self { address, token, .. } = self;
        let session = self.session.as_ref().map(|id| format!("mcp-session-id: {id}\r\n"));
        let request = format!(
            "{start} HTTP/1.0\r\nhost: {address}\r\nauthorization: Bearer {token}\r\n\
             accept: application/json, text/event-stream\r\ncontent-type: application/json\r\n\
             mcp-protocol-version: {}\r\ncontent-length: {}\r\n{}{headers}\r\n{body}",
            self.revision.name(),
            body.len(),
            session.unwrap_or_default(),
        );
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        stream
    }
}

pub struct Answer {
    pub status: u16,
    session: Option<String>,
    body: BufReader<TcpStream>,
}

impl Answer {
    pub async fn read(stream: TcpStream) -> Self {
        let (mut body, mut head) = (BufReader::new(stream), String::new());
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(body.read_line(&mut head).await.unwrap(), 0, "the head was cut: {head}");
        }
        let session = head.lines().find_map(|line| line.strip_prefix("mcp-session-id: "));
        Self { status: head[9..12].parse().unwrap(), session: session.map(Into::into), body }
    }

    /// The next message, whether the body is JSON or a stream of events.
    pub async fn next(&mut self) -> Option<Value> {
        self.next_text().await.map(|line| line.parse().unwrap())
    }

    pub async fn next_text(&mut self) -> Option<String> {
        loop {
            let mut line = String::new();
            if (&mut self.body).take(1 << 24).read_line(&mut line).await.unwrap() == 0 {
                return None;
            }
            let line = line.strip_prefix("data: ").unwrap_or(&line);
            if line.starts_with('{') {
                return Some(line.to_owned());
            }
        }
    }
}
