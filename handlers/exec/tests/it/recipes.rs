//! The recipes of `docs/commands.md`, with the real tools.

use serde_json::json;

use crate::support::*;

#[test]
fn git_status_and_git_log() {
    on_each_backend(async || {
        let rules = ["fs.read", "exec.run:git status", "exec.run:git log", "deny fs.*:**/.env"];
        let host = Host::new(&rules).committed().files("new");
        write(&host.root.join("README"), "changed");
        let status = host.run(json!({"argv": ["git", "status", "--short"]})).await.unwrap();
        assert_fields(&status, json!({"stdout": " M README\n?? new\n", "stderr": ""}));
        let host = host.files(".env");
        assert!(host.output(&["git", "status", "--short"]).await.contains(" M README\n"));
        assert_eq!(host.output(&["git", "log", "--format=%s"]).await, "first\n");
    });
}

#[test]
fn git_commit() {
    on_each_backend(async || {
        let rules = ["fs.read", "exec.run:git add", "exec.run:git commit"];
        let by_setting = Host::with(&rules, settings(|s| s.write = vec![".git".into()]));
        let by_rule = Host::new(&[&rules[..], &["fs.write:.git/**"]].concat());
        for host in [by_setting, by_rule] {
            let host = host.committed().files("new");
            host.output(&["git", "add", "new"]).await;
            host.output(&["git", "commit", "-m", "second"]).await;
            host.set_up("[ $(git log -1 --format=%s -- new) = second ]");
        }

        let host =
            Host::new(&["fs.read", "fs.write:src/**", "exec.run:git"]).committed().files("new");
        assert_ne!(host.run(json!({"argv": ["git", "add", "new"]})).await.unwrap()["code"], 0);
    });
}

#[test]
fn git_log_beneath_a_repository_and_in_a_worktree_or_submodule() {
    on_each_backend(async || {
        let worktree = "git worktree add -q ../tree";
        let submodule =
            "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib";
        for (setup, root) in [("true", "src"), (worktree, "../tree"), (submodule, "lib")] {
            let host = Host::new(&["fs.read", "exec.run"]).committed();
            host.set_up(setup);
            let (outer, host) = (host.root.join("README"), host.rooted_at(root));
            assert_eq!(host.output(&["git", "log", "--format=%s"]).await, "first\n", "{setup}");
            assert_eq!(host.run(json!({"argv": ["cat", outer]})).await.unwrap()["code"], 1);

            host.scope.set_grant(grant(&["fs.read:a", "exec.run"])).await.unwrap();
            assert_ne!(host.run(json!({"argv": ["git", "log"]})).await.unwrap()["code"], 0);
        }
    });
}

#[test]
fn a_forged_git_file_opens_no_other_repository() {
    on_each_backend(async || {
        let host = Host::new(&["fs.read", "exec.run"]);
        host.set_up(
            "git init -q ../other; cd ../other
        git -c user.name=Tester -c user.email=tester@example.com commit -qm first --allow-empty
        git worktree add -q ../tree",
        );
        for target in ["../other/.git", "../other/.git/worktrees/tree"] {
            write(&host.root.join(".git"), &format!("gitdir: {target}\n"));
            assert_eq!(host.sh("cat ../other/.git/config").await["code"], 1);
        }
    });
}

#[test]
fn python_unittest() {
    on_each_backend(async || {
        let host = Host::new(&["fs.read", "exec.run:python3 -m unittest"]);
        write(&host.root.join("answer.py"), "VALUE = 42");
        let test = "import answer, tempfile, unittest
class Test(unittest.TestCase):
    def test(self):
        with tempfile.TemporaryFile(): self.assertEqual(answer.VALUE, 42)";
        write(&host.root.join("test_answer.py"), test);
        let result = host.run(json!({"argv": ["python3", "-m", "unittest"]})).await.unwrap();
        assert_eq!(result["code"], 0, "{result}");
        assert!(result["stderr"].as_str().unwrap().contains("Ran 1 test"));
    });
}

#[test]
fn a_virtual_environment_in_the_root() {
    on_each_backend(async || {
        let host = Host::new(&["fs.read", "exec.run:.venv/bin/python"]);
        host.set_up("python3 -m venv --without-pip .venv");
        let prefix =
            host.output(&[".venv/bin/python", "-c", "import sys; print(sys.prefix)"]).await;
        assert!(prefix.ends_with("/root/.venv\n"), "{prefix}");
    });
}

#[test]
fn cargo_test_offline() {
    on_each_backend(async || {
        let home = |name, default: &str| std::env::var_os(name).unwrap_or(default.into()).into();
        let recipe = settings(|s| {
            s.read = vec![home("CARGO_HOME", "~/.cargo"), home("RUSTUP_HOME", "~/.rustup")];
            s.write = vec!["target".into()];
            s.env = vec!["CARGO_HOME".into(), "RUSTUP_HOME".into()];
        });
        let host = Host::with(&["fs.read", "exec.run:cargo test --offline"], recipe);
        // The dependency is one of ours, so it has been downloaded.
        let manifest =
            "package = { name = 'demo', edition = '2024' }\ndependencies.shell-words = '1'";
        write(&host.root.join("Cargo.toml"), manifest);
        let source = "#[test] fn quotes() { assert_eq!(shell_words::quote(\"a\"), \"a\") }";
        write(&host.root.join("src/lib.rs"), source);
        host.set_up("cargo generate-lockfile --offline");
        let report = host.output(&["cargo", "test", "--offline"]).await;
        assert!(report.contains("test quotes ... ok"), "{report}");
    });
}
