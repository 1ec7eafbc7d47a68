//! The broker: a thread of the host to which seccomp shows some of a tree's system calls.
//!
//! It makes calls that the policy allows but Landlock and mounts cannot express. It refuses calls
//! that they cannot see, or that name a file which is withheld by name. It hands connections to the
//! tree's gateway. And it notes what the tree was refused.
//!
//! Invariants:
//! 1. The caller can change a call's arguments after they were read. So a call goes on to the kernel
//!    only where the kernel's own checks hold whatever it then says. Rules by name for
//!    existing files are the one exception: they do not stop a caller that wins that race.
//! 2. The broker acts on a folder or file that it has opened and then judged, and follows no link
//!    from there.
//! 3. It has no capabilities, so it can do nothing that the tree's user could not.
//! 4. It never waits for the tree, so one caller cannot hold up the others.

mod address;
mod call;
mod caller;
mod connect;
mod files;
mod listener;
mod loopback;
mod metadata;
mod resolve;
mod waiting;

use std::collections::{BTreeSet, HashMap};
use std::convert::identity;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::Mode;
use rustix::io::Errno;
use tokio::sync::oneshot;

pub(super) use call::calls;
pub(super) use listener::flags;

use super::gateway::Inlet;
use super::policy::{Origin, Policy};
use super::refusal::Refusals;
use super::ruleset::Splits;
use super::{Access, Backend, NameRules, Network, Refusal};
use crate::reaper::restrict;
use call::Call;
use caller::Caller;
use listener::{Listener, Reply};
use waiting::Waiting;

/// How many replies are kept for callers that were interrupted, or killed.
const MAX_UNDELIVERED: usize = 32;

pub(super) struct Broker {
    pub(super) backend: Backend,
    pub(super) policy: Policy,
    pub(super) splits: Splits,
    /// The inode numbers at which Landlock lets the tree read.
    pub(super) readable: BTreeSet<u64>,
    pub(super) by_name: Option<Arc<dyn NameRules>>,
    pub(super) network: Network,
    pub(super) gateway: Option<Inlet>,
    /// Whether the kernel would let a `connect` reach too far, so that none may go on to it.
    pub(super) makes_connections: bool,
    pub(super) refusals: Refusals,
    pub(super) waiting: Waiting,
}

/// What the policy says to one use of one path.
#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Allowed,
    /// It was never granted. The kernel refuses it too, and its error tells no more than it should.
    NotGranted,
    /// It was taken out of a grant, or may have been by now.
    Withheld,
}

impl Broker {
    /// Serves `listener` on a thread of its own. The result closes when the tree is gone and the
    /// thread has let go of everything.
    pub(super) fn start(self, listener: OwnedFd) -> io::Result<oneshot::Receiver<()>> {
        let (running, ended) = oneshot::channel();
        std::thread::Builder::new().name("sandbox-broker".into()).spawn(move || {
            // Without a listener every trapped call fails, which is safe.
            if restrict::drop_capabilities().is_ok() {
                self.serve(&Arc::new(Listener::new(listener)));
            }
            drop(running);
        })?;
        Ok(ended)
    }

    fn serve(self, listener: &Arc<Listener>) {
        // Callers have their own umask. Where this thread cannot, the host's applies as well.
        // SAFETY: Only the working folder, root and umask stop being shared, not the descriptors.
        if unsafe { libc::unshare(libc::CLONE_FS) } == 0 {
            rustix::process::umask(Mode::empty());
        }
        let root = std::cell::OnceCell::new();
        let mut undelivered = HashMap::new();
        while let Some(notice) = listener.next() {
            let request = Request { broker: &self, caller: Caller::new(listener, &notice, &root) };
            let call = (notice.data.nr, notice.data.args);
            let reply = match (undelivered.remove(&notice.pid), Call::decode(&notice.data)) {
                (Some((made, reply)), _) if made == call => reply,
                (_, Some(call)) => request.answer(call).unwrap_or_else(identity),
                (_, None) => Reply::Fail(Errno::NOSYS),
            };
            // Before Linux 5.19 a signal restarts even a call that has been made, and making it
            // twice would fail.
            if let Some(reply) =
                listener.reply(notice.id, reply).filter(|_| undelivered.len() < MAX_UNDELIVERED)
            {
                undelivered.insert(notice.pid, (call, reply));
            }
        }
    }
}

/// One call that waits for the broker's reply.
struct Request<'a> {
    broker: &'a Broker,
    caller: Caller<'a>,
}

/// The error is a reply that ends the call early.
type Checked<T = ()> = Result<T, Reply>;

impl Request<'_> {
    fn answer(&self, call: Call) -> Checked<Reply> {
        match call {
            Call::Open { name, flags, mode } => self.open(name, flags, Some(mode)),
            Call::OpenHow { name, how } => self.open_how(name, how),
            Call::Run(name) => self.run(name),
            Call::Look(name) => self.look(name),
            Call::Make(name, node) => self.make(name, node),
            Call::Remove { name, flags } => self.remove(name, flags),
            Call::Rename { from, to, flags } => self.rename(from, to, flags),
            Call::Link { from, to, flags } => self.link(from, to, flags),
            Call::Truncate { name, length } => self.truncate(name, length),
            Call::Change { name, flags, change } => Ok(self.change(name, flags, change)?),
            Call::Connect { fd, address, length } => Ok(self.connect(fd, address, length)?),
            Call::Bind { fd, address, length } => Ok(self.bind(fd, address, length)),
            Call::Socket => {
                self.broker.refusals.add_socket();
                Ok(Reply::Fail(Errno::PERM))
            }
        }
    }

    fn verdict(&self, path: &Path, access: Access) -> Verdict {
        let entry = self.broker.policy.at(path);
        let is_named =
            || self.broker.by_name.as_ref().is_some_and(|rule| rule.withholds(path, access));
        match entry.rights.allow(access) {
            true if !entry.is_own() && is_named() => Verdict::Withheld,
            true => Verdict::Allowed,
            false if entry.origin == Origin::Withheld => Verdict::Withheld,
            false => Verdict::NotGranted,
        }
    }

    fn note(&self, path: &Path, access: Access) {
        let is_private = |folder: &&str| match *folder {
            "/tmp" => path.parent() == Some(folder.as_ref()) && access == Access::Write,
            _ => path.starts_with(folder),
        };
        let private = ["/proc", "/tmp", "/dev/shm", "/dev/ptmx"].into_iter().find(is_private);
        let private = private.filter(|_| self.broker.backend == Backend::Landlock);
        self.broker.refusals.add(match (private, access) {
            (Some(folder), _) => Refusal::NeedsNamespaces(folder.into()),
            (None, _) if path.starts_with("/proc") || path == Path::new("/dev/tty") => return,
            (None, Access::Read) => Refusal::Read(path.into()),
            (None, Access::Write) => Refusal::Write(path.into()),
        });
    }
}
