//! The session's own files, under roots that its scopes bring.

use std::fs;
use std::path::Path;

use serde_json::json;
use tempfile::TempDir;
use tenure::{Assets, Context, ErrorKind, Guest, Handler, Root, Scope, ScopeSpec, Session};

fn rooted(above: &Scope, folder: &Path) -> Scope {
    above.open(ScopeSpec::new().data(Root::open(folder).unwrap())).unwrap()
}

async fn may_write(scope: &Scope, path: &str) -> bool {
    let written = scope.call("fs.write", json!({"path": path, "text": "new"})).await;
    written.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::Denied, "{error}")).is_ok()
}

#[tokio::test]
async fn g10_no_root_of_any_scope_opens_the_sessions_files() {
    let top = TempDir::new().unwrap();
    let at = |name: &str| top.path().join(name);
    ["app", "notes"].iter().for_each(|name| fs::create_dir(at(name)).unwrap());
    let assets = Assets::new().directory(at("notes"), "the notes").program(at("tool"), "a tool");
    let notes =
        Handler::define("notes.count").assets(assets).build(|_: Context, ()| async { Ok(0) });

    for root in [None, Some(at("app"))] {
        let builder = Session::builder().handlers(tenure_fs::handlers()).handler(notes.clone());
        let builder = builder.audit_log(at("log")).protect(at("config")).allow("fs.*");
        let session = root.iter().fold(builder, |it, root| it.root(root)).build().unwrap();
        let tenant = rooted(&session.scope().unwrap(), top.path());
        for scope in [&tenant, &rooted(&rooted(&tenant, &at("app")), top.path())] {
            for own in ["log", "config", "notes/a", "tool"] {
                assert!(!may_write(scope, own).await, "{own}");
            }
            assert!(may_write(scope, "other").await);
        }
        assert!(!may_write(&rooted(&tenant, &at("notes")), "a").await);
    }
}

#[tokio::test]
async fn g10_a_guest_cannot_change_the_sessions_files_in_a_folder_that_it_may_write() {
    let top = TempDir::new().unwrap();
    let at = |name: &str| top.path().join(name);
    fs::write(at("tool"), "ours").unwrap();
    let assets = Assets::new().directory(at("notes"), "the notes").program(at("tool"), "a tool");
    let session = Session::builder().audit_log(at("log")).assets(&assets).build().unwrap();
    let script = "for name in log notes/a tool other; do echo new >$name; done 2>/dev/null";
    let guest = Guest::new(["sh", "-c", script]).writable(top.path()).current_dir(top.path());
    guest.start(&session.door().unwrap()).await.unwrap().wait().await.unwrap();
    let contents =
        ["log", "notes/a", "tool", "other"].map(|name| fs::read_to_string(at(name)).ok());
    assert_eq!(
        contents.each_ref().map(Option::as_deref),
        [Some(""), None, Some("ours"), Some("new\n")]
    );
}

#[test]
fn g10_a_late_handler_is_refused_unless_its_assets_were_given_to_the_builder() {
    let file = Assets::new().file("/var/lib/notes", "the notes");
    for (assets, name) in [(file, "/var/lib/notes"), (Assets::new().secret_variable("KEY"), "KEY")]
    {
        let late = Handler::define("notes.count").assets(assets.clone());
        let late = late.build(|_: Context, ()| async { Ok(0) });
        let unaware = Session::builder().build().unwrap();
        let refusal = unaware.kernel().register(late.clone()).unwrap_err().to_string();
        assert!(refusal.contains(&format!("{name} is not protected")), "{refusal}");
        Session::builder().assets(&assets).build().unwrap().kernel().register(late).unwrap();
    }
}

#[test]
fn a_build_that_fails_leaves_no_audit_log() {
    let top = TempDir::new().unwrap();
    let builder = || Session::builder().audit_log(top.path().join("log"));
    assert!(builder().allow("no.such").build().is_err());
    let refusal = builder().root(top.path()).protect(top.path()).build().unwrap_err();
    assert!(refusal.to_string().contains("move one of them"), "{refusal}");
    assert_eq!(top.path().read_dir().unwrap().count(), 0);
}
