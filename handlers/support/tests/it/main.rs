//! The shared plumbing, through its public interface.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, unreachable_pub)]

mod input;
mod masks;
mod restart;
