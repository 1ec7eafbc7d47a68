//! Telling a secret file by its form, when it has no name.
//!
//! Source code often mentions a password, so the form must be that of a file that is denied by name.

use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::Regex;
use tenure_support::secrets::{KEY_FORMATS, PRIVATE_KEY_HEADER};
use tenure_support::text;

use super::signs::holds_secret;

/// How such files begin, once comments and blank lines are gone.
static STARTS: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    let field = r#""\w*(?i:password|secret|token|api_?key)": *"[\w+/=.~-]*\d[\w+/=.~-]{7,}""#;
    let starts = [
        // A private key: alone, after certificates, or as a variable's value.
        &*format!("(?:(?:Bag Attributes|-----BEGIN ).*)?{PRIVATE_KEY_HEADER}"),
        &format!(r#"(?:.*\n)?(?:export )?\w+=["']?{PRIVATE_KEY_HEADER}"#),
        // Credentials as JSON, and Terraform's state.
        &format!(r#"\{{\s*".*(?:{PRIVATE_KEY_HEADER}|"(?:{KEY_FORMATS})"|{field})"#),
        &format!(r"\{{\s*{field}"),
        r#"\{\s*"version": *\d+,\s*"terraform_version""#,
        // `.netrc`, `.pgpass`, `.git-credentials` and `master.key`.
        r"(?:machine\s+\S+|default)\s+(?:login\s+\S+\s+)?password\s",
        r"[^:\s]+:(?:\d+|\*):[^:\s]+:[^:\s]+:\S+(?:\n|\z)",
        r"https?://[^/\s]+@",
        r"[0-9a-f]{32}\z",
    ];
    Regex::new(&format!(r"\A(?s-u:{})", starts.join("|")))
});

pub(super) fn is_secret_file(content: &[u8]) -> bool {
    let text = text::lossy(content);
    let is_significant = |line: &&str| !line.is_empty() && !line.starts_with(['#', ';']);
    let lines = Vec::from_iter(text.lines().map(str::trim).filter(is_significant));
    let is_ini = lines.first().is_some_and(|line| line.starts_with('['));
    let settings = lines.iter().filter(|line| is_setting(line, is_ini)).count();
    STARTS.as_ref().map_or(true, |starts| starts.is_match(lines.join("\n").as_bytes()))
        || !text.starts_with("#!")
            && settings * 3 >= lines.len() * 2
            && (holds_secret(Path::new(""), text.as_bytes())
                || lines.iter().any(|it| sets_a_key(it)))
}

/// A long run of letters and digits is most likely a key, whatever its variable is called.
fn sets_a_key(line: &str) -> bool {
    let value = line.split_once('=').map_or("", |(_, value)| value);
    value.split(|it: char| !it.is_ascii_alphanumeric()).any(|run| {
        run.len() >= 20 && run.contains(char::is_numeric) && run.contains(char::is_alphabetic)
    })
}

/// As in `.env` or `.npmrc`. With spaces around the `=` it is more likely code, unless it is in an
/// INI file, as AWS and PyPI have. Quotes tell TOML from that.
fn is_setting(line: &str, is_ini: bool) -> bool {
    let is_name = |it: &str| it.chars().all(|it| it.is_ascii_alphanumeric() || "_-".contains(it));
    let is_npms = |it: &str| it.starts_with(['/', '@']) && !it.contains(' ');
    match line.strip_prefix("export ").unwrap_or(line).split_once('=') {
        Some((name, _)) if is_name(name) || is_npms(name) => true,
        Some((name, value)) => is_ini && is_name(name.trim_end()) && !value.contains(['"', '\'']),
        None => is_ini && line.starts_with('['),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secret_files_are_known_without_their_names() {
        let key = "-----BEGIN PRIVATE KEY-----\nMIIE\nvQIB\nADAN\n-----END PRIVATE KEY-----";
        for content in [
            "DB_PASSWORD=plum\n",
            "\u{FEFF}# Local\r\n\r\nPORT=1\r\nexport API_TOKEN='plum'\r\n",
            "PORT=1\nMAILER=a-0123456789abcdefghij\n",
            "DATABASE_URL=postgres://me:plum@db/app",
            "registry=https://npm.test/\n//npm.test/:_authToken=plum\n",
            "[default]\naws_access_key_id = a\naws_secret_access_key = plum\n",
            key,
            &format!("-----BEGIN CERTIFICATE-----\nMIIE\n-----END CERTIFICATE-----\n{key}"),
            &format!("PORT=1\nSIGNER=\"{key}\"\n"),
            &format!("{{\n  \"type\": \"service_account\",\n  \"private_key\": {key:?}\n}}"),
            r#"{"web": {"client_id": "a", "client_secret": "plum-7-orchard"}}"#,
            r#"{"password": "plum-7-orchard"}"#,
            "{\n  \"version\": 4,\n  \"terraform_version\": \"1.9.0\",\n",
            "machine git.test\n  login me\n  password plum\n",
            "db:5432:app:me:plum\n",
            "https://me:plum@git.test\n",
            "0123456789abcdef0123456789abcdef\n",
        ] {
            assert!(is_secret_file(content.as_bytes()), "{content}");
        }
    }

    #[test]
    fn other_files_may_mention_secrets() {
        for content in [
            "",
            "PORT=1\nDEBUG=true\nIMAGE=registry.test/team/service-name:2024.1\n",
            "//npm.test/:_authToken=${NPM_TOKEN}\n",
            "#!/bin/sh\nTOKEN=$1\nHOST=$2\n",
            "token = next(tokens)\npassword = ask()\n",
            "login(\n    user=name,\n    password=word,\n)\n",
            "[dependencies]\njsonwebtoken = \"9\"\n",
            "login.password=Password\nlogin.token=Token\n",
            r#"{"dependencies": {"jsonwebtoken": "^9.0.0"}, "password": "Password"}"#,
            "const HEADER: &str = \"-----BEGIN PRIVATE KEY-----\";\n",
            "https://example.test/a\nhttps://example.test/@b\n",
        ] {
            assert!(!is_secret_file(content.as_bytes()), "{content}");
        }
    }
}
