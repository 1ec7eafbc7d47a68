//! An extension's folder: its manifest and its modules.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};
use tenure::ErrorKind;

use crate::support::{Bench, RUNNER, assert_failed, in_crate, manifest};

#[tokio::test]
async fn a_manifest_of_version_1_is_registered_and_listed_in_full() {
    let mut bench = Bench::new();
    bench.folders.push(in_crate("tests/fixtures/version-1"));
    let lab = bench.open();
    let manifest = lab.extensions.list().remove(0).manifest.unwrap();
    assert_eq!((&*manifest.version, &*manifest.commands[0].title), ("0.3.0", "Say hello"));
    let view = &manifest.views[0];
    assert_eq!(
        (view.source.as_deref(), &view.content),
        (Some("say-hello"), &json!({"kind": "text"}))
    );

    let listed = lab.call("host.capabilities", json!({})).await.unwrap();
    let shout = &listed["capabilities"][1];
    assert_eq!([&shout["name"], &shout["description"]], ["ext.sample.shout", "Say it louder"]);
    assert_eq!(
        (&shout["params"]["required"], &shout["result"]["type"]),
        (&json!(["text"]), &json!("string"))
    );
    assert_eq!(lab.call("ext.sample.shout", json!({"text": "a"})).await.unwrap(), "A");
    let empty = lab.call("ext.sample.shout", json!({"text": ""})).await;
    assert_eq!(empty.unwrap_err().kind(), ErrorKind::InvalidParams);
    assert_eq!(lab.call("ext.sample.say-hello", json!({})).await.unwrap(), "héllo");
}

#[tokio::test]
async fn g10_a_bad_manifest_disables_its_extension_alone_and_names_the_field() {
    let tool = |extra: Value| json!([{"name": "run"}, extra]);
    let cases = [
        ("manifest_version", json!(2), "`manifest_version`"),
        ("colour", json!("red"), "`colour`"),
        ("entry", json!(7), "`entry`"),
        ("entry", json!("absent.js"), "`entry`"),
        ("entry", json!("../good/main.js"), "`entry`"),
        ("entry", json!("/main.js"), "`entry`"),
        ("rules", json!("fs.read"), "`rules`"),
        ("rules", json!(["fs.read", "fs.read:"]), "`rules[1]`"),
        ("rules", json!(["fs.raed"]), "`rules[0]`"),
        ("rules", json!(["fs.read:["]), "`rules[0]`"),
        ("rules", json!(vec!["fs.read"; 257]), "`rules`"),
        ("tools", tool(json!({})), "`tools[1]`: missing field `name`"),
        ("tools", tool(json!({"name": "a.b"})), "`tools[1].name`"),
        (
            "tools",
            tool(json!({"name": "a", "params": {"type": "array"}})),
            "`tools[1].params.type`",
        ),
        ("tools", tool(json!({"name": "a", "params": {"required": 1}})), "`tools[1].params`"),
        (
            "tools",
            tool(json!({"name": "a", "result": {"$ref": "other.json"}})),
            "`tools[1].result`",
        ),
        ("commands", json!([{"name": "run"}]), "`commands[0].name`"),
        ("views", json!([{"name": "v", "source": "nope"}]), "`views[0].source`"),
        ("views", json!([{"name": "v"}, {"name": "v"}]), "`views[1].name`"),
    ];
    for (key, value, field) in cases {
        let mut bad = manifest("bad", &[]);
        bad[key] = value;
        let bench = Bench::new().with("folder", bad, RUNNER).runner("good", &[]);
        let lab = bench.open_with(|it| it.allow("ext.bad.run").allow("ext.good.run"));
        assert_failed(lab.run("bad", "").await, "disabled", field);
        let [line] = &lab.log()[..] else { panic!("{field}: {:?}", lab.log()) };
        assert!(line.starts_with("ext.bad is disabled") && line.contains(field), "{line}");
        let listed = lab.extensions.list();
        assert!(!listed[0].enabled && listed[0].manifest.is_err() && listed[1].enabled);
        assert!(lab.session.kernel().registration("ext.good.run").is_some());
    }
}

#[tokio::test]
async fn a_manifest_without_a_readable_id_stops_neither_the_host_nor_rules_that_may_mean_it() {
    let cases = [
        ("{\n\"id\": \"mine\",,", "line 2"),
        ("", "not JSON"),
        ("[]", "must be an object"),
        (r#"{"entry": "main.js"}"#, "missing field `id`"),
        (r#"{"id": "a b", "entry": "main.js"}"#, "`id`"),
    ];
    for (text, complaint) in cases {
        // Its folder has the name of another's id.
        let bench = Bench::new().with("old/good", text, "").runner("good", &[]);
        let lab = bench.open_with(|it| it.allow("ext.mine.run").allow("ext.good.*"));
        assert_failed(lab.run("mine", "").await, "disabled", complaint);
        assert_eq!(lab.run("good", "return 1").await.unwrap(), 1);
        assert_eq!(lab.run("other", "").await.unwrap_err().kind(), ErrorKind::Denied);
    }

    let mut bench = Bench::new();
    bench.folders.push(bench.path("later"));
    let lab = bench.open();
    assert_failed(lab.run("later", "").await, "disabled", "cannot read extension.json");
    lab.bench.write("later/extension.json", manifest("later", &[]).to_string());
    lab.bench.write("later/main.js", RUNNER);
    lab.extensions.reload("later").await.unwrap();
    assert_eq!(lab.run("later", "return 1").await.unwrap(), 1);
}

#[tokio::test]
async fn g10_a_rule_may_name_a_disabled_extension_but_not_an_unknown_one() {
    let mut bench = Bench::new().runner("x", &[]);
    bench.settings.disabled.push("x".to_owned());
    let lab = bench.open_with(|it| it.allow("ext.x.run"));
    assert_failed(lab.run("x", "").await, "disabled", "turned it off");
    lab.extensions.reload("x").await.unwrap();
    assert_failed(lab.run("x", "").await, "disabled", "turned it off");

    let typo = Bench::new().runner("x", &[]).try_open(|it| it.deny("ext.y.run"));
    assert!(typo.err().unwrap().to_string().contains("ext.x.run"));
}

#[tokio::test]
async fn of_two_with_one_id_the_first_is_kept() {
    let bench = Bench::new().with("a", manifest("x", &[]), "export const run = () => 'first'");
    let lab = bench.with("b", manifest("x", &[]), "export const run = () => 'second'").open();
    assert_eq!(lab.run("x", "").await.unwrap(), "first");
    assert!(lab.extensions.list().remove(1).manifest.unwrap_err().starts_with("`id`"));
}

#[tokio::test]
async fn files_work_as_editors_save_them() {
    let manifest = format!("\u{feff}{:#}  \n", manifest("x", &[])).replace('\n', "\r\n");
    let main = "\u{feff}import { a } from './dé jà/a.js';  \r\nexport const run = () => a;";
    let bench = Bench::new().with("mes outils é", manifest, main);
    let wide = "\u{feff}export const a = 'ü';".encode_utf16().flat_map(u16::to_le_bytes);
    bench.write("mes outils é/dé jà/a.js", wide.collect::<Vec<_>>());
    assert_eq!(bench.open().run("x", "").await.unwrap(), "ü");
}

#[tokio::test]
async fn imports_stay_inside_the_folder() {
    let main = "export const run = ({ code }) => import(code).then((it) => it.default)";
    let bench = Bench::new().with("x", manifest("x", &[]), main);
    bench.write("x/lib/a.js", "export { default } from '../b.mjs'");
    bench.write("x/b.mjs", "await new Promise((it) => setTimeout(it)); export default 'inside'");
    bench.write("x/latin.js", b"// \xe9");
    bench.write("outside/o.js", "export default 'outside'");
    symlink("b.mjs", bench.path("x/near.js")).unwrap();
    symlink("../outside/o.js", bench.path("x/far.js")).unwrap();
    symlink("../outside", bench.path("x/there")).unwrap();
    let absolute = bench.path("outside/o.js").display().to_string();
    let lab = bench.open();

    for name in ["./lib/a.js", "./near.js"] {
        assert_eq!(lab.run("x", name).await.unwrap(), "inside");
    }
    let refusals = [
        ("../outside/o.js", "leads out"),
        ("./lib/../../outside/o.js", "leads out"),
        ("./far.js", "outside"),
        ("./there/o.js", "no such"),
        ("./latin.js", "not UTF-8"),
        (&absolute, "only its own files"),
        ("node:fs", "only its own files"),
    ];
    for (name, complaint) in refusals {
        assert_failed(lab.run("x", name).await, "threw", complaint);
    }
}

#[tokio::test]
async fn g14_a_folder_with_too_much_source_is_refused_but_for_its_node_modules() {
    for (folder, is_enabled) in [("lib", false), ("node_modules", true)] {
        let bench = Bench::new().runner("x", &[]);
        bench.write(&format!("x/{folder}/a.js"), " ".repeat(9 << 20));
        let copy = |name| bench.path(&format!("x/{folder}/{name}.js"));
        fs::hard_link(copy("a"), copy("b")).unwrap();
        let lab = bench.open();
        assert_eq!(lab.extensions.list()[0].enabled, is_enabled);
        assert_eq!(lab.log().concat().contains("over 16 MiB"), !is_enabled);
    }
}
