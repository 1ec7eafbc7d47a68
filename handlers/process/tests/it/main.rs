//! Real processes, under both kinds of reaper and, when the tests run as root, as two users.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, unreachable_pub, unsafe_code)]

mod ending;
mod host_death;
mod installations;
mod limits;
mod namespaces;
mod pool;
mod sandbox;
mod spawning;
mod support;
mod terminal;
mod withholding;
