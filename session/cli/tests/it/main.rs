//! The real binary, with real guests.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, unreachable_pub)]

mod approvals;
mod check;
mod config;
mod endings;
mod eval;
mod ipython;
mod operator;
mod policy;
mod run;
mod sandbox;
mod serve;
mod shell;
mod support;
