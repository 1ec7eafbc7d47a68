//! `connect`, where the kernel cannot limit what it reaches: Landlock knows no addresses, and knows
//! the paths of Unix sockets only in its newest versions.

use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::OFlags;
use rustix::io::{Errno, Result, ioctl_fionbio};
use rustix::net::sockopt::set_tcp_nodelay;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::caller::{link_text, proc_path};
use super::listener::{Place, Reply};
use super::{Backend, Network, Refusal, Request};
use crate::error::last_errno;

enum Address<'a> {
    Internet(SocketAddr),
    Path(&'a OsStr),
    Abstract,
    Other,
}

impl<'a> Address<'a> {
    fn parse(bytes: &'a [u8]) -> Self {
        let Some((family, rest)) = bytes.split_first_chunk() else { return Self::Other };
        let internet = |ip: Option<IpAddr>| {
            let port = rest.first_chunk().map(|port| u16::from_be_bytes(*port));
            ip.zip(port).map_or(Self::Other, |address| Self::Internet(address.into()))
        };
        match i32::from(u16::from_ne_bytes(*family)) {
            libc::AF_INET => {
                internet(rest.get(2..).and_then(<[u8]>::first_chunk::<4>).map(|ip| (*ip).into()))
            }
            libc::AF_INET6 => {
                internet(rest.get(6..).and_then(<[u8]>::first_chunk::<16>).map(|ip| (*ip).into()))
            }
            libc::AF_UNIX => match rest.split(|byte| *byte == 0).next() {
                Some(path) if !path.is_empty() => Self::Path(OsStr::from_bytes(path)),
                _ => Self::Abstract,
            },
            _ => Self::Other,
        }
    }
}

impl Request<'_> {
    pub(super) fn connect(&self, fd: RawFd, address: u64, length: u32) -> Result<Reply> {
        let mut bytes = [0; size_of::<libc::sockaddr_storage>()];
        let bytes = bytes.get_mut(..length as usize).ok_or(Errno::INVAL)?;
        match self.caller.read(address, bytes) {
            Err(_) if !self.broker.makes_connections => return Ok(Reply::Continue),
            read => read?,
        }
        let mut pinned = None;
        match (self.broker.backend, self.broker.network, Address::parse(bytes)) {
            (Backend::Landlock, Network::TcpPort(port), Address::Internet(to))
                if to.ip().to_canonical() == Ipv4Addr::LOCALHOST && to.port() == port =>
            {
                return self.replace_with_connected(fd, to);
            }
            (Backend::Landlock, ..) => return Err(Errno::ACCESS),
            (_, Network::Open, Address::Abstract) => return Err(Errno::PERM),
            (_, Network::Open, Address::Internet(_)) => {}
            (_, _, Address::Internet(to)) => {
                let ip = to.ip().to_canonical();
                // A resolver on the host's loopback stands for the network too.
                if !ip.is_loopback() && !ip.is_unspecified() || to.port() == 53 {
                    self.broker.refusals.add(Refusal::Network);
                }
            }
            (_, _, Address::Path(path)) => pinned = Some(self.own_socket(path)?),
            (_, _, Address::Abstract | Address::Other) => {}
        }
        if !self.broker.makes_connections {
            return Ok(Reply::Continue);
        }
        self.connect_for(fd, bytes.to_vec(), pinned)
    }

    fn own_socket(&self, path: &OsStr) -> Result<OwnedFd> {
        let entry =
            self.caller.resolve_text(libc::AT_FDCWD, path, true).map_err(|it| it.errno())?;
        let socket = entry.pin()?;
        if self.broker.policy.at(&entry.path).is_own() {
            return Ok(socket);
        }
        self.broker.refusals.add(Refusal::Socket(entry.path));
        Err(Errno::ACCESS)
    }

    /// Connects the caller's own socket, to `pinned` if that is given and otherwise to `address`.
    fn connect_for(&self, fd: RawFd, address: Vec<u8>, pinned: Option<OwnedFd>) -> Result<Reply> {
        let process = Pid::from_raw(self.caller.field("status", "Tgid", 10)?.cast_signed());
        let process = pidfd_open(process.ok_or(Errno::SRCH)?, PidfdFlags::empty())?;
        self.caller.ensure_waiting()?;
        let socket = pidfd_getfd(process, fd, PidfdGetfdFlags::empty())?;
        // Even a socket that does not block now can be made to by the caller.
        self.broker.waiting.start(&self.caller, socket, move |socket| {
            if let Some(file) = &pinned {
                connect(socket, &SocketAddrUnix::new(proc_path(file))?)?;
                return Ok(Reply::Done);
            }
            let (start, length) = (address.as_ptr().cast(), address.len() as libc::socklen_t);
            // SAFETY: The kernel only reads the address, whose length it is given.
            let result = unsafe { libc::connect(socket.as_raw_fd(), start, length) };
            if result == 0 { Ok(Reply::Done) } else { Err(last_errno()) }
        })
    }

    /// Containers often forbid taking another process's descriptor, so the caller gets a new one.
    fn replace_with_connected(&self, fd: RawFd, to: SocketAddr) -> Result<Reply> {
        if !link_text(self.caller.link_to(fd))?.as_os_str().as_bytes().starts_with(b"socket:") {
            return Err(Errno::NOTSOCK);
        }
        let flags =
            OFlags::from_bits_retain(self.caller.field(&format!("fdinfo/{fd}"), "flags", 8)?);
        let family = if to.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        let (listener, id) = (self.caller.listener.clone(), self.caller.id);
        self.broker.waiting.start(&self.caller, socket, move |socket| {
            connect(socket, &to)?;
            // Options that the caller had set are lost, and this is the one that clients set.
            set_tcp_nodelay(socket, true)?;
            ioctl_fionbio(socket, flags.contains(OFlags::NONBLOCK))?;
            listener.add_fd(id, socket, Place::Instead(fd), flags.contains(OFlags::CLOEXEC))?;
            Ok(Reply::Done)
        })
    }
}
