use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

/// Later ones are dropped, so that a tree cannot fill the host's memory with them.
const MAX_REFUSALS: usize = 1024;

/// Something that a confined tree tried, and that its sandbox did not let it do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Refusal {
    /// It used more memory than its limit, and was killed.
    Memory,
    /// It had more processes than its limit, and was killed.
    Processes,
    /// To create, change or remove this file or folder.
    Write(PathBuf),
    /// To read, list or run this file or folder.
    Read(PathBuf),
    /// To rename, remove or replace this folder, which lies on the way to something withheld.
    Move(PathBuf),
    /// To use this path in a way that only [namespaces](crate::Backend::Namespaces) allow: `/proc`,
    /// `/tmp`, a terminal, or a program that it has just built beside a withheld file.
    NeedsNamespaces(PathBuf),
    /// To connect to this Unix socket, which lies outside its private folders.
    Socket(PathBuf),
    /// To use the network by itself.
    Network,
    /// To connect to this loopback address, where only the host could have a server.
    Service(SocketAddr),
    /// To listen on a port, which only [namespaces](crate::Backend::Namespaces) allow.
    Listen,
}

/// The refusals of one tree. Clones share them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Refusals(Arc<Mutex<Seen>>);

#[derive(Debug, Default)]
struct Seen {
    all: BTreeSet<Refusal>,
    wanted_socket: bool,
}

impl Refusals {
    pub(crate) fn add(&self, refusal: Refusal) {
        let all = &mut self.0.lock().all;
        if all.len() < MAX_REFUSALS
            || matches!(refusal, Refusal::Memory | Refusal::Processes | Refusal::Network)
        {
            all.insert(refusal);
        }
    }

    /// It was refused an Internet socket, and so it is not known what it would have reached.
    pub(crate) fn add_socket(&self) {
        self.0.lock().wanted_socket = true;
    }

    /// The tree has gone on to a service. A resolver makes a socket just to sort its addresses.
    pub(crate) fn forget_socket(&self) {
        self.0.lock().wanted_socket = false;
    }

    /// The tree was only waiting for a server of its own.
    pub(crate) fn forget_service(&self, port: u16) {
        self.0.lock().all.retain(|it| !matches!(it, Refusal::Service(to) if to.port() == port));
    }

    pub(crate) fn to_vec(&self) -> Vec<Refusal> {
        let seen = self.0.lock();
        let mut all = seen.all.clone();
        all.extend(seen.wanted_socket.then_some(Refusal::Network));
        all.into_iter().collect()
    }
}
