//! The crate's behaviour, through its public API.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, unreachable_pub)]
