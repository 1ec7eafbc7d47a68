//! The private folder in which each host has a socket, named by its id: `4711` for the first host of
//! that process, and `4711-2` for the second.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::io::Errno;
use rustix::process::{Pid, geteuid, test_kill_process};

use crate::{Client, Listener};

/// The folder of this user's control sockets: `tenure` in `XDG_RUNTIME_DIR`, or else `tenure-UID` in
/// the temporary folder. It need not exist.
pub fn socket_folder() -> PathBuf {
    let user = geteuid().as_raw();
    // After `su` the variable may still name the other user's folder.
    let is_ours =
        |path: &PathBuf| path.is_absolute() && fs::metadata(path).is_ok_and(|it| it.uid() == user);
    match std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).filter(is_ours) {
        Some(runtime) => runtime.join("tenure"),
        None => std::env::temp_dir().join(format!("tenure-{user}")),
    }
}

/// An id that no other host of this process has had.
pub(super) fn new_host_id() -> String {
    static STARTED: AtomicU32 = AtomicU32::new(0);
    match STARTED.fetch_add(1, Ordering::Relaxed) + 1 {
        1 => std::process::id().to_string(),
        number => format!("{}-{number}", std::process::id()),
    }
}

pub(super) fn process_of(host: &str) -> Option<u32> {
    host.split('-').next()?.parse::<i32>().ok().map(i32::cast_unsigned)
}

#[derive(Clone, Debug)]
pub(super) struct Folder(PathBuf);

impl Folder {
    pub(super) fn locate() -> Self {
        Self(socket_folder())
    }

    pub(super) fn socket_of(&self, host: &str) -> PathBuf {
        self.0.join(format!("{host}.sock"))
    }

    /// Makes the folder if need be, and the socket of `host` in it.
    pub(super) async fn listen(&self, host: &str) -> io::Result<Listener> {
        let mut tries = 0..8;
        loop {
            match self.try_to_listen(host).await {
                // The last other host has just removed the folder.
                Err(error) if error.kind() == io::ErrorKind::NotFound && tries.next().is_some() => {
                }
                listening => return listening,
            }
        }
    }

    async fn try_to_listen(&self, host: &str) -> io::Result<Listener> {
        match DirBuilder::new().mode(0o700).create(&self.0) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => self.ensure_private()?,
        }
        let listener = Listener::bind(self.socket_of(host)).await?;
        for other in self.hosts()? {
            let pid = process_of(&other).and_then(|id| Pid::from_raw(id.cast_signed()));
            if pid.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH)) {
                drop(self.connect(&other).await);
            }
        }
        Ok(listener)
    }

    fn ensure_private(&self) -> io::Result<()> {
        let found = fs::symlink_metadata(&self.0)?;
        if found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0 {
            return Ok(());
        }
        let problem = "it must be a folder that you own, with mode 700; mend or remove it, or \
                       set XDG_RUNTIME_DIR";
        Err(io::Error::new(io::ErrorKind::PermissionDenied, problem))
    }

    /// The hosts that have a socket, by process. Some may be stale.
    pub(super) fn hosts(&self) -> io::Result<Vec<String>> {
        self.ensure_private()?;
        let id = |entry: fs::DirEntry| {
            let id = entry.file_name().to_str()?.strip_suffix(".sock")?.to_owned();
            let is_socket = entry.file_type().is_ok_and(|it| it.is_socket());
            (is_socket && process_of(&id).is_some()).then_some(id)
        };
        let mut hosts: Vec<_> = fs::read_dir(&self.0)?.flatten().filter_map(id).collect();
        hosts.sort_by_key(|id| (process_of(id), id.len(), id.clone()));
        Ok(hosts)
    }

    /// Connects to `host`. If nobody listens on its socket, that is removed.
    pub(super) async fn connect(&self, host: &str) -> io::Result<Client> {
        let path = self.socket_of(host);
        let is_stale = |result: &io::Result<_>| {
            result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        };
        let connected = Client::connect(&path).await;
        // A host that has made its socket, but does not listen yet, holds the folder's lock.
        if is_stale(&connected)
            && let Ok(folder) = File::open(&self.0)
            && folder.try_lock().is_ok()
            && is_stale(&Client::connect(&path).await)
        {
            drop(fs::remove_file(&path));
        }
        connected
    }

    pub(super) fn remove_if_empty(&self) {
        if self.ensure_private().is_ok() {
            drop(fs::remove_dir(&self.0));
        }
    }
}
