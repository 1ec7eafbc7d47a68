use std::fs;

use serde_json::json;
use tenure_kernel::{ErrorKind, Request};

use crate::support::*;

#[tokio::test]
async fn an_edit_keeps_line_ends_and_the_byte_order_mark() {
    let tree = Tree::with(&[]);
    let guest = tree.guest(&["fs.write"]);
    for (before, old, new, after) in [
        ("a\nb\nc", "b", "x\ny", "a\nx\ny\nc"),
        ("a\nb\n", "a\r\nb", "x\r\ny", "x\ny\n"),
        ("a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", "x\r\ny\r\nz\r\nc\r\n"),
        ("a\r\nb", "b", "x\ny", "a\r\nx\r\ny"),
        ("a\r\nb\r\n", "\nb", "", "a\r\n"),
        ("a\rb\rc", "a\nb", "x\ny", "x\ry\rc"),
        ("a\r\nb\nc\r\nd\n", "b\nc\nd", "B\nC\nD", "a\r\nB\nC\r\nD\n"),
        ("a\r\nb\nc\r\n", "b", "x\ny", "a\r\nx\ny\nc\r\n"),
        ("a\rb\nc", "c", "d", "a\rb\nd"),
        ("a\r\r\nb", "b", "c", "a\r\r\nc"),
        ("a", "a", "x\r\ny", "x\r\ny"),
        ("\u{feff}a\r\n", "a", "b", "\u{feff}b\r\n"),
        ("\u{feff}a", "\u{feff}a", "b", "\u{feff}b"),
        ("\u{feff}a", "\u{feff}a", "\u{feff}b", "\u{feff}b"),
    ] {
        tree.write("file", before);
        let result = guest.edit("file", old, new).await.unwrap();
        assert_eq!(tree.read("file"), after, "{before:?}");
        assert_eq!(result, json!({"replacements": 1, "bytes": after.len()}));
    }
}

#[tokio::test]
async fn an_edit_that_cannot_be_made_says_why_and_changes_nothing() {
    let tree = Tree::with(&[]);
    tree.write("file", "one\naaa\none\n");
    tree.write("latin", b"caf\xe9");
    let guest = tree.guest(&["fs.write"]);
    failed("no_match", guest.edit("file", "two", "").await);
    assert!(failed("ambiguous", guest.edit("file", "one", "").await).message().contains("1 and 3"));
    failed("ambiguous", guest.edit("file", "aa", "").await);
    refused(ErrorKind::InvalidParams, guest.edit("file", "", "x").await);
    failed("not_utf8", guest.edit("latin", "caf", "").await);
    failed("not_found", guest.edit("no/file", "a", "b").await);
    assert_eq!(tree.read("file"), "one\naaa\none\n");
    assert_eq!(tree.names(""), ["file", "latin"]);
}

#[tokio::test]
async fn g14_replacing_all_is_counted_and_bounded() {
    let tree = Tree::with(&[]);
    tree.write("file", "a\r\nb\na\n");
    let guest = tree.guest(&["fs.write"]);
    let all =
        |new: &str| json!({"path": "file", "old_text": "a", "new_text": new, "replace_all": true});
    assert_eq!(guest.call("fs.edit", all("a\na")).await.unwrap()["replacements"], 2);
    assert_eq!(tree.read("file"), "a\r\na\r\nb\na\na\n");

    tree.write("file", "a".repeat(100_000));
    refused(ErrorKind::TooLarge, guest.call("fs.edit", all(&"b".repeat(1 << 20))).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_edits_lose_nothing_even_from_different_roots() {
    let tree = Tree::with(&[]);
    let lines = |word: &str| (0..40).map(|line| format!("<{word} {line}>\n")).collect::<String>();
    tree.write("sub/file", lines("old"));
    let inner = tenure_fs::Root::open(tree.at("sub")).unwrap();
    let guests = [
        (tree.guest(&["fs.write"]), "sub/file"),
        (Guest::new(inner, &["fs.write"], Default::default()), "file"),
    ];
    let edit = |line: usize| {
        let (guest, path) = &guests[line % 2];
        let (old, new) = (format!("<old {line}>"), format!("<new {line}>"));
        let params = json!({"path": path, "old_text": old, "new_text": new});
        tokio::spawn(guest.scope.dispatch(Request::value("fs.edit", params)))
    };
    for edit in (0..40).map(edit).collect::<Vec<_>>() {
        edit.await.unwrap().unwrap();
    }
    assert_eq!(tree.read("sub/file"), lines("new"));
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_edits_lose_nothing_even_from_different_hosts() {
    const JOB: &str = "TENURE_TEST_EDITED_ROOT";
    let count_up = async |root: &std::path::Path| {
        let guest =
            Guest::new(tenure_fs::Root::open(root).unwrap(), &["fs.write"], Default::default());
        for _ in 0..25 {
            guest.edit("file", "end", "+end").await.unwrap();
        }
    };
    if let Some(root) = std::env::var_os(JOB) {
        return count_up(root.as_ref()).await;
    }
    let tree = Tree::with(&[]);
    tree.write("file", "end");
    let start = |_| {
        let mut host = std::process::Command::new(std::env::current_exe().unwrap());
        host.arg("from_different_hosts").env(JOB, tree.at("")).stdout(std::process::Stdio::null());
        host.spawn().unwrap()
    };
    for mut host in [(); 3].map(start) {
        assert!(host.wait().unwrap().success());
    }
    assert_eq!(fs::read_to_string(tree.at("file")).unwrap(), "+".repeat(75) + "end");
}
