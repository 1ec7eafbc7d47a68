//! `tenure run --bridge` and `tenure serve --http`.

mod example;
mod guests;
mod sdks;
mod sidecar;
