//! The `namespaces` back end.
//!
//! The trees of one scope share a user namespace, and in it a loopback network and a tmpfs for
//! `/tmp` and `/dev/shm`. The host keeps these alive by descriptors alone. Each reaper joins them,
//! and then makes a child with user, mount, pid and ipc namespaces of its own. That child is the
//! tree's pid 1, so the kernel ends the tree if it dies.

mod create;
pub(super) mod layout;
mod shared;

pub(super) use create::probe;
pub(super) use shared::Namespaces;
