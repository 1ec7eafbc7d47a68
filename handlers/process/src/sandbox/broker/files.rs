//! Calls that open files, and calls that add, rename or remove entries.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::{
    AtFlags, CWD, FileType, MemfdFlags, Mode, OFlags, RenameFlags, ResolveFlags, fcntl_getfl,
    fcntl_setfl, ftruncate, linkat, memfd_create, mkdirat, mknodat, openat, renameat_with,
    symlinkat, unlinkat,
};
use rustix::io::{Errno, Result};

use super::call::{Name, Node};
use super::caller::proc_path;
use super::listener::Reply;
use super::resolve::{DirEntry, Unresolved};
use super::{Access, Backend, Checked, Refusal, Request, Verdict};
use crate::sandbox::ruleset::Need;

/// What a call does with a path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    Read,
    Write,
    Create,
}

impl Request<'_> {
    /// Without a `mode` the call is judged, but never made here.
    pub(super) fn open(&self, name: Name, flags: u32, mode: Option<u32>) -> Checked<Reply> {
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
        let entry = self.resolve(name, follow, purpose)?;
        match entry.kind {
            None if purpose == Use::Create && entry.wants_folder => {
                return Err(Errno::ISDIR.into());
            }
            None if purpose == Use::Create => self.check_entry(&entry.path)?,
            None => return Err(self.missing(&entry.path, purpose)),
            Some(_) if is_exclusive => return Err(Errno::EXIST.into()),
            Some(FileType::Symlink) => return Ok(Reply::Continue),
            Some(_) if writes => self.check(&entry.path, Access::Write)?,
            Some(_) => {}
        }
        if purpose == Use::Read
            && let Some(text) = self.stand_in(&entry.path)
        {
            let closes_on_exec = flags.contains(OFlags::CLOEXEC);
            return Ok(Reply::Opened { file: file_with(&text, &entry.path)?, closes_on_exec });
        }
        if purpose == Use::Read && self.is_only_listable(&entry) {
            return self.open_for(&entry, flags, mode.ok_or(Errno::NOSYS)?);
        }
        if reads {
            self.check_reading(&entry)?;
        }

        // A file that is there now may be gone by the time that the kernel looks.
        let may_create = purpose == Use::Create && entry.kind != Some(FileType::Fifo);
        let needs = [(reads, Need::Read), (writes, Need::Change), (may_create, Need::Make)];
        let is_split = |need| self.broker.splits.affect(&entry.path, need);
        if !needs.into_iter().any(|(has, need)| has && is_split(need)) {
            return Ok(Reply::Continue);
        }
        // Told that there is no `openat2`, programs use `openat`.
        self.open_for(&entry, flags, mode.ok_or(Errno::NOSYS)?)
    }

    fn is_only_listable(&self, entry: &DirEntry) -> bool {
        self.broker.backend == Backend::Landlock
            && entry.is_folder()
            && self.broker.by_name.as_ref().is_some_and(|rules| rules.allows_listing(&entry.path))
            && self.verdict(&entry.path, Access::Read) == Verdict::NotGranted
    }

    fn stand_in(&self, path: &Path) -> Option<Vec<u8>> {
        let text = self.broker.by_name.as_ref()?.stand_in(path)?;
        (self.verdict(path, Access::Read) != Verdict::NotGranted).then_some(text)
    }

    fn open_for(&self, entry: &DirEntry, flags: OFlags, mode: u32) -> Checked<Reply> {
        let closes_on_exec = flags.contains(OFlags::CLOEXEC);
        let safely = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let open = |flags, mode| {
            self.caller.ensure_waiting()?;
            openat(&entry.folder, &entry.name, flags | safely, mode)
        };
        let create = || {
            self.note_new(&entry.path);
            open(flags, self.caller.masked(mode)?)
        };
        let file = match entry.kind {
            None => create()?,
            Some(FileType::Directory) if flags.contains(OFlags::TMPFILE) => {
                open(flags, self.caller.masked(mode)?)?
            }
            Some(FileType::Directory) => open(flags, Mode::empty())?,
            Some(FileType::RegularFile) => match open(flags - OFlags::CREATE, Mode::empty()) {
                Err(Errno::NOENT) if flags.contains(OFlags::CREATE) => create()?,
                opened => opened?,
            },
            Some(FileType::Fifo) => {
                let flags =
                    (flags | OFlags::CLOEXEC | OFlags::NOCTTY) - OFlags::CREATE - OFlags::NOFOLLOW;
                return Ok(self.broker.waiting.start(&self.caller, entry.pin()?, move |fifo| {
                    let file = openat(CWD, proc_path(fifo), flags, Mode::empty())?;
                    Ok(Reply::Opened { file, closes_on_exec })
                })?);
            }
            // Opening a device could act on the host.
            Some(_) => return Ok(Reply::Continue),
        };
        if !flags.contains(OFlags::NONBLOCK) {
            fcntl_setfl(&file, fcntl_getfl(&file)? - OFlags::NONBLOCK)?;
        }
        Ok(Reply::Opened { file, closes_on_exec })
    }

    pub(super) fn open_how(&self, name: Name, how: u64) -> Checked<Reply> {
        let [flags, mode, resolve] = self.caller.words(how)?;
        // There an absolute path means something else.
        if resolve & ResolveFlags::IN_ROOT.bits() != 0 {
            return Err(Errno::NOSYS.into());
        }
        self.open(name, flags as u32, (resolve == 0).then_some(mode as u32))
    }

    /// The broker cannot run a program for the tree, so a new one in a split folder is refused.
    pub(super) fn run(&self, name: Name) -> Checked<Reply> {
        let entry = self.existing(name, true, Use::Read)?;
        self.check_reading(&entry)?;
        let has_rule =
            |path| fs::metadata(path).is_ok_and(|it| self.broker.readable.contains(&it.ino()));
        if self.broker.backend == Backend::Landlock && !entry.path.ancestors().any(has_rule) {
            self.broker.refusals.add(Refusal::NeedsNamespaces(entry.path));
        }
        Ok(Reply::Continue)
    }

    /// Programs often look for a file before they open it, and give up if it is not there.
    pub(super) fn look(&self, name: Name) -> Checked<Reply> {
        if let Ok(entry @ DirEntry { kind: None, .. }) = self.resolve(name, true, Use::Read) {
            self.note_hidden(&entry.path, Use::Read);
        }
        Ok(Reply::Continue)
    }

    pub(super) fn make(&self, name: Name, node: Node) -> Checked<Reply> {
        let entry = self.resolve(name, false, Use::Create)?;
        match node {
            _ if entry.kind.is_some() => return Err(Errno::EXIST.into()),
            Node::Folder { .. } if self.allows_folder(&entry.path) => {}
            Node::Folder { .. } => self.check_entry(&entry.path)?,
            _ if entry.wants_folder => return Err(Errno::NOENT.into()),
            _ => self.check_replacing(&entry.path)?,
        }
        self.note_new(&entry.path);
        let (folder, name) = (&entry.folder, &entry.name);
        self.act(&[(&entry.path, Need::Make)], || match node {
            Node::Folder { mode } => mkdirat(folder, name, self.caller.masked(mode)?),
            Node::Link { text } => symlinkat(self.caller.text(text)?, folder, name),
            Node::Special { mode } => match FileType::from_raw_mode(mode) {
                FileType::CharacterDevice | FileType::BlockDevice => Err(Errno::PERM),
                FileType::Unknown => {
                    mknodat(folder, name, FileType::RegularFile, self.caller.masked(mode)?, 0)
                }
                kind => mknodat(folder, name, kind, self.caller.masked(mode)?, 0),
            },
        })
    }

    pub(super) fn remove(&self, name: Name, flags: u32) -> Checked<Reply> {
        let entry = self.existing(name, false, Use::Write)?;
        // Tools try to remove each folder that they pass, and expect this.
        if entry.is_folder() && self.broker.policy.holds_withheld(&entry.path) {
            return Err(Reply::Fail(if flags == 0 { Errno::ISDIR } else { Errno::NOTEMPTY }));
        }
        self.check_replacing(&entry.path)?;
        let flags = AtFlags::from_bits_retain(flags);
        self.act(&[(&entry.path, Need::Change)], || unlinkat(&entry.folder, &entry.name, flags))
    }

    pub(super) fn rename(&self, from: Name, to: Name, flags: u32) -> Checked<Reply> {
        let flags = RenameFlags::from_bits_retain(flags);
        let from = self.existing(from, false, Use::Write)?;
        let to = self.resolve(to, false, Use::Create)?;
        if to.wants_folder && !from.is_folder() {
            return Err(Errno::NOTDIR.into());
        }
        self.check_replacing(&from.path)?;
        self.check_replacing(&to.path)?;
        self.prepare_move(&from, &to.path)?;
        if flags.contains(RenameFlags::EXCHANGE) {
            self.prepare_move(&to, &from.path)?;
        }
        let needs = [Need::Change, Need::Make].map(|need| [(&*from.path, need), (&*to.path, need)]);
        self.act(needs.as_flattened(), || {
            renameat_with(&from.folder, &from.name, &to.folder, &to.name, flags)
        })
    }

    pub(super) fn link(&self, from: Name, to: Name, flags: u32) -> Checked<Reply> {
        let follow = flags & libc::AT_SYMLINK_FOLLOW.cast_unsigned() != 0;
        let file = self.caller.file(from, flags, follow);
        let (file, from) = file.map_err(|it| self.unresolved(it, Use::Read))?;
        let to = self.resolve(to, false, Use::Create)?;
        if to.kind.is_some() || to.wants_folder {
            return Err(Reply::Fail(if to.kind.is_some() { Errno::EXIST } else { Errno::NOENT }));
        }
        self.check_replacing(&to.path)?;
        if let Some(from) = &from {
            // The new name could be written. Programs answer this error by copying instead.
            if self.verdict(from, Access::Write) != Verdict::Allowed {
                return Err(Errno::XDEV.into());
            }
            self.ensure_no_gain(from, &to.path)?;
        }
        self.note_new(&to.path);
        let from = from.as_ref().unwrap_or(&to.path);
        self.act(&[(&to.path, Need::Make), (from, Need::Make), (from, Need::Change)], || {
            linkat(CWD, proc_path(&file), &to.folder, &to.name, AtFlags::SYMLINK_FOLLOW)
        })
    }

    pub(super) fn truncate(&self, name: Name, length: u64) -> Checked<Reply> {
        let entry = self.existing(name, true, Use::Write)?;
        if entry.kind != Some(FileType::RegularFile) {
            return Ok(Reply::Continue);
        }
        self.check(&entry.path, Access::Write)?;
        let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        self.act(&[(&entry.path, Need::Change)], || {
            ftruncate(openat(&entry.folder, &entry.name, flags, Mode::empty())?, length)
        })
    }

    /// Makes an allowed change for the caller, unless the kernel will.
    fn act(&self, needs: &[(&Path, Need)], change: impl FnOnce() -> Result<()>) -> Checked<Reply> {
        if !needs.iter().any(|(path, need)| self.broker.splits.affect(path, *need)) {
            return Ok(Reply::Continue);
        }
        self.caller.ensure_waiting()?;
        change()?;
        Ok(Reply::Done)
    }

    fn resolve(&self, name: Name, follow: bool, purpose: Use) -> Checked<DirEntry> {
        self.caller.resolve(name, follow).map_err(|unresolved| self.unresolved(unresolved, purpose))
    }

    fn existing(&self, name: Name, follow: bool, purpose: Use) -> Checked<DirEntry> {
        let entry = self.resolve(name, follow, purpose)?;
        if entry.kind.is_some() { Ok(entry) } else { Err(self.missing(&entry.path, purpose)) }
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

    fn missing(&self, path: &Path, purpose: Use) -> Reply {
        self.note_hidden(path, purpose);
        Reply::Fail(Errno::NOENT)
    }

    /// Notes a path that the tree cannot find, if the host can and the policy is the reason.
    fn note_hidden(&self, path: &Path, purpose: Use) {
        if self.broker.backend == Backend::Landlock || self.broker.policy.at(path).rights.read {
            return;
        }
        let new = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        let real = path.canonicalize().ok().or_else(|| new().filter(|_| purpose == Use::Create));
        let access = if purpose == Use::Read { Access::Read } else { Access::Write };
        if let Some(real) = real.filter(|real| self.verdict(real, access) != Verdict::Allowed) {
            self.note(&real, access);
        }
    }

    fn allows_folder(&self, path: &Path) -> bool {
        let policy = &self.broker.policy;
        self.broker.by_name.as_ref().is_some_and(|rules| rules.allows_folder(path))
            && policy.at(path).rights.write
            && policy.above(path).rights.write
    }

    fn note_new(&self, path: &Path) {
        self.broker.by_name.iter().for_each(|rules| rules.note_new(path));
    }

    fn prepare_move(&self, from: &DirEntry, to: &Path) -> Checked {
        if from.is_folder()
            && self.broker.by_name.as_ref().is_some_and(|rules| rules.forbids_move(&from.path, to))
        {
            self.broker.refusals.add(Refusal::Move(from.path.clone()));
            return Err(Errno::ACCESS.into());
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
        let is_scaffold = self.broker.backend == Backend::Namespaces
            && entry.is_folder()
            && self.verdict(&entry.path, Access::Read) == Verdict::NotGranted;
        if is_scaffold { Err(Reply::Continue) } else { self.check(&entry.path, Access::Read) }
    }

    /// Adding or removing an entry writes its folder too.
    fn check_entry(&self, path: &Path) -> Checked {
        self.check(path, Access::Write)?;
        let folder = path.parent().unwrap_or(path);
        let is_writable = self.broker.policy.at(folder).rights.write;
        if is_writable { Ok(()) } else { self.check(folder, Access::Write) }
    }

    /// A folder on the way to something withheld must stay the folder that it is.
    fn check_replacing(&self, path: &Path) -> Checked {
        self.check_entry(path)?;
        if !self.broker.policy.holds_withheld(path) {
            return Ok(());
        }
        self.broker.refusals.add(Refusal::Move(path.into()));
        Err(Errno::ACCESS.into())
    }

    /// A file must not become readable by getting another name.
    fn ensure_no_gain(&self, from: &Path, to: &Path) -> Checked {
        let is_readable = |path| self.verdict(path, Access::Read) == Verdict::Allowed;
        if is_readable(to) && !is_readable(from) { Err(Errno::XDEV.into()) } else { Ok(()) }
    }
}

/// A file in memory, to be read from its start.
/// It is as old as the `real` file: Git goes by its index's age to tell which entries to trust.
fn file_with(text: &[u8], real: &Path) -> Result<OwnedFd> {
    let file = fs::File::from(memfd_create("stand-in", MemfdFlags::CLOEXEC)?);
    file.write_all_at(text, 0).map_err(|_| Errno::NOMEM)?;
    real.metadata().and_then(|it| file.set_modified(it.modified()?)).map_err(|_| Errno::IO)?;
    Ok(file.into())
}
