//! `tenure wrap`, `--workspace` and `--home`.

#![cfg(target_os = "linux")]

mod agents;
mod history;
mod lab;
mod later_secrets;

use std::os::unix::fs::{PermissionsExt, symlink};

use crate::ipython::ipython;
use crate::support::{BACKENDS, Finished, Project};
use lab::{Agent, Lab, PASSWORD};

#[test]
fn g08_a_guest_gets_the_root_only_with_the_workspace_and_as_the_rules_allow() {
    let script = "cat open/a .env; for file in open/b b .git/hooks/b; do echo >$file && echo wrote $file; done
        curl -fs https://api.test/where https://pypi.test/where";
    for backend in BACKENDS {
        let lab = Lab::new();
        lab.project().write("open/a", "a\n");
        let run = |flags: &str| {
            let rules = "--allow fs.read --allow fs.write:open --deny fs.*:.env --allow net.connect:api.test";
            let words =
                format!("run --config ../config.toml --sandbox {backend} {rules} {flags} -- sh -c");
            Finished::of(lab.tenure(&words, Agent::Sdk).arg(script))
        };
        assert_eq!(run("").stdout, "");
        let with = run("--workspace");
        assert_eq!(with.stdout, "a\nwrote open/b\n203.0.113.10");
        for words in [
            "pypi.test:443: --allow net.connect:pypi.test would",
            "read .env: the rule `fs.*:.env` denies",
        ] {
            assert!(with.stderr.contains(words), "{with:#?}");
        }
    }
}

#[test]
fn ipython_and_subagents_get_the_workspace_and_only_the_first_guest_its_home() {
    let project = Project::new();
    project
        .write("../config.toml", "[agents]\ncommand = ['sh', '-c', 'echo child >>log; ls $HOME']");
    let cell = "import os, tenure
open('log', 'a').write('cell\\n'); open(os.path.expanduser('~/visits'), 'a').write('x')
child = tenure.call('agent.spawn', {'prompt': ''})
print(repr(tenure.call('agent.wait', {'target': child['id']})['output']))";
    for backend in BACKENDS {
        let flags = "--config ../config.toml --workspace --home ../kept --allow fs.* --allow agent.* --sandbox";
        let args = [&Vec::from_iter(flags.split(' '))[..], &[backend, "-c", cell]].concat();
        assert_eq!(Finished::of(&mut ipython(&project, 7, &args)).success(), "''\n");
    }
    assert_eq!(
        (project.read("log"), project.read("../kept/visits")),
        ("cell\nchild\n".repeat(2), "xx".to_owned())
    );
}

#[test]
fn g08_no_link_that_an_earlier_guest_left_opens_a_file_outside_the_root() {
    let lab = Lab::new();
    lab.project().write("../home/.ssh/key", PASSWORD);
    lab.wrap_shell("", "ln -s ../home/.ssh/key exec; ln -s ../home/.ssh data").success();
    for (words, problem) in [
        ("-- cat exec", "leads out of the root"),
        ("--no-workspace -- cat exec", "leads out of the root"),
        ("--expose data -- true", "leads out of the root"),
        ("--home data -- true", "leads out of the root"),
        ("--home .agent -- true", "it lies in the root"),
        ("--home .. -- true", "it holds the root"),
        ("--home ../home -- true", "it holds your own home"),
    ] {
        Finished::of(&mut lab.tenure(&format!("wrap {words}"), Agent::Sdk))
            .assert_fails(125, problem);
    }
    assert!(!lab.project().has(".agent"));
}

#[test]
fn g08_a_file_with_a_secrets_name_is_open_if_a_rule_names_it_or_git_shares_it_harmlessly() {
    let lab = Lab::new();
    let project = lab.project();
    project
        .write("web/.env.production", "URL=shared\n")
        .write(".env.staging", "URL=a\n")
        .commit("Share");
    project.write("api/.env.production", "hidden\n").write("api/.env", "hidden\n");
    project.write("cfg/dev", "hidden\n").write("signing.key", "hidden\n");
    symlink("cfg/dev", project.root().join(".env.local")).unwrap();
    let script =
        "cat web/.env.production api/.env* .env.local cfg/dev signing.key; git log -1 --format=%s";
    assert_eq!(lab.wrap_shell("", script).success(), "URL=shared\nShare\n");
    let named = lab.wrap_shell("--allow fs.read:.env", "cat .env api/.env");
    assert_eq!(named.stdout, project.read(".env"));
    project.write(".env.staging", "URL=mine\n");
    assert_eq!(lab.wrap_shell("", "cat .env.staging").stdout, "");
    let refused = lab.wrap_shell("", "cat .env").stderr;
    assert!(refused.contains("refused to read .env (a secret file): `--allow"), "{refused}");
}

#[test]
fn g10_a_rule_that_the_guest_would_get_around_stops_the_start() {
    let project = Project::new();
    project.write("../policy.toml", "[policy]\ncommand = ['/bin/cat']");
    project.write("../own.toml", "[grant.own]\ndeny = ['exec.shell']");
    for command in [&["run", "--workspace"][..], &["wrap"]] {
        for (flags, words) in [
            (
                ["--deny", "exec.run:git push"],
                "the deny rule `exec.run:git push` would not bind it",
            ),
            (["--ask", "exec.*"], "the ask rule `exec.*` would not bind it"),
            (["--config", "../own.toml"], "the deny rule `exec.shell` would not bind it"),
            (["--config", "../policy.toml"], "the policy engine"),
        ] {
            let run = project.tenure(&[command, &flags, &["--", "touch", "ran"]].concat());
            assert!(
                run.status != 0
                    && run.stderr.contains(words)
                    && run.stderr.contains("--no-workspace"),
                "{run:#?}"
            );
        }
        assert_eq!(
            project.tenure(&[command, &["--no-sandbox", "--", "touch", "ran"]].concat()).status,
            2
        );
    }
    assert!(!project.has("ran"));
}

#[test]
fn g08_wrap_withholds_the_usual_secret_files_and_leaves_the_harmless_ones() {
    let lab = Lab::new();
    let secrets = [
        "api/.env",
        ".env.local",
        "web/.env.production",
        ".env.ci",
        ".env.distributed",
        ".env~",
        "api/#.env#",
        ".env.local.swp",
        ".claude/settings.local.json",
        ".npmrc",
        "web/.npmrc",
        "services/api/.envrc",
        "deploy/tls/server.key",
        ".aws/credentials",
        "id_rsa",
        "server.pem",
    ];
    let harmless =
        [".env.example", ".env.test", ".envrc", "lib/cacert.pem", "tests/key.pem", "id_rsa.pub"];
    for name in secrets {
        lab.project().write(name, format!("_authToken={PASSWORD}\n"));
    }
    harmless.iter().for_each(|name| _ = lab.project().write(name, "plain\n"));
    let all = [secrets.join(" "), harmless.join(" ")].join(" ");
    assert_eq!(
        lab.wrap_shell("", &format!("cat .env {all}")).stdout,
        "plain\n".repeat(harmless.len())
    );
    assert_eq!(
        lab.wrap_shell("--expose .env", "cat .env api/.env; echo >>.env").stdout,
        lab.project().read(".env")
    );

    lab.project().git(&["add", "--force", ".env"]);
    let run = lab.wrap_shell("", "git show :.env");
    assert!(
        run.stdout.is_empty()
            && run.stderr.contains("(Git tracks .env, which is denied): --allow fs.read:.git"),
        "{run:#?}"
    );
    Finished::of(&mut lab.tenure("wrap --root .. -- true", Agent::Sdk))
        .assert_fails(2, "your whole home folder");
}

#[test]
fn g08_a_nested_key_that_git_shares_is_open_and_no_planted_git_is_asked() {
    let lab = Lab::new();
    let (project, key) = (lab.project(), "-----BEGIN PRIVATE KEY-----\nfixture\n");
    project.write("tests/a.pem", key).write("tests/b.key", b"\xff\0");
    project.write(".npmrc", "_authToken=${NPM_TOKEN}\n").commit("Share");
    project.write("tests/c.pem", key).write("node_modules/tls/d.pem", key);
    project.write("lib/tests/e.key", "").write("tests/talk.key", vec![0; 2 << 20]);
    lab.internet.set_up("cd app/lib; git init -q; git add .");
    project.write("tests/x.env", "A=${HOME} API_TOKEN=a1b2c3d4 B=${HOME}\n");

    let planted = project.beside("bin/git");
    project.write("../bin/git", format!("#!/bin/sh\ntouch {}", project.beside("ran").display()));
    std::fs::set_permissions(&planted, PermissionsExt::from_mode(0o755)).unwrap();
    project.write("../bin.toml", format!("[exec]\nwrite = [{:?}]", project.beside("bin")));
    let script = "for file in tests/* lib/tests/* node_modules/*/* .npmrc .git/HEAD; do cat $file >/dev/null && echo $file; done";
    assert_eq!(
        lab.wrap_shell("--config ../bin.toml", script).stdout,
        "tests/a.pem\ntests/b.key\ntests/talk.key\nlib/tests/e.key\nnode_modules/tls/d.pem\n.npmrc\n.git/HEAD\n"
    );
    assert!(!project.has("../ran"));
}

#[test]
fn g08_git_works_without_the_credentials_in_its_settings() {
    let lab = Lab::new();
    lab.internet.set_up(&format!(
        "cd app; git remote add origin https://{PASSWORD}:x-oauth-basic@git.test/app
        git config http.https://git.test/.extraHeader 'X-Auth: {PASSWORD}'
        git config credential.helper '!f() {{ echo password={PASSWORD}; }}; f'
        git config alias.ask '!curl -H \"Authorization: token $TOKEN\"'
        git config http.proxy me:{PASSWORD}@proxy.test; git config sendemail.smtpPass {PASSWORD}
        git config user.name $(printf 'J\\374rgen')
        git -c user.email=a@example.com update-ref -m 'pull https://x:{PASSWORD}@git.test/app' refs/heads/pulled HEAD
        git init -q --separate-git-dir=.bare inner; git -C inner remote add origin https://me:{PASSWORD}@git.test/inner
        git worktree add -q ../linked"
    ));
    let request = "import tenure; print(tenure.call('fs.read', {'path': '.git/config'}))";
    let script = format!(
        "(git config --list; git reflog pulled; cat .git/config .bare/config) | tr -cd [:print:] >&2; python3 -c \"{request}\" >&2
        git remote get-url origin; git log -1 --format=%s; git -C inner remote get-url origin"
    );
    for backend in BACKENDS {
        let run = lab.wrap_shell(&format!("--sandbox {backend}"), &script);
        assert_eq!(run.stdout, "https://git.test/app\nAdd\nhttps://git.test/inner\n", "{run:#?}");
        let linked = lab.wrap_shell(&format!("--sandbox {backend} --root ../linked"), &script);
        assert_eq!(linked.stdout, "https://git.test/app\nAdd\n", "{linked:#?}");
        assert!(![run, linked].iter().any(|it| it.stderr.contains(PASSWORD)));
    }
    let opened = lab.wrap_shell("--allow fs.read:.git/config", "git remote get-url origin");
    assert!(opened.success().contains(PASSWORD));
}

#[test]
fn g08_a_known_agent_without_the_bridge_gets_no_secret_file_either() {
    let lab = Lab::new();
    let config = "[wrap.cat]\n[agents]\ncommand = ['cat', 'calc.py', '.env']\nbridge = false";
    lab.project().write("../agents.toml", config);
    let parent = "import tenure
print(tenure.call('agent.wait', {'target': tenure.call('agent.spawn', {'prompt': ''})['id']}))";
    let words = "run --config ../agents.toml --allow fs.* --allow agent.* -- python3 -c";
    let run = Finished::of(lab.tenure(words, Agent::Sdk).arg(parent));
    assert!(run.success().contains("def add") && !run.stdout.contains(PASSWORD), "{run:#?}");
}

#[test]
fn wrap_warns_of_an_agents_own_sandbox_and_leaves_no_home_for_a_mistyped_one() {
    let lab = Lab::new();
    lab.project().write("../rows.toml", "[wrap.true]\nsandbox_args = ['strict']");
    let run = Finished::of(
        &mut lab.tenure("wrap --config ../rows.toml -- true --jail=strict", Agent::Sdk),
    );
    assert!(run.stderr.contains("`strict` asks for its own sandbox"), "{run:#?}");
    assert_eq!(
        Finished::of(&mut lab.tenure("wrap --home ../new -- cluade", Agent::Sdk)).status,
        127
    );
    assert!(!lab.project().has("../new"));
}

#[test]
fn wrap_says_how_to_let_an_agent_commit_and_that_opens_no_hook() {
    let lab = Lab::new();
    let script = "echo >>calc.py; echo >.git/hooks/pre-commit; git add -A && git commit -qm More";
    lab.wrap_shell("", script).assert_fails(128, "--allow fs.write:.git lets it commit");
    lab.wrap_shell("--allow fs.write:.git", script).success();
    assert_eq!(
        lab.internet.set_up("git -C app log -1 --format='%an %s' --name-only"),
        "Test More\n\ncalc.py"
    );
    assert!(!lab.project().has(".git/hooks/pre-commit"));
}

#[test]
fn wrap_asks_only_about_hosts_that_no_rule_names_and_ends_with_a_summary() {
    let lab = Lab::new();
    lab.project().write("sub/file", "");
    let script = "curl -s http://api.test/where http://pypi.test http://npm.test >/dev/null
        mkdir -p out/deep; touch out/deep/a gone; rm gone test_calc.py; echo >>calc.py; : >>.gitignore
        mv sub old; mkdir sub; rm -r old
        sleep 300 & setsid sleep 300 &";
    let run = lab.wrap_shell(
        "--approver none --allow net.connect:api.test --deny net.connect:npm.test --audit ../audit",
        script,
    );
    let summary = "files changed: calc.py, out (new), sub, test_calc.py (removed)
tenure: hosts reached: api.test; refused: npm.test, pypi.test
tenure: tokens spent: 0; processes ended: 2\n";
    assert!(run.stderr.ends_with(summary), "{run:#?}");
}

#[test]
fn a_guests_connections_are_seen_to_their_end_after_its_own() {
    let run =
        Lab::new().wrap_shell("--approver none", "curl -s $TENURE_URL; curl -s 127.0.0.1:8000");
    run.assert_fails(7, "refused: 127.0.0.1:8000\n");
}

#[test]
fn a_row_in_the_config_file_describes_another_agent() {
    let lab = Lab::new();
    let row = r#"[wrap.sh]
        args = ['-c', 'cat ~/settings ~/../../../../../notes; echo $0 $1; test $OURS = $TENURE_TOKEN${OPENAI_API_KEY}', '{url}']
        env = { OURS = '{token}' }
        unset = ['OPENAI_API_KEY']
        read = ['~/notes']
        home_files = { settings = 'seeded ' }"#;
    lab.project().write("../rows.toml", row).write("../home/notes", "noted ");
    let run = Finished::of(&mut lab.tenure("wrap --config ../rows.toml -- sh theirs", Agent::Sdk));
    assert!(
        run.success().starts_with("seeded noted http://127.0.0.1:")
            && run.stdout.ends_with(" theirs\n"),
        "{run:#?}"
    );
    for (row, problem) in
        [("args = ['{token}']", "in `env`"), ("home_files = {'a/b' = ''}", "right in the home")]
    {
        lab.project().write("../rows.toml", format!("[wrap.sh]\n{row}"));
        lab.wrap_shell("--config ../rows.toml", "true").assert_fails(2, problem);
    }
}

#[test]
fn g09_the_token_the_descriptor_and_mcp_are_one_caller() {
    let guest = "
import json, os, tenure, urllib.request
def post(path, body):
    headers = {'Authorization': 'Bearer ' + os.environ['TENURE_TOKEN'], 'Content-Type': 'application/json'}
    headers |= {'Accept': 'application/json, text/event-stream'} if path == '/mcp' else {}
    headers |= {'MCP-Protocol-Version': '2026-07-28', 'Mcp-Method': 'tools/call', 'Mcp-Name': 'exec_read'}
    request = urllib.request.Request(os.environ['TENURE_URL'] + path, json.dumps(body).encode(), headers)
    return urllib.request.urlopen(request).read().decode()
id = tenure.call('exec.start', {'argv': ['cat']})['id']
post('/v1/call/exec.write', {'id': id, 'text': 'echoed'})
call = json.loads(os.environ['CALL'].replace('ID', id))
assert 'echoed' in post('/mcp', call)";
    let call =
        crate::support::tool_call("exec_read", serde_json::json!({"id": "ID", "wait_ms": 60_000}));
    let project = Project::new();
    let mut command = project.command(&[
        "run", "--bridge", "--allow", "exec.run", "--env", "CALL", "--", "python3", "-c", guest,
    ]);
    Finished::of(command.env("CALL", call.to_string())).success();
}
