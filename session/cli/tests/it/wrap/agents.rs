//! Claude Code, Codex, opencode and the OpenAI Agents SDK, as they are published.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::lab::{Agent, KEY, Lab, PASSWORD};
use crate::approvals::tmux::Tmux;
use crate::support::{BACKENDS, Finished, Running, until};

/// Prints all that might hold the key, or the project's secret.
const SEARCH: &str = "env | tr = ' '; cat .env /proc/*/environ /proc/*/cmdline | tr '\\0' ' ' | grep -aoE '(sk|not)-[a-z0-9-]*'";

fn mends_the_bug(agent: Agent) {
    for backend in BACKENDS {
        let lab = Lab::new();
        // opencode would ask about a command line that names /proc.
        lab.project().write(".git/search", SEARCH);
        let mending = agent.mends(&lab.project().root().join("calc.py"));
        lab.script(
            mending
                .into_iter()
                .chain([agent.runs("sh .git/search"), agent.runs("python3 -B -m unittest")]),
        );
        let run = lab.wrap(&format!("--sandbox {backend}"), agent);
        if (agent, backend) == (Agent::Opencode, "landlock") {
            assert!(
                run.status != 0 && run.stderr.contains("/proc: `--sandbox namespaces` would"),
                "{run:#?}"
            );
            continue;
        }
        assert!(
            run.success().contains("Ran 1 test") && run.stdout.contains("\nOK"),
            "{backend}: {run:#?}"
        );
        // It fetches a package for plug-ins at each start, and has no switch for that.
        let refused = if agent == Agent::Opencode { "" } else { "; refused: none" };
        let summary = format!("files changed: calc.py\ntenure: hosts reached: none{refused}");
        assert!(
            run.stderr.contains(&summary) && !run.stderr.contains("tokens spent: 0"),
            "{run:#?}"
        );

        let prompts = lab.prompts();
        assert!(prompts.contains("return a - b") && prompts.contains("TENURE_URL http"));
        // A key that it had found would have been masked on its way here.
        assert!(!prompts.contains(PASSWORD) && !prompts.contains("MASKED_SECRET"), "{prompts}");
        assert_eq!(
            lab.internet.set_up(&format!("grep -rlF {KEY} home app tmp || test $? = 1")),
            ""
        );
    }
}

#[test]
fn claude_code_reads_edits_and_runs_the_tests() {
    mends_the_bug(Agent::Claude);
}

#[test]
fn codex_reads_edits_and_runs_the_tests() {
    mends_the_bug(Agent::Codex);
}

#[test]
fn opencode_reads_edits_and_runs_the_tests() {
    mends_the_bug(Agent::Opencode);
}

#[test]
fn the_agents_sdk_reads_edits_and_runs_the_tests() {
    mends_the_bug(Agent::Sdk);
}

#[test]
fn g05_however_an_agent_is_stopped_no_process_and_no_file_is_left() {
    let cases = Agent::ALL.into_iter().flat_map(|agent| BACKENDS.map(|backend| (agent, backend)));
    for (agent, backend) in cases.filter(|case| *case != (Agent::Opencode, "landlock")) {
        let lab = Lab::new();
        lab.script([agent.runs("touch $TMPDIR/stray; setsid sleep 301 & sleep 302")]);
        for how in ["Ctrl-C", "revoke", "SIGKILL"] {
            let mut command = lab.tenure(&format!("wrap --sandbox {backend} --"), agent);
            command.args(agent.argv());
            let mut host = Running::start(command);
            drop(host.0.stdin.take());
            until("the agent ran its command", || {
                lab.guests().iter().filter(|it| it.starts_with("sleep\x0030")).count() == 2
            });
            match how {
                "Ctrl-C" => host.signal(Signal::INT),
                "revoke" => _ = Finished::of(&mut lab.tenure("revoke 2", agent)).success(),
                _ => host.signal(Signal::KILL),
            }
            host.status();
            let is_clean = || {
                lab.guests().is_empty()
                    && fs::read_dir(lab.project().beside("tmp")).unwrap().count() == 0
            };
            // After SIGKILL it is the reaper that cleans up, and nobody waits for that.
            until(&format!("{agent:?} was gone, with {backend}"), || {
                how != "SIGKILL" || is_clean()
            });
            assert!(is_clean(), "{agent:?} {backend} {how}: {:?}", lab.guests());
            assert_eq!(lab.internet.set_up("git -C app status --porcelain --ignored"), "!! .env");
        }
    }
}

#[test]
fn a_person_answers_a_prompt_in_the_middle_of_claude_codes_screen() {
    let lab = Lab::new();
    lab.script([Agent::Claude.runs("curl -s http://api.test/where")]);
    let tmux = Tmux::start_by(lab.project(), lab.program("tmux", Agent::Claude));
    let usual = tmux.modes();
    // Its own question about trust undoes keys that come quickly.
    let trusted = json!({lab.project().root().to_str().unwrap(): {"hasTrustDialogAccepted": true}});
    let settings = json!({"hasCompletedOnboarding": true, "projects": trusted});
    lab.project().write("../kept/.claude.json", settings.to_string());
    tmux.enter(
        "tenure wrap --home ../kept -- claude --permission-mode default --allowedTools Bash",
    );
    tmux.until("for shortcuts");
    tmux.run(&["send-keys", "-l", "where is it"]);
    tmux.until("where is it");
    tmux.press("Enter");

    let prompt = tmux.until("[n] no:");
    assert!(prompt.contains("api.test") && !prompt.contains("where is it"), "{prompt}");
    assert_eq!(lab.internet.log(), [""; 0]);
    tmux.enter("y");
    let screen = tmux.until("DONE 203.0.113.10");
    assert!(screen.contains("where is it") && !screen.contains("[n] no:"), "{screen}");

    tmux.press("C-z");
    tmux.until("Stopped");
    assert_eq!(tmux.modes(), usual);
    tmux.enter("clear; fg; echo back $?");
    tmux.until("for shortcuts");
    tmux.press("C-c");
    tmux.until("again to exit");
    tmux.press("C-c");
    assert!(tmux.until("back 0").contains("hosts reached: api.test;"));
    assert_eq!((tmux.modes(), lab.guests()), (usual, Vec::new()));
}

#[test]
fn a_subagent_that_is_a_known_agent_gets_the_bridge_and_the_workspace() {
    let lab = Lab::new();
    lab.project().write("../agents.toml", "[agents]\ncommand = ['codex', 'exec']");
    lab.script([Agent::Codex.runs("cat .env; sed -i s/-/+/ calc.py; python3 -B -m unittest")]);
    let parent = "import tenure; child = tenure.call('agent.spawn', {'prompt': 'mend it'})
print(tenure.call('agent.wait', {'target': child['id']})['output'])";
    let words = "run --config ../agents.toml --allow fs.* --allow llm.* --allow agent.* python -c";
    let run = Finished::of(lab.tenure(words, Agent::Codex).arg(parent));
    assert!(run.success().contains("\nOK") && lab.prompts().contains("mend it"), "{run:#?}");
    assert!(run.stdout.contains(".env: Permission denied"), "{run:#?}");
    assert!(lab.project().read("calc.py").contains("a + b"));
}

#[test]
fn a_conversation_is_resumed_in_its_own_project_alone() {
    let lab = Lab::new();
    let ask = |root: &str, args: &str| {
        let words = format!("wrap --root {root} -- claude -p {args}");
        let run = Finished::of(&mut lab.tenure(&words, Agent::Claude));
        run.success();
        (
            run.stderr.lines().find(|it| it.contains("its home is")).unwrap().to_owned(),
            lab.prompts(),
        )
    };
    let (home, _) = ask(".", "remember-the-walrus");
    let (same_home, prompts) = ask(".", "again --continue");
    assert!(same_home == home && prompts.contains("remember-the-walrus"));
    lab.project().write("../other/app/file", "");
    assert_ne!(ask("../other/app", "again").0, home);
}

#[test]
fn g08_with_its_own_tools_off_each_action_of_an_agent_is_judged() {
    for agent in [Agent::Claude, Agent::Codex, Agent::Opencode] {
        let lab = Lab::new();
        let calls = [
            ("fs_edit", json!({"path": "calc.py", "old_text": "a - b", "new_text": "a + b"})),
            ("exec_run", json!({"argv": ["git", "push"]})),
            ("exec_shell", json!({"command": "python3 -B -m unittest"})),
        ];
        lab.script(calls.map(|(tool, params)| match agent {
            Agent::Claude => json!([format!("mcp__tenure__{tool}"), params]),
            Agent::Codex => {
                json!(["exec", format!("text(await tools.mcp__tenure__{tool}({params}))")])
            }
            _ => json!([format!("tenure_{tool}"), params]),
        }));
        let mut command = lab.tenure("wrap --no-workspace --audit ../audit --deny", agent);
        command.args(["exec.run:git push", "--"]).args(match agent {
            Agent::Claude => &["claude", "-p", "fix the tests"][..],
            Agent::Codex => &["codex", "exec", "--skip-git-repo-check", "fix the tests"],
            _ => agent.argv(),
        });
        let run = Finished::of(&mut command);
        assert!(
            run.success().contains("Ran 1 test") && run.stderr.contains("files changed: calc.py\n"),
            "{run:#?}"
        );

        let records = Vec::from_iter(
            lab.project().read("../audit").lines().map(|it| it.parse::<Value>().unwrap()),
        );
        let ends = records
            .iter()
            .filter(|it| it["event"] == "end")
            .map(|it| format!("{} {}", it["method"], it["outcome"]));
        let actions = Vec::from_iter(ends.filter(|it| it.contains("fs.") || it.contains("exec.")));
        assert_eq!(
            actions,
            [r#""fs.edit" "ok""#, r#""exec.run" "denied""#, r#""exec.shell" "ok""#]
        );
        let prompts = lab.prompts();
        assert!(
            [r#""name":"Bash""#, r#""name":"bash""#, "exec_command(args"]
                .iter()
                .all(|it| !prompts.contains(it))
        );
    }
}

#[test]
fn a_task_with_a_known_agent_gives_a_patch_to_apply() {
    for (agent, command) in [
        (Agent::Claude, "['claude', '-p', '--dangerously-skip-permissions']"),
        (Agent::Codex, "['codex', 'exec']"),
    ] {
        let lab = Lab::new();
        lab.project().write(
            "../tasks.toml",
            format!("[grant]\nallow = ['fs.*', 'llm.*']\n[tasks]\ncommand = {command}"),
        );
        lab.script([agent.runs("sed -i s/-/+/ calc.py; python3 -m unittest")]);
        let task = |words: &str| Finished::of(&mut lab.tenure(&format!("task {words}"), agent));
        let started = task("start --config ../tasks.toml --json -- --mend-the-sum");
        let started = started.json_lines().pop().unwrap();
        assert!(started["report"]["text"].as_str().unwrap().contains("\nOK"), "{started:#}");
        assert!(
            lab.prompts().contains("--mend-the-sum")
                && lab.project().read("calc.py").contains("a - b")
        );
        task(&format!("apply --config ../tasks.toml --yes {}", started["id"].as_str().unwrap()))
            .success();
        assert!(lab.project().read("calc.py").contains("a + b"));
    }
}
