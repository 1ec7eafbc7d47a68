//! What the host and a reaper say to each other, over one stream socket.
//!
//! The socket is also the lifeline: when the host's end closes, the reaper ends the tree.

use std::ops::RangeInclusive;
use std::os::fd::RawFd;

/// The numbers at which a command can be handed descriptors. A POSIX shell can name no others.
pub(crate) const PASSED_FDS: RangeInclusive<RawFd> = 3..=9;
/// Where a reaper finds its end of the socket.
pub(crate) const LINK_FD: RawFd = 10;
/// Where it finds the working folder, if one was set.
pub(crate) const CWD_FD: RawFd = 11;
/// Where it finds the Landlock ruleset, if there is one.
pub(crate) const RULESET_FD: RawFd = 12;
/// Where it finds the user, network and mount namespaces to join, in the order of joining.
pub(crate) const NAMESPACE_FDS: [RawFd; 3] = [13, 14, 15];
/// Where a re-run executable finds its plan.
pub(crate) const PLAN_FD: RawFd = 16;
/// Where it writes a byte once it has that plan. Until then the host can still fork instead.
pub(crate) const READY_FD: RawFd = 17;
/// Where it finds the tree's own terminal, if there is one.
pub(crate) const TERMINAL_FD: RawFd = 18;
/// The first number that means nothing to a reaper.
pub(crate) const FIRST_FREE_FD: RawFd = 19;

/// From the host, one byte each.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Order {
    Terminate,
    Kill,
    SignalLeader(u8),
    /// This and the next two send the leader's group INT, TSTP and CONT.
    Interrupt,
    Suspend,
    Resume,
    /// Hide a file. Its path follows, relative to the root and ended by a NUL.
    Cover,
    /// Make a file read-only. Its path follows in the same way.
    Freeze,
}

impl Order {
    pub(crate) fn encode(self) -> u8 {
        match self {
            Self::Interrupt => 249,
            Self::Suspend => 250,
            Self::Resume => 251,
            Self::Cover => 252,
            Self::Freeze => 253,
            Self::Terminate => 254,
            Self::Kill => 255,
            Self::SignalLeader(signal) => signal,
        }
    }

    pub(crate) fn decode(byte: u8) -> Self {
        match byte {
            249 => Self::Interrupt,
            250 => Self::Suspend,
            251 => Self::Resume,
            252 => Self::Cover,
            253 => Self::Freeze,
            254 => Self::Terminate,
            255 => Self::Kill,
            signal => Self::SignalLeader(signal),
        }
    }
}

/// From the reaper, each followed by one number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Report {
    /// The leader's seccomp listener comes with this report.
    Listening,
    /// The leader runs. On Linux its id comes as the sender's, which the kernel translates from
    /// the reaper's pid namespace.
    Started,
    /// A leader with a terminal of its own has stopped. No other stop is told before a `Resume`.
    Stopped,
    /// The leader has exited, with this wait status.
    Exited,
    /// The tree is being ended, and has this many processes. It comes only if that was asked for.
    Counted,
    /// No process of the tree is left.
    Gone,
    /// The reaper has cleaned up, and waits for another tree instead of exiting.
    Idle,
    /// This and the reports below come in place of `Started`, with an `errno`.
    SetupFailed,
    ChdirFailed,
    MountFailed,
    SandboxFailed,
    ExecFailed,
}

impl Report {
    pub(crate) const SIZE: usize = 5;
    const ALL: [Self; 12] = [
        Self::Listening,
        Self::Started,
        Self::Stopped,
        Self::Exited,
        Self::Counted,
        Self::Gone,
        Self::Idle,
        Self::SetupFailed,
        Self::ChdirFailed,
        Self::MountFailed,
        Self::SandboxFailed,
        Self::ExecFailed,
    ];

    pub(crate) fn encode(self, value: i32) -> [u8; Self::SIZE] {
        let [a, b, c, d] = value.to_ne_bytes();
        [self as u8, a, b, c, d]
    }

    pub(crate) fn decode([tag, value @ ..]: [u8; Self::SIZE]) -> Option<(Self, i32)> {
        let report = Self::ALL.into_iter().find(|report| *report as u8 == tag)?;
        Some((report, i32::from_ne_bytes(value)))
    }
}

#[test]
fn every_order_and_report_survives_a_round_trip() {
    for byte in 0..=u8::MAX {
        assert_eq!(Order::decode(byte).encode(), byte);
        let bytes = [byte, 1, 2, 3, byte];
        assert!(Report::decode(bytes).is_none_or(|(report, value)| report.encode(value) == bytes));
    }
}
