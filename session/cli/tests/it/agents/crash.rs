//! Hosts that are killed, and hosts that share a state folder.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{fs, process, thread};

use serde_json::{Value, json};
use tenure_testkit::{Seeded, report_cases};

use super::FLAGS;
use crate::support::{Project, Running, until};

/// A project whose subagents run their prompt in a shell.
fn project() -> Project {
    let project = Project::new();
    let config = r#"agents.command = ["sh", "-c", 'eval "$TENURE_PROMPT"']"#;
    project.write("../tenure.toml", config);
    project
}

/// The status of each child, by its name.
fn children(host: &mut Running) -> BTreeMap<String, String> {
    let listed = host.result("agent.list", json!({}))["agents"].take();
    let text = |child: &Value, key| child[key].as_str().unwrap().to_owned();
    listed.as_array().unwrap().iter().map(|it| (text(it, "name"), text(it, "status"))).collect()
}

/// A sleep whose length no other test's has.
fn sleep_of(test: u8) -> String {
    format!("{}{test}.5", 1_000_000 + process::id())
}

fn await_sleepers(length: &str, count: usize) {
    let is_sleeper = |entry: &fs::DirEntry| {
        fs::read(entry.path().join("cmdline"))
            .is_ok_and(|it| it == format!("sleep\0{length}\0").as_bytes())
    };
    let sleepers = || fs::read_dir("/proc").unwrap().flatten().filter(is_sleeper).count();
    until(&format!("there were {count} children"), || sleepers() == count);
}

/// Each request, and what the next host must list if this one is killed after its reply. A `*`
/// may or may not have been recorded as completed yet.
fn script(sleep: &str) -> Vec<(&'static str, Value, &'static str)> {
    let spawn = |name: &str| json!({"name": name, "prompt": format!("exec sleep {sleep}")});
    let target = |name: &str| json!({"target": name});
    vec![
        ("agent.spawn", spawn("a"), "a:interrupted"),
        (
            "agent.spawn",
            json!({"name": "b", "prompt": "echo >$TENURE_AGENT_DIR/f"}),
            "a:interrupted b:*",
        ),
        ("agent.wait", target("b"), "a:interrupted b:completed"),
        ("agent.delete", target("a"), "b:completed"),
        ("agent.spawn", spawn("a"), "a:interrupted b:completed"),
        ("agent.rename", json!({"target": "a", "name": "c"}), "b:completed c:interrupted"),
        ("agent.cancel", target("c"), "b:completed c:cancelled"),
        ("agent.retry", target("c"), "b:completed c:interrupted"),
        ("agent.delete", target("b"), "c:interrupted"),
        ("agent.list", json!({}), "c:interrupted"),
    ]
}

#[test]
fn g05_g13_after_a_sigkill_at_any_point_the_next_host_finds_the_records_whole() {
    let (sleep, seeded) = (sleep_of(1), Seeded::cases(60));
    let script = script(&sleep);
    for case in 0..seeded.count() as usize {
        let (project, cut) = (project(), case % script.len());
        let mut host = project.serve(FLAGS);
        script[..cut]
            .iter()
            .for_each(|(method, params, _)| drop(host.result(method, params.clone())));
        host.send(script[cut].0, script[cut].1.clone());
        // Not a wait for anything: it spreads the kills over the request, from 0.1 to 50 ms.
        let octave = case / script.len() % 6;
        let jitter = (seeded.seed() ^ case as u64).wrapping_mul(0x9e37_79b9) % 100;
        thread::sleep(Duration::from_micros((100 + jitter) * 3_u64.pow(octave as u32)));
        host.kill();
        await_sleepers(&sleep, 0);

        let mut next = project.serve(FLAGS);
        let children = children(&mut next);
        let found: Vec<_> =
            children.iter().map(|(name, status)| format!("{name}:{status}")).collect();
        let found = found.join(" ");
        let either = [cut.checked_sub(1).map_or("", |before| script[before].2), script[cut].2];
        let is_found = |it: &&str| {
            ["interrupted", "completed"].iter().any(|end| it.replace('*', end) == found)
        };
        assert!(either.iter().any(is_found), "step {cut} left {found:?}. {}", seeded.replay());

        for name in children.keys() {
            let retry = next.call("agent.retry", json!({"target": name}));
            assert_eq!(retry["error"]["data"]["code"], "input_gone");
            assert_eq!(next.result("agent.delete", json!({"target": name}))["outcome"], "deleted");
        }
        let roots = fs::read_dir(project.beside("state/tenure/agents/folders")).unwrap();
        assert_eq!(roots.flat_map(|root| fs::read_dir(root.unwrap().path()).unwrap()).count(), 0);
        next.result(script[0].0, script[0].1.clone());
    }
    await_sleepers(&sleep, 0);
    report_cases(seeded.count() as usize);
}

#[test]
fn g13_of_two_hosts_on_one_folder_only_the_killed_one_has_its_agents_marked() {
    let (project, sleep) = (project(), sleep_of(2));
    let [mut doomed, mut living] = thread::scope(|threads| {
        let start = |name: &'static str| {
            let (project, prompt) = (&project, format!("exec sleep {sleep}"));
            threads.spawn(move || {
                let mut host = project.serve(FLAGS);
                for _ in 0..5 {
                    host.result("agent.spawn", json!({"name": "brief", "prompt": prompt}));
                    let deleted = host.result("agent.delete", json!({"target": "brief"}));
                    assert_eq!(deleted["outcome"], "deleted");
                }
                host.result("agent.spawn", json!({"name": name, "prompt": prompt}));
                host
            })
        };
        ["doomed", "living"].map(start).map(|thread| thread.join().unwrap())
    });
    let only = |name: &str, status: &str| BTreeMap::from([(name.to_owned(), status.to_owned())]);
    assert!(children(&mut project.serve(FLAGS)).is_empty());
    assert_eq!(children(&mut doomed), only("doomed", "running"));
    await_sleepers(&sleep, 2);

    doomed.kill();
    await_sleepers(&sleep, 1);
    assert_eq!(children(&mut project.serve(FLAGS)), only("doomed", "interrupted"));
    assert_eq!(children(&mut living), only("living", "running"));

    drop(living.0.stdin.take());
    assert_eq!(living.status(), Some(0));
    assert_eq!(children(&mut project.serve(FLAGS)), only("doomed", "interrupted"));
    await_sleepers(&sleep, 0);
}
