//! What counts as a secret, for everything that masks them.

use std::env;

/// A regular expression for well-known formats of keys and tokens. It should start at a word
/// boundary, and its classes are meant as ASCII.
pub const KEY_FORMATS: &str = r"(?:sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|npm_|pypi-|AIza)[\w-]{16,}|(?:AKIA|ASIA)[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*";

/// A regular expression for the line that opens a private key.
pub const PRIVATE_KEY_HEADER: &str = "-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----";

/// A shorter value of a secret variable is more likely a setting, such as `true`.
const MIN_SECRET_BYTES: usize = 8;

/// The values of this process's secret variables.
pub fn from_env() -> Vec<String> {
    among(
        env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        }),
    )
}

/// The values of those `variables` whose names tell of a secret.
pub fn among(variables: impl Iterator<Item = (String, String)>) -> Vec<String> {
    let is_telling = |name: &str| {
        let name = name.to_ascii_uppercase();
        let words = ["PASSWORD", "PASSWD", "SECRET", "TOKEN", "CREDENTIAL", "APIKEY", "_KEY"];
        words.iter().any(|word| name.contains(word))
    };
    let secrets =
        variables.filter(|(name, value)| value.len() >= MIN_SECRET_BYTES && is_telling(name));
    secrets.map(|(_, value)| value).collect()
}
