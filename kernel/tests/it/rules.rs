//! The rule parser.

use proptest::prelude::*;
use tenure_testkit::Seeded;

use crate::support::*;

fn allow(text: &str) -> Result<Rule, RuleError> {
    Rule::new(Verdict::Allow, text)
}

#[test]
fn a_rule_splits_at_its_first_colon_and_drops_the_space_around_its_parts() {
    for (text, method, resource, shown) in [
        ("fs.read", "fs.read", None, "fs.read"),
        (" fs.*\t", "fs.*", None, "fs.*"),
        ("exec.run : git  log ", "exec.run", Some("git  log"), "exec.run:git  log"),
        (
            "net-2.get_all:http://a:80",
            "net-2.get_all",
            Some("http://a:80"),
            "net-2.get_all:http://a:80",
        ),
    ] {
        let rule = allow(text).unwrap();
        assert_eq!((rule.method(), rule.resource(), &*rule.to_string()), (method, resource, shown));
    }
}

#[test]
fn g10_a_malformed_rule_is_refused_with_the_remedy() {
    for text in ["", "*", ".*", "fs.", ".fs", "fs..read", "fs*", "fs.*.x", "fs read", "é", ":a"] {
        let message =
            format!("bad rule {text:?}: it must start with a method, such as `fs.read` or `fs.*`");
        let error = allow(text).unwrap_err();
        assert_eq!((error.rule(), error.to_string()), (text, message));
    }
    assert_eq!(
        allow("fs.read: ").unwrap_err().to_string(),
        "bad rule \"fs.read: \": nothing follows the colon; leave it out to match any resource"
    );
}

#[test]
fn g14_a_method_name_has_at_most_200_bytes() {
    allow(&"a".repeat(200)).unwrap();
    allow(&"a".repeat(201)).unwrap_err();
    assert!(allow(&"a".repeat(100_000)).unwrap_err().to_string().len() < 400);
}

#[test]
fn rules_are_equal_when_all_their_parts_are() {
    let lines = ["allow a.b", "ask a.b", "deny a.b", "own allow a.b", "allow a.c", "allow a.b:c"];
    for left in lines {
        for right in lines {
            assert_eq!(grant(&[left]) == grant(&[right]), left == right);
        }
    }
}

#[test]
fn a_grant_keeps_its_rules_in_order_and_its_clones_apart() -> Result<(), RuleError> {
    let base = Grant::new().deny("a")?;
    let built = base.clone().allow("b")?.ask("c")?.with(allow("d")?.own_only());
    let rules = built.rules().iter().map(|r| (r.verdict().as_str(), r.method(), r.is_own_only()));
    let expected =
        [("deny", "a", false), ("allow", "b", false), ("ask", "c", false), ("allow", "d", true)];
    assert_eq!(rules.collect::<Vec<_>>(), expected);
    assert_eq!(base.rules().len(), 1);
    Ok(())
}

const NAME: &str = "[a-c_-]{1,2}(\\.[a-c0-9]{1,2}){0,2}";

#[test]
fn g10_every_well_formed_rule_parses_into_its_parts() {
    let resource = proptest::option::of("[^\\s](.{0,10}[^\\s])?");
    let parts = (NAME, "(\\.\\*)?", resource, "[ \t]{0,2}");
    Seeded::cases(512).check(parts, |(name, wildcard, resource, space)| {
        let method = name + &wildcard;
        let tail = resource.as_ref().map(|resource| format!(":{space}{resource}{space}"));
        let rule = allow(&format!("{space}{method}{space}{}", tail.unwrap_or_default())).unwrap();
        prop_assert_eq!((rule.method(), rule.resource()), (&*method, resource.as_deref()));
        Ok(())
    });
}

#[test]
fn g10_any_text_is_refused_or_is_a_rule_that_reads_back_the_same() {
    Seeded::cases(2048).check(prop_oneof![4 => "[ab.*: é\n]{0,8}", 1 => ".{0,20}"], |text| {
        let (method, resource) = text.split_once(':').unwrap_or((&text, "any"));
        let mut words: Vec<_> = method.trim().split('.').collect();
        if words.len() > 1 && words.last() == Some(&"*") {
            words.pop();
        }
        let is_letter = |c| matches!(c, 'a'..='z' | 'A'..='Z' | '0'..='9' | '_' | '-');
        let is_word = |word: &&str| !word.is_empty() && word.chars().all(is_letter);
        let is_rule = words.iter().all(is_word) && !resource.trim().is_empty();

        prop_assert_eq!(allow(&text).is_ok(), is_rule);
        if let Ok(rule) = allow(&text) {
            prop_assert_eq!(allow(&rule.to_string()), Ok(rule));
        }
        Ok(())
    });
}

#[test]
fn g08_a_wildcard_names_exactly_the_methods_beneath_its_whole_words() {
    const SHORT: &str = "[ab]{1,2}(\\.[ab]{1,2}){0,2}";
    Seeded::cases(1024).check((SHORT, SHORT), |(prefix, name)| {
        let [above, words] = [&prefix, &name].map(|text| text.split('.').collect::<Vec<_>>());
        let is_beneath = words.len() > above.len() && words.starts_with(&above);
        prop_assert_eq!(allow(&format!("{prefix}.*")).unwrap().names(&name), is_beneath);
        prop_assert_eq!(allow(&prefix).unwrap().names(&name), prefix == name);
        Ok(())
    });
}
