//! Keeps connections from taking all of the process's descriptors, which the host needs to answer,
//! and to revoke them.

use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::{Resource, getrlimit};
use tenure_kernel::{Error, ErrorKind};

/// One part in this many is kept for all that is no connection.
const RESERVED_PART: u64 = 4;

/// The limit is the process's, so all of its kernels share the count.
static PAIRS: AtomicU64 = AtomicU64::new(0);

/// The right to the two descriptors of one connection.
pub(crate) struct DescriptorPair(());

impl DescriptorPair {
    pub(crate) fn take() -> Result<Self, Error> {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let limit = (descriptors - descriptors / RESERVED_PART) / 2;
        let (before, pair) = (PAIRS.fetch_add(1, Ordering::Relaxed), Self(()));
        if before < limit {
            return Ok(pair);
        }
        let message = format!(
            "{limit} connections are open, which is all that the host's `ulimit -n` allows"
        );
        Err(Error::new(ErrorKind::Busy, message).with("limit", limit))
    }
}

impl Drop for DescriptorPair {
    fn drop(&mut self) {
        PAIRS.fetch_sub(1, Ordering::Relaxed);
    }
}
