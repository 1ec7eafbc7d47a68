//! Plumbing that Tenure's handlers and doors share. It has no handlers of its own.

#![forbid(unsafe_code)]

pub mod command_log;
pub mod descriptors;
pub mod disk;
mod envelope;
mod escapes;
pub mod excerpt;
pub mod fair;
#[cfg(any(fuzzing, clippy))]
pub mod fuzz;
#[cfg(feature = "http")]
pub mod http;
pub mod in_flight;
pub mod json;
pub mod lines;
pub mod mask;
pub mod models;
pub mod numbers;
pub mod quiet;
pub mod restart;
pub mod rules;
pub mod runtime;
pub mod secrets;
pub mod setting;
pub mod supervisor;
pub mod tail;
pub mod terminal;
pub mod text;
mod transcript;
#[cfg(feature = "workspace")]
pub mod workspace;
