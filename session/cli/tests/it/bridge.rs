//! `tenure run --bridge` and `tenure serve --http`.

mod differential;
mod example;
mod guests;
mod providers;
mod sdks;
mod sidecar;
