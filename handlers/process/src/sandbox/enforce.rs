//! Preparing a sandbox in the host, and entering it in the leader.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, ptr};

use rustix::io::Errno;
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};

use super::{Confinement, Sandbox, Support, Surroundings, filter, ruleset, syscalls};
use crate::SpawnError;

pub(super) fn detect() -> Support {
    const GET_VERSION: u32 = 1;
    let action = libc::SECCOMP_RET_KILL_PROCESS;
    // SAFETY: Both calls only ask. The first takes no memory, and the second reads `action`.
    let (version, seccomp) = unsafe {
        (
            libc::syscall(
                libc::SYS_landlock_create_ruleset,
                ptr::null::<u8>(),
                0usize,
                GET_VERSION,
            ),
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_GET_ACTION_AVAIL, 0, &raw const action),
        )
    };
    Support {
        landlock_abi: version.try_into().unwrap_or(0),
        seccomp: seccomp == 0 && filter::architecture().is_some(),
    }
}

impl Sandbox {
    pub(crate) fn prepare(&self, around: &Surroundings<'_>) -> Result<Confinement, SpawnError> {
        let support = Support::detect();
        #[cfg(test)]
        let support =
            Support { landlock_abi: self.pretended_abi.unwrap_or(support.landlock_abi), ..support };
        support.check(self.network)?;
        let arch = filter::architecture().ok_or_else(|| support.refusal())?;
        let resolved = self.resolve();
        Ok(Confinement {
            ruleset: ruleset::build(&resolved, self.network, around, support.landlock_abi)?,
            filter: syscalls::filter(self.network, support.landlock_abi)
                .compile(arch)
                .map_err(|cause| SpawnError::Sandbox(cause.to_string()))?,
            env: resolved.env,
        })
    }
}

/// Confines the calling process for good. Neither allocates nor locks.
pub(crate) fn enter(ruleset: BorrowedFd<'_>, filter: &[u64]) -> Result<(), Errno> {
    // This also keeps root from getting its capabilities back at `exec`.
    set_no_new_privs(true)?;
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    let len = filter.len().try_into().map_err(|_| Errno::INVAL)?;
    let program = libc::sock_fprog { len, filter: filter.as_ptr().cast_mut().cast() };
    // SAFETY: The kernel only reads `program`, which leads to `len` instructions of eight bytes.
    let entered = unsafe {
        libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) == 0
            && libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                0,
                &raw const program,
            ) == 0
    };
    if entered {
        return Ok(());
    }
    Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::PERM))
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use crate::{Command, Network, Sandbox, SpawnError};

    async fn python_succeeds(abi: u32, network: Network, code: &str) -> Result<bool, SpawnError> {
        let sandbox = Sandbox { pretended_abi: Some(abi), ..Sandbox::new() };
        let sandbox = sandbox.network(network).program("python3", "/");
        let python = Command::new("python3").args(["-c", code]).inherit_env(["PATH"]);
        Ok(python.current_dir("/").sandbox(sandbox).spawn().await?.wait().await?.success())
    }

    #[tokio::test]
    async fn an_older_landlock_is_made_up_for_by_denying_more() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let _listener = UnixListener::bind(&path).unwrap();
        let code = format!(
            "import asyncio, os, socket, unittest
denied = lambda: unittest.TestCase().assertRaises(PermissionError)
asyncio.run(asyncio.sleep(0))
with denied(): os.kill(os.getppid(), 0)
with denied(): socket.socket(socket.AF_UNIX).connect({path:?})
with denied(): os.listdir('/')"
        );
        for network in [Network::UnixListen, Network::Open] {
            assert!(python_succeeds(3, network, &code).await.unwrap(), "{network:?}");
        }
    }

    #[tokio::test]
    async fn a_command_is_refused_where_its_sandbox_cannot_be_had() {
        let refusal = python_succeeds(0, Network::None, "").await;
        assert!(matches!(refusal, Err(SpawnError::Sandbox(_))));
    }
}
