//! The seccomp filter: the system calls that would get around the rest of the sandbox, and those
//! that are shown to the broker.

use std::ffi::{c_int, c_long};

use libc::{AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, CLONE_NEWUSER, MSG_FASTOPEN};

use super::broker::calls;
use super::filter::Filter;
use super::filter::Test::{HasAny, Is, IsNot, Masked};
use super::support::abi;
use super::{Backend, Network, Watch};

const ALWAYS_DENIED: &[c_long] = &[
    // A ring makes its calls where no filter sees them.
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    // These reach the user's secrets and other processes by numbers, not by paths.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_syslog,
];

/// These reach other processes too, unless the tree has an ipc namespace.
const IPC: &[c_long] = &[
    libc::SYS_msgctl,
    libc::SYS_msgget,
    libc::SYS_msgrcv,
    libc::SYS_msgsnd,
    libc::SYS_semctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_shmget,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
];

const SIGNALLING: &[c_long] = &[
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
    libc::SYS_pidfd_send_signal,
];

// The `libc` crate lacks these. They are the same on each processor that we have a filter for.
const F_SETOWN_EX: c_int = 15;
const FIOSETOWN: c_int = 0x8901;
const SIOCSPGRP: c_int = 0x8902;
const SOCK_TYPE_MASK: c_int = 0xf;
/// `setxattrat`, `removexattrat` and `file_setattr`.
const NEWER_METADATA: [c_long; 3] = [463, 466, 469];
/// The requests that set a file's flags, attributes, version, verity and encryption.
const METADATA_IOCTLS: [u32; 5] = [0x4008_6602, 0x401c_5820, 0x4008_7602, 0x4080_6685, 0x800c_6613];

/// What a filter depends on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Profile {
    pub(super) backend: Backend,
    pub(super) landlock_abi: u32,
    pub(super) network: Network,
    pub(super) has_gateway: bool,
    pub(super) shares_terminal: bool,
    /// Whether there is a broker to show calls to.
    pub(super) has_broker: bool,
    pub(super) watch: Watch,
    /// Whether the ruleset lacks an allowed right, so that the broker must act for the tree.
    pub(super) is_split: bool,
    /// Whether the tree is handed one of the host's files.
    pub(super) has_file: bool,
    /// Whether the ruleset lacks the right to read in some allowed folder.
    pub(super) splits_reading: bool,
    /// Whether the tree can name a file that it may not write, on a mount that is not read-only.
    pub(super) exposes_metadata: bool,
    /// Whether the kernel would let it connect to another program's Unix socket.
    pub(super) exposes_sockets: bool,
}

impl Profile {
    /// Whether no `connect` may go on to the kernel.
    pub(super) fn makes_connections(&self) -> bool {
        match self.backend {
            Backend::Namespaces => self.exposes_sockets,
            Backend::Landlock => self.has_gateway || matches!(self.network, Network::TcpPort(_)),
        }
    }

    pub(super) fn filter(&self) -> Filter {
        let mut filter = Filter::default();
        filter.deny(ALWAYS_DENIED);
        for request in [libc::TIOCSTI, libc::TIOCLINUX, libc::TIOCSETD] {
            filter.deny_if(libc::SYS_ioctl, [Is(1, request as c_int)]);
        }
        // A user namespace would bring back every capability, and much of the kernel with them.
        for call in [libc::SYS_clone, libc::SYS_unshare] {
            filter.deny_if(call, [HasAny(0, CLONE_NEWUSER)]);
        }
        // Its flags lie where no filter sees them. Told that there is no such call, programs use
        // `clone`.
        filter.fail_if(libc::SYS_clone3, [], libc::ENOSYS);
        filter.deny_if(libc::SYS_socketpair, [IsNot(0, AF_UNIX)]);
        match self.backend {
            Backend::Namespaces => {
                self.guard_reaper(&mut filter);
                self.limit_private_sockets(&mut filter);
            }
            Backend::Landlock => {
                self.guard_other_processes(&mut filter);
                self.limit_shared_sockets(&mut filter);
            }
        }
        // This Landlock would let such a file be emptied through `/proc`.
        if self.has_file && self.landlock_abi < abi::TRUNCATE {
            filter.deny(&[libc::SYS_truncate]);
            for &(call, flags) in calls::OPENING {
                filter
                    .deny_if(call, [Masked(flags, libc::O_ACCMODE | libc::O_TRUNC, libc::O_TRUNC)]);
            }
        }
        self.guard_metadata(&mut filter);
        if self.has_broker {
            self.notify_files(&mut filter);
        }
        filter
    }

    /// With a pid namespace, only two things outside the tree can be named.
    fn guard_reaper(&self, filter: &mut Filter) {
        // With lower limits the reaper might fail to end the tree.
        filter.deny_if(libc::SYS_prlimit64, [Is(0, 1)]);
        // The process group that the tree shares with the host.
        if self.shares_terminal && self.landlock_abi < abi::SCOPES {
            filter.deny_if(libc::SYS_kill, [Is(0, 0)]);
        }
    }

    fn guard_other_processes(&self, filter: &mut Filter) {
        filter.deny(IPC);
        filter.deny_if(libc::SYS_prlimit64, [IsNot(0, 0)]);
        if self.landlock_abi < abi::SCOPES {
            filter.deny(SIGNALLING);
            filter.deny_if(libc::SYS_fcntl, [Is(1, libc::F_SETOWN)]);
            filter.deny_if(libc::SYS_fcntl, [Is(1, F_SETOWN_EX)]);
            filter.deny_if(libc::SYS_ioctl, [Is(1, FIOSETOWN)]);
            filter.deny_if(libc::SYS_ioctl, [Is(1, SIOCSPGRP)]);
        }
    }

    fn guard_metadata(&self, filter: &mut Filter) {
        if !self.exposes_metadata && (self.watch < Watch::Everything || !self.has_broker) {
            return;
        }
        if self.has_broker {
            filter.notify(calls::METADATA);
        } else {
            filter.deny(calls::METADATA);
        }
        NEWER_METADATA.into_iter().for_each(|call| filter.fail_if(call, [], libc::ENOSYS));
        for request in METADATA_IOCTLS {
            filter.fail_if(libc::SYS_ioctl, [Is(1, request.cast_signed())], libc::ENOTTY);
        }
    }

    fn notify_files(&self, filter: &mut Filter) {
        // This would hide a process's descriptors, and under Landlock its memory, from the broker.
        filter.fail_if(libc::SYS_prctl, [Is(0, libc::PR_SET_DUMPABLE), Is(1, 0)], 0);
        // What the broker does for a program would get past a sandbox of the program's own.
        if self.is_split {
            filter.fail_if(libc::SYS_landlock_create_ruleset, [], libc::EOPNOTSUPP);
        }
        if self.watch == Watch::Nothing {
            return;
        }
        filter.notify(calls::ENTRIES);
        filter.notify(&[calls::RENAMEAT, libc::SYS_openat2]);
        for &(call, flags) in calls::OPENING {
            let changing = libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC;
            filter
                .notify_if(call, (self.watch == Watch::Writes).then_some(HasAny(flags, changing)));
        }
        if self.splits_reading || self.watch == Watch::Everything {
            filter.notify(calls::RUNNING);
        }
        if self.watch == Watch::Everything && self.backend == Backend::Namespaces {
            filter.notify(calls::LOOKING);
        }
    }

    /// For a tree with a network namespace of its own, or with all of the host's network.
    fn limit_private_sockets(&self, filter: &mut Filter) {
        let socket = libc::SYS_socket;
        // Others, such as AF_VSOCK, know no namespaces.
        filter.deny_if(socket, [AF_UNIX, AF_INET, AF_INET6, AF_NETLINK].map(|it| IsNot(0, it)));
        filter.deny_if(socket, [Is(0, AF_NETLINK), IsNot(2, libc::NETLINK_ROUTE)]);
        if self.exposes_sockets {
            deny_unix_datagrams(filter);
        }
        let reports_network = self.watch > Watch::Nothing && self.network != Network::Open;
        if self.has_broker && self.has_gateway {
            filter.notify(&[libc::SYS_bind, libc::SYS_connect]);
        } else if self.has_broker && (self.exposes_sockets || reports_network) {
            filter.notify(&[libc::SYS_connect]);
        } else if self.exposes_sockets && self.network == Network::UnixListen {
            filter.deny(&[libc::SYS_connect]);
        } else if self.exposes_sockets {
            filter.deny_if(socket, [Is(0, AF_UNIX)]);
        }
    }

    /// For a tree in the host's network namespace.
    fn limit_shared_sockets(&self, filter: &mut Filter) {
        let (socket, of_kind) = (libc::SYS_socket, |kind| [Masked(1, SOCK_TYPE_MASK, kind)]);
        if self.network != Network::Open {
            // ZeroMQ, and so IPython, aborts if it is forbidden to list the network interfaces, but
            // carries on if that is unsupported.
            filter.fail_if(socket, [Is(0, AF_NETLINK)], libc::EOPNOTSUPP);
        }
        deny_unix_datagrams(filter);
        match self.network {
            Network::None if !self.has_gateway => {
                if self.has_broker && self.watch > Watch::Nothing {
                    // Libraries make an IPv6 socket only to see whether there is such a thing.
                    filter.notify_if(socket, [Is(0, AF_INET)]);
                }
                filter.deny(&[socket, libc::SYS_bind, libc::SYS_connect]);
            }
            Network::UnixListen => {
                filter.deny_if(socket, [IsNot(0, AF_UNIX)]);
                if self.exposes_sockets {
                    filter.deny(&[libc::SYS_connect]);
                }
            }
            Network::None | Network::TcpPort(_) => {
                if self.watch > Watch::Nothing {
                    filter.notify_if(socket, [Is(0, AF_INET), of_kind(libc::SOCK_DGRAM)[0]]);
                    filter.notify(&[libc::SYS_bind]);
                }
                // Only plain TCP needs a `connect`, and only if it does not connect by sending.
                filter.deny_if(socket, [IsNot(0, AF_INET), IsNot(0, AF_INET6)]);
                for kind in
                    [libc::SOCK_DGRAM, libc::SOCK_RAW, libc::SOCK_SEQPACKET, libc::SOCK_DCCP]
                {
                    filter.deny_if(socket, of_kind(kind));
                }
                filter.deny_if(socket, [IsNot(2, 0), IsNot(2, libc::IPPROTO_TCP)]);
                filter.deny(&[libc::SYS_bind, libc::SYS_listen]);
                for (call, flags) in
                    [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)]
                {
                    filter.deny_if(call, [HasAny(flags, MSG_FASTOPEN)]);
                }
                filter.notify(&[libc::SYS_connect]);
            }
            Network::Open => {
                let families = [AF_INET, AF_INET6, AF_NETLINK].into_iter();
                let families = families.chain((!self.exposes_sockets).then_some(AF_UNIX));
                filter.deny_if(socket, families.map(|family| IsNot(0, family)));
                // The resolver asks netlink for the machine's addresses.
                filter.deny_if(socket, [Is(0, AF_NETLINK), IsNot(2, libc::NETLINK_ROUTE)]);
            }
        }
    }
}

/// A datagram socket can send to any address without a `connect`, even when it is one of a pair.
fn deny_unix_datagrams(filter: &mut Filter) {
    for call in [libc::SYS_socket, libc::SYS_socketpair] {
        for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
            filter.deny_if(call, [Is(0, AF_UNIX), Masked(1, SOCK_TYPE_MASK, kind)]);
        }
    }
}
