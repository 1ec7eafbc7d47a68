//! Limits that the system enforces, for where QuickJS's own checks do not reach.

use std::io;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

use crate::ScriptLimits;

/// Stacks, the source, and one message on its way in or out.
const OVERHEAD_BYTES: u64 = 256 << 20;

pub(super) fn impose_cpu(limits: &ScriptLimits) -> io::Result<()> {
    // At least a second late, so that an interrupt, which can name the line, comes first.
    let seconds = limits.cpu.as_secs().saturating_add(1 + u64::from(limits.cpu.subsec_nanos() > 0));
    // The system counts in nanoseconds, which must not overflow.
    let seconds = seconds.min(u32::MAX.into());
    lower(Resource::Cpu, seconds, seconds + 1)
}

pub(super) fn impose_memory(limits: &ScriptLimits) -> io::Result<()> {
    // The heap, the replies that wait, and as much again for the allocator's waste.
    let bytes = (limits.max_memory_bytes as u64).saturating_mul(4).saturating_add(OVERHEAD_BYTES);
    lower(Resource::Data, bytes, bytes)?;
    lower(Resource::Core, 0, 0)
}

fn lower(resource: Resource, soft: u64, hard: u64) -> io::Result<()> {
    let old = getrlimit(resource);
    let least = |old: Option<u64>, new| Some(old.map_or(new, |old| old.min(new)));
    let new = Rlimit { current: least(old.current, soft), maximum: least(old.maximum, hard) };
    Ok(setrlimit(resource, new)?)
}

/// How long this process has computed.
pub(super) fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}
