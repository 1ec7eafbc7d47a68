use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{ScriptError, size};

/// The bounds of one script. Start from [`ScriptLimits::default`] and change what you need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScriptLimits {
    /// How long it may compute, in all; waiting is free. A built-in that cannot be interrupted is
    /// killed within two seconds more. Default: 10 seconds.
    pub cpu: Duration,
    /// How long it may run, waiting included. Default: 1 hour.
    pub time: Duration,
    /// The size of its heap, and also of the replies that it has not yet taken. At least
    /// [`MIN_MEMORY_BYTES`](Self::MIN_MEMORY_BYTES). Default: 256 MiB.
    pub max_memory_bytes: usize,
    /// The size of its call stack, within [`STACK_BYTES`](Self::STACK_BYTES). Default: 8 MiB.
    pub max_stack_bytes: usize,
}

impl ScriptLimits {
    /// The least memory in which the engine is sure to start.
    pub const MIN_MEMORY_BYTES: usize = 4 << 20;
    /// The stack sizes that the engine can enforce.
    pub const STACK_BYTES: std::ops::RangeInclusive<usize> = 256 << 10..=16 << 20;

    /// Fails with [`ScriptError::Invalid`] if a size is out of range.
    pub fn check(&self) -> Result<(), ScriptError> {
        let problem = if self.max_memory_bytes < Self::MIN_MEMORY_BYTES {
            format!("the memory limit must be at least {}", size(Self::MIN_MEMORY_BYTES))
        } else if !Self::STACK_BYTES.contains(&self.max_stack_bytes) {
            let (least, most) = Self::STACK_BYTES.into_inner();
            format!("the stack limit must be from {} to {}", size(least), size(most))
        } else {
            return Ok(());
        };
        Err(ScriptError::Invalid(problem))
    }
}

impl Default for ScriptLimits {
    fn default() -> Self {
        Self {
            cpu: Duration::from_secs(10),
            time: Duration::from_secs(3600),
            max_memory_bytes: 256 << 20,
            max_stack_bytes: 8 << 20,
        }
    }
}
