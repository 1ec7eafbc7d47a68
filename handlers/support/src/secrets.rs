//! What counts as a secret, for everything that masks them.

use std::env;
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

/// The values of those `variables` that have a secret's name.
pub fn among(variables: impl Iterator<Item = (String, String)>) -> Vec<String> {
    let secrets =
        variables.filter(|(name, value)| value.len() >= MIN_BYTES && is_secret_name(name));
    secrets.map(|(_, value)| value).collect()
}

/// Whether `name` is one of the [`NAMES`].
pub fn is_secret_name(name: &str) -> bool {
    static NAME: LazyLock<Result<Regex, regex::Error>> =
        LazyLock::new(|| Regex::new(&format!(r"(?-u)\b{NAMES}\b")));
    NAME.as_ref().map_or(true, |pattern| pattern.is_match(name))
}
