//! The seccomp half: the system calls that would get around Landlock.

use std::ffi::{c_int, c_long};

use libc::{AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, CLONE_NEWUSER, MSG_FASTOPEN};

use super::Network;
use super::filter::Filter;
use super::filter::Test::{Is, IsNot, Masked};
use super::support::abi;

const ALWAYS_DENIED: &[c_long] = &[
    // A ring makes its calls where no filter sees them.
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    // These reach the user's secrets and other processes by numbers, not by paths.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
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
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_syslog,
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

pub(super) fn filter(network: Network, landlock_abi: u32) -> Filter {
    let mut filter = Filter::default();
    filter.deny(ALWAYS_DENIED);
    for request in [libc::TIOCSTI, libc::TIOCLINUX, libc::TIOCSETD] {
        filter.deny_if(libc::SYS_ioctl, [Is(1, request as c_int)]);
    }
    // Lowering the reaper's limits would disarm it.
    filter.deny_if(libc::SYS_prlimit64, [IsNot(0, 0)]);
    // A user namespace would bring back every capability, and much of the kernel with them.
    for call in [libc::SYS_clone, libc::SYS_unshare] {
        filter.deny_if(call, [Masked(0, CLONE_NEWUSER, CLONE_NEWUSER)]);
    }
    // Its flags lie where no filter sees them. Told that there is no such call, programs use `clone`.
    filter.fail_if(libc::SYS_clone3, [], libc::ENOSYS);
    if landlock_abi < abi::SCOPES {
        filter.deny(SIGNALLING);
        filter.deny_if(libc::SYS_fcntl, [Is(1, libc::F_SETOWN)]);
        filter.deny_if(libc::SYS_fcntl, [Is(1, F_SETOWN_EX)]);
        filter.deny_if(libc::SYS_ioctl, [Is(1, FIOSETOWN)]);
        filter.deny_if(libc::SYS_ioctl, [Is(1, SIOCSPGRP)]);
    }
    deny_sockets(&mut filter, network, landlock_abi >= abi::UNIX_PATHS);
    filter
}

fn deny_sockets(filter: &mut Filter, network: Network, unix_paths_are_confined: bool) {
    let (socket, of_kind) = (libc::SYS_socket, |kind| [Masked(1, SOCK_TYPE_MASK, kind)]);
    if network != Network::Open {
        // ZeroMQ, and so IPython, aborts if it is forbidden to list the network interfaces, but
        // carries on if that is unsupported.
        filter.fail_if(socket, [Is(0, AF_NETLINK)], libc::EOPNOTSUPP);
    }
    filter.deny_if(libc::SYS_socketpair, [IsNot(0, AF_UNIX)]);
    // A datagram socket can send to any address, even when it is one of a pair.
    for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
        filter.deny_if(libc::SYS_socketpair, of_kind(kind));
        if matches!(network, Network::UnixListen | Network::TcpPort(_)) {
            filter.deny_if(socket, of_kind(kind));
        }
    }
    match network {
        Network::None => filter.deny(&[socket, libc::SYS_bind, libc::SYS_connect]),
        Network::UnixListen => {
            filter.deny_if(socket, [IsNot(0, AF_UNIX)]);
            if !unix_paths_are_confined {
                filter.deny(&[libc::SYS_connect]);
            }
        }
        Network::TcpPort(_) => {
            // Landlock's port rule knows only plain TCP, and only `bind` and `connect`. It misses
            // MPTCP and SCTP, a `listen` that picks its own port, and a connection made by sending.
            filter.deny_if(socket, [IsNot(0, AF_INET), IsNot(0, AF_INET6)]);
            filter.deny_if(socket, of_kind(libc::SOCK_SEQPACKET));
            filter.deny_if(socket, of_kind(libc::SOCK_DCCP));
            filter.deny_if(socket, [IsNot(2, 0), IsNot(2, libc::IPPROTO_TCP)]);
            filter.deny(&[libc::SYS_listen]);
            for (call, flags) in
                [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)]
            {
                filter.deny_if(call, [Masked(flags, MSG_FASTOPEN, MSG_FASTOPEN)]);
            }
        }
        Network::Open => {
            let families = [AF_INET, AF_INET6, AF_NETLINK].into_iter();
            let families = families.chain(unix_paths_are_confined.then_some(AF_UNIX));
            filter.deny_if(socket, families.map(|family| IsNot(0, family)));
            // The resolver asks netlink for the machine's addresses.
            filter.deny_if(socket, [Is(0, AF_NETLINK), IsNot(2, libc::NETLINK_ROUTE)]);
        }
    }
}
