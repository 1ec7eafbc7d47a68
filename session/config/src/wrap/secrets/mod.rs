//! The files of a project that usually hold secrets.

mod forms;
mod git_credentials;
mod history;
mod screen;
mod signs;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tenure::Verdict;
use tenure_fs::Root;
use walkdir::{DirEntry, WalkDir};

use super::ORIGIN;
use crate::{Config, ConfigError};
use git_credentials::GitFolders;
use history::InHistory;
use screen::SecretScreen;
use signs::{INSTALLED, NAMES, NameSet, has_secret_name, is_among, is_suspect};

impl Config {
    /// Denies the secret files in the root, but for those that an allow rule names. This blocks.
    pub(crate) fn deny_secret_files(&mut self) -> Result<(), ConfigError> {
        let Ok(root) = Root::open(&self.root) else { return Ok(()) };
        if self.families.wrap.screen.is_some() {
            return Ok(());
        }
        let Survey { harmless, mut secret, repositories } = Survey::of(&root, &self.exec);
        let (top, git) = (root.path(), GitFolders::new(root.path(), &repositories));
        secret.extend(git.files_with_credentials());

        let allows = self.rules.iter().map(|(rule, _)| rule);
        let allows = allows.filter(|it| it.verdict() == Verdict::Allow && it.names("fs.read"));
        let named = allows.filter_map(|it| it.resource());
        let is_there = |name: &&str| top.join(name).exists() || secret.iter().any(|it| it == name);
        let allowed = Vec::from_iter(named.clone().filter(is_there));
        let open = allowed.iter().copied().chain(harmless.iter().map(|it| &**it)).collect();
        let (paths, names) = patterns(top, &secret, &open);

        let left_to_rules = secret.iter().map(|it| &**it).chain(allowed).map(Into::into).collect();
        let screen = SecretScreen::new(root.clone(), self.exec.clone(), git, named, &harmless);
        self.families.wrap.screen = Some(Arc::new(screen));
        self.exec.secret_files = Some(Arc::new(InHistory { names: names.clone(), left_to_rules }));
        let mut patterns = paths.iter().chain([&names]);
        patterns.try_for_each(|it| self.add_rule(Verdict::Deny, &format!("fs.*:{it}"), ORIGIN))
    }
}

/// What a look through the root has found, by paths from the root.
#[derive(Default)]
struct Survey {
    /// What looks like a secret and is none. Denying a file that Git tracks would close the history.
    harmless: Vec<String>,
    secret: Vec<String>,
    /// The folders that have a `.git`, by their absolute paths.
    repositories: Vec<PathBuf>,
}

impl Survey {
    fn of(root: &Root, commands: &tenure_exec::Settings) -> Self {
        let (top, mut survey, mut files) = (root.path(), Self::default(), Vec::new());
        let mut old_heads = Vec::new();
        let is_searched = |entry: &DirEntry| {
            let folder =
                entry.path().parent().filter(|_| entry.depth() > 1).and_then(Path::file_name);
            !folder.is_some_and(|it| it == ".git" || is_among(&INSTALLED, it))
        };
        for entry in WalkDir::new(top).min_depth(1).into_iter().filter_entry(is_searched).flatten()
        {
            let path = entry.path();
            if entry.file_name() == ".git" {
                survey.repositories.extend(path.parent().map(Path::to_owned));
            } else if signs::is_old_git_folder(top, path) {
                old_heads.extend(within(top, &path.join("HEAD")));
            } else if !has_secret_name(path) {
                files.extend(within(top, path).filter(|name| is_suspect(name.as_ref())));
            } else if entry.path_is_symlink() {
                survey.secret.extend(real_name(top, path));
            } else if path.join("pyvenv.cfg").is_file() {
                survey.harmless.extend(within(top, path));
            } else {
                files.extend(within(top, path));
            }
        }
        let secret = secret_among(root, commands, &files);
        survey.secret.extend(secret.iter().filter_map(|name| real_name(top, &top.join(name))));
        survey.harmless.extend(files.iter().filter(|name| !secret.contains(&***name)).cloned());
        survey.add_old_histories(root, commands, &old_heads);
        survey
    }

    /// People set a `.git` aside when they have committed a secret. One that is tracked is a test's,
    /// and a `.git` file may name one that is in use.
    fn add_old_histories(
        &mut self,
        root: &Root,
        commands: &tenure_exec::Settings,
        heads: &[String],
    ) {
        let heads = Vec::from_iter(heads.iter().map(|it| &**it));
        let tracked = commands.tracked_unchanged(root, &heads);
        let is_in_use = |folder: &&str| {
            let mut used = self.repositories.iter().filter_map(|it| tenure_exec::git_folder(it));
            used.any(|it| it == root.path().join(folder))
        };
        let old = heads.iter().filter(|it| !tracked.contains(it));
        let old = old.filter_map(|it| it.strip_suffix("/HEAD")).filter(|it| !is_in_use(it));
        self.secret.extend(Vec::from_iter(old.map(str::to_owned)));
    }
}

/// Which to deny of `files`, each of which has a secret's name or is a suspect. This blocks.
fn secret_among<'a>(
    root: &Root,
    commands: &tenure_exec::Settings,
    files: &'a [String],
) -> BTreeSet<&'a str> {
    let (mut secret, mut unless_shared) = (BTreeSet::new(), Vec::new());
    for name in files {
        let file = root.path().join(name);
        let is_open_if_shared = match (has_secret_name(&file), signs::file_holds_secret(&file)) {
            (true, holds_secret) => !holds_secret,
            (false, true) if file.is_file() => signs::is_likely_a_tests(name.as_ref()),
            (false, _) => continue,
        };
        secret.insert(&**name);
        unless_shared.extend(is_open_if_shared.then_some(&**name));
    }
    &secret - &BTreeSet::from_iter(commands.tracked_unchanged(root, &unless_shared))
}

/// The resource parts of the rules that deny the `secret` paths, and of the one for the [`NAMES`].
/// They leave out the `open` paths.
fn patterns(root: &Path, secret: &[String], open: &BTreeSet<&str>) -> (Vec<String>, String) {
    // A rule has no exceptions, so the namesakes of an open file are denied one by one.
    let open_names = Vec::from_iter(open.iter().map(Path::new).filter(|it| has_secret_name(it)));
    let is_opened = |glob: &&str| open_names.iter().any(|it| NameSet::new([*glob]).names(it));
    let (opened, whole): (Vec<_>, Vec<_>) = NAMES.split(' ').partition(is_opened);
    let (whole, namesakes) = match find(root, &opened) {
        Some(namesakes) => (whole, namesakes),
        None => (NAMES.split(' ').collect(), Vec::new()),
    };
    let spell = |path: &String| tenure_fs::READ.on(path).suggested_pattern();
    let others = secret.iter().filter(|it| !has_secret_name(it.as_ref()));
    let paths = namesakes.iter().chain(others).filter(|it| !open.contains(&***it));
    (paths.filter_map(spell).collect(), format!("**/{{{}}}", whole.join(",")))
}

/// Rewords a refusal that quotes the rule for the [`NAMES`], which is too long to read.
pub(super) fn reword(refusal: &str) -> Option<String> {
    let (action, rule) = refusal.split_once(": the rule `fs.*:**/{")?;
    let is_ours =
        rule.split_once('}')?.0.split(',').all(|name| NAMES.split(' ').any(|it| it == name));
    is_ours.then(|| format!("{action} (a secret file): `--allow fs.read:PATH` opens one"))
}

/// All that has one of `names`, unless some of the root cannot be searched.
fn find(root: &Path, names: &[&str]) -> Option<Vec<String>> {
    if names.is_empty() {
        return Some(Vec::new());
    }
    let wanted = NameSet::new(names.iter().copied());
    let entries = WalkDir::new(root).into_iter().filter_entry(|it| it.file_name() != ".git");
    let entries = entries.filter(|it| it.as_ref().map_or(true, |it| wanted.names(it.path())));
    entries.map(|entry| within(root, entry.ok()?.path())).collect()
}

fn within(root: &Path, path: &Path) -> Option<String> {
    path.strip_prefix(root).ok()?.to_str().map(str::to_owned)
}

/// Rules judge a link by what it leads to.
fn real_name(root: &Path, path: &Path) -> Option<String> {
    within(root, &path.canonicalize().ok()?).filter(|it| !it.is_empty())
}
