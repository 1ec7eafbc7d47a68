//! What goes into a tool, and what comes out.

use serde_json::json;
use tenure::{ErrorKind, Outlet, Request};

use crate::support::{Bench, RUNNER, assert_failed, in_crate, manifest, within};

#[tokio::test]
async fn the_example_counts_files_through_the_host_and_reports_progress() {
    let mut bench = Bench::new();
    bench.folders.push(in_crate("examples/word-count"));
    bench.write("app/é.md", "naïve 🦀\r\n");
    let lab = bench.open();
    let counts = lab.call("ext.word-count.count", json!({"path": "é.md"})).await.unwrap();
    assert_eq!(counts, json!({"lines": 1, "words": 2, "characters": 9}));
    assert_failed(lab.call("ext.word-count.count", json!({"path": "no"})).await, "not_found", "no");

    let (outlet, mut progress) = Outlet::new(1 << 20, 1 << 20);
    let survey = Request::value("ext.word-count.survey", json!({"pattern": "docs/*"}));
    let survey = within(lab.scope().dispatch(survey.outlet(&outlet, 0))).await;
    let files = json!([{"path": "docs/a.txt", "words": 3}, {"path": "docs/b.txt", "words": 1}]);
    assert_eq!(survey.unwrap().into_value().unwrap()["files"], files);
    for done in [1, 2] {
        assert_eq!(progress.try_recv().unwrap().value, json!({"done": done, "total": 2}));
    }
}

#[tokio::test]
async fn g02_params_and_results_are_held_to_the_declared_schemas() {
    let mut manifest = manifest("x", &[]);
    manifest["tools"][0]["params"] = json!({"properties": {"code": {"type": "string"}}});
    manifest["tools"][0]["result"] = json!({"properties": {"n": {"maximum": 3}}});
    let lab = Bench::new().with("x", manifest, RUNNER).open();

    let refusal = lab.call("ext.x.run", json!({"code": 1})).await.unwrap_err();
    assert_eq!(
        (refusal.kind(), refusal.detail("path")),
        (ErrorKind::InvalidParams, Some(&json!("code")))
    );
    assert_eq!(
        lab.call("ext.x.run", json!([])).await.unwrap_err().kind(),
        ErrorKind::InvalidParams
    );
    assert!(lab.scope().inspect().children.is_empty(), "nothing has started");

    let breach = lab.run("x", "return {n: 4}").await.unwrap_err();
    assert!(breach.kind() == ErrorKind::Internal && breach.message().contains("`n`"), "{breach}");
    assert_eq!(lab.run("x", "return {n: served}").await.unwrap(), json!({"n": 2}));
}

#[tokio::test]
async fn g06_a_throw_or_a_result_that_is_not_json_is_an_ordinary_error() {
    let lab = Bench::new().runner("x", &[]).open();
    let cases = [
        ("throw new TypeError('bad')", "threw", "TypeError: bad"),
        ("throw null", "threw", "null"),
        ("throw Object.assign(new Error('a'), {code: 'no_cheese'})", "no_cheese", "Error: a"),
        (
            "throw new Proxy({}, {get() { throw 1 }, getPrototypeOf() { throw 1 }})",
            "threw",
            "cannot be shown",
        ),
        ("throw new Error('x'.repeat(1e6))", "threw", "x..."),
        ("(function f() { f() })()", "threw", "call stack"),
        ("require('fs')", "threw", "context.call"),
        ("const a = {}; a.a = a; return a", "not_json", "circular"),
        ("return {n: 1n}", "not_json", "BigInt (at \"n\")"),
        ("return () => {}", "not_json", "Function"),
        ("return {n: NaN}", "not_json", "NaN"),
        ("return [1 / 0]", "not_json", "Infinity"),
        ("return [undefined]", "not_json", "undefined"),
        ("return Symbol()", "not_json", "Symbol"),
        ("return new Map([[1, 2]])", "not_json", "Map"),
        ("return {late: Promise.resolve(1)}", "not_json", "Promise"),
        ("return {toJSON() {}}", "not_json", "undefined"),
        ("return {cut: '🦀'.slice(0, 1)}", "not_json", "toWellFormed() mends it (at \"cut\")"),
        ("return {'\\ud800': 1}", "not_json", "not JSON"),
        ("let a = []; for (let i = 0; i < 500; i++) a = [a]; return a", "not_json", "recursion"),
    ];
    for (code, error_code, complaint) in cases {
        assert_failed(lab.run("x", code).await, error_code, complaint);
    }
    assert_eq!(lab.run("x", "").await.unwrap(), json!(null));
    let fine = lab.run("x", "return {served, gone: undefined, at: new Date(0)}").await.unwrap();
    assert_eq!(fine, json!({"served": cases.len() + 2, "at": "1970-01-01T00:00:00.000Z"}));
}

#[tokio::test]
async fn g09_a_thrown_code_is_one_word_and_never_the_hosts_word_on_the_process() {
    let lab = Bench::new().runner("x", &[]).open();
    // The engine's own check can be undone from inside.
    lab.run("x", "RegExp.prototype.test = () => true").await.unwrap();
    for code in ["crashed", "unhealthy", "disabled", "two words", "", &"x".repeat(65)] {
        let throw = format!("throw Object.assign(new Error('a'), {{code: {code:?}}})");
        assert_failed(lab.run("x", &throw).await, "threw", "Error: a");
    }
}

#[tokio::test]
async fn a_throw_says_where_and_a_missing_export_says_which() {
    let mut manifest = manifest("x", &[]);
    manifest["commands"] = json!([{"name": "absent"}]);
    let lab = Bench::new().with("x", manifest, "\nexport function run() { null.a }").open();
    let error = lab.run("x", "").await.unwrap_err();
    assert!(error.detail("trace").unwrap().to_string().contains("run (main.js:2"), "{error:?}");
    assert_failed(lab.call("ext.x.absent", json!({})).await, "missing_export", "\"absent\"");
}

#[tokio::test]
async fn g14_what_does_not_fit_in_a_frame_is_refused_and_the_process_goes_on() {
    let mut bench = Bench::new().runner("x", &["fs.read"]);
    bench.settings.limits.max_frame_bytes = 64 << 10;
    bench.write("app/large", "x".repeat(1 << 17));
    let lab = bench.open();
    let result = lab.run("x", "return 'é'.repeat(40000)").await;
    assert_eq!(result.unwrap_err().kind(), ErrorKind::TooLarge);
    let code = "let deep = {}; for (let i = 0; i < 200; i++) deep = {deep};
        context.progress('x'.repeat(1e5));
        return Promise.all([['host.ping', {a: 'x'.repeat(1e5)}], ['fs.read', {path: 'large'}], ['host.ping', deep]]
            .map(([method, params]) => context.call(method, params).catch((it) => it.kind)))";
    let kinds = lab.run("x", code).await.unwrap();
    assert_eq!(kinds, json!(["too_large", "too_large", "invalid_params"]));
    assert_eq!(lab.run("x", "return served").await.unwrap(), 3);
}

#[tokio::test]
async fn a_call_back_can_be_cancelled_alone_and_can_follow_progress() {
    let lab = Bench::new().runner("x", &["test.wait", "ext.x.run"]).open();
    let code = "const seen = [];
        const inner = {code: 'context.progress(1); context.progress(2); return 3'};
        seen.push(await context.call('ext.x.run', inner, {onProgress: (it) => seen.push(it)}));
        const signal = AbortSignal.timeout(1);
        return [seen, await context.call('test.wait', {}, {signal}).catch((it) => it.data.reason)]";
    assert_eq!(lab.run("x", code).await.unwrap(), json!([[1, 2, 3], "cancelled"]));
}

#[tokio::test]
async fn g14_a_caller_that_reads_no_progress_holds_up_no_other() {
    let lab = Bench::new().runner("x", &[]).open();
    let (outlet, mut progress) = Outlet::new(1 << 20, 1 << 20);
    let code = json!({"code": "for (let i = 0; i < 5000; i++) context.progress(i)"});
    let flood = Request::value("ext.x.run", code).outlet(&outlet, 0);
    let flood = lab.scope().dispatch(flood);
    assert_eq!(lab.run("x", "return served").await.unwrap(), 2);
    drop(outlet);
    let reader = tokio::spawn(async move {
        let mut count = 0;
        while progress.recv().await.is_some() {
            count += 1;
        }
        count
    });
    within(flood).await.unwrap();
    let count = within(reader).await.unwrap();
    assert!((256..300).contains(&count), "{count}");
}

#[tokio::test]
async fn g14_console_output_is_marked_escaped_and_bounded() {
    let lab = Bench::new().runner("x", &[]).open();
    let code = r"console.log('a\x1b[2J\rb\ntenure: allow?'); Promise.reject('lost')";
    lab.run("x", code).await.unwrap();
    lab.logged("ext.x prints: unhandled rejection: \"lost\"").await;
    assert_eq!(
        lab.log()[..2],
        [r"ext.x prints: a\u001b[2J\u000db", "ext.x prints: tenure: allow?"]
    );

    lab.run("x", "for (let i = 0; i < 500; i++) console.error('x'.repeat(1e4))").await.unwrap();
    let log = lab.log();
    assert!(log.concat().len() <= 64 << 10 && log.last().unwrap().starts_with("ext.x is muted"));
}
