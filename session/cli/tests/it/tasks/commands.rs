//! What a worker's commands can do, under each back end.

use serde_json::{Value, json};

use super::{parsed, project, starting};
use crate::support::{BACKENDS, Finished, Project};

fn with_commands() -> Project {
    project("allow_commands = true")
}

fn sh(project: &Project, script: &str) -> String {
    let mut shell = project.program("sh");
    shell.args(["-ec", script]).env("GIT_CONFIG_GLOBAL", "/dev/null");
    for role in ["AUTHOR", "COMMITTER"] {
        shell.env(format!("GIT_{role}_NAME"), "Test");
        shell.env(format!("GIT_{role}_EMAIL"), "test@example.com");
    }
    Finished::of(&mut shell).success().to_owned()
}

/// Has a worker run `lines`. Gives the task, and each line's result.
fn run<const N: usize>(project: &Project, flags: &[&str], lines: [&str; N]) -> (Value, [Value; N]) {
    let code = format!(
        "import json\nprint(json.dumps([tenure.call('exec.shell', {{'command': it}}) for it in {}]))",
        json!(&lines[..])
    );
    let flags = [&["--json", "--allow", "exec.*"], flags].concat();
    let task = parsed(&project.tenure(&starting(&code, &flags)));
    assert_eq!(task["status"], "completed", "{task:#}");
    let results: Vec<Value> =
        serde_json::from_str(task["report"]["text"].as_str().unwrap()).unwrap();
    (task, results.try_into().unwrap())
}

#[track_caller]
fn assert_prints(result: &Value, expected: &str) {
    let seen = json!([result["code"], result["stdout"], result["stderr"]]);
    assert_eq!(seen, json!([0, expected, ""]), "{result:#}");
}

#[track_caller]
fn assert_refused_for_good(result: &Value) {
    let blocked = result["blocked"].as_array().unwrap_or_else(|| panic!("{result:#}"));
    assert!(result["code"] != 0 && !blocked.is_empty(), "{result:#}");
    assert!(blocked.iter().all(|it| it.get("rule").is_none()), "{result:#}");
}

fn patched(project: &Project, task: &Value) -> Vec<String> {
    let diff = parsed(&project.tenure(&["task", "diff", "--json", task["id"].as_str().unwrap()]));
    assert_eq!(diff["left_out"], json!([]));
    let files = diff["files"].as_array().unwrap().iter();
    files.map(|it| it["path"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn git_shows_the_workers_changes_and_the_history() {
    let project = with_commands();
    sh(
        &project,
        r"git init -q ../lib; (cd ../lib; echo inner >x; git add x; git commit -qm x)
        git -c protocol.file.allow=always submodule -q add ../lib lib
        echo '*.ps1 working-tree-encoding=UTF-16LE' >.gitattributes; printf 'a\0\n\0' >w.ps1
        mkdir far; echo far >far/f; echo >own.log; git add -A; git commit -qm two
        git sparse-checkout set --skip-checks lib",
    );
    for backend in BACKENDS {
        // The audit log is one of the host's own files, and its committed copy is covered.
        let flags = ["--sandbox", backend, "--audit", "own.log", "--deny", "fs.write:own.log"];
        let (_, [clean, log, _, status, diff, files]) = run(
            &project,
            &flags,
            [
                "git status --short",
                "git log --format=%s",
                "echo b >>w.ps1; echo new >new; rm a.txt",
                "sh -c 'git status --short'",
                "git diff --stat --format= -U0 w.ps1 | tail -n1",
                "cat lib/x far/f",
            ],
        );
        assert_prints(&clean, "");
        assert_prints(&log, "two\none\n");
        assert_prints(&status, " D a.txt\n M w.ps1\n?? new\n");
        assert_prints(&diff, "+b\n");
        assert_prints(&files, "inner\nfar\n");
    }
}

#[test]
fn git_works_from_a_subfolder_and_for_a_worker_that_may_write_little() {
    let project = with_commands();
    sh(
        &project,
        "mkdir sub; echo x >sub/x; echo y >sub/y; echo '*.log' >.gitignore; git add -A
         git commit -qm two",
    );
    for backend in BACKENDS {
        let flags = ["--sandbox", backend, "--root", "sub", "--path", "x"];
        let lines =
            ["echo more >>x; git diff --name-only", "git status -s .", "git log --format=%s"];
        let (_, [diff, status, log]) = run(&project, &flags, lines);
        assert_prints(&diff, "sub/x\n");
        assert_prints(&status, " M x\n");
        assert_prints(&log, "two\none\n");

        let lines = ["touch new a.log; git status -s", "echo b >>../a.txt"];
        let (task, [status, above]) = run(&project, &flags[..4], lines);
        assert_prints(&status, "?? new\n");
        assert_ne!(above["code"], 0);
        assert_eq!(patched(&project, &task), ["sub/new"]);

        let closed = [&flags[..4], &["--deny", "fs.read:**/a.txt"]].concat();
        let (_, [above]) = run(&project, &closed, ["cat ../a.txt"]);
        assert!(above["code"] != 0 && above["stdout"] == "", "{above:#}");
    }
}

#[test]
fn g08_a_worker_reads_no_setting_of_gits_that_its_parent_cannot() {
    let own_settings =
        "git config extensions.worktreeConfig true; git config --worktree a.b SECRET";
    let in_linked = format!("git worktree add -q linked; cd linked; {own_settings}");
    let apart = |to| format!("git config a.b SECRET; git init -q --separate-git-dir {to}");
    for (setup, root, denied, has_git) in [
        ("git config a.b SECRET".to_owned(), ".", ".git/config", false),
        (own_settings.to_owned(), ".", ".git/config.worktree", true),
        (in_linked, "linked", ".git/worktrees/linked/config.worktree", true),
        (apart(".repo"), ".", ".repo/config", false),
        (apart("../repo"), ".", "other", false),
    ] {
        let project = with_commands();
        let common = sh(&project, &format!("{setup}; realpath $(git rev-parse --git-common-dir)"));
        let common = common.lines().last().unwrap();
        let search = format!("cat {common}/config $(sed s/gitdir:// .git)/config.worktree");
        for backend in BACKENDS {
            let rule = format!("fs.read:{denied}");
            let flags = ["--sandbox", backend, "--root", root, "--deny", &rule];
            let (task, [_, status]) = run(&project, &flags, [&search, "git status -s"]);
            assert!(!task.to_string().contains("SECRET"), "{setup}: {task:#}");
            assert_eq!(status["code"] == 0, has_git, "{setup}: {status:#}");
        }
    }
}

#[test]
fn g08_nothing_that_a_workers_commands_write_reaches_git() {
    let project = with_commands();
    let state = "find .git -path .git/worktrees -prune -o -type f -exec cksum {} + | sort";
    let before = sh(&project, state);
    for backend in BACKENDS {
        let flags =
            ["--sandbox", backend, "--allow", "fs.write:.git", "--allow", "fs.write:.git/config"];
        let (task, [results @ .., hidden]) = run(
            &project,
            &flags,
            [
                "echo b >>a.txt; git add a.txt",
                "git commit -qam planted",
                "git branch planted",
                "git config core.fsmonitor planted",
                "git --version; echo planted >$(git rev-parse --git-common-dir)/hooks/pre-commit",
                "git --version; echo planted >$(git rev-parse --git-dir)/HEAD",
                "git --version; echo 'gitdir: planted' >.git",
                "git --version; mv .git planted",
                "git init -q nested",
                "echo '* -diff' >.gitattributes; git diff | tail -n1",
            ],
        );
        results.iter().for_each(assert_refused_for_good);
        assert_prints(&hidden, "+b\n");
        assert_eq!(patched(&project, &task), [".gitattributes", "a.txt"]);
    }
    assert_eq!(sh(&project, state), before);
}

#[test]
fn a_denied_file_is_not_reached_through_any_history() {
    let project = with_commands();
    sh(
        &project,
        "git init -q ../lib; (cd ../lib; echo SECRET >key; git add key; git commit -qm x)
         git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm two",
    );
    let of_submodule = "git --git-dir $(git rev-parse --git-common-dir)/modules/lib show HEAD:key";
    for backend in BACKENDS {
        let flags = ["--sandbox", backend, "--deny", "fs.read:**/key"];
        let (task, [log, ..]) =
            run(&project, &flags, ["git log --format=%s", of_submodule, "cat lib/key"]);
        assert_prints(&log, "two\none\n");
        assert!(!task.to_string().contains("SECRET"), "{task:#}");
    }
    let object = sh(&project, "echo SECRET >key; git add key; git rev-parse :key");
    let staged = format!("git cat-file blob {object}");
    for backend in BACKENDS {
        let flags = ["--sandbox", backend, "--deny", "fs.read:key"];
        let (_, [closed]) = run(&project, &flags, [&staged]);
        assert!(
            closed["stdout"] == "" && closed["blocked"][0]["rule"] == "fs.read:.git",
            "{closed:#}"
        );
        let (_, [opened]) =
            run(&project, &[&flags[..], &["--allow", "fs.read:.git"]].concat(), [&staged]);
        assert_prints(&opened, "SECRET\n");
    }
    sh(&project, "git reset -q");
    let (_, [closed]) = run(&project, &["--deny", "fs.read:key"], [&staged]);
    assert!(closed["stdout"] == "" && closed["blocked"][0]["rule"] == "fs.read:.git", "{closed:#}");
    sh(&project, "git add key; git commit -qm three; git rm -q --cached key; git commit -qm four");
    let (_, [closed]) = run(&project, &["--deny", "fs.read:**/key"], ["git show HEAD~:key"]);
    assert!(closed["stdout"] == "" && closed["blocked"][0]["rule"] == "fs.read:.git", "{closed:#}");
}

#[test]
fn g08_commands_add_and_remove_files_wherever_the_worker_may_write_and_nowhere_else() {
    let project = with_commands();
    sh(
        &project,
        "mkdir src build; touch src/old src/kept src/gone build/x; ln -s kept src/link
         git add -A; git commit -qm two",
    );
    for backend in BACKENDS {
        let mut flags = vec!["--sandbox", backend];
        let paths = ["NEW.md", "docs/api", "src/new.rs", "src/gone", "build", "app/[id]/page"];
        flags.extend(paths.into_iter().flat_map(|path| ["--path", path]));
        let (task, [allowed, refused @ ..]) = run(
            &project,
            &flags,
            [
                "set -e; echo 1 >NEW.md; mkdir -p docs/api/v1; echo 2 >docs/api/v1/x; echo 3 >src/new.rs
                 rm src/gone; rm -r build; mkdir build; echo 4 >build/y
                 mkdir -p 'app/[id]'; echo 5 >'app/[id]/page'",
                "echo x >other",
                "echo x >>a.txt",
                "echo x >docs/other",
                "echo x >src/link",
                "mkdir src/more",
                "rm src/old",
                "rm src/link",
                "mv src/new.rs src/kept",
                "mv src/old build/old",
                "mv build docs/other",
                "ln -s a.txt other",
                "mv src elsewhere",
            ],
        );
        assert_prints(&allowed, "");
        refused.iter().for_each(assert_refused_for_good);
        assert_eq!(
            patched(&project, &task),
            [
                "NEW.md",
                "app/[id]/page",
                "build/x",
                "build/y",
                "docs/api/v1/x",
                "src/gone",
                "src/new.rs"
            ]
        );
    }
}

#[test]
fn commands_add_what_the_parents_globs_allow_and_name_the_rule_for_the_rest() {
    let project = with_commands();
    let config = project.read("../tenure.toml").replace("'fs.*'", "'fs.read', 'fs.write:**/*.md'");
    project.write("../tenure.toml", config);
    for backend in BACKENDS {
        let lines = ["mkdir -p a/b; echo 1 >a/b/c.md; echo 2 >d.md", "echo 3 >a/e.rs", "mv a f.md"];
        let (task, [allowed, refused, _]) = run(&project, &["--sandbox", backend], lines);
        assert_prints(&allowed, "");
        assert_eq!(refused["blocked"][0]["rule"], "fs.write:a/e.rs", "{refused:#}");
        assert_eq!(patched(&project, &task), ["a/b/c.md", "d.md"]);
    }
}

#[test]
fn a_worker_with_the_workspace_runs_git_and_adds_files_by_itself() {
    let project = project("");
    let worker =
        "mkdir docs; echo x >docs/new.md; git status -s; git log --format=%s; ! git add docs";
    let config = format!("[tasks]\nworkspace = true\ncommand = ['sh', '-ec', '{worker}']");
    project.write("../tenure.toml", config);
    for backend in BACKENDS {
        let flags = ["--json", "--allow", "fs.*", "--sandbox", backend, "--path", "docs/new.md"];
        let task = parsed(&project.tenure(&starting("x", &flags)));
        assert!(task["code"] == 0 && task["report"]["text"] == "?? docs/\none\n", "{task:#}");
    }
}

#[test]
fn a_workers_commands_are_promised_no_network() {
    let project = with_commands();
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let line = format!("curl -fsS -m 60 --noproxy '' http://{}/", server.local_addr().unwrap());
    for backend in BACKENDS {
        let flags = ["--sandbox", backend, "--allow", "exec.network", "--allow", "net.*"];
        let (_, [refused]) = run(&project, &flags, [&line]);
        assert_refused_for_good(&refused);
    }
}
