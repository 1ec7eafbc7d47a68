//! The proxy's connection to the server of a plain HTTP request.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use hyper::body::Incoming as Body;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use tenure_kernel::Error;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::oneshot;

use super::Room;
use super::requests::Requests;
use crate::connect::Upstream;
use crate::destination::Destination;
use crate::relay::{Activity, Side, relay};

/// Takes the client's side of a connection once that has stopped being HTTP.
pub(super) type Tunnel = oneshot::Sender<(Side, Room)>;

pub(super) struct Origin {
    pub(super) to: Destination,
    pub(super) sender: SendRequest<Body>,
    pub(super) proxy: Option<Box<Intercept>>,
}

impl Origin {
    /// The tunnel is for a server that switches protocols. Drop it otherwise.
    pub(super) async fn connect(
        requests: &Arc<Requests>,
        to: Destination,
    ) -> Result<(Self, Tunnel), Error> {
        let (gone, (tunnel, client)) = (requests.gone.clone(), oneshot::channel());
        let run = async move |upstream: Upstream, ready: oneshot::Sender<_>| {
            let Upstream { mut side, proxy, activity } = upstream;
            let link = Link { stream: &mut side.stream, activity: &activity, failure: None };
            let (sender, connection) =
                Builder::new().preserve_header_case(true).handshake(TokioIo::new(link)).await?;
            _ = ready.send((sender, proxy));
            let buffered = connection.without_shutdown().await?.read_buf;
            side.buffered = buffered;
            match client.await {
                Ok((client, _room)) => relay(client, side, &activity, &gone).await,
                Err(_) => side.close(),
            }
            Ok::<_, hyper::Error>(())
        };
        let (sender, proxy) = requests.connect(&to, true, run).await?;
        Ok((Self { to, sender, proxy }, tunnel))
    }
}

/// Notes activity, and holds back the failure of a write until all has been read: the server may
/// have said why it stopped reading, as with a 413 during an upload.
struct Link<'a> {
    stream: &'a mut TcpStream,
    activity: &'a Activity,
    failure: Option<io::Error>,
}

impl AsyncRead for Link<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut *self.stream).poll_read(cx, buffer))?;
        self.activity.note();
        Poll::Ready(self.failure.take_if(|_| buffer.filled().len() == before).map_or(Ok(()), Err))
    }
}

impl AsyncWrite for Link<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut *self.stream).poll_write(cx, bytes));
        self.activity.note();
        Poll::Ready(Ok(written.unwrap_or_else(|error| {
            self.failure.get_or_insert(error);
            bytes.len()
        })))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_shutdown(cx)
    }
}
