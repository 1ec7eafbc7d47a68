//! The testkit's own tests: sound handlers and doors pass, and faulty ones are caught.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, unreachable_pub)]

#[allow(dead_code, reason = "only the example calls its `main`")]
#[path = "../../examples/door.rs"]
mod channel_door;
mod doors;
mod faulty_handlers;
mod harness;
mod sound_handlers;
mod strategies;
mod world;
