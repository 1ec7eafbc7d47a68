//! What one would write by hand.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};

use dashmap::DashMap;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::work::Echo;

type Method = Box<dyn Fn(CancellationToken, Value) -> BoxFuture<'static, Value> + Send + Sync>;

/// A map lookup, a child token, a table of requests in flight, and a boxed future polled inline.
/// It has no grants, schemas or deadlines.
pub(crate) struct HandRolled<S = RandomState> {
    methods: HashMap<String, Method, S>,
    session: CancellationToken,
    in_flight: DashMap<u64, CancellationToken, S>,
    next_id: AtomicU64,
}

impl<S: BuildHasher + Clone + Default> HandRolled<S> {
    pub(crate) fn new() -> Self {
        let echo: Method = Box::new(|_, params| Box::pin(async { params }));
        Self {
            methods: HashMap::from_iter([("bench.tree".to_owned(), echo)]),
            session: CancellationToken::new().child_token(),
            in_flight: DashMap::default(),
            next_id: AtomicU64::new(0),
        }
    }

    /// The least that the pattern can do: a handler must watch its token, which stays live after.
    pub(crate) async fn call(&self, method: &str, params: Value) -> Result<Value> {
        let (method, id, token) = self.admit(method)?;
        let result = method(token, params).await;
        self.in_flight.remove(&id);
        Ok(result)
    }

    /// Also drops a cancelled handler, and cancels the token of one that has finished.
    pub(crate) async fn call_and_revoke(&self, method: &str, params: Value) -> Result<Value> {
        let (method, id, token) = self.admit(method)?;
        let result = token.run_until_cancelled(method(token.clone(), params)).await;
        self.in_flight.remove(&id);
        token.cancel();
        Ok(result.ok_or("cancelled")?)
    }

    fn admit(&self, method: &str) -> Result<(&Method, u64, CancellationToken)> {
        let method = self.methods.get(method).ok_or("no such method")?;
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let token = self.session.child_token();
        self.in_flight.insert(id, token.clone());
        Ok((method, id, token))
    }
}

/// Parses each line straight into the echo's type and writes it back, with no dispatch at all.
/// It writes once for each read, not for each line.
pub(crate) async fn bare_echo(mut socket: UnixStream) -> Result {
    #[derive(Deserialize)]
    struct Request<'a> {
        jsonrpc: &'a str,
        id: u64,
        method: &'a str,
        params: Echo,
    }
    #[derive(Serialize)]
    struct Response<'a> {
        jsonrpc: &'a str,
        id: u64,
        result: Echo,
    }

    let (input, mut output) = socket.split();
    let (mut input, mut line, mut replies) =
        (BufReader::with_capacity(64 << 10, input), String::new(), Vec::new());
    while input.read_line(&mut line).await? > 0 {
        let Request { jsonrpc, id, method: "bench.echo", params } = serde_json::from_str(&line)?
        else {
            return Err("no such method".into());
        };
        serde_json::to_writer(&mut replies, &Response { jsonrpc, id, result: params })?;
        replies.push(b'\n');
        line.clear();
        if input.buffer().is_empty() {
            output.write_all(&replies).await?;
            replies.clear();
        }
    }
    Ok(())
}
