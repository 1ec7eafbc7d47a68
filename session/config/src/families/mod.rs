//! The families of methods, each behind its feature: how its section is read, and how it is added.

#![allow(unused_variables, reason = "which are used depends on the features")]

#[cfg(feature = "agents")]
mod agents;
#[cfg(feature = "bridge")]
mod bridge;
#[cfg(any(feature = "agents", feature = "mcp", feature = "tasks"))]
mod command;
#[cfg(feature = "exec")]
pub(crate) mod exec;
#[cfg(feature = "extensions")]
mod extensions;
#[cfg(feature = "mcp")]
mod mcp;
#[cfg(feature = "tasks")]
mod tasks;

use tenure::SessionBuilder;

use crate::section::{Result, Section};
use crate::{Config, ConfigError};

/// `exec` is what the sandbox's limits have left of `[exec]`.
pub(crate) fn read(file: &mut Section<'_>, exec: Section<'_>, config: &mut Config) -> Result<()> {
    #[cfg(feature = "exec")]
    {
        config.exec = exec.rest()?;
    }
    #[cfg(not(feature = "exec"))]
    exec.finish()?;
    #[cfg(feature = "llm")]
    {
        config.llm = file.section("llm")?.rest()?;
    }
    #[cfg(feature = "bridge")]
    bridge::read(file.section("bridge")?, config)?;
    #[cfg(feature = "agents")]
    config.families.push(Box::new(agents::read(file.section("agents")?)?));
    #[cfg(feature = "extensions")]
    config.families.push(Box::new(extensions::read(file.section("extensions")?)?));
    #[cfg(feature = "mcp")]
    config.families.push(Box::new(mcp::read(file.section("mcp")?)?));
    #[cfg(feature = "tasks")]
    config.families.push(Box::new(tasks::read(file.section("tasks")?)?));
    Ok(())
}

pub(crate) fn install(
    config: &Config,
    builder: SessionBuilder,
) -> std::result::Result<SessionBuilder, ConfigError> {
    #[cfg(feature = "exec")]
    let builder = builder.handlers(exec::handlers(config));
    #[cfg(feature = "llm")]
    let builder = builder.handlers(tenure_llm::handlers_with(config.llm.clone()));
    config.families.iter().try_fold(builder, |builder, family| family.install(config, builder))
}

#[cfg(any(feature = "extensions", feature = "tasks"))]
fn expand_home(path: std::path::PathBuf) -> std::path::PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path,
    }
}
