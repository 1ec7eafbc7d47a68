//! Tenure beside its alternatives. Run it with `cargo xtask bench`.

#![forbid(unsafe_code)]

mod contestants;
pub mod measures;
pub mod report;
mod rounds;
pub mod server;
mod wire;
mod work;

pub type Result<T = ()> = std::result::Result<T, tenure::BoxError>;
