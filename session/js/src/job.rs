//! What a host and its engine say to each other beside the door: one job in, one outcome out.

use serde::{Deserialize, Serialize};

use crate::{ScriptError, ScriptLimits};

/// The engine's descriptor for this exchange.
pub(crate) const CONTROL_FD: i32 = 4;

/// The most characters of a message, and of a trace.
pub(crate) const MAX_TEXT: usize = 4096;

/// The start of an extension's `text`.
pub(crate) fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(2 * MAX_TEXT)]
}

/// Room for a message and a trace in which every character is escaped.
pub(crate) const MAX_OUTCOME_BYTES: u64 = 16 * MAX_TEXT as u64;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) name: String,
    pub(crate) source: String,
    pub(crate) limits: ScriptLimits,
}

pub(crate) type Outcome = Result<(), Fault>;

#[derive(Serialize, Deserialize)]
pub(crate) enum Fault {
    Uncaught { message: String, trace: String },
    NeverSettles,
    Cpu { trace: String },
    Memory { trace: String },
    Stack { trace: String },
}

impl Fault {
    pub(crate) fn under(self, limits: &ScriptLimits) -> ScriptError {
        match self {
            Self::Uncaught { message, trace } => ScriptError::Uncaught { message, trace },
            Self::NeverSettles => ScriptError::NeverSettles,
            Self::Cpu { trace } => ScriptError::CpuLimit { limit: limits.cpu, trace },
            Self::Memory { trace } => {
                ScriptError::MemoryLimit { limit: limits.max_memory_bytes, trace }
            }
            Self::Stack { trace } => {
                ScriptError::StackLimit { limit: limits.max_stack_bytes, trace }
            }
        }
    }
}
