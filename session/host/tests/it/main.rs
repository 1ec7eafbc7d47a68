//! The host through its public API.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, unreachable_pub)]

mod audit;
mod backpressure;
mod guests;
mod listener;
mod session;
mod specification;
mod support;
mod wire;
