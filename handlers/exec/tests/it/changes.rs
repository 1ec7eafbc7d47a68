//! Files and rules that change between commands, and while one runs.

use std::fs;
use std::path::Path;

use tenure_kernel::Reason;

use crate::support::*;

const DENYING: [&str; 3] = ["exec.*", "fs.*", "deny fs.*:**/.env"];
/// Runs each line that it is sent, and answers with the status.
const SHELL: &str =
    "echo ready; while read line; do sh -c \"$line\" >/dev/null 2>&1; echo $?; done";

/// The broker refuses a denied name anyway. Only a mount shows that the file was found.
async fn is_withheld_at_the_start(host: &Host, name: &str) -> bool {
    let is_there = if has_namespaces() { "test -f" } else { "false" };
    host.sh(&format!("cat {name} || {is_there} {name}")).await["code"] == 1
}

fn save_by_renaming(file: &Path) {
    let draft = file.with_file_name("draft");
    fs::write(&draft, "new").unwrap();
    fs::rename(draft, file).unwrap();
}

fn save_after_a_backup(file: &Path) {
    let backup = file.with_file_name("backup");
    fs::rename(file, &backup).unwrap();
    fs::write(file, "new").unwrap();
    fs::remove_file(backup).unwrap();
}

#[test]
fn a_denied_file_stays_denied_when_an_editor_replaces_it() {
    on_each_backend(async || {
        let host = Host::new(&DENYING).files(".env app/.env");
        let id = host.start(SHELL).await;
        for save in [save_by_renaming, save_after_a_backup] {
            for name in [".env", "app/.env"] {
                save(&host.root.join(name));
                let attempts = format!("cat {name} || mv {name} moved || ln {name} linked");
                assert_eq!(host.ask(&id, &attempts).await.unwrap(), "1\n", "{name}");
                // A command that raced the broker would meet the mount.
                while has_namespaces()
                    && host.ask(&id, &format!("test -f {name}")).await.unwrap() == "0\n"
                {
                }
            }
        }
    });
}

#[test]
fn a_denied_file_that_appears_is_denied_to_running_and_later_commands() {
    on_each_backend(async || {
        let host = Host::new(&DENYING).files("src/a ../prepared/deep/.env");
        let id = host.start(SHELL).await;
        host.set_up(
            "echo new >src/.env; mkdir -p new/er; echo new >new/er/.env; mv ../prepared moved",
        );
        for name in ["src/.env", "new/er/.env", "moved/deep/.env"] {
            assert_eq!(host.ask(&id, &format!("cat {name}")).await.unwrap(), "1\n", "{name}");
            assert!(is_withheld_at_the_start(&host, name).await, "{name}");
        }
        assert_eq!(host.ask(&id, "mv new old").await.unwrap(), "1\n");
        host.set_up("rm src/.env; mv moved again");
        assert!(is_withheld_at_the_start(&host, "again/deep/.env").await);
        host.output(&["mv", "src", "lib"]).await;
    });
}

#[tokio::test]
async fn more_changes_than_the_kernel_can_queue_lose_no_denied_file() {
    let host = Host::new(&DENYING).files("a");
    host.output(&["true"]).await;
    let queue = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    let (one, other) = (host.root.join("a"), host.root.join("b"));
    for _ in 0..queue.trim().parse::<usize>().unwrap().min(1 << 16) {
        fs::rename(&one, &other).and_then(|()| fs::rename(&other, &one)).unwrap();
    }
    let host = host.files("deep/.env");
    assert!(is_withheld_at_the_start(&host, "deep/.env").await);
}

#[test]
fn g08_a_command_ends_when_the_grant_loses_what_it_had_and_only_then() {
    on_each_backend(async || {
        let before = ["exec.*", "fs.read", "fs.write:out", "fs.write:.git"];
        for (after, survives) in [
            (&["exec.*", "fs.*", "fs.write:.git"][..], true),
            (&["exec.*", "fs.read", "fs.write:out/", "fs.write:.git", "deny fs.write:src"], true),
            (&["exec.*", "fs.read", "fs.write:.git"], false),
            (&["exec.*", "fs.*"], false),
            (&["exec.*", "fs.read:out", "fs.write:out", "fs.write:.git"], false),
            (&["exec.*", "fs.*", "fs.write:.git", "deny fs.write:out/log"], false),
            (&["exec.*", "fs.*", "fs.write:.git", "ask fs.read:**/*.key"], false),
        ] {
            let host = Host::new(&before).files("out/log src/a .git/HEAD");
            let started = host.start(SHELL).await;
            let (call, mut progress) = with_progress(&host.scope, sh("echo; sleep 300"), 4096);
            progress.recv().await.unwrap();

            host.set_grant(after).await;
            let answer = host.ask(&started, "echo more >>out/log").await;
            assert_eq!(answer.ok().as_deref(), survives.then_some("0\n"), "{after:?}");
            call.cancel();
            let reason = if survives { Reason::Cancelled } else { Reason::GrantChanged };
            assert_eq!(call.await.unwrap_err().reason(), Some(reason), "{after:?}");
            host.scope.close().await.unwrap();
        }
    });
}

#[test]
fn a_folder_that_cannot_be_searched_for_denied_files_is_withheld() {
    on_each_backend(async || {
        let deep = "d/".repeat(130);
        let host = Host::new(&DENYING).files(&format!("{deep}.env"));
        assert!(is_withheld_at_the_start(&host, &format!("{deep}.env")).await);
    });
}

#[tokio::test]
async fn a_command_outlives_a_deny_that_softens_but_not_the_rule_for_a_new_repository() {
    let host = Host::new(&[&DENYING[..], &["fs.write:**/.git"]].concat());
    let started = host.start(SHELL).await;
    let softer = ["exec.*", "fs.*", "ask fs.*:**/.env", "fs.write:**/.git"];
    host.set_grant(&softer).await;
    assert_eq!(host.ask(&started, "mkdir -p new/.git").await.unwrap(), "0\n");
    host.set_grant(&softer[..3]).await;
    assert!(host.ask(&started, "mkdir -p other/.git").await.is_err());
}

#[test]
fn a_denied_path_cannot_be_made_by_renaming_a_folder() {
    on_each_backend(async || {
        let host = Host::new(&["exec.*", "fs.*", "deny fs.write:**/.vscode/tasks.json"]);
        let result = host.sh("mkdir a b; touch a/tasks.json b/other; mv a .vscode").await;
        assert_eq!((&result["code"], host.root.join(".vscode").exists()), (&1.into(), false));
        host.output(&["mv", "b", ".vscode"]).await;
    });
}
