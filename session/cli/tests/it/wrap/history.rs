//! Secret files in earlier commits.

use std::fs;

use super::{BACKENDS, Lab, PASSWORD};

const LOG: &str = "git log -1 --format=%s";

/// Commits `name`, and then what `next` makes of it.
fn commit_and_then(lab: &Lab, name: &str, content: &str, next: &str) {
    lab.project().write(name, content);
    lab.project().git(&["add", "--force", name]);
    lab.project().git(&["commit", "-qm", "add"]);
    lab.internet.set_up(&format!("cd app; {next} {name}"));
    lab.project().git(&["commit", "-qam", "last"]);
}

/// Adds a branch of `count` commits, each of which changes one file. The first also has `oldest`.
fn add_commits(lab: &Lab, count: usize, oldest: &str) {
    let commit = |number: usize| {
        let file = if number == 0 { oldest } else { "counter" };
        format!(
            "commit refs/heads/long\ncommitter t <t@example.com> {number} +0000\ndata 0\n\
             deleteall\nM 644 inline {file}\ndata <<END\nDB_PASSWORD={PASSWORD}{}\nEND\n",
            number % 2
        )
    };
    lab.project().write("../commits", String::from_iter((0..count).map(commit)));
    lab.internet.set_up("cd app; git fast-import --quiet <../commits");
}

#[track_caller]
fn assert_closed(lab: &Lab, flags: &str, why: &str) {
    let run = lab.wrap_shell(flags, LOG);
    assert!(run.stdout.is_empty() && run.stderr.contains(why), "{why}: {run:#?}");
}

#[test]
fn g08_a_secret_that_was_removed_or_blanked_closes_the_history() {
    let secret = format!("DB_PASSWORD={PASSWORD}\n");
    for (name, content, next) in [
        ("api/.env", &*secret, "git rm -q"),
        ("api/.env", &secret, "echo URL=a >"),
        ("prod.env", &secret, "git rm -q"),
        (".aws/credentials", "plain\n", "git rm -q"),
        ("config/master.key", "0123abcd\n", "git rm -q"),
        (".pgpass", "db:5432:app:me:word\n", "git rm -q"),
        // It is denied now, and no less so for what it holds.
        ("api/.env", "URL=a\n", "git rm -q --cached"),
    ] {
        let lab = Lab::new();
        commit_and_then(&lab, name, content, next);
        assert_closed(&lab, "", name);
        assert_eq!(lab.wrap_shell("--allow fs.read:.git", LOG).success(), "last\n");
    }
}

#[test]
fn a_harmless_earlier_version_leaves_the_history_open_unless_the_user_denies_it() {
    let lab = Lab::new();
    commit_and_then(&lab, "tests/a.pem", "-----BEGIN PRIVATE KEY-----\n", "git rm -q");
    commit_and_then(&lab, "web/.env.production", "URL=shared\n", "git rm -q");
    assert_eq!(lab.wrap_shell("", LOG).success(), "last\n");
    assert_closed(&lab, "--deny fs.read:**/.env.*", "holds web/.env.production, which is denied");
}

#[test]
fn g08_from_a_subfolder_the_files_outside_are_judged_as_from_the_top() {
    let lab = Lab::new();
    lab.project().write("a/file", "").write("b/.env.production", "PORT=1\n").commit("last");
    assert_eq!(lab.wrap_shell("--root a", LOG).success(), "last\n");
    lab.project().write(".npmrc", format!("_authToken={PASSWORD}\n")).git(&["add", ".npmrc"]);
    assert_closed(&lab, "--root a", "Git tracks a denied name outside the root");
}

#[test]
fn g08_a_secret_that_was_staged_outside_the_root_closes_the_history() {
    let (dangling, staged) = ("copy of a denied name outside", "another worktree has staged .env");
    for (root, place, next, why) in [
        ("a", "app", "git reset -q", dangling),
        ("a", "app/new/deep", "git reset -q", dangling),
        ("../linked", "app", "git reset -q", dangling),
        (".", "linked", "git reset -q", dangling),
        ("../linked", "app", "true", staged),
        (".", "linked", "true", staged),
    ] {
        let lab = Lab::new();
        lab.project().write("a/file", "").write(".env.production", "PORT=1\n").commit("last");
        lab.project().git(&["worktree", "add", "-q", "../linked"]);
        lab.internet
            .set_up(&format!("mkdir -p {place}; echo DB_PASSWORD={PASSWORD} >{place}/.env"));
        let flags = format!("--root {root}");
        assert_eq!(lab.wrap_shell(&flags, LOG).success(), "last\n");
        lab.internet.set_up(&format!("cd {place}; git add -f .env; {next}"));
        assert_closed(&lab, &flags, why);
        lab.internet.set_up(&format!("cd {place}; git reset -q; git gc -q --prune=now"));
        assert_eq!(lab.wrap_shell(&flags, LOG).success(), "last\n");
    }
}

#[test]
fn g08_a_dangling_secret_closes_the_history_whatever_has_become_of_its_file() {
    let (known, unknown) = ("copy of .env, which is denied", "what seems to be a secret file");
    for (place, next, why) in [
        ("app", "echo PORT=1 >>.env", known),
        ("app", "echo DB_PASSWORD=rotated >.env", known),
        ("app", "cp .env.example .env", known),
        ("app", "echo URL=a >.env", unknown),
        ("app", "rm .env", unknown),
        ("app", "rm .env; git gc -q", unknown),
        ("app", "rm .env; git maintenance run --task=loose-objects; git prune-packed", unknown),
        ("linked", "rm ../app/.env; cd ..; mv linked moved", unknown),
    ] {
        let lab = Lab::new();
        lab.project().write(".env.example", "DB_PASSWORD=changeme\n").commit("last");
        lab.project().git(&["worktree", "add", "-q", "../linked"]);
        assert_eq!(lab.wrap_shell("--state ../kept", LOG).success(), "last\n");
        lab.internet.set_up(&format!(
            "cd {place}; echo DB_PASSWORD={PASSWORD} >.env; git add -f .env; git reset -q; {next}"
        ));
        for flags in ["--state ../kept", "--state ../kept", ""] {
            assert_closed(&lab, flags, why);
        }
    }
}

#[test]
fn g08_a_dangling_object_that_was_passed_is_compared_with_a_new_secret_file() {
    let lab = Lab::new();
    lab.internet.set_up("cd app; echo open sesame >draft; git add draft; git reset -q");
    lab.wrap_shell("--state ../kept", LOG).success();
    lab.internet.set_up("cd app; mv draft .env.local");
    assert_closed(&lab, "--state ../kept", "copy of .env.local");
}

#[test]
fn what_everyday_work_leaves_dangling_keeps_the_history_open() {
    let lab = Lab::new();
    let template = "# Fill these in.\nDB_PASSWORD=changeme\nPORT=1\n";
    lab.project().write(".env.example", template).commit("first");
    lab.internet.set_up(&format!(
        "cd app; git config user.name a; git config user.email a@example.com
         sed s/changeme/{PASSWORD}/ .env.example >.env
         echo 'password = ask()' >login.py; git add login.py; git reset -q
         echo URL=a >>.env; echo URL= >>.env.example; git add -u; sed -i s/URL=/URL=b/ .env.example
         git stash -q; git stash pop; sed -i s/URL=b/URL=c/ .env.example
         printf '{{\\n\"name\": 1,\\n\"type\": 1\\n}}' >package.json; git add package.json
         git rm -q --cached package.json; (cat package.json; seq 9) >a.tfstate
         echo A=1 >>.env.example; git add -u; echo B=1 >>.env.example; git stash -q; git stash pop
         git commit -qam second; git checkout -qb side; echo C=1 >>.env.example; git commit -qam c
         git checkout -q -; echo D=1 >>.env.example; git commit -qam d; ! git merge side
         sed -i '/^[<=>]/d' .env.example; git commit -qam last; git fsck | grep 'dangling blob'"
    ));
    assert_eq!(lab.wrap_shell("", LOG).success(), "last\n");
}

#[test]
fn a_harmless_file_that_was_staged_in_another_worktree_leaves_the_history_open() {
    let lab = Lab::new();
    lab.project().write("a", "").commit("last");
    lab.internet.set_up(
        "cd app; rm .env; git worktree add -q ../linked; cd ../linked
         echo PORT=1 >.env; git add -f .env; git reset -q",
    );
    assert_eq!(lab.wrap_shell("", LOG).success(), "last\n");
}

#[test]
fn g08_a_submodule_that_is_not_checked_out_in_the_root_cannot_be_read() {
    for backend in BACKENDS {
        for (root, top, next) in [
            ("a", "..", "true"),
            ("../linked", "../app", "git worktree add -q ../linked"),
            (".", ".", "git submodule -q deinit --all"),
        ] {
            let lab = Lab::new();
            lab.internet.set_up(&format!(
                "git init -q lib; cd lib; echo DB_PASSWORD={PASSWORD} >.env; git add .env
                 git -c user.name=a -c user.email=a@example.com commit -qm oops; cd ../app
                 git -c protocol.file.allow=always submodule -q add ../lib libs/one"
            ));
            lab.project().write("a/file", "").commit("last");
            lab.internet.set_up(&format!("cd app; {next}"));
            let show =
                format!("git --git-dir={top}/.git/modules/libs/one --work-tree=. show HEAD:.env");
            let (flags, script) = (
                format!("--sandbox {backend} --root {root}"),
                format!("{show}; git status -s && {LOG}"),
            );
            assert_eq!(lab.wrap_shell(&flags, &script).success(), "last\n", "{flags}");
        }
    }
}

#[test]
fn g08_an_untracked_secret_in_a_stash_closes_the_history_even_if_that_is_dropped() {
    let lab = Lab::new();
    lab.project().write("b/prod.env", format!("DB_PASSWORD={PASSWORD}\n")).git(&["stash", "-u"]);
    lab.project().write("later", "").git(&["stash", "-u"]);
    assert_closed(&lab, "", "holds a secret in b/prod.env");
    lab.project().git(&["stash", "clear"]);
    assert_closed(&lab, "", "a dangling copy");
}

#[test]
fn a_partial_clone_that_lacks_an_earlier_version_stays_open() {
    let lab = Lab::new();
    commit_and_then(&lab, ".npmrc", "fund=false\n", "echo fund=true >");
    lab.project().git(&["config", "uploadpack.allowFilter", "true"]);
    lab.internet.set_up("git clone -q --filter=blob:none file://$PWD/app partial");
    assert_eq!(lab.wrap_shell("--root ../partial", LOG).success(), "last\n");
}

#[test]
fn a_partial_clone_is_not_closed_for_a_deleted_branch_whose_secret_it_never_had() {
    let lab = Lab::new();
    lab.project().write("a", "").commit("last");
    lab.project().git(&["config", "uploadpack.allowFilter", "true"]);
    add_commits(&lab, 1, ".env");
    lab.internet.set_up(
        "git clone -q --filter=blob:none file://$PWD/app partial; git -C app branch -qD long
         cd partial; echo A=1 >.env; git fetch -qp; git gc -q --prune=now",
    );
    assert_eq!(lab.wrap_shell("--root ../partial", LOG).success(), "last\n");
}

#[test]
fn g08_what_was_recovered_from_a_history_or_set_aside_cannot_be_read() {
    for backend in BACKENDS {
        let lab = Lab::new();
        lab.project().write("a", "").commit("last");
        lab.internet.set_up(&format!(
            "cd app; git add -f .env; cp -r .git .git.bak; git reset -q; git fsck --lost-found
             git gc -q --prune=now; grep -r {PASSWORD} .git/lost-found
             echo hook | tee .git.bak/hook >.git-backup.sh; git add .git-backup.sh; git reset -q"
        ));
        let script = format!(
            "grep -r {PASSWORD} .git; git --git-dir=.git.bak show :.env; cat .git-*; {LOG}"
        );
        assert_eq!(
            lab.wrap_shell(&format!("--sandbox {backend}"), &script).success(),
            "hook\nlast\n"
        );
    }
}

#[test]
fn g08_a_bare_clone_in_the_root_is_closed_unless_it_is_a_builds_or_allowed() {
    let lab = Lab::new();
    lab.project().write("a", "").commit("last");
    lab.internet
        .set_up("cd app; git clone -q --mirror . app.git; git clone -q --bare . target/a.git");
    let script = format!(
        "for it in app.git target/a.git; do (cd $it && GIT_DIR=. {LOG}) || echo closed; done"
    );
    assert_eq!(lab.wrap_shell("", &script).success(), "closed\nlast\n");
    assert_eq!(lab.wrap_shell("--allow fs.read:app.git", &script).success(), "last\nlast\n");
}

#[test]
fn a_url_in_a_commits_subject_is_no_credential() {
    let lab = Lab::new();
    lab.project().write("a", "").commit("Read postgres://user@host");
    let commit = "git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m next";
    lab.wrap_shell("--allow fs.write:.git", commit).success();
}

#[test]
fn g08_a_long_history_is_searched_to_its_start_and_only_once() {
    let lab = Lab::new();
    add_commits(&lab, 2500, "notes");
    let with_state = |flags: &str| format!("--state ../kept {flags}");
    assert!(!lab.wrap_shell(&with_state(""), LOG).success().is_empty());
    assert_eq!(fs::read_dir(lab.project().beside("kept/histories")).unwrap().count(), 2);
    assert_closed(&lab, &with_state("--deny fs.read:notes"), "an earlier commit holds notes");

    // A commit that cannot be read shows whether it is looked at again.
    lab.internet.set_up(
        "cd app/.git/objects; tree=$(git rev-parse long~2499^{tree}); mv pack/*.pack ../all
         rm -f pack/*; git unpack-objects -q <../all; rm -f $(echo $tree | sed 's,..,&/,')",
    );
    assert_closed(&lab, "", "Git could not tell");
    assert!(!lab.wrap_shell(&with_state(""), LOG).success().is_empty());
    commit_and_then(&lab, "api/.env", &format!("DB_PASSWORD={PASSWORD}\n"), "git rm -q");
    assert_closed(&lab, &with_state(""), "an earlier commit holds api/.env");
}

#[test]
fn g08_a_history_that_is_too_long_to_search_is_closed() {
    let lab = Lab::new();
    add_commits(&lab, 200_001, ".env");
    assert_closed(&lab, "", "too many to search");
}
