//! Reaching a socket in a folder that the guest can write.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{FileType, Mode, OFlags};
use tokio::net::UnixStream;

use super::Channel;

const RETRY: Duration = Duration::from_millis(10);

/// The guest's folder, held open since before the guest ran.
pub(crate) struct Folder {
    handle: OwnedFd,
    path: PathBuf,
}

impl Folder {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self { handle: rustix::fs::open(path, flags, Mode::empty())?, path: path.into() })
    }

    /// The connection file's `ip`, to which a socket's path adds `-PORT`.
    pub(crate) fn address(&self) -> PathBuf {
        self.path.join("socket")
    }

    pub(super) async fn dial(&self, channel: Channel) -> io::Result<UnixStream> {
        let name = format!("socket-{}", channel as u8);
        loop {
            match self.connect(&name).await {
                Err(e)
                    if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
                {
                    tokio::time::sleep(RETRY).await;
                }
                connected => return connected,
            }
        }
    }

    /// Connects through a descriptor, so what was checked is what is reached, and the address is
    /// short however long the path is.
    #[cfg(target_os = "linux")]
    async fn connect(&self, name: &str) -> io::Result<UnixStream> {
        use std::os::fd::AsRawFd;

        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let socket = rustix::fs::openat(&self.handle, name, flags, Mode::empty())?;
        ensure_socket(name, &rustix::fs::fstat(&socket)?)?;
        UnixStream::connect(format!("/proc/self/fd/{}", socket.as_raw_fd())).await
    }

    /// Outside Linux there is no sandbox, so a guest gains nothing by swapping the socket for a link.
    #[cfg(not(target_os = "linux"))]
    async fn connect(&self, name: &str) -> io::Result<UnixStream> {
        let flags = rustix::fs::AtFlags::SYMLINK_NOFOLLOW;
        ensure_socket(name, &rustix::fs::statat(&self.handle, name, flags)?)?;
        UnixStream::connect(self.path.join(name)).await
    }
}

fn ensure_socket(name: &str, stat: &rustix::fs::Stat) -> io::Result<()> {
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::Socket => Ok(()),
        _ => Err(io::Error::other(format!("`{name}` in its folder is not a socket"))),
    }
}
