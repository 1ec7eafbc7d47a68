//! `.gitignore` files are read as Git reads them.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;
use tenure_fs::Root;
use tenure_kernel::ScopeSpec;
use tenure_testkit::Seeded;

use crate::support::*;

#[tokio::test]
async fn searches_ignore_what_git_ignores() {
    let files = "a.log keep.log build/out local src/build/kept src/a.log src/b.log src/gen/x \
        src/deep/gen/y src/z.tmp docs/build";
    let tree = Tree::with(&Vec::from_iter(files.split(' ')));
    tree.sh("git init --quiet");
    tree.write(".git/info/exclude", "local\n");
    tree.write(
        ".gitignore",
        "\u{feff}*.log\r\n!keep.log\r\n# comment\r\n/build/\r\n[z-a]\r\nsrc/*.tmp",
    );
    tree.write("src/.gitignore", "!b.log\n/gen\n");
    tree.write("src/deep/.gitignore", utf16("\u{feff}gen\r\n", u16::to_le_bytes));
    let expected = tree.sh("git ls-files --others --exclude-standard");
    let expected: Vec<_> = expected.lines().collect();
    assert_eq!(expected.len(), 8);

    let guest = tree.guest(&["fs.read"]);
    assert_eq!(guest.glob("**").await, expected);
    let paths = async |params| guest.call("fs.glob", params).await.unwrap()["paths"].clone();
    assert_eq!(paths(json!({"pattern": "**", "path": "src"})).await, json!(expected[3..]));
    assert_eq!(paths(json!({"pattern": "**", "path": "build"})).await, json!(["build/out"]));
    let all = paths(json!({"pattern": "**", "include_ignored": true})).await;
    assert_eq!(all.as_array().unwrap().len(), 14);
}

const TRACKED: [&str; 4] = ["app/a.log", "app/dist/deep/kept", "app/dist/kept", "app/z.log"];

/// A repository that tracks some of the files that match its patterns.
fn tracking_ignored_files(init: &str) -> Tree {
    let tree =
        Tree::with(&[&TRACKED[..], &["app/b.log", "app/dist/out", "app/dist/new/out"]].concat());
    tree.write("app/.gitignore", "*.log\ndist\n.gitignore");
    // Version 4 needs two bytes to say how much of this path the next one drops.
    tree.sh(&format!(
        "git init --quiet {init}; git add -f {}; \
         git update-index --add --cacheinfo 100644,$(git hash-object -w app/a.log),app/b{}",
        TRACKED.join(" "),
        "x".repeat(200),
    ));
    tree
}

#[tokio::test]
async fn a_tracked_file_is_never_ignored_whatever_the_form_of_the_index() {
    for (init, change) in [
        ("", "true"),
        ("", "git update-index --skip-worktree app/a.log"),
        ("", "git update-index --index-version 4"),
        ("--object-format=sha256", "true"),
        ("--object-format=sha256", "git update-index --index-version 4"),
        ("--separate-git-dir ../elsewhere", "true"),
        ("", "git update-index --split-index"),
        ("", "git update-index --index-version 4 --split-index"),
        ("--object-format=sha256", "git update-index --split-index"),
    ] {
        let tree = tracking_ignored_files(init);
        tree.sh(change);
        let guest = tree.guest(&["fs.read"]);
        assert_eq!(guest.glob("**").await, TRACKED, "{init} {change}");
        assert_eq!(guest.grep("kept").await, TRACKED[1..3]);
        let found = guest.call("fs.glob", json!({"path": "app", "pattern": "**"})).await.unwrap();
        assert_eq!(found["paths"], json!(TRACKED));
        let found = guest.call("fs.glob", json!({"pattern": "**/out"})).await.unwrap();
        assert!(found["note"].as_str().unwrap().contains("Git ignores it"), "{found}");
    }
}

#[tokio::test]
async fn a_split_index_adds_to_its_shared_part_replaces_and_deletes() {
    for init in ["", "--object-format=sha256"] {
        let tree = tracking_ignored_files(init);
        tree.sh("git config splitIndex.maxPercentChange 100
            mkdir app/dist/many; (cd app/dist/many; seq 200 | xargs touch); git add -f app/dist/many
            git update-index --split-index
            git rm --quiet -r --cached app/dist/many app/z.log
            echo more >>app/a.log; git add -f app/a.log app/b.log");
        let expected = ["app/a.log", "app/b.log", TRACKED[1], TRACKED[2]];
        assert_eq!(tree.guest(&["fs.read"]).glob("**").await, expected, "{init}");
    }
}

async fn skipped(guest: &Guest) -> Vec<String> {
    let found = guest.call("fs.glob", json!({"pattern": "**"})).await.unwrap();
    let skipped = found["skipped"].as_array().into_iter().flatten();
    skipped.map(|it| it["path"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn what_an_unusable_index_may_track_is_reported_unless_the_rules_hide_it() {
    let ignored = ["app/.gitignore", "app/a.log", "app/b.log", "app/dist/"];
    for (change, expected) in [
        ("true", &[][..]),
        ("rm .git/index", &[]),
        ("rm -r .git", &[]),
        ("truncate -s 100 .git/index", &ignored),
        ("truncate -s 65M .git/index", &ignored),
        ("git update-index --split-index; rm .git/sharedindex.*", &ignored),
        ("cd app; git init --quiet --separate-git-dir ../../elsewhere", &ignored),
        ("echo 'gitdir: ../../missing' >app/.git", &ignored),
    ] {
        let tree = tracking_ignored_files("");
        tree.sh(change);
        let guest = tree.guest(&["fs.read", "deny fs.read:app/z.log"]);
        assert_eq!(skipped(&guest).await, expected, "{change}");
    }
}

#[tokio::test]
async fn an_ignore_file_that_is_too_large_is_reported_unless_the_rules_hide_it() {
    let tree = Tree::with(&["a/file", "b/file"]);
    tree.sh("git init --quiet; truncate -s 1025K .git/info/exclude a/.gitignore b/.gitignore");
    let guest = tree.guest(&["fs.read", "deny fs.read:b/.gitignore"]);
    assert_eq!(skipped(&guest).await, [".git/info/exclude", "a/.gitignore"]);
}

#[tokio::test]
async fn the_repository_may_lie_above_or_below_the_root() {
    let tree = tracking_ignored_files("");
    let glob = async |root| {
        let guest = Guest::new(Root::open(tree.at(root)).unwrap(), &["fs.read"], ScopeSpec::new());
        guest.glob("**").await
    };
    assert_eq!(glob("app").await, TRACKED.map(|path| &path["app/".len()..]));
    assert_eq!(glob("..").await, TRACKED.map(|path| format!("app/{path}")));
}

#[tokio::test]
async fn an_index_has_no_say_if_it_is_broken_or_a_nested_repository_leads_out_to_it() {
    let tree = tracking_ignored_files("");
    let guest = tree.guest(&["fs.read"]);
    tree.sh("truncate -s 100 .git/index");
    assert_eq!(guest.glob("**").await, [""; 0]);
    tree.sh("cd app; git init --quiet; git add -f a.log");
    assert_eq!(guest.glob("**").await, ["app/a.log"]);
    tree.sh("cd app; git init --quiet --separate-git-dir ../../elsewhere");
    assert_eq!(guest.glob("**").await, [""; 0]);
}

#[tokio::test]
async fn an_ignore_file_that_is_a_link_is_not_followed() {
    let tree = Tree::with(&["a"]);
    tree.write("../outside", "a\n");
    tree.link(".gitignore", "../outside");
    assert_eq!(tree.guest(&["fs.read"]).grep("a").await, ["a"]);
}

const NAMES: [&str; 15] = [
    "a.js",
    "b.map",
    "a.{js,map}",
    "ab",
    "A",
    "1",
    "é",
    "a ",
    "#a",
    "!a",
    "[a]",
    "a\\b",
    "$a",
    "-",
    "*",
];

const PIECES: [&str; 36] = [
    "a",
    "b",
    "d",
    "e",
    "é",
    ".js",
    ".{js,map}",
    "{",
    "*",
    "*",
    "*",
    "**",
    "**/",
    "/**",
    "/",
    "/",
    "d/",
    "?",
    "[a-d]",
    "[!a]",
    "[^a]",
    "[]a]",
    "[d-a]",
    "[a-]",
    "[[:digit:]]",
    "[[:upper:]]",
    "[",
    "\\",
    "\\*",
    "\\ ",
    " ",
    "\t",
    "\r",
    "#",
    "!",
    "$",
];

fn ignore_file() -> impl Strategy<Value = String> {
    let line = (select(&["", "", "", "!", "/"][..]), vec(select(&PIECES[..]), 1..4));
    let line = line.prop_map(|(start, pieces)| format!("{start}{}", pieces.concat()));
    // Against its own manual, Git 2.47 lets the stars of `/name**` cross a slash.
    let is_as_documented = |line: &String| {
        line.split_once("**").is_none_or(|(before, _)| {
            matches!(before, "" | "!") || before.ends_with('/') || before.contains(['*', '?', '['])
        })
    };
    vec(line.prop_filter("", is_as_documented), 0..5).prop_map(|lines| lines.join("\n"))
}

#[test]
fn a_search_leaves_out_just_what_git_check_ignore_names() {
    let folders = ["", "d/", "d/e/", "d/e/d/", "e/"];
    let files = Vec::from_iter(folders.iter().flat_map(|it| NAMES.map(|name| [it, name].concat())));
    let tree = Tree::with(&Vec::from_iter(files.iter().map(String::as_str)));
    tree.sh("git init --quiet");
    tree.write("../paths", files.join("\0"));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let guest = runtime.block_on(async { tree.guest(&["fs.read", "deny fs.read:**/.gitignore"]) });

    let example = Just(["", "*.{js,map}", ""].map(String::from));
    let strategy = prop_oneof![1 => example, 30 => [ignore_file(), ignore_file(), ignore_file()]];
    Seeded::cases(200).check(strategy, |texts| {
        let places = [".git/info/exclude", ".gitignore", "d/.gitignore"];
        places.iter().zip(texts).for_each(|(place, text)| tree.write(place, text));
        let ignored = tree.sh("git check-ignore -z --stdin <../paths || test $? = 1");
        let found = runtime.block_on(guest.glob("**"));
        let left_out = Vec::from_iter(files.iter().filter(|file| !found.contains(file)));
        prop_assert_eq!(left_out, Vec::from_iter(ignored.split_terminator('\0')));
        Ok(())
    });
}
