//! From a scope's rules and the settings to a command's sandbox.

mod blocked;
mod by_name;
mod caches;
mod confined;
mod created;
mod file_rules;
mod files;
mod git;
pub(crate) mod glob;
mod inspect;
mod new_files;
mod paths;
mod scan;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tenure_fs::{Root, Screen};
use tenure_kernel::{Authority, Error};
use tenure_process::{Access, Sandbox, Support, Watch};

use crate::rules::{command_resource, names_program};
use crate::{Changes, EnsureLive, Settings};
pub use blocked::Blocked;
pub(crate) use caches::caches_for;
pub(crate) use confined::Confined;
use file_rules::{Findings, RuleSource};
use files::{Files, Reason};
use git::{Git, GitAccess, Repositories};
pub use git::{git_folder, is_git_folder};
pub use inspect::Preview;
use paths::ConfiguredPaths;
pub(crate) use paths::{make_missing_folders, missing_folders};
use scan::Scan;
pub(crate) use scan::ScanCache;

/// Scripts, shells and build tools reach for these, and they are often installed in the home folder.
/// Wherever the host's `PATH` finds them, they count as a part of the system.
const TOOLCHAINS: [&str; 6] = ["python3", "node", "bun", "cargo", "java", "mvn"];

/// What a command runs.
pub(crate) struct Programs<'a> {
    pub(crate) argv: &'a [String],
    /// The commands of a shell line.
    pub(crate) inner: &'a [Vec<String>],
    pub(crate) cwd: &'a Path,
    /// Files that it may read whatever the rules say, even if they are the host's own.
    pub(crate) readable: &'a [PathBuf],
}

impl Programs<'_> {
    fn commands(&self) -> impl Iterator<Item = &[String]> {
        [self.argv].into_iter().chain(self.inner.iter().map(Vec::as_slice))
    }
}

/// Its methods block.
pub(crate) struct Confiner<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) root: &'a Root,
    pub(crate) authority: &'a Authority,
    /// `None` for a preview, which keeps no scan.
    pub(crate) scans: Option<&'a ScanCache>,
    pub(crate) changes: Option<&'a Changes>,
    pub(crate) screen: Option<&'a Arc<dyn Screen>>,
    pub(crate) ensure_live: EnsureLive<'a>,
}

impl Confiner<'_> {
    /// Adds to `sandbox`.
    pub(crate) fn confine(
        &self,
        sandbox: Sandbox,
        programs: &Programs<'_>,
    ) -> Result<(Sandbox, Arc<Confined>), Error> {
        let (root, own_files) = (self.root.path(), self.root.protected_paths());
        let configured = ConfiguredPaths::new(self.settings, self.root);
        // A preview changes nothing.
        if self.scans.is_some() {
            let may_reach =
                |path: &Path| path.starts_with(root) || configured.allow(path, Access::Read);
            self.root.host_files().create_directories(may_reach);
        }
        let source = RuleSource::new(self.root, self.authority, &configured);
        let scan = match self.scans {
            Some(scans) => scans.of(self.root, source),
            None => Scan::once(self.root, source),
        };
        let (findings, updates) = scan.findings_now(self.ensure_live)?;
        let mut files = self.by_rules_and_settings(&scan, &findings, &configured);
        let original = self.root.original();
        let has_open_folders = original.is_some()
            && Support::detect().has_broker()
            && new_files::open_folders(root, &scan.rules, &mut files);
        self.withhold_host_files(&mut files);
        let mut readable: Vec<_> =
            programs.readable.iter().filter_map(|file| file.canonicalize().ok()).collect();
        // A folder's denied files stay denied, and what can be read already may be writable too.
        readable.retain(|file| file.is_file() && !files.allows(file, Access::Read));
        readable.iter().for_each(|file| files.make_read_only(file));
        for path in
            paths::cargo_credentials().filter(|it| !configured.iter().any(|(path, _)| path == it))
        {
            files.withhold(&path, Access::Read, None);
        }

        let commands = || programs.commands();
        let runs_git =
            commands().any(|argv| self.is_git_program(argv)) && !commands().any(removes_repository);
        let git = Git { untrusted: files.writable().chain([root]).map(Into::into).collect() };
        let access = GitAccess::default();
        let original_findings = match original.filter(|_| scan.rules.limits_reading()) {
            Some(original) => scan.findings_in_original(original, self.ensure_live)?,
            None => &Findings::new(),
        };
        let repositories = Repositories {
            root,
            original,
            original_findings,
            own_files,
            rules: &scan.rules,
            settings: self.settings,
            ensure_live: self.ensure_live,
            cache: &scan.git,
            git,
            runs_git,
            configured: &configured,
            files: &mut files,
            access,
            open_histories: Vec::new(),
        };
        let mut git = repositories.decide(&findings)?;

        let mut sandbox = files.add_to(sandbox.hide(root));
        sandbox = own_files.iter().fold(sandbox, Sandbox::hide);
        let chosen = commands().filter(|argv| self.host_chose_program(argv)).map(|argv| &*argv[0]);
        sandbox = chosen.fold(sandbox, |it, program| it.program(program, programs.cwd));
        sandbox = TOOLCHAINS.iter().fold(sandbox, |it, name| it.toolchain(name, programs.cwd));
        for (name, contents) in std::mem::take(&mut git.home_files) {
            sandbox = sandbox.home_file(name, contents);
        }
        // A setting may lead through a link, which a command must then find as well.
        for setting in self.settings.read.iter().chain(&self.settings.write) {
            sandbox = sandbox.keep_links(paths::expand(setting, self.root));
        }

        let is_near = |own: &&PathBuf| {
            own.starts_with(root) || own.parent().is_some_and(|it| files.allows(it, Access::Read))
        };
        let own_files = Vec::from_iter(own_files.iter().filter(is_near).cloned());
        let reads_all = files.allows(root, Access::Read)
            && !scan.rules.limits_reading()
            && git.index.is_none()
            && own_files.is_empty();
        let watch = if reads_all { Watch::Writes } else { Watch::ReadsAndWrites };
        let confined = Arc::new(Confined {
            root: root.into(),
            is_copy: original.is_some(),
            has_open_folders,
            authority: self.authority.clone(),
            scan,
            findings,
            updates: Some(updates).into(),
            files,
            configured,
            own_files,
            readable,
            screen: self.screen.cloned(),
            changes: self.changes.cloned(),
            created: Default::default(),
            git,
            runs_git,
        });
        Ok((sandbox.watch(watch).withhold_by_name(confined.clone()), confined))
    }

    /// No rule or setting grants the host's own files, or anything in them.
    fn withhold_host_files(&self, files: &mut Files) {
        let own = self.root.host_files();
        let read_only = own.read_only(|folder| files.allows(folder, Access::Write));
        // A path such as `../config` passes through the root, which must stay writable.
        let read_only = read_only.into_iter().filter(|path| !self.root.path().starts_with(path));
        let private = own.private().iter().map(|path| (path.as_path(), Access::Read));
        for (path, lost) in private.chain(read_only.map(|path| (path, Access::Write))) {
            files.take_grants(|granted, access| granted.starts_with(path) && lost <= access);
            files.withhold_for(path, lost, Reason::new("it is one of the host's own files", None));
        }
    }

    fn by_rules_and_settings(
        &self,
        scan: &Scan,
        findings: &Findings,
        configured: &ConfiguredPaths,
    ) -> Files {
        let (root, rules) = (self.root.path(), &scan.rules);
        let mut files = Files::default();
        for (path, access) in configured.iter() {
            files.grant(path, Access::Read);
            files.grant(path, access);
        }
        let withhold = |files: &mut Files, path: &Path, lost: Access| {
            // The settings' paths are granted whatever the rules say.
            match configured.iter().filter(|(top, _)| path.starts_with(top)).map(|(_, it)| it).max()
            {
                Some(Access::Write) => {}
                Some(_) => files.withhold(path, Access::Write, None),
                None => files.withhold(path, lost, None),
            }
        };
        for (path, finding) in findings {
            let path = PathBuf::from_iter(root.iter().chain(path));
            finding.rights.gained(finding.above).for_each(|access| files.grant(&path, access));
            if let Some(lost) = finding.rights.lost(finding.above) {
                withhold(&mut files, &path, lost);
            }
        }
        let is_missing = |path: &&Path| root.join(path).symlink_metadata().is_err();
        for path in rules.literal_limits().filter(is_missing) {
            let is_hidden = rules.limit_on(path, Access::Read).is_some();
            let lost = if is_hidden { Access::Read } else { Access::Write };
            withhold(&mut files, &root.join(path), lost);
        }
        files
    }

    /// A file of the guest's that is called `git` is not Git.
    fn is_git_program(&self, argv: &[String]) -> bool {
        let is_installed = |program: &Path| {
            let is_there =
                |found: PathBuf| found.canonicalize().ok() == program.canonicalize().ok();
            program.is_absolute()
                && !program.starts_with(self.root.path())
                && program.ends_with("git")
                && (program.starts_with("/usr")
                    || tenure_process::find_program("git").is_ok_and(is_there))
        };
        argv.first().is_some_and(|program| program == "git" || is_installed(program.as_ref()))
    }

    /// A program is given what its links and its `#!` line lead to, so it must not be a file that
    /// a guest made or picked.
    fn host_chose_program(&self, argv: &[String]) -> bool {
        let Some(program) = argv.first() else { return false };
        !program.contains('/')
            || program.starts_with('/')
                && !Path::new(program).starts_with(self.root.path())
                && names_program(self.authority, command_resource(argv).as_str())
    }
}

/// Agents often run `rm -rf .git && git init`. That the line also runs Git must not allow it.
fn removes_repository(argv: &[String]) -> bool {
    let names_one = |word: &String| Path::new(word).file_name().is_some_and(git::is_git);
    matches!(argv, [program, words @ ..] if Path::new(program).ends_with("rm") && words.iter().any(names_one))
}
