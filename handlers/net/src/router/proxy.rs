//! The HTTP proxy that a tree's variables point at: tunnels for `CONNECT`, and plain requests.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::uri::Scheme;
use http::{Method, Request, Response, StatusCode, Uri, Version};
use http_body_util::{Either, Full};
use hyper::body::Incoming as Body;
use hyper::ext::ReasonPhrase;
use hyper::server::conn::http1 as server;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tenure_kernel::{Error, ErrorKind};
use tenure_process::Incoming;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Room;
use super::origin::{Origin, Tunnel};
use super::requests::Requests;
use crate::connect::Upstream;
use crate::destination::Destination;
use crate::network::unreachable;
use crate::relay::{Side, relay};

const MAX_HEADER_BYTES: usize = 64 << 10;

/// How long a client has to send its headers, and may sit between two requests.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);

/// How long a client that is still sending has to read the last reply. A close would reset it.
const LINGER: Duration = Duration::from_secs(1);

/// These are about one hop, and so are those that `Connection` names.
const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
];

type Reply = Response<Either<Body, Full<Bytes>>>;

/// One connection from the tree.
struct Session {
    requests: Arc<Requests>,
    /// The connection that served its last plain request.
    kept: Mutex<Option<Origin>>,
    /// Where it goes once the reply that ends its HTTP has been sent.
    tunnel: Mutex<Option<Tunnel>>,
}

pub(super) async fn serve(requests: Arc<Requests>, incoming: Incoming, room: Room) {
    let Ok(mut client) = incoming.accept().await.map(Side::new) else { return };
    let session = Session { requests, kept: Mutex::default(), tunnel: Mutex::default() };
    let service = service_fn(|request| session.answer(request).map(Ok::<_, Infallible>).boxed());
    let served = server::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_header_size(MAX_HEADER_BYTES)
        .preserve_header_case(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(&mut client.stream), service)
        .without_shutdown()
        .await
        .map(|parts| parts.read_buf);
    drop(session.kept);
    match (served, session.tunnel.into_inner()) {
        (Ok(buffered), Some(tunnel)) => {
            client.buffered = buffered;
            drop(tunnel.send((client, room)));
        }
        // The response's body was cut, which the client learns by the reset.
        (Err(error), _) if error.is_user() => {}
        _ => {
            _ = client.stream.shutdown().await;
            _ = timeout(LINGER, copy(&mut client.stream, &mut sink())).await;
            client.close();
        }
    }
}

/// Answers a client for which there is no room, without waiting for its request.
pub(super) async fn turn_away(incoming: Incoming, error: &Error) {
    let head = "Content-Length: 0\r\nConnection: close";
    let reply = format!("HTTP/1.1 503 Service Unavailable (tenure: {error})\r\n{head}\r\n\r\n");
    if let Ok(mut client) = incoming.accept().await {
        _ = client.write_all(reply.as_bytes()).await;
    }
}

impl Session {
    async fn answer(&self, request: Request<Body>) -> Reply {
        let reply = match destination_of(&request) {
            Ok(to) if request.method() == Method::CONNECT => self.open_tunnel(to).await,
            Ok(to) => self.forward(to, request).await,
            Err(problem) => Err(Error::new(ErrorKind::InvalidRequest, problem)),
        };
        reply.unwrap_or_else(|error| refusal(&error))
    }

    async fn open_tunnel(&self, to: Destination) -> Result<Reply, Error> {
        // The session has room for one other end.
        self.kept.lock().take();
        let gone = self.requests.gone.clone();
        let run = async move |upstream: Upstream, ready: oneshot::Sender<Tunnel>| {
            let (tunnel, client) = oneshot::channel();
            drop(ready.send(tunnel));
            if let Ok((client, _room)) = client.await {
                relay(client, upstream.side, &upstream.activity, &gone).await;
            }
        };
        let tunnel = self.requests.connect(&to, false, run).await?;
        *self.tunnel.lock() = Some(tunnel);
        Ok(Response::new(Either::Right(Full::default())))
    }

    async fn forward(&self, to: Destination, mut request: Request<Body>) -> Result<Reply, Error> {
        let upgrade = request.headers().get(header::UPGRADE).cloned();
        let (mut origin, tunnel) = self.origin(to, upgrade.is_some()).await?;
        rewrite(&mut request, &origin)
            .map_err(|it| Error::new(ErrorKind::InvalidRequest, it.to_string()))?;
        put_upgrade(request.headers_mut(), upgrade);
        let response = origin.sender.send_request(request).await;
        let mut response = response.map_err(|error| unreachable(&origin.to, &error))?;
        let upgrade = response.headers().get(header::UPGRADE).cloned();
        drop_hop_by_hop(response.headers_mut());
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            put_upgrade(response.headers_mut(), upgrade);
            *self.tunnel.lock() = tunnel;
        } else {
            *self.kept.lock() = Some(origin);
        }
        // With an older version, a cut would look like the end of the body.
        *response.version_mut() = Version::HTTP_11;
        Ok(response.map(Either::Left))
    }

    /// Only a new connection can become a tunnel.
    async fn origin(
        &self,
        to: Destination,
        may_upgrade: bool,
    ) -> Result<(Origin, Option<Tunnel>), Error> {
        let kept = self.kept.lock().take().filter(|origin| origin.to == to && !may_upgrade);
        if let Some(mut origin) = kept
            && origin.sender.ready().await.is_ok()
        {
            return Ok((origin, None));
        }
        let (origin, tunnel) = Origin::connect(&self.requests, to).await?;
        Ok((origin, may_upgrade.then_some(tunnel)))
    }
}

/// A switch of protocols, as to WebSocket, is agreed on at each hop.
fn put_upgrade(headers: &mut HeaderMap, protocol: Option<HeaderValue>) {
    if let Some(protocol) = protocol {
        headers.insert(header::UPGRADE, protocol);
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    }
}

/// Only the request's target counts. Its `Host` header is the client's word.
fn destination_of<B>(request: &Request<B>) -> Result<Destination, &'static str> {
    let is_tunnel = request.method() == Method::CONNECT;
    let authority = request
        .uri()
        .authority()
        .filter(|_| is_tunnel || request.uri().scheme() == Some(&Scheme::HTTP));
    let authority = authority
        .ok_or("this is a proxy: ask it for an http:// URL, or for a tunnel with CONNECT")?;
    let without_user = authority.as_str().rsplit('@').next().unwrap_or_default();
    Destination::parse(without_user, (!is_tunnel).then_some(80))
}

/// Makes the request name the host that was judged, and no other.
fn rewrite<B>(
    request: &mut Request<B>,
    Origin { to, proxy, .. }: &Origin,
) -> Result<(), http::Error> {
    let host = if to.port == 80 { to.host.to_string() } else { to.to_string() };
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    let uri = Uri::builder().path_and_query(path);
    let uri = if proxy.is_some() { uri.scheme(Scheme::HTTP).authority(&*host) } else { uri };
    *request.uri_mut() = uri.build()?;
    let headers = request.headers_mut();
    drop_hop_by_hop(headers);
    headers.insert(header::HOST, HeaderValue::try_from(host)?);
    headers.extend(
        proxy.iter().filter_map(|it| Some((header::PROXY_AUTHORIZATION, it.basic_auth()?.clone()))),
    );
    Ok(())
}

fn drop_hop_by_hop(headers: &mut HeaderMap) {
    let lists = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let named = lists.flat_map(|list| list.split(',')).map(str::trim).chain(HOP_BY_HOP);
    let named: Vec<_> = named.filter_map(|name| HeaderName::try_from(name).ok()).collect();
    named.iter().for_each(|name| drop(headers.remove(name)));
}

/// Many clients show only the status line, so that names the rule too.
fn refusal(error: &Error) -> Reply {
    let status = match error.kind() {
        ErrorKind::InvalidRequest | ErrorKind::InvalidParams => StatusCode::BAD_REQUEST,
        ErrorKind::Failed => StatusCode::BAD_GATEWAY,
        ErrorKind::Busy => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::FORBIDDEN,
    };
    let mut reply = Response::new(Either::Right(format!("tenure: {error}\n").into()));
    *reply.status_mut() = status;
    reply.headers_mut().extend([
        (header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8")),
        (header::CONNECTION, HeaderValue::from_static("close")),
    ]);
    let phrase = format!("{} (tenure: {error})", status.canonical_reason().unwrap_or_default());
    if let Ok(phrase) = ReasonPhrase::try_from(phrase) {
        reply.extensions_mut().insert(phrase);
    }
    reply
}
