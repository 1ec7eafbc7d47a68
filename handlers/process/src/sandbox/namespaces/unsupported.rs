//! Outside Linux there are no namespaces.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use crate::{Sandbox, SpawnError, Support};

#[derive(Debug)]
pub(super) enum Namespaces {}

impl Namespaces {
    pub(super) fn socket(&self, _: IpAddr) -> io::Result<OwnedFd> {
        match *self {}
    }

    pub(super) fn listen(&self, _: u16) -> io::Result<tokio::net::TcpListener> {
        match *self {}
    }
}

impl Sandbox {
    pub(super) fn namespaces(&self) -> Result<Arc<Namespaces>, SpawnError> {
        Err(Support::detect().refusal())
    }
}
