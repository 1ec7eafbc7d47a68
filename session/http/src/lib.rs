//! The loopback listener, job tokens and the bridge.
//!
//! A [`Bridge`] gives an unchanged agent its models and tools over HTTP. The agent finds the usual
//! variables, such as `OPENAI_API_KEY`, but they lead to loopback and hold a token that dies with
//! its [`Job`].
//!
//! ```
//! use tenure::{Guest, Session};
//! use tenure_http::Bridge;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tenure::BoxError> {
//! let code = "
//! import os, urllib.request as http
//! headers = {'x-api-key': os.environ['TENURE_TOKEN'], 'content-type': 'application/json'}
//! request = http.Request(os.environ['TENURE_URL'] + '/v1/call/host.ping', b'{}', headers)
//! assert http.urlopen(request).read() == b'{}'";
//!
//! let session = Session::builder().build()?;
//! let guest = Guest::new(["python3", "-c", code]);
//! assert!(Bridge::default().run(&session.door()?, guest).await?.success());
//! session.close().await?;
//! # Ok(()) }
//! ```
//!
//! For a client that something else starts, serve the bridge on a [`Listener`]. Other protocols
//! get the same checks and tokens by implementing [`Routes`].

#![forbid(unsafe_code)]

mod body;
mod bridge;
#[cfg(any(fuzzing, clippy))]
pub mod fuzz;
mod job;
mod listener;
mod supervise;
mod token;
mod traffic;

pub use body::Body;
pub use bridge::{Access, Answer, Bridge, Settings};
pub use bytes::Bytes;
pub use http;
pub use job::{Job, Jobs};
pub use listener::{Limits, Listener, Refusal, Routes};
pub use supervise::{Event, Fault, Health, Supervision};
pub use token::{Token, TokenError};
