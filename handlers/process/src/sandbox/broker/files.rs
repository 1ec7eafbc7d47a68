//! Calls that open files, and calls that add, rename or remove entries.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, RenameFlags, ResolveFlags, fcntl_getfl, fcntl_setfl,
    ftruncate, linkat, mkdirat, mknodat, openat, renameat_with, symlinkat, unlinkat,
};
use rustix::io::{Errno, Result};

use super::call::{Name, Node};
use super::caller::{Caller, proc_path};
use super::listener::Reply;
use super::resolve::{DirEntry, Unresolved};
use super::{Access, Backend, Broker, Refusal, Verdict};
use crate::sandbox::ruleset::Need;

/// Gives the value, or ends the call with the reply that it has already.
macro_rules! or_reply {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(reply) => return Ok(reply),
        }
    };
}

type Checked<T = ()> = std::result::Result<T, Reply>;

/// What a call does with a path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    Read,
    Write,
    Create,
}

impl Broker {
    /// Without a `mode` the call is judged, but never made here.
    pub(super) fn open(
        &self,
        caller: &Caller<'_>,
        name: Name,
        flags: u32,
        mode: Option<u32>,
    ) -> Result<Reply> {
        let flags = OFlags::from_bits_retain(flags);
        if flags.contains(OFlags::PATH) {
            return Ok(Reply::Continue);
        }
        let is_exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let reads = flags & OFlags::RWMODE != OFlags::WRONLY;
        let writes = flags.intersects(OFlags::RWMODE | OFlags::TRUNC);
        let purpose = match writes {
            _ if flags.contains(OFlags::CREATE) => Use::Create,
            true => Use::Write,
            false => Use::Read,
        };
        let follow = !is_exclusive && !flags.contains(OFlags::NOFOLLOW);
        let entry = or_reply!(self.resolve(caller, name, follow, purpose));
        match entry.kind {
            None if purpose == Use::Create && entry.wants_folder => return Err(Errno::ISDIR),
            None if purpose == Use::Create => or_reply!(self.check_entry(&entry.path)),
            None => return Err(self.missing(&entry.path, purpose)),
            Some(_) if is_exclusive => return Err(Errno::EXIST),
            Some(FileType::Symlink) => return Ok(Reply::Continue),
            Some(_) if writes => or_reply!(self.check(&entry.path, Access::Write)),
            Some(_) => {}
        }
        if reads {
            or_reply!(self.check_reading(&entry));
        }

        // A file that is there now may be gone by the time that the kernel looks.
        let may_create = purpose == Use::Create && entry.kind != Some(FileType::Fifo);
        let needs = [(reads, Need::Read), (writes, Need::Change), (may_create, Need::Make)];
        if !needs.into_iter().any(|(has, need)| has && self.splits.affect(&entry.path, need)) {
            return Ok(Reply::Continue);
        }
        // Told that there is no `openat2`, programs use `openat`.
        self.open_for(caller, &entry, flags, mode.ok_or(Errno::NOSYS)?)
    }

    fn open_for(
        &self,
        caller: &Caller<'_>,
        entry: &DirEntry,
        flags: OFlags,
        mode: u32,
    ) -> Result<Reply> {
        let closes_on_exec = flags.contains(OFlags::CLOEXEC);
        let safely = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let open = |flags, mode| {
            caller.ensure_waiting()?;
            openat(&entry.folder, &entry.name, flags | safely, mode)
        };
        let create = || {
            self.note_new(&entry.path);
            open(flags, caller.masked(mode)?)
        };
        let file = match entry.kind {
            None => create()?,
            Some(FileType::Directory) if flags.contains(OFlags::TMPFILE) => {
                open(flags, caller.masked(mode)?)?
            }
            Some(FileType::Directory) => open(flags, Mode::empty())?,
            Some(FileType::RegularFile) => match open(flags - OFlags::CREATE, Mode::empty()) {
                Err(Errno::NOENT) if flags.contains(OFlags::CREATE) => create()?,
                opened => opened?,
            },
            Some(FileType::Fifo) => {
                let flags =
                    (flags | OFlags::CLOEXEC | OFlags::NOCTTY) - OFlags::CREATE - OFlags::NOFOLLOW;
                return self.waiting.start(caller, entry.pin()?, move |fifo| {
                    let file = openat(CWD, proc_path(fifo), flags, Mode::empty())?;
                    Ok(Reply::Opened { file, closes_on_exec })
                });
            }
            // Opening a device could act on the host.
            Some(_) => return Ok(Reply::Continue),
        };
        if !flags.contains(OFlags::NONBLOCK) {
            fcntl_setfl(&file, fcntl_getfl(&file)? - OFlags::NONBLOCK)?;
        }
        Ok(Reply::Opened { file, closes_on_exec })
    }

    pub(super) fn open_how(&self, caller: &Caller<'_>, name: Name, how: u64) -> Result<Reply> {
        let [flags, mode, resolve] = caller.words(how)?;
        // There an absolute path means something else.
        if resolve & ResolveFlags::IN_ROOT.bits() != 0 {
            return Err(Errno::NOSYS);
        }
        self.open(caller, name, flags as u32, (resolve == 0).then_some(mode as u32))
    }

    /// The broker cannot run a program for the tree, so a new one in a split folder is refused.
    pub(super) fn run(&self, caller: &Caller<'_>, name: Name) -> Result<Reply> {
        let entry = or_reply!(self.resolve(caller, name, true, Use::Read));
        if entry.kind.is_none() {
            return Err(self.missing(&entry.path, Use::Read));
        }
        or_reply!(self.check_reading(&entry));
        let has_rule = |path| fs::metadata(path).is_ok_and(|it| self.readable.contains(&it.ino()));
        if self.backend == Backend::Landlock && !entry.path.ancestors().any(has_rule) {
            self.refusals.add(Refusal::NeedsNamespaces(entry.path));
        }
        Ok(Reply::Continue)
    }

    /// Programs often look for a file before they open it, and give up if it is not there.
    pub(super) fn look(&self, caller: &Caller<'_>, name: Name) -> Result<Reply> {
        if let Ok(entry @ DirEntry { kind: None, .. }) = self.resolve(caller, name, true, Use::Read)
        {
            self.note_hidden(&entry.path, Use::Read);
        }
        Ok(Reply::Continue)
    }

    pub(super) fn make(&self, caller: &Caller<'_>, name: Name, node: Node) -> Result<Reply> {
        let entry = or_reply!(self.resolve(caller, name, false, Use::Create));
        or_reply!(match node {
            _ if entry.kind.is_some() => return Err(Errno::EXIST),
            Node::Folder { .. } => self.check_entry(&entry.path),
            _ if entry.wants_folder => return Err(Errno::NOENT),
            _ => self.check_replacing(&entry.path),
        });
        self.note_new(&entry.path);
        let (folder, name) = (&entry.folder, &entry.name);
        self.act(caller, &[(&entry.path, Need::Make)], || match node {
            Node::Folder { mode } => mkdirat(folder, name, caller.masked(mode)?),
            Node::Link { text } => symlinkat(caller.text(text)?, folder, name),
            Node::Special { mode } => match FileType::from_raw_mode(mode) {
                FileType::CharacterDevice | FileType::BlockDevice => Err(Errno::PERM),
                FileType::Unknown => {
                    mknodat(folder, name, FileType::RegularFile, caller.masked(mode)?, 0)
                }
                kind => mknodat(folder, name, kind, caller.masked(mode)?, 0),
            },
        })
    }

    pub(super) fn remove(&self, caller: &Caller<'_>, name: Name, flags: u32) -> Result<Reply> {
        let entry = or_reply!(self.resolve(caller, name, false, Use::Write));
        if entry.kind.is_none() {
            return Err(self.missing(&entry.path, Use::Write));
        }
        // Tools try to remove each folder that they pass, and expect this.
        if entry.kind == Some(FileType::Directory) && self.policy.holds_withheld(&entry.path) {
            return Err(if flags == 0 { Errno::ISDIR } else { Errno::NOTEMPTY });
        }
        or_reply!(self.check_replacing(&entry.path));
        let flags = AtFlags::from_bits_retain(flags);
        self.act(caller, &[(&entry.path, Need::Change)], || {
            unlinkat(&entry.folder, &entry.name, flags)
        })
    }

    pub(super) fn rename(
        &self,
        caller: &Caller<'_>,
        from: Name,
        to: Name,
        flags: u32,
    ) -> Result<Reply> {
        let flags = RenameFlags::from_bits_retain(flags);
        let from = or_reply!(self.resolve(caller, from, false, Use::Write));
        if from.kind.is_none() {
            return Err(self.missing(&from.path, Use::Write));
        }
        let to = or_reply!(self.resolve(caller, to, false, Use::Create));
        if to.wants_folder && from.kind != Some(FileType::Directory) {
            return Err(Errno::NOTDIR);
        }
        or_reply!(self.check_replacing(&from.path));
        or_reply!(self.check_replacing(&to.path));
        self.prepare_move(&from, &to.path)?;
        if flags.contains(RenameFlags::EXCHANGE) {
            self.prepare_move(&to, &from.path)?;
        }
        let needs = [Need::Change, Need::Make].map(|need| [(&*from.path, need), (&*to.path, need)]);
        self.act(caller, needs.as_flattened(), || {
            renameat_with(&from.folder, &from.name, &to.folder, &to.name, flags)
        })
    }

    pub(super) fn link(
        &self,
        caller: &Caller<'_>,
        from: Name,
        to: Name,
        flags: u32,
    ) -> Result<Reply> {
        let follow = flags & libc::AT_SYMLINK_FOLLOW.cast_unsigned() != 0;
        let file = caller.file(from, flags, follow);
        let (file, from) = or_reply!(file.map_err(|it| self.unresolved(it, Use::Read)));
        let to = or_reply!(self.resolve(caller, to, false, Use::Create));
        if to.kind.is_some() || to.wants_folder {
            return Err(if to.kind.is_some() { Errno::EXIST } else { Errno::NOENT });
        }
        or_reply!(self.check_replacing(&to.path));
        if let Some(from) = &from {
            // The new name could be written. Programs answer this error by copying instead.
            if self.verdict(from, Access::Write) != Verdict::Allowed {
                return Err(Errno::XDEV);
            }
            self.ensure_no_gain(from, &to.path)?;
        }
        self.note_new(&to.path);
        let from = from.as_ref().unwrap_or(&to.path);
        self.act(
            caller,
            &[(&to.path, Need::Make), (from, Need::Make), (from, Need::Change)],
            || linkat(CWD, proc_path(&file), &to.folder, &to.name, AtFlags::SYMLINK_FOLLOW),
        )
    }

    pub(super) fn truncate(&self, caller: &Caller<'_>, name: Name, length: u64) -> Result<Reply> {
        let entry = or_reply!(self.resolve(caller, name, true, Use::Write));
        match entry.kind {
            None => return Err(self.missing(&entry.path, Use::Write)),
            Some(FileType::RegularFile) => {}
            Some(_) => return Ok(Reply::Continue),
        }
        or_reply!(self.check(&entry.path, Access::Write));
        let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        self.act(caller, &[(&entry.path, Need::Change)], || {
            ftruncate(openat(&entry.folder, &entry.name, flags, Mode::empty())?, length)
        })
    }

    /// Makes an allowed change for the caller, unless the kernel will.
    fn act(
        &self,
        caller: &Caller<'_>,
        needs: &[(&Path, Need)],
        change: impl FnOnce() -> Result<()>,
    ) -> Result<Reply> {
        if !needs.iter().any(|(path, need)| self.splits.affect(path, *need)) {
            return Ok(Reply::Continue);
        }
        caller.ensure_waiting()?;
        change().map(|()| Reply::Done)
    }

    fn resolve(
        &self,
        caller: &Caller<'_>,
        name: Name,
        follow: bool,
        purpose: Use,
    ) -> Checked<DirEntry> {
        caller.resolve(name, follow).map_err(|unresolved| self.unresolved(unresolved, purpose))
    }

    /// The kernel is not left to give an error that is known, as the path may lead somewhere by
    /// then.
    fn unresolved(&self, unresolved: Unresolved, purpose: Use) -> Reply {
        match (self.note_unresolved(&unresolved, purpose), unresolved) {
            (errno, Unresolved::Failed { .. }) => Reply::Fail(errno),
            (_, Unresolved::Proc(_) | Unresolved::Descriptor) => Reply::Continue,
        }
    }

    /// Returns the error for a call that cannot go on to the kernel.
    pub(super) fn note_unresolved(&self, unresolved: &Unresolved, purpose: Use) -> Errno {
        match unresolved {
            Unresolved::Failed { path: Some(path), .. } => self.note_hidden(path, purpose),
            // Most programs look for SELinux in these.
            Unresolved::Proc(path) if path.ends_with("filesystems") || path.ends_with("mounts") => {
            }
            Unresolved::Proc(path) => self.note(path, Access::Read),
            Unresolved::Failed { path: None, .. } | Unresolved::Descriptor => {}
        }
        unresolved.errno()
    }

    fn missing(&self, path: &Path, purpose: Use) -> Errno {
        self.note_hidden(path, purpose);
        Errno::NOENT
    }

    /// Notes a path that the tree cannot find, if the host can and the policy is the reason.
    fn note_hidden(&self, path: &Path, purpose: Use) {
        if self.backend == Backend::Landlock || self.policy.at(path).rights.read {
            return;
        }
        let new = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        let real = path.canonicalize().ok().or_else(|| new().filter(|_| purpose == Use::Create));
        let access = if purpose == Use::Read { Access::Read } else { Access::Write };
        if let Some(real) = real.filter(|real| self.verdict(real, access) != Verdict::Allowed) {
            self.note(&real, access);
        }
    }

    fn note_new(&self, path: &Path) {
        self.by_name.iter().for_each(|rules| rules.note_new(path));
    }

    fn prepare_move(&self, from: &DirEntry, to: &Path) -> Result<()> {
        let is_folder = from.kind == Some(FileType::Directory);
        if is_folder
            && self.by_name.as_ref().is_some_and(|rules| rules.forbids_move(&from.path, to))
        {
            self.refusals.add(Refusal::Move(from.path.clone()));
            return Err(Errno::ACCESS);
        }
        self.note_new(to);
        self.ensure_no_gain(&from.path, to)
    }

    fn check(&self, path: &Path, access: Access) -> Checked {
        let reply = match self.verdict(path, access) {
            Verdict::Allowed => return Ok(()),
            Verdict::NotGranted => Reply::Continue,
            Verdict::Withheld => Reply::Fail(Errno::ACCESS),
        };
        self.note(path, access);
        Err(reply)
    }

    fn check_reading(&self, entry: &DirEntry) -> Checked {
        // A folder that only holds mounts can be listed, so nothing is refused.
        let is_scaffold = self.backend == Backend::Namespaces
            && entry.kind == Some(FileType::Directory)
            && self.verdict(&entry.path, Access::Read) == Verdict::NotGranted;
        if is_scaffold { Err(Reply::Continue) } else { self.check(&entry.path, Access::Read) }
    }

    /// Adding or removing an entry writes its folder too.
    fn check_entry(&self, path: &Path) -> Checked {
        self.check(path, Access::Write)?;
        let folder = path.parent().unwrap_or(path);
        if self.policy.at(folder).rights.write { Ok(()) } else { self.check(folder, Access::Write) }
    }

    /// A folder on the way to something withheld must stay the folder that it is.
    fn check_replacing(&self, path: &Path) -> Checked {
        self.check_entry(path)?;
        if !self.policy.holds_withheld(path) {
            return Ok(());
        }
        self.refusals.add(Refusal::Move(path.into()));
        Err(Reply::Fail(Errno::ACCESS))
    }

    /// A file must not become readable by getting another name.
    fn ensure_no_gain(&self, from: &Path, to: &Path) -> Result<()> {
        let is_readable = |path| self.verdict(path, Access::Read) == Verdict::Allowed;
        if is_readable(to) && !is_readable(from) { Err(Errno::XDEV) } else { Ok(()) }
    }
}
