//! Rules, their globs and command words, and what the sandbox concludes from a glob.

#![no_main]

use std::path::Path;

use tenure::{Rule, Verdict};
use tenure_exec::fuzz::check_glob;
use tenure_exec::{command_resource, parse_command};
use tenure_fs::READ;
use tenure_support::fuzz::{SEPARATOR, fields};

libfuzzer_sys::fuzz_target!(|input: &str| {
    let [pattern, subject] = fields(input);
    if let Ok(rule) = Rule::new(Verdict::Allow, pattern) {
        assert_eq!(allow(&rule.to_string()), rule);
    }
    check_command(pattern, &Vec::from_iter(subject.split(SEPARATOR)));
    if is_resolved(subject) {
        check_glob(pattern, subject);
        check_glob(&glob_like(subject, pattern.as_bytes()), subject);
        check_suggestion(subject, pattern);
    }
});

fn allow(rule: &str) -> Rule {
    Rule::new(Verdict::Allow, rule).unwrap()
}

fn is_resolved(path: &str) -> bool {
    path.split('/').all(|name| !matches!(name, "" | "." | ".."))
}

/// Few globs match a path by chance, so this makes one from it, with a form for each character.
fn glob_like(path: &str, choices: &[u8]) -> String {
    const FORMS: [&str; 16] = [
        "@", "@", "@", "@", "", "?", "*", "**", "/", "@/", "/**", "[@]", "[!x]", "[+-@]", "{@,}",
        r"\@",
    ];
    let spell = |(character, choice): (char, &u8)| {
        FORMS[usize::from(*choice) % FORMS.len()].replace('@', &character.to_string())
    };
    path.chars().zip(choices).map(spell).collect()
}

fn check_command(pattern: &str, argv: &[&str]) {
    let command = command_resource(argv);
    assert_eq!(parse_command(command.as_str()).unwrap(), argv);
    assert!(allow(&command.suggested_rule()).covers(&command));

    let Ok(rule) = Rule::new(Verdict::Allow, &format!("exec.run:{pattern}")) else { return };
    let leads = |words: Vec<String>| argv.get(..words.len()).is_some_and(|first| words == first);
    let pattern = pattern.trim();
    let expected = !pattern.ends_with('*') && parse_command(pattern).is_ok_and(leads);
    assert_eq!(rule.covers(&command), expected);
}

fn check_suggestion(path: &str, other: &str) {
    let rule = allow(&READ.on(path).suggested_rule());
    assert!(rule.covers(&READ.on(path)), "{rule} misses its own path");
    if is_resolved(other) && rule.covers(&READ.on(other)) {
        assert!(Path::new(other).starts_with(path), "{rule} is too broad");
    }
}
