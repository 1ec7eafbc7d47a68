//! The kernel's locks and atomics. In unit tests they are loom's, so that models run the real code.

use std::sync::PoisonError;

#[cfg(test)]
use loom::sync as backend;
#[cfg(not(test))]
use std::sync as backend;

#[cfg(test)]
pub(crate) use loom::thread_local;
#[cfg(not(test))]
pub(crate) use std::thread_local;

pub(crate) use backend::MutexGuard;
pub(crate) use backend::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};

/// A mutex that ignores poisoning: no update under it can be left half done.
#[derive(Default)]
pub(crate) struct Mutex<T>(backend::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(backend::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
