//! The time that the bridge adds before the first event of a model's reply.

use std::future::pending;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Instant;

use serde_json::json;
use tenure::{ScopeSpec, Session};
use tenure_http::{Bridge, Jobs, Limits, Listener};
use tenure_llm::{Api, Model, Settings};

use crate::Result;
use crate::report::{Measure, Target};
use crate::rounds::{ROUNDS, entry, interleave, millis, percentiles};

const CALLS: usize = 21;
const KEY: &str = concat!("a-key-of-", "the-hosts-0123456789");

/// Prompts are made of this file, since code has the escapes that masking must look through.
/// Its secrets are therefore written in pieces.
const CODE: &str = include_str!("bridge.rs");
const SECRET: &str = concat!("ghp_", "0123456789abcdefghijABCDEFGHIJ012345");

const EVENTS: &str = concat!(
    r#"data: {"choices":[{"index":0,"delta":{"role":"assistant","content":"Hello"}}]}"#,
    "\n\n",
    r#"data: {"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}"#,
    "\n\ndata: [DONE]\n\n",
);

pub(super) fn first_event() -> Result<Vec<Measure>> {
    let (runtime, provider) = (tokio::runtime::Runtime::new()?, start_provider()?);
    let model = Model::new(Api::OpenAi, format!("http://{provider}/v1").parse()?, "a-model");
    let handlers = tenure_llm::handlers_with(Settings::new().model("default", model.key(KEY)));
    let session = Session::builder().handlers(handlers).allow("llm.chat").build()?;
    let jobs = Jobs::new();
    let job = runtime.block_on(async { jobs.start(&session.scope()?, ScopeSpec::new()) })?;
    let listener = runtime.block_on(Listener::bind("127.0.0.1:0".parse()?, Limits::default()))?;
    let bridge = listener.address();
    runtime.spawn(listener.serve(jobs, Bridge::default(), pending()));

    let measure = |name: &str, files: usize, most_millis: f64| -> Result<Measure> {
        let added = |first: &str| {
            let request = request(first, files, job.token().expose());
            move || Ok([median_millis(bridge, &request)? - median_millis(provider, &request)?])
        };
        let entries =
            vec![entry("with a secret in it", added(SECRET)), entry("with none", added("Hello"))];
        let [figures] = interleave(ROUNDS, entries)?;
        let name = format!("time that the bridge adds to the first event, for {name}");
        Ok(Measure::new(name, "ms", figures).target(Target::AtMost(most_millis)))
    };
    let large = 1_000_000_usize.div_ceil(CODE.len());
    let measures =
        vec![measure("a small request", 0, 1.0)?, measure("a prompt of 1 MB", large, 10.0)?];
    runtime.block_on(session.close())?;
    Ok(measures)
}

/// A conversation of one short message, and then one for each of so many files.
fn request(first: &str, files: usize, token: &str) -> String {
    let texts = [first].into_iter().chain(std::iter::repeat_n(CODE, files));
    let messages = Vec::from_iter(texts.map(|text| json!({"role": "user", "content": text})));
    let body = json!({"model": "default", "stream": true, "messages": messages}).to_string();
    format!(
        "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\n\
         content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}

/// From the first byte of a request to the first event, on a connection that stays open.
fn median_millis(server: SocketAddr, request: &str) -> Result<f64> {
    let mut connection = BufReader::new(TcpStream::connect(server)?);
    connection.get_ref().set_nodelay(true)?;
    let mut samples = Vec::new();
    for _ in 0..CALLS {
        let start = Instant::now();
        connection.get_mut().write_all(request.as_bytes())?;
        let status = read_to_line(&mut connection, "HTTP/1.1 ")?;
        if !status.starts_with("200") {
            return Err(format!("a model call got the status {status}").into());
        }
        read_to_line(&mut connection, "data: {")?;
        samples.push(millis(start));
        read_to_line(&mut connection, "data: [DONE]")?;
    }
    let [median] = percentiles(&mut samples, [50]);
    Ok(median)
}

/// The rest of the next line that begins with `start`.
fn read_to_line(connection: &mut impl BufRead, start: &str) -> Result<String> {
    for line in connection.lines() {
        if let Some(rest) = line?.strip_prefix(start) {
            return Ok(rest.to_owned());
        }
    }
    Err(format!("the connection ended before `{start}`").into())
}

/// A provider that answers as soon as it has a whole request.
fn start_provider() -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for connection in listener.incoming().flatten() {
            thread::spawn(move || answer(connection));
        }
    });
    Ok(address)
}

fn answer(connection: TcpStream) -> Result {
    let reply = format!(
        "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: {}\r\n\r\n{EVENTS}",
        EVENTS.len()
    );
    connection.set_nodelay(true)?;
    let (mut connection, mut body) = (BufReader::new(connection), Vec::new());
    loop {
        body.resize(read_to_line(&mut connection, "content-length: ")?.parse()?, 0);
        connection.by_ref().lines().map_while(std::io::Result::ok).find(String::is_empty);
        connection.read_exact(&mut body)?;
        connection.get_mut().write_all(reply.as_bytes())?;
    }
}
