//! A deny or ask rule that cannot bind is an error, or closes what it was meant to guard.

use crate::support::*;

const CANNOT_BIND: [&str; 5] = [
    "deny notes.wirte:salaries",
    "ask notes.wirte",
    "own deny notse.*",
    "deny test.echo:salaries",
    "deny test.*:salaries",
];

async fn kind_of(call: Call) -> Option<ErrorKind> {
    call.await.err().map(|error| error.kind())
}

#[apply(paused_test)]
async fn g10_no_scope_opens_under_a_restriction_that_names_nothing() {
    let (_kernel, root) = boot(builder());
    let request = root.park();
    for line in CANNOT_BIND {
        let spec = || granting(&["allow notes.*", line]);
        let rule = line.rsplit(' ').next().unwrap();
        for opened in [root.open(spec()), request.cx.open_scope(spec()), request.cx.lease(spec())] {
            let error = opened.unwrap_err();
            assert!(error.kind() == ErrorKind::InvalidParams && error.message().contains(rule));
        }
        let built = builder().root(spec()).build();
        assert!(matches!(built, Err(SetupError::Rule(error)) if error.rule() == rule));
    }
    root.open(granting(&["allow notes.wirte", "deny notes.write:salaries"])).unwrap();
}

#[apply(paused_test)]
async fn g10_a_new_grant_with_such_a_restriction_denies_everything_until_it_is_replaced() {
    let free = Handler::define("free.ping").needs_no_rule();
    let (_kernel, root) = boot(builder().handler(free.build(|_: Context, ()| async { Ok(()) })));
    let tenant = root.open(ScopeSpec::new().principal("tenant")).unwrap();
    for line in CANNOT_BIND {
        let rule = line.rsplit(' ').next().unwrap();
        let running = tenant.park_on(&["salaries"]);
        let result = root.set_grant(grant(&["allow notes.*", line])).await;
        assert!(result.unwrap_err().to_string().contains(rule));
        assert_revoked(&running.error().await, Reason::GrantChanged);
        let denial = tenant.save(&["salaries"]).await.unwrap_err();
        assert!(denial.kind() == ErrorKind::Denied && denial.message().contains(rule));
        tenant.call("free.ping", json!(null)).await.unwrap_err();

        root.set_grant(grant(&["allow notes.*"])).await.unwrap();
        tenant.save(&["salaries"]).await.unwrap();
    }
}

#[apply(paused_test)]
async fn g10_a_star_in_a_restriction_on_exact_resources_stands_for_any_text() {
    let (_kernel, root) = boot(builder());
    let cases = [
        ("*", "salaries", true),
        ("sal*", "salaries", true),
        ("*ries", "salaries", true),
        ("s*a*s", "salaries", true),
        ("select * from a", "select * from a", true),
        ("sal*", "wages", false),
        ("sal", "salaries", false),
        ("sa*as", "sas", false),
        ("*r*l*", "salaries", false),
    ];
    for (pattern, name, binds) in cases {
        for verdict in ["deny", "ask"] {
            let rule = format!("{verdict} notes.write:{pattern}");
            let scope = root.open(granting(&["allow notes.write", &rule])).unwrap();
            let expected = binds.then_some(ErrorKind::Denied);
            assert_eq!(kind_of(scope.save(&[name])).await, expected, "{rule} on {name}");
        }
    }
}

#[apply(paused_test)]
async fn g10_a_star_opens_only_the_resource_that_is_spelled_with_it() {
    let (_kernel, root) = boot(builder());
    for rule in ["allow notes.write:a*", "ask notes.write:a*"] {
        let spec = granting(&[rule]).approver(|_: Action| async { Ruling::Allow });
        let scope = root.open(spec).unwrap();
        assert_eq!(kind_of(scope.save(&["a*"])).await, None, "{rule}");
        assert_eq!(kind_of(scope.save(&["ab"])).await, Some(ErrorKind::Denied), "{rule}");
    }
}

#[apply(paused_test)]
async fn g10_a_narrow_restriction_binds_every_request_of_a_handler_that_names_no_resource() {
    let blind = Handler::define("notes.blind").covered_by(NOTES);
    let blind = blind.build(|_: Context, _: String| async { Ok(()) });
    let careful = Handler::define("notes.careful").covered_by(NOTES).also_uses(NOTES);
    let careful = careful
        .build(|cx: Context, name: String| async move { cx.authorize(NOTES.on(name)).await });
    let (_kernel, root) = boot(builder().handlers([blind, careful]));
    root.call("notes.blind", json!("salaries")).await.unwrap();

    for rule in ["deny notes.write:salaries", "ask notes.*:salaries"] {
        let scope = root.open(granting(&["allow notes.*", rule])).unwrap();
        let denial = scope.call("notes.blind", json!("salaries")).await.unwrap_err();
        assert!(denial.kind() == ErrorKind::Denied && denial.message().contains(":salaries"));
        let says_how_to_mend = denial.message().contains("give the handler a resolve step");
        assert_eq!(says_how_to_mend, rule.starts_with("deny"), "{denial}");
        let dry = scope.dry_run("notes.blind", Some("menu")).await.unwrap();
        assert_ne!(dry.decision.verdict, Verdict::Allow);
        scope.call("notes.careful", json!("salaries")).await.unwrap_err();
        scope.call("notes.careful", json!("menu")).await.unwrap();
    }
    let narrow = granting(&["ask notes.write:menu"]).approver(|_: Action| async { Ruling::Allow });
    let denial = root.open(narrow).unwrap().call("notes.blind", json!("menu")).await.unwrap_err();
    assert!(denial.message().contains("has no resolve step"), "{denial}");
}

#[apply(paused_test)]
async fn g10_a_start_does_not_inherit_such_a_restriction_from_a_root_that_was_revoked() {
    let (kernel, root) = boot(builder());
    root.revoke(Reason::Budget);
    drop(root.set_grant(grant(&["allow notes.*", "deny notes.wirte:salaries"])));
    kernel.start().await.unwrap();
    let denial = kernel.root().unwrap().save(&["salaries"]).await.unwrap_err();
    assert!(denial.message().contains("notes.wirte"), "{denial}");
}

#[apply(paused_test)]
async fn g10_a_wildcard_restricts_a_method_whose_permission_no_wildcard_allows() {
    let keys = Permission::new("keys.use").never_by_wildcard();
    let sign = Handler::define("test.sign").covered_by(keys);
    let (_kernel, root) = boot(builder().handler(sign.build(|_: Context, ()| async { Ok(()) })));
    for (rules, passes) in [
        (&["allow keys.use"][..], true),
        (&["allow test.*"], false),
        (&["allow keys.use", "deny test.*"], false),
        (&["allow keys.use", "ask test.*"], false),
    ] {
        root.set_grant(grant(rules)).await.unwrap();
        assert_eq!(root.call("test.sign", json!(null)).await.is_ok(), passes, "{rules:?}");
    }
}

#[apply(paused_test)]
async fn g10_a_narrow_restriction_still_binds_when_a_handler_without_resources_takes_the_name() {
    let (kernel, root) = boot(builder());
    let scopes = ["deny notes.save:salaries", "ask notes.save:salaries"]
        .map(|rule| root.open(granting(&["allow notes.*", rule])).unwrap());
    kernel.registration("notes.save").unwrap().retire();
    kernel.register(echo("notes.save")).unwrap();
    for scope in scopes {
        assert_eq!(kind_of(scope.save(&["salaries"])).await, Some(ErrorKind::Denied));
    }
}
