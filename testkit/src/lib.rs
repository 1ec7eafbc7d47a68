//! Checks that Tenure handlers and doors keep the kernel's guarantees.

// Failing a test is this crate's job, and a test fails by panicking.
#![allow(clippy::panic)]

mod seeded;

pub use seeded::{Seeded, report_cases};
