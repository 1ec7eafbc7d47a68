//! From the programs and paths that a sandbox names to real files.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::installation::{ProgramFiles, Variables};
use super::links::Links;
use super::{Access, Caches, Network, PathRule, Sandbox, system};

/// How long the system's files and the toolchains are taken to stay where they are. Finding them
/// takes about as long as a small command runs.
const CACHE_TTL: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(super) struct Resolved {
    pub(super) system: Vec<PathBuf>,
    pub(super) granted: Vec<PathRule>,
    pub(super) links: Links,
    pub(super) env: Variables,
    /// The toolchains' caches, which need not exist.
    pub(super) caches: BTreeSet<PathBuf>,
}

/// All that the search for programs depends on, besides the machine.
#[derive(Clone, PartialEq)]
pub(super) struct Search {
    /// Folders that are never granted whole: the private ones, and the home folder.
    pub(super) hidden: Vec<PathBuf>,
    /// Folders in which only an unmistakable installation is granted.
    pub(super) private: Vec<PathBuf>,
    pub(super) writable: Vec<PathBuf>,
    pub(super) has_private_caches: bool,
    toolchains: Vec<(OsString, PathBuf)>,
}

impl Sandbox {
    pub(super) fn resolve(&self) -> Resolved {
        let real = |path: &PathBuf| path.canonicalize().ok();
        let private: Vec<_> = self.hidden.iter().filter_map(real).collect();
        let writable = self.granted.iter().filter(|rule| rule.access == Access::Write);
        let search = Search {
            hidden: env::home_dir().iter().filter_map(real).chain(private.clone()).collect(),
            private,
            writable: writable.map(|rule| rule.path.clone()).collect(),
            has_private_caches: self.network == Network::Open || self.caches == Caches::Private,
            toolchains: self.toolchains.clone(),
        };
        let mut resolved = search.system_and_toolchains();
        resolved.add_programs(&search, &self.programs);
        for rule in &self.granted {
            let path = match rule.follows_links {
                true => resolved.links.follow(&rule.path),
                false => Some(rule.path.clone()),
            };
            resolved.granted.extend(path.map(|path| PathRule::exact(path, rule.access)));
        }
        self.linked.iter().for_each(|path| _ = resolved.links.follow(path));
        resolved
    }
}

impl Search {
    fn system_and_toolchains(&self) -> Resolved {
        static LAST: Mutex<Option<(Search, Instant, Resolved)>> = Mutex::new(None);
        if let Some((.., known)) =
            LAST.lock().as_ref().filter(|(it, at, _)| it == self && at.elapsed() < CACHE_TTL)
        {
            return known.clone();
        }
        let (began, mut resolved) = (Instant::now(), Resolved::default());
        resolved.system = system::readable(&self.hidden, &mut resolved.links);
        resolved.add_programs(self, &self.toolchains);
        resolved.links.clear_cache();
        *LAST.lock() = Some((self.clone(), began, resolved.clone()));
        resolved
    }
}

impl Resolved {
    fn add_programs(&mut self, search: &Search, programs: &[(OsString, PathBuf)]) {
        let mut needs = ProgramFiles::new(&self.system, search, &mut self.links);
        programs.iter().for_each(|(program, cwd)| needs.add_program(program, cwd));
        self.caches.append(&mut needs.caches);
        let (found, env) = needs.finish();
        let is_new = |path: &PathBuf| !self.granted.iter().any(|known| known.path == *path);
        let found: Vec<_> = found.into_iter().filter(is_new).collect();
        self.granted.extend(found.into_iter().map(|path| PathRule::exact(path, Access::Read)));
        self.env.extend(env);
    }
}
