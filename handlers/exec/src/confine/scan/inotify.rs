//! The watcher, on Linux.

use std::ffi::OsStr;
use std::fs;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::watcher::{Change, Watcher};

/// The file systems that only this machine changes: ext4, XFS, Btrfs, tmpfs, overlayfs, F2FS, ZFS
/// and bcachefs. On others, such as NFS or a virtual machine's shared folder, inotify misses
/// changes.
const LOCAL: [u32; 8] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0x0102_1994,
    0x794c_7630,
    0xf2f5_2010,
    0x2fc1_2fc1,
    0xca45_1a4e,
];

/// Half of what the user may have, so that editors and development servers get theirs.
static MAX_WATCHES: LazyLock<usize> = LazyLock::new(|| {
    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok();
    limit.and_then(|text| text.trim().parse::<usize>().ok()).unwrap_or(8192) / 2
});

impl Watcher {
    pub(super) fn for_root(root: &Path) -> Self {
        let is_local = rustix::fs::statfs(root).is_ok_and(|it| LOCAL.contains(&(it.f_type as u32)));
        if is_local { Self::Unused } else { Self::Off }
    }

    /// Before a walk of the whole root.
    pub(super) fn restart(&mut self) {
        if matches!(self, Self::Incomplete) {
            *self = Self::Unused;
        }
    }

    /// Watches `folder`, in addition to `count` others.
    pub(super) fn add(&mut self, folder: &Path, count: usize) -> Option<i32> {
        if matches!(self, Self::Unused) {
            let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
            *self = inotify.map_or(Self::Incomplete, |fd| Self::Watching(fd.into()));
        }
        let Self::Watching(inotify) = self else { return None };
        let entries =
            WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ATTRIB;
        let flags =
            entries | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW | WatchFlags::EXCL_UNLINK;
        match inotify::add_watch(&**inotify, folder, flags) {
            Ok(watch) if count < *MAX_WATCHES => return Some(watch),
            // It cannot be listed either.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => {}
            // Taking them all again at each start would starve other programs each time.
            Ok(_) | Err(Errno::NOSPC) => *self = Self::Off,
            Err(_) => *self = Self::Incomplete,
        }
        None
    }

    /// What has changed since the last call, or `None` if that is not known.
    pub(super) fn changes(&self) -> Option<Vec<Change>> {
        let inotify = match self {
            Self::Unused => return Some(Vec::new()),
            Self::Watching(inotify) => inotify,
            Self::Incomplete | Self::Off => return None,
        };
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(&**inotify, &mut buffer);
        let (mut changes, mut is_whole) = (Vec::new(), true);
        loop {
            let event = match reader.next() {
                Ok(event) => event,
                Err(errno) => return (is_whole && errno == Errno::AGAIN).then_some(changes),
            };
            let (watch, what) = (event.wd(), event.events());
            is_whole &= !what.intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT);
            let is_mode_only = what.contains(ReadFlags::ATTRIB);
            match event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()).into()) {
                Some(_) if is_mode_only && !what.contains(ReadFlags::ISDIR) => {}
                Some(name) => changes.push(Change::Entry { watch, name, is_mode_only }),
                None if what.contains(ReadFlags::IGNORED) => changes.push(Change::Unwatched(watch)),
                None => {}
            }
        }
    }
}
