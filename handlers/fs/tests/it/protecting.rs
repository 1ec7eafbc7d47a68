use std::fs;

use tenure_kernel::{ErrorKind, FileKind, ScopeSpec};

use crate::support::*;

fn guest(tree: &Tree, protected: &[&str]) -> Guest {
    let root = protected.iter().fold(tree.root(), |root, it| root.protect(tree.at(it)).unwrap());
    Guest::new(root, &["fs.*"], ScopeSpec::new())
}

#[tokio::test]
async fn no_method_reaches_a_protected_path_by_any_name() {
    let tree = Tree::with(&["own/tenure.toml", "state/records", "../audit", "own/other"]);
    let guest = guest(&tree, &["own/tenure.toml", "state", "../audit", "later/log"]);
    tree.link("link", "own/tenure.toml");
    for (name, real) in
        [("hard1", "own/tenure.toml"), ("hard2", "state/records"), ("hard3", "../audit")]
    {
        fs::hard_link(tree.at(real), tree.at(name)).unwrap();
    }
    let direct = ["own/tenure.toml", "own/TENURE.toml", "state", "state/new", "later/log"];
    for path in direct.into_iter().chain(["link/.", "hard1", "hard2", "hard3"]) {
        for (method, params) in every_method(path) {
            if (method, path) != ("fs.remove", "link/.") {
                denied(guest.call(method, params).await);
            }
        }
    }
    assert_eq!(guest.list(".").await, ["link", "own"]);
    assert_eq!(guest.list("own").await, ["other"]);
    assert_eq!(guest.glob("**").await, ["link", "own/other"]);
    assert_eq!(guest.grep(".").await, ["own/other"]);
}

#[tokio::test]
async fn the_folders_and_links_on_the_way_to_a_protected_file_stay() {
    let tree = Tree::with(&["real/deep/tenure.toml", "real/other"]);
    tree.link("links/config", "../real/deep");
    let guest = guest(&tree, &["links/config/tenure.toml", "later/log"]);
    for path in ["real", "real/deep", "links", "links/config", "."] {
        denied(guest.remove_all(path).await);
    }
    denied(guest.write("later", "a file where the log's folder goes").await);
    assert_eq!(tree.names("real"), ["deep", "other"]);
    guest.write("later/neighbour", "").await.unwrap();
    guest.remove_all("real/other").await.unwrap();
}

#[tokio::test]
async fn a_check_knows_protected_files_as_the_handlers_do() {
    let tree = Tree::with(&["own"]);
    fs::hard_link(tree.at("own"), tree.at("hard")).unwrap();
    let root = tree.root().protect(tree.at("own")).unwrap();
    assert_eq!(root.protected_paths(), [tree.at("own")]);
    let Guest { scope, .. } = &guest(&tree, &["own"]);
    for path in ["own", "hard"] {
        assert_eq!(root.resource(tenure_fs::READ, path).unwrap_err().kind(), ErrorKind::Denied);
        let answer = scope.dry_run("fs.read", Some(path)).await.unwrap();
        assert!(answer.reason.contains("the host's own files"), "{answer:?}");
    }
}

#[tokio::test]
async fn nothing_is_reached_in_a_root_that_lies_within_the_hosts_files() {
    let tree = Tree::with(&["file"]);
    for kind in [FileKind::Private, FileKind::Program] {
        let mut files = tenure_fs::HostFiles::default();
        files.add(&tree.at(".."), kind, None).unwrap();
        let guest = Guest::new(tree.root().protect_all(&files), &["fs.*"], ScopeSpec::new());
        for (method, params) in every_method("file") {
            denied(guest.call(method, params).await);
        }
    }
}

#[test]
fn protecting_the_whole_root_is_an_error() {
    let tree = Tree::with(&[]);
    for path in [".", ".."] {
        assert!(tree.root().protect(tree.at(path)).unwrap_err().to_string().contains("move"));
    }
}
