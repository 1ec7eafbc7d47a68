//! The socket addresses that a caller passes.

use std::ffi::OsStr;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;

use rustix::io::{Errno, Result};

use super::caller::Caller;

pub(super) enum Address<'a> {
    Internet(SocketAddr),
    Path(&'a OsStr),
    Abstract,
    Other,
}

impl<'a> Address<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Self {
        let Some((family, rest)) = bytes.split_first_chunk() else { return Self::Other };
        let internet = |ip: Option<IpAddr>| {
            let port = rest.first_chunk().map(|port| u16::from_be_bytes(*port));
            ip.zip(port)
                .map_or(Self::Other, |(ip, port)| Self::Internet((ip.to_canonical(), port).into()))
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

impl Caller<'_> {
    pub(super) fn socket_address(&self, address: u64, length: u32) -> Result<Vec<u8>> {
        if length as usize > size_of::<libc::sockaddr_storage>() {
            return Err(Errno::INVAL);
        }
        let mut bytes = vec![0; length as usize];
        self.read(address, &mut bytes).map(|()| bytes)
    }
}
