//! The `namespaces` back end.
//!
//! The trees of one scope share a user namespace, and in it a loopback network and a tmpfs for
//! `/tmp` and `/dev/shm`. The host keeps these alive by descriptors alone. Each reaper joins them,
//! and then makes a child with user, mount, pid and ipc namespaces of its own. That child is the
//! tree's pid 1, so the kernel ends the tree if it dies.

mod create;
pub(crate) mod enter;
pub(super) mod layout;
pub(crate) mod mounts;

use std::ffi::CStr;

pub(super) use create::{Handles, trial};

/// Where the shared tmpfs is mounted, outside the trees. It exists everywhere, and nothing in it is
/// ever granted.
const STAGE: &CStr = c"/dev/pts";
const SHARED_TMP: &CStr = c"/dev/pts/tmp";
const SHARED_SHM: &CStr = c"/dev/pts/shm";
/// Where each reaper builds its tree's file system.
const NEW_ROOT: &CStr = c"/dev/pts/root";
