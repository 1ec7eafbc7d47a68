//! The rule parser.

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
        assert_eq!(allow(text).unwrap_err().to_string(), message);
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
