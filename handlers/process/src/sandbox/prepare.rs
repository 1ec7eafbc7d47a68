//! The seam between the back ends: from a sandbox to what the reaper applies and what the host runs
//! beside the tree.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FileType, fstat};
use rustix::process::{getegid, geteuid};

use super::broker::Broker;
use super::confinement::{CommandInfo, Confinement, HostServices};
use super::installation::maven_folders;
use super::namespaces::Namespaces;
use super::namespaces::layout::{self, c_string};
use super::policy::{Entry, Origin, Policy};
use super::resolve::Resolved;
use super::ruleset::{Rules, Splits};
use super::support::abi;
use super::syscalls::Profile;
use super::{Backend, Caches, Network, Rights, Sandbox, SandboxGroup, Support, Watch, filter};
use crate::plan::{Isolation, Restrictions, View};
use crate::wire::{NAMESPACE_FDS, RULESET_FD};
use crate::{SpawnError, TempDir, usage};

impl Sandbox {
    pub(crate) fn prepare(&self, command: CommandInfo<'_>) -> Result<Confinement, SpawnError> {
        let support = self.pretended.unwrap_or_else(Support::detect);
        let backend = support.choose(self.settings.backend)?;
        let is_isolated = backend == Backend::Namespaces;
        let Resolved { system, granted, mut links, mut env, caches } = self.resolve();
        let mut policy = Policy::new(&system, &granted, &self.withheld);

        if !is_isolated && command.temp_dir.is_none() {
            *command.temp_dir = Some(TempDir::new()?);
        }
        let temp_dir = command.temp_dir.as_ref().map(TempDir::path);
        if let Some(real) = temp_dir.and_then(|path| links.follow(path)) {
            policy.add(&real, Origin::TempDir, Rights::ALL);
        }
        if command.has_terminal {
            policy.add(Path::new("/dev/tty"), Origin::Device, Rights::ALL);
        }
        let private_home =
            is_isolated.then(|| layout::add_private_folders(&mut policy, &mut links, command.cwd));
        let namespaces = is_isolated.then(|| self.namespaces()).transpose()?;
        let layered = namespaces.as_ref().filter(|_| self.caches == Caches::Layered);
        let layers =
            layered.map(|it| layout::add_layers(&mut policy, caches, it)).unwrap_or_default();
        let home = temp_dir.or(private_home.as_deref()).unwrap_or(Path::new("/"));
        let temp = temp_dir.unwrap_or(Path::new("/tmp"));
        env.extend([("HOME", home.into()), ("TMPDIR", temp.into())]);
        env.entry("MAVEN_OPTS").and_modify(|options| options.push(maven_folders(home, temp)));

        let splits = Splits::of(&policy, backend, self.by_name.is_some() && support.has_broker());
        let mut rules = self.ruleset(&policy, &splits, &command, support, backend)?;
        let profile = self.profile(&policy, &splits, &command, support, backend)?;
        let filter = profile.filter();
        let filter_flags = support.listener.filter(|_| filter.notifies_any());

        let mut services = HostServices::default();
        let (mut fds, mut isolation, mut view) = (Vec::new(), None, None);
        if let Some((private_home, namespaces)) = private_home.as_ref().zip(namespaces) {
            let temp_size = self.settings.temp_size();
            let terminal = command.terminal_name();
            let mounts =
                layout::steps(&policy, &links, &layers, command.cwd, terminal, &temp_size)?;
            fds = self.descriptors_of(&namespaces)?;
            if let Network::TcpPort(port) = self.network {
                services.port = Some((namespaces.listen(port)?, port));
                namespaces.bound_ports.lock().insert(port);
            }
            let pool = self.shared_group().map(SandboxGroup::reapers).unwrap_or_default();
            let files = policy.entries().map(|(_, entry)| Some(entry.file?.identity)).collect();
            let has_hosts_network = self.network == Network::Open;
            view = Some((View { mounts: mounts.clone(), files, has_hosts_network }, pool));
            let late_rules = rules.iter().flat_map(|rules| &rules.late);
            isolation = Some(Isolation {
                user: geteuid().as_raw(),
                group: getegid().as_raw(),
                mounts,
                late_rules: late_rules.map(|(path, rights)| (c_string(path), *rights)).collect(),
                home: c_string(private_home),
                cwd: c_string(command.cwd),
                null_streams: command.null_streams,
            });
        }
        let readable = rules.as_mut().map(|rules| std::mem::take(&mut rules.readable));
        if let Some(rules) = rules {
            fds.push((RULESET_FD, rules.finish()?));
        }

        // Only in a user namespace does the kernel count the tree alone, and it never limits root.
        let others = if is_isolated { Some(1) } else { usage::tasks_on_machine() };
        let is_counted = is_isolated && !geteuid().is_root();
        services.limits =
            Some(self.settings).filter(|it| !is_counted || it.max_memory_bytes.is_some());
        let in_home =
            |(name, contents): &(PathBuf, Vec<u8>)| (c_string(home.join(name)), contents.clone());
        let restrictions = Restrictions {
            filter: filter.compile(filter::architecture().ok_or_else(|| support.refusal())?),
            filter_flags: filter_flags.unwrap_or(0),
            max_processes: others
                .map_or(u64::MAX, |n| n.saturating_add(self.settings.max_processes)),
            home_files: self.home_files.iter().map(in_home).collect(),
            isolation,
        };
        services.broker = filter_flags.map(|_| Broker {
            backend,
            policy,
            splits,
            readable: readable.unwrap_or_default(),
            by_name: self.by_name.clone(),
            network: self.network,
            gateway: self.gateway.clone(),
            makes_connections: profile.makes_connections(),
            refusals: services.refusals.clone(),
            waiting: Default::default(),
        });
        Ok(Confinement { restrictions, fds, env, view, services })
    }

    fn ruleset(
        &self,
        policy: &Policy,
        splits: &Splits,
        command: &CommandInfo<'_>,
        support: Support,
        backend: Backend,
    ) -> Result<Option<Rules>, SpawnError> {
        let has_write_only = policy.entries().any(|(_, it)| it.rights.write && !it.rights.read);
        // The first Landlock forbids every rename between folders, so mounts do without it if they
        // can. They cannot keep a file from the host from being opened anew through `/proc`.
        if support.landlock_abi < abi::RENAME
            && splits.is_empty()
            && !has_write_only
            && !command.has_file()
        {
            return Ok(None);
        }
        let mut rules = Rules::new(support.landlock_abi)?;
        if backend == Backend::Namespaces && !has_write_only {
            rules.add_all_that_is_visible();
        }
        rules.add_policy(policy, splits)?;
        command.streams.iter().for_each(|stream| rules.add_stream(*stream));
        for rule in self.granted.iter().filter(|rule| is_magic(&rule.path)) {
            rules.add_magic_link(&rule.path)?;
        }
        Ok(Some(rules))
    }

    fn profile(
        &self,
        policy: &Policy,
        splits: &Splits,
        command: &CommandInfo<'_>,
        support: Support,
        backend: Backend,
    ) -> Result<Profile, SpawnError> {
        let is_isolated = backend == Backend::Namespaces;
        let has_broker = support.listener.is_some();
        if !is_isolated && !has_broker && matches!(self.network, Network::TcpPort(_)) {
            let problem = "a single port needs namespaces, or a seccomp listener, which an outer \
                           sandbox has taken";
            return Err(SpawnError::Sandbox(problem.into()));
        }
        let splits_reading = splits.any_for_reading();
        let needed = match splits.is_empty() {
            true => Watch::Nothing,
            false if splits_reading => Watch::ReadsAndWrites,
            false => Watch::Writes,
        };
        // Files from the host lie on the host's mounts, which are not read-only.
        let has_hosts_files = is_magic(command.program)
            || command.streams.iter().chain(&command.passed).any(|fd| is_on_disk(*fd));
        // Landlock gives a folder the rights of the private folder that it lies in.
        let may_hold_sockets = |(path, entry): (&Path, &Entry)| {
            let is_in_own =
                || path.ancestors().any(|it| policy.get(it).is_some_and(|it| it.is_own()));
            let kind = entry.file.map(|file| file.kind);
            entry.origin == Origin::Granted
                && matches!(kind, Some(FileType::Directory | FileType::Socket))
                && (support.landlock_abi < abi::UNIX_PATHS || is_in_own())
        };
        let exposes_sockets = match backend {
            Backend::Landlock => support.landlock_abi < abi::UNIX_PATHS,
            Backend::Namespaces => {
                policy.entries().any(may_hold_sockets)
                    || self.network == Network::Open && support.landlock_abi < abi::SCOPES
            }
        };
        Ok(Profile {
            backend,
            landlock_abi: support.landlock_abi,
            network: self.network,
            has_gateway: self.gateway.is_some(),
            shares_terminal: command.shares_terminal,
            has_broker,
            watch: self.watch.max(needed),
            is_split: !splits.is_empty(),
            splits_reading,
            has_file: command.has_file(),
            exposes_metadata: !is_isolated || has_hosts_files,
            exposes_sockets,
        })
    }

    /// Those of its gateway or its group, or else new ones.
    pub(super) fn namespaces(&self) -> Result<Arc<Namespaces>, SpawnError> {
        match self.gateway.as_ref().and_then(|gateway| gateway.namespaces.clone()) {
            Some(namespaces) => Ok(namespaces),
            None => self
                .shared_group()
                .cloned()
                .unwrap_or_default()
                .namespaces(&self.settings.temp_size()),
        }
    }

    /// A tree that has a port of the host's shares its loopback with no other.
    fn shared_group(&self) -> Option<&SandboxGroup> {
        self.group.as_ref().filter(|_| !matches!(self.network, Network::TcpPort(_)))
    }

    fn descriptors_of(&self, namespaces: &Namespaces) -> io::Result<Vec<(RawFd, OwnedFd)>> {
        let handles = &namespaces.handles;
        let network = (self.network != Network::Open).then_some(&handles.network);
        let joined =
            NAMESPACE_FDS.into_iter().zip([Some(&handles.user), network, Some(&handles.mount)]);
        joined.filter_map(|(number, fd)| Some(fd?.try_clone().map(|fd| (number, fd)))).collect()
    }
}

impl CommandInfo<'_> {
    /// The name of its terminal among the host's pseudo-terminals.
    fn terminal_name(&self) -> Option<PathBuf> {
        self.streams.iter().filter(|_| self.has_terminal).find_map(|stream| {
            let path = rustix::termios::ttyname(stream, Vec::new()).ok()?;
            Some(path.to_str().ok()?.strip_prefix("/dev/pts/")?.into())
        })
    }

    /// Whether it is handed a regular file or a folder.
    fn has_file(&self) -> bool {
        let kinds = self.streams.iter().chain(&self.passed).filter_map(|fd| fstat(fd).ok());
        let mut kinds = kinds.map(|stat| FileType::from_raw_mode(stat.st_mode));
        kinds.any(|kind| matches!(kind, FileType::RegularFile | FileType::Directory))
    }
}

/// Whether `path` leads to a file that a process has open, and not through folders.
fn is_magic(path: &Path) -> bool {
    path.starts_with("/proc/self")
}

fn is_on_disk(fd: BorrowedFd<'_>) -> bool {
    let is_nameless = || -> io::Result<bool> {
        const PIPEFS_MAGIC: u32 = 0x5049_5045;
        let is_socket = FileType::from_raw_mode(fstat(fd)?.st_mode) == FileType::Socket;
        Ok(is_socket || rustix::fs::fstatfs(fd)?.f_type as u32 == PIPEFS_MAGIC)
    };
    !is_nameless().unwrap_or(false)
}

#[cfg(test)]
mod tests;
