//! The namespaces that a group's trees share, and what the host does in them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::{CWD, Mode, mkdir};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, listen, socket_with};
use rustix::process::chdir;
use rustix::thread::move_into_link_name_space;

use super::create::{Handles, SetupError, in_child};
use super::layout::c_string;
use crate::reaper::mounts::{self, STAGE};

/// A socket stays in the network that it was made in. Going there takes a process, so several are
/// made at a time.
const SOCKETS_AT_A_TIME: usize = 8;

/// They last until this is dropped and their last tree has ended.
#[derive(Debug)]
pub(in crate::sandbox) struct Namespaces {
    pub(in crate::sandbox) handles: Handles,
    /// The ports of the loopback that a tree has asked to bind, at any time.
    pub(in crate::sandbox) bound_ports: Mutex<BTreeSet<u16>>,
    spare_sockets: Mutex<Vec<OwnedFd>>,
    /// Where each [layer](Self::layer_over) is mounted, unless it could not be.
    layers: Mutex<BTreeMap<PathBuf, Option<CString>>>,
}

impl Namespaces {
    pub(in crate::sandbox) fn create(temp_size: &str) -> Result<Self, SetupError> {
        let (bound_ports, spare_sockets, layers) = Default::default();
        Ok(Self { handles: Handles::create(temp_size)?, bound_ports, spare_sockets, layers })
    }

    /// A TCP socket on the private loopback, which does not block. This does.
    pub(in crate::sandbox) fn socket(&self, to: IpAddr) -> io::Result<OwnedFd> {
        let family = if to.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let make = || socket_with(family, SocketType::STREAM, flags, None);
        if to.is_ipv6() {
            return self.inside(&self.handles.network, make);
        }
        let mut spare = self.spare_sockets.lock();
        if spare.is_empty() {
            let make_all = || Ok([(); SOCKETS_AT_A_TIME].map(|()| make().ok()));
            spare.extend(self.inside(&self.handles.network, make_all)?.into_iter().flatten());
        }
        spare.pop().ok_or_else(|| Errno::MFILE.into())
    }

    /// Listens at `port` of the private 127.0.0.1, or at any free one for 0. This blocks.
    pub(in crate::sandbox) fn listen(&self, port: u16) -> io::Result<tokio::net::TcpListener> {
        let socket = self.socket(Ipv4Addr::LOCALHOST.into())?;
        bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port))?;
        listen(&socket, 1024)?;
        tokio::net::TcpListener::from_std(socket.into())
    }

    /// A folder that shows what the host's `folder` holds, if that exists, and keeps changes in the
    /// shared tmpfs. It is `None` if the folder's file system does not allow that. This blocks.
    pub(in crate::sandbox) fn layer_over(&self, folder: &Path) -> Option<CString> {
        let mut layers = self.layers.lock();
        let stage = format!("{}/layer{}", STAGE.to_string_lossy(), layers.len());
        let mount = || {
            let [merged, upper, work] =
                ["", "-upper", "-work"].map(|it| c_string(stage.clone() + it));
            let lower = c_string(folder);
            let mount = || {
                [&merged, &upper, &work]
                    .into_iter()
                    .try_for_each(|it| mkdir(it.as_c_str(), Mode::RWXU))?;
                match chdir(lower.as_c_str()) {
                    Err(Errno::NOENT) => return Ok(()),
                    entered => entered?,
                }
                mounts::attach(mounts::overlay(&upper, &work)?, mounts::open(CWD, &merged)?)
            };
            self.inside(&self.handles.mount, mount).ok().map(|()| merged)
        };
        layers.entry(folder.into()).or_insert_with(mount).clone()
    }

    /// Runs `work`, which must neither allocate nor lock, in one of the namespaces.
    fn inside<T>(&self, namespace: &OwnedFd, work: impl Fn() -> Result<T, Errno>) -> io::Result<T> {
        let enter = || {
            move_into_link_name_space(self.handles.user.as_fd(), None)?;
            move_into_link_name_space(namespace.as_fd(), None)?;
            work()
        };
        Ok(in_child(0, enter)??)
    }
}
