//! Secrets that reach the root while an agent runs.

use super::{Agent, BACKENDS, Lab, PASSWORD};
use crate::support::Running;

/// Runs `script` under `wrap` once `meanwhile` has, and gives its lines.
fn after(lab: &Lab, flags: &str, meanwhile: impl FnOnce(), script: &str) -> Vec<String> {
    around(lab, flags, ["true", script], meanwhile)
}

/// Runs one script before `meanwhile` and one after, and gives the lines of that.
fn around(lab: &Lab, flags: &str, scripts: [&str; 2], meanwhile: impl FnOnce()) -> Vec<String> {
    let [first, script] = scripts;
    let mut command = lab.tenure(&format!("wrap {flags} -- sh -c"), Agent::Sdk);
    command
        .arg(format!("{first}; echo $(cat .env.test); read go; ({script}) 2>/dev/null; echo end"));
    let mut running = Running::start(command);
    assert_eq!(running.line(), "URL=test");
    meanwhile();
    running.write_line("go");
    std::iter::repeat_with(|| running.line()).take_while(|line| line != "end").collect()
}

fn lab_with_open_files() -> Lab {
    let lab = Lab::new();
    let project = lab.project();
    project.write("web/.env.production", "URL=shared\n").write(".env.test", "URL=test\n");
    project.write("tests/a.key", "fixture\n").commit("Share");
    lab
}

#[test]
fn g08_a_secret_that_the_user_adds_later_is_withheld_from_programs_and_requests() {
    let files = "prod.env .env.test web/.env.production api/.env.production tls/site.key";
    let add_secrets = |lab: &Lab| {
        for file in files.split(' ').chain(["named.env"]) {
            lab.project().write(file, format!("DB_PASSWORD={PASSWORD}\n"));
        }
        lab.project().write("plain.env", "URL=plain\n");
        lab.project().git(&["remote", "add", "origin", &format!("https://{PASSWORD}@git.test/a")]);
    };
    let requests = "import sys, tenure
for path in sys.argv[1:]:
    try: print(tenure.call('fs.read', {'path': path})['text'], end='')
    except tenure.Error: pass
assert 'prod.env' not in str(tenure.call('fs.grep', {'pattern': 'DB_PASSWORD'}))
print('searched')";
    let script = format!(
        "for file in {files}; do cat $file; echo >>$file; mv $file freed; cat freed; done
         mv tls vendor; cat vendor/site.key plain.env named.env; git remote get-url origin
         python3 -c \"{requests}\" {files} .git/config plain.env"
    );
    for backend in BACKENDS {
        let lab = lab_with_open_files();
        let flags = format!("--sandbox {backend} --allow fs.read:named.env");
        let lines = after(&lab, &flags, || add_secrets(&lab), &script);
        let named = format!("DB_PASSWORD={PASSWORD}");
        assert_eq!(lines, ["URL=plain", &named, "https://git.test/a", "URL=plain", "searched"]);
    }
}

#[test]
fn g08_a_secret_that_the_user_stages_or_commits_later_closes_the_history() {
    let script = "git show :.env || git show HEAD:.env || git show :prod.env || echo closed";
    for backend in BACKENDS {
        for (file, is_committed) in [(".env", false), (".env", true), ("prod.env", false)] {
            let lab = lab_with_open_files();
            let add = || {
                let project = lab.project().write(file, format!("DB_PASSWORD={PASSWORD}\n"));
                project.git(&["add", "--force", file]);
                is_committed.then(|| project.commit("Oops"));
            };
            assert_eq!(after(&lab, &format!("--sandbox {backend}"), add, script), ["closed"]);
        }
    }
}

#[test]
fn g08_a_later_secret_closes_the_history_however_it_got_there() {
    // No Git program runs before the objects are read.
    let script = format!(
        "python3 -c \"import glob, zlib
for name in glob.glob('.git/objects/??/*'): print(zlib.decompress(open(name, 'rb').read()))\" |
         grep -c {PASSWORD}; git log -1 || echo closed"
    );
    for backend in BACKENDS {
        for (file, next) in [
            (".env", "true"),
            (".env", "git reset -q"),
            ("new/prod.env", "git reset -q; echo new >.gitignore"),
            (".env.test", "git reset -q"),
            ("prod.env", "git reset -q; rm prod.env"),
            (
                ".env.test",
                "git config user.name a; git config user.email a@example.com
                 git commit -qm oops; echo URL=test >.env.test; git commit -qam blank",
            ),
        ] {
            let lab = lab_with_open_files();
            let add = || {
                lab.project().write(file, format!("DB_PASSWORD={PASSWORD}\n"));
                lab.internet.set_up(&format!("cd app; git add -f {file}; {next}"));
            };
            let lines = after(&lab, &format!("--sandbox {backend}"), add, &script);
            assert_eq!(lines, ["0", "closed"], "{backend} {file} {next}");
        }
    }
}

#[test]
fn g08_a_secret_in_a_commit_that_a_hook_refuses_closes_the_history() {
    let lab = lab_with_open_files();
    let try_to_commit = || {
        lab.project().write(".env.test", format!("DB_PASSWORD={PASSWORD}\n"));
        lab.internet.set_up(
            "cd app; ln -s /bin/false .git/hooks/pre-commit
             ! git -c user.name=a -c user.email=a@example.com commit -qam oops",
        );
    };
    assert_eq!(after(&lab, "", try_to_commit, "git fsck || echo closed"), ["closed"]);
}

#[test]
fn g08_a_repository_that_the_user_adds_later_is_judged_too() {
    let submodule = "git -c protocol.file.allow=always submodule -q add ../lib new";
    let deinit = format!("{submodule}; git submodule -q deinit -f new");
    for backend in BACKENDS {
        for (add, folder, is_checked_out) in [
            ("git clone -q ../lib new", "new/.git", true),
            ("cp -r ../lib new", "new/.git", true),
            (submodule, ".git/modules/new", true),
            (&deinit, ".git/modules/new", false),
        ] {
            for (value, is_open) in [("URL=a", is_checked_out), ("DB_PASSWORD=plum", false)] {
                let lab = lab_with_open_files();
                lab.internet.set_up(&format!(
                    "git init -q lib; cd lib; git config user.name a; git config user.email a@example.com
                     echo {value} >.env; git add .env; git commit -qm one; git rm -q .env; git commit -qm two"
                ));
                let script = format!(
                    "git -C new status >/dev/null
                     git --git-dir={folder} --work-tree=. show HEAD~:.env || echo closed"
                );
                let meanwhile = || drop(lab.internet.set_up(&format!("cd app; {add}")));
                let lines = after(&lab, &format!("--sandbox {backend}"), meanwhile, &script);
                assert_eq!(lines, [if is_open { value } else { "closed" }], "{backend} {add}");
            }
        }
    }
}

#[test]
fn the_rule_that_would_open_a_later_repository_is_named() {
    let lab = lab_with_open_files();
    let mut command = lab.tenure("wrap -- sh -c", Agent::Sdk);
    command.arg("echo ready; read go; git -C new show :.env");
    let mut running = Running::start(command);
    assert_eq!(running.line(), "ready");
    lab.internet.set_up("cd app; git init -q new; cp .env new; git -C new add .env");
    running.write_line("go");
    let stderr = std::io::read_to_string(running.0.stderr.take().unwrap()).unwrap();
    assert!(stderr.contains("--allow fs.read:new/.git"), "{stderr}");
}

const COMMIT: &str = "git -c user.name=a -c user.email=a@example.com commit -qm more";

#[test]
fn g08_a_key_that_the_user_puts_in_place_of_the_agents_is_withheld() {
    let first = "echo API_TOKEN=changeme >prod.env";
    let script = format!(
        "cat prod.env; echo B= >>prod.env
         git cat-file --batch-all-objects --batch | grep -ac {PASSWORD}"
    );
    for (next, expected) in [
        ("touch -d 1min prod.env".into(), &["0"][..]),
        ("git -c user.name=a -c user.email=a@example.com stash -qu".into(), &["0"]),
        (format!("git add -A; {COMMIT}; git rm -q prod.env; {COMMIT}"), &["0"]),
        (format!("git add -A; {COMMIT}; echo A= >prod.env; {COMMIT} -a"), &["A=", "0"]),
    ] {
        let lab = lab_with_open_files();
        let fill_in = format!("cd app; echo API_TOKEN={PASSWORD} >prod.env; {next}");
        let lines = around(&lab, "", [first, &script], || drop(lab.internet.set_up(&fill_in)));
        assert_eq!(lines, expected, "{next}");
    }
}

#[test]
fn the_user_may_commit_a_key_that_the_agent_has_written() {
    let lab = lab_with_open_files();
    let commit = || lab.project().commit("Key");
    let lines = around(&lab, "", ["echo mine >own.key", "git show HEAD:own.key"], commit);
    assert_eq!(lines, ["mine"]);
}

#[test]
fn g08_a_repository_is_judged_though_the_agent_made_it_or_another_was_in_its_place() {
    let init = format!("git init -q new; cd new; echo A= >a; git add a; {COMMIT}; cd ..");
    let secret = format!("cd new; echo DB_PASSWORD={PASSWORD} >.env; git add -f .env; {COMMIT}");
    let scripts = |first| [first, "git -C new show HEAD:.env || echo closed"];
    let lab = lab_with_open_files();
    let add = || drop(lab.internet.set_up(&format!("cd app; {secret}")));
    assert_eq!(around(&lab, "--allow fs.write:**/.git", scripts(&init), add), ["closed"]);

    let lab = lab_with_open_files();
    let add = || drop(lab.internet.set_up(&format!("cd app; {init}; {secret}")));
    let renamed = "mv new/.git x; git --git-dir=x show HEAD:.env || echo closed";
    assert_eq!(after(&lab, "--allow fs.write:**/.git", add, renamed), ["closed"]);

    let lab = lab_with_open_files();
    lab.project().git(&["worktree", "add", "-q", "new"]);
    let replace = format!("cd app; git worktree remove new; {init}; {secret}");
    let lines = around(&lab, "", scripts("true"), || drop(lab.internet.set_up(&replace)));
    assert_eq!(lines, ["closed"]);
}

#[test]
fn an_agent_that_commits_a_key_in_a_worktree_of_its_own_keeps_the_history() {
    let flags = "--allow fs.write:.git --allow fs.write:.git/worktrees --allow fs.write:wt/.git";
    let script = "git worktree add -q wt; cd wt; echo mine >own.key; git add own.key
        git -c user.name=a -c user.email=a@example.com commit -qm key; cd ..; git show wt:own.key";
    assert_eq!(after(&lab_with_open_files(), flags, || (), script), ["mine"]);
}

#[test]
fn g08_an_agents_own_key_does_not_hide_a_later_secret() {
    let lab = lab_with_open_files();
    let mut command = lab.tenure("wrap --allow fs.write:.git -- sh -c", Agent::Sdk);
    command.arg(
        "echo mine >a.key; git add a.key; git -c user.name=a -c user.email=a@example.com commit -qm key
         rm a.key; git show HEAD:a.key; read go; git show :prod.env 2>/dev/null || echo closed",
    );
    let mut running = Running::start(command);
    assert_eq!(running.line(), "mine");
    lab.project().write("prod.env", format!("DB_PASSWORD={PASSWORD}\n")).git(&["add", "prod.env"]);
    running.write_line("go");
    assert_eq!(running.line(), "closed");
}

#[test]
fn an_agent_that_commits_a_key_of_its_own_keeps_the_history() {
    let script = "echo mine >own.key; git add own.key
        git -c user.name=a -c user.email=a@example.com commit -qm key; git show HEAD:own.key";
    assert_eq!(after(&lab_with_open_files(), "--allow fs.write:.git", || (), script), ["mine"]);
}

#[test]
fn an_agent_keeps_the_history_while_nothing_refers_to_its_new_objects() {
    let script = "git='git -c user.name=a -c user.email=a@example.com'
        echo DB_PASSWORD=changeme >.env.example; git add -A; $git commit -qm one
        echo DB_PASSWORD=secret >.env.example; $git commit -qam two
        echo API_TOKEN=mine >notes; git add notes; git reset -q; git fsck --lost-found >&2
        cat .git/lost-found/other/*; git gc -q; git log -1 --format=%s";
    for backend in BACKENDS {
        let flags = format!("--sandbox {backend} --allow fs.write:.git");
        assert_eq!(after(&lab_with_open_files(), &flags, || (), script), ["API_TOKEN=mine", "two"]);
    }
}

#[test]
fn what_the_agent_writes_itself_and_what_git_shares_stay_open() {
    let script = "echo mine >own.key; cat own.key
        mkdir draft; echo moved >draft/b.key; mv draft $TMPDIR; mv $TMPDIR/draft done; cat done/b.key
        python3 -c \"import tenure; tenure.call('fs.write', {'path': 'c.key', 'text': 'asked'})\"
        cat c.key; echo; mv tests spec; cat spec/a.key pulled/d.key";
    for backend in BACKENDS {
        let lab = lab_with_open_files();
        let pull = || lab.project().write("pulled/d.key", "pulled\n").commit("Pull");
        let lines = after(&lab, &format!("--sandbox {backend}"), pull, script);
        assert_eq!(lines, ["mine", "moved", "asked", "fixture", "pulled"]);
    }
}
