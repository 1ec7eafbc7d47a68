//! Telling the host, if it is still there. The few reports of a tree always fit the socket.

use rustix::process::Pid;
#[cfg(target_os = "linux")]
use {
    rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, UCred, sendmsg},
    rustix::process::{getgid, getuid},
    std::io::IoSlice,
    std::mem::MaybeUninit,
    std::os::fd::BorrowedFd,
};

use super::descriptors;
use crate::wire::{LINK_FD, Report};

pub(crate) fn report(report: Report, value: i32) {
    let _ = rustix::io::write(descriptors::borrow(LINK_FD), &report.encode(value));
}

pub(super) fn started(leader: Pid, is_isolated: bool) {
    #[cfg(target_os = "linux")]
    if is_isolated {
        let leader = UCred { pid: leader, uid: getuid(), gid: getgid() };
        let _ = report_with(Report::Started, SendAncillaryMessage::ScmCredentials(leader));
        return;
    }
    report(Report::Started, leader.as_raw_pid());
}

#[cfg(target_os = "linux")]
pub(crate) fn report_listener(listener: BorrowedFd<'_>) -> rustix::io::Result<()> {
    report_with(Report::Listening, SendAncillaryMessage::ScmRights(&[listener]))
}

#[cfg(target_os = "linux")]
fn report_with(report: Report, attached: SendAncillaryMessage<'_, '_>) -> rustix::io::Result<()> {
    let mut space = [MaybeUninit::uninit(); 64];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(attached);
    let (link, bytes) = (descriptors::borrow(LINK_FD), report.encode(0));
    sendmsg(link, &[IoSlice::new(&bytes)], &mut control, SendFlags::NOSIGNAL).map(drop)
}
