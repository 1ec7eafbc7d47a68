use std::path::Path;

use rustix::process::Signal;

use crate::processes::{descendants, is_locked};
use crate::support::{Finished, Project};

fn eval(flags: &[&str], source: impl AsRef<[u8]>) -> Finished {
    let project = Project::new();
    project.write("main.js", source).write("notes.txt", "héllo").write("other.js", "export {}");
    project.tenure(&[&["eval"], flags, &["main.js"]].concat())
}

#[test]
fn a_script_awaits_calls_at_the_top_level_and_together() {
    let source = r#"
console.log((await host.call("fs.read", {path: "notes.txt"})).text);
const all = await Promise.all(Array.from({length: 500}, (_, n) => host.call("host.ping", {n})));
console.log(all.every(({n}, i) => n === i), await host.call("host.ping"));
host.call("host.ping", {late: true}).then(console.log);
"#;
    let run = eval(&["--allow", "fs.read"], source);
    assert_eq!((run.success(), run.stderr.as_str()), ("héllo\ntrue {}\n{ late: true }\n", ""));
}

#[test]
fn a_failed_call_rejects_with_its_kind_and_data() {
    let source = r#"
const show = (...args) => host.call(...args).catch((e) => console.log(e.name, e.kind, e.data?.code));
await show("fs.write", {path: "a", text: ""});
await show("fs.read", {path: "missing"});
await show("fs.read", {path: 1});
await show("no.such");
await show("host.ping", 5);
await show("host.ping", {text: "x".repeat(17 << 20)});
await show("host.ping", Array.from({length: 200}).reduce((a) => ({a}), {}));
await show("host.ping", {big: 1n});
await show("host.ping", {}, {signal: new AbortController()});
await show();
"#;
    let expected = "HostError denied undefined\nHostError failed not_found\n\
        HostError invalid_params undefined\nHostError unknown_method undefined\n\
        HostError invalid_request undefined\nHostError too_large undefined\n\
        HostError parse_error undefined\n";
    let expected = expected.to_owned() + &"TypeError undefined undefined\n".repeat(3);
    assert_eq!(eval(&["--allow", "fs.read", "--max-cpu", "1m"], source).success(), expected);
}

#[test]
fn g05_g06_a_signal_cancels_a_call_which_says_whether_an_effect_began() {
    let source = r#"
const run = (options) => host.call("exec.run", {argv: ["sh", "-c", "echo up; sleep 300"]}, options)
  .catch((e) => e);
const stop = new AbortController();
let e = await run({signal: stop.signal, onProgress: ({text}) => stop.abort(text.trim())});
console.log(e.kind, e.data.reason, e.data.effect_started, e.cause);
e = await run({signal: stop.signal});
console.log(e.kind, e.data.reason, e.data.effect_started, e.cause);
e = await run({signal: AbortSignal.any([AbortSignal.timeout(20)])});
console.log(e.kind, e.cause.name);
await new Promise((resolve) => AbortSignal.timeout(1).onabort = resolve);
await host.call("host.ping", {}, {signal: AbortSignal.timeout(1e9)});
"#;
    let expected = "revoked cancelled true up\nrevoked cancelled false up\nrevoked TimeoutError\n";
    assert_eq!(eval(&["--allow", "exec.run:sh"], source).success(), expected);
}

#[test]
fn requests_sent_in_one_go_never_deadlock_with_their_replies() {
    let project = Project::new();
    let source = r#"
const text = "x".repeat(20_000);
const calls = Array.from({length: 200}, () => host.call("host.ping", {text}));
console.log((await Promise.allSettled(calls)).length);
"#;
    project.write("main.js", source).write("small.toml", "[limits]\nmax_held_bytes = 100_000");
    assert_eq!(project.tenure(&["eval", "--config", "small.toml", "main.js"]).success(), "200\n");
}

#[test]
fn timers_fire_in_order_and_keep_the_script_running() {
    let source = r#"
setTimeout(console.log, 0, "first");
setTimeout(() => {
  let ticks = 0;
  const id = setInterval(() => { console.log(++ticks); if (ticks === 2) clearInterval(id); }, 1);
}, 5);
clearTimeout(setTimeout(console.log, 1e9, "never"));
queueMicrotask(() => console.log("job"));
"#;
    assert_eq!(eval(&[], source).success(), "job\nfirst\n1\n2\n");
}

#[test]
fn the_console_shows_values_on_the_right_stream() {
    let source = r#"
const loop = {"a b": [1n, "x", null], get g() { throw 1; }};
loop.self = loop;
console.log(loop, new Map([[1, new Set([2])]]), new Uint8Array(1), Symbol("s"), -0, "\ud800");
console.info("%s is %d%%", "it", "5", new Date(0));
console.error("to", "stderr");
"#;
    let run = eval(&[], source);
    let expected = "{ \"a b\": [ 1n, \"x\", null ], g: [Getter], self: [Circular] } \
        Map { 1 => Set { 2 } } Uint8Array [ 0 ] Symbol(s) -0 \u{fffd}\n\
        it is 5% 1970-01-01T00:00:00.000Z\n";
    assert_eq!((run.success(), run.stderr.as_str()), (expected, "to stderr\n"));
}

#[test]
fn errors_name_their_file_and_line() {
    for (source, complaint) in [
        ("\nlet = = 1", "uncaught SyntaxError"),
        ("function f() {\n  null.x;\n}\nf();", "uncaught TypeError"),
        ("await 1;\nthrow new Error('\\x1b[2J');", "uncaught Error: \\u001b[2J"),
        ("setTimeout(() => {\n  throw new Error('late');\n});", "uncaught Error: late"),
        ("\nawait host.call('fs.read', {path: 'notes.txt'});", "uncaught HostError: denied"),
        ("\nhost.call('no.such');", "unhandled rejection: HostError: unknown_method"),
        ("\nPromise.reject(new Error('lost')); setInterval(() => {}, 9)", "rejection: Error: lost"),
    ] {
        let run = eval(&[], source);
        run.assert_fails(1, complaint);
        assert!(run.stderr.contains("main.js:2:") && !run.stderr.contains("<tenure>"), "{run:#?}");
    }
    eval(&[], "throw {a: 1}").assert_fails(1, "uncaught { a: 1 }");
    eval(&[], "throw new Proxy({}, {getPrototypeOf() { throw 1; }})").assert_fails(1, "be shown");
    assert!(eval(&[], "throw new Error('\\x01'.repeat(1e6))").stderr.ends_with(")\n"));
    eval(&[], "const p = Promise.reject(1); await 0; p.catch(() => {});").success();
}

#[test]
fn a_script_has_no_modules_and_no_system() {
    let source = r#"
console.log(["require", "process", "fetch", "std", "os", "Deno"].filter((name) => name in globalThis));
for (const name of ["fs", "node:fs", "std", "qjs:os", "./other.js", "<tenure>", "./native.so"]) {
  await import(name).then(() => console.log("loaded", name), () => {});
}
"#;
    assert_eq!(eval(&["--expose", "."], source).success(), "[]\n");
    eval(&[], "import './other.js';").assert_fails(1, "use host.call");
    eval(&[], "require('fs');").assert_fails(1, "use host.call");
}

#[test]
fn g14_endless_computing_ends_at_the_cpu_limit() {
    let limit = ["--max-cpu", "300ms"];
    let run = eval(&limit, "\nfunction spin() { for (;;) {} }\nspin();");
    run.assert_fails(1, "limit of 300ms; --max-cpu");
    assert!(run.stderr.contains("main.js:"), "{run:#?}");
    for source in [
        "for (;;) try { for (;;) {} } catch {}",
        "for (;;) await 0;",
        "for (;;) new Promise(() => { for (;;) {} }).catch(() => {});",
        "/(a+)+$/.test('a'.repeat(64) + 'b');",
        // This one never looks at the engine's interrupt.
        "'a'.repeat(4e6).indexOf('a'.repeat(2e6) + 'b');",
    ] {
        eval(&limit, source).assert_fails(1, "limit of 300ms; --max-cpu");
    }
}

#[test]
fn g14_runaway_memory_ends_at_the_memory_limit() {
    for source in [
        "const all = []; for (;;) all.push(new Uint8Array(1e5));",
        "let list; for (;;) list = {list};",
        "(async () => { let list; for (;;) { list = {list}; await 0; } })();",
        "function grow() { const all = []; for (;;) all.push({}); } grow();",
        "new ArrayBuffer(1e9);",
    ] {
        eval(&["--max-memory", "4MiB"], source).assert_fails(1, "limit of 4 MiB; --max-memory");
    }
    eval(&[], "new ArrayBuffer(2e8);").success();
    eval(&[], "new ArrayBuffer(3e8);").assert_fails(1, "limit of 256 MiB");
}

#[test]
fn g14_deep_recursion_ends_at_the_stack_limit() {
    for (stack, shown) in [("256KiB", "256 KiB"), ("16MiB", "16 MiB")] {
        for source in ["(function f() { f(); })();", "JSON.parse('['.repeat(1e6));"] {
            let run = eval(&["--max-stack", stack], source);
            run.assert_fails(1, &format!("stack limit of {shown}; --max-stack"));
        }
    }
    eval(&[], "(function f(n) { if (n) f(n - 1); })(1000);").success();
}

#[test]
fn g14_a_promise_that_never_settles_ends_at_once_or_at_the_time_limit() {
    eval(&[], "await new Promise(() => {});").assert_fails(1, "can never settle");
    let run = eval(&["--max-time", "300ms"], "await new Promise(() => setInterval(() => {}, 50));");
    run.assert_fails(1, "time limit of 300ms; --max-time");
}

#[test]
fn g05_what_a_script_started_is_gone_when_a_limit_ends_it() {
    let source = r#"
const sleeper = "exec 9<held; flock -s 9 && echo locked && exec sleep 300";
const argv = ["sh", "-c", `setsid sh -c '${sleeper}' & wait`];
await host.call("exec.run", {argv}, {onProgress({text}) { console.log(text); for (;;) {} }});
"#;
    let project = Project::new();
    project.write("main.js", source).write("held", "");
    let rules = ["--allow", "exec.run:sh", "--allow", "fs.read:held"];
    let run = project.tenure(&[&["eval"], &rules[..], &["--max-cpu", "300ms", "main.js"]].concat());
    run.assert_fails(1, "--max-cpu");
    assert_eq!(run.stdout.trim(), "locked");
    assert!(!is_locked(&project.root().join("held")));
}

#[test]
fn g11_a_signal_ends_a_script() {
    let project = Project::new();
    project.write("main.js", "console.log('up'); setInterval(() => {}, 1000);");
    let mut host = project.start(&["eval", "main.js"]);
    assert_eq!(host.line(), "up");
    host.signal(Signal::TERM);
    assert_eq!(host.status(), Some(143));
}

#[test]
fn the_engine_is_a_confined_process() {
    let project = Project::new();
    let source = "console.log('up'); setInterval(() => {}, 1000);";
    project.write("main.js", source);
    let mut host = project.start(&["eval", "main.js"]);
    assert_eq!(host.line(), "up");
    // It is the last in a line of processes, after its reapers.
    let mut leaves = descendants(host.0.id());
    leaves.retain(|id| descendants(*id).is_empty());
    let [engine] = leaves[..] else { panic!("{leaves:?}") };
    let status = std::fs::read_to_string(format!("/proc/{engine}/status")).unwrap();
    for line in ["NoNewPrivs:\t1", "Seccomp:\t2", "CapEff:\t0000000000000000"] {
        assert!(status.contains(line), "{status}");
    }
}

#[test]
fn scripts_work_as_editors_save_them() {
    let source = "\u{feff}#!/usr/bin/env -S tenure eval\r\nconsole.log(`é\r\n`.length);\r\nnull.x;";
    let utf16 = |unit: fn(u16) -> [u8; 2]| source.encode_utf16().flat_map(unit).collect::<Vec<_>>();
    for bytes in
        [source.into(), source[3..].into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
    {
        let run = eval(&[], bytes);
        run.assert_fails(1, "main.js:4:");
        assert_eq!(run.stdout, "2\n");
    }
    assert_eq!(eval(&[], "").success(), "");
}

#[test]
fn unusable_files_and_limits_are_refused_with_the_remedy() {
    eval(&[], b"\n// caf\xe9").assert_fails(2, "line 2 is not UTF-8");
    eval(&[], "\n'\0'").assert_fails(2, "line 2 holds a NUL");
    eval(&["--max-memory", "64"], "").assert_fails(2, "like 512KiB");
    eval(&["--max-memory", "1KiB"], "").assert_fails(2, "at least 4 MiB");
    eval(&["--max-stack", "1GiB"], "").assert_fails(2, "from 256 KiB to 16 MiB");
    eval(&["--max-cpu", "9999years", "--max-time", "9999years"], "").success();
    let project = Project::new();
    project.tenure(&["eval", "missing.js"]).assert_fails(2, "cannot read missing.js");
    project.tenure(&["eval", "/dev/zero"]).assert_fails(2, "at most 16 MiB");
}

/// Runs an example with the command that its own header gives, in a small repository.
fn example(name: &str) -> String {
    let path = format!("session/cli/examples/{name}");
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(name);
    let source = std::fs::read_to_string(source).unwrap();
    let project = Project::new();
    project.write(&path, &source).write("Cargo.toml", "[workspace]\n").write(".env", "KEY=1");
    project.commit("First");
    let line = source.replace("\\\n", "");
    let line = line.split_once("cargo run -- ").unwrap().1.lines().next().unwrap();
    let args = tenure_exec::parse_command(line).unwrap();
    let run = project.tenure(&args.iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!(run.stderr, "");
    run.success().to_owned()
}

const CANCELLED: &str = "\
started  a shell and two sleepers, one behind setsid: their lock is held
revoked  the command was cancelled: their lock is free, so all three are gone
";

#[test]
fn g05_the_tour_reads_is_denied_and_sees_a_cancelled_tree_gone() {
    let asked = "\
read     Cargo.toml, which begins [workspace]
denied   .env, which would need --allow fs.read:.env
";
    assert_eq!(example("tour.js"), format!("{asked}{CANCELLED}"));
}

#[test]
fn g05_the_python_agent_does_the_same() {
    let asked = "\
blocked  opening Cargo.toml directly
read     Cargo.toml, which begins [workspace]
ran      git log: First
denied   git push, which would need --allow 'exec.run:git push'
";
    assert_eq!(example("agent.py"), format!("{asked}{CANCELLED}"));
}
