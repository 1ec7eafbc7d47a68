//! The sandbox's paths against the rules that they were made from.

use std::path::Path;

use proptest::prelude::*;
use proptest::sample::select;
use tenure_exec::Settings;
use tenure_fs::{READ, Root, WRITE};
use tenure_kernel::{ScopeSpec, Verdict};
use tenure_process::Access;
use tenure_testkit::Seeded;

use crate::support::*;

const FILES: &str = "a.md .env src/a.md src/b src/.env src/src/b src/lib/c.md lib/b lib/src/.env";

fn rules() -> impl Strategy<Value = Vec<String>> {
    let parts =
        vec!["src", "lib", "b", ".env", "*", "**", "*.md", "{src,lib}", "[!s]*", "s?c", "."];
    let glob = (prop::collection::vec(select(parts), 1..4), select(vec!["", "", "", "/"]));
    let resource =
        prop::option::weighted(0.8, glob.prop_map(|(p, end)| format!(":{}{end}", p.join("/"))));
    let head = select(vec!["fs.*", "fs.*", "fs.read", "fs.write", "deny fs.*", "ask fs.read"]);
    let rule =
        (head, resource).prop_map(|(head, rest)| head.to_owned() + &rest.unwrap_or_default());
    prop::collection::vec(rule, 1..4)
}

#[tokio::test]
async fn g08_a_present_file_is_readable_exactly_if_allowed_and_writable_only_if_allowed() {
    let host = Host::new(&["fs.*"]).files(FILES);
    let root = Root::open(&host.root).unwrap();
    let handlers = tenure_fs::handlers();
    Seeded::cases(400).check(prop::collection::vec(rules(), 1..3), |grants| {
        let scope = grants.iter().fold(host.scope.clone(), |scope, rules| {
            let rules: Vec<_> = rules.iter().map(String::as_str).collect();
            scope.open(ScopeSpec::new().grant(grant(&rules))).unwrap()
        });
        let authority = scope.authority();
        let preview = Settings::default().preview(&root, &authority, &[]).unwrap().unwrap();
        // The deepest path decides, and at one path withholding does.
        let granted = |access, file| {
            let decide = |path: &Path| {
                let is_withheld =
                    preview.withheld.iter().any(|it| it.path == path && it.access <= access);
                let is_granted =
                    preview.paths.iter().any(|it| it.path == path && it.access == access);
                (is_withheld || is_granted).then_some(!is_withheld)
            };
            host.root.join(file).ancestors().find_map(decide).unwrap_or(false)
        };
        for file in FILES.split(' ') {
            let [may_read, may_write] = [READ, WRITE].map(|permission| {
                let handler = handlers.iter().find(|it| it.name() == permission.name()).unwrap();
                root.decide(&authority, handler, file).unwrap().1.verdict == Verdict::Allow
            });
            prop_assert_eq!(granted(Access::Read, file), may_read, "reading {}", file);
            prop_assert!(may_write || !granted(Access::Write, file), "writing {}", file);
            prop_assert!(!(may_read && may_write) || granted(Access::Write, file), "{}", file);
        }
        Ok(())
    });
}
