//! Keeping secrets out of recorded commands.
//!
//! This finds the values of the host's own secret variables, values that follow a telling name,
//! and well-known key formats. A secret that is none of those is recorded as it is.

use std::borrow::Cow;
use std::env;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

const MAX_CHARS: usize = 2000;

/// How much of a text is searched. The rest is cut, whatever masking saves.
const WINDOW_BYTES: usize = 64 << 10;

/// A shorter value of a secret variable is more likely a setting, such as `true`.
const MIN_SECRET_BYTES: usize = 8;

const TELLING_WORDS: &str =
    "password|passwd|passphrase|secret|token|credential|api[_-]?key|access[_-]?key|private[_-]?key";

/// Each pattern's group `secret` is masked, unless its group `script` matched too.
static PATTERNS: LazyLock<Result<Vec<Regex>, regex::Error>> = LazyLock::new(|| {
    let name = format!(r"(?i:[\w.-]*(?:{TELLING_WORDS})[\w.-]*|\w+_(?:key|pass|pwd)|key|pass)");
    let value = r#"(?<secret>'[^']*'|"[^"]*"|[^\s'"&]+)"#;
    let header = "(?i:authorization|cookie)";
    [
        format!(r#"(?:^|[^\w]){name}["']?(?:=|:\s*){value}"#),
        // One quoted argument, whose value may have spaces. After `-c` it is a script instead.
        format!(r"(?<script>-\w*c )?'-*{name}=(?<secret>[^']*)'"),
        format!(r"(?:^|[\s'])--?{name}\s+(?<secret>'[^']*'|[^\s'-][^\s']*)"),
        format!(r#"{header}:\s*(?<secret>[^'"\n]+)"#),
        r"(?i:bearer)\s+(?<secret>[\w.~+/=-]{8,})".to_owned(),
        r"://[^\s/:@]*:(?<secret>[^\s/]+)@".to_owned(),
        r"\s(?:-u|--user)[\s=]*'?[^\s:']+:(?<secret>[^\s']+)".to_owned(),
        r"\b(?:mysql\w*|mariadb|sshpass)\s(?:.*?\s)?-p ?(?<secret>'[^']*'|[^\s'-]\S*)".to_owned(),
        r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----(?<secret>.*?)(?:-----END|\z)".to_owned(),
        r"\b(?<secret>(?:sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|npm_|pypi-|AIza)[\w-]{16,}|(?:AKIA|ASIA)[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)".to_owned(),
    ]
    .iter()
    // ASCII classes keep the automata small; only `[^…]` and `.` need to know UTF-8.
    .map(|pattern| Regex::new(&pattern.replace(r"\b", r"(?-u:\b)").replace(r"\w", "[[:word:]]")))
    .collect()
});

pub(super) struct Mask {
    known: Vec<String>,
}

impl Mask {
    pub(super) fn from_env() -> Self {
        let variables = env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Self::from_variables(variables)
    }

    fn from_variables(variables: impl Iterator<Item = (String, String)>) -> Self {
        let is_telling = |name: &str| {
            let name = name.to_ascii_uppercase();
            let words = ["PASSWORD", "PASSWD", "SECRET", "TOKEN", "CREDENTIAL", "APIKEY", "_KEY"];
            words.iter().any(|word| name.contains(word))
        };
        let secrets =
            variables.filter(|(name, value)| value.len() >= MIN_SECRET_BYTES && is_telling(name));
        Self { known: secrets.map(|(_, value)| value).collect() }
    }

    /// `text` with each secret replaced by `***`, then cut visibly if it is still too long.
    pub(super) fn apply<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let Ok(patterns) = &*PATTERNS else { return "***".into() };
        let window = &text[..text.floor_char_boundary(WINDOW_BYTES)];
        let mut secrets: Vec<Range<usize>> = Vec::new();
        for pattern in patterns.iter().filter(|pattern| pattern.is_match(window)) {
            let found =
                pattern.captures_iter(window).filter(|found| found.name("script").is_none());
            secrets.extend(found.filter_map(|found| Some(found.name("secret")?.range())));
        }
        for known in &self.known {
            secrets
                .extend(window.match_indices(known).map(|(start, _)| start..start + known.len()));
        }

        let masked = without(window, secrets);
        match masked.char_indices().nth(MAX_CHARS) {
            None if window.len() == text.len() => masked,
            end => {
                let kept = &masked[..end.map_or(masked.len(), |(end, _)| end)];
                format!("{kept}… [cut from {} characters]", text.chars().count()).into()
            }
        }
    }
}

/// Replaces the `ranges` of `text`, which may overlap.
fn without(text: &str, mut ranges: Vec<Range<usize>>) -> Cow<'_, str> {
    if ranges.is_empty() {
        return text.into();
    }
    ranges.sort_by_key(|range| range.start);
    let (mut masked, mut done) = (String::new(), 0);
    for range in ranges {
        if range.start > done || masked.is_empty() {
            masked += &text[done..range.start];
            masked += "***";
        }
        done = done.max(range.end);
    }
    (masked + &text[done..]).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(text: &str) -> String {
        let variables =
            [("DEPLOY_TOKEN", "plum-orchard-7"), ("USE_TOKEN", "true"), ("HOME", "/home/someone")];
        let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
        Mask::from_variables(variables.into_iter()).apply(text).into_owned()
    }

    #[test]
    fn g14_secrets_in_commands_are_masked() {
        for (command, recorded) in [
            ("env API_TOKEN=abc123 make", "env API_TOKEN=*** make"),
            ("env 'DB_PASSWORD=two words' make", "env 'DB_PASSWORD=***' make"),
            ("sh -c 'TOKEN=abc make deploy'", "sh -c 'TOKEN=*** make deploy'"),
            ("login --password hunter2 --verbose", "login --password *** --verbose"),
            ("login --api-key=abc -v", "login --api-key=*** -v"),
            ("curl -H 'Authorization: Basic dXNlcg==' x", "curl -H 'Authorization: ***' x"),
            ("curl -H 'X-Api-Key: abc' x", "curl -H 'X-Api-Key: ***' x"),
            ("curl -u me:pw x", "curl -u me:*** x"),
            ("curl 'https://x.test/?key=abc&page=2'", "curl 'https://x.test/?key=***&page=2'"),
            (r#"curl -d '{"password": "a b"}' x"#, r#"curl -d '{"password": ***}' x"#),
            ("git clone https://me:p@ss@x.test/r", "git clone https://me:***@x.test/r"),
            ("mysql -u root -phunter2 db", "mysql -u root -p*** db"),
            ("echo sk-0123456789abcdefghij AKIA0123456789ABCDEF", "echo *** ***"),
            ("echo '-----BEGIN PRIVATE KEY-----\nabc", "echo '-----BEGIN PRIVATE KEY-----***"),
            ("deploy plum-orchard-7 now", "deploy *** now"),
            ("plum-orchard-7", "***"),
        ] {
            assert_eq!(masked(command), recorded);
        }
    }

    #[test]
    fn ordinary_commands_and_paths_are_kept() {
        for text in
            ["git log --author=me -n 3", "src/token.rs", "ls /home/someone true", "mkdir -p a/é"]
        {
            assert_eq!(masked(text), text);
        }
    }

    #[test]
    fn g14_a_long_command_is_cut_visibly_after_masking() {
        assert_eq!(masked(&"é".repeat(2000)), "é".repeat(2000));
        let cut = format!("{}… [cut from 2001 characters]", "é".repeat(2000));
        assert_eq!(masked(&"é".repeat(2001)), cut);

        let straddling = format!("{} plum-orchard-7 {}", "x".repeat(1990), "y".repeat(100_000));
        assert!(masked(&straddling).starts_with(&format!("{} *** yyyyy… [cut", "x".repeat(1990))));
    }
}
