//! The `net` family, with real processes and servers on loopback.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, unreachable_pub)]

mod connections;
mod fetching;
mod handler_check;
mod listening;
mod proxy;
mod relaying;
mod rules;
mod server;
mod support;
