//! Notifications of entries that appear in or leave a root's folders.

#![cfg_attr(not(target_os = "linux"), expect(dead_code))]

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::sync::Arc;

pub(super) enum Change {
    Entry { watch: i32, name: OsString, is_mode_only: bool },
    Unwatched(i32),
}

pub(super) enum Watcher {
    /// No folder has needed a watch yet.
    Unused,
    Watching(Arc<OwnedFd>),
    /// Some folder has no watch, so changes cannot be known. It may be tried again.
    Incomplete,
    Off,
}

/// No command is confined here, so nothing needs to be quick.
#[cfg(not(target_os = "linux"))]
impl Watcher {
    pub(super) fn for_root(_: &std::path::Path) -> Self {
        Self::Off
    }

    pub(super) fn restart(&mut self) {}

    pub(super) fn add(&mut self, _: &std::path::Path, _: usize) -> Option<i32> {
        None
    }

    pub(super) fn changes(&self) -> Option<Vec<Change>> {
        None
    }
}
