use std::fmt;

/// A way to enforce a [`Sandbox`](crate::Sandbox).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// Unprivileged user, mount, pid, ipc and network namespaces, with Landlock and seccomp inside.
    /// Needs Linux 5.15.
    Namespaces,
    /// Landlock and seccomp alone, for machines that forbid those namespaces. Needs Linux 6.2.
    Landlock,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Namespaces => "namespaces",
            Self::Landlock => "landlock",
        })
    }
}

/// How sandboxes are enforced, and how much each tree may use. As a scope's data, it holds for the
/// guests and commands of that scope and those beneath it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SandboxSettings {
    /// The back end. Default: the best one that works on this machine.
    pub backend: Option<Backend>,
    /// How many processes and threads one tree may have. Default: 4,096.
    pub max_processes: u64,
    /// How much memory one tree may use before it is killed. Default: no limit.
    pub max_memory_bytes: Option<u64>,
    /// How much a private `/tmp` and `/dev/shm` hold together. Default: a quarter of the machine's
    /// memory, or [`max_memory_bytes`](Self::max_memory_bytes) if that is set.
    pub max_temp_bytes: Option<u64>,
}

impl Default for SandboxSettings {
    fn default() -> Self {
        Self { backend: None, max_processes: 4096, max_memory_bytes: None, max_temp_bytes: None }
    }
}

impl SandboxSettings {
    /// The size of a private folder, as a tmpfs option. To tmpfs, zero would mean no limit.
    pub(super) fn temp_size(&self) -> String {
        let bytes = self.max_temp_bytes.or(self.max_memory_bytes);
        bytes.map_or_else(|| "25%".to_owned(), |bytes| bytes.max(1).to_string())
    }
}
