//! The loopback listener, job tokens and the bridge.

#![forbid(unsafe_code)]
