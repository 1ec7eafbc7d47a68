//! The Landlock half: files, TCP ports, and the reach of signals and Unix sockets.

use std::error::Error;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::{io, iter};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, NetPort, PathBeneath,
    Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope, make_bitflags,
};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fcntl_getfl, fstat, openat2};
use rustix::io::Errno;

use super::support::abi;
use super::{Access, Network, Resolved, Surroundings};
use crate::SpawnError;
use crate::error::is_out_of_descriptors;

type Rights = BitFlags<AccessFs>;

const READ: Rights = make_bitflags!(AccessFs::{ReadDir | ReadFile | Execute});
const WRITE: Rights = make_bitflags!(AccessFs::{
    WriteFile | Truncate | Refer | RemoveDir | RemoveFile
        | MakeDir | MakeReg | MakeSym | MakeFifo | MakeSock
});
const DEVICE: Rights = make_bitflags!(AccessFs::{ReadFile | WriteFile | Truncate | IoctlDev});

pub(super) fn build(
    resolved: &Resolved,
    network: Network,
    around: &Surroundings<'_>,
    version: u32,
) -> Result<OwnedFd, SpawnError> {
    let mut rules = Rules::new(network, version).map_err(|cause| refusal(&cause, ""))?;
    for path in &resolved.system {
        rules.add_path(path, READ, true)?;
    }
    for device in ["/dev/null", "/dev/zero", "/dev/full"] {
        rules.add_path(device.as_ref(), DEVICE, true)?;
    }
    for device in ["/dev/random", "/dev/urandom"] {
        rules.add_path(device.as_ref(), AccessFs::ReadFile.into(), true)?;
    }
    if around.shares_terminal {
        rules.add_path("/dev/tty".as_ref(), DEVICE, true)?;
    }
    for stream in &around.streams {
        rules.add_stream(*stream);
    }
    rules.add_path(around.temp_dir, READ | WRITE | AccessFs::ResolveUnix, true)?;
    for rule in &resolved.rules {
        let rights = match rule.access {
            Access::List => AccessFs::ReadDir.into(),
            Access::Read => READ,
            Access::Write => WRITE,
        };
        rules.add_path(&rule.path, rights, rule.follows_links)?;
    }
    Option::from(rules.ruleset)
        .ok_or_else(|| SpawnError::Sandbox("Landlock made no ruleset".into()))
}

/// A lack of descriptors passes, so it must not read as a machine that has no sandbox.
fn refusal(cause: &(dyn Error + 'static), context: &str) -> SpawnError {
    let causes = iter::successors(Some(cause), |cause| (*cause).source());
    if causes.filter_map(|cause| cause.downcast_ref()).any(is_out_of_descriptors) {
        return SpawnError::OutOfDescriptors;
    }
    SpawnError::Sandbox(format!("{context}{cause}"))
}

struct Rules {
    ruleset: RulesetCreated,
    abi: ABI,
}

impl Rules {
    fn new(network: Network, version: u32) -> Result<Self, landlock::RulesetError> {
        // A right that a later version adds is not denied until it has been given a place above.
        let abi = ABI::from(version.min(abi::UNIX_PATHS) as i32);
        let mut ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(abi))?;
        if version >= abi::SCOPES {
            ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
        }
        let ruleset = match network {
            Network::TcpPort(port) => ruleset
                .handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp)?
                .create()?
                .add_rule(NetPort::new(port, AccessNet::ConnectTcp))?,
            _ => ruleset.create()?,
        };
        Ok(Self { ruleset, abi })
    }

    fn add_path(
        &mut self,
        path: &Path,
        rights: Rights,
        follow_links: bool,
    ) -> Result<(), SpawnError> {
        let resolve = if follow_links { ResolveFlags::empty() } else { ResolveFlags::NO_SYMLINKS };
        let added = match openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve)
        {
            Ok(fd) => self.add(fd.as_fd(), rights),
            Err(
                Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS | Errno::NAMETOOLONG,
            ) => Ok(()),
            Err(errno) => Err(errno.into()),
        };
        added.map_err(|cause| refusal(&cause, &format!("cannot grant {path:?}: ")))
    }

    /// Lets `/dev/stdout` and its like be opened, for no more than the stream already allows.
    fn add_stream(&mut self, stream: BorrowedFd<'_>) {
        let kind = fstat(stream).map(|stat| FileType::from_raw_mode(stat.st_mode));
        let rights = match fcntl_getfl(stream).map(|flags| flags & OFlags::RWMODE) {
            Ok(OFlags::RDWR) => DEVICE,
            Ok(OFlags::WRONLY) => DEVICE & !AccessFs::ReadFile,
            _ => AccessFs::ReadFile.into(),
        };
        if matches!(kind, Ok(FileType::RegularFile | FileType::CharacterDevice)) {
            // A file that has no name takes no rule, and needs none.
            let _ = self.add(stream, rights);
        }
    }

    fn add(&mut self, fd: BorrowedFd<'_>, rights: Rights) -> io::Result<()> {
        let is_folder = FileType::from_raw_mode(fstat(fd)?.st_mode) == FileType::Directory;
        let possible = if is_folder { AccessFs::from_all } else { AccessFs::from_file };
        let rights = rights & possible(self.abi);
        if !rights.is_empty() {
            (&mut self.ruleset).add_rule(PathBeneath::new(fd, rights)).map_err(io::Error::other)?;
        }
        Ok(())
    }
}
