//! What counts as a secret, for everything that masks them.

use std::env;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

/// A regular expression for well-known formats of keys and tokens. It should start at a word
/// boundary, and its classes are meant as ASCII.
pub const KEY_FORMATS: &str = r"(?:sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|npm_|pypi-|AIza)[\w-]{16,}|(?:AKIA|ASIA)[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*";

/// A regular expression for the line that opens a private key.
pub const PRIVATE_KEY_HEADER: &str = "-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----";

/// A regular expression for the name of a variable, option or field that holds a secret. Its
/// classes are meant as ASCII.
pub const NAMES: &str = r"(?i:[\w.-]*(?:password|passwd|passphrase|secret|token|credential|(?:api|access|private)-?key|_key)[\w.-]*|\w+_(?:pass|pwd)|key|pass)";

/// A shorter value is more likely a setting or a placeholder, such as `true` or `none`, and masking
/// it would mangle ordinary text.
pub const MIN_BYTES: usize = 8;

/// The values of this process's secret variables.
pub fn from_env() -> Vec<String> {
    let as_text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        Some((name.into_string().ok()?, value.into_string().ok()?))
    };
    among(env::vars_os().filter_map(as_text))
}

/// The values of those `variables` that have a secret's name. The path of a file, as in
/// `TOKEN_FILE`, only says where a secret is.
pub fn among(variables: impl Iterator<Item = (String, String)>) -> Vec<String> {
    let is_path = |value: &Path| value.is_absolute() && value.exists();
    let secrets = variables.filter(|(name, value)| {
        value.len() >= MIN_BYTES && is_secret_name(name) && !is_path(value.as_ref())
    });
    secrets.map(|(_, value)| value).collect()
}

/// Whether `name` is one of the [`NAMES`], and not by a word that only begins like one.
pub fn is_secret_name(name: &str) -> bool {
    const OTHER_WORDS: [&str; 7] =
        ["tokeniz", "tokenis", "secretar", "keyboard", "keymap", "keyring", "keyword"];
    static NAME: LazyLock<Result<Regex, regex::Error>> =
        LazyLock::new(|| Regex::new(&format!(r"(?-u)\b{NAMES}\b")));
    let name = OTHER_WORDS.iter().fold(name.to_lowercase(), |name, word| name.replace(word, "x"));
    NAME.as_ref().map_or(true, |pattern| pattern.is_match(&name))
}

/// Whether `value` could be an ordinary word: it is short, in one case, and can be pronounced.
pub(crate) fn is_word(value: &str) -> bool {
    let is_one_case = value.bytes().skip(1).all(|byte| byte.is_ascii_lowercase())
        || value.bytes().all(|byte| byte.is_ascii_uppercase());
    value.len() < 16
        && value.starts_with(|first: char| first.is_ascii_alphabetic())
        && is_one_case
        && value.split(|it| "aeiouyAEIOUY".contains(it)).all(|consonants| consonants.len() < 5)
}
