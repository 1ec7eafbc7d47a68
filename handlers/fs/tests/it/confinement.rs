use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use serde_json::json;
use tenure_fs::{READ, Root};
use tenure_kernel::{Action, ErrorKind, Kernel, Ruling, ScopeSpec};

use crate::support::*;

#[tokio::test]
async fn a_sibling_whose_name_starts_like_the_roots_is_denied() {
    let tree = Tree::with(&["../app-old/secret"]);
    let guest = tree.guest(&["fs.*"]);
    let absolute = tree.at("../app-old/secret").canonicalize().unwrap();
    for path in ["../app-old/secret", "../app-old", "..", absolute.to_str().unwrap()] {
        for (method, params) in every_method(path) {
            assert!(
                denied(guest.call(method, params).await).message().contains("outside the root")
            );
        }
    }
    assert_eq!(tree.read("../app-old/secret"), "../app-old/secret");
}

#[tokio::test]
async fn a_write_through_a_link_to_a_folder_outside_is_denied_and_makes_nothing() {
    let tree = Tree::with(&["../outside/kept"]);
    tree.link("relative", "../outside");
    tree.link("absolute", tree.at("../outside"));
    tree.link("dangling", "../outside/new");
    let guest = tree.guest(&["fs.*"]);
    for path in ["relative/new", "absolute/a/b/new", "dangling", "missing/../relative/kept"] {
        denied(guest.write(path, "x").await);
    }
    assert_eq!(tree.names("../outside"), ["kept"]);
    assert_eq!(tree.read("../outside/kept"), "../outside/kept");
    assert!(guest.grep("kept").await.is_empty());
}

#[tokio::test]
async fn absolute_paths_and_links_that_stay_inside_work() {
    let tree = Tree::with(&["src/a"]);
    tree.link("absolute", tree.at("src"));
    tree.link("round", "../app/src");
    tree.link("../alias", "app");
    let alias = tree.at("").parent().unwrap().join("alias");
    let guest = Guest::new(Root::open(&alias).unwrap(), &["fs.read:src/**"], ScopeSpec::new());
    let (real, aliased) = (tree.at("src/a"), alias.join("src/a"));
    let absolute = [real.to_str().unwrap(), aliased.to_str().unwrap()];
    for path in ["absolute/a", "round/a", "../app/src/a", ".//src/./a"].iter().chain(&absolute) {
        assert_eq!(guest.read(path).await.unwrap(), "src/a");
    }
}

#[tokio::test]
async fn rules_judge_where_a_path_leads() {
    let tree = Tree::with(&["src/a", "private/deep/key", "private/key"]);
    tree.link("src/key", "../private/key");
    tree.link("src/deep", "../private/deep");
    tree.link("src/dangling", "../private/new/file");
    tree.link("src/later", "made/file");
    let guest = tree.guest(&["fs.*:src/**"]);
    for path in
        ["src/../private/key", "src/key", "src/deep/../key", "src/no/../key", "src/dangling"]
    {
        denied(guest.read(path).await);
        denied(guest.write(path, "x").await);
    }
    assert_eq!(tree.names("private"), ["deep", "key"]);

    guest.write("src/later", "through").await.unwrap();
    assert_eq!(tree.read("src/made/file"), "through");
    assert!(tree.at("src/later").is_symlink());
}

#[tokio::test]
async fn a_link_swapped_in_after_judgement_is_not_followed() {
    for (swapped, target) in [("open", "private"), ("open/file", "../private/file")] {
        for (method, params) in every_method("open/file").into_iter().chain(every_method("open")) {
            let tree = Tree::with(&["open/file", "private/file"]);
            let (place, aside) = (tree.at(swapped), tree.at("../aside"));
            // A gate runs between the judgement and the body.
            let swap = move |_: Action| {
                fs::rename(&place, &aside).unwrap();
                std::os::unix::fs::symlink(target, &place).unwrap();
                async { Ruling::Allow }
            };
            let guest = Guest::new(tree.root(), &["fs.*:open/**"], ScopeSpec::new().gate(swap));
            let outcome = guest.call(method, params).await;
            assert!(tree.at("../aside").exists());
            assert!(!format!("{outcome:?}").contains("private"), "{method}: {outcome:?}");
            assert!(outcome.is_err() || !matches!(method, "fs.read" | "fs.edit" | "fs.write"));
            assert_eq!(tree.read("private/file"), "private/file", "{method}");
        }
    }
}

#[tokio::test]
async fn a_denial_is_the_same_whatever_exists() {
    let makers: [fn(&Tree); 7] = [
        |_| {},
        |tree| tree.write("hidden/it", "text"),
        |tree| tree.write("hidden/it/inner", "text"),
        |tree| tree.write("hidden", "text"),
        |tree| tree.link("hidden/it", "../elsewhere"),
        |tree| tree.link("hidden/it", "../.."),
        |tree| tree.link("hidden/it", "it"),
    ];
    for rules in [&["fs.*:src/**"][..], &["fs.*", "deny fs.*:hidden", "deny fs.*:elsewhere"]] {
        for (method, params) in every_method("hidden/it") {
            let mut denials = Vec::new();
            for make in makers {
                let tree = Tree::with(&["src/a", "elsewhere"]);
                make(&tree);
                denials.push(denied(tree.guest(rules).call(method, params.clone()).await));
            }
            denials.dedup();
            assert_eq!(denials.len(), 1, "{method}: {denials:?}");
        }
    }
}

#[tokio::test]
async fn what_cannot_be_a_path_gets_a_clear_error() {
    let tree = Tree::with(&["file"]);
    tree.link("loop", "loop");
    let guest = tree.guest(&["fs.*"]);
    for path in ["", "a\0b", &"a/".repeat(3000)] {
        let error = refused(ErrorKind::InvalidParams, guest.read(path).await);
        assert_eq!(error.detail("path").unwrap(), "path");
    }
    failed("link_loop", guest.read("loop").await);
    failed("name_too_long", guest.write(&"n".repeat(300), "").await);
    failed("not_a_directory", guest.write("file/beneath", "").await);
    assert!(!failed("not_found", guest.read("\x1b[2J").await).message().contains('\x1b'));
}

#[tokio::test]
async fn every_method_refuses_an_unknown_field() {
    let guest = Tree::with(&[]).guest(&["fs.*"]);
    for (method, mut params) in every_method("file") {
        params["root"] = json!("elsewhere");
        refused(ErrorKind::InvalidParams, guest.call(method, params).await);
    }
}

#[tokio::test]
async fn g10_a_scope_without_a_root_reaches_nothing() {
    let spec = ScopeSpec::new().grant(grant(&["fs.*"]));
    let kernel = Kernel::builder().handlers(tenure_fs::handlers()).root(spec).build().unwrap();
    denied(kernel.root().unwrap().call("fs.read", json!({"path": "Cargo.toml"})).await);
}

#[tokio::test]
async fn g08_an_ancestors_rules_apply_in_the_requesters_root() {
    let tree = Tree::with(&["work/src/a", "work/b"]);
    let parent = tree.guest(&["fs.read:src/**"]);
    let spec = ScopeSpec::new().grant(grant(&["fs.*"])).data(Root::open(tree.at("work")).unwrap());
    let child = parent.scope.open(spec).unwrap();
    let found = child.call("fs.glob", json!({"pattern": "**"})).await.unwrap();
    assert_eq!(found["paths"], json!(["src/a"]));
    denied(child.call("fs.read", json!({"path": "b"})).await);
}

#[test]
fn a_working_folder_is_opened_where_it_really_is() {
    let tree = Tree::with(&["src/a"]);
    tree.link("link", "src");
    let root = tree.root();
    assert_eq!(root.folder(".").unwrap().path(), root.path());
    let folder = root.folder("link").unwrap();
    assert_eq!(folder.path(), tree.at("src"));
    let opened = fs::File::from(OwnedFd::from(folder)).metadata().unwrap();
    assert_eq!(opened.ino(), tree.at("src").metadata().unwrap().ino());

    assert_eq!(root.folder("..").unwrap_err().kind(), ErrorKind::Denied);
    assert_eq!(root.folder("src/a").unwrap_err().code(), Some("not_a_directory"));
    assert_eq!(root.resource(READ, "link/new/../a").unwrap(), READ.on("src/a"));
}
