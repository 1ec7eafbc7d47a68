//! The listener and the bridge, over real sockets.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, unreachable_pub)]

mod checks;
mod conformance;
mod jobs;
mod listener;
mod routes;
mod sdks;
mod supervision;
mod support;
