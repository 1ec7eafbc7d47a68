//! A model provider on loopback, in OpenAI's and Anthropic's formats, that records what it saw.
//!
//! It runs on a thread of its own, so blocking tests can use it too.

#![allow(dead_code, reason = "each test binary that includes this file uses a part of it")]

#[path = "upstream/formats.rs"]
mod formats;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

pub const KEY: &str = "the-real-upstream-key-5f1c";
pub const GREETING: &str = "Hello from upstream.";
pub const INPUT_TOKENS: u64 = 11;
pub const OUTPUT_TOKENS: u64 = 7;

/// What to do with one request.
#[derive(Clone, Debug)]
pub enum Answer {
    Text(String),
    /// A call of the named tool, with these arguments.
    Tool(String, Value),
    /// 429, with this many seconds in `Retry-After`.
    RateLimited(u64),
    /// A status and one header, with no body.
    Bare(u16, String),
    /// An error status, with this message in the provider's shape.
    Status(u16, String),
    /// A status, header lines and a JSON body.
    Http(u16, &'static str, String),
    /// The connection closes with nothing sent.
    HangUp,
    /// Nothing, until the client hangs up.
    Hang,
    /// This many events of the greeting, then nothing until the client hangs up.
    Stall(usize),
    /// This many events of the greeting, or half of a plain reply, then the connection closes.
    Cut(usize),
    /// 200, with a content type and a body.
    Raw(&'static str, String),
}

#[derive(Clone, Debug)]
pub struct Seen {
    /// How many came before it.
    pub number: usize,
    pub path: String,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub text: String,
    pub body: Value,
}

#[derive(Default)]
struct State {
    script: VecDeque<Answer>,
    seen: Vec<Seen>,
    dropped: usize,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Clone)]
pub struct Upstream {
    port: u16,
    shared: Arc<Shared>,
    _stop: Arc<oneshot::Sender<()>>,
}

impl Upstream {
    pub fn start() -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        let (shared, (stop, stopped)) = (Arc::<Shared>::default(), oneshot::channel());
        let served = shared.clone();
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let runtime = runtime.unwrap();
            runtime.spawn(async move {
                let listener = TcpListener::from_std(listener).unwrap();
                while let Ok((stream, _)) = listener.accept().await {
                    tokio::spawn(serve(BufReader::new(stream), served.clone()));
                }
            });
            let _ = runtime.block_on(stopped);
        });
        Self { port, shared, _stop: Arc::new(stop) }
    }

    /// `http://127.0.0.1:PORT/v1`.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/v1", self.port)
    }

    /// Queues an answer. With none queued, the answer is the greeting.
    pub fn then(&self, answer: Answer) -> &Self {
        self.shared.state.lock().unwrap().script.push_back(answer);
        self
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.shared.state.lock().unwrap().seen.clone()
    }

    /// Blocks until this many requests have come.
    pub fn wait_for_requests(&self, count: usize) {
        self.wait("request", |state| state.seen.len() >= count);
    }

    /// Blocks until clients have hung up on this many hanging or stalled answers.
    pub fn wait_for_drops(&self, count: usize) {
        self.wait("hang-up", |state| state.dropped >= count);
    }

    fn wait(&self, what: &str, done: impl Fn(&State) -> bool) {
        let (state, limit) = (self.shared.state.lock().unwrap(), Duration::from_secs(120));
        let waited = self.shared.changed.wait_timeout_while(state, limit, |state| !done(state));
        let timed_out = waited.unwrap().1.timed_out();
        assert!(!timed_out, "the upstream saw no {what}");
    }
}

type Connection = BufReader<TcpStream>;

async fn serve(mut client: Connection, shared: Arc<Shared>) -> io::Result<()> {
    let mut seen = read_request(&mut client).await?;
    let answer = {
        let mut state = shared.state.lock().unwrap();
        seen.number = state.seen.len();
        state.seen.push(seen.clone());
        objection(&seen).or_else(|| state.script.pop_front())
    };
    shared.changed.notify_all();
    let answer = answer.unwrap_or(Answer::Text(GREETING.into()));
    let sent = respond(&mut client, &seen, &answer).await;
    if matches!(answer, Answer::Hang | Answer::Stall(_)) {
        let _ = client.read(&mut [0]).await;
        shared.state.lock().unwrap().dropped += 1;
        shared.changed.notify_all();
    }
    sent
}

async fn read_request(client: &mut Connection) -> io::Result<Seen> {
    let mut lines = (&mut *client).lines();
    let first = lines.next_line().await?.ok_or(io::ErrorKind::UnexpectedEof)?;
    let path = first.split(' ').nth(1).unwrap_or_default().to_owned();
    let mut headers = BTreeMap::new();
    while let Some((name, value)) = lines.next_line().await?.unwrap_or_default().split_once(':') {
        headers.insert(name.to_lowercase(), value.trim().to_owned());
    }
    let mut bytes = vec![0; headers.get("content-length").map_or(0, |it| it.parse().unwrap())];
    client.read_exact(&mut bytes).await?;
    let text = String::from_utf8(bytes).unwrap();
    Ok(Seen { number: 0, path, headers, body: text.parse().unwrap_or_default(), text })
}

/// What the real provider would refuse.
fn objection(seen: &Seen) -> Option<Answer> {
    let header = |name: &str| seen.headers.get(name).map(String::as_str);
    let bearer = header("authorization").and_then(|value| value.strip_prefix("Bearer "));
    let either = header("x-api-key").or(bearer);
    let (key, is_complete) = match seen.path.as_str() {
        "/v1/chat/completions" => {
            (bearer, seen.body["stream_options"].is_null() || seen.body["stream"] == true)
        }
        "/v1/responses" | "/v1/embeddings" => (bearer, true),
        "/v1/responses/compact" | "/v1/responses/input_tokens" => {
            (bearer, seen.body["max_output_tokens"].is_null())
        }
        path if path.starts_with("/v1/models") => (either, seen.text.is_empty()),
        "/v1/messages/count_tokens" => (either, seen.body["max_tokens"].is_null()),
        "/v1/messages" => {
            (either, header("anthropic-version").is_some() && seen.body["max_tokens"].is_u64())
        }
        _ => return Some(Answer::Status(404, "no such path".into())),
    };
    if key != Some(KEY) {
        return Some(Answer::Status(401, format!("Incorrect API key: {}", key.unwrap_or(""))));
    }
    let is_complete = is_complete && header("content-type") == Some("application/json");
    (!is_complete).then(|| Answer::Status(400, "the request is malformed".into()))
}

async fn respond(client: &mut Connection, seen: &Seen, answer: &Answer) -> io::Result<()> {
    let is_anthropic = seen.path.contains("/messages");
    let error = |kind: &str, message: &str| {
        let error = json!({"type": kind, "message": message});
        if is_anthropic {
            json!({"type": "error", "error": error})
        } else {
            json!({"error": error})
        }
    };
    let plain = |status: u16, headers: &str, body: String| {
        let length = body.len();
        format!(
            "HTTP/1.1 {status} X\r\nconnection: close\r\n{headers}content-length: {length}\r\n\r\n{body}"
        )
    };
    let json = "content-type: application/json\r\n";
    let reply = match answer {
        Answer::Hang | Answer::HangUp => String::new(),
        Answer::Http(status, headers, body) => {
            let headers = String::from_iter(headers.lines().flat_map(|line| [line, "\r\n"]));
            plain(*status, &(headers + json), body.clone())
        }
        Answer::RateLimited(seconds) => {
            let body = error("rate_limit_error", "slow down").to_string();
            plain(429, &format!("{json}retry-after: {seconds}\r\n"), body)
        }
        Answer::Bare(status, header) => plain(*status, &format!("{header}\r\n"), String::new()),
        Answer::Status(status, message) => {
            plain(*status, json, error("invalid_request_error", message).to_string())
        }
        Answer::Raw(kind, body) => plain(200, &format!("content-type: {kind}\r\n"), body.clone()),
        Answer::Text(_) | Answer::Tool(..) | Answer::Stall(_) | Answer::Cut(_) => {
            let (whole, events) = formats::reply(seen, answer);
            let limit = match answer {
                Answer::Stall(count) | Answer::Cut(count) => Some(*count),
                _ => None,
            };
            if seen.body["stream"] == true {
                return stream(client, &events, limit).await;
            }
            let (body, mut reply) = (whole.to_string(), plain(200, json, whole.to_string()));
            reply.truncate(reply.len() - limit.map_or(0, |_| body.len() / 2));
            reply
        }
    };
    client.write_all(reply.as_bytes()).await
}

async fn stream(
    client: &mut Connection,
    events: &[String],
    limit: Option<usize>,
) -> io::Result<()> {
    let head = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: text/event-stream\r\n\
                transfer-encoding: chunked\r\n\r\n";
    client.write_all(head.as_bytes()).await?;
    // Small chunks, which end in the middle of lines and of characters.
    for piece in events[..limit.unwrap_or(events.len())].concat().as_bytes().chunks(37) {
        let size = format!("{:x}\r\n", piece.len());
        client.write_all(&[size.as_bytes(), piece, b"\r\n"].concat()).await?;
    }
    client.write_all(if limit.is_none() { b"0\r\n\r\n" } else { b"" }).await
}
