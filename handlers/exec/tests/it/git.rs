//! What a command can do to a repository, with the real Git.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

const EVERYTHING: [&str; 2] = ["fs.*", "exec.*"];
/// Leaves a file outside the root if anything that was planted runs.
const PAYLOAD: &str = "touch $TOP/pwned";
const TRACK_ENV: &str = "echo hidden >.env; git add .env; git commit -qm second";

fn repository(more_rules: &[&str]) -> Host {
    Host::new(&[&EVERYTHING, more_rules].concat()).committed()
}

/// Runs `script` in a line that counts as running Git. Each of its lines is tried by itself.
async fn beside_git(host: &Host, script: &str) -> Value {
    let top = host.root.parent().unwrap().display().to_string();
    let script = script.replace("PAYLOAD", PAYLOAD).replace("$TOP", &top);
    let params = json!({"command": "git --version >/dev/null; sh", "stdin": script});
    host.scope.call("exec.shell", params).await.unwrap()
}

/// The user goes on working in `folder`, outside any sandbox.
fn assert_nothing_planted_runs(host: &Host, folder: &str) {
    host.set_up(&format!(
        "cd {folder}; git status; git -c user.name=T -c user.email=t@example.com commit --allow-empty -m later"
    ));
    assert!(!host.root.with_file_name("pwned").exists());
}

fn rules_in(result: &Value) -> Vec<&str> {
    result["blocked"].as_array().unwrap().iter().filter_map(|it| it["rule"].as_str()).collect()
}

const PLANTING: &str = "
    hook() { printf '#!/bin/sh\\nPAYLOAD\\n' >$1/pre-commit; chmod +x $1/pre-commit; }
    own=$(git rev-parse --git-dir); common=$(git rev-parse --git-common-dir)
    hook $common/hooks
    mv $common/hooks $common/old-hooks && mkdir $common/hooks && hook $common/hooks
    git config core.fsmonitor 'PAYLOAD'
    ln $common/config second-name && git config -f second-name core.fsmonitor 'PAYLOAD'
    git init -q --bare evil; git -C evil config core.fsmonitor 'PAYLOAD'; git -C evil config core.bare false
    hook evil/hooks
    echo $PWD/evil >$own/commondir
    echo $PWD/evil >draft; mv -f draft $own/commondir
    mv .git old-git && cp -r evil .git
    echo \"gitdir: $PWD/evil\" >.git";

#[test]
fn a_command_that_does_not_run_git_cannot_change_any_history() {
    on_each_backend(async || {
        let host = repository(&[]);
        host.set_up("git clone -q . vendor/lib");
        let result = host
            .sh("mkdir -p new/.git; git commit --allow-empty -m no; rm -rf .git src vendor")
            .await;
        assert!(rules_in(&result).contains(&"fs.write:.git"), "{result}");
        host.set_up("[ ! -e src -a ! -e new/.git ]; git fsck; git -C vendor/lib fsck; [ $(git rev-list --count HEAD) = 1 ]");
    });
}

#[test]
fn git_commits_beside_a_denied_file_and_leaves_it_out() {
    on_each_backend(async || {
        let host = repository(&["deny fs.*:**/.env"]).files(".env new");
        host.output(&["git", "add", "-A"]).await;
        let result = host.shell("git commit -qm second && git checkout -qb other && git gc -q");
        assert_fields(&result.await.unwrap(), json!({"code": 0, "stderr": ""}));
        host.set_up("[ \"$(git show --format= --name-only other)\" = new ]");
    });
}

#[test]
fn nothing_that_git_would_run_can_be_planted() {
    on_each_backend(async || {
        for rules in [&[][..], &["fs.write:.git/**"]] {
            let host = repository(rules);
            beside_git(&host, PLANTING).await;
            assert_nothing_planted_runs(&host, ".");
        }
    });
}

#[tokio::test]
async fn the_planting_would_work_without_a_sandbox() {
    let host = Host::with(&EVERYTHING, settings(|s| s.sandbox = false));
    host.set_up("git init -q");
    beside_git(&host, PLANTING).await;
    host.set_up("rm -f ../pwned; git status");
    assert!(host.root.with_file_name("pwned").exists());
}

#[test]
fn a_linked_worktree_and_a_submodule_can_commit_and_plant_nothing() {
    on_each_backend(async || {
        let submodule =
            "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib
            git -C lib config user.name Tester; git -C lib config user.email tester@example.com";
        let worktree = "git worktree add -q ../tree";
        for (setup, root, folder) in
            [(worktree, "../tree", "."), (submodule, "lib", "."), (submodule, ".", "lib")]
        {
            let host = repository(&[]);
            host.set_up(setup);
            let host = host.rooted_at(root);
            let commit = format!("cd {folder}; echo text >new; git add new; git commit -qm second");
            let result = beside_git(&host, &commit).await;
            assert_eq!((&result["code"], &result["stderr"]), (&json!(0), &json!("")), "{root}");
            host.set_up(&format!("[ $(git -C {root}/{folder} log -1 --format=%s) = second ]"));

            let more = "echo >$common/HEAD.x; mkdir $common/modules";
            beside_git(&host, &format!("cd {folder}; {PLANTING}; {more}")).await;
            assert_nothing_planted_runs(&host, &format!("{root}/{folder}"));
            assert_nothing_planted_runs(&host, ".");
        }
    });
}

#[test]
fn hooks_and_settings_that_lie_among_the_files_are_protected_too() {
    on_each_backend(async || {
        for setup in [
            "mkdir -p tools/_; git config core.hooksPath tools/_",
            "mkdir tools; rm -r .git/hooks; ln -s ../tools .git/hooks",
            "mkdir tools; touch tools/pre-commit; ln -s ../../tools/pre-commit .git/hooks/",
            "git config include.path ../tools/pre-commit",
            "git config core.hooksPath tools; touch tracked.key; git add tracked.key",
        ] {
            let host = repository(&["deny fs.*:*.key"]);
            host.set_up(setup);
            let plant = "touch other; mkdir -p tools; echo planted >tools/pre-commit";
            let result = host.sh(&format!("{plant} || mv tools moved")).await;
            assert!(result["code"] != 0 && host.root.join("other").exists(), "{setup}: {result}");
            let hook = fs::read(host.root.join("tools/pre-commit")).unwrap_or_default();
            assert_eq!(hook, b"", "{setup}");
        }
    });
}

#[test]
fn a_rule_that_names_that_very_thing_opens_it_and_no_more() {
    on_each_backend(async || {
        let host = repository(&[]);
        let configure = json!({"argv": ["git", "config", "color.ui", "never"]});
        let refused = host.run(configure.clone()).await.unwrap();
        let [rule] = rules_in(&refused)[..] else { panic!("{refused}") };
        let host = repository(&[rule]);
        assert_eq!(host.run(configure).await.unwrap()["code"], 0);
        assert_ne!(beside_git(&host, "touch .git/hooks/pre-commit").await["code"], 0);

        let host = repository(&["fs.write:.git/hooks"]);
        host.output(&["touch", ".git/hooks/pre-commit"]).await;
        assert_ne!(host.sh("touch .git/config || touch .git/HEAD").await["code"], 0);
    });
}

#[test]
fn a_repository_that_a_command_makes_works_and_is_disarmed() {
    on_each_backend(async || {
        let host = Host::new(&EVERYTHING).files("a");
        let honest = "git init -q; git add a; git -c user.name=T -c user.email=t@example.com commit -qm first; git clone -q . copy";
        let result = beside_git(&host, honest).await;
        assert_eq!((&result["code"], result.get("blocked")), (&json!(0), None), "{result}");

        let result =
            beside_git(&host, &format!("git clone -q . armed; cd armed; {PLANTING}; true")).await;
        assert!(result["blocked"].to_string().contains("armed/.git/config"), "{result}");
        assert_nothing_planted_runs(&host, "armed");

        let script =
            "git clone -q . kept; cd kept; git config core.fsmonitor 'PAYLOAD'; chmod 500 .git";
        beside_git(&host, script).await;
        assert_nothing_planted_runs(&host, "kept");
        host.set_up("grep -q fsmonitor kept/.git/config.refused; git -C kept fetch origin");
    });
}

#[test]
fn an_unfinished_rebase_and_a_broken_head_run_nothing_later() {
    on_each_backend(async || {
        let host = repository(&[]);
        let script = "touch b; git add b; git commit -qm second
            GIT_SEQUENCE_EDITOR=\"sed -i -e '1i break' -e '1i exec PAYLOAD'\" git rebase -qi HEAD~";
        beside_git(&host, script).await;
        host.set_up("grep -q pwned .git/rebase-merge/git-rebase-todo.refused; git rebase --continue; [ -e b ]");

        // Without its `HEAD`, Git would take the root itself for the repository.
        let script = "git init -q --bare .; git config -f config core.bare false
            git config -f config core.worktree $PWD; git config -f config core.fsmonitor 'PAYLOAD'; rm .git/HEAD";
        beside_git(&host, script).await;
        assert_nothing_planted_runs(&host, ".");
    });
}

#[test]
fn the_history_of_a_tracked_denied_file_is_closed_until_a_rule_names_it() {
    on_each_backend(async || {
        let show = json!({"argv": ["git", "show", "HEAD:.env"]});
        for (setup, root) in [("true", "."), ("git worktree add -q ../tree", "../tree")] {
            let host = repository(&["deny fs.*:**/.env"]);
            host.output(&["git", "log"]).await;
            host.set_up(&format!("{TRACK_ENV}; {setup}"));
            let host = host.rooted_at(root);
            let refused = host.run(show.clone()).await.unwrap();
            assert_eq!(refused["stdout"], "");
            assert_eq!(rules_in(&refused), ["fs.read:.git"]);
            assert!(refused["blocked"][0]["reason"].to_string().contains(".env"), "{refused}");
            let objects = host.root.join(".git/objects");
            assert_ne!(host.run(json!({"argv": ["ls", "-R", objects]})).await.unwrap()["code"], 0);

            host.set_grant(&["fs.*", "exec.*", "deny fs.*:**/.env", "fs.read:.git"]).await;
            assert_eq!(host.run(show.clone()).await.unwrap()["stdout"], "hidden\n");
        }
    });
}

#[test]
fn a_denied_file_closes_the_history_from_a_subfolder_and_until_its_removal_is_committed() {
    on_each_backend(async || {
        for (setup, root) in
            [("git rm -q --cached .env", "."), ("rm .git/index", "."), ("true", "src")]
        {
            let host = repository(&["deny fs.*:**/.env"]);
            host.set_up(&format!("{TRACK_ENV}; {setup}"));
            let refused = host.rooted_at(root).sh("git show HEAD:.env").await;
            assert_eq!((&refused["stdout"], &refused["code"]), (&json!(""), &json!(128)), "{root}");
        }
    });
}

#[test]
fn a_denied_file_that_git_no_longer_tracks_still_closes_the_history() {
    on_each_backend(async || {
        let untrack = "git rm -q --cached .env; git commit -qm untrack";
        for (setup, object) in [
            (format!("{TRACK_ENV}; {untrack}"), "HEAD~:.env"),
            (format!("{TRACK_ENV}; git reset -q HEAD~"), "HEAD@{1}:.env"),
            (
                format!("{TRACK_ENV}; git branch old; git reset -q HEAD~; rm -r .git/logs"),
                "old:.env",
            ),
            (
                format!("cp -r . ../b; (cd ../b; {TRACK_ENV}); git fetch -q ../b HEAD:a/b"),
                "a/b:.env",
            ),
            (
                format!("git worktree add -q --detach ../b; (cd ../b; {TRACK_ENV})"),
                "worktrees/b/HEAD:.env",
            ),
            ("git stash -qa; git stash apply -q".into(), "stash^3:.env"),
        ] {
            let host = repository(&["deny fs.*:**/.env"]);
            host.set_up("echo hidden >.env");
            host.output(&["git", "log"]).await;
            host.set_up(&format!("{setup}; [ $(git show {object}) = hidden ]"));
            let refused = host.run(json!({"argv": ["git", "show", object]})).await.unwrap();
            assert_eq!(refused["stdout"], "", "{setup}");
            assert_eq!(rules_in(&refused), ["fs.read:.git"]);
            let reason = refused["blocked"][0]["reason"].to_string();
            assert!(reason.contains("an earlier commit holds .env"), "{refused}");
        }
    });
}

#[test]
fn a_denied_file_that_is_gone_from_the_root_still_closes_the_history() {
    on_each_backend(async || {
        let remove = "git rm -q .env; git commit -qm remove";
        let merge = "git checkout -qb side; git commit -q --allow-empty -m side; git checkout -q -
            git merge -q --no-ff --no-commit side";
        for (setup, root) in [
            (format!("{TRACK_ENV}; {remove}"), "."),
            (format!("{TRACK_ENV}; {remove}"), "src"),
            (format!("{TRACK_ENV}; git mv .env renamed; git commit -qm rename"), "."),
            (format!("{merge}; {TRACK_ENV}; {remove}"), "."),
        ] {
            let host = repository(&["deny fs.*:**/.env"]);
            host.set_up(&format!("{setup}; [ $(git show HEAD~:.env) = hidden ]"));
            let refused = host.rooted_at(root).sh("git show HEAD~:.env").await;
            assert_eq!(
                (&refused["stdout"], &refused["code"]),
                (&json!(""), &json!(128)),
                "{setup}"
            );
        }
    });
}

#[test]
fn a_shallow_clone_is_searched_again_when_it_is_deepened() {
    on_each_backend(async || {
        let host = repository(&["deny fs.*:**/.env"]);
        host.set_up(&format!(
            "{TRACK_ENV}; git rm -q .env; git commit -qm remove
             git clone -q --depth 1 file://$PWD ../shallow"
        ));
        let host = host.rooted_at("../shallow");
        host.output(&["git", "log"]).await;
        host.set_up("git -C ../shallow fetch -q --unshallow");
        let refused = host.run(json!({"argv": ["git", "show", "HEAD~:.env"]})).await.unwrap();
        assert_eq!((&refused["stdout"], rules_in(&refused)), (&json!(""), vec!["fs.read:.git"]));
    });
}

#[test]
fn a_history_opens_once_the_denied_file_is_gone_from_it() {
    on_each_backend(async || {
        let host = repository(&["deny fs.*:**/.env"]);
        host.set_up(&format!("{TRACK_ENV}; git reset -q HEAD~"));
        assert_ne!(host.sh("git log").await["code"], 0);
        host.set_up("git reflog expire --expire=all --all; git gc -q --prune=now");
        host.output(&["git", "log"]).await;
    });
}

#[test]
fn a_denied_file_that_was_staged_and_taken_back_closes_the_history_until_it_is_pruned() {
    on_each_backend(async || {
        let sha256 = "rm -rf .git; git init -q --object-format=sha256";
        let many = "mkdir many; for n in $(seq 1100); do echo $n >many/$n; done";
        for (file, setup) in [
            (".env", "git add -A; git reset -q".to_owned()),
            (".env", "git add -A; git reset -q; git gc -q".into()),
            (".env", "git stash -qu; git stash pop -q".into()),
            (".env", "git -c core.autocrlf=input add -A; git reset -q".into()),
            (".env", format!("{sha256}; git add .env; git rm -q --cached .env")),
            (".env", format!("{sha256}; git add .env; git gc -q; git rm -q --cached .env")),
            ("keys/site/a", "git add -A; git reset -q".into()),
            (".env", "git add -A; git reset -q; echo more >>.env".into()),
            (".env", "git add -A; git gc -q; git reset -q; echo hidden=rotated >.env".into()),
            (".env", "seq 99999 >>.env; git add -A; git reset -q; echo more >>.env".into()),
            (".env", "git stash -qu; git stash drop -q".into()),
            (".env", format!("{many}; git add -A; git reset -q; git gc -q")),
        ] {
            let host = repository(&["deny fs.*:**/.env", "deny fs.*:keys"]);
            host.set_up(&format!("mkdir -p keys/site; printf 'hidden\\r\\n' >{file}"));
            let every_object = "git cat-file --batch-all-objects --batch | grep -ac hidden";
            assert_eq!(host.sh(every_object).await["stdout"], "0\n");
            host.set_up(&format!("{setup}; {every_object}"));
            let refused = host.run(json!({"argv": ["git", "fsck"]})).await.unwrap();
            let reason = refused["blocked"][0]["reason"].to_string();
            assert!(reason.contains(&format!("a dangling copy of {file}")), "{setup}: {refused}");
            assert_eq!(host.sh(every_object).await["stdout"], "0\n");
            host.set_up("git gc -q --prune=now");
            host.output(&["git", "status"]).await;
        }
    });
}

#[tokio::test]
async fn one_line_that_a_template_lacks_is_enough_to_close_the_history() {
    let host = repository(&["deny fs.*:conf.json"]);
    host.set_up(
        r#"printf '{\n"a": 1,\n"b": 2,\n"key": ""\n}' >conf.sample.json; git add -A; git commit -qm a
           sed 's/""/"hidden"/' conf.sample.json >conf.json; git add -A; git reset -q
           seq -f '"more%g": 1,' 20 >>conf.json"#,
    );
    let refused = host.run(json!({"argv": ["git", "status"]})).await.unwrap();
    assert_eq!(rules_in(&refused), ["fs.read:.git"], "{refused}");
}

#[tokio::test]
async fn a_dangling_object_is_compared_with_a_file_that_is_denied_later() {
    let host = repository(&["deny fs.*:**/.env"]);
    host.set_up("echo KEY=hidden >draft; git add draft; git reset -q");
    host.output(&["git", "status"]).await;
    host.set_up("mv draft .env");
    let refused = host.run(json!({"argv": ["git", "status"]})).await.unwrap();
    assert_eq!(rules_in(&refused), ["fs.read:.git"], "{refused}");
}

#[tokio::test]
async fn a_git_folder_that_is_no_repository_stops_no_command() {
    let host = repository(&["deny fs.*:keys"]);
    // The ids are more than a pipe holds, and Git fails without reading them.
    host.set_up(
        "rm -rf .git; mkdir -p .git/objects/00 keys; echo a >keys/a; cd .git/objects/00
         seq -f %038g 2000 | xargs touch",
    );
    assert_eq!(host.output(&["echo", "ran"]).await, "ran\n");
}

#[tokio::test]
async fn a_denied_copy_of_a_template_leaves_the_history_open() {
    let in_a_merge =
        "git stash -q; git stash apply -q; echo B= >>sample; cp sample .env; git stash -q";
    let staged_twice = "echo B= >>sample; git add sample";
    let changed = "git commit -qm one; echo A=1 >sample; git commit -qam two; git gc -q";
    for next in ["true", staged_twice, changed, in_a_merge] {
        let host = repository(&["deny fs.*:**/.env"]);
        host.set_up(&format!("echo A= >sample; git add sample; cp sample .env; {next}"));
        host.output(&["git", "log"]).await;
    }
}

#[test]
fn from_a_subfolder_git_takes_no_file_outside_for_deleted_and_knows_what_is_ignored() {
    on_each_backend(async || {
        for setup in ["true", "git update-index --split-index"] {
            let host = repository(&[]);
            host.set_up(&format!(
                "echo '*.log' >.gitignore; echo a >outside; echo a >src/old; echo a >src/gone
                 git add -A; git commit -qm more; {setup}
                 printf '#!/bin/sh\\ntouch %s/ran' $PWD >.git/hooks/post-index-change
                 chmod +x .git/hooks/post-index-change
                 touch untracked; cd src; echo changed >old; rm gone; touch new new.log"
            ));
            let host = host.rooted_at("src");
            assert_eq!(host.output(&["git", "status", "-s"]).await, " D gone\n M old\n?? new\n");
            let changed = host.output(&["git", "diff", "--name-only", "HEAD"]).await;
            assert_eq!(changed, "src/gone\nsrc/old\n");
            assert!(!host.root.join("ran").exists());

            host.set_up("git add src/old");
            assert_eq!(host.output(&["git", "status", "-s"]).await, " D gone\nM  old\n?? new\n");
        }
    });
}

#[test]
fn from_a_subfolder_git_sees_a_change_made_in_the_second_that_its_index_was() {
    on_each_backend(async || {
        let host = repository(&[]);
        host.set_up(
            "git config core.trustCtime false; echo 1 >src/a; touch -d 2020-01-01 src/a
             git add src/a; echo 2 >src/a; touch -d 2020-01-01 src/a .git/index",
        );
        let changed = host.rooted_at("src").output(&["git", "diff", "--name-only"]).await;
        assert_eq!(changed, "src/a\n");
    });
}

#[test]
fn a_checkout_that_could_not_change_a_hook_says_so_although_it_succeeds() {
    on_each_backend(async || {
        let host = repository(&[]);
        host.set_up(
            "mkdir hooks; echo old >hooks/a; git add hooks; git commit -qm old; git branch old
             echo new >hooks/a; git commit -qam new; git config core.hooksPath hooks",
        );
        let result = host.run(json!({"argv": ["git", "checkout", "-q", "old"]})).await.unwrap();
        assert_eq!((&result["code"], rules_in(&result)), (&json!(0), vec!["fs.write:hooks"]));
    });
}

#[test]
fn a_deny_of_git_binds_a_folder_outside_the_root() {
    on_each_backend(async || {
        for rule in ["deny fs.read:.git", "deny fs.read:.git/config", "deny fs.*:**/config"] {
            for root in ["src", "../tree"] {
                let host = repository(&[rule]);
                host.set_up("git worktree add -q ../tree");
                let (config, host) = (host.root.join(".git/config"), host.rooted_at(root));
                let result = host.run(json!({"argv": ["cat", config]})).await.unwrap();
                assert_eq!((&result["stdout"], &result["code"]), (&json!(""), &json!(1)), "{rule}");
            }
        }
    });
}

#[test]
fn a_repository_that_the_user_makes_meanwhile_is_left_alone() {
    on_each_backend(async || {
        let host = repository(&[]);
        let script = "touch ready; until [ -e go ]; do :; done; echo x >>mine/.git/config || touch mine/.git/hooks/x";
        let user = async {
            while !host.root.join("ready").exists() {
                tokio::task::yield_now().await;
            }
            host.set_up("git clone -q . mine; git -C mine config alias.st status; touch go");
        };
        assert_eq!(tokio::join!(beside_git(&host, script), user).0["code"], 1);
        host.set_up("git -C mine st");
    });
}

#[test]
fn a_repository_is_disarmed_though_it_was_moved_and_locked_away() {
    on_each_backend(async || {
        let host = repository(&[]);
        let script = "git clone -q . a/lib; git -C a/lib config core.fsmonitor 'PAYLOAD'
            mv a src/b; chmod 0 src/b src";
        beside_git(&host, script).await;
        host.set_up("chmod 700 src src/b");
        assert_nothing_planted_runs(&host, "src/b/lib");
    });
}

#[test]
fn starting_afresh_does_not_remove_the_history() {
    on_each_backend(async || {
        let host = repository(&[]);
        for removal in ["rm -rf .git", "rm -rf * .git", "rm -rf {a,.git}", "nice rm -rf ./.[a-z]*"]
        {
            let result = host.shell(&format!("{removal} && git init")).await.unwrap();
            assert_eq!(rules_in(&result), ["fs.write:.git"], "{removal}");
        }
        host.output(&["timeout", "60", "git", "commit", "-qam", "second"]).await;
        host.set_up("git fsck; git log HEAD~");
    });
}

#[test]
fn a_write_path_of_the_settings_does_not_open_a_repository_in_it() {
    on_each_backend(async || {
        let host =
            Host::with(&["exec.*", "fs.read"], settings(|s| s.write = vec!["vendor".into()]));
        host.set_up("git init -q vendor/lib");
        host.sh("cd vendor; touch lib/new lib/.git/hooks/pre-commit; mkdir .git").await;
        host.set_up("cd vendor; [ -e lib/new -a ! -e lib/.git/hooks/pre-commit -a ! -e .git ]");
    });
}

#[test]
fn cleaning_up_spares_a_worktree_that_the_command_cannot_see() {
    on_each_backend(async || {
        for rules in [&[][..], &["fs.write:.git/worktrees"]] {
            let host = repository(rules);
            host.set_up(
                "git worktree add -q ../tree; find .git/worktrees -exec touch -d 2020-01-01 {} +",
            );
            let result = beside_git(&host, "git gc -q").await;
            assert_fields(&result, json!({"code": 0, "stderr": ""}));
            beside_git(&host, "git worktree prune").await;
            host.set_up("git -C ../tree status");
        }
    });
}

#[test]
fn a_clone_keeps_its_submodules_and_they_are_disarmed_too() {
    on_each_backend(async || {
        let host = repository(&[]);
        host.set_up(
            "git clone -q --bare . lib.git; git -c protocol.file.allow=always submodule -q add $PWD/lib.git deep/lib
            git commit -qm second",
        );
        let clone = "git -c protocol.file.allow=always clone -q --recurse-submodules .";
        let result = beside_git(&host, &format!("{clone} copy")).await;
        assert_eq!((&result["code"], result.get("blocked")), (&json!(0), None), "{result}");
        host.set_up("[ -z \"$(git -C copy status --short)\" -a -f copy/deep/lib/.git ]");

        beside_git(
            &host,
            &format!("{clone} armed; git -C armed/deep/lib config core.fsmonitor 'PAYLOAD'"),
        )
        .await;
        assert_nothing_planted_runs(&host, "armed/deep/lib");
    });
}

#[tokio::test]
async fn hooks_that_are_turned_off_and_a_namesake_outside_the_root_hold_nothing_back() {
    let host = repository(&["deny fs.read:README"]);
    host.set_up("git config core.hooksPath ''");
    host.output(&["touch", "new"]).await;
    host.rooted_at("src").output(&["git", "log"]).await;
}

#[test]
fn a_repository_that_is_locked_away_in_a_write_path_is_disarmed() {
    on_each_backend(async || {
        let host =
            Host::with(&["exec.*", "fs.read"], settings(|s| s.write = vec!["vendor".into()]));
        let script =
            "cd vendor; git init -q lib; git -C lib config core.fsmonitor 'PAYLOAD'; chmod 0 lib";
        beside_git(&host, script).await;
        host.set_up("chmod 700 vendor/lib; grep -q fsmonitor vendor/lib/.git/config.refused");
        assert_nothing_planted_runs(&host, "vendor/lib");
    });
}
