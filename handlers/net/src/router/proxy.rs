//! The HTTP proxy that a tree's variables point at: tunnels for `CONNECT`, and plain requests.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::uri::Scheme;
use http::{Method, Request, Response, StatusCode, Uri, Version};
use http_body_util::{Either, Full};
use hyper::body::Incoming as Body;
use hyper::client::conn::http1::{self as client, SendRequest};
use hyper::ext::ReasonPhrase;
use hyper::server::conn::http1 as server;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tenure_kernel::{BoxError, Error, ErrorKind};
use tenure_process::Incoming;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio_util::io::{InspectReader, InspectWriter};

use super::requests::Requests;
use crate::connect::Upstream;
use crate::destination::Destination;
use crate::network::unreachable;
use crate::relay::Relay;

const MAX_HEADER_BYTES: usize = 64 << 10;

/// How long a client has to send its headers, and may sit between two requests.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);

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
struct Session<'a> {
    requests: &'a Arc<Requests>,
    /// The connection that served its last plain request.
    kept: Mutex<Option<Origin>>,
    /// A tunnel holds a clone, so that it counts as this connection for as long as it lasts.
    alive: mpsc::Sender<Infallible>,
}

struct Origin {
    to: Destination,
    sender: SendRequest<Body>,
    proxy: Option<Box<Intercept>>,
}

pub(super) async fn serve(requests: &Arc<Requests>, incoming: Incoming) {
    let Ok(stream) = incoming.accept().await else { return };
    _ = stream.set_nodelay(true);
    let (alive, mut ended) = mpsc::channel(1);
    let session = Session { requests, kept: Mutex::default(), alive };
    let service = service_fn(async |request| Ok::<_, Infallible>(session.answer(request).await));
    _ = server::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_header_size(MAX_HEADER_BYTES)
        .preserve_header_case(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await;
    drop(session);
    ended.recv().await;
}

impl Session<'_> {
    async fn answer(&self, mut request: Request<Body>) -> Reply {
        let reply = match destination_of(&request) {
            Ok(to) if request.method() == Method::CONNECT => {
                self.tunnel(to, hyper::upgrade::on(&mut request)).await
            }
            Ok(to) => self.forward(to, request).await,
            Err(problem) => Err(Error::new(ErrorKind::InvalidRequest, problem)),
        };
        reply.unwrap_or_else(|error| refusal(&error))
    }

    async fn tunnel(&self, to: Destination, upgrade: OnUpgrade) -> Result<Reply, Error> {
        let (gone, alive) = (self.requests.gone.clone(), self.alive.clone());
        let run = async move |upstream: Upstream, ready: oneshot::Sender<()>| {
            let (_alive, _) = (alive, ready.send(()));
            let client = upgrade.await?.downcast::<TokioIo<TcpStream>>().map_err(|_| "no TCP")?;
            let relay = Relay::new(client.io.into_inner(), upstream.stream);
            relay.run([&client.read_buf, &upstream.early], &upstream.activity, &gone).await?;
            Ok::<_, BoxError>(())
        };
        self.requests.connect(&to, false, run).await?;
        Ok(Response::new(Either::Right(Full::default())))
    }

    async fn forward(&self, to: Destination, mut request: Request<Body>) -> Result<Reply, Error> {
        let mut origin = self.origin(to).await?;
        rewrite(&mut request, &origin)
            .map_err(|it| Error::new(ErrorKind::InvalidRequest, it.to_string()))?;
        let response = origin.sender.send_request(request).await;
        let mut response = response.map_err(|error| unreachable(&origin.to, &error))?;
        *self.kept.lock() = Some(origin);
        drop_hop_by_hop(response.headers_mut());
        // With an older version, a cut would look like the end of the body.
        *response.version_mut() = Version::HTTP_11;
        Ok(response.map(Either::Left))
    }

    async fn origin(&self, to: Destination) -> Result<Origin, Error> {
        let kept = self.kept.lock().take().filter(|origin| origin.to == to);
        if let Some(mut origin) = kept
            && origin.sender.ready().await.is_ok()
        {
            return Ok(origin);
        }
        let run = async move |upstream: Upstream, ready: oneshot::Sender<_>| {
            let Upstream { stream, proxy, activity, .. } = upstream;
            let stream = InspectWriter::new(stream, |_| activity.note());
            let stream = TokioIo::new(InspectReader::new(stream, |_| activity.note()));
            let mut builder = client::Builder::new();
            let (sender, connection) = builder.preserve_header_case(true).handshake(stream).await?;
            _ = ready.send((sender, proxy));
            connection.await
        };
        let (sender, proxy) = self.requests.connect(&to, true, run).await?;
        Ok(Origin { to, sender, proxy })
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
