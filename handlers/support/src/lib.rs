//! Plumbing that Tenure's handlers and doors share. It has no handlers of its own.

#![forbid(unsafe_code)]

mod envelope;
pub mod in_flight;
pub mod ladder;
pub mod lines;
pub mod runtime;
pub mod secrets;
pub mod setting;
pub mod tail;
pub mod text;
