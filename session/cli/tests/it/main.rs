//! The real binary, with real guests.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, unreachable_pub)]

mod check;
mod config;
mod endings;
mod run;
mod serve;
mod support;
