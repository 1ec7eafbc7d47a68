//! The `connect` and `bind` calls that concern a tree's gateway.

use std::cell::Cell;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::OFlags;
use rustix::io::{Errno, Result, ioctl_fionbio};
use rustix::net::sockopt::{set_ipv6_v6only, set_tcp_nodelay, socket_domain, socket_protocol};
use rustix::net::{
    AddressFamily, SocketFlags, SocketType, connect, getpeername, getsockname, ipproto, socket_with,
};

use super::address::Address;
use super::caller::link_text;
use super::listener::{Place, Reply};
use super::{Backend, Refusal, Request};
use crate::SocketWatch;

const DNS_PORT: u16 = 53;

/// From here on Linux picks ports for servers that name none, which is not seen in their `bind`.
const FIRST_PICKED_PORT: u16 = 32768;

/// Connects the caller's socket to an address of the host's choice, and gives its own address.
type Connect<'a> = &'a dyn Fn(SocketAddr) -> Result<SocketAddr>;

impl Request<'_> {
    /// `None` if the connection is not for the gateway. If it then leads nowhere, that is noted.
    pub(super) fn offer_to_gateway(&self, fd: RawFd, mut to: SocketAddr) -> Result<Option<Reply>> {
        if to.ip().is_unspecified() {
            to.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let (refusals, gateway) = (&self.broker.refusals, self.broker.gateway.as_ref());
        // A resolver on the host's loopback stands for the network too.
        if !to.ip().is_loopback() || to.port() == DNS_PORT {
            refusals.add(Refusal::Network);
            return Ok(None);
        }
        let Some(gateway) = gateway else { return Ok(None) };
        let is_taken = match to == gateway.proxy_address {
            true => gateway.namespaces.is_none(),
            false => gateway.rules.takes(to),
        };
        if is_taken && !self.caller.descriptor(fd).is_ok_and(|socket| !is_tcp(&socket)) {
            if to != gateway.proxy_address {
                refusals.forget_socket();
                let is_private = gateway.namespaces.is_some();
                if is_private
                    && gateway.rules.prefers_own_server(to)
                    && self.has_server_at(to.port())
                {
                    return Ok(None);
                }
            }
            let (gateway, is_blocking) =
                (gateway.clone(), !self.flags_of(fd)?.contains(OFlags::NONBLOCK));
            return self
                .redirect(fd, move |connect| gateway.offer(to, is_blocking, connect))
                .map(Some);
        }
        let may_be_private = gateway.namespaces.as_ref().is_some_and(|it| {
            to.port() >= FIRST_PICKED_PORT || it.bound_ports.lock().contains(&to.port())
        });
        // Resolvers connect to port 0 to sort addresses.
        if !is_taken && !may_be_private && to.port() != 0 {
            refusals.add(Refusal::Service(to));
        }
        Ok(None)
    }

    /// Whether something listens at `port` in the caller's network.
    fn has_server_at(&self, port: u16) -> bool {
        const LISTENING: &str = "0A";
        let end = format!(":{port:04X}");
        let tables = ["net/tcp", "net/tcp6"].map(|it| self.caller.proc_folder().join(it));
        tables.iter().flat_map(File::open).any(|table| {
            // After the heading come the servers, and then all other sockets.
            let rows = BufReader::new(table).lines().map_while(std::io::Result::ok).skip(1);
            rows.take_while(|row| row.split_whitespace().nth(3) == Some(LISTENING))
                .any(|row| row.split_whitespace().nth(1).is_some_and(|at| at.ends_with(&end)))
        })
    }

    fn flags_of(&self, fd: RawFd) -> Result<OFlags> {
        let flags = self.caller.field(&format!("fdinfo/{fd}"), "flags", 8);
        flags.map(OFlags::from_bits_retain).map_err(|_| Errno::BADF)
    }

    /// Has `decide` say where the caller's socket is connected to, on a thread where it may wait.
    pub(super) fn redirect(
        &self,
        fd: RawFd,
        decide: impl FnOnce(Connect<'_>) -> Result<()> + Send + 'static,
    ) -> Result<Reply> {
        let socket = match self.caller.descriptor(fd) {
            Ok(socket) if !is_tcp(&socket) => return Err(Errno::ACCESS),
            Ok(socket) if getpeername(&socket).is_ok() => return Err(Errno::ISCONN),
            // A socket of the host's would lead out of a private network.
            Err(_) if self.broker.backend == Backend::Landlock => return self.replace(fd, decide),
            socket => socket?,
        };
        self.broker.waiting.start(&self.caller, socket, |socket| {
            let reply = Cell::new(Reply::Done);
            decide(&|to| {
                match connect(socket, &in_family_of(socket, to)?) {
                    Err(Errno::INPROGRESS) => reply.set(Reply::Fail(Errno::INPROGRESS)),
                    connected => connected?,
                }
                local_address(socket)
            })?;
            Ok(reply.into_inner())
        })
    }

    /// Where the caller's socket cannot be had, it gets a new one in its place.
    fn replace(
        &self,
        fd: RawFd,
        decide: impl FnOnce(Connect<'_>) -> Result<()> + Send + 'static,
    ) -> Result<Reply> {
        if !link_text(self.caller.link_to(fd))?.as_os_str().as_bytes().starts_with(b"socket:") {
            return Err(Errno::NOTSOCK);
        }
        let flags = self.flags_of(fd)?;
        let socket =
            socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        let (listener, id) = (self.caller.listener.clone(), self.caller.id);
        self.broker.waiting.start(&self.caller, socket, move |socket| {
            decide(&|to| connect(socket, &to).and_then(|()| local_address(socket)))?;
            // Options that the caller had set are lost, and this is the one that clients set.
            set_tcp_nodelay(socket, true)?;
            ioctl_fionbio(socket, flags.contains(OFlags::NONBLOCK))?;
            listener.add_fd(id, socket, Place::Instead(fd), flags.contains(OFlags::CLOEXEC))?;
            Ok(Reply::Done)
        })
    }

    /// On a private loopback any `bind` is harmless, so it goes on whatever it says by then.
    pub(super) fn bind(&self, fd: RawFd, address: u64, length: u32) -> Reply {
        let bytes = self.caller.socket_address(address, length).unwrap_or_default();
        let gateway = self.broker.gateway.as_ref();
        let private = gateway.and_then(|it| Some((it.clone(), it.namespaces.clone()?)));
        let (gateway, namespaces, port) = match (private, Address::parse(&bytes)) {
            (Some((gateway, namespaces)), Address::Internet(at)) if at.port() != 0 => {
                (gateway, namespaces, at.port())
            }
            (Some(_), _) => return Reply::Continue,
            (None, address) => {
                // Libraries bind an IPv6 socket only to see whether there is such a thing.
                if matches!(address, Address::Internet(at) if at.is_ipv4() || at.port() != 0) {
                    self.broker.refusals.add(Refusal::Listen);
                }
                return Reply::Fail(Errno::PERM);
            }
        };
        namespaces.bound_ports.lock().insert(port);
        self.broker.refusals.forget_service(port);
        let socket = gateway.rules.publishes(port).then(|| self.caller.descriptor(fd).ok());
        let Some(socket) = socket.flatten().filter(is_tcp) else { return Reply::Continue };
        let announce = move |socket: &_| {
            gateway.announce(namespaces, port, SocketWatch::new(socket)?).map(|()| Reply::Continue)
        };
        self.broker.waiting.start(&self.caller, socket, announce).unwrap_or_else(Reply::Fail)
    }
}

fn is_tcp(socket: &OwnedFd) -> bool {
    socket_protocol(socket) == Ok(Some(ipproto::TCP))
}

fn local_address(socket: &OwnedFd) -> Result<SocketAddr> {
    getsockname(socket)?.try_into()
}

/// The host's addresses are IPv4, which an IPv6 socket reaches under another spelling.
fn in_family_of(socket: &OwnedFd, to: SocketAddr) -> Result<SocketAddr> {
    Ok(match to {
        SocketAddr::V4(to) if socket_domain(socket)? == AddressFamily::INET6 => {
            // It cannot be changed once the socket is bound, and need not be if it is off.
            _ = set_ipv6_v6only(socket, false);
            (to.ip().to_ipv6_mapped(), to.port()).into()
        }
        to => to,
    })
}
