//! Keeping secrets out of recorded commands.
//!
//! This finds the values of the host's own secret variables, values that follow a telling name,
//! and well-known key formats. A secret that is none of those is recorded as it is.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use tenure_support::secrets::{self, KEY_FORMATS, PRIVATE_KEY_HEADER};

const MAX_CHARS: usize = 2000;

/// How much of a text is searched. The rest is cut, whatever masking saves.
const WINDOW_BYTES: usize = 64 << 10;

const TELLING_WORDS: &str =
    "password|passwd|passphrase|secret|token|credential|api[_-]?key|access[_-]?key|private[_-]?key";

/// How a quote inside a quoted argument is written, and the one character of the same length that
/// stands for it while patterns run. A plain quote then always begins or ends an argument.
const INNER_QUOTE: (&str, &str) = (r"'\''", "\u{10FFFD}");

/// Each pattern's group `secret` is masked, unless its group `script` matched too.
static PATTERNS: LazyLock<Result<Vec<Regex>, regex::Error>> = LazyLock::new(|| {
    let q = INNER_QUOTE.1;
    let telling = format!(r"(?i:[\w.-]*(?:{TELLING_WORDS})[\w.-]*)");
    let name = format!(r"(?:{telling}|(?i:\w+_(?:key|pass|pwd)|key|pass))");
    let quoted = format!(r#"'[^']*'|"[^"]*"|{q}[^{q}]*{q}"#);
    [
        format!(r#"(?:^|[^\w]){name}["'{q}]?(?:=|\s+=\s+|:\s*)(?<secret>{quoted}|[^\s'"&]+)"#),
        // One quoted argument, whose value may have spaces. After `-c` it is a script instead.
        format!(r"(?<script>-\w*c )?'-*{name}=(?<secret>[^']*)'"),
        format!(r"(?:(?:^|[\s'])--?{name}|\b(?:set|config)\s+{telling})\s+(?<secret>{quoted}|[^\s'-][^\s']*)"),
        format!(r#"(?i:authorization|cookie)["{q}]?:\s*(?<secret>{quoted}|[^'"{q}\n]+)"#),
        r"(?i:bearer)\s+(?<secret>[\w.~+/=-]{8,})".to_owned(),
        r"://[^\s/:@]*:(?<secret>[^\s/]+)@".to_owned(),
        r"https?://(?<secret>[^\s/:@]+)@".to_owned(),
        format!(r#"\s(?:-u|--user)[\s=]*["'{q}]?[^\s:']+:(?<secret>[^\s'"{q}]+)"#),
        format!(r"\b(?:mysql\w*|mariadb|sshpass|login)\s(?:.*?\s)?-p ?(?<secret>{quoted}|[^\s'-]\S*)"),
        format!(r"(?s){PRIVATE_KEY_HEADER}(?<secret>.*?)(?:-----END|\z)"),
        format!(r"\b(?<secret>{KEY_FORMATS})"),
    ]
    .iter()
    // ASCII classes keep the automata small; only `[^…]` and `.` need to know UTF-8.
    .map(|pattern| Regex::new(&pattern.replace(r"\b", r"(?-u:\b)").replace(r"\w", "[[:word:]]")))
    .collect()
});

/// Hides secrets in a command or a path, as the [`AuditLog`](crate::AuditLog) does.
pub struct Mask {
    known: Vec<String>,
}

impl fmt::Debug for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mask").finish_non_exhaustive()
    }
}

impl Mask {
    /// A mask that also knows the values of this process's secret variables.
    pub fn from_env() -> Self {
        Self { known: secrets::from_env() }
    }

    /// `text` with each secret replaced by `***`, then cut visibly if it is still too long.
    pub fn apply<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let Ok(patterns) = &*PATTERNS else { return "***".into() };
        let window = &text[..text.floor_char_boundary(WINDOW_BYTES)];
        let mut secrets: Vec<Range<usize>> = Vec::new();
        let searched = window.replace(INNER_QUOTE.0, INNER_QUOTE.1);
        for pattern in patterns.iter().filter(|pattern| pattern.is_match(&searched)) {
            let found =
                pattern.captures_iter(&searched).filter(|found| found.name("script").is_none());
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
        Mask { known: secrets::among(variables.into_iter()) }.apply(text).into_owned()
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
            (r"sh -c 'export TOKEN='\''a b'\''; make'", "sh -c 'export TOKEN=***; make'"),
            (r"python3 -c 'f(password = '\''a'\'')'", "python3 -c 'f(password = ***)'"),
            (r#"sh -c 'login --password "a b" -v'"#, "sh -c 'login --password *** -v'"),
            (r"login --password 'it'\''s mine'", "login --password ***"),
            (r"curl -d '{'\''api_key'\'': '\''a'\''}'", r"curl -d '{'\''api_key'\'': ***}'"),
            (r"sh -c 'curl -u '\''me:pw'\'' x'", r"sh -c 'curl -u '\''me:***'\'' x'"),
            ("git clone https://abc@x.test/r", "git clone https://***@x.test/r"),
            (
                "aws configure set aws_secret_access_key abc",
                "aws configure set aws_secret_access_key ***",
            ),
            ("docker login -p abc x.test", "docker login -p *** x.test"),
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
