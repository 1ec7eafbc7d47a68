//! Plumbing that Tenure's handlers and doors share. It has no handlers of its own.

#![forbid(unsafe_code)]

pub mod ladder;
pub mod runtime;
pub mod secrets;
