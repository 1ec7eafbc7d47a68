use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use rustix::io::Result;
use rustix::process::Pid;

use crate::error::last_errno;

#[repr(align(16))]
struct Stack(#[expect(dead_code, reason = "only its room is used")] [u8; 64 * 1024]);

/// Runs `child` in a new process with these further `clone` flags, and returns once that has exited
/// or become another program. It shares our memory until then, which saves copying page tables.
///
/// # Safety
///
/// Every signal must be blocked, and `child` must not allocate, lock or unwind.
pub(crate) unsafe fn vfork(flags: c_int, mut child: &mut dyn FnMut()) -> Result<Pid> {
    extern "C" fn enter(argument: *mut c_void) -> c_int {
        // SAFETY: This is `child` below, whose frame is suspended for as long as we use it.
        unsafe { (*argument.cast::<&mut dyn FnMut()>())() };
        0
    }

    let mut stack = MaybeUninit::<Stack>::uninit();
    let flags = flags | libc::CLONE_VM | libc::CLONE_VFORK;
    // SAFETY: The child runs on its own stack, which grows down from the end of `stack`, while we
    // are suspended.
    let pid = unsafe {
        libc::clone(enter, stack.as_mut_ptr().add(1).cast(), flags, (&raw mut child).cast())
    };
    Pid::from_raw(pid.max(0)).ok_or_else(last_errno)
}
