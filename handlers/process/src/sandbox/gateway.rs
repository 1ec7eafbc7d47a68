//! The host's end of a tree's loopback: the connections that it takes over, and the ports that it
//! may publish.
//!
//! A tree has no route to anywhere. All that leaves it does so on a stream that the host got here,
//! and that is cut when the host drops it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs, io};

use rustix::io::Errno;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;

use super::namespaces::Namespaces;
use super::{Backend, Network, Sandbox, Support};
use crate::SpawnError;

/// Without namespaces nothing listens here: the broker takes over each connection to it.
const VIRTUAL_PROXY: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 61080);

/// A handshake on loopback is done at once, unless the tree has rigged its socket.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// Which uses of its loopback a tree's [`Gateway`] is told of. It is asked on the broker's thread.
pub trait LoopbackRules: Send + Sync + 'static {
    /// Whether a connection to this loopback address is for the host to take.
    fn takes(&self, address: SocketAddr) -> bool;

    /// Whether it takes that connection only if the tree has no server of its own at the port.
    fn prefers_own_server(&self, address: SocketAddr) -> bool;

    /// Whether the host may want to publish a server on this port.
    fn publishes(&self, port: u16) -> bool;
}

/// Something that a tree has done with its loopback.
#[derive(Debug)]
pub enum GatewayEvent {
    /// It connects to the [proxy's address](Gateway::proxy_address).
    Proxy(Incoming),
    /// It connects to an address that the host [takes](LoopbackRules::takes).
    Connect(SocketAddr, Incoming),
    /// It is about to bind a port that the host may [publish](LoopbackRules::publishes).
    Bind(Binding),
}

/// Gives the host a tree's connections. Make one with [`Sandbox::open_gateway`].
#[derive(Debug)]
pub struct Gateway {
    proxy_address: SocketAddr,
    /// With namespaces the proxy has a real port, which needs no broker.
    proxy: Option<TcpListener>,
    events: mpsc::UnboundedReceiver<GatewayEvent>,
}

/// The broker's end of a [`Gateway`].
#[derive(Clone)]
pub(super) struct Inlet {
    pub(super) rules: Arc<dyn LoopbackRules>,
    pub(super) proxy_address: SocketAddr,
    /// `None` if the tree shares the host's network namespace.
    pub(super) namespaces: Option<Arc<Namespaces>>,
    /// Each event holds one of the broker's waiting calls, which are limited.
    events: mpsc::UnboundedSender<GatewayEvent>,
}

impl Sandbox {
    /// Gives the command a way out through the host. Set its network, group and settings first.
    ///
    /// There is none for an [open](Network::Open) network. Without namespaces there is none unless
    /// there is a [broker](Support::has_broker), and the command may have no Unix sockets.
    ///
    /// This blocks, and needs a Tokio runtime with I/O enabled.
    pub fn open_gateway(
        &mut self,
        rules: Arc<dyn LoopbackRules>,
    ) -> Result<Option<Gateway>, SpawnError> {
        let support = self.pretended.unwrap_or_else(Support::detect);
        let namespaces = match (support.choose(self.settings.backend)?, self.network) {
            (_, Network::Open) | (Backend::Landlock, Network::UnixListen) => return Ok(None),
            (Backend::Landlock, _) if !support.has_broker() => return Ok(None),
            (Backend::Landlock, _) => None,
            (Backend::Namespaces, _) => Some(self.namespaces()?),
        };
        let proxy = namespaces.as_ref().map(|it| it.listen(0)).transpose()?;
        let proxy_address = proxy.as_ref().map_or(Ok(VIRTUAL_PROXY), TcpListener::local_addr)?;
        let (sender, events) = mpsc::unbounded_channel();
        self.gateway = Some(Inlet { rules, proxy_address, namespaces, events: sender });
        Ok(Some(Gateway { proxy_address, proxy, events }))
    }
}

impl Gateway {
    /// Where the command finds the host's proxy.
    pub fn proxy_address(&self) -> SocketAddr {
        self.proxy_address
    }

    /// Waits for the next event. It fails if the host is out of descriptors. This is cancel safe.
    pub async fn next(&mut self) -> io::Result<GatewayEvent> {
        let accept = async {
            match &self.proxy {
                Some(listener) => listener.accept().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            accepted = accept => Ok(GatewayEvent::Proxy(Incoming(Stage::Accepted(accepted?.0)))),
            Some(event) = self.events.recv() => Ok(event),
        }
    }
}

impl Inlet {
    /// Offers a connection to the host, and blocks until that says where to connect to. `connect`
    /// does so, and gives the address that it comes from.
    pub(super) fn offer(
        &self,
        to: SocketAddr,
        is_blocking: bool,
        connect: impl FnOnce(SocketAddr) -> Result<SocketAddr, Errno>,
    ) -> Result<(), Errno> {
        let ((answer, answered), (connected, source)) = (oneshot::channel(), oneshot::channel());
        let namespaces = self.namespaces.clone();
        let incoming = Incoming(Stage::Held { namespaces, is_blocking, answer, source });
        let event = match to == self.proxy_address {
            true => GatewayEvent::Proxy(incoming),
            false => GatewayEvent::Connect(to, incoming),
        };
        drop(self.events.send(event));
        let target = answered.blocking_recv().map_err(|_| Errno::CONNREFUSED)?;
        connect(target).map(|source| _ = connected.send(source))
    }

    /// Tells the host of a port, and blocks until that lets the `bind` go on, or fails it.
    pub(super) fn announce(
        &self,
        namespaces: Arc<Namespaces>,
        port: u16,
        socket: SocketWatch,
    ) -> Result<(), Errno> {
        let (failure, failed) = oneshot::channel();
        let server = PrivateServer { namespaces, port };
        drop(self.events.send(GatewayEvent::Bind(Binding { server, socket, failure })));
        failed.blocking_recv().map_or(Ok(()), Err)
    }
}

impl fmt::Debug for Inlet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Inlet").field(&self.proxy_address).finish()
    }
}

/// A connection from a tree. If it is dropped, the tree finds it refused.
#[derive(Debug)]
pub struct Incoming(Stage);

#[derive(Debug)]
enum Stage {
    Accepted(TcpStream),
    /// The tree waits in its `connect`.
    Held {
        namespaces: Option<Arc<Namespaces>>,
        is_blocking: bool,
        answer: oneshot::Sender<SocketAddr>,
        source: oneshot::Receiver<SocketAddr>,
    },
}

impl Incoming {
    /// Whether the tree waits for it in a call that is meant to return at once, as in an event loop.
    pub fn is_urgent(&self) -> bool {
        matches!(self.0, Stage::Held { is_blocking: false, .. })
    }

    /// The host's end of it.
    pub async fn accept(self) -> io::Result<TcpStream> {
        let (namespaces, answer, source) = match self.0 {
            Stage::Accepted(stream) => return Ok(stream),
            Stage::Held { namespaces, answer, source, .. } => (namespaces, answer, source),
        };
        let listener = match namespaces {
            Some(namespaces) => spawn_blocking(move || namespaces.listen(0)).await??,
            None => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?,
        };
        _ = answer.send(listener.local_addr()?);
        let accept = async {
            let source = source.await.map_err(|_| io::ErrorKind::ConnectionAborted)?;
            // Anybody on that loopback could have come first.
            loop {
                let (stream, peer) = listener.accept().await?;
                if (peer.ip(), peer.port()) == (source.ip().to_canonical(), source.port()) {
                    return Ok(stream);
                }
            }
        };
        tokio::time::timeout(HANDSHAKE_TIMEOUT, accept).await?
    }
}

/// A `bind` on a private loopback. The tree waits in it until this is dropped.
#[derive(Debug)]
pub struct Binding {
    server: PrivateServer,
    socket: SocketWatch,
    failure: oneshot::Sender<Errno>,
}

impl Binding {
    /// The server that is about to start.
    pub fn server(&self) -> &PrivateServer {
        &self.server
    }

    /// Lets the `bind` go on.
    pub fn proceed(self) -> SocketWatch {
        self.socket
    }

    /// Fails the `bind` as the host's own has failed.
    pub fn fail(self, error: &io::Error) {
        _ = self.failure.send(Errno::from_io_error(error).unwrap_or(Errno::ADDRNOTAVAIL));
    }
}

/// Tells whether a tree's socket is still open, without keeping it so.
///
/// It is an epoll instance, which forgets a file when that is closed for the last time.
#[derive(Debug)]
pub struct SocketWatch(OwnedFd);

impl SocketWatch {
    #[cfg(target_os = "linux")]
    pub(super) fn new(socket: &OwnedFd) -> Result<Self, Errno> {
        use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

        let watch = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&watch, socket, EventData::new_u64(0), EventFlags::empty())?;
        Ok(Self(watch))
    }

    /// True if the host cannot find out. No event tells of a change.
    pub fn is_open(&self) -> bool {
        let state = fs::read_to_string(format!("/proc/self/fdinfo/{}", self.0.as_raw_fd()));
        state.ok().is_none_or(|state| state.contains("tfd:"))
    }
}

/// A port of a private loopback.
#[derive(Clone, Debug)]
pub struct PrivateServer {
    namespaces: Arc<Namespaces>,
    port: u16,
}

impl PrivateServer {
    /// Its port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Connects to it at 127.0.0.1, or else at `::1`, which some servers take `localhost` for.
    pub async fn connect(&self) -> io::Result<TcpStream> {
        match self.connect_at(Ipv4Addr::LOCALHOST.into()).await {
            Err(_) => self.connect_at(Ipv6Addr::LOCALHOST.into()).await,
            connected => connected,
        }
    }

    async fn connect_at(&self, ip: IpAddr) -> io::Result<TcpStream> {
        let namespaces = self.namespaces.clone();
        let socket = spawn_blocking(move || namespaces.socket(ip)).await??;
        TcpSocket::from_std_stream(socket.into()).connect((ip, self.port).into()).await
    }
}
