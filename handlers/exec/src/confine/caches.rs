//! What a command that may download has of the toolchains' caches.

use std::path::Path;

use tenure_kernel::Authority;
use tenure_process::{Backend, Caches, SandboxSettings, Support};

use super::Programs;

/// Only namespaces can let a command both read a cache and add to it. Without them, one that runs
/// Cargo or Maven starts with empty caches, unless it says that it works offline.
pub(crate) fn caches_for(
    programs: &Programs<'_>,
    authority: &Authority,
    sandbox: SandboxSettings,
) -> Caches {
    let downloads = |argv: &[String]| {
        argv.first()
            .is_some_and(|it| ["cargo", "mvn"].iter().any(|name| Path::new(it).ends_with(name)))
            && !argv.iter().any(|word| matches!(word.as_str(), "--offline" | "--frozen" | "-o"))
    };
    match Support::detect().choose(sandbox.backend) {
        _ if !tenure_net::may_reach_other_hosts(authority) => Caches::ReadOnly,
        Ok(Backend::Namespaces) => Caches::Layered,
        _ if programs.commands().any(downloads) => Caches::Private,
        _ => Caches::ReadOnly,
    }
}
