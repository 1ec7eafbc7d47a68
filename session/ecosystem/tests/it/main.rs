//! Tenure with the libraries that its embedders use.

mod errors;
mod service;
