//! Finding the files that a program needs, from the way that its installation is laid out.

mod toolchains;

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::links::Links;
use super::resolve::Search;
use super::system::entries;
use crate::find_program;
pub(super) use toolchains::maven_folders;

/// Links and `#!` lines are followed this far, which also ends a loop of them.
const MAX_STEPS: usize = 40;
const LIBRARIES: [&str; 3] = ["lib", "lib64", "libexec"];
/// By these a version manager picks a version, looking upwards from the working folder.
const VERSION_FILES: [&str; 4] =
    [".python-version", ".node-version", ".ruby-version", ".tool-versions"];

pub(super) type Variables = BTreeMap<&'static str, OsString>;

pub(super) struct ProgramFiles<'a> {
    system: &'a [PathBuf],
    search: &'a Search,
    links: &'a mut Links,
    cwd: PathBuf,
    /// Files, and the working folders for which they were looked at.
    visited: BTreeSet<(PathBuf, PathBuf)>,
    paths: BTreeSet<PathBuf>,
    env: Variables,
    pub(super) caches: BTreeSet<PathBuf>,
}

impl<'a> ProgramFiles<'a> {
    pub(super) fn new(system: &'a [PathBuf], search: &'a Search, links: &'a mut Links) -> Self {
        let (cwd, visited, paths, env, caches) = Default::default();
        Self { system, search, links, cwd, visited, paths, env, caches }
    }

    pub(super) fn add_program(&mut self, program: &OsStr, cwd: &Path) {
        self.cwd = self.links.follow(cwd).unwrap_or_else(|| cwd.into());
        let mut pending: Vec<_> = find_program(program).into_iter().collect();
        pending.iter().for_each(|file| self.add_toolchain(file));
        if program.as_bytes().contains(&b'/') {
            // The host has named this very file, wherever its links lead.
            pending.extend(self.links.follow(&self.cwd.join(program)));
        }
        for _ in 0..MAX_STEPS {
            let Some(file) = pending.pop() else { break };
            let Some(file) = self.locate(&file) else { continue };
            // Many programs lead to the same shell.
            if !self.visited.insert((file.clone(), self.cwd.clone())) {
                continue;
            }
            let next = self.add_file(&file).unwrap_or_default();
            let is_trusted = !self.may_be_planted(&file);
            pending.extend(next.into_iter().filter(|next| is_trusted || self.is_installed(next)));
        }
    }

    /// The file's path, with no link in it but perhaps the last name.
    fn locate(&mut self, file: &Path) -> Option<PathBuf> {
        let folder = self.links.follow(&self.cwd.join(file.parent()?))?;
        Some(folder.join(file.file_name()?)).filter(|file| file.is_file())
    }

    /// Whether a guest or a command could have written `file`, as in an activated `.venv`.
    fn may_be_planted(&self, file: &Path) -> bool {
        let mut folders = self.search.private.iter().chain(&self.search.writable);
        folders.any(|folder| file.starts_with(folder))
    }

    /// Whether `file` lies where programs do. Its mode says nothing, as a command can change that.
    fn is_installed(&mut self, file: &Path) -> bool {
        self.locate(file).is_some_and(|file| {
            let in_folder = |name| file.parent().is_some_and(|folder| folder.ends_with(name));
            self.is_system(&file) || in_folder("bin") || in_folder("shims")
        })
    }

    /// The paths, none of which has a link in it or lies within another, and the variables.
    pub(super) fn finish(self) -> (Vec<PathBuf>, Variables) {
        let mut paths: Vec<_> = self.paths.into_iter().collect();
        paths.dedup_by(|path, earlier| path.starts_with(earlier));
        (paths, self.env)
    }

    /// Adds what lies around `file`, and returns the files that it leads to.
    fn add_file(&mut self, file: &Path) -> Option<Vec<PathBuf>> {
        let folder = file.parent()?;
        self.add_rustup(file);
        if !self.is_system(file) {
            self.add_installation(folder);
        }
        if let Some(target) = self.links.text_of(file) {
            return Some(vec![folder.join(target)]);
        }
        let interpreters = interpreters(file);
        self.add(file.into());
        interpreters
    }

    fn add_installation(&mut self, folder: &Path) {
        let (Some(prefix), Some(name)) = (folder.parent(), folder.file_name()) else { return };
        if name == "shims" && ["versions", "installs"].iter().any(|n| prefix.join(n).is_dir()) {
            self.add(prefix.into());
            self.add_version_files(&VERSION_FILES);
            self.pass_on("PYENV_VERSION");
        } else if name == "bin" {
            self.add_prefix(prefix);
            // A virtual environment made with copies has no link to the Python that it came from.
            if let Some(base) = base_of_virtual_environment(prefix) {
                self.add_prefix(&base);
            }
        }
    }

    fn add_prefix(&mut self, prefix: &Path) {
        let has = |name| prefix.join(name).exists();
        let pythons = entries(&prefix.join("lib"), "python3");
        let is_environment = has("pyvenv.cfg") || has("conda-meta");
        let is_runtime = has("include/node") || pythons.iter().any(|p| p.join("os.py").exists());
        self.add(prefix.join("pyvenv.cfg"));
        if self.holds_hidden(prefix) {
            // Its `bin` and `lib` are the user's own, as after `python -m venv .`.
            if is_environment || is_runtime {
                pythons.into_iter().for_each(|path| self.add(path));
            }
            return;
        }
        let mut add_all = |names: &[&str]| names.iter().for_each(|n| self.add(prefix.join(n)));
        if is_environment {
            // Elsewhere `share` may be `~/.local/share`, which holds keyrings.
            add_all(&["share", "ssl"]);
        }
        if is_environment || is_runtime {
            add_all(&["bin", "include"]);
        } else if self.search.private.iter().any(|folder| prefix.starts_with(folder)) {
            return;
        }
        LIBRARIES.iter().for_each(|name| self.add(prefix.join(name)));
        self.add_java_prefix(prefix);
    }

    fn add_version_files(&mut self, names: &[&str]) {
        let cwd = self.cwd.clone();
        let files = cwd.ancestors().flat_map(|folder| names.iter().map(|name| folder.join(name)));
        files.filter(|file| file.is_file()).for_each(|file| self.add(file));
    }

    fn pass_on(&mut self, name: &'static str) {
        self.env.extend(env::var_os(name).map(|value| (name, value)));
    }

    fn add(&mut self, path: PathBuf) {
        if !self.is_system(&path)
            && !self.holds_hidden(&path)
            && path.symlink_metadata().is_ok_and(|meta| !meta.is_symlink())
        {
            self.paths.insert(path);
        }
    }

    fn is_system(&self, path: &Path) -> bool {
        path.ancestors().any(|path| self.system.iter().any(|it| it.as_os_str() == path.as_os_str()))
    }

    fn holds_hidden(&self, path: &Path) -> bool {
        self.search.hidden.iter().any(|folder| folder.starts_with(path))
    }
}

fn base_of_virtual_environment(prefix: &Path) -> Option<PathBuf> {
    let settings = head(&prefix.join("pyvenv.cfg"), 4096)?;
    let home = str::from_utf8(&settings).ok()?.lines().find_map(|line| {
        let (key, value) = line.split_once('=')?;
        (key.trim() == "home").then_some(value.trim())
    })?;
    Some(Path::new(home).canonicalize().ok()?.parent()?.into())
}

/// The program on the `#!` line of `file` and, if that is `env`, the one that it would run.
fn interpreters(file: &Path) -> Option<Vec<PathBuf>> {
    let head = head(file, 256)?;
    let line = head.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let mut found = vec![PathBuf::from(OsStr::from_bytes(words.next()?))];
    if found.iter().any(|interpreter| interpreter.ends_with("env")) {
        let name = words.find(|word| !word.starts_with(b"-") && !word.contains(&b'='));
        found.extend(name.and_then(|name| find_program(OsStr::from_bytes(name)).ok()));
    }
    Some(found)
}

fn head(file: &Path, limit: u64) -> Option<Vec<u8>> {
    // Opening a FIFO would wait for ever.
    let file = file.is_file().then(|| File::open(file))?.ok()?;
    let mut bytes = Vec::with_capacity(4096);
    file.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
