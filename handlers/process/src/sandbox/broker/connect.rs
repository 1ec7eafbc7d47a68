//! `connect`, where the kernel cannot limit what it reaches: Landlock knows no addresses, and knows
//! the paths of Unix sockets only in its newest versions.

use std::ffi::OsStr;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use rustix::io::{Errno, Result};
use rustix::net::{SocketAddrUnix, connect};

use super::address::Address;
use super::caller::proc_path;
use super::listener::Reply;
use super::{Backend, Network, Refusal, Request};
use crate::error::last_errno;

impl Request<'_> {
    pub(super) fn connect(&self, fd: RawFd, address: u64, length: u32) -> Result<Reply> {
        let bytes = match self.caller.socket_address(address, length) {
            Err(_) if !self.broker.makes_connections => return Ok(Reply::Continue),
            read => read?,
        };
        let mut pinned = None;
        match (self.broker.backend, self.broker.network, Address::parse(&bytes)) {
            (backend, Network::TcpPort(port), Address::Internet(to))
                if to == (Ipv4Addr::LOCALHOST, port).into() =>
            {
                match backend {
                    Backend::Landlock => {
                        return self.redirect(fd, move |connect| connect(to).map(drop));
                    }
                    // The host listens there inside, so it is no service that was missed.
                    Backend::Namespaces => {}
                }
            }
            (_, Network::Open, Address::Abstract) => return Err(Errno::PERM),
            (_, Network::Open, Address::Internet(_)) => {}
            (_, _, Address::Internet(to)) => {
                if let Some(reply) = self.offer_to_gateway(fd, to)? {
                    return Ok(reply);
                }
            }
            (Backend::Namespaces, _, Address::Path(path)) => pinned = Some(self.own_socket(path)?),
            _ => {}
        }
        match self.broker.backend {
            Backend::Landlock => Err(Errno::ACCESS),
            Backend::Namespaces if !self.broker.makes_connections => Ok(Reply::Continue),
            Backend::Namespaces => self.connect_for(fd, bytes, pinned),
        }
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
        let socket = self.caller.descriptor(fd)?;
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
}
