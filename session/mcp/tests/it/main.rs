//! The crate's behaviour, through its public API.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, unreachable_pub)]

mod asking;
mod conformance;
mod handler_check;
mod http;
mod logging;
mod mounted;
mod sampling;
mod subscriber;
mod support;
mod tickets;
mod tools;
mod wire;
