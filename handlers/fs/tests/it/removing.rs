use serde_json::json;
use tenure_kernel::{Action, Ruling, ScopeSpec};

use crate::support::*;

#[tokio::test]
async fn a_folder_with_content_goes_only_when_asked_recursively() {
    let tree = Tree::with(&["file", "folder/a", "folder/deep/b"]);
    let guest = tree.guest(&["fs.write"]);
    let error = failed("not_empty", guest.call("fs.remove", json!({"path": "folder"})).await);
    assert!(error.message().contains("recursive"));
    assert_eq!(guest.remove_all("folder").await.unwrap(), json!({"removed": 4}));
    guest.call("fs.remove", json!({"path": "file"})).await.unwrap();
    failed("not_found", guest.remove_all("file").await);
    denied(guest.remove_all(".").await);
    assert!(tree.names("").is_empty());
}

#[tokio::test]
async fn a_link_is_removed_and_its_target_stays() {
    let tree = Tree::with(&["../outside/kept", "inside/kept"]);
    for (link, target) in [("out", "../outside"), ("in", "inside"), ("folder/in", "../inside")] {
        tree.link(link, target);
    }
    let guest = tree.guest(&["fs.write"]);
    for path in ["out", "in/", "folder"] {
        guest.remove_all(path).await.unwrap();
    }
    assert_eq!(tree.names(""), ["inside"]);
    assert_eq!([tree.names("inside"), tree.names("../outside")], [["kept"], ["kept"]]);
}

#[tokio::test]
async fn a_recursive_removal_that_meets_one_refusal_removes_nothing() {
    let tree = Tree::with(&["folder/a", "folder/z/unseen.key"]);
    for rules in [
        &["fs.write", "deny fs.*:**/*.key"][..],
        &["fs.write", "deny fs.remove:**/*.key"],
        &["fs.write", "ask fs.write:**/*.key"],
        &["fs.write:*", "fs.write:*/*"],
    ] {
        let denial = denied(tree.guest(rules).remove_all("folder").await);
        assert!(!denial.message().contains("unseen"), "{denial}");
        assert_eq!(tree.names("folder"), ["a", "z"]);
    }
}

#[tokio::test]
async fn removing_a_repository_takes_a_rule_that_names_git() {
    let tree = Tree::with(&["clone/a", "clone/.git/config"]);
    let denial = denied(tree.guest(&["fs.write"]).remove_all("clone").await);
    let rule = denial.detail("rule").unwrap().as_str().unwrap();
    tree.guest(&["fs.write", rule]).remove_all("clone").await.unwrap();
    assert!(tree.names("").is_empty());
}

#[tokio::test]
async fn an_approved_folder_goes_with_what_it_holds() {
    let tree = Tree::with(&["folder/deep/a"]);
    let spec = ScopeSpec::new().approver(|_: Action| async { Ruling::Allow });
    Guest::new(tree.root(), &["ask fs.write"], spec).remove_all("folder").await.unwrap();
    assert!(tree.names("").is_empty());
}

#[tokio::test]
async fn g14_a_tree_too_deep_to_walk_is_reported() {
    let tree = Tree::with(&[&("d/".repeat(140) + "file")]);
    let guest = tree.guest(&["fs.*"]);
    failed("too_deep", guest.remove_all("d").await);
    let found = guest.call("fs.glob", json!({"pattern": "**"})).await.unwrap();
    assert_eq!(column(&found["skipped"], "reason"), ["it is over 128 folders deep"]);
}
