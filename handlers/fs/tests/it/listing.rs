use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn a_listing_gives_names_kinds_and_sizes_in_order() {
    let tree = Tree::with(&["b/c", ".a"]);
    tree.link("link", "b");
    let guest = tree.guest(&["fs.read"]);
    let entries = json!([
        {"name": ".a", "kind": "file", "size": 2},
        {"name": "b", "kind": "directory"},
        {"name": "link", "kind": "symlink"},
    ]);
    let listing = guest.call("fs.list", json!({})).await.unwrap();
    assert_eq!(listing, json!({"entries": entries, "truncated": false}));
    assert_eq!(guest.list("link").await, ["c"]);
    failed("not_a_directory", guest.call("fs.list", json!({"path": ".a"})).await);
    failed("not_found", guest.call("fs.list", json!({"path": "no"})).await);
}

#[tokio::test]
async fn a_listing_shows_only_what_is_allowed() {
    let tree = Tree::with(&["src/a", "src/.env", "docs/a.md", "docs/b", "other/a"]);
    let guest = tree.guest(&["fs.read:src/**", "fs.read:**/*.md", "deny fs.*:**/.env"]);
    assert_eq!(guest.list(".").await, ["src"]);
    assert_eq!(guest.list("src").await, ["a"]);
    assert_eq!(guest.list("docs").await, ["a.md"]);
    denied(guest.call("fs.list", json!({"path": "other"})).await);
    denied(tree.guest(&["fs.write"]).call("fs.list", json!({})).await);
}

#[tokio::test]
async fn g14_a_truncated_listing_can_be_continued() {
    let names: Vec<_> = (0..50).map(|number| format!("{number:040}")).collect();
    let tree = Tree::with(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let guest = tree.guest(&["fs.read"]);
    for (limit, max_bytes) in [(7, 1 << 20), (25, 1 << 20), (1000, 1024)] {
        let (mut seen, mut page) = (Vec::<String>::new(), Value::Null);
        while page["truncated"] != false {
            let params = json!({"limit": limit, "after": seen.last()});
            page = guest.call_within(max_bytes, "fs.list", params).await.unwrap();
            let names = column(&page["entries"], "name");
            assert!((1..=limit.min(49)).contains(&names.len()));
            seen.extend(names);
        }
        assert_eq!(seen, names);
    }
}

#[tokio::test]
async fn stat_describes_what_a_path_leads_to() {
    let tree = Tree::with(&["src/file"]);
    tree.link("link", "src/file");
    let file = fs::File::open(tree.at("src/file")).unwrap();
    file.set_permissions(fs::Permissions::from_mode(0o640)).unwrap();
    file.set_modified(UNIX_EPOCH + Duration::from_millis(1_234_567)).unwrap();
    let guest = tree.guest(&["fs.read"]);
    assert_eq!(
        guest.call("fs.stat", json!({"path": "link"})).await.unwrap(),
        json!({"path": "src/file", "kind": "file", "size": 8, "mode": "640", "modified_ms": 1_234_567})
    );
    assert_eq!(guest.call("fs.stat", json!({"path": "."})).await.unwrap()["kind"], "directory");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_name_that_is_not_utf8_is_marked_and_can_be_cleared_away() {
    use std::os::unix::ffi::OsStrExt;

    let tree = Tree::with(&["folder/fine"]);
    let odd = tree.at("folder").join(std::ffi::OsStr::from_bytes(b"caf\xe9"));
    fs::write(&odd, "fine").unwrap();
    tree.link("link", odd);
    let guest = tree.guest(&["fs.*"]);
    let listing = guest.call("fs.list", json!({"path": "folder"})).await.unwrap();
    assert_eq!(
        listing["entries"][0],
        json!({"name": "caf\u{fffd}", "kind": "file", "size": 4, "lossy": true})
    );
    let found = guest.call("fs.grep", json!({"pattern": "fine"})).await.unwrap();
    assert_eq!(column(&found["matches"], "path"), ["folder/fine"]);
    assert_eq!(
        found["skipped"],
        json!([{"path": "folder/caf\u{fffd}", "reason": "its name is not UTF-8"}])
    );
    failed("name_not_utf8", guest.read("link").await);
    assert_eq!(guest.remove_all("folder").await.unwrap()["removed"], 3);
}
