//! Starting the engine's process, from the very bytes that were hashed if there is a pin.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use tenure_process::{Child, Command, Stdio};

use super::settings::{Digest, Settings};
use super::wire::Failure;

/// `grace` is the time between TERM and KILL.
pub(super) async fn start(settings: &Settings, grace: Duration) -> Result<Child, Failure> {
    let unstarted = |cause: &dyn std::fmt::Display| Failure::new(format!("did not start: {cause}"));
    let command = match settings.sha256 {
        None => Command::new(&settings.program),
        Some(pin) => {
            let path = settings.program.clone();
            let copied = tokio::task::spawn_blocking(move || sealed_copy(&path)).await;
            let (copy, digest) = copied
                .unwrap_or_else(|error| Err(io::Error::other(error)))
                .map_err(|error| unstarted(&format_args!("{:?}: {error}", settings.program)))?;
            if digest != pin {
                let cause =
                    format!("has the wrong hash: its sha256 is {digest}, not the pinned one");
                return Err(Failure::fatal(cause));
            }
            // The descriptor stays open, for a script's interpreter to read.
            Command::new("/proc/self/fd/3").pass_fd(3, copy)
        }
    };
    let command = command.args(&settings.args).current_dir("/").grace(grace);
    let command = command.stdin(Stdio::Piped).stdout(Stdio::Piped).stderr(Stdio::Piped);
    command.spawn().await.map_err(|error| unstarted(&error))
}

/// A copy that nobody can change, and its hash. The open file itself could be written in place.
#[cfg(target_os = "linux")]
fn sealed_copy(path: &Path) -> io::Result<(OwnedFd, Digest)> {
    use std::fs::File;
    use std::io::{Read, Seek};
    use std::os::unix::fs::PermissionsExt;

    use rustix::fs::{MemfdFlags, Mode, OFlags, SealFlags, fcntl_add_seals, memfd_create};
    use sha2::{Digest as _, Sha256};

    const MAX_BYTES: u64 = 1 << 30;

    // Opening a pipe must not wait for a writer.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let about = file.metadata()?;
    if !about.is_file() || about.permissions().mode() & 0o111 == 0 || about.len() > MAX_BYTES {
        return Err(io::Error::other("it must be an executable file of at most 1 GiB"));
    }
    // Linux knows the flag `EXEC` from 6.3 on.
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let create = |flags| memfd_create("policy-engine", flags);
    let mut copy = File::from(create(flags | MemfdFlags::EXEC).or_else(|_| create(flags))?);
    io::copy(&mut file.take(MAX_BYTES), &mut copy)?;
    fcntl_add_seals(
        &copy,
        SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL,
    )?;

    copy.rewind()?;
    let (mut hash, mut chunk) = (Sha256::new(), vec![0; 64 << 10]);
    while let count @ 1.. = copy.read(&mut chunk)? {
        hash.update(&chunk[..count]);
    }
    Ok((copy.into(), Digest(hash.finalize().into())))
}

#[cfg(not(target_os = "linux"))]
fn sealed_copy(_: &Path) -> io::Result<(OwnedFd, Digest)> {
    Err(io::Error::other("only Linux can run the very bytes that were hashed; remove the pin"))
}
