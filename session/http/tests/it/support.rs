use std::net::SocketAddr;
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::{Map, Value, json};
use tenure::{BoxError, Context, Error, Handler, ScopeSpec, Session};
use tenure_http::http::{HeaderMap, Request, Response};
use tenure_http::{Bridge, Bytes, Job, Jobs, Limits, Listener, Settings};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

pub async fn within<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("a caller was left waiting")
}

/// Serves `bridge` until the runtime ends.
pub async fn serve(jobs: &Jobs, bridge: Bridge, limits: Limits) -> SocketAddr {
    let listener = Listener::bind("127.0.0.1:0".parse().unwrap(), limits).await.unwrap();
    let address = listener.address();
    tokio::spawn(listener.serve(jobs.clone(), bridge, std::future::pending()));
    address
}

/// Sends a request on a connection of its own, which closes when the response is dropped.
pub async fn send(
    address: SocketAddr,
    request: Request<Full<Bytes>>,
) -> Result<Response<Incoming>, BoxError> {
    let stream = TokioIo::new(TcpStream::connect(address).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    Ok(sender.send_request(request).await?)
}

pub fn post(token: &str, path: &str, body: impl ToString) -> Request<Full<Bytes>> {
    let request = Request::post(path).header("host", "localhost");
    let request = request.header("content-type", "application/json");
    request.header("x-api-key", token).body(body.to_string().into()).unwrap()
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    pub async fn of(response: Response<Incoming>) -> Self {
        let (head, body) = response.into_parts();
        let text = String::from_utf8(within(body.collect()).await.unwrap().to_bytes().into());
        Self { status: head.status.as_u16(), headers: head.headers, text: text.unwrap() }
    }

    pub fn json(&self) -> Value {
        self.text.parse().unwrap_or_else(|_| panic!("{self:#?}"))
    }
}

/// A bridge with one job, before handlers that do as their params say.
pub struct Lab {
    pub session: Session,
    pub jobs: Jobs,
    pub job: Job,
    pub address: SocketAddr,
    parked: mpsc::UnboundedReceiver<Context>,
}

impl Lab {
    pub async fn new() -> Self {
        Self::with(|_| {}).await
    }

    pub async fn with(adjust: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::default();
        adjust(&mut settings);
        let (arrivals, parked) = mpsc::unbounded_channel();
        let methods = [
            "llm.chat",
            "llm.responses",
            "llm.embeddings",
            "llm.messages",
            "llm.count_tokens",
            "llm.compact",
            "llm.input_tokens",
            "lab.act",
        ];
        let puppets = methods.map(|name| puppet(name, &arrivals));
        let models = Handler::define("llm.models").build(async |_: Context, _: Value| {
            Ok(json!({"models": [
                {"alias": "default", "api": "openai", "model": "real-1"},
                {"alias": "other", "api": "anthropic", "model": "real-2"},
                {"alias": "open", "api": "openai", "model": "*"},
            ]}))
        });
        let builder = Session::builder().handlers(puppets).handler(models);
        let builder = builder.allow("llm.*").allow("lab.*").grace(Duration::from_millis(200));
        let (session, jobs) = (builder.build().unwrap(), Jobs::new());
        let job = jobs.start(&session.scope().unwrap(), ScopeSpec::new()).unwrap();
        let address = serve(&jobs, Bridge::new(settings.clone()), settings.listener).await;
        Self { session, jobs, job, address, parked }
    }

    pub fn token(&self) -> &str {
        self.job.token().expose()
    }

    pub fn start_job(&self, spec: ScopeSpec) -> Job {
        self.jobs.start(&self.session.scope().unwrap(), spec).unwrap()
    }

    pub async fn send(&self, request: Request<Full<Bytes>>) -> Reply {
        Reply::of(within(send(self.address, request)).await.unwrap()).await
    }

    pub async fn post(&self, path: &str, body: impl ToString) -> Reply {
        self.send(post(self.token(), path, body)).await
    }

    pub async fn ping(&self, token: &str) -> u16 {
        self.send(post(token, "/v1/call/host.ping", "{}")).await.status
    }

    /// The text of a request, as a client writes it.
    pub fn text_of(&self, path: &str, body: impl ToString) -> String {
        let (token, body) = (self.token(), body.to_string());
        format!(
            "POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
    }

    pub async fn write(&self, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        stream.write_all(text.as_bytes()).await.unwrap();
        stream
    }

    /// The next request that was told to `park`.
    pub async fn parked(&mut self) -> Context {
        within(self.parked.recv()).await.unwrap()
    }
}

pub async fn read_all(mut stream: TcpStream) -> String {
    let mut text = String::new();
    within(stream.read_to_string(&mut text)).await.unwrap();
    text
}

#[derive(Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(default)]
struct Script {
    events: Vec<Value>,
    park: bool,
    /// Sends progress for ever.
    flood: bool,
    /// The `data` of a `failed` error.
    fail: Option<Map<String, Value>>,
    reserve: u64,
    result_bytes: usize,
    extra_headers: Map<String, Value>,
}

fn puppet(name: &str, arrivals: &mpsc::UnboundedSender<Context>) -> Handler {
    let arrivals = arrivals.clone();
    Handler::define(name).build(move |cx: Context, script: Script| {
        let arrivals = arrivals.clone();
        async move {
            drop(cx.reserve(tenure::Meter::TOKENS, script.reserve)?);
            for event in script.events {
                cx.progress(event).await?;
            }
            if script.park {
                arrivals.send(cx.clone()).unwrap();
                if script.flood {
                    loop {
                        cx.progress(json!({"status": 200, "text": "x".repeat(1 << 16)})).await?;
                    }
                }
                cx.cancelled().await;
            }
            if let Some(data) = script.fail {
                let large = serde_json::from_str("123456789012345678901").unwrap();
                let error = Error::failed("", "it failed").with_raw("large", large);
                return Err(data.into_iter().fold(error, |it, (key, value)| it.with(&key, value)));
            }
            let mut result = script.extra_headers;
            result.insert("method".into(), cx.method().into());
            result.insert("text".into(), "x".repeat(script.result_bytes).into());
            Ok(result)
        }
    })
}
