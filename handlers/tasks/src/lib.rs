//! Background work in Git worktrees, which lands only when a person says so.

#![forbid(unsafe_code)]
