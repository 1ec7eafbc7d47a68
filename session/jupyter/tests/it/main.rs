//! Real ipykernel 6 and 7, in the sandbox.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, unreachable_pub)]

mod cells;
mod conformance;
mod interrupts;
mod lifecycle;
mod requests;
mod starts;
mod support;
