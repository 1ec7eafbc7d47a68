//! A whole host from a config file: the one that the `tenure` command runs.
//!
//! ```no_run
//! use tenure_config::Config;
//!
//! # async fn example() -> Result<(), tenure::BoxError> {
//! let mut config = Config::read("tenure.toml")?;
//! config.root = "repo".into();
//! let host = config.start().await?; // `tenure ps` shows it
//! host.run_guest(["python3", "agent.py"]).await?;
//! host.close().await?;
//! # Ok(()) }
//! ```
//!
//! `fs.*` and `[policy]` are always there. Each other family is a feature, on by default: `agents`,
//! `bridge`, `exec`, `extensions`, `llm`, `mcp`, `net` and `tasks`; `wrap` runs coding agents. A section whose feature is off is an
//! error. Outside Linux with glibc, extensions need `tenure_js::init()` at the top of `main`.

#![forbid(unsafe_code)]

mod config;
mod error;
mod families;
mod file;
mod host;
#[cfg(all(feature = "exec", feature = "net"))]
mod least_grant;
mod section;
#[cfg(feature = "wrap")]
mod wrap;

pub use config::Config;
pub use error::ConfigError;
pub use host::Host;
#[cfg(all(feature = "exec", feature = "net"))]
pub use least_grant::LeastGrant;
#[cfg(feature = "wrap")]
pub use wrap::Wrap;
