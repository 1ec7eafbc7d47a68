//! One connection, from its first byte to its close.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::header::{CACHE_CONTROL, CONNECTION, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderValue, Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tenure::{CancellationToken, Scope};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{Refusal, Routes, Server, admit, source};
use crate::body::{Body, error_response};
use crate::traffic::Traffic;

const MAX_HEADER_BYTES: usize = 64 << 10;
/// hyper adds the time-out to the clock, and panics if that overflows.
const MAX_HEADER_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
/// How long a client has to take a last reply.
const LINGER: Duration = Duration::from_secs(1);

/// The job whose request a connection is answering, if any.
type Answering = watch::Sender<Option<Scope>>;

pub(super) async fn serve<R: Routes>(
    server: Arc<Server<R>>,
    stream: TcpStream,
    peer: SocketAddr,
    stopping: CancellationToken,
) {
    let (stream, mut socket) = match duplicate(stream) {
        Ok(pair) => pair,
        Err(error) => return tracing::warn!(%error, "a connection could not be served"),
    };
    let (answering, job) = watch::channel(None);
    let service = service_fn(|request| answer(&server, peer.ip(), &answering, request));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(server.limits.header_timeout.min(MAX_HEADER_TIMEOUT))
        .max_header_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let serving = async {
        let mut connection = pin!(connection);
        if stopping.run_until_cancelled(&mut connection).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let mut job = job.clone();
            let idle = async {
                drop(job.wait_for(Option::is_none).await);
                sleep(LINGER).await;
            };
            tokio::select! {
                _ = connection => {}
                () = idle => {}
            }
        }
    };
    tokio::select! {
        biased;
        () = serving => {}
        () = hang_up(&socket) => return,
        () = overdue(job.clone()) => return,
    }
    // Closing with input unread would reset the connection, and lose a refusal that is on its way.
    let drain = async {
        socket.shutdown().await?;
        tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
    };
    stopping.run_until_cancelled(timeout(LINGER, drain)).await;
}

/// hyper stops looking for the end of input once it holds any byte past the request.
#[cfg(target_os = "linux")]
async fn hang_up(stream: &TcpStream) {
    // This interest is woken by a hang-up, and not by data.
    drop(stream.ready(tokio::io::Interest::PRIORITY).await);
}

#[cfg(not(target_os = "linux"))]
async fn hang_up(_: &TcpStream) {
    std::future::pending().await
}

/// Two handles to one socket.
fn duplicate(stream: TcpStream) -> io::Result<(TcpStream, TcpStream)> {
    stream.set_nodelay(true)?;
    let stream = stream.into_std()?;
    Ok((TcpStream::from_std(stream.try_clone()?)?, TcpStream::from_std(stream)?))
}

/// Completes once a reply has outlasted its job, as when the client does not read it.
async fn overdue(mut answering: watch::Receiver<Option<Scope>>) {
    loop {
        let job = answering.borrow_and_update().clone();
        let outlasted = async {
            let Some(job) = job else { return std::future::pending().await };
            job.cancellation_token().cancelled().await;
            sleep(job.limits().grace.saturating_add(LINGER)).await;
        };
        tokio::select! {
            Ok(()) = answering.changed() => {}
            () = outlasted => return,
        }
    }
}

/// Marks a connection as answering for a job, and counts the request as open, until it is dropped.
struct ActiveRequest {
    answering: Answering,
    open: watch::Sender<usize>,
}

impl ActiveRequest {
    fn begin(answering: &Answering, job: &Scope) -> Self {
        let open = job.data().map(|traffic: &Traffic| traffic.open.clone()).unwrap_or_default();
        answering.send_replace(Some(job.clone()));
        open.send_modify(|open| *open += 1);
        Self { answering: answering.clone(), open }
    }
}

impl Drop for ActiveRequest {
    fn drop(&mut self) {
        self.answering.send_replace(None);
        self.open.send_modify(|open| *open -= 1);
    }
}

async fn answer<R: Routes>(
    server: &Server<R>,
    peer: IpAddr,
    answering: &Answering,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let (mut head, body) = request.into_parts();
    let admitted = async {
        source::check(peer, &head)?;
        let job = admit::authenticate(&server.jobs, &mut head.headers)?;
        admit::check_content_type(&head, &body)?;
        let active = ActiveRequest::begin(answering, &job);
        Ok((job, active, admit::read_body(body, &server.limits, &server.room).await?))
    };
    let mut response = match admitted.await {
        Ok((job, active, (body, _room))) => {
            let response = server.routes.respond(job, Request::from_parts(head, body)).await;
            response.map(|body| body.holding(active))
        }
        Err(refusal) => refuse(&server.routes, &head, &refusal),
    };
    let headers = response.headers_mut();
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    Ok(response)
}

fn refuse(routes: &impl Routes, head: &Parts, refusal: &Refusal) -> Response<Body> {
    let status = refusal.status();
    tracing::debug!(status = status.as_u16(), code = refusal.code(), "a request was turned away");
    let mut response = error_response(status, routes.refusal(head, refusal).to_string());
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}
