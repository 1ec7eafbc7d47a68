//! The control socket, by which the operator's commands reach a running host.
//!
//! It speaks JSON-RPC, to `operator.*` handlers in a session of their own. The guests' session has
//! none of them.

mod client;
mod folder;
#[cfg(test)]
mod handler_check;
mod handlers;
mod peer;
mod server;
pub(crate) mod view;

pub(crate) use client::{Client, HostChoice};
pub(crate) use folder::Folder;
pub(crate) use server::Server;
