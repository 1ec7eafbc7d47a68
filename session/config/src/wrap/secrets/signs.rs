//! The names and contents by which a secret file is known.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use globset::{Glob, GlobMatcher};
use tenure::Mask;
use tenure_support::secrets::is_template;
use tenure_support::text;

/// Denied wherever they lie. `*.pem` is not among them: Python's root certificates are in one, and
/// many projects track such files for their tests. The last line has the copies that editors make.
pub(super) const NAMES: &str = ".env .env.local .env.*.local .env.dev .env.development .env.prod \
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
pub(super) const INSTALLED: [&str; 2] = ["node_modules", "site-packages"];
/// The same, but often tracked. A build may check that each of their files is there.
const COPIED: [&str; 3] = ["target", "third_party", "vendor"];

/// Files of passwords with no `=` or `:` after a telling name.
const UNLABELLED: [&str; 2] = [".netrc", ".pgpass"];

const MAX_BYTES: usize = 64 << 10;

pub(super) static MASK: LazyLock<Mask> = LazyLock::new(Mask::from_env);

pub(super) fn has_secret_name(path: &Path) -> bool {
    static ALL: LazyLock<NameSet> = LazyLock::new(|| NameSet::new(NAMES.split(' ')));
    ALL.names(path)
}

/// Globs for a file's own name.
pub(super) struct NameSet(Option<GlobMatcher>);

impl NameSet {
    pub(super) fn new<'a>(globs: impl IntoIterator<Item = &'a str>) -> Self {
        let any = format!("{{{}}}", Vec::from_iter(globs).join(","));
        Self(Glob::new(&any).map(|it| it.compile_matcher()).ok())
    }

    pub(super) fn names(&self, path: &Path) -> bool {
        self.0.as_ref().zip(path.file_name()).is_some_and(|(glob, name)| glob.is_match(name))
    }
}

pub(super) fn is_among(names: &[&str], name: &OsStr) -> bool {
    names.iter().any(|it| name == *it)
}

pub(super) fn is_suspect(path: &Path) -> bool {
    let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
    let has_ending = [".env", ".key", ".p12", ".pem", ".pfx"].iter().any(|it| name.ends_with(it));
    let has_name = SUSPECTS.iter().any(|it| path.ends_with(it))
        || (name.starts_with(".env.") || has_ending) && !is_template(path);
    has_name && !is_in_packages(path)
}

/// As `.git.bak`, or the `app.git` of `git clone --mirror`. Builds keep bare clones of their own.
pub(super) fn is_old_git_folder(root: &Path, path: &Path) -> bool {
    let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
    let is_a_builds =
        || name.ends_with(".git") && path.strip_prefix(root).is_ok_and(is_in_packages);
    name.contains("git") && !is_a_builds() && tenure_exec::is_git_folder(path)
}

pub(super) fn is_in_packages(name: &Path) -> bool {
    name.iter().any(|part| is_among(&COPIED, part) || is_among(&INSTALLED, part))
}

/// Below the top, a suspect that Git shares is most likely a test's.
pub(super) fn is_likely_a_tests(name: &Path) -> bool {
    name.iter().count() > 1 && !is_among(&SUSPECTS, name.as_os_str())
}

pub(super) fn file_holds_secret(file: &Path) -> bool {
    // Opening a FIFO would wait.
    if !file.is_file() {
        return true;
    }
    let mut start = Vec::new();
    let read =
        File::open(file).and_then(|it| it.take(MAX_BYTES as u64 + 1).read_to_end(&mut start));
    read.is_err() || holds_secret(file, &start)
}

/// It goes by lines, since a mask also cuts what is long. What is no small text may hold anything.
pub(super) fn holds_secret(name: &Path, content: &[u8]) -> bool {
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
