//! The files of a project that usually hold secrets.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use globset::Glob;
use tenure::{Mask, Rule, Verdict};
use tenure_exec::SecretFiles;
use tenure_fs::Root;
use tenure_support::text;
use walkdir::{DirEntry, WalkDir};

use super::{ORIGIN, git_credentials};
use crate::{Config, ConfigError};

/// Denied wherever they lie. `*.pem` is not among them: Python's root certificates are in one, and
/// many projects track such files for their tests. The last line has the copies that editors make.
const NAMES: &str = ".env .env.local .env.*.local .env.dev .env.development .env.prod \
    .env.production .env.staging .dev.vars .aws .gnupg .ssh .git-credentials .netrc .pgpass .pypirc \
    master.key *.tfstate *.tfstate.backup id_dsa id_ecdsa id_ed25519 id_rsa \
    .env*~ #.env*# .env*.sw[a-p] .env*.bak .env*.old .env*.orig .env*.save";

/// With the endings in [`is_suspect`], these are as often harmless. So they are denied only if they
/// seem to hold a secret.
const SUSPECTS: [&str; 6] = [
    ".claude/settings.local.json",
    ".envrc",
    ".npmrc",
    ".yarnrc.yml",
    "credentials.json",
    "secrets.json",
];

/// Folders of other people's packages, which are large, and whose keys are for their tests.
const INSTALLED: [&str; 2] = ["node_modules", "site-packages"];
/// The same, but often tracked. A build may check that each of their files is there.
const COPIED: [&str; 3] = ["target", "third_party", "vendor"];

/// Files of passwords with no `=` or `:` after a telling name.
const UNLABELLED: [&str; 2] = [".netrc", ".pgpass"];

const MAX_BYTES: usize = 64 << 10;

pub(super) static MASK: LazyLock<Mask> = LazyLock::new(Mask::from_env);

impl Config {
    /// Denies the secret files in the root, but for those that an allow rule names. This blocks.
    pub(crate) fn deny_secret_files(&mut self) -> Result<(), ConfigError> {
        let Ok(root) = Root::open(&self.root) else { return Ok(()) };
        if self.rules.iter().any(|(_, origin)| origin == ORIGIN) {
            return Ok(());
        }
        let Survey { harmless, mut secret, denied, repositories } = Survey::of(&root, &self.exec);
        let root = root.path();
        for file in git_credentials::with_credentials(root, &repositories) {
            secret.push(file.name);
            self.exec.stand_ins.insert(file.path, file.stand_in);
        }

        let allows = self.rules.iter().map(|(rule, _)| rule);
        let allows = allows.filter(|it| it.verdict() == Verdict::Allow && it.names("fs.read"));
        let is_there = |name: &&str| root.join(name).exists() || secret.iter().any(|it| it == name);
        let named = allows.filter_map(|it| it.resource()).filter(is_there);
        let allowed = BTreeSet::from_iter(named.map(str::to_owned));
        let open = allowed.iter().cloned().chain(harmless).collect();
        let (paths, names) = patterns(root, secret, &open);
        let left_to_rules = allowed.into_iter().chain(denied).map(PathBuf::from).collect();
        self.exec.secret_files = Some(Arc::new(InHistory { names: names.clone(), left_to_rules }));
        let mut patterns = paths.iter().chain([&names]);
        patterns.try_for_each(|it| self.add_rule(Verdict::Deny, &format!("fs.*:{it}"), ORIGIN))
    }
}

/// Judges a file in an earlier commit as if it were in the root, just as Git has it.
#[derive(Debug)]
struct InHistory {
    /// The pattern that denies the [`NAMES`].
    names: String,
    /// What an allow rule opens, and what is denied now: an earlier version may be much the same.
    left_to_rules: BTreeSet<PathBuf>,
}

impl SecretFiles for InHistory {
    fn is_suspect(&self, name: &Path) -> bool {
        (has_secret_name(name) || is_suspect(name) && !is_likely_a_tests(name))
            && !self.left_to_rules.contains(name)
    }

    fn is_precaution(&self, rule: &Rule) -> bool {
        rule.resource() == Some(&self.names)
    }

    fn holds_secret(&self, name: &Path, content: &[u8]) -> bool {
        holds_secret(name, content)
    }
}

/// What a look through the root has found, by paths from the root.
#[derive(Default)]
struct Survey {
    /// What has a secret's name and is none. Denying a file that Git tracks would close the history.
    harmless: Vec<String>,
    /// What has no such name, and holds a secret all the same.
    secret: Vec<String>,
    /// What has a secret's name, and is not known to be harmless.
    denied: Vec<String>,
    /// The folders that have a `.git`, by their absolute paths.
    repositories: Vec<PathBuf>,
}

impl Survey {
    fn of(root: &Root, commands: &tenure_exec::Settings) -> Self {
        let top = root.path();
        let (mut survey, mut named, mut suspects) = (Self::default(), Vec::new(), Vec::new());
        let is_searched = |entry: &DirEntry| {
            let folder =
                entry.path().parent().filter(|_| entry.depth() > 1).and_then(Path::file_name);
            !folder.is_some_and(|it| it == ".git" || is_among(&INSTALLED, it))
        };
        for entry in WalkDir::new(top).min_depth(1).into_iter().filter_entry(is_searched).flatten()
        {
            let name = || within(top, entry.path());
            if entry.file_name() == ".git" {
                survey.repositories.extend(entry.path().parent().map(Path::to_owned));
            } else if !has_secret_name(entry.path()) {
                suspects.extend(
                    entry.path().strip_prefix(top).is_ok_and(is_suspect).then(name).flatten(),
                );
            } else if entry.path_is_symlink() {
                survey.secret.extend(real_name(top, entry.path()));
            } else if entry.path().join("pyvenv.cfg").is_file() {
                survey.harmless.extend(name());
            } else {
                named.extend(name());
            }
        }
        suspects.retain(|name| top.join(name).is_file() && file_holds_secret(&top.join(name)));

        let nested = suspects.iter().filter(|name| is_likely_a_tests(name.as_ref()));
        let asked = Vec::from_iter(named.iter().chain(nested).map(String::as_str));
        let shared = BTreeSet::from_iter(commands.tracked_unchanged(root, &asked));
        let is_harmless =
            |name: &String| shared.contains(&**name) && !file_holds_secret(&top.join(name));
        let (harmless, denied): (Vec<_>, _) = named.iter().cloned().partition(is_harmless);
        survey.harmless.extend(harmless);
        survey.denied = denied;
        let unshared = suspects.iter().filter(|name| !shared.contains(&***name));
        survey.secret.extend(unshared.filter_map(|name| real_name(top, &top.join(name))));
        survey
    }
}

/// The resource parts of the rules that deny the `secret` paths, and of the one for the [`NAMES`].
/// They leave out the `open` paths.
fn patterns(root: &Path, secret: Vec<String>, open: &BTreeSet<String>) -> (Vec<String>, String) {
    // A rule has no exceptions, so the namesakes of an open file are denied one by one.
    let is_opened = |name: &&str| open.iter().map(Path::new).any(has_name([*name]));
    let (opened, whole): (Vec<_>, Vec<_>) = NAMES.split(' ').partition(is_opened);
    let (whole, namesakes) = match find(root, &opened) {
        Some(namesakes) => (whole, namesakes),
        None => (NAMES.split(' ').collect(), Vec::new()),
    };
    let spell = |path: String| tenure_fs::READ.on(path).suggested_pattern();
    let paths = namesakes.into_iter().chain(secret).filter(|it| !open.contains(it));
    (paths.filter_map(spell).collect(), format!("**/{{{}}}", whole.join(",")))
}

/// Rewords a refusal that quotes the rule for the [`NAMES`], which is too long to read.
pub(super) fn reword(refusal: &str) -> Option<String> {
    let (action, rule) = refusal.split_once(": the rule `fs.*:**/{")?;
    let is_ours =
        rule.split_once('}')?.0.split(',').all(|name| NAMES.split(' ').any(|it| it == name));
    is_ours.then(|| format!("{action} (a secret file): `--allow fs.read:PATH` opens one"))
}

fn has_secret_name(path: &Path) -> bool {
    static MATCHER: LazyLock<Box<dyn Fn(&Path) -> bool + Send + Sync>> =
        LazyLock::new(|| Box::new(has_name(NAMES.split(' '))));
    MATCHER(path)
}

fn has_name<'a, N: IntoIterator<Item = &'a str>>(globs: N) -> impl Fn(&Path) -> bool + use<N> {
    let any = format!("{{{}}}", Vec::from_iter(globs).join(","));
    let glob = Glob::new(&any).map(|it| it.compile_matcher()).ok();
    move |path| glob.as_ref().zip(path.file_name()).is_some_and(|(glob, name)| glob.is_match(name))
}

/// All that has one of `names`, unless some of the root cannot be searched.
fn find(root: &Path, names: &[&str]) -> Option<Vec<String>> {
    if names.is_empty() {
        return Some(Vec::new());
    }
    let is_wanted = has_name(names.iter().copied());
    let entries = WalkDir::new(root).into_iter().filter_entry(|it| it.file_name() != ".git");
    let entries = entries.filter(|it| it.as_ref().map_or(true, |it| is_wanted(it.path())));
    entries.map(|entry| within(root, entry.ok()?.path())).collect()
}

pub(super) fn within(root: &Path, path: &Path) -> Option<String> {
    path.strip_prefix(root).ok()?.to_str().map(str::to_owned)
}

/// Rules judge a link by what it leads to.
fn real_name(root: &Path, path: &Path) -> Option<String> {
    within(root, &path.canonicalize().ok()?).filter(|it| !it.is_empty())
}

pub(super) fn is_among(names: &[&str], name: &OsStr) -> bool {
    names.iter().any(|it| name == *it)
}

fn is_suspect(path: &Path) -> bool {
    let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
    let is_sample = |part| ["defaults", "dist", "example", "sample", "template"].contains(&part);
    let has_ending = [".env", ".key", ".p12", ".pem", ".pfx"].iter().any(|it| name.ends_with(it));
    let has_name = SUSPECTS.iter().any(|it| path.ends_with(it))
        || (name.starts_with(".env.") || has_ending) && !name.split(['.', '-', '_']).any(is_sample);
    has_name && !path.iter().any(|part| is_among(&COPIED, part) || is_among(&INSTALLED, part))
}

/// Below the top, a suspect that Git shares is most likely a test's.
fn is_likely_a_tests(name: &Path) -> bool {
    name.iter().count() > 1 && !is_among(&SUSPECTS, name.as_os_str())
}

fn file_holds_secret(file: &Path) -> bool {
    let mut start = Vec::new();
    let read =
        File::open(file).and_then(|it| it.take(MAX_BYTES as u64 + 1).read_to_end(&mut start));
    read.is_err() || holds_secret(file, &start)
}

/// It goes by lines, since a mask also cuts what is long. What is no small text may hold anything.
fn holds_secret(name: &Path, content: &[u8]) -> bool {
    let has_ending = |endings| name.extension().is_some_and(|it| is_among(endings, it));
    if content.len() > MAX_BYTES {
        // No key is that large: it is a bundle of certificates, or a presentation.
        return !has_ending(&["key", "pem"]);
    }
    // Nothing in these tells a secret from other text.
    if has_ending(&["key"]) || name.file_name().is_some_and(|it| is_among(&UNLABELLED, it)) {
        return true;
    }
    // As in `_authToken=${NPM_TOKEN}`, or `export TOKEN=$(pass show token)`.
    let only_refers = |line: &str| {
        let value = line.split_once('=').map_or("", |(_, value)| value.trim().trim_matches('"'));
        let between = |open, close| value.strip_prefix(open)?.strip_suffix(close);
        let is_name = |it: &str| it.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        let is_lookup = |it: &str| {
            !it.contains(['(', '=']) && !it.starts_with("echo") && !it.starts_with("printf")
        };
        between("${", '}').is_some_and(is_name) || between("$(", ')').is_some_and(is_lookup)
    };
    text::decode(content).map_or(true, |text| {
        text.contains("PRIVATE KEY-----")
            || text.lines().any(|line| !only_refers(line) && MASK.apply(line) != line)
    })
}
