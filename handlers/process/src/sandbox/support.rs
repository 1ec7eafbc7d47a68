use std::sync::OnceLock;

use super::Backend;
use crate::SpawnError;

/// The Landlock versions that brought what we rely on.
pub(super) mod abi {
    pub(crate) const RENAME: u32 = 2;
    pub(crate) const TRUNCATE: u32 = 3;
    pub(crate) const SCOPES: u32 = 6;
    pub(crate) const UNIX_PATHS: u32 = 9;
}

/// What this machine can enforce of a [`Sandbox`](crate::Sandbox).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Support {
    /// The kernel's version of Landlock, or 0 if it has none or has it turned off.
    pub landlock_abi: u32,
    /// Whether system calls can be filtered, on a processor for which we have a filter.
    pub seccomp: bool,
    /// The flags that load a filter with a listener, if one can be had.
    pub(super) listener: Option<u32>,
}

impl Support {
    /// Asks the kernel.
    pub fn detect() -> Self {
        static SUPPORT: OnceLock<Support> = OnceLock::new();
        let support = *SUPPORT.get_or_init(query_kernel);
        #[cfg(target_os = "linux")]
        let support =
            Self { listener: support.seccomp.then(super::broker::flags).flatten(), ..support };
        support
    }

    /// The back end that a sandbox gets if it is asked for `wanted`, or the error with which it
    /// would be refused. The first call that could have namespaces tries them.
    pub fn choose(self, wanted: Option<Backend>) -> Result<Backend, SpawnError> {
        if !self.seccomp || self.landlock_abi == 0 {
            return Err(self.refusal());
        }
        let failure = match wanted {
            Some(Backend::Landlock) => None,
            _ => match try_namespaces() {
                Ok(()) => return Ok(Backend::Namespaces),
                Err(SpawnError::Sandbox(failure)) if wanted.is_none() => Some(failure),
                Err(error) => return Err(error),
            },
        };
        if self.landlock_abi >= abi::TRUNCATE {
            return Ok(Backend::Landlock);
        }
        let too_old = "without namespaces this kernel's Landlock is too old; that needs Linux 6.2";
        Err(SpawnError::Sandbox(
            failure.map_or(too_old.into(), |failure| format!("{failure}, and {too_old}")),
        ))
    }

    /// Whether the host can be shown a tree's system calls. Without that, nothing is known of what a
    /// tree was refused, and it is refused what the host would have done for it.
    pub fn has_broker(self) -> bool {
        self.listener.is_some()
    }

    /// Whether a tree without namespaces can signal its own processes.
    pub fn scopes_signals(self) -> bool {
        self.landlock_abi >= abi::SCOPES
    }

    pub(super) fn refusal(self) -> SpawnError {
        let cause = match self.landlock_abi {
            _ if !cfg!(target_os = "linux") => "it needs Linux",
            0 => {
                "Landlock is missing or turned off; it needs Linux 5.15 with `landlock` among its \
                 security modules, and a container that lets its system calls through"
            }
            _ => "it needs seccomp, on x86-64, AArch64 or RISC-V",
        };
        SpawnError::Sandbox(cause.into())
    }
}

#[cfg(target_os = "linux")]
fn query_kernel() -> Support {
    const GET_VERSION: u32 = 1;
    let (nothing, action) = (std::ptr::null::<u8>(), libc::SECCOMP_RET_KILL_PROCESS);
    // SAFETY: Both calls only ask. The first takes no memory, and the second reads `action`.
    let (version, seccomp) = unsafe {
        (
            libc::syscall(libc::SYS_landlock_create_ruleset, nothing, 0usize, GET_VERSION),
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_GET_ACTION_AVAIL, 0, &raw const action),
        )
    };
    Support {
        landlock_abi: version.try_into().unwrap_or(0),
        seccomp: seccomp == 0 && super::filter::architecture().is_some(),
        listener: None,
    }
}

#[cfg(not(target_os = "linux"))]
fn query_kernel() -> Support {
    Support { landlock_abi: 0, seccomp: false, listener: None }
}

fn try_namespaces() -> Result<(), SpawnError> {
    #[cfg(target_os = "linux")]
    super::namespaces::probe()?;
    Ok(())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_weak_kernel_is_refused_with_what_it_lacks() {
        let kernel = |landlock_abi, seccomp| Support { landlock_abi, seccomp, listener: None };
        for (support, wanted, words) in [
            (kernel(0, true), None, "missing or turned off"),
            (kernel(2, true), Some(Backend::Landlock), "Linux 6.2"),
            (kernel(9, false), None, "seccomp"),
        ] {
            let refusal = support.choose(wanted).unwrap_err();
            assert!(refusal.to_string().contains(words), "{refusal}");
        }
        assert_eq!(kernel(1, true).choose(None).unwrap(), Backend::Namespaces);
        assert_eq!(kernel(3, true).choose(Some(Backend::Landlock)).unwrap(), Backend::Landlock);
    }
}
