//! The seccomp half: the system calls that would get around Landlock.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_long};

use libc::{AF_INET, AF_INET6, AF_NETLINK, AF_UNIX};
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, TargetArch, sock_filter,
};

use super::Network;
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
const SOCK_TYPE_MASK: u64 = 0xf;

// Offsets in what a filter is shown. The lower half of an argument comes first.
const CALL: u32 = 0;
const FIRST_ARGUMENT: u32 = 16;

pub(super) fn architecture() -> Option<TargetArch> {
    std::env::consts::ARCH.try_into().ok()
}

/// The filter, with each instruction laid out as the kernel reads it.
pub(super) fn build(
    arch: TargetArch,
    network: Network,
    landlock_abi: u32,
) -> Result<Vec<u64>, BackendError> {
    let mut denied = Denied::default();
    denied.always(ALWAYS_DENIED);
    for request in [libc::TIOCSTI, libc::TIOCLINUX, libc::TIOCSETD] {
        denied.when(libc::SYS_ioctl, [(1, Eq, request as c_int)])?;
    }
    // Lowering the reaper's limits would disarm it.
    denied.when(libc::SYS_prlimit64, [(0, Ne, 0)])?;
    // A user namespace would bring back every capability, and much of the kernel with them.
    for call in [libc::SYS_clone, libc::SYS_unshare] {
        denied.when(call, [(0, MaskedEq(libc::CLONE_NEWUSER as u64), libc::CLONE_NEWUSER)])?;
    }
    if landlock_abi < abi::SCOPES {
        denied.always(SIGNALLING);
        denied.when(libc::SYS_fcntl, [(1, Eq, libc::F_SETOWN)])?;
        denied.when(libc::SYS_fcntl, [(1, Eq, F_SETOWN_EX)])?;
        denied.when(libc::SYS_ioctl, [(1, Eq, FIOSETOWN)])?;
        denied.when(libc::SYS_ioctl, [(1, Eq, SIOCSPGRP)])?;
    }
    deny_sockets(&mut denied, network, landlock_abi >= abi::UNIX_PATHS)?;

    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    let filter = SeccompFilter::new(denied.0, SeccompAction::Allow, refuse.clone(), arch)?;
    let mut program = refuse_x32(refuse.into()).to_vec();
    program.extend(hide_clone3());
    if network != Network::Open {
        program.extend(hide_netlink());
    }
    program.extend(BpfProgram::try_from(filter)?);
    Ok(program.into_iter().map(pack).collect())
}

fn deny_sockets(
    denied: &mut Denied,
    network: Network,
    unix_paths_are_confined: bool,
) -> Result<(), BackendError> {
    let socket = libc::SYS_socket;
    denied.when(libc::SYS_socketpair, [(0, Ne, AF_UNIX)])?;
    // A datagram socket can send to any address, even when it is one of a pair.
    for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
        denied.when(libc::SYS_socketpair, [(1, MaskedEq(SOCK_TYPE_MASK), kind)])?;
        if network != Network::Open {
            denied.when(socket, [(1, MaskedEq(SOCK_TYPE_MASK), kind)])?;
        }
    }
    match network {
        Network::None => denied.always(&[socket, libc::SYS_bind, libc::SYS_connect]),
        Network::UnixListen => {
            denied.when(socket, [(0, Ne, AF_UNIX)])?;
            if !unix_paths_are_confined {
                denied.always(&[libc::SYS_connect]);
            }
        }
        Network::TcpPort(_) => {
            // Landlock's port rule knows only plain TCP, and only `bind` and `connect`. It misses
            // MPTCP and SCTP, a `listen` that picks its own port, and a connection made by sending.
            denied.when(socket, [(0, Ne, AF_INET), (0, Ne, AF_INET6)])?;
            denied.when(socket, [(1, MaskedEq(SOCK_TYPE_MASK), libc::SOCK_SEQPACKET)])?;
            denied.when(socket, [(1, MaskedEq(SOCK_TYPE_MASK), libc::SOCK_DCCP)])?;
            denied.when(socket, [(2, Ne, 0), (2, Ne, libc::IPPROTO_TCP)])?;
            denied.always(&[libc::SYS_listen]);
            for (call, flags) in
                [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)]
            {
                denied.when(
                    call,
                    [(flags, MaskedEq(libc::MSG_FASTOPEN as u64), libc::MSG_FASTOPEN)],
                )?;
            }
        }
        Network::Open => {
            let families = [AF_INET, AF_INET6, AF_NETLINK].into_iter();
            let families = families.chain(unix_paths_are_confined.then_some(AF_UNIX));
            denied.when(socket, families.map(|family| (0, Ne, family)))?;
            // The resolver asks netlink for the machine's addresses.
            denied.when(socket, [(0, Eq, AF_NETLINK), (2, Ne, libc::NETLINK_ROUTE)])?;
        }
    }
    Ok(())
}

/// For each call, the cases in which it is denied. An empty list means always.
#[derive(Default)]
struct Denied(BTreeMap<i64, Vec<SeccompRule>>);

impl Denied {
    fn always(&mut self, calls: &[c_long]) {
        self.0.extend(calls.iter().map(|call| (*call as _, Vec::new())));
    }

    /// Denies `call` when all of the comparisons hold. Each takes the lower half of an argument,
    /// because the kernel ignores the upper one.
    fn when(
        &mut self,
        call: c_long,
        comparisons: impl IntoIterator<Item = (u8, SeccompCmpOp, c_int)>,
    ) -> Result<(), BackendError> {
        let conditions = comparisons.into_iter().map(|(argument, operator, value)| {
            SeccompCondition::new(argument, SeccompCmpArgLen::Dword, operator, value as u64)
        });
        let rule = SeccompRule::new(conditions.collect::<Result<_, _>>()?)?;
        self.0.entry(call as _).or_default().push(rule);
        Ok(())
    }
}

/// The x32 calls of x86-64 pass as that architecture, under other numbers than those denied above.
fn refuse_x32(refuse: u32) -> [sock_filter; 3] {
    const X32_BIT: u32 = 0x4000_0000;
    [load(CALL), skip_unless(libc::BPF_JGE, X32_BIT, 1), answer(refuse)]
}

/// Its flags lie where no filter sees them. Told that there is no such call, programs use `clone`.
fn hide_clone3() -> [sock_filter; 3] {
    let unknown = SeccompAction::Errno(libc::ENOSYS as u32).into();
    [load(CALL), skip_unless(libc::BPF_JEQ, libc::SYS_clone3 as u32, 1), answer(unknown)]
}

/// ZeroMQ, and so IPython, aborts if it is forbidden to list the network interfaces, but carries on
/// if that is unsupported. A `SeccompFilter` has only one error to give.
fn hide_netlink() -> [sock_filter; 5] {
    [
        load(CALL),
        skip_unless(libc::BPF_JEQ, libc::SYS_socket as u32, 3),
        load(FIRST_ARGUMENT),
        skip_unless(libc::BPF_JEQ, AF_NETLINK as u32, 1),
        answer(SeccompAction::Errno(libc::EOPNOTSUPP as u32).into()),
    ]
}

fn load(offset: u32) -> sock_filter {
    let code = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16;
    sock_filter { code, jt: 0, jf: 0, k: offset }
}

fn skip_unless(comparison: u32, value: u32, instructions: u8) -> sock_filter {
    let code = (libc::BPF_JMP | comparison | libc::BPF_K) as u16;
    sock_filter { code, jt: 0, jf: instructions, k: value }
}

fn answer(action: u32) -> sock_filter {
    sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: action }
}

fn pack(sock_filter { code, jt, jf, k }: sock_filter) -> u64 {
    let ([a, b], [c, d, e, f]) = (code.to_ne_bytes(), k.to_ne_bytes());
    u64::from_ne_bytes([a, b, jt, jf, c, d, e, f])
}
