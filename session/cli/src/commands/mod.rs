//! One module for each subcommand.

pub(crate) mod call;
pub(crate) mod check;
pub(crate) mod doctor;
pub(crate) mod run;
pub(crate) mod serve;
