//! What counts as a secret, for everything that masks them.

use std::collections::BTreeSet;
use std::env;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::escapes;

/// A regular expression for well-known formats of keys and tokens. It should start at a word
/// boundary, and its classes are meant as ASCII.
pub const KEY_FORMATS: &str = r"(?:sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|npm_|pypi-|AIza)[\w-]{16,}|(?:AKIA|ASIA)[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*";

/// A regular expression for the line that opens a private key.
pub const PRIVATE_KEY_HEADER: &str = "-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----";

/// A regular expression for the name of a variable, option or field that holds a secret. Its
/// classes are meant as ASCII.
pub const NAMES: &str = r"(?i:[\w.-]*(?:password|passwd|passphrase|secret|token|credential|(?:api|access|private)-?key|_key)[\w.-]*|\w+_(?:pass|pwd)|key|pass)";

/// A regular expression whose group is the password in a URL.
pub(crate) const URL_PASSWORD: &str = r#"://[!-~&&[^"/:?#\\]]*:([!-~&&[^"/?#\\]]+)@[0-9A-Za-z\[]"#;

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

/// The values of those `variables` that have a secret's name, and the passwords in any one's URLs.
pub fn among(variables: impl Iterator<Item = (String, String)>) -> Vec<String> {
    static URL: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| Regex::new(URL_PASSWORD));
    let mut secrets = Vec::new();
    for (name, value) in variables {
        // Few values have both, so the pattern is seldom compiled.
        if value.contains("://") && value.contains('@') {
            let urls = URL.iter().flat_map(|url| url.captures_iter(&value));
            for password in urls.filter_map(|url| Some(url.get(1)?.as_str())) {
                secrets.push(escapes::undo(password, escapes::percent(password)).into_owned());
            }
        }
        if value.len() >= MIN_BYTES && is_secret_name(&name) && !is_setting(&name, &value) {
            secrets.push(value);
        }
    }
    secrets.retain(|secret| secret.len() >= MIN_BYTES);
    secrets
}

/// Whether a variable only says where a secret is, or of what kind. Its name alone cannot tell: a
/// `SECRET_URL` may have a token in it.
fn is_setting(name: &str, value: &str) -> bool {
    const ENDINGS: &str = "ALGORITHM AUDIENCE BACKEND DIR ENDPOINT FILE HEADER HOST ISSUER METHOD \
        MODE NAME PATH PREFIX PROVIDER REGION SCOPE SCOPES TYPE URI URL USER USERNAME";
    /// What stands before the `_KEY` of a table or a queue.
    const OF_DATA: &str = "CACHE FOREIGN GROUP HASH ID INDEX JOIN MERGE OBJECT ORDER PARTITION \
        PRIMARY PROJECT RANGE ROUTING ROW SHARD SORT UNIQUE";
    let (name, path) = (name.to_uppercase(), Path::new(value));
    let ends_in =
        |name: &str, words: &str| words.split(' ').any(|it| name.rsplit('_').next() == Some(it));
    let names_data = name.strip_suffix("_KEY").is_some_and(|it| ends_in(it, OF_DATA));
    (ends_in(&name, ENDINGS) || names_data) && is_made_of_words(value)
        || path.is_absolute() && path.exists()
}

/// Whether the name of `file` marks it as one to copy and fill in, as `.env.example` does.
pub fn is_template(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let words = ["defaults", "dist", "example", "sample", "template"];
    name.split(['.', '-', '_']).any(|part| words.contains(&part))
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

/// Whether `value` could be an ordinary word, such as `postgres`, or is what local servers' manuals
/// give for a key. Other words in a row, such as `blue-tiger`, are a passphrase.
pub fn is_word(value: &str) -> bool {
    const DUMMY_KEYS: [&str; 6] =
        ["lm-studio", "no-key-required", "not-needed", "not-required", "not-used", "your-api-key"];
    let plain = value.strip_prefix("sk-").unwrap_or(value).replace('_', "-");
    DUMMY_KEYS.iter().any(|it| it.eq_ignore_ascii_case(&plain))
        || !value.is_empty() && is_plain(value, 4)
}

/// Whether a model may well write `key` by itself, as it may `token-abc123` or `sk-xxxxxxxx`.
pub fn is_guessable(key: &str) -> bool {
    key.len() < 20 && is_made_of_words(key) || BTreeSet::from_iter(key.bytes()).len() <= 4
}

/// Whether `text` has only words and short numbers, as `hf_hub_download_url`, `devDependencies` and
/// `~/.ssh/id_ed25519` do.
pub fn is_made_of_words(text: &str) -> bool {
    text.split(|it: char| !it.is_ascii_alphanumeric()).all(|word| {
        let letters = word.trim_end_matches(|it: char| it.is_ascii_digit());
        let is_camel_case = || {
            let mut humps = letters.split(|it: char| it.is_ascii_uppercase()).enumerate();
            humps.all(|(index, hump)| (index == 0 || hump.len() >= 2) && is_plain(hump, 4))
        };
        word.len() - letters.len() <= 5 && (is_plain(letters, 5) || is_camel_case())
    })
}

/// Whether it is a few letters in one case, with at most so many `consonants` in a row.
fn is_plain(word: &str, consonants: usize) -> bool {
    let is_one_case = || {
        word.bytes().skip(1).all(|byte| byte.is_ascii_lowercase())
            || word.bytes().all(|byte| byte.is_ascii_uppercase())
    };
    word.len() < 16
        && word.bytes().all(|byte| byte.is_ascii_alphabetic())
        && is_one_case()
        && word.split(|it| "aeiouyAEIOUY".contains(it)).all(|run| run.len() <= consonants)
}
