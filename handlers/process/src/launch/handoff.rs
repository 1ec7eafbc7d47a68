//! Handing a waiting reaper its next tree.
//!
//! The descriptors travel over the last tree's link, and a new link is among them. So an order
//! that comes late for one tree can never reach the next.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::cmsg_space;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, Shutdown, recvmsg, sendmsg, shutdown,
};

use super::Descriptors;
use crate::reaper::{descriptors, signals};
use crate::wire::{FIRST_FREE_FD, LINK_FD};

const SPACE: usize = cmsg_space!(ScmRights(FIRST_FREE_FD as usize));

/// In the host. If this fails, the reaper has been given nothing.
pub(super) fn send(link: BorrowedFd<'_>, fds: &Descriptors) -> io::Result<()> {
    let fds: Vec<_> = fds.0.values().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    sendmsg(link, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// In the reaper. The descriptors come in the order of their numbers, and none come if the host
/// hangs up or `deadline` passes.
pub(super) fn receive(deadline: Instant) -> Option<Vec<OwnedFd>> {
    let link = descriptors::borrow(LINK_FD);
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            // What the host has sent by now is still read, and what it sends later is refused.
            shutdown(link, Shutdown::Read).ok()?;
        } else if !signals::sleep(true, Some(left)) {
            continue;
        }
        let (mut late_orders, mut space) = ([0; 64], [MaybeUninit::uninit(); SPACE]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(&mut late_orders)];
        if recvmsg(link, buffers, &mut control, RecvFlags::empty()).ok()?.bytes == 0 {
            return None;
        }
        if let Some(RecvAncillaryMessage::ScmRights(fds)) = control.drain().next() {
            return Some(fds.collect());
        }
    }
}
