//! The loopback listener, job tokens and the bridge.

#![forbid(unsafe_code)]

mod body;
mod job;
mod listener;
mod token;

pub use body::Body;
pub use bytes::Bytes;
pub use http;
pub use job::{Job, Jobs};
pub use listener::{Limits, Listener, Refusal, Routes};
pub use token::{Token, TokenError};
