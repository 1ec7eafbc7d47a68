//! The system calls that can be shown to the broker, and their many spellings as one.

use std::ffi::c_long;
use std::os::fd::RawFd;

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW};

/// The numbers of the calls, by what they do.
pub(in crate::sandbox) mod calls {
    use std::ffi::c_long;

    /// The same on each processor that we have a filter for.
    pub(super) const FCHMODAT2: c_long = 452;

    macro_rules! calls {
        ($($name:ident = [$($call:expr),*] + [$($old:expr),*];)*) => {$(
            pub(in crate::sandbox) const $name: &[c_long] = {
                use libc::*;
                &[$($call,)* $(#[cfg(target_arch = "x86_64")] $old,)*]
            };
        )*};
    }

    // The second list of each has the older forms, which only x86-64 still has.
    calls! {
        ENTRIES = [SYS_mkdirat, SYS_mknodat, SYS_symlinkat, SYS_unlinkat, SYS_renameat2, SYS_linkat, SYS_truncate]
            + [SYS_mkdir, SYS_mknod, SYS_symlink, SYS_unlink, SYS_rmdir, SYS_rename, SYS_link, SYS_creat];
        RUNNING = [SYS_execve] + [];
        LOOKING = [SYS_newfstatat, SYS_statx, SYS_faccessat, SYS_faccessat2]
            + [SYS_stat, SYS_lstat, SYS_access];
        METADATA = [
            SYS_fchmod, SYS_fchmodat, FCHMODAT2, SYS_fchown, SYS_fchownat, SYS_utimensat,
            SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr,
            SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr
        ] + [SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat];
    }

    /// RISC-V alone has no `renameat`, and leaves its number unused.
    pub(in crate::sandbox) const RENAMEAT: c_long =
        if cfg!(target_arch = "x86_64") { 264 } else { 38 };

    /// Each call that opens a file, and which of its arguments holds the flags.
    pub(in crate::sandbox) const OPENING: &[(c_long, u32)] = &[
        (libc::SYS_openat, 2),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_open, 1),
    ];
}

/// A path in the caller's memory, and the folder that it starts from. At address 0 there is none.
#[derive(Clone, Copy)]
pub(super) struct Name {
    pub(super) folder: RawFd,
    pub(super) address: u64,
}

pub(super) enum Call {
    Open { name: Name, flags: u32, mode: u32 },
    OpenHow { name: Name, how: u64 },
    Run(Name),
    Look(Name),
    Make(Name, Node),
    Remove { name: Name, flags: u32 },
    Rename { from: Name, to: Name, flags: u32 },
    Link { from: Name, to: Name, flags: u32 },
    Truncate { name: Name, length: u64 },
    Change { name: Name, flags: u32, change: Change },
    Connect { fd: RawFd, address: u64, length: u32 },
    Bind { fd: RawFd, address: u64, length: u32 },
    Socket,
}

pub(super) enum Node {
    Folder { mode: u32 },
    Special { mode: u32 },
    Link { text: u64 },
}

/// Numbers of 64 bits are addresses, but for `size`.
pub(super) enum Change {
    Mode(u32),
    Owner { user: u32, group: u32 },
    Times(u64, TimeUnit),
    SetAttribute { name: u64, value: u64, size: u64, flags: u32 },
    RemoveAttribute { name: u64 },
}

#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
pub(super) enum TimeUnit {
    Seconds,
    Micros,
    Nanos,
}

const NO_FOLLOW: u32 = AT_SYMLINK_NOFOLLOW.cast_unsigned();

/// A path from the working folder.
fn path(address: u64) -> Name {
    Name { folder: AT_FDCWD, address }
}

fn at(folder: u64, address: u64) -> Name {
    Name { folder: folder as RawFd, address }
}

fn change(name: Name, flags: u32, change: Change) -> Call {
    Call::Change { name, flags, change }
}

fn owner(user: u64, group: u64) -> Change {
    Change::Owner { user: user as u32, group: group as u32 }
}

impl Call {
    pub(super) fn decode(data: &libc::seccomp_data) -> Option<Self> {
        let (number, [a, b, c, d, e, _]) = (c_long::from(data.nr), data.args);
        let of_fd = |what| change(at(a, 0), AT_EMPTY_PATH.cast_unsigned(), what);
        let set = || Change::SetAttribute { name: b, value: c, size: d, flags: e as u32 };
        let unset = || Change::RemoveAttribute { name: b };
        Some(match number {
            libc::SYS_openat => Self::Open { name: at(a, b), flags: c as u32, mode: d as u32 },
            libc::SYS_openat2 => Self::OpenHow { name: at(a, b), how: c },
            libc::SYS_execve => Self::Run(path(a)),
            libc::SYS_newfstatat | libc::SYS_statx | libc::SYS_faccessat | libc::SYS_faccessat2 => {
                Self::Look(at(a, b))
            }
            libc::SYS_mkdirat => Self::Make(at(a, b), Node::Folder { mode: c as u32 }),
            libc::SYS_mknodat => Self::Make(at(a, b), Node::Special { mode: c as u32 }),
            libc::SYS_symlinkat => Self::Make(at(b, c), Node::Link { text: a }),
            libc::SYS_unlinkat => Self::Remove { name: at(a, b), flags: c as u32 },
            calls::RENAMEAT => Self::Rename { from: at(a, b), to: at(c, d), flags: 0 },
            libc::SYS_renameat2 => Self::Rename { from: at(a, b), to: at(c, d), flags: e as u32 },
            libc::SYS_linkat => Self::Link { from: at(a, b), to: at(c, d), flags: e as u32 },
            libc::SYS_truncate => Self::Truncate { name: path(a), length: b },
            libc::SYS_fchmod => of_fd(Change::Mode(b as u32)),
            libc::SYS_fchmodat => change(at(a, b), 0, Change::Mode(c as u32)),
            calls::FCHMODAT2 => change(at(a, b), d as u32, Change::Mode(c as u32)),
            libc::SYS_fchown => of_fd(owner(b, c)),
            libc::SYS_fchownat => change(at(a, b), e as u32, owner(c, d)),
            libc::SYS_utimensat if b == 0 => of_fd(Change::Times(c, TimeUnit::Nanos)),
            libc::SYS_utimensat => change(at(a, b), d as u32, Change::Times(c, TimeUnit::Nanos)),
            libc::SYS_setxattr => change(path(a), 0, set()),
            libc::SYS_lsetxattr => change(path(a), NO_FOLLOW, set()),
            libc::SYS_fsetxattr => of_fd(set()),
            libc::SYS_removexattr => change(path(a), 0, unset()),
            libc::SYS_lremovexattr => change(path(a), NO_FOLLOW, unset()),
            libc::SYS_fremovexattr => of_fd(unset()),
            libc::SYS_connect => Self::Connect { fd: a as RawFd, address: b, length: c as u32 },
            libc::SYS_bind => Self::Bind { fd: a as RawFd, address: b, length: c as u32 },
            libc::SYS_socket => Self::Socket,
            #[cfg(target_arch = "x86_64")]
            _ => return Self::decode_older(number, [a, b, c]),
            #[cfg(not(target_arch = "x86_64"))]
            _ => return None,
        })
    }

    #[cfg(target_arch = "x86_64")]
    fn decode_older(number: c_long, [a, b, c]: [u64; 3]) -> Option<Self> {
        const CREATE: u32 = (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC).cast_unsigned();
        const FOLDER: u32 = libc::AT_REMOVEDIR.cast_unsigned();
        Some(match number {
            libc::SYS_open => Self::Open { name: path(a), flags: b as u32, mode: c as u32 },
            libc::SYS_creat => Self::Open { name: path(a), flags: CREATE, mode: b as u32 },
            libc::SYS_stat | libc::SYS_lstat | libc::SYS_access => Self::Look(path(a)),
            libc::SYS_mkdir => Self::Make(path(a), Node::Folder { mode: b as u32 }),
            libc::SYS_mknod => Self::Make(path(a), Node::Special { mode: b as u32 }),
            libc::SYS_symlink => Self::Make(path(b), Node::Link { text: a }),
            libc::SYS_unlink => Self::Remove { name: path(a), flags: 0 },
            libc::SYS_rmdir => Self::Remove { name: path(a), flags: FOLDER },
            libc::SYS_rename => Self::Rename { from: path(a), to: path(b), flags: 0 },
            libc::SYS_link => Self::Link { from: path(a), to: path(b), flags: 0 },
            libc::SYS_chmod => change(path(a), 0, Change::Mode(b as u32)),
            libc::SYS_chown => change(path(a), 0, owner(b, c)),
            libc::SYS_lchown => change(path(a), NO_FOLLOW, owner(b, c)),
            libc::SYS_utime => change(path(a), 0, Change::Times(b, TimeUnit::Seconds)),
            libc::SYS_utimes => change(path(a), 0, Change::Times(b, TimeUnit::Micros)),
            libc::SYS_futimesat => change(at(a, b), 0, Change::Times(c, TimeUnit::Micros)),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_call_that_can_be_trapped_is_understood() {
        let lists = [calls::ENTRIES, calls::RUNNING, calls::LOOKING, calls::METADATA];
        let opening = calls::OPENING.iter().map(|(number, _)| number);
        for number in lists.into_iter().flatten().chain(opening).chain([&calls::RENAMEAT]) {
            let data = libc::seccomp_data {
                nr: *number as i32,
                arch: 0,
                instruction_pointer: 0,
                args: [1; 6],
            };
            assert!(Call::decode(&data).is_some(), "{number}");
        }
    }
}
