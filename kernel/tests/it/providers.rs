use std::sync::{Arc, OnceLock};

use crate::support::*;

/// Offers `PREFIX.known` once it is asked, and stands in for any other method.
#[derive(Clone)]
struct Shop {
    prefix: &'static str,
    registrar: Arc<OnceLock<Registrar>>,
}

fn shop(prefix: &'static str) -> Shop {
    Shop { prefix, registrar: Arc::default() }
}

impl Provider for Shop {
    fn prefix(&self) -> &str {
        self.prefix
    }

    fn attach(&self, registrar: Registrar) -> Result<(), SetupError> {
        self.registrar.set(registrar).unwrap();
        Ok(())
    }

    fn stand_in(&self, method: &str) -> Option<Handler> {
        assert!(!method.contains(' '), "only names get here");
        match method.rsplit_once('.').unwrap().1 {
            "impostor" => Some(echo("test.echo")),
            "panics" => blow_up(),
            _ => Some(echo(method)),
        }
    }

    async fn discover(&self) {
        assert_ne!(self.prefix, "broken");
        sleep(secs(1)).await;
        drop(self.registrar.get().unwrap().register(echo(&format!("{}.known", self.prefix))));
    }
}

fn kernel_with(shops: &[Shop], rules: &[&str]) -> (Kernel, Scope) {
    boot(shops.iter().cloned().fold(builder(), KernelBuilder::provider).root(granting(rules)))
}

#[apply(paused_test)]
async fn g02_g10_a_stand_in_is_judged_under_the_name_that_was_asked_for() {
    let rules = ["allow shop.*", "deny shop.secret", "allow shopping.*", "allow test.*"];
    let (_kernel, root) = kernel_with(&[shop("shop")], &rules);
    assert_eq!(root.call("shop.new", json!(1)).await, Ok(json!(1)));
    assert_eq!(root.call("shop.secret", json!(1)).await.unwrap_err().kind(), ErrorKind::Denied);
    for method in ["shop", "shopping.new", "shop.a b", "shop.impostor", "shop.panics"] {
        let refusal = root.call(method, json!(1)).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::UnknownMethod, "{method}");
    }
}

#[apply(paused_test)]
async fn a_registered_handler_takes_over_from_the_stand_in() {
    let shop = shop("shop");
    let (_kernel, root) = kernel_with(std::slice::from_ref(&shop), &["allow shop.*"]);
    assert_eq!(root.call("shop.new", json!(1)).await, Ok(json!(1)));
    let real = Handler::define("shop.new").build(|_: Context, _: u8| async { Ok("real") });
    shop.registrar.get().unwrap().register(real).unwrap();
    assert_eq!(root.call("shop.new", json!(1)).await, Ok(json!("real")));
}

#[apply(paused_test)]
async fn g08_a_listing_asks_at_once_the_providers_that_the_scope_could_call_and_no_others() {
    let shops = ["a", "ab", "b", "c", "d", "e", "broken"].map(shop);
    let above = ["allow a.known", "ask b.*", "allow c.*", "allow d.x", "allow e.*"];
    let (kernel, root) = kernel_with(&shops, &[&above[..], &["allow broken.*"]].concat());
    let own = ["allow a.*", "allow ab.*", "allow b.known", "allow c.x", "deny c.*", "allow d.y"];
    let scope = root.open(granting(&[&own[..], &["allow broken.*"]].concat())).unwrap();

    assert_eq!(timed(scope.discover()).await, (Ok(()), 1));
    let is_known = |shop: &Shop| kernel.registration(&format!("{}.known", shop.prefix)).is_some();
    assert_eq!(shops.each_ref().map(is_known), [true, false, true, false, false, false, false]);

    root.revoke(Reason::Closed);
    let (listing, seconds) = timed(root.discover()).await;
    assert_eq!((listing.unwrap_err().reason(), seconds), (Some(Reason::Closed), 0));
}

#[apply(paused_test)]
async fn g10_rules_may_name_any_method_of_a_provider_but_no_resource() {
    let (kernel, _) = kernel_with(&[shop("mcp.git")], &[]);
    let validate = |rule| kernel.validate_rule(&Rule::new(Verdict::Deny, rule).unwrap());
    for rule in ["mcp.*", "mcp.git.*", "mcp.git.log"] {
        validate(rule).unwrap();
    }
    for (rule, complaint) in [
        ("mcp.git", "known: mcp.git.*"),
        ("mcp.github.*", "known: mcp.git.*"),
        ("mcp.git.log:x", "takes no resource"),
    ] {
        assert!(validate(rule).unwrap_err().to_string().contains(complaint), "{rule}");
    }
}

#[apply(paused_test)]
async fn a_provider_keeps_to_a_prefix_of_its_own() {
    for (first, second, complaint) in [
        ("a", "a", "another provider"),
        ("a", "a.b", "another provider"),
        ("a.b", "a", "another provider"),
        ("a", "b c", "a prefix is words"),
    ] {
        let error = builder().provider(shop(first)).provider(shop(second)).build().unwrap_err();
        assert!(error.to_string().contains(complaint), "{error}");
    }
    let shop = shop("a");
    let (_kernel, _) = kernel_with(std::slice::from_ref(&shop), &[]);
    let error = shop.registrar.get().unwrap().register(echo("ab.x")).unwrap_err();
    assert!(error.to_string().contains("start with `a.`"), "{error}");
}

#[apply(paused_test)]
async fn g11_a_registrar_follows_restarts_and_is_dead_with_its_kernel() {
    let shop = shop("a");
    let (kernel, first) = kernel_with(std::slice::from_ref(&shop), &[]);
    let registrar = shop.registrar.get().unwrap();
    assert_eq!(registrar.root().unwrap().id(), first.id());
    kernel.restart().await.unwrap();
    assert_ne!(registrar.root().unwrap().id(), first.id());

    drop(kernel);
    assert_closed(&registrar.root().unwrap_err(), Reason::Shutdown);
    assert_eq!(registrar.register(echo("a.x")).unwrap_err(), SetupError::ShutDown);
    assert_eq!(Arc::strong_count(&shop.registrar), 1);
}

#[apply(paused_test)]
async fn g03_g05_a_listing_lasts_only_as_long_as_the_request_or_the_scope_that_it_is_for() {
    let (kernel, root) = kernel_with(&[shop("a")], &["allow a.*", "allow test.*"]);
    let (scope, request) = (root.open(ScopeSpec::new()).unwrap(), root.park());
    let revoke = async {
        idle().await;
        scope.revoke(Reason::Closed);
        request.call.cancel();
    };
    let listings = async { tokio::join!(scope.discover(), request.cx.discover(), revoke) };
    let ((of_scope, of_request, ()), seconds) = timed(listings).await;
    let reasons = [of_scope, of_request].map(|listing| listing.unwrap_err().reason());
    assert_eq!((reasons, seconds), ([Some(Reason::Closed), Some(Reason::Cancelled)], 0));
    assert!(matches!(timed(request.cx.discover()).await, (Err(_), 0)));
    assert!(kernel.registration("a.known").is_none());

    assert_eq!(timed(root.park().cx.discover()).await, (Ok(()), 1));
    assert!(kernel.registration("a.known").is_some());
}

#[apply(paused_test)]
async fn g10_a_registrar_checks_rules_as_its_kernel_does() {
    let shop = shop("a");
    let (kernel, _) = kernel_with(std::slice::from_ref(&shop), &[]);
    let registrar = shop.registrar.get().unwrap();
    let validate = |rule| registrar.validate_rule(&Rule::new(Verdict::Allow, rule).unwrap());
    assert_eq!((validate("a.new"), validate("notes.write:diary")), (Ok(()), Ok(())));
    assert!(validate("test.typo").unwrap_err().to_string().contains("no known method"));
    drop(kernel);
    assert_eq!(validate("a.new"), Err(SetupError::ShutDown));
}

#[apply(paused_test)]
async fn a_listing_of_some_methods_asks_only_the_providers_that_could_have_them() {
    for (start, asked) in [("a", "a ab"), ("a.", "a"), ("ab.kn", "ab"), ("abc", "")] {
        let shops = ["a", "ab", "b"].map(shop);
        let (kernel, root) =
            kernel_with(&shops, &["allow a.*", "allow ab.*", "allow b.*", "allow test.*"]);
        root.park().cx.discover_starting_with(start).await.unwrap();
        let is_known = |prefix: &&str| kernel.registration(&format!("{prefix}.known")).is_some();
        let known = Vec::from_iter(shops.iter().map(|it| it.prefix).filter(is_known));
        assert_eq!(known.join(" "), asked);
    }
}

#[apply(paused_test)]
async fn a_provider_need_not_stand_in_or_discover() {
    struct Empty;
    impl Provider for Empty {
        fn prefix(&self) -> &str {
            "empty"
        }

        fn attach(&self, _: Registrar) -> Result<(), SetupError> {
            Ok(())
        }
    }
    let (_kernel, root) = boot(builder().provider(Empty).root(granting(&["allow empty.*"])));
    root.discover().await.unwrap();
    assert_eq!(root.method_names(), ["empty.*", "notes.save", "test.echo", "test.run"]);
    let refusal = root.call("empty.x", json!(1)).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::UnknownMethod);
}

#[apply(paused_test)]
async fn a_dry_run_judges_any_method_that_a_provider_could_have() {
    let (_kernel, root) = kernel_with(&[shop("shop")], &["allow shop.*"]);
    for method in ["shop.new", "shop.impostor"] {
        assert_eq!(root.dry_run(method, None).await.unwrap().decision.verdict, Verdict::Allow);
    }
    let unknown = root.dry_run("shopping.new", None).await.unwrap_err();
    assert_eq!(unknown.kind(), ErrorKind::UnknownMethod);
}
