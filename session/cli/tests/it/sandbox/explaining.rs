//! `tenure explain`, and what else a user meets on the way to a working command.

use std::fs;

use serde_json::Value;

use super::stage::as_each_user;
use crate::support::Finished;

#[test]
fn explain_lists_what_was_refused_and_following_it_works() {
    as_each_user(|stage| {
        let script =
            "echo 'a\tb\x1b[2J'; cat secret.txt ../home/.netrc && echo >data/new || exit 3";
        let explain = |flags: &[&str]| {
            stage.tenure(
                &[&["explain", "--allow", "exec.run:sh"], flags, &["--", "sh", "-c", script]]
                    .concat(),
            )
        };
        let setting = format!("read = [{:?}]", stage.beside("home/.netrc"));
        let first = explain(&[]);
        assert_eq!(first.stdout, "a\tb\\u001b[2J\n");
        first.assert_fails(
            3,
            "refused to read secret.txt: --allow fs.read:secret.txt would allow it",
        );
        first.assert_fails(3, &format!("`[exec] {setting}` would allow it"));

        stage.project.write("../more.toml", format!("[exec]\n{setting}"));
        let reading = ["--allow", "fs.read:secret.txt", "--config", "../more.toml"];
        explain(&reading).assert_fails(3, "refused to write data/new: --allow fs.write:data would");
        let last = explain(&[&reading[..], &["--allow", "fs.write:data"]].concat());
        assert!(
            last.success().ends_with("secretsecret") && !last.stderr.contains("/app"),
            "{last:#?}"
        );

        stage
            .tenure(&["explain", "--allow", "exec.run", "true"])
            .assert_fails(0, "no file or connection was refused");
        stage.tenure(&["explain", "true"]).assert_fails(126, "`exec.run:true` would");
        stage.tenure(&["explain", "--allow", "exec.run", "no-such"]).assert_fails(127, "not found");
    });
}

#[test]
fn the_audit_record_has_the_exit_code() {
    as_each_user(|stage| {
        let args =
            ["explain", "--audit", "../log", "--allow", "exec.run", "--", "sh", "-c", "exit 7"];
        assert_eq!(stage.tenure(&args).status, 7);
        let log = fs::read_to_string(stage.beside("log")).unwrap();
        let last: Value = log.lines().last().unwrap().parse().unwrap();
        assert_eq!((&last["outcome"], &last["exit_code"]), (&"ok".into(), &7.into()));
    });
}

#[test]
fn a_commit_has_the_users_name_and_address_and_none_of_their_other_settings() {
    as_each_user(|stage| {
        let settings = "[user]\nname = \"Zoë \\\"Z\\\" Tester\"\n[include]\npath = more\n[http]\nextraHeader = hidden";
        stage
            .project
            .write("../home/.gitconfig", settings)
            .write("../home/more", "[user]\nemail = z@example.com");
        stage.project.write("../home/.config/git/ignore", "*.csv");
        Finished::of(&mut stage.command("git", &["init", "-q"])).success();
        let git = |args: &[&str]| {
            let run = stage.tenure(
                &[&["explain", "--allow", "fs.*", "--allow", "exec.*", "--", "git"], args].concat(),
            );
            run.success().to_owned()
        };
        git(&["add", "-A"]);
        git(&["commit", "-qm", "first"]);
        assert_eq!(git(&["log", "--format=%an <%ae>"]), "Zoë \"Z\" Tester <z@example.com>\n");
        assert!(
            !git(&["ls-files"]).contains("table.csv")
                && !git(&["config", "--list"]).contains("hidden")
        );
    });
}

#[test]
fn the_users_own_hooks_are_protected_in_a_root_that_has_no_repository() {
    as_each_user(|stage| {
        let setup = "mkdir hooks && git config --global core.hooksPath \"$PWD/hooks\"";
        Finished::of(&mut stage.command("sh", &["-c", setup])).success();
        let touch = |file| {
            stage.tenure(&["explain", "--allow", "fs.*", "--allow", "exec.*", "--", "touch", file])
        };
        touch("other").success();
        touch("hooks/pre-commit").assert_fails(1, "fs.write:hooks");
    });
}

#[test]
fn a_killed_host_leaves_no_file_in_the_project() {
    as_each_user(|stage| {
        Finished::of(&mut stage.command("git", &["init", "-q"])).success();
        let listing = || Finished::of(&mut stage.command("find", &["."])).success().to_owned();
        let before = listing();
        let rules = [
            "--allow",
            "fs.*",
            "--allow",
            "exec.*",
            "--deny",
            "fs.*:missing/.env",
            "--deny",
            "fs.*:secret.txt",
        ];
        let waiting = ["--", "git", "-c", "alias.wait=!echo; sleep 300", "wait"];
        let mut host = crate::support::Running::start(
            stage.tenure_command(&[&["explain"], &rules[..], &waiting].concat()),
        );
        host.line();
        assert_eq!(listing(), before);
        drop(host);
        assert_eq!(listing(), before);
    });
}
