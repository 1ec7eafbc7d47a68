use std::fmt;
use std::sync::OnceLock;

use super::Network;
use crate::{SpawnError, tracking};

/// The Landlock versions that brought what we rely on.
pub(super) mod abi {
    pub(crate) const TRUNCATE: u32 = 3;
    pub(crate) const TCP: u32 = 4;
    pub(crate) const SCOPES: u32 = 6;
    pub(crate) const UNIX_PATHS: u32 = 9;
}

/// What this machine can enforce of a [`Sandbox`](crate::Sandbox). It displays as a report with one
/// finding on each line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Support {
    /// The kernel's version of Landlock, or 0 if it has none or has it turned off.
    pub landlock_abi: u32,
    /// Whether system calls can be filtered, on a processor for which we have a filter.
    pub seccomp: bool,
}

impl Support {
    /// Asks the kernel.
    pub fn detect() -> Self {
        static SUPPORT: OnceLock<Support> = OnceLock::new();
        #[cfg(target_os = "linux")]
        let detect = super::enforce::detect;
        #[cfg(not(target_os = "linux"))]
        let detect = || Self { landlock_abi: 0, seccomp: false };
        *SUPPORT.get_or_init(detect)
    }

    /// Gives the error with which a command would be refused, if its sandbox had this `network`.
    pub fn check(self, network: Network) -> Result<(), SpawnError> {
        let needed = if matches!(network, Network::TcpPort(_)) { abi::TCP } else { abi::TRUNCATE };
        if self.seccomp && self.landlock_abi >= needed { Ok(()) } else { Err(self.refusal()) }
    }

    pub(super) fn refusal(self) -> SpawnError {
        let cause = match self.landlock_abi {
            _ if !cfg!(target_os = "linux") => "it needs Linux",
            0 => {
                "Landlock is missing or turned off; it needs Linux 6.2 with `landlock` among its \
                 security modules, and a container that lets its system calls through"
            }
            1..abi::TRUNCATE => "this kernel's Landlock is too old; it needs Linux 6.2",
            _ if !self.seccomp => "it needs seccomp, on x86-64, AArch64 or RISC-V",
            _ => "this kernel's Landlock cannot limit TCP ports; that needs Linux 6.7",
        };
        SpawnError::Sandbox(cause.into())
    }
}

impl fmt::Display for Support {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "processes     {}", tracking())?;
        if let Err(refusal) = self.check(Network::None) {
            return write!(f, "sandbox       {refusal}");
        }
        let since = |abi, now, before| if self.landlock_abi >= abi { now } else { before };
        writeln!(f, "sandbox       enforced, by Landlock ABI {} and seccomp", self.landlock_abi)?;
        writeln!(f, "files         contents are confined; metadata (stat, chmod, utime) is not")?;
        let tcp = since(abi::TCP, "none, one TCP port, or open", "none or open, not one TCP port");
        writeln!(f, "network       {tcp}")?;
        let unix = since(abi::UNIX_PATHS, "only a command's own", "a command can connect to none");
        writeln!(f, "unix sockets  {unix}")?;
        let signals = since(abi::SCOPES, "only within a command's tree", "a command can send none");
        write!(f, "signals       {signals}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_os = "linux")]
    fn a_weak_kernel_is_refused_with_what_it_lacks() {
        for (landlock_abi, seccomp, network, words) in [
            (0, true, Network::None, "missing or turned off"),
            (2, true, Network::Open, "Linux 6.2"),
            (3, true, Network::TcpPort(80), "Linux 6.7"),
            (9, false, Network::None, "seccomp"),
        ] {
            let refusal = Support { landlock_abi, seccomp }.check(network).unwrap_err();
            assert!(refusal.to_string().contains(words), "{refusal}");
        }
        let old = Support { landlock_abi: 3, seccomp: true };
        assert!(old.check(Network::UnixListen).is_ok());
        assert!(old.to_string().contains("a command can send none"));
    }
}
