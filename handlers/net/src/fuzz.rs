//! Fuzz checks of hosts, URLs and the rules for them.

#![allow(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use http::Method;
use tenure_kernel::{Resource, Rule, Verdict};

use crate::destination::Destination;
use crate::fetch::target::Target;
use crate::rules::connection;

/// The first line is a rule's resource part, and the second a host or a URL.
pub fn check(input: &str) {
    let (pattern, text) = input.split_once('\n').unwrap_or((input, input));
    if let Ok(to) = Destination::parse(text, Some(443)) {
        assert_eq!(
            Destination::parse(&to.to_string(), None).as_ref(),
            Ok(&to),
            "the form is not normal"
        );
        check_rules(pattern, &connection(&to));
    }
    if let Ok(target) = Target::parse(text, None) {
        assert_eq!(Target::parse(target.url.as_str(), None).unwrap().url, target.url);
        let sent_to =
            Destination::parse(target.url.authority(), target.url.port_or_known_default());
        assert_eq!(sent_to.as_ref(), Ok(&target.to), "what is sent is not what was judged");
        check_rules(pattern, &target.resource(&Method::GET));
    }
}

fn check_rules(pattern: &str, resource: &Resource) {
    let covers = |verdict, rule: &str| Rule::new(verdict, rule).is_ok_and(|it| it.covers(resource));
    let suggested = resource.suggested_rule();
    assert!(covers(Verdict::Allow, &suggested), "{suggested} does not allow {resource}");
    let rule = format!("{}:{pattern}", resource.permission().name());
    assert!(
        !covers(Verdict::Allow, &rule) || covers(Verdict::Deny, &rule),
        "{rule} cannot deny {resource}"
    );
}
