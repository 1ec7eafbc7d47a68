use rustix::fs::FileType;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenure_kernel::{Context, Error, Handler, Probe};

use crate::READ;
use crate::open;
use crate::reply::READS;
use crate::target::Target;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Params {
    /// The file or folder, relative to the root. A link is followed.
    path: String,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub(super) enum Kind {
    File,
    Directory,
    Symlink,
    Fifo,
    Socket,
    Device,
}

impl From<FileType> for Kind {
    fn from(kind: FileType) -> Self {
        match kind {
            FileType::RegularFile => Self::File,
            FileType::Directory => Self::Directory,
            FileType::Symlink => Self::Symlink,
            FileType::Fifo => Self::Fifo,
            FileType::Socket => Self::Socket,
            _ => Self::Device,
        }
    }
}

#[derive(Serialize, JsonSchema)]
struct Status {
    /// The real path, relative to the root, after `..` and links.
    path: String,
    /// What it is.
    kind: Kind,
    /// Its size in bytes.
    size: u64,
    /// Its permission bits in octal, such as `644`.
    mode: String,
    /// When its content last changed, in milliseconds since 1970 (UTC).
    modified_ms: i64,
}

pub(super) fn handler() -> Handler {
    super::define("fs.stat")
        .describe("Give the kind, size, mode and modification time of a file or folder")
        .covered_by(READ)
        .read_only()
        .resolve(|probe: Probe, params: Params| async move {
            Ok(Target::find(&probe, params.path).await?.claim(()))
        })
        .build(|cx: Context, (target, ())| async move {
            let turn = READS.acquire(cx.caller()).await?;
            cx.blocking(turn.held_during(|| stat(target))).await?
        })
}

#[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
fn stat(target: Target) -> Result<Status, Error> {
    let stat = target.look()?.stat;
    let (seconds, millis) = (stat.st_mtime as i64, stat.st_mtime_nsec as i64 / 1_000_000);
    Ok(Status {
        path: target.path,
        kind: open::kind(&stat).into(),
        size: open::size(&stat),
        mode: format!("{:03o}", stat.st_mode & 0o7777),
        modified_ms: seconds.saturating_mul(1000).saturating_add(millis),
    })
}
