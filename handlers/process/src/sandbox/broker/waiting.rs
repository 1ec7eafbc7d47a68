//! Calls that may wait for another process: each gets a thread, so that the broker never does.

use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::thread;

use rustix::fs::{FileType, Mode, OFlags, fstat, open};
use rustix::io::{Errno, Result};
use rustix::net::{Shutdown, shutdown};

use super::caller::{Caller, proc_path};
use super::listener::Reply;

const MAX_WAITING: usize = 1024;

/// The sockets and FIFOs that calls wait on. Dropping this ends the waits.
#[derive(Default)]
pub(in crate::sandbox) struct Waiting(RefCell<Vec<Weak<OwnedFd>>>);

impl Waiting {
    /// Has a thread make `call` on `file`, and reply.
    pub(super) fn start(
        &self,
        caller: &Caller<'_>,
        file: OwnedFd,
        call: impl FnOnce(&OwnedFd) -> Result<Reply> + Send + 'static,
    ) -> Result<Reply> {
        let mut all = self.0.borrow_mut();
        all.retain(|file| file.strong_count() > 0);
        if all.len() >= MAX_WAITING {
            return Err(Errno::AGAIN);
        }
        let (file, listener, id) = (Arc::new(file), caller.listener.clone(), caller.id);
        all.push(Arc::downgrade(&file));
        let reply = move || {
            let reply = call(&file).unwrap_or_else(Reply::Fail);
            // First, so that a caller who closes its socket has closed the last copy.
            drop(file);
            listener.reply(id, reply);
        };
        thread::Builder::new().spawn(reply).map(|_| Reply::Later).map_err(|_| Errno::AGAIN)
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        for file in self.0.get_mut().iter().filter_map(Weak::upgrade) {
            if fstat(&file).is_ok_and(|it| FileType::from_raw_mode(it.st_mode) == FileType::Fifo) {
                let both_ends = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
                let _ = open(proc_path(&file), both_ends, Mode::empty());
            } else {
                let _ = shutdown(&file, Shutdown::Both);
            }
        }
    }
}
