//! Subagents, messages, schedules and goals under their parent's authority.

#![forbid(unsafe_code)]
