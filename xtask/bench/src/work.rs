//! The work that every contestant does: echo about 100 bytes, or wait for ever.

use std::sync::atomic::{AtomicUsize, Ordering};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A reply without this is no echo.
pub(crate) const MARK: &str = "the quick brown fox jumps over the lazy dog";

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub(crate) struct Echo {
    path: String,
    pub(crate) text: String,
    line: u32,
    exact: bool,
}

pub(crate) fn echo() -> Echo {
    Echo { path: "src/lib.rs".to_owned(), text: MARK.to_owned(), line: 42, exact: true }
}

pub(crate) fn echo_value() -> Value {
    json!(echo())
}

static PARKED: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn parked() -> usize {
    PARKED.load(Ordering::Acquire)
}

/// Holds `echo` until `release` ends, or this is dropped, and counts as parked meanwhile.
pub(crate) async fn park(echo: Echo, release: impl Future<Output = ()>) -> Echo {
    struct Counted;
    impl Drop for Counted {
        fn drop(&mut self) {
            PARKED.fetch_sub(1, Ordering::AcqRel);
        }
    }
    PARKED.fetch_add(1, Ordering::AcqRel);
    let _counted = Counted;
    release.await;
    echo
}
