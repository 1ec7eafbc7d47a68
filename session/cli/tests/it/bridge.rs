//! `tenure run --bridge` and `tenure serve --http`.

mod example;
mod guests;
mod providers;
mod sdks;
mod sidecar;
