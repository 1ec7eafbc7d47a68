//! Changes of mode, owner, times and extended attributes, which Landlock does not see. None goes on
//! to the kernel.

use rustix::fs::{
    AtFlags, CWD, Gid, Mode, Timespec, Timestamps, UTIME_NOW, Uid, XattrFlags, chmod, chown,
    removexattr, setxattr, utimensat,
};
use rustix::io::{Errno, Result};

use super::call::{Change, Name, TimeUnit};
use super::caller::{Caller, proc_path};
use super::files::Use;
use super::listener::Reply;
use super::{Access, Origin, Request, Verdict};

const MAX_ATTRIBUTE_BYTES: u64 = 64 << 10;

impl Request<'_> {
    pub(super) fn change(&self, name: Name, flags: u32, change: Change) -> Result<Reply> {
        let follow = flags & libc::AT_SYMLINK_NOFOLLOW.cast_unsigned() == 0;
        let file = self.caller.file(name, flags, follow);
        let (file, path) =
            file.map_err(|unresolved| self.note_unresolved(&unresolved, Use::Write))?;
        if let Some(path) = path {
            if self.broker.policy.at(&path).origin == Origin::Device {
                return Err(Errno::PERM);
            }
            if self.verdict(&path, Access::Write) != Verdict::Allowed {
                self.note(&path, Access::Write);
                return Err(Errno::PERM);
            }
        }
        // This path ends at the file itself, even if that is a link.
        let target = || self.caller.ensure_waiting().map(|()| proc_path(&file));
        match change {
            Change::Mode(mode) => chmod(target()?, Mode::from_raw_mode(mode)),
            Change::Owner { user, group } => {
                let given = |id| Some(id).filter(|id| *id != u32::MAX);
                chown(target()?, given(user).map(Uid::from_raw), given(group).map(Gid::from_raw))
            }
            Change::Times(address, unit) => {
                let times = read_times(&self.caller, address, unit)?;
                utimensat(CWD, target()?, &times, AtFlags::empty())
            }
            Change::SetAttribute { size, .. } if size > MAX_ATTRIBUTE_BYTES => Err(Errno::TOOBIG),
            Change::SetAttribute { name, value, size, flags } => {
                let (name, mut bytes) = (self.caller.text(name)?, vec![0; size as usize]);
                self.caller.read(value, &mut bytes)?;
                setxattr(target()?, name, &bytes, XattrFlags::from_bits_retain(flags))
            }
            Change::RemoveAttribute { name } => {
                let name = self.caller.text(name)?;
                removexattr(target()?, name)
            }
        }?;
        Ok(Reply::Done)
    }
}

fn read_times(caller: &Caller<'_>, address: u64, unit: TimeUnit) -> Result<Timestamps> {
    let [accessed, accessed_part, modified, modified_part] = match unit {
        _ if address == 0 => [0, UTIME_NOW, 0, UTIME_NOW],
        TimeUnit::Seconds => {
            let [accessed, modified] = caller.words(address)?.map(u64::cast_signed);
            [accessed, 0, modified, 0]
        }
        TimeUnit::Micros => {
            let [a, b, c, d] = caller.words(address)?.map(u64::cast_signed);
            [a, b.saturating_mul(1000), c, d.saturating_mul(1000)]
        }
        TimeUnit::Nanos => caller.words(address)?.map(u64::cast_signed),
    };
    Ok(Timestamps {
        last_access: Timespec { tv_sec: accessed, tv_nsec: accessed_part },
        last_modification: Timespec { tv_sec: modified, tv_nsec: modified_part },
    })
}
