//! The process whose call waits: its memory and its descriptors.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::fs;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, open, readlink};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::listener::Listener;
use crate::error::last_errno;

const MAX_PATH: usize = 4096;
/// `O_PATH` refers to a file without opening it.
pub(super) const PIN: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub(super) struct Caller<'a> {
    pub(super) listener: &'a Arc<Listener>,
    /// The call's id.
    pub(super) id: u64,
    thread: u32,
    /// The same for the whole tree, which cannot change its root.
    root: &'a OnceCell<OwnedFd>,
}

impl<'a> Caller<'a> {
    pub(super) fn new(
        listener: &'a Arc<Listener>,
        notice: &libc::seccomp_notif,
        root: &'a OnceCell<OwnedFd>,
    ) -> Self {
        Self { listener, id: notice.id, thread: notice.pid, root }
    }

    /// To be called between reading from the caller and acting on what was read.
    pub(super) fn ensure_waiting(&self) -> Result<()> {
        self.listener.ensure_waiting(self.id)
    }

    pub(super) fn read(&self, address: u64, buffer: &mut [u8]) -> Result<()> {
        read_memory(self.thread, address, buffer)
    }

    /// Reads `N` numbers of 64 bits.
    pub(super) fn words<const N: usize>(&self, address: u64) -> Result<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.read(address, words.as_flattened_mut())?;
        Ok(words.map(u64::from_ne_bytes))
    }

    pub(super) fn text(&self, address: u64) -> Result<OsString> {
        // No piece crosses the end of a page, as the next page may not be mapped.
        const PIECE: u64 = 256;
        let mut bytes = Vec::new();
        while bytes.len() < MAX_PATH {
            let (start, next) = (bytes.len(), address.wrapping_add(bytes.len() as u64));
            bytes.resize(start + (PIECE - next % PIECE) as usize, 0);
            self.read(next, &mut bytes[start..])?;
            if let Some(length) = bytes[start..].iter().position(|byte| *byte == 0) {
                bytes.truncate(start + length);
                return Ok(OsString::from_vec(bytes));
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    /// The value of a `NAME:` line in one of its files in `/proc`.
    pub(super) fn field(&self, file: &str, name: &str, radix: u32) -> Result<u32> {
        let bytes = fs::read(format!("/proc/{}/{file}", self.thread));
        let bytes = bytes.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
        let text = String::from_utf8_lossy(&bytes);
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.and_then(|value| u32::from_str_radix(value.trim(), radix).ok()).ok_or(Errno::IO)
    }

    /// A copy of one of its descriptors. Containers often forbid taking one.
    pub(super) fn descriptor(&self, fd: RawFd) -> Result<OwnedFd> {
        let process = Pid::from_raw(self.field("status", "Tgid", 10)?.cast_signed());
        let process = pidfd_open(process.ok_or(Errno::SRCH)?, PidfdFlags::empty())?;
        self.ensure_waiting()?;
        pidfd_getfd(process, fd, PidfdGetfdFlags::empty())
    }

    /// The permissions that a new file gets when the caller asks for `mode`.
    pub(super) fn masked(&self, mode: u32) -> Result<Mode> {
        Ok(Mode::from_raw_mode(mode & 0o7777 & !self.field("status", "Umask", 8)?))
    }

    pub(super) fn root(&self) -> Result<&OwnedFd> {
        if let Some(root) = self.root.get() {
            return Ok(root);
        }
        let root = open(format!("/proc/{}/root", self.thread), PIN, Mode::empty())?;
        self.ensure_waiting()?;
        Ok(self.root.get_or_init(|| root))
    }

    /// Its folder in the host's `/proc`.
    pub(super) fn proc_folder(&self) -> PathBuf {
        format!("/proc/{}", self.thread).into()
    }

    pub(super) fn link_to(&self, fd: RawFd) -> String {
        match fd {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread),
            _ => format!("/proc/{}/fd/{fd}", self.thread),
        }
    }
}

/// A path by which the host reaches exactly this file.
pub(super) fn proc_path(file: impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

pub(super) fn link_text(link: impl AsRef<Path>) -> Result<PathBuf> {
    Ok(OsString::from_vec(readlink(link.as_ref(), Vec::new())?.into_bytes()).into())
}

pub(super) fn read_memory(process: u32, address: u64, buffer: &mut [u8]) -> Result<()> {
    let ours = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let theirs = libc::iovec { iov_base: address as _, iov_len: buffer.len() };
    // SAFETY: The kernel writes only to `buffer`, and checks the other process's address.
    match unsafe { libc::process_vm_readv(process.cast_signed(), &ours, 1, &theirs, 1, 0) } {
        -1 => Err(last_errno()),
        count if count.cast_unsigned() == buffer.len() => Ok(()),
        _ => Err(Errno::FAULT),
    }
}
