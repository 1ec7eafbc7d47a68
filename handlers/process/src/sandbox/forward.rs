//! One port of the host's loopback, on a tree's private loopback.

use std::io;
use std::net::Ipv4Addr;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// Each takes two of the host's descriptors. Further ones wait in the listener's backlog.
const MAX_CONNECTIONS: usize = 256;

/// Runs until it is dropped, which cuts the connections.
pub(super) async fn forward(listener: TcpListener, port: u16) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        match listener.accept().await {
            Ok((inner, _)) => drop(connections.spawn(relay(inner, port))),
            // The host is out of descriptors, and has more once a connection ends.
            Err(_) if !connections.is_empty() => drop(connections.join_next().await),
            Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
        }
    }
}

async fn relay(mut inner: TcpStream, port: u16) -> io::Result<()> {
    let mut outer = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    inner.set_nodelay(true)?;
    outer.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut inner, &mut outer).await.map(drop)
}
