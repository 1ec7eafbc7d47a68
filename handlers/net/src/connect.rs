//! `net.connect`: one connection, which lasts as long as its request.

use std::convert::Infallible;
use std::future::ready;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::uri::Scheme;
use http::{Request, Uri};
use http_body_util::Empty;
use hyper::client::conn::http1;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use schemars::JsonSchema;
use serde::Deserialize;
use tenure_kernel::{BoxError, CancellationToken, Context, Error, Handler, Probe, Resolved};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower::{ServiceExt, service_fn};
use url::Url;

use crate::destination::Destination;
use crate::handover::Handover;
use crate::network::{Network, unreachable};
use crate::relay::{Activity, Side};
use crate::route::{self, Route};
use crate::rules::{CONNECT, connection, private_connection};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Params {
    /// `HOST:PORT`.
    to: String,
    /// The host's number for the command's end of the connection.
    connection: Option<u64>,
}

/// The command's end of a connection, which waits for the other.
pub(crate) struct Client {
    /// It will send plain HTTP requests, which a proxy takes without a tunnel.
    pub(crate) speaks_http: bool,
    /// Cancelled when its tree is gone.
    pub(crate) gone: CancellationToken,
    /// Uses the connection until it is over.
    pub(crate) run: Box<dyn FnOnce(Upstream) -> BoxFuture<'static, ()> + Send>,
}

/// The other end.
pub(crate) struct Upstream {
    pub(crate) side: Side,
    /// The host's proxy, if `side` leads there and is no tunnel.
    pub(crate) proxy: Option<Box<Intercept>>,
    pub(crate) activity: Activity,
}

pub(crate) fn handler(network: Arc<Network>) -> Handler {
    Handler::define(CONNECT.name())
        .describe("Carry one connection of a command's")
        .covered_by(CONNECT)
        .unlisted()
        .dry_run(|_: Probe, to: String| {
            ready(resolve(&place_of_url(&to).unwrap_or(to), Some(443), None))
        })
        .resolve(|_, Params { to, connection }| ready(resolve(&to, None, connection)))
        .build(move |cx, (to, id)| connect(network.clone(), cx, to, id))
}

/// A person who asks about a URL means its host and port.
fn place_of_url(text: &str) -> Option<String> {
    let url = Url::parse(text).ok()?;
    Some(format!("{}:{}", url.host()?, url.port_or_known_default()?))
}

fn resolve(
    to: &str,
    default_port: Option<u16>,
    id: Option<u64>,
) -> Result<Resolved<(Destination, Option<u64>)>, Error> {
    let to = Destination::parse(to, default_port).map_err(|it| Error::invalid_params("to", it))?;
    let resource = connection(&to);
    Ok(Resolved::new((to, id)).using(resource))
}

async fn connect(
    network: Arc<Network>,
    cx: Context,
    to: Destination,
    id: Option<u64>,
) -> Result<(), Error> {
    let Client { speaks_http, gone, run } = Handover::take(&cx, id)?;
    let _slot = network.take_slot()?;
    let scheme = if speaks_http { Scheme::HTTP } else { Scheme::HTTPS };
    let route = route::choose(&network, &cx, &to, scheme, private_connection(&to)).await?;
    let carry = async {
        let upstream = open(route, &to, speaks_http, network.settings.connect_timeout).await?;
        let activity = upstream.activity.clone();
        tokio::select! {
            () = run(upstream) => Ok(()),
            error = network.time_out(&activity, &gone) => Err(error),
        }
    };
    cx.work(carry).await?
}

async fn open(
    route: Route,
    to: &Destination,
    speaks_http: bool,
    limit: Duration,
) -> Result<Upstream, Error> {
    let (side, proxy) = match route {
        Route::Direct(addresses) => {
            let stream = dial(addresses, limit).await.map_err(|it| unreachable(to, &*it))?;
            (Side::new(stream), None)
        }
        Route::Proxy(proxy) => {
            let through = async {
                let stream =
                    dial(route::resolve(&address_of(&proxy)?, limit).await?, limit).await?;
                if speaks_http {
                    return Ok::<_, BoxError>((Side::new(stream), Some(proxy)));
                }
                Ok((timeout(limit, tunnel(stream, to, &proxy)).await??, None))
            };
            through
                .await
                .map_err(|it| unreachable(format!("{to}, through the host's proxy,"), &*it))?
        }
    };
    Ok(Upstream { side, proxy, activity: Activity::new() })
}

fn address_of(proxy: &Intercept) -> Result<Destination, &'static str> {
    let authority = proxy.uri().authority().filter(|_| proxy.uri().scheme() == Some(&Scheme::HTTP));
    Destination::parse(authority.ok_or("only an http:// proxy can be used")?.as_str(), Some(80))
}

/// Connects to one of `addresses`. It does not wait long for one family before it tries the other.
async fn dial(addresses: Vec<SocketAddr>, limit: Duration) -> Result<TcpStream, BoxError> {
    let known = service_fn(move |_| ready(Ok::<_, Infallible>(addresses.clone().into_iter())));
    let mut connector = HttpConnector::new_with_resolver(known);
    connector.set_connect_timeout(Some(limit));
    connector.set_nodelay(true);
    // With no port in it, each address keeps its own.
    Ok(connector.oneshot(Uri::from_static("http://resolved")).await?.into_inner())
}

/// Asks a proxy for a tunnel.
async fn tunnel(stream: TcpStream, to: &Destination, proxy: &Intercept) -> Result<Side, BoxError> {
    let mut request = Request::connect(to.to_string()).header(HOST, to.to_string());
    if let Some(credentials) = proxy.basic_auth() {
        request = request.header(PROXY_AUTHORIZATION, credentials);
    }
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    let upgrade = async move {
        let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
        if !response.status().is_success() {
            return Err(format!("it answered {}", response.status()).into());
        }
        Ok::<_, BoxError>(hyper::upgrade::on(response).await?)
    };
    let (upgraded, ()) =
        tokio::try_join!(upgrade, async { Ok(connection.with_upgrades().await?) })?;
    let parts = upgraded.downcast::<TokioIo<TcpStream>>().map_err(|_| "the tunnel was lost")?;
    let mut side = Side::new(parts.io.into_inner());
    side.buffered = parts.read_buf;
    Ok(side)
}
