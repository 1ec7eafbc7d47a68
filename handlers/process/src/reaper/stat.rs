//! A process's line in `/proc`.

use std::ffi::CStr;
use std::io::Write;

use rustix::fs::{Mode, OFlags, open};
use rustix::process::Pid;

#[derive(Clone, Copy)]
pub(crate) struct Stat {
    pub(crate) pid: Pid,
    pub(crate) is_stopped: bool,
    pub(crate) is_zombie: bool,
    pub(crate) parent: i32,
    pub(crate) group: i32,
    pub(crate) threads: u64,
    /// In clock ticks since boot.
    pub(crate) started: u64,
}

impl Stat {
    pub(crate) fn read(pid: Pid) -> Option<Self> {
        let mut path = [0; 32];
        write!(path.as_mut_slice(), "/proc/{}/stat", pid.as_raw_pid()).ok()?;
        let path = CStr::from_bytes_until_nul(&path).ok()?;
        let file = open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
        let mut line = [0; 1024];
        let length = rustix::io::read(file, &mut line).ok()?;
        // A process chooses its own name, which may hold spaces and brackets.
        let after_name = line.get(..length)?.rsplit(|byte| *byte == b')').next()?;
        let mut fields = str::from_utf8(after_name).ok()?.split_ascii_whitespace();
        let state = fields.next()?;
        Some(Self {
            pid,
            is_stopped: state == "T",
            is_zombie: state == "Z",
            parent: fields.next()?.parse().ok()?,
            group: fields.next()?.parse().ok()?,
            threads: fields.nth(14)?.parse().ok()?,
            started: fields.nth(1)?.parse().ok()?,
        })
    }
}
