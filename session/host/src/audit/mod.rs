//! The audit log, which has one JSON object a line: writing it, and reading it back in memory that
//! does not grow with it.
//!
//! ```no_run
//! use tenure::audit::{Reader, Summary};
//!
//! # fn main() -> std::io::Result<()> {
//! let mut summary = Summary::default();
//! for request in Reader::new(std::fs::File::open("audit.jsonl")?) {
//!     summary.add(&request?);
//! }
//! println!("{summary}");
//! # Ok(()) }
//! ```

mod file;
mod mask;
mod reader;
mod summary;
mod timeline;
mod writer;

pub(crate) use file::ensure_writable;
pub use mask::Mask;
pub use reader::{Entry, Reader};
pub use summary::Summary;
pub use timeline::Timeline;
pub use writer::AuditLog;
