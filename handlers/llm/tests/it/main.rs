//! The crate's behaviour, through its public API.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, unreachable_pub)]

mod budgets;
mod calls;
mod faults;
mod handler_check;
mod masking;
mod models;
mod raw;
mod reach;
mod responses;
mod streams;
mod support;
mod upstream;
